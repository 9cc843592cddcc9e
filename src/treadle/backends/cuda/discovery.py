"""Finds NVIDIA GPUs, or what to install or change so that there are some.

The driver is asked through ctypes first, because importing cuda.bindings takes a tenth of a second.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import TYPE_CHECKING, cast

from treadle.backends import Census
from treadle.compiler.cache import compile_lock
from treadle.compiler.interruptions import uninterrupted
from treadle.errors import CUDAError

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
OLDEST_DRIVER = (12, 0)
OLDEST_BINDINGS = (12, 9)

AFTER_FORK = (
    "CUDA does not work in a process that was forked after its parent had started the driver: "
    "use multiprocessing's 'spawn' or 'forkserver' method, or Device('cpu') in the child"
)
NO_DRIVER = f"CUDA needs an NVIDIA GPU and its driver, and {LIBRARY} was not found: install it"
NOT_A_DRIVER = f"the {LIBRARY} that was found is not NVIDIA's driver: take it off the library path"
_ABSENCES = {
    3: AFTER_FORK,
    34: f"the {LIBRARY} that was found is the toolkit's stub: take it off the library path",
    100: "NVIDIA's driver sees no GPU: check CUDA_VISIBLE_DEVICES and nvidia-smi",
}
_FAULTS = {
    803: "NVIDIA's library and kernel module differ in version: restart, or reinstall the driver",
}


@cache
def census() -> Census:
    """The GPUs, in the driver's order. The first call starts the driver."""
    with compile_lock:  # Two threads must not each make the devices, nor a fork catch one at it.
        return _census()


def may_have(device_type: str) -> bool:
    """Only the census can tell."""
    return True


def is_running() -> bool:
    """Whether any library has started the driver in this process. Asking does not start it."""
    try:
        return not ctypes.CDLL(LIBRARY).cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    except (OSError, AttributeError):
        return False


def gpus() -> tuple[CudaDevice, ...]:
    """The devices of `census()`."""
    return cast("tuple[CudaDevice, ...]", census().devices)


@cache
def _census() -> Census:
    if obstacle := _obstacle():
        return obstacle
    try:
        with uninterrupted():
            from treadle.backends.cuda.device import all_devices
        return Census(all_devices())
    except (ImportError, OSError) as error:
        reason = f"cuda-bindings does not load ({error}): reinstall it"
    except (CUDAError, RuntimeError) as error:  # The bindings raise the second for a missing call.
        reason = f"NVIDIA's driver cannot describe its GPUs ({error}): run nvidia-smi"
    return Census(reason=reason, is_broken=True)


def _obstacle() -> Census | None:
    """The empty census, if the driver does not start."""
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        return Census(reason=NO_DRIVER)
    if not (hasattr(library, "cuDriverGetVersion") and hasattr(library, "cuInit")):
        return Census(reason=NOT_A_DRIVER)
    number = ctypes.c_int()
    status = library.cuDriverGetVersion(ctypes.byref(number))
    if not status:
        if problem := version_problem((number.value // 1000, number.value % 1000 // 10)):
            return Census(reason=problem)
        status = library.cuInit(0)
    if not status:
        return None
    if status in _ABSENCES:
        return Census(reason=_ABSENCES[status])
    unknown = f"NVIDIA's driver failed with error {status}: run nvidia-smi"
    return Census(reason=_FAULTS.get(status, unknown), is_broken=True)


def version_problem(driver: tuple[int, int]) -> str | None:
    """What keeps a driver for this version of CUDA from working with the installed packages."""
    supported = "NVIDIA's driver supports CUDA {}.{}".format(*driver)
    if driver < OLDEST_DRIVER:
        return f"{supported}, which is too old: update it to release 525 or later"
    extra = "cuda12" if driver[0] == 12 else "cuda"
    install = f'install treadle\'s {extra} extra (pip install ".[{extra}]")'
    try:
        with uninterrupted():
            from cuda.bindings import __version__ as version
    except ImportError:
        return f"cuda-bindings is not installed: {install}"
    major, minor = map(int, version.split(".")[:2])
    if (major, minor) < OLDEST_BINDINGS:
        return f"cuda-bindings {version} is too old: {install}"
    if major > driver[0]:
        return f"{supported}, too old for cuda-bindings {version}: {install}, or update the driver"
    return None
