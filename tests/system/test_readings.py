"""Each reading is NVML's own answer to the right question, or else `NotSupportedError`."""

import ctypes

import pytest

import treadle as td
from treadle.core import system
from treadle.core.system.typing import (
    ClocksEventReasons,
    ClockType,
    DeviceArch,
    EventType,
    FanControlPolicy,
    InforomObject,
    TemperatureThresholds,
)

# Ours, on `gpu`, and then nvidia-ml-py's, in which Name(...) is nvmlDeviceGetName(handle, ...).
READINGS = """
index                                        | Index()
uuid                                         | UUID()
name                                         | Name()
arch.__int__()                               | Architecture()
memory_info.total                            | MemoryInfo(nvmlMemory_v2).total
memory_info.used                             | MemoryInfo(nvmlMemory_v2).used
memory_info.free                             | MemoryInfo(nvmlMemory_v2).free
memory_info.reserved                         | MemoryInfo(nvmlMemory_v2).reserved
utilization.gpu                              | UtilizationRates().gpu
performance_state                            | PerformanceState()
supported_pstates                            | SupportedPerformanceStates()
dynamic_pstates_info[1].is_present           | DynamicPstatesInfo().utilization[1].bIsPresent == 1
dynamic_pstates_info[7].is_present           | DynamicPstatesInfo().utilization[7].bIsPresent == 1
is_auto_boosted_clocks_enabled               | tuple(map(bool, AutoBoostedClocksEnabled()))
num_fans                                     | NumFans()
is_persistence_mode_enabled                  | PersistenceMode() == 1
is_display_connected                         | DisplayMode() == 1
is_display_active                            | DisplayActive() == 1
is_c2c_enabled                               | C2cModeInfoV1().isC2cEnabled == 1
current_clock_event_reasons                  | reasons_in(CurrentClocksEventReasons())
supported_clock_event_reasons                | reasons_in(SupportedClocksEventReasons())
get_supported_event_types()                  | events_in(SupportedEventTypes())
get_clock("sm").get_current_mhz()            | Clock(NVML_CLOCK_SM, NVML_CLOCK_ID_CURRENT)
get_clock("video").get_current_mhz(3)        | Clock(NVML_CLOCK_VIDEO, 3)
get_clock("memory").get_max_mhz()            | MaxClockInfo(NVML_CLOCK_MEM)
get_clock(0).get_max_customer_boost_mhz()    | MaxCustomerBoostClock(NVML_CLOCK_GRAPHICS)
get_clock(1).get_min_max_clock_of_pstate_mhz(0) | MinMaxClockOfPState(NVML_CLOCK_SM, 0)
temperature.get_sensor()                     | TemperatureV(NVML_TEMPERATURE_GPU)
temperature.get_threshold("slowdown")        | TemperatureThreshold(1)
temperature.get_threshold("gps_curr")        | TemperatureThreshold(7)
temperature.margin                           | MarginTemperature()
temperature.get_thermal_settings(0)[0].current_temp | ThermalSettings(0)[0].currentTemp
pci_info.bus_id                              | PciInfo().busId
pci_info.link_generation                     | MaxPcieLinkGeneration()
pci_info.max_link_generation                 | GpuMaxPcieLinkGeneration()
pci_info.current_link_generation             | CurrPcieLinkGeneration()
pci_info.max_link_width                      | MaxPcieLinkWidth()
pci_info.current_link_width                  | CurrPcieLinkWidth()
pci_info.replay_counter                      | PcieReplayCounter()
inforom.get_version("ecc")                   | InforomVersion(NVML_INFOROM_ECC)
inforom.get_version("power")                 | InforomVersion(NVML_INFOROM_POWER)
inforom.image_version                        | InforomImageVersion()
inforom.configuration_checksum               | InforomConfigurationChecksum()
inforom.board_part_number                    | BoardPartNumber()
inforom.bbx_flush_time                       | tuple(LastBBXFlushTime())
inforom.validate()                           | nvmlDeviceValidateInforom(handle)
"""


