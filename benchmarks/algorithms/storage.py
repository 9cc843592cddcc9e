"""The temporary storage that each algorithm's object asks for, beside the size of its input."""

import inspect

import numpy as np

from benchmarks.algorithms.cases import CASES, SIZES
from benchmarks.algorithms.workload import Workload
from benchmarks.report import at_most, print_table
from treadle import compute

TILE_STATE = 0.05  # the share of the input that passes for state kept for each tile


def measure(name, n):
    """The bytes asked for, and the input's. That they are enough is checked by a run."""
    workload = Workload(name, n)
    case = workload.case
    make = getattr(compute, f"make_{case.algorithm}")
    taken = inspect.signature(make).parameters
    arguments = {
        f"h_{key}" if f"h_{key}" in taken else key: value
        for key, value in case.arguments(*workload.arrays).items()
    }
    algorithm = make(**{key: value for key, value in arguments.items() if key in taken})
    arguments.pop("order", None)
    size = algorithm(temp_storage=None, **arguments)
    algorithm(temp_storage=np.empty(size, np.uint8), **arguments)
    case.check(workload.outputs, "treadle's object")
    return size, workload.input_bytes


def run(names):
    results = {name: [measure(name, n) for n in SIZES] for name in names}
    rows = [
        (name, *(f"{size / 1e3:,.1f} {size / data:6.3f}x" for size, data in sizes))
        for name, sizes in results.items()
    ]
    title = "Temporary storage: kB, and the multiple of the input"
    print_table(title, ["case", *(f"{n:,} items" for n in SIZES)], rows)

    sorts, others = [], []
    for name, [*_, (size, data)] in results.items():
        (sorts if CASES[name].algorithm.endswith("sort") else others).append(size / data)
    return [
        at_most(f"storage beside input, {kind}", goal, max(shares))
        for kind, goal, shares in [("sorts", 1 + TILE_STATE, sorts), ("others", TILE_STATE, others)]
        if shares
    ]
