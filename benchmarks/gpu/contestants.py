"""Turns a file of `benchmarks.kernels` into launches on a GPU that can be checked and timed."""

import functools

import numpy as np

import treadle as td
from benchmarks import kernels
from benchmarks.gpu import peers
from treadle import core

# A size that fills an H100, with several times its 50 MB of cache where memory is the limit,
# and a small one that only shows that everything runs.
SIZES = {
    "saxpy": (1 << 26, 1024),
    "mandelbrot": (2048, 64),
    "black_scholes": (1 << 24, 1024),
    "stencil": (8192, 32),
    "matmul": (2048, 32),
    "block_sum": (1 << 26, 1024),
    "nbody": (1 << 17, 256),
    "histogram": (1 << 27, 1 << 15),
    "gather": (1 << 26, 1024),
    "search": (1 << 24, 1024),
    "sobel": (8192, 32),
    "xy_index": (8192, 32),
}


def size_of(name, is_small):
    full, small = SIZES[name]
    return small if is_small else full


class Workload:
    """One kernel's data. All contestants work in the very same device memory."""

    def __init__(self, name, is_small):
        self.name = name
        self.module = kernels.load(name)
        self.case = self.module.case(np.random.default_rng(0), size_of(name, is_small))
        self.inputs = [td.to_device(x) if np.ndim(x) else x for x in self.case.inputs]
        self.outputs = [td.to_device(x) for x in self.case.outputs]

    def treadle(self, **options):
        kernel = td.jit(fastmath=True, **options)(self.module.kernel)
        return functools.partial(kernel[self.case.grid, self.case.block], *self._args(lambda x: x))

    def cxx(self):
        code = peers.compile_cxx(core, self.module.CUDA, use_fast_math=True)
        config = core.LaunchConfig(grid=self.case.grid, block=self.case.block)
        addresses = self._args(lambda x: x.__cuda_array_interface__["data"][0])
        args = [*addresses, *map(np.uint64, self.case.extents)]
        stream = td.Device().default_stream
        return functools.partial(core.launch, stream, config, code.get_kernel(self.name), *args)

    def numba(self):
        kernel = peers.numba_kernel(self.module.kernel, fastmath=True)
        args = self._args(peers.numba_cuda().as_cuda_array)
        return functools.partial(kernel[self.case.grid, self.case.block], *args)

    def cupy(self):
        import cupy

        return functools.partial(self.module.on_arrays, cupy, *self._args(cupy.asarray))

    def check(self, run):
        for output, initial in zip(self.outputs, self.case.outputs, strict=True):
            output.copy_to_device(initial)
        run()
        self.case.check([output.copy_to_host() for output in self.outputs], self.name)

    def _args(self, view):
        return [view(x) if isinstance(x, td.Array) else x for x in (*self.inputs, *self.outputs)]


CONTESTANTS = {
    "CUDA C++": Workload.cxx,
    "unchecked": functools.partial(Workload.treadle, boundscheck=False),
    "treadle": Workload.treadle,
    "numba-cuda": Workload.numba,
    "CuPy": Workload.cupy,
}