@pytest.fixture
def asked(pynvml, monkeypatch):
    """The C library's calls, each with its numbers: equal answers can come from wrong questions."""
    find, calls = pynvml._nvmlGetFunctionPointer, set()

    def find_and_record(name):
        def record(*arguments):
            values = (a.value if isinstance(a, ctypes.c_uint) else a for a in arguments)
            calls.add((name, *(value for value in values if isinstance(value, int))))
            return find(name)(*arguments)

        return record

    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", find_and_record)
    return calls


@pytest.mark.parametrize(
    ("ours", "raw"),
    [
        pytest.param(ours.strip(), raw, id=ours.strip())
        for ours, raw in (line.split(" | ") for line in READINGS.strip().splitlines())
    ],
)
def test_a_reading_is_nvmls(gpu, handle, pynvml, asked, ours, raw):
    names = vars(pynvml) | {
        name.removeprefix("nvmlDeviceGet"): lambda *args, call=call: call(handle, *args)
        for name, call in vars(pynvml).items()
        if name.startswith("nvmlDeviceGet")
    }
    names["handle"] = handle
    names["reasons_in"] = lambda mask: [each for each in ClocksEventReasons if int(each) & mask]
    names["events_in"] = lambda mask: [each for each in EventType if int(each) & mask]

    def attempt(text, names, refusal):
        asked.clear()
        try:
            value = eval(text, names)
        except refusal:
            value = NotImplemented
        return type(value), value, set(asked)

    for _ in range(20):  # A live reading can change between the two calls.
        *expected, questions = attempt(raw, names, pynvml.NVMLError_NotSupported)
        *found, our_questions = attempt(f"gpu.{ours}", {"gpu": gpu}, system.NotSupportedError)
        if found == expected:
            break
    assert found == expected
    assert questions and questions <= our_questions


def test_the_machine(pynvml):
    assert system.get_num_devices() == pynvml.nvmlDeviceGetCount()
    major, minor = system.get_user_mode_driver_version()
    assert major * 1000 + minor * 10 == pynvml.nvmlSystemGetCudaDriverVersion()
    release = pynvml.nvmlSystemGetDriverVersion().split(".")
    assert system.get_kernel_mode_driver_version() == tuple(map(int, release))


def test_the_parts_of_a_pci_address(gpu):
    pci = gpu.pci_info
    assert pci.bus_id.upper() == f"{pci.domain:08X}:{pci.bus:02X}:{pci.device:02X}.0"
    assert pci.vendor_id == 0x10DE != pci.device_id


# A GPU at rest gives many equal readings and lacks others, so the rest of the answers are made up.


def giving(*values):
    """A function that writes these to its last arguments. A dict holds a struct's fields."""

    def answer(*arguments):
        for output, value in zip(arguments[-len(values) :], values):
            for field, item in (value if isinstance(value, dict) else {"value": value}).items():
                assert hasattr(output, field)
                setattr(output, field, item)

    return answer


def test_fields_keep_their_places(gpu, pretend):
    pretend(
        nvmlDeviceGetUtilizationRates=giving({"gpu": 70, "memory": 20}),
        nvmlDeviceGetAutoBoostedClocksEnabled=giving(0, 1),
        nvmlDeviceGetC2cModeInfoV=giving({"isC2cEnabled": 1}),
        nvmlDeviceGetLastBBXFlushTime=giving(1 << 40, 17),
        nvmlDeviceGetPciInfo_v3=giving({"pciDeviceId": 0x233010DE, "busId": b"00010000:3B:00.0"}),
    )
    assert (gpu.utilization.gpu, gpu.utilization.memory) == (70, 20)
    assert gpu.is_auto_boosted_clocks_enabled == (False, True)
    assert gpu.is_c2c_enabled is True
    assert gpu.inforom.bbx_flush_time == (1 << 40, 17)
    assert (gpu.pci_info.device_id, gpu.pci_bus_id) == (0x2330, "10000:3B:00.0")


def test_the_directions_of_the_link(gpu, pynvml, pretend):
    def throughput(handle, counter, output):
        output.value = 5 if counter.value == pynvml.NVML_PCIE_UTIL_RX_BYTES else 9

    pretend(nvmlDeviceGetPcieThroughput=throughput)
    assert (gpu.pci_info.rx_throughput, gpu.pci_info.tx_throughput) == (5, 9)


