"""The InfoROM, a board's small permanent memory."""

from __future__ import annotations

from treadle.core.system import nvml
from treadle.core.system.typing import InforomObject


class InforomInfo(nvml.Part):
    """What a GPU's InfoROM holds. Many consumer boards have none."""

    __slots__ = ()

    def get_version(self, inforom: InforomObject | str) -> str:
        """The version of one of its parts."""
        return self._text("nvmlDeviceGetInforomVersion", int(InforomObject(inforom)))

    @property
    def image_version(self) -> str:
        """The version of the whole."""
        return self._text("nvmlDeviceGetInforomImageVersion")

    @property
    def configuration_checksum(self) -> int:
        """A number that is equal on boards that are configured alike."""
        return self._number("nvmlDeviceGetInforomConfigurationChecksum")

    @property
    def board_part_number(self) -> str:
        """The maker's number for this model of board."""
        return self._text("nvmlDeviceGetBoardPartNumber")

    @property
    def bbx_flush_time(self) -> tuple[int, int]:
        """When the board's black box was last written, and how many microseconds that took."""
        timestamp, duration = nvml.call("nvmlDeviceGetLastBBXFlushTime", self._handle)
        return timestamp, duration

    def validate(self) -> None:
        """Check its checksums, and raise `CorruptedInforomError` if one is wrong."""
        nvml.call("nvmlDeviceValidateInforom", self._handle)
