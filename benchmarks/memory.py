"""Resident memory over a million launches, and over 1,000 distinct kernels made and dropped.

Bounded caches may fill during the first half of each. A leak shows in the second half.
"""

import gc
import runpy
import tempfile
from pathlib import Path

import numpy as np
import psutil

import treadle as td
from benchmarks.launch import add
from benchmarks.report import Target, print_table
from benchmarks.timing import fresh_process

LAUNCHES = 1_000_000
KERNELS = 1000
# For the second half, in MB: 2 bytes for each launch, and 16 kB for each kernel.
LAUNCHES_LIMIT = 1
KERNELS_LIMIT = 8

SOURCE = """
import treadle as td

@td.jit
def scale(a, out):
    i = td.grid(1)
    if i < out.size:
        out[i] = a[i] * {factor}
"""


def resident_megabytes(step, count):
    """The process's size after the first of `count` steps, after half of them, and after all."""
    sizes = []
    for i in range(1, count + 1):
        step(i)
        if i in (1, count // 2, count):
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    return sizes


def late_growth(name, sizes, limit):
    """The target that the second half of `resident_megabytes` adds at most so many MB."""
    growth = sizes[2] - sizes[1]
    goal = f"at most {limit} MB"
    return Target(f"{name}, late growth", goal, f"{growth:.1f} MB", growth <= limit)


def launch_often():
    total, ones = np.zeros(256, np.int32), np.ones(256, np.int32)
    sizes = resident_megabytes(lambda _: add[1, 256](total, ones, total), LAUNCHES)
    np.testing.assert_array_equal(total, LAUNCHES)
    return sizes


def make_kernels(folder):
    a, out = np.arange(256), np.zeros(256, int)

    def make_and_drop(factor):
        path = Path(folder, f"scale_{factor}.py")
        path.write_text(SOURCE.format(factor=factor))
        runpy.run_path(str(path))["scale"][1, 256](a, out)
        np.testing.assert_array_equal(out, a * factor)

    sizes = resident_megabytes(make_and_drop, KERNELS)
    np.testing.assert_equal(td.cache_info().compilations, KERNELS)
    return sizes


def run():
    with fresh_process() as pool:
        launches = pool.apply(launch_often)
    with tempfile.TemporaryDirectory() as folder, fresh_process(TREADLE_CACHE_DIR=folder) as pool:
        kernels = pool.apply(make_kernels, [folder])

    rows, targets = [], []
    for name, sizes, limit in [
        (f"{LAUNCHES:,} launches", launches, LAUNCHES_LIMIT),
        (f"{KERNELS:,} kernels", kernels, KERNELS_LIMIT),
    ]:
        rows.append((name, *(f"{size:.1f}" for size in sizes)))
        targets.append(late_growth(name, sizes, limit))
    print_table("Resident memory: MB", ["", "after one", "after half", "after all"], rows)
    return targets
