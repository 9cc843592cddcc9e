"""The rivals, each set up to do its best. One that is not installed is None."""

import functools
import os
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

# OpenMP and TBB are equally fast; Numba's own work queue takes ten times as long to start a loop.
os.environ.setdefault("NUMBA_THREADING_LAYER_PRIORITY", "omp tbb workqueue")

# Intel's wheel registers its runtime under a path that does not exist.
if (_runtime := Path(sys.prefix, "lib", "libintelocl.so")).exists():
    os.environ.setdefault("OCL_ICD_VENDORS", str(_runtime))

numba = import_module("numba") if find_spec("numba") else None
cl = import_module("pyopencl") if find_spec("pyopencl") else None
prange = numba.prange if numba else range

# Intel's compiler remarks on every kernel that it vectorises.
warnings.filterwarnings("ignore", "Non-empty compiler output")


@functools.cache
def compile_loop(loop):
    """A `prange` loop, with none of the checks that would keep Numba from vectorising it."""
    return numba.njit(loop, parallel=True, fastmath=True, error_model="numpy")


@functools.cache
def torch():
    """Imported on first use, since that takes seconds."""
    return import_module("torch") if find_spec("torch") else None


def threads():
    return numba.get_num_threads()


@functools.cache
def intel_context():
    """A context on Intel's OpenCL CPU runtime, or None."""
    if cl is None:
        return None
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # how the loader says that there are none
        return None
    for platform in platforms:
        if "Intel" in platform.vendor:
            for device in platform.get_devices():
                if device.type & cl.device_type.CPU:
                    return cl.Context([device])
    return None
