"""The enums of `treadle.core.system`. Wherever one is taken, so is its string or NVML's number."""

from __future__ import annotations

from typing import Any, Self

from treadle.core.typing import Numbered

__all__ = [
    "ClockId",
    "ClockType",
    "ClocksEventReasons",
    "DeviceArch",
    "EventType",
    "FanControlPolicy",
    "InforomObject",
    "TemperatureThresholds",
    "ThermalController",
    "ThermalTarget",
]


class NvmlChoice(Numbered):
    """Each member is declared as its string, NVML's number for it, and its docstring."""

    _number: int

    def __new__(cls, value: Any, number: int = 0, doc: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member._number, member.__doc__ = value, number, doc
        return member

    def __int__(self) -> int:
        return self._number

    @classmethod
    def _in_mask(cls, mask: int) -> list[Self]:
        """The members whose bits are set. Bits that a newer driver has added are left out."""
        return [member for member in cls if member._number & mask]


class DeviceArch(NvmlChoice):
    """A generation of NVIDIA GPU. Members are ordered by age, so `arch >= "ampere"` works."""

    KEPLER = "kepler", 2, "The generation of the K80."
    MAXWELL = "maxwell", 3, "The generation of the M40."
    PASCAL = "pascal", 4, "The generation of the P100."
    VOLTA = "volta", 5, "The generation of the V100."
    TURING = "turing", 6, "The generation of the T4."
    AMPERE = "ampere", 7, "The generation of the A100."
    ADA = "ada", 8, "The generation of the L40."
    HOPPER = "hopper", 9, "The generation of the H100."
    BLACKWELL = "blackwell", 10, "The generation of the B200."
    UNKNOWN = "unknown", 2**32 - 1, "Any other, which counts as newer than these."

    def __lt__(self, other: str | int) -> bool:
        return self._number < DeviceArch(other)._number

    def __le__(self, other: str | int) -> bool:
        return self._number <= DeviceArch(other)._number

    def __gt__(self, other: str | int) -> bool:
        return self._number > DeviceArch(other)._number

    def __ge__(self, other: str | int) -> bool:
        return self._number >= DeviceArch(other)._number


class ClockType(NvmlChoice):
    """A part of a GPU that has a clock of its own."""

    GRAPHICS = "graphics", 0, "The graphics engine."
    SM = "sm", 1, "The multiprocessors, which run kernels."
    MEMORY = "memory", 2, "The device's memory."
    VIDEO = "video", 3, "The video encoder and decoder."


class ClockId(NvmlChoice):
    """Which of a clock's rates is meant."""

    CURRENT = "current", 0, "The rate now."
    CUSTOMER_BOOST_MAX = "customer_boost_max", 3, "The highest that the board's maker allows."


class ClocksEventReasons(NvmlChoice):
    """Why the clocks are not at their highest rates."""

    NONE = "none", 0, "Nothing holds them back."
    GPU_IDLE = "gpu_idle", 0x1, "There is no work."
    APPLICATIONS_CLOCKS_SETTING = "applications_clocks_setting", 0x2, "A user has set the rates."
    SW_POWER_CAP = "sw_power_cap", 0x4, "The driver is keeping to the power limit."
    HW_SLOWDOWN = "hw_slowdown", 0x8, "The hardware has cut them to half or less."
    SYNC_BOOST = "sync_boost", 0x10, "They keep step with a slower GPU of the same group."
    SW_THERMAL_SLOWDOWN = "sw_thermal_slowdown", 0x20, "The driver is keeping the GPU cool."
    HW_THERMAL_SLOWDOWN = "hw_thermal_slowdown", 0x40, "The hardware has cut them for heat."
    HW_POWER_BRAKE_SLOWDOWN = "hw_power_brake_slowdown", 0x80, "The power supply asked for less."
    DISPLAY_CLOCK_SETTING = "display_clock_setting", 0x100, "The display's clock limits them."
    BOARD_LIMIT = "board_limit", 0x200, "They are at a limit of the board."
    RELIABILITY = "reliability", 0x400, "They are at a limit that protects the chip's life."


class FanControlPolicy(NvmlChoice):
    """What decides a fan's speed."""

    TEMPERATURE_CONTROLLED = "temperature_controlled", 0, "The driver, from the temperature."
    MANUAL = "manual", 1, "The speed that was last set."


class TemperatureThresholds(NvmlChoice):
    """A temperature at which a GPU acts."""

    SHUTDOWN = "shutdown", 0, "It switches itself off."
    SLOWDOWN = "slowdown", 1, "The hardware cuts the clocks."
    MEM_MAX = "mem_max", 2, "The driver slows it, for the memory's sake."
    GPU_MAX = "gpu_max", 3, "It may be slowed below its base clock."
    ACOUSTIC_MIN = "acoustic_min", 4, "The lowest target that can be set to limit noise."
    ACOUSTIC_CURR = "acoustic_curr", 5, "The target that is set to limit noise."
    ACOUSTIC_MAX = "acoustic_max", 6, "The highest target that can be set to limit noise."
    GPS_CURR = "gps_curr", 7, "The present threshold of what NVML calls GPS."


class ThermalTarget(NvmlChoice):
    """What a thermal sensor measures."""

    NONE = "none", 0, "Nothing that NVML can name."
    GPU = "gpu", 1, "The chip."
    MEMORY = "memory", 2, "The device's memory."
    POWER_SUPPLY = "power_supply", 4, "The board's power supply."
    BOARD = "board", 8, "The air around the board."
    VCD_BOARD = "vcd_board", 9, "The board of a visual computing device."
    VCD_INLET = "vcd_inlet", 10, "The air that enters a visual computing device."
    VCD_OUTLET = "vcd_outlet", 11, "The air that leaves a visual computing device."
    ALL = "all", 15, "Any of these."


class ThermalController(NvmlChoice):
    """What reads a thermal sensor."""

    GPU_INTERNAL = "gpu_internal", 1, "The GPU itself."
    ADM1032 = "adm1032", 2, "An ADM1032 chip."
    ADT7461 = "adt7461", 3, "An ADT7461 chip."
    MAX6649 = "max6649", 4, "A MAX6649 chip."
    MAX1617 = "max1617", 5, "A MAX1617 chip."
    LM99 = "lm99", 6, "An LM99 chip."
    LM89 = "lm89", 7, "An LM89 chip."
    LM64 = "lm64", 8, "An LM64 chip."
    G781 = "g781", 9, "A G781 chip."
    ADT7473 = "adt7473", 10, "An ADT7473 chip."
    SBMAX6649 = "sbmax6649", 11, "The SB variant of the MAX6649."
    VBIOSEVT = "vbiosevt", 12, "The video BIOS, through its events."
    OS = "os", 13, "The operating system."
    NVSYSCON_CANOAS = "nvsyscon_canoas", 14, "NVIDIA's Canoas system controller."
    NVSYSCON_E551 = "nvsyscon_e551", 15, "NVIDIA's E551 system controller."
    MAX6649R = "max6649r", 16, "A MAX6649R chip."
    ADT7473S = "adt7473s", 17, "An ADT7473S chip."
    UNKNOWN = "unknown", -1, "Anything else."


class InforomObject(NvmlChoice):
    """A part of the InfoROM, a board's small permanent memory."""

    OEM = "oem", 0, "The data of the board's maker."
    ECC = "ecc", 1, "The records of error correction."
    POWER = "power", 2, "The data for power management."
    DEN = "den", 3, "The data for encrypting memory."


class EventType(NvmlChoice):
    """Something that a GPU can report as it happens."""

    NONE = "none", 0, "Nothing."
    SINGLE_BIT_ECC_ERROR = "single_bit_ecc_error", 0x1, "A memory error that was corrected."
    DOUBLE_BIT_ECC_ERROR = "double_bit_ecc_error", 0x2, "A memory error that was not corrected."
    PSTATE = "pstate", 0x4, "The performance state changed."
    XID_CRITICAL_ERROR = "xid_critical_error", 0x8, "The driver logged a critical error, an Xid."
    CLOCK = "clock", 0x10, "A clock changed its rate."
    POWER_SOURCE_CHANGE = "power_source_change", 0x80, "Power moved between mains and battery."
    MIG_CONFIG_CHANGE = "mig_config_change", 0x100, "The GPU's division into instances changed."
    SINGLE_BIT_ECC_ERROR_STORM = "single_bit_ecc_error_storm", 0x200, "Many corrected errors."
    DRAM_RETIREMENT_EVENT = "dram_retirement_event", 0x400, "Bad memory was taken out of use."
    DRAM_RETIREMENT_FAILURE = "dram_retirement_failure", 0x800, "Bad memory had to stay in use."
    NON_FATAL_POISON_ERROR = "non_fatal_poison_error", 0x1000, "Corrupt data, which was contained."
    FATAL_POISON_ERROR = "fatal_poison_error", 0x2000, "Corrupt data, which was not contained."
    GPU_UNAVAILABLE_ERROR = "gpu_unavailable_error", 0x4000, "The GPU can no longer be used."
    GPU_RECOVERY_ACTION = "gpu_recovery_action", 0x8000, "What the GPU needs to recover changed."


def __dir__() -> list[str]:
    return __all__