def test_clock_offsets(gpu, pynvml, pretend):
    def offsets(handle, info):
        assert (info.version, info.type, info.pstate) == (pynvml.nvmlClockOffset_v1, 2, 8)
        info.clockOffsetMHz, info.minClockOffsetMHz, info.maxClockOffsetMHz = -50, -200, 1000

    pretend(nvmlDeviceGetClockOffsets=offsets)
    found = gpu.get_clock(ClockType.MEMORY).get_offsets(8)
    assert (found.clock_offset_mhz, found.min_offset_mhz, found.max_offset_mhz) == (-50, -200, 1000)


def test_the_loads_that_move_the_pstate(gpu, pretend):
    def loads(handle, info):
        info.utilization[2] = (1, 40, 90, 10)

    pretend(nvmlDeviceGetDynamicPstatesInfo=loads)
    load = gpu.dynamic_pstates_info[2]
    assert (load.percentage, load.inc_threshold, load.dec_threshold) == (40, 90, 10)
    assert [each.is_present for each in gpu.dynamic_pstates_info] == [n == 2 for n in range(8)]


def test_sensors_are_chosen_by_what_they_measure(gpu, pretend):
    def settings(handle, index, found):
        found.count, found.sensor[0], found.sensor[1] = 2, (99, 0, 85, 41, 2), (1, -40, 95, 60, 1)

    pretend(nvmlDeviceGetThermalSettings=settings)
    (chip,) = gpu.temperature.get_thermal_settings("gpu")
    assert (chip.default_min_temp, chip.current_temp, chip.default_max_temp) == (-40, 60, 95)
    assert [(s.controller, s.target) for s in gpu.temperature.get_thermal_settings("all")] == [
        ("unknown", "memory"),
        ("gpu_internal", "gpu"),
    ]
    assert gpu.temperature.get_thermal_settings("board") == ()


def test_what_a_newer_driver_adds_is_unknown_or_left_out(gpu, pretend):
    pretend(
        nvmlDeviceGetArchitecture=giving(77),
        nvmlDeviceGetPerformanceState=giving(32),
        nvmlDeviceGetCurrentClocksEventReasons=giving(1 << 50 | 0x44),
        nvmlDeviceGetSupportedEventTypes=giving(1 << 50 | 0x8008),
    )
    assert gpu.arch is DeviceArch.UNKNOWN
    assert gpu.performance_state is None
    assert gpu.current_clock_event_reasons == ["sw_power_cap", "hw_thermal_slowdown"]
    assert gpu.get_supported_event_types() == ["xid_critical_error", "gpu_recovery_action"]


def test_an_older_driver(gpu, pretend):
    pretend(
        nvmlDeviceGetTemperatureV=None,
        nvmlDeviceGetTemperature=giving(55),
        nvmlDeviceGetMarginTemperature=None,
        nvmlDeviceGetClockOffsets=None,
    )
    assert gpu.temperature.get_sensor() == 55
    for read in (lambda: gpu.temperature.margin, lambda: gpu.get_clock("sm").get_offsets(0)):
        with pytest.raises(system.FunctionNotFoundError, match="update NVIDIA's driver"):
            read()


def test_each_fan_has_its_own_readings(gpu, pretend):
    def for_fan(*values):
        return lambda handle, fan, output: giving(values[fan])(output)

    pretend(
        nvmlDeviceGetNumFans=giving(2),
        nvmlDeviceGetFanSpeed_v2=for_fan(30, 40),
        nvmlDeviceGetTargetFanSpeed=for_fan(35, 45),
        nvmlDeviceGetFanControlPolicy_v2=for_fan(0, 1),
        nvmlDeviceGetMinMaxFanSpeed=giving(20, 100),
        nvmlDeviceGetFanSpeedRPM=lambda handle, info: setattr(info, "speed", 900 + info.fan),
    )
    first, second = gpu.get_fan(), gpu.get_fan(1)
    assert [(fan.speed, fan.target_speed, fan.speed_rpm) for fan in (first, second)] == [
        (30, 35, 900),
        (40, 45, 901),
    ]
    assert first.control_policy is FanControlPolicy.TEMPERATURE_CONTROLLED
    assert (second.control_policy, second.min_max_speed) == ("manual", (20, 100))
    with pytest.raises(ValueError, match="a fan's number must be from 0 to 1, not 2"):
        gpu.get_fan(2)


