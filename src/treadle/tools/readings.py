"""How busy and how warm a device is: from NVML for NVIDIA's GPUs, and from psutil for the CPU."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import psutil

from treadle.core import system
from treadle.tools.probes import Facts

T = TypeVar("T")

SAMPLE_SECONDS = 0.1
# Linux's drivers for the sensors inside processors.
_CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")


class Readings(NamedTuple):
    """A device's state, over all processes. What it cannot tell is None."""

    use_percent: float | None = None
    memory_used: int | None = None
    clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: float | None = None
    fan_percent: int | None = None
    performance_state: int | None = None
    clock_event_reasons: Sequence[str] | None = None


def read(devices: Sequence[Facts]) -> list[Readings]:
    """The readings of each device. Every back end's CPU is the one processor, sampled once."""
    cpu = _read_cpu()
    return [cpu if each["device_type"] == "cpu" else _read_gpu(each["uuid"]) for each in devices]


def _read_cpu() -> Readings:
    # psutil leaves out the functions that a system lacks.
    frequency = _or_none(getattr(psutil, "cpu_freq", lambda: None))
    sensors: dict[str, Any] = _or_none(getattr(psutil, "sensors_temperatures", dict)) or {}
    temperatures = [sensor.current for name in _CPU_SENSORS for sensor in sensors.get(name, ())]
    memory = psutil.virtual_memory()
    return Readings(
        use_percent=psutil.cpu_percent(SAMPLE_SECONDS),
        memory_used=memory.total - memory.available,
        clock_mhz=round(frequency.current) if frequency and frequency.current else None,
        temperature_c=max(temperatures, default=None),
    )


def _read_gpu(uuid: str) -> Readings:
    if (gpu := _or_none(lambda: system.Device(uuid=uuid))) is None:
        return Readings()
    return Readings(
        use_percent=_or_none(lambda: gpu.utilization.gpu),
        memory_used=_or_none(lambda: gpu.memory_info.used),
        clock_mhz=_or_none(gpu.get_clock("sm").get_current_mhz),
        memory_clock_mhz=_or_none(gpu.get_clock("memory").get_current_mhz),
        temperature_c=_or_none(gpu.temperature.get_sensor),
        fan_percent=_or_none(lambda: gpu.get_fan().speed),
        performance_state=_or_none(lambda: gpu.performance_state),
        clock_event_reasons=_or_none(lambda: gpu.current_clock_event_reasons),
    )


def _or_none(reading: Callable[[], T]) -> T | None:
    try:
        return reading()
    except (system.NvmlError, NotImplementedError, OSError):
        return None
