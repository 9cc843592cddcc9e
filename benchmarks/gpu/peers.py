"""The rivals on a GPU, each set up to do its best, and imported only by the worker that runs it."""

import shutil
import warnings
from importlib.util import find_spec
from types import FunctionType

import numpy as np

MODULES = {"cuda.core": "cuda.core", "numba-cuda": "numba_cuda", "CuPy": "cupy", "PyTorch": "torch"}
NAMES = [*MODULES, "CUB"]

# numba-cuda remarks on every launch that does not fill the GPU.
warnings.filterwarnings("ignore", ".*Grid size")


def present(contestants):
    """The names of `contestants`, less the peers that are not installed."""
    found = lambda name: shutil.which("nvcc") if name == "CUB" else find_spec(MODULES[name])
    return [name for name in contestants if name not in NAMES or found(name)]


def numba_cuda():
    # numba-cuda 0.30 compiles nothing without this alias, which NumPy 2.5 has dropped.
    vars(np).setdefault("row_stack", np.vstack)
    from numba import cuda

    return cuda


def numba_kernel(function, **options):
    """A function that was written for treadle, and those that it calls, compiled by numba-cuda."""
    cuda, code = numba_cuda(), function.__code__
    names = {**function.__globals__, "td": cuda}
    for name in code.co_names:
        if isinstance(names.get(name), FunctionType):
            names[name] = numba_kernel(names[name], **{**options, "device": True})
    # A float literal would make Numba use float64.
    constants = tuple(np.float32(c) if type(c) is float else c for c in code.co_consts)
    function = FunctionType(code.replace(co_consts=constants), names)
    return cuda.jit(lineinfo=True, **options)(function)


def compile_cxx(core, source, **options):
    """A cubin by NVRTC, through `treadle.core` or `cuda.core`, with line numbers as treadle's."""
    options = core.ProgramOptions(lineinfo=True, **options)
    return core.Program(source, "c++", options).compile("cubin")