def test_settings_are_checked_and_passed_on(gpu, pretend):
    calls = []
    pretend(
        nvmlDeviceGetNumFans=giving(2),
        nvmlDeviceSetFanSpeed_v2=lambda handle, fan, speed: calls.append(("set", fan, speed)),
        nvmlDeviceSetDefaultFanSpeed_v2=lambda handle, fan: calls.append(("default", fan)),
        nvmlDeviceSetPersistenceMode=lambda handle, mode: calls.append(("persist", mode.value)),
    )
    fan = gpu.get_fan(1)
    fan.speed = 80
    fan.set_default_speed()
    gpu.is_persistence_mode_enabled = False
    for speed, error in [
        (101, ValueError),
        (-1, ValueError),
        (2**32, ValueError),
        (0.5, TypeError),
    ]:
        with pytest.raises(error, match="a fan's speed in percent must be"):
            fan.speed = speed
    with pytest.raises(TypeError, match="must be True or False, not 'off'"):
        gpu.is_persistence_mode_enabled = "off"
    assert calls == [("set", 1, 80), ("default", 1), ("persist", 0)]


def test_what_the_hardware_lacks_is_not_supported(gpu, pynvml, pretend):
    refuse = lambda *arguments: pynvml.NVML_ERROR_NOT_SUPPORTED
    pretend(
        nvmlDeviceGetNumFans=giving(0),
        nvmlDeviceGetUtilizationRates=refuse,
        nvmlDeviceGetClockOffsets=refuse,  # nvidia-ml-py drops this one's status.
    )
    for read, message in [
        (gpu.get_fan, "has no fans"),
        (lambda: gpu.utilization, "nvmlDeviceGetUtilizationRates failed: Not Supported"),
        (lambda: gpu.get_clock("sm").get_offsets(0), "nvmlDeviceGetClockOffsets failed"),
    ]:
        with pytest.raises(system.NotSupportedError, match=message) as caught:
            read()
        assert isinstance(caught.value, td.UnsupportedError)


def test_each_status_has_its_error(gpu, pynvml, pretend):
    statuses = {n: v for n, v in vars(pynvml).items() if n.startswith("NVML_ERROR_")}
    raised = set()
    for name, status in statuses.items():
        pretend(nvmlDeviceValidateInforom=lambda handle: status)
        with pytest.raises(system.NvmlError, match="nvmlDeviceValidateInforom failed") as caught:
            gpu.inforom.validate()
        word = name.removeprefix("NVML_ERROR_").title().replace("_", "")
        assert caught.type.__name__ in (f"{word}Error", f"Nvml{word}Error", "NvmlError")
        raised.add(caught.type.__name__)
    assert raised == {name for name in system.__all__ if name.endswith("Error")}


@pytest.mark.parametrize(
    ("read", "error", "message"),
    [
        (lambda gpu: gpu.get_clock("cpu"), ValueError, "choose from 'graphics', 'sm'"),
        (lambda gpu: gpu.get_clock(1).get_current_mhz("top"), ValueError, "choose from 'current'"),
        (lambda gpu: gpu.get_clock(1).get_offsets(16), ValueError, "from 0 to 15, not 16"),
        (lambda gpu: gpu.get_clock(1).get_offsets("P0"), TypeError, "must be an integer"),
        (lambda gpu: gpu.temperature.get_threshold(InforomObject.ECC), ValueError, "'shutdown'"),
        (lambda gpu: gpu.temperature.get_thermal_settings(3), ValueError, "from 0 to 2, not 3"),
        (lambda gpu: gpu.inforom.get_version(TemperatureThresholds.SHUTDOWN), ValueError, "'oem'"),
    ],
)
def test_a_bad_argument_is_named(gpu, read, error, message):
    with pytest.raises(error, match=message):
        read(gpu)
