"""A warm call on a few items, beside the launch of a small kernel on three arrays."""

import numpy as np

from benchmarks.algorithms.workload import Workload
from benchmarks.launch import add
from benchmarks.report import at_most, print_table, times
from benchmarks.timing import race

N = 100
CALLS = 200


def repeated(call):
    def calls():
        for _ in range(CALLS):
            call()

    return calls


def run(names):
    a, b, c = np.random.default_rng(0).random((3, N), np.float32)

    def launches():
        for _ in range(CALLS):
            add[1, N](a, b, c)

    launches()
    np.testing.assert_array_equal(c, a + b)
    calls = {name: repeated(Workload(name, N).checked("treadle")) for name in names}
    seconds = race({"a kernel": launches, **calls})
    multiples = {name: total / seconds["a kernel"] for name, total in seconds.items()}
    rows = [
        (name, f"{seconds[name] / CALLS * 1e6:.2f}", times(multiples[name])) for name in seconds
    ]
    print_table(f"A warm call on {N} items", ["", "µs", "launches"], rows)
    return [at_most("warm call beside a launch, worst", 4, max(multiples[name] for name in names))]
