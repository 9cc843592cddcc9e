"""What `devices` and `doctor` ask of drivers. They run each probe through `isolation.call`."""

from typing import Any, TypedDict

import numpy as np

import treadle as td
from treadle import backends
from treadle.core.system import nvml

BACKENDS = tuple(dict.fromkeys(kind.backend for kind in backends.SCORES))
BLOCKS, THREADS = 3, 64


class Facts(TypedDict):
    """A device, under the names of `Device`'s properties."""

    filter_string: str
    backend: str
    device_type: str
    name: str
    uuid: str
    driver_version: str
    max_compute_units: int
    global_mem_size: int
    has_aspect_fp64: bool
    default_selector_score: int


class Survey(TypedDict):
    """A back end's devices, and why it has none or has left some out."""

    devices: list[Facts]
    reason: str | None
    is_broken: bool


def survey(backend: str) -> dict[str, Any]:
    """The `Survey` of a back end. No other back end's driver is started."""
    devices = [
        {name: getattr(device, name) for name in Facts.__annotations__}
        for device in td.get_devices(backend)
    ]
    _, reason, is_broken = backends.census(backend)
    return {"devices": devices, "reason": reason, "is_broken": is_broken}


def find_default() -> str:
    """The filter string of the device that a program starts with."""
    return td.Device().filter_string


def start_monitoring() -> str:
    """The release of the driver that NVML talks to."""
    return str(nvml.call("nvmlSystemGetDriverVersion"))


def reverse_and_sum(values: Any, reversed_values: Any, total: Any) -> None:
    """Uses shared memory, a barrier and an atomic, which every device has."""
    tile = td.shared.array(THREADS, td.int32)
    i = td.grid(1)
    tile[td.threadIdx.x] = values[i]
    td.syncthreads()
    reversed_values[i] = tile[THREADS - 1 - td.threadIdx.x]
    td.atomic.add(total, 0, values[i])


def run_kernel(filter_string: str) -> None:
    """Compile and run a kernel on a device, and raise unless its results are right."""
    values = np.arange(BLOCKS * THREADS, dtype=np.int32) ** 2
    reversed_values, total = np.zeros_like(values), np.zeros(1, np.int32)
    with td.Device(filter_string):
        td.jit(reverse_and_sum)[BLOCKS, THREADS](values, reversed_values, total)
    expected = values.reshape(BLOCKS, THREADS)[:, ::-1].ravel()
    if total[0] != values.sum() or not np.array_equal(reversed_values, expected):
        raise td.TreadleError("the kernel ran, and its results are wrong")
