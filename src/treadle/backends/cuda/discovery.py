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
_START_FAILURES = {
    3: AFTER_FORK,
    34: f"the {LIBRARY} that was found is the toolkit's stub: take it off the library path",
    100: "NVIDIA's driver sees no GPU: check CUDA_VISIBLE_DEVICES and nvidia-smi",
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
    if reason := _obstacle():
        return Census(reason=reason)
    try:
        from treadle.backends.cuda.device import all_devices

        return Census(all_devices())
    except (ImportError, OSError) as error:
        return Census(reason=f"cuda-bindings does not load ({error}): reinstall it")
    except (CUDAError, RuntimeError) as error:  # The bindings raise the second for a missing call.
        return Census(reason=f"NVIDIA's driver cannot describe its GPUs ({error}): run nvidia-smi")


def _obstacle() -> str | None:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        return f"CUDA needs an NVIDIA GPU and its driver, and {LIBRARY} was not found: install it"
    if not (hasattr(library, "cuDriverGetVersion") and hasattr(library, "cuInit")):
        return f"the {LIBRARY} that was found is not NVIDIA's driver: take it off the library path"
    number = ctypes.c_int()
    status = library.cuDriverGetVersion(ctypes.byref(number))
    if not status:
        if problem := version_problem((number.value // 1000, number.value % 1000 // 10)):
            return problem
        status = library.cuInit(0)
    if not status:
        return None
    return _START_FAILURES.get(
        status, f"NVIDIA's driver failed with error {status}: run nvidia-smi"
    )


def version_problem(driver: tuple[int, int]) -> str | None:
    """What keeps a driver for this version of CUDA from working with the installed packages."""
    supported = "NVIDIA's driver supports CUDA {}.{}".format(*driver)
    if driver < OLDEST_DRIVER:
        return f"{supported}, which is too old: update it to release 525 or later"
    extra = "cuda12" if driver[0] == 12 else "cuda"
    install = f'install treadle\'s {extra} extra (pip install ".[{extra}]")'
    try:
        from cuda.bindings import __version__ as version
    except ImportError:
        return f"cuda-bindings is not installed: {install}"
    major, minor = map(int, version.split(".")[:2])
    if (major, minor) < OLDEST_BINDINGS:
        return f"cuda-bindings {version} is too old: {install}"
    if major > driver[0]:
        return f"{supported}, too old for cuda-bindings {version}: {install}, or update the driver"
    return None
