"""The cost of launching a small kernel on three device arrays, beside PyOpenCL's."""

import numpy as np

import treadle as td
from benchmarks.launch import add
from benchmarks.peers import cl
from benchmarks.report import at_most, microseconds, print_table, times
from benchmarks.timing import race

N = 32
"""So few items that the kernel's own time does not count."""
LAUNCHES = 200
ROUNDS = 15
GOAL = 1.5
MEASURES = ("queued", "queued, other arrays each time", "and wait")

SOURCE = """
kernel void add(global const float* a, global const float* b, global float* c, long n) {
  size_t i = get_global_id(0);
  if (i < n) c[i] = a[i] + b[i];
}
"""


class Treadle:
    def __init__(self, device, hosts):
        self.arrays = [td.to_device(host) for host in hosts]
        self.wait = device.default_stream.sync

    def queue(self, triples):
        for a, b, c in triples:
            add[1, N](a, b, c)
        self.wait()

    def wait_for_each(self, triples):
        wait = self.wait
        for a, b, c in triples:
            add[1, N](a, b, c)
            wait()

    def read(self, array):
        return array.copy_to_host()


class PyOpenCL:
    """Bare buffers, a declared scalar and a queue without profiling, which are its quickest."""

    def __init__(self, device, hosts):
        self.context = context = cl.Context([device._backend.cl_device])
        self.commands = cl.CommandQueue(context)
        self.kernel = cl.Program(context, SOURCE).build().add
        self.kernel.set_scalar_arg_dtypes([None, None, None, np.int64])
        self.arrays = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=h) for h in hosts]

    def queue(self, triples):
        kernel, commands, size = self.kernel, self.commands, (N,)
        for a, b, c in triples:
            kernel(commands, size, size, a, b, c, N)
        commands.finish()

    def wait_for_each(self, triples):
        kernel, commands, size = self.kernel, self.commands, (N,)
        for a, b, c in triples:
            kernel(commands, size, size, a, b, c, N)
            commands.finish()

    def read(self, buffer):
        cl.enqueue_copy(self.commands, host := np.empty(N, np.float32), buffer)
        return host


def runs_of(library, device):
    """For each measure a function of many launches, which has been checked."""
    hosts = np.random.default_rng(0).random((12, N), np.float32)
    side = library(device, hosts)
    triples = [side.arrays[n : n + 3] for n in range(0, 12, 3)]
    same, others, waited = (
        triples[:1] * LAUNCHES,
        triples[1:3] * (LAUNCHES // 2),
        triples[3:] * LAUNCHES,
    )
    runs = lambda: side.queue(same), lambda: side.queue(others), lambda: side.wait_for_each(waited)
    for launches in runs:
        launches()
    sums = [side.read(array) for array in side.arrays[2::3]]
    np.testing.assert_array_equal(sums, hosts[0::3] + hosts[1::3], err_msg=library.__name__)
    return runs


def ratios_on(device):
    rows, ratios = [], []
    for measure, *pair in zip(
        MEASURES, runs_of(Treadle, device), runs_of(PyOpenCL, device), strict=True
    ):
        ours, theirs = race(dict(enumerate(pair)), rounds=ROUNDS).values()
        ratios.append(ours / theirs)
        rows.append(
            (measure, *(microseconds(t / LAUNCHES) for t in (ours, theirs)), times(ratios[-1]))
        )
    title = f"A launch on {device._backend.cl_device.platform.name}, in µs"
    print_table(title, ["", "treadle", "PyOpenCL", "ratio"], rows)
    return ratios


def run():
    found = []
    for device in td.get_devices(backend="opencl"):
        with device:
            found.append(ratios_on(device))
    worst = [max(column) for column in zip(*found, strict=True)] or [None] * len(MEASURES)
    return [
        at_most(f"OpenCL launch, {measure}", GOAL, ratio)
        for measure, ratio in zip(MEASURES, worst, strict=True)
    ]
