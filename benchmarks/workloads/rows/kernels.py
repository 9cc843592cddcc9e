"""The least that a kernel can do. The peers do the same work with their array functions."""

import numpy as np

import treadle as td
from benchmarks.workloads.rows.copies import assign
from benchmarks.workloads.rows.randoms import UNIFORM, cupy_fill_uniform, fill_uniform
from benchmarks.workloads.rows.row import A, Row, alike


@td.jit
def empty():
    pass


def copy(target, source):
    row, column = td.blockIdx.x, td.threadIdx.x
    target[row, column] = source[row, column]


@td.jit
def draw(x, seed):
    x[td.blockIdx.x, td.threadIdx.x] = td.random.thread_rng(seed).random(dtype=td.float32)


def indexing(boundscheck):
    kernel = td.jit(boundscheck=boundscheck)(copy)
    launch = lambda _, target, source: kernel[target.shape](target, source)
    return alike([A, A], assign, treadle=launch, is_in_place=True)


def check_launch_size(results):
    grid, block = results
    threads = empty.occupancy.max_active_blocks_per_multiprocessor(int(block), 0) * block
    properties = td.Device().properties  # An empty kernel can fill the device.
    np.testing.assert_equal(threads, properties.max_threads_per_multiprocessor)
    np.testing.assert_equal(grid * block, threads * properties.multiprocessor_count)


ROWS = {
    "kernel/launch": Row(
        [], lambda _: empty[1, 1](), check=lambda _: td.synchronize(), waits=False, calls=100
    ),
    "kernel/occupancy": Row(
        [],
        lambda _: empty.specialize().occupancy.max_potential_block_size(0, 0),
        check=check_launch_size,
        waits=False,
    ),
    "kernel/indexing": indexing(boundscheck=False),
    "kernel/indexing_checked": indexing(boundscheck=True),
    "kernel/rand": Row(
        [A],
        treadle=lambda _, x: draw[x.shape](x, 1),
        numpy=fill_uniform,
        cupy=cupy_fill_uniform,
        torch=lambda torch, x: x.uniform_(),
        check=UNIFORM,
        is_in_place=True,
    ),
}
