"""Kernels that add large images. The peers do the same work with their array functions."""

import treadle as td
from benchmarks.workloads.rows.row import IMAGE, alike

THREADS = 256


@td.jit
def add(y, x1, x2):
    i = td.grid(1)
    if i < y.size:
        y.ravel()[i] = x1.ravel()[i] + x2.ravel()[i]


@td.jit
def add_slices(*arrays):
    first, i = 3 * td.blockIdx.y, td.grid(1)
    y, x1, x2 = arrays[first], arrays[first + 1], arrays[first + 2]
    if i < y.size:
        y.ravel()[i] = x1.ravel()[i] + x2.ravel()[i]


@td.jit
def add_column(y, x1, c):
    row = td.blockIdx.x
    for i in range(td.threadIdx.x, y.shape[1], td.blockDim.x):
        y[row, i] = x1[row, i] + c[row]


def add_each(xp, *arrays):
    for first in range(0, len(arrays), 3):
        y, x1, x2 = arrays[first : first + 3]
        xp.add(x1, x2, out=y)


def sums(kernel, count):
    def launch(_, *arrays):
        kernel[(-(-arrays[0].size // THREADS), count), THREADS](*arrays)

    return alike([IMAGE] * 3 * count, add_each, treadle=launch, is_in_place=True)


ROWS = {
    "integration/byval/reference": sums(add, 1),
    **{f"integration/byval/slices={count}": sums(add_slices, count) for count in (1, 2, 3)},
    "integration/cudadevrt": alike(
        [IMAGE, IMAGE, lambda rng, is_small: IMAGE(rng, is_small)[:, 0].copy()],
        lambda xp, y, x1, c: xp.add(x1, c[:, None], out=y),
        treadle=lambda _, y, x1, c: add_column[len(y), THREADS](y, x1, c),
        is_in_place=True,
    ),
}
