"""A GPU as NVML sees it."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle import core
from treadle.backends import explain_absence
from treadle.core.system import nvml
from treadle.core.system.clocks import PSTATES, ClockInfo, GpuDynamicPstatesUtilization
from treadle.core.system.cooling import FanInfo, Temperature
from treadle.core.system.driver import get_num_devices
from treadle.core.system.exceptions import InvalidArgumentError, NotFoundError
from treadle.core.system.inforom import InforomInfo
from treadle.core.system.pci import PciInfo
from treadle.core.system.typing import ClocksEventReasons, ClockType, DeviceArch, EventType

_UUID_PREFIXES = ("GPU-", "MIG-")


class MemoryInfo(NamedTuple):
    """A GPU's memory in bytes, over all processes. `reserved` is the driver's own."""

    free: int
    total: int
    used: int
    reserved: int


class Utilization(NamedTuple):
    """The percentages of the last sample period in which a kernel ran, and memory was in use."""

    gpu: int
    memory: int


class Device(nvml.Part):
    """An NVIDIA GPU, named by one of NVML's index, its UUID and its PCI address.

    NVML's order need not be CUDA's, so go between the two with `to_cuda_device()` and
    `to_system_device()`. A reading that the hardware lacks raises `NotSupportedError`.
    """

    __slots__ = ()

    def __init__(
        self,
        *,
        index: int | None = None,
        uuid: bytes | str | None = None,
        pci_bus_id: bytes | str | None = None,
    ) -> None:
        if sum(key is not None for key in (index, uuid, pci_bus_id)) != 1:
            raise ValueError("give exactly one of index, uuid and pci_bus_id")
        if index is not None:
            handle = _find_by_index(index)
        elif uuid is not None:
            text = _as_text("uuid", uuid)
            prefixes = ("",) if text.startswith(_UUID_PREFIXES) else _UUID_PREFIXES
            spellings = [prefix + text for prefix in prefixes]
            handle = _find("nvmlDeviceGetHandleByUUID", spellings, f"the UUID {text!r}")
        else:
            text = _as_text("pci_bus_id", pci_bus_id)
            handle = _find("nvmlDeviceGetHandleByPciBusId", [text], f"the PCI address {text!r}")
        super().__init__(handle)

    @classmethod
    def get_all_devices(cls) -> tuple[Device, ...]:
        """Every NVIDIA GPU, in NVML's order, whatever CUDA_VISIBLE_DEVICES says."""
        return tuple(cls(index=index) for index in range(get_num_devices()))

    def to_cuda_device(self) -> core.Device:
        """The device that runs kernels on this GPU. This starts CUDA."""
        uuid = self.uuid_without_prefix
        for device in core.get_devices(backend="cuda"):
            if device.uuid == uuid:
                return device
        reason = explain_absence("cuda") or "CUDA_VISIBLE_DEVICES hides it, or MIG has divided it"
        raise NotFoundError(f"CUDA has no device for {self.uuid}: {reason}")

    @property
    def index(self) -> int:
        """The position in NVML's order, as nvidia-smi shows it."""
        return self._number("nvmlDeviceGetIndex")

    @property
    def uuid(self) -> str:
        """What names the GPU everywhere, beginning with "GPU-" or "MIG-"."""
        return self._text("nvmlDeviceGetUUID")

    @property
    def uuid_without_prefix(self) -> str:
        """The UUID as `treadle.Device.uuid` has it."""
        return self.uuid.removeprefix("GPU-").removeprefix("MIG-")

    @property
    def pci_bus_id(self) -> str:
        """The PCI address as `treadle.Device.pci_bus_id` has it."""
        domain, _, rest = self.pci_info.bus_id.partition(":")
        return f"{int(domain, 16):04X}:{rest}"

    @property
    def name(self) -> str:
        """The name of the product."""
        return self._text("nvmlDeviceGetName")

    @property
    def arch(self) -> DeviceArch:
        """The generation."""
        return DeviceArch._find(self._number("nvmlDeviceGetArchitecture")) or DeviceArch.UNKNOWN

    @property
    def memory_info(self) -> MemoryInfo:
        """How much memory there is, and how much is in use."""
        found = nvml.call("nvmlDeviceGetMemoryInfo", self._handle, nvml.get("nvmlMemory_v2"))
        return MemoryInfo(found.free, found.total, found.used, found.reserved)

    @property
    def utilization(self) -> Utilization:
        """How busy the GPU is."""
        found = nvml.call("nvmlDeviceGetUtilizationRates", self._handle)
        return Utilization(found.gpu, found.memory)

    @property
    def performance_state(self) -> int | None:
        """The P-state, from 0, the fastest, to 15. None if the driver does not know."""
        state = self._number("nvmlDeviceGetPerformanceState")
        return state if state < PSTATES else None

    @property
    def supported_pstates(self) -> list[int]:
        """The P-states that the GPU has."""
        return list(nvml.call("nvmlDeviceGetSupportedPerformanceStates", self._handle))

    @property
    def dynamic_pstates_info(self) -> tuple[GpuDynamicPstatesUtilization, ...]:
        """The loads that decide the P-state: first those of graphics, memory, video and the bus."""
        found = nvml.get("c_nvmlGpuDynamicPstatesInfo_t")()
        nvml.fill("nvmlDeviceGetDynamicPstatesInfo", self._handle, outputs=(found,))
        return tuple(
            GpuDynamicPstatesUtilization(
                bool(load.bIsPresent), load.percentage, load.incThreshold, load.decThreshold
            )
            for load in found.utilization
        )

    def get_clock(self, clock_type: ClockType | str) -> ClockInfo:
        """One of the clocks."""
        return ClockInfo(self._handle, clock_type)

    @property
    def is_auto_boosted_clocks_enabled(self) -> tuple[bool, bool]:
        """Whether the clocks rise by themselves: now, and by default."""
        now, by_default = nvml.call("nvmlDeviceGetAutoBoostedClocksEnabled", self._handle)
        return bool(now), bool(by_default)

    @property
    def current_clock_event_reasons(self) -> list[ClocksEventReasons]:
        """What holds the clocks back now."""
        return ClocksEventReasons._in_mask(self._number("nvmlDeviceGetCurrentClocksEventReasons"))

    @property
    def supported_clock_event_reasons(self) -> list[ClocksEventReasons]:
        """The reasons that this GPU can give."""
        return ClocksEventReasons._in_mask(self._number("nvmlDeviceGetSupportedClocksEventReasons"))

    @property
    def num_fans(self) -> int:
        """How many fans the board has. One that the server cools has none."""
        return self._number("nvmlDeviceGetNumFans")

    def get_fan(self, fan: int = 0) -> FanInfo:
        """One of the fans."""
        return FanInfo(self._handle, fan)

    @property
    def temperature(self) -> Temperature:
        """The temperatures and their limits."""
        return Temperature(self._handle)

    @property
    def pci_info(self) -> PciInfo:
        """The place on the PCI bus, and the link."""
        return PciInfo(self._handle)

    @property
    def inforom(self) -> InforomInfo:
        """The board's permanent records."""
        return InforomInfo(self._handle)

    @property
    def is_persistence_mode_enabled(self) -> bool:
        """Whether the driver stays loaded without clients, on Linux. Root can set it."""
        return bool(self._number("nvmlDeviceGetPersistenceMode"))

    @is_persistence_mode_enabled.setter
    def is_persistence_mode_enabled(self, enabled: bool) -> None:
        if enabled not in (True, False):
            raise TypeError(f"is_persistence_mode_enabled must be True or False, not {enabled!r}")
        nvml.call("nvmlDeviceSetPersistenceMode", self._handle, int(enabled))

    @property
    def is_display_connected(self) -> bool:
        """Whether a monitor is plugged in."""
        return bool(self._number("nvmlDeviceGetDisplayMode"))

    @property
    def is_display_active(self) -> bool:
        """Whether a display has been set up on the GPU, with a monitor or without."""
        return bool(self._number("nvmlDeviceGetDisplayActive"))

    @property
    def is_c2c_enabled(self) -> bool:
        """Whether a chip-to-chip link joins the GPU to the CPU."""
        return bool(nvml.call("nvmlDeviceGetC2cModeInfoV1", self._handle).isC2cEnabled)

    def get_supported_event_types(self) -> list[EventType]:
        """The events that the GPU can report."""
        return EventType._in_mask(self._number("nvmlDeviceGetSupportedEventTypes"))

    def __eq__(self, other: object) -> bool:
        return self.uuid == other.uuid if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.uuid)

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_uuid, (self.uuid,)

    def __repr__(self) -> str:
        return f"<system.Device {self.uuid}, {self.name}>"


def _with_uuid(uuid: str) -> Device:
    return Device(uuid=uuid)


def _as_text(what: str, value: object) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError(f"{what} must be a string, not {value!r}")
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    if not (text.isascii() and text.isprintable()):  # NVML would stop reading at a zero.
        raise ValueError(f"{what} must be printable ASCII, not {value!r}")
    return text


def _find_by_index(index: int) -> object:
    if not (count := get_num_devices()):
        raise NotFoundError("NVML sees no GPU")
    return nvml.call("nvmlDeviceGetHandleByIndex", nvml.checked("a GPU's index", index, count))


def _find(name: str, spellings: list[str], wanted: str) -> object:
    for spelling in spellings:
        try:
            return nvml.call(name, spelling)
        except (NotFoundError, InvalidArgumentError):
            continue
    raise NotFoundError(f"no NVIDIA GPU has {wanted}")
