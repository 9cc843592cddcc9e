"""What the sanitizer costs: beside plain kernels, beside Numba's CUDA simulator, and in memory."""

import types
from statistics import geometric_mean

import numpy as np
import psutil

import treadle as td
from benchmarks import kernels, peers
from benchmarks.contestants import Workload
from benchmarks.report import ABSENT, Target, at_least, at_most, print_table, times
from benchmarks.timing import fresh_process, once, race

SIMULATED = ("saxpy", "block_sum")
SIMULATED_ITEMS = 2048
ITEMS = 1 << 22


def slowdown(name):
    run = Workload(name).treadle()
    plain = race({"plain": run}, rounds=3)["plain"]
    with td.sanitize():
        run = Workload(name).treadle()
        return plain, min(once(run) for _ in range(3))


def small_case(name):
    module = kernels.load(name)
    return module.kernel, module.case(np.random.default_rng(0), SIMULATED_ITEMS)


def timed(kernel, case, author):
    outputs = [output.copy() for output in case.outputs]
    seconds = once(lambda: kernel[case.grid, case.block](*case.inputs, *outputs))
    case.check(outputs, author)
    return seconds


def simulated(name):
    """In a process of its own, since Numba chooses its simulator when it is imported."""
    from numba import cuda
    from numba.cuda.simulator.kernelapi import FakeCUDAModule

    function, case = small_case(name)
    names = function.__globals__ | {"td": cuda}
    FakeCUDAModule.float32 = np.float32  # Numba has this name in another module.
    return timed(cuda.jit(types.FunctionType(function.__code__, names)), case, "Numba's simulator")


def sanitized(name):
    function, case = small_case(name)
    with td.sanitize():
        return min(timed(td.jit(function), case, "the sanitizer") for _ in range(5))


def use_every_way(data):
    """Two blocks read each item and add to it, which fills three of its four cells."""
    i = td.grid(1) % data.size
    if td.ldcv(data, i) >= 0:
        td.atomic.add(data, i, 1)


def shadow_bytes():
    kernel, data = td.jit(use_every_way), np.ones(ITEMS, np.int32)
    with td.sanitize():
        kernel[2, 256](data[:256])
        before = psutil.Process().memory_info().rss
        kernel[2 * ITEMS // 256, 256](data)
        return (psutil.Process().memory_info().rss - before) / ITEMS


def run():
    results = {name: slowdown(name) for name in kernels.NAMES}
    ratios = {name: checked / plain for name, (plain, checked) in results.items()}
    rows = [
        (name, *(f"{seconds * 1e3:.2f}" for seconds in pair), times(ratios[name]))
        for name, pair in results.items()
    ]
    print_table("The sanitizer: ms", ["kernel", "plain", "sanitized", "slow-down"], rows)

    speedups, rows = [], []
    for name in SIMULATED:
        ours, theirs = sanitized(name), None
        if peers.numba:
            with fresh_process(NUMBA_ENABLE_CUDASIM="1") as process:
                speedups.append((theirs := process.apply(simulated, [name])) / ours)
        rows.append((name, f"{ours * 1e3:.2f}", f"{theirs * 1e3:.0f}" if theirs else ABSENT))
    headings = ["kernel", "sanitized", "Numba's simulator"]
    print_table(f"On {SIMULATED_ITEMS:,} items: ms", headings, rows)
    with fresh_process() as process:
        size = process.apply(shadow_bytes)
    return [
        at_most("sanitized beside plain, mean", 50, geometric_mean(ratios.values())),
        at_most("sanitized beside plain, worst kernel", 50, max(ratios.values())),
        at_least("sanitized beside Numba's simulator", 100, min(speedups, default=None)),
        Target("shadow for each item touched", "at most 32 bytes", f"{size:.1f} bytes", size <= 32),
    ]
