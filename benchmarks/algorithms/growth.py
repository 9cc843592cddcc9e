"""The time at ten times the size. Each call starts with none of its data in the caches."""

import math

import numpy as np

from benchmarks.algorithms.cases import CASES
from benchmarks.algorithms.workload import Workload
from benchmarks.report import at_most, print_table, times
from benchmarks.timing import once, race

N = 1 << 23
FACTOR = 10
ROUNDS = 3
SWEPT_BYTES = 256 << 20
NOISE = 1.3  # how far two timings of the same work can be apart on a shared machine


def measure(name, sweep):
    def cold(run):
        sweep.max()
        return once(run)

    runs = {n: Workload(name, n).checked("treadle") for n in (N, FACTOR * N)}
    return race(runs, cold, ROUNDS).values()


def run(names):
    sweep = np.ones(SWEPT_BYTES, np.uint8)
    rows, excesses = [], []
    for name in names:
        small, large = measure(name, sweep)
        is_merge = CASES[name].algorithm == "merge_sort"
        expected = FACTOR * (math.log(FACTOR * N, N) if is_merge else 1)
        excesses.append(large / small / expected)
        figures = f"{small * 1e3:.1f}", f"{large * 1e3:.1f}", times(large / small), times(expected)
        rows.append((name, *figures))
    print_table("Growth: ms", ["case", f"{N:,}", f"{FACTOR * N:,}", "growth", "ideal"], rows)
    return [at_most("growth beside the ideal, worst", NOISE, max(excesses))]
