"""Each kernel beside its twin in CUDA C++, its rivals, and itself without bounds checks.

A kernel has a process to itself. Several get ready at once, and are then timed one by one.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import treadle as td
from benchmarks import kernels
from benchmarks.gpu import peers
from benchmarks.gpu.contestants import CONTESTANTS, Workload, size_of
from benchmarks.gpu.report import Section, cell, overheads, ratio
from benchmarks.gpu.worker import Worker, failed, take_turns
from treadle import core

ROUNDS = 11
LAUNCHES = 5

# Holds the stream for some milliseconds while the host queues what is timed.
DELAY = """
extern "C" __global__ void delay() {
    for (int i = 0; i < 4; i++)
        __nanosleep(1000000);
}
"""

workload = functools.cache(Workload)
runs = {}  # in a worker, the call of each contestant that has passed its check


@functools.cache
def delay_kernel():
    return peers.compile_cxx(core, DELAY).get_kernel("delay")


def enter(name, is_small, contestant):
    run = CONTESTANTS[contestant](workload(name, is_small))
    workload(name, is_small).check(run)
    runs[contestant] = run


def time_on_device(contestant, launches):
    """The seconds that one call takes, between two events."""
    device, run = td.Device(), runs[contestant]
    stream = device.default_stream
    start, end = (device.create_event({"timing_enabled": True}) for _ in range(2))
    core.launch(stream, core.LaunchConfig(grid=1, block=1), delay_kernel())
    run()  # leaves the cache as this contestant likes it
    stream.record(start)
    for _ in range(launches):
        run()
    stream.record(end)
    end.sync()
    return (end - start) / launches / 1e3


def admit(contestants, enter_in):
    """A worker, the contestants that `enter_in(worker, contestant)` let in, and the failures."""
    worker, waiting, failures = Worker(), list(contestants), {}
    while waiting:
        contestant = waiting.pop(0)
        if failed(result := enter_in(worker, contestant)):
            failures[contestant] = result
            if failed(worker.call(td.synchronize)):  # The others start again in a sound process.
                worker.close()
                worker, waiting = Worker(), [c for c in contestants if c not in failures]
    return worker, [c for c in contestants if c not in failures], failures


def prepare(name, is_small):
    contestants = peers.present(CONTESTANTS)
    if not hasattr(kernels.load(name), "on_arrays"):
        contestants = [contestant for contestant in contestants if contestant != "CuPy"]
    return admit(contestants, lambda worker, c: worker.call(enter, name, is_small, c))


def measure(worker, contestants, is_small):
    rounds, launches = (1, 1) if is_small else (ROUNDS, LAUNCHES)
    sample = lambda contestant: worker.call(time_on_device, contestant, launches)
    return take_turns(contestants, sample, rounds, median)


def run(options):
    results = {}
    for first in range(0, len(options.kernels), options.jobs):
        names = options.kernels[first : first + options.jobs]
        with ThreadPoolExecutor(len(names)) as pool:
            ready = list(pool.map(lambda name: prepare(name, options.small), names))
        for name, (worker, contestants, failures) in zip(names, ready, strict=True):
            results[name] = measure(worker, contestants, options.small) | failures
        for worker, _, _ in ready:
            worker.close()

    beside_cxx = {name: ratio(r["unchecked"], r["CUDA C++"]) for name, r in results.items()}
    checks = {name: ratio(r["treadle"], r["unchecked"]) for name, r in results.items()}

    def row(name, seconds):
        cells = [cell(seconds, contestant, 1e6, "CUDA C++") for contestant in CONTESTANTS]
        cost = "" if checks[name] is None else f"{checks[name] - 1:+.1%}"
        return name, f"{size_of(name, options.small):,}", *cells, cost

    return Section(
        "Kernels",
        "Microseconds, and the multiple of CUDA C++'s time. Unchecked is treadle without bounds "
        "checks. The size of an image or a matrix is its side.",
        ["kernel", "size", *CONTESTANTS, "cost of checks"],
        [row(name, seconds) for name, seconds in results.items()],
        overheads("unchecked time beside CUDA C++", 0.05, beside_cxx)
        + overheads("cost of bounds checks", 0.1, checks),
        results,
    )
