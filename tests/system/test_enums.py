import pytest

from treadle.core.system import typing
from treadle.core.system.typing import ClockType, DeviceArch

# How the constants of each enum begin in nvidia-ml-py, and those that it spells another way.
PREFIXES = {
    "ClockId": "NVML_CLOCK_ID_",
    "ClockType": "NVML_CLOCK_",
    "ClocksEventReasons": "nvmlClocksThrottleReason",
    "DeviceArch": "NVML_DEVICE_ARCH_",
    "EventType": "nvmlEventType",
    "FanControlPolicy": "NVML_FAN_POLICY_",
    "InforomObject": "NVML_INFOROM_",
    "TemperatureThresholds": "NVML_TEMPERATURE_THRESHOLD_",
    "ThermalController": "NVML_THERMAL_CONTROLLER_",
    "ThermalTarget": "NVML_THERMAL_TARGET_",
}
ODD = {
    "ClockType.MEMORY": "NVML_CLOCK_MEM",
    "EventType.MIG_CONFIG_CHANGE": "nvmlEventMigConfigChange",
    "FanControlPolicy.TEMPERATURE_CONTROLLED": "NVML_FAN_POLICY_TEMPERATURE_CONTINOUS_SW",
}


def plain(name):
    return name.replace("_", "").lower()


@pytest.mark.parametrize("name", typing.__all__)
def test_the_numbers_are_nvmls(name):
    constants = {plain(key): value for key, value in vars(pytest.importorskip("pynvml")).items()}
    for member in getattr(typing, name):
        constant = ODD.get(f"{name}.{member.name}", PREFIXES[name] + member.name)
        assert (member, int(member)) == (member.name.lower(), constants[plain(constant)])


def test_a_member_comes_from_its_string_or_number():
    assert ClockType("graphics") is ClockType(0) is ClockType.GRAPHICS
    for wrong in (True, 4, 1.0, "SM", None):
        with pytest.raises(ValueError, match="choose from 'graphics', 'sm', 'memory', 'video'"):
            ClockType(wrong)


def test_generations_compare_by_age():
    assert sorted(DeviceArch, reverse=True) == list(DeviceArch)[::-1]
    assert DeviceArch.ADA > "volta" and DeviceArch.ADA >= 8 and DeviceArch.ADA <= "ada"
    assert "ampere" < DeviceArch.ADA < DeviceArch.UNKNOWN
