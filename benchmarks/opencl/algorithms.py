"""`compute` beside PyOpenCL's own reduction, scan, filter and sorts, on the same runtime."""

from functools import partial
from importlib.util import find_spec

import numpy as np

import treadle as td
from benchmarks.peers import cl
from benchmarks.report import at_least, print_table, times
from benchmarks.timing import once, race
from treadle import compute as tc

SIZES = 512_000, 1 << 24
GOAL = 1
ROUNDS = 3
SLOW_SECONDS = 2
"""A call that takes longer is timed only once."""
RADIX_BITS = 2, 4
"""PyOpenCL's default for a pass, and a wider one."""


def is_large(x):
    return x > 0.5


class Treadle:
    """A method names the ways to do a task. Each is what runs it, and what reads its result."""

    def __init__(self, device):
        self.wait = device.default_stream.sync

    def sum(self, host):
        x, out = td.to_device(host), td.zeros(1, host.dtype)
        run = lambda: tc.reduce_into(d_in=x, d_out=out, op="plus", num_items=x.size)
        return {"treadle": (run, out.copy_to_host)}

    def scan(self, host):
        x, out = td.to_device(host), td.empty(host.size, host.dtype)
        run = lambda: tc.inclusive_scan(d_in=x, d_out=out, op="plus", num_items=x.size)
        return {"treadle": (run, out.copy_to_host)}

    def select(self, host):
        x, out, kept = td.to_device(host), td.empty(host.size, host.dtype), td.zeros(1, np.int64)

        def run():
            tc.select(d_in=x, d_out=out, d_num_selected_out=kept, cond=is_large, num_items=x.size)

        return {"treadle": (run, lambda: out.copy_to_host()[: kept.item()])}

    def sort(self, host):
        x, out = td.to_device(host), td.empty(host.size, host.dtype)

        def run():
            tc.radix_sort(d_in_keys=x, d_out_keys=out, order="ascending", num_items=x.size)

        return {"treadle": (run, out.copy_to_host)}


class PyOpenCL:
    """With a pool of memory, and a queue without profiling."""

    def __init__(self, device):
        from pyopencl import array, tools

        self.context = cl.Context([device._backend.cl_device])
        self.queue = cl.CommandQueue(self.context)
        self.pool = tools.MemoryPool(tools.ImmediateAllocator(self.queue))
        self.upload = lambda host: array.to_device(self.queue, host, allocator=self.pool)
        self.wait, self.c_name = self.queue.finish, tools.dtype_to_ctype

    def sum(self, host):
        from pyopencl.reduction import ReductionKernel

        arguments = f"const {self.c_name(host.dtype)}* x"
        kernel = ReductionKernel(self.context, host.dtype, "0", "a + b", "x[i]", arguments)
        x = self.upload(host)
        return {"ReductionKernel": (partial(kernel, x), lambda: kernel(x).get())}

    def scan(self, host):
        from pyopencl.scan import GenericScanKernel

        name = self.c_name(host.dtype)
        kernel = GenericScanKernel(
            self.context,
            host.dtype,
            arguments=f"const {name}* x, {name}* out",
            input_expr="x[i]",
            scan_expr="a + b",
            neutral="0",
            output_statement="out[i] = item;",
        )
        x, out = self.upload(host), self.upload(np.zeros_like(host))
        return {"GenericScanKernel": (lambda: kernel(x, out, allocator=self.pool), out.get)}

    def select(self, host):
        from pyopencl.algorithm import copy_if

        x = self.upload(host)
        run = partial(copy_if, x, "ary[i] > 0.5f")

        def read():
            out, kept, _ = run()
            return out.get()[: kept.get()]

        return {"copy_if": (run, read)}

    def sort(self, host):
        radix = {f"RadixSort, {bits} bits": self._radix(host, bits) for bits in RADIX_BITS}
        return radix | {"BitonicSort": self._bitonic(host)}

    def _radix(self, host, bits):
        from pyopencl.algorithm import RadixSort

        sort = RadixSort(self.context, "unsigned int* x", "x[i]", ["x"], bits_at_a_time=bits)
        x, latest = self.upload(host), []

        def run():
            latest[:], _ = sort(x, key_bits=32, allocator=self.pool)

        return run, lambda: np.asarray(latest[0].get())

    def _bitonic(self, host):
        """It sorts a power of two of items in place. Padding them is not timed."""
        from pyopencl.bitonic_sort import BitonicSort

        padding = np.full((1 << (host.size - 1).bit_length()) - host.size, ~host.dtype.type(0))
        sort, x = BitonicSort(self.context), self.upload(np.concatenate([host, padding]))
        work = x.copy()

        def run():
            cl.enqueue_copy(self.queue, work.data, x.data)
            sort(work)

        return run, lambda: work.get()[: host.size]


def cases(count):
    """The name, the method, the input, the result and its tolerance."""
    rng = np.random.default_rng(0)
    floats, words = rng.random(count, np.float32), rng.integers(0, 1 << 32, count, np.uint32)
    yield "sum f32", "sum", floats, floats.sum(dtype=np.float64), 1e-3
    yield "scan f32", "scan", floats, floats.cumsum(dtype=np.float64), 1e-3
    yield "scan i64", "scan", words.astype(np.int64), words.cumsum(dtype=np.int64), 0
    yield "select f32", "select", floats, floats[is_large(floats)], 0
    yield "sort u32", "sort", words, np.sort(words), 0


def best_times(runs):
    seconds = {name: once(run) for name, run in runs.items()}
    quick = {name: run for name, run in runs.items() if seconds[name] < SLOW_SECONDS}
    return seconds | race(quick, rounds=ROUNDS)


def checked_runs(side, method, host, expected, tolerance):
    runs = {}
    for name, (run, read) in getattr(side, method)(host).items():
        runs[name] = lambda run=run: (run(), side.wait())
        runs[name]()
        if tolerance:
            np.testing.assert_allclose(read(), expected, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(read(), expected, err_msg=name)
    return runs


def ratios_on(device):
    sides, rows, ratios = (Treadle(device), PyOpenCL(device)), [], []
    for count in SIZES:
        for name, *case in cases(count):
            ours, theirs = (checked_runs(side, *case) for side in sides)
            seconds = best_times(ours | theirs)
            peer = min(theirs, key=seconds.get)
            ratios.append(seconds[peer] / seconds["treadle"])
            both = (f"{1e3 * seconds[who]:,.2f}" for who in ("treadle", peer))
            rows.append((name, f"{count:,}", *both, peer, times(ratios[-1])))
    title = f"Algorithms on {device._backend.cl_device.platform.name}, in ms"
    print_table(title, ["", "items", "treadle", "PyOpenCL", "its fastest", "speed-up"], rows)
    return ratios


def run():
    ratios = []
    for device in td.get_devices(backend="opencl") if find_spec("mako") else ():
        with device:
            ratios += ratios_on(device)
    return [
        at_least("OpenCL algorithms over PyOpenCL's, worst row", GOAL, min(ratios, default=None))
    ]
