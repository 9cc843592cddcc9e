"""Sums and running sums: of everything, and along each axis of a square and a narrow matrix."""

import operator

import numpy as np

from benchmarks.workloads.rows.row import alike, flat, items

DTYPES = {"Float32": np.float32, "Int64": np.int64}
TOLERANCE = 2e-4  # NumPy adds up a column of a million float32 one by one.


def plus_one(item):
    return item + 1


def reduce(inputs, axis, **fields):
    return alike(inputs, lambda xp, x: x.sum(axis), **fields)


def mapreduce(inputs, axis, **fields):
    fused = lambda td, x: td.map_reduce(plus_one, operator.add, x, 0, axis=axis)
    return alike(inputs, lambda xp, x: (x + 1).sum(axis), treadle=fused, **fields)


def accumulate(inputs, axis, **fields):
    standard = lambda td, x: td.cumulative_sum(x, axis=axis)
    return alike(inputs, lambda xp, x: x.cumsum(axis), treadle=standard, **fields)


def layouts(dtype):
    square, narrow = items("A", dtype), items("L", dtype)
    return {
        "1d": (flat(square), 0),
        "dims=1": (square, 1),
        "dims=2": (square, 0),
        "dims=1L": (narrow, 1),
        "dims=2L": (narrow, 0),
    }


JOBS = {"reductions/reduce": reduce, "reductions/mapreduce": mapreduce, "accumulate": accumulate}
ROWS = {
    f"{job}/{kind}/{layout}": row([x], axis, tolerance=TOLERANCE if dtype is np.float32 else 0)
    for job, row in JOBS.items()
    for kind, dtype in DTYPES.items()
    for layout, (x, axis) in layouts(dtype).items()
}
