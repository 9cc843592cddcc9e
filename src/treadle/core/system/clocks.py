"""Clocks, and the loads that move a GPU between performance states."""

from __future__ import annotations

from typing import NamedTuple

from treadle.core.system import nvml
from treadle.core.system.typing import ClockId, ClockType

PSTATES = 16


class ClockOffsets(NamedTuple):
    """How far a clock has been moved from its stock rate, and how far it can be."""

    clock_offset_mhz: int
    min_offset_mhz: int
    max_offset_mhz: int


class GpuDynamicPstatesUtilization(NamedTuple):
    """How busy a part of the GPU was in the last second, and the loads that change the state."""

    is_present: bool
    percentage: int
    inc_threshold: int
    dec_threshold: int


class ClockInfo(nvml.Part):
    """One clock of a GPU."""

    __slots__ = ("_type",)

    def __init__(self, handle: object, clock_type: ClockType | str) -> None:
        super().__init__(handle)
        self._type = int(ClockType(clock_type))

    def get_current_mhz(self, clock_id: ClockId | str = ClockId.CURRENT) -> int:
        """The rate now, or the one that `clock_id` names."""
        return self._number("nvmlDeviceGetClock", self._type, int(ClockId(clock_id)))

    def get_max_mhz(self) -> int:
        """The highest rate."""
        return self._number("nvmlDeviceGetMaxClockInfo", self._type)

    def get_max_customer_boost_mhz(self) -> int:
        """The highest rate that the board's maker allows."""
        return self._number("nvmlDeviceGetMaxCustomerBoostClock", self._type)

    def get_min_max_clock_of_pstate_mhz(self, pstate: int) -> tuple[int, int]:
        """The lowest and highest rates in a performance state."""
        pstate = nvml.checked("a performance state", pstate, PSTATES)
        low, high = self._numbers("nvmlDeviceGetMinMaxClockOfPState", self._type, pstate, count=2)
        return low, high

    def get_offsets(self, pstate: int) -> ClockOffsets:
        """The offset from the stock rate in a performance state."""
        pstate = nvml.checked("a performance state", pstate, PSTATES)
        found = nvml.get("c_nvmlClockOffset_t")(nvml.get("nvmlClockOffset_v1"), self._type, pstate)
        nvml.fill("nvmlDeviceGetClockOffsets", self._handle, outputs=(found,))
        return ClockOffsets(found.clockOffsetMHz, found.minClockOffsetMHz, found.maxClockOffsetMHz)
