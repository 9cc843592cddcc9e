"""Resident memory over a loop of array operations, whose temporaries vary in size.

The pool and bounded caches may fill during the first half. A leak shows in the second half.
"""

import numpy as np

import treadle as td
from benchmarks.memory import resident_megabytes
from benchmarks.report import Target, print_table
from benchmarks.timing import fresh_process

STEPS = 4000
ROWS, COLUMNS, SHAPES = 400, 256, 50
LIMIT = 1  # for the second half, in MB: less than three of one step's temporaries


def work(xp, matrix, step):
    x = matrix[: ROWS - step % SHAPES]
    y = xp.sqrt(x * x + 1) - xp.sum(x, axis=0) / len(x)
    return xp.sum(y[x > 0.5]) + xp.max(xp.cumulative_sum(y, axis=1)) + xp.sort(x[:, 0])[-1]


def loop():
    host = np.random.default_rng(0).random((ROWS, COLUMNS), np.float32)
    matrix, expected = td.to_device(host), [work(np, host, step) for step in range(SHAPES)]

    def step(i):
        np.testing.assert_allclose(float(work(td, matrix, i)), expected[i % SHAPES], rtol=1e-4)

    return resident_megabytes(step, STEPS)


def run():
    with fresh_process() as pool:
        sizes = pool.apply(loop)
    name, growth = f"{STEPS:,} steps of array operations", sizes[2] - sizes[1]
    row = name, *(f"{size:.1f}" for size in sizes)
    print_table("Resident memory: MB", ["", "after one", "after half", "after all"], [row])
    goal = f"at most {LIMIT} MB"
    return [Target(f"{name}, late growth", goal, f"{growth:.1f} MB", growth <= LIMIT)]
