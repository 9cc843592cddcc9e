"""The host's time for one launch of a small kernel on three device arrays, without waiting."""

import ctypes
import functools
import time
from importlib import import_module

import numpy as np

import treadle as td
from benchmarks.gpu import peers
from benchmarks.gpu.report import Section, cell, ratio
from benchmarks.gpu.worker import Worker, take_turns
from benchmarks.launch import N, add
from benchmarks.report import at_most

LAUNCHES = 200  # few enough that the driver's queue never fills
BURSTS = 5
ROUNDS = 10

CUDA = """
extern "C" __global__ void add(const float *a, const float *b, float *c, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        c[i] = a[i] + b[i];
}
"""


def python_kernel(cuda, kernel, arrays):
    """Like each contestant, gives a function that launches and one that waits for the result."""
    a, b, c = map(cuda.to_device, arrays)
    grid, block = 1, N

    def launches():
        for _ in range(LAUNCHES):
            kernel[grid, block](a, b, c)

    return launches, c.copy_to_host


def cxx_kernel(module, arrays):
    core = import_module(module)
    device = core.Device()
    device.set_current()
    stream = device.default_stream
    pinned = core.LegacyPinnedMemoryResource().allocate(4 * N, stream=stream)
    staging = np.ctypeslib.as_array((ctypes.c_float * N).from_address(int(pinned.handle)))

    def upload(array):
        staging[:] = array
        buffer = device.allocate(array.nbytes, stream=stream)
        buffer.copy_from(pinned, stream=stream)
        stream.sync()
        return buffer

    a, b, c = map(upload, arrays)
    kernel = peers.compile_cxx(core, CUDA, arch=f"sm_{device.arch}").get_kernel("add")
    launch, config, n = core.launch, core.LaunchConfig(grid=1, block=N), N

    def launches():
        for _ in range(LAUNCHES):
            launch(stream, config, kernel, a, b, c, n)

    def result():
        c.copy_to(pinned, stream=stream)
        stream.sync()
        return staging.copy()

    return launches, result


def cupy_kernel(arrays):
    import cupy

    a, b, c = map(cupy.asarray, arrays)
    kernel, grid, block, n = cupy.RawKernel(CUDA, "add"), (1,), (N,), N

    def launches():
        for _ in range(LAUNCHES):
            kernel(grid, block, (a, b, c, n))

    return launches, c.get


CONTESTANTS = {
    "cuda.core": functools.partial(cxx_kernel, "cuda.core"),
    "treadle, C++ kernel": functools.partial(cxx_kernel, "treadle.core"),
    "treadle, Python kernel": functools.partial(python_kernel, td, add),
    "numba-cuda": lambda arrays: python_kernel(
        peers.numba_cuda(), peers.numba_kernel(add.py_func), arrays
    ),
    "CuPy": cupy_kernel,
}


@functools.cache
def prepare(contestant):
    a, b = np.random.default_rng(0).random((2, N), np.float32)
    return *CONTESTANTS[contestant]([a, b, np.zeros_like(a)]), a + b


def time_on_host(contestant, is_checked):
    """The seconds of one launch, in the best of a few bursts that each start on an idle GPU."""
    launches, result, expected = prepare(contestant)
    bursts = []
    for _ in range(BURSTS):
        start = time.perf_counter()
        launches()
        bursts.append(time.perf_counter() - start)
        sums = result()
    if is_checked:
        np.testing.assert_array_equal(sums, expected)
    return min(bursts) / LAUNCHES


def run(options):
    workers = {contestant: Worker() for contestant in peers.present(CONTESTANTS)}
    sample = lambda name: workers[name].call(time_on_host, name, not options.no_check)
    seconds = take_turns(workers, sample, 1 if options.small else ROUNDS, min)
    for worker in workers.values():
        worker.close()

    def target(name, goal):
        multiple = ratio(seconds[f"treadle, {name}"], seconds.get("cuda.core"))
        return at_most(f"launch of a {name}, beside cuda.core", goal, multiple)

    return Section(
        "Launch",
        "The host's microseconds for one launch, and the multiple of cuda.core's."
        + (" **The results were not checked.**" if options.no_check else ""),
        ["library", "µs"],
        [(name, cell(seconds, name, 1e6, "cuda.core", digits=2)) for name in CONTESTANTS],
        [target("Python kernel", 3), target("C++ kernel", 2)],
        {"launch": seconds},
    )
