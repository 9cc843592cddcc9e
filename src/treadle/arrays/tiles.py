"""The kernels of a matrix product. Each thread keeps a tile of the result in registers.

The operands have two batch axes, and the result has one more before them: a long sum may be cut
into pieces, which the caller adds up.
"""

from __future__ import annotations

from typing import Any

from treadle.arrays.dots import at, multiply_add
from treadle.backends.interface import BackendDevice
from treadle.compute.access import read, read_run, shared_items, write
from treadle.compute.items import Dtype, each, zero
from treadle.compute.plans import Plan, ceil_div, run_width
from treadle.lang.barriers import syncthreads
from treadle.lang.indices import blockIdx, threadIdx


class ProductPlan(Plan):
    height: int
    width: int
    """Of a block's part of the result."""
    depth: int
    """How many terms of each sum it takes at a time."""
    kernel: Any


def _own_part(plan: ProductPlan, a: Any, b: Any, out: Any, piece: int) -> tuple[Any, ...]:
    """This block's matrices, its first row and column, and the range of its terms."""
    _, outer, inner, height, width = out.shape
    rest, across = divmod(blockIdx.x, ceil_div(width, plan.width))
    rest, down = divmod(rest, ceil_div(height, plan.height))
    rest, j = divmod(rest, inner)
    n, i = divmod(rest, outer)
    terms = n * piece, min(n * piece + piece, a.shape[3])
    corner = down * plan.height, across * plan.width
    return at(a, i, j), at(b, i, j), at(out, n, i, j), corner, terms


def multiply_strips(plan: StripPlan, a: Any, b: Any, out: Any, piece: int) -> None:
    """For a CPU. A thread has a column, so items of `b` are vectors and those of `a` scalars."""
    a, b, out, (top, left), (first, last) = _own_part(plan, a, b, out, piece)
    bottom, column = min(top + plan.height, len(out)), left + threadIdx.x
    is_inside = column < out.shape[1]
    panel = shared_items(plan.depth * plan.width, out.dtype)
    held = shared_items(plan.rows * plan.width, out.dtype)

    def add_products(row: int, start: int, count: int) -> None:
        rows = each(lambda n: at(a, min(row + n, bottom - 1)), range(plan.rows))
        sums = each(lambda _: zero(out.dtype), rows)
        for k in range(count):
            factor = read(panel, k * plan.width + threadIdx.x)
            sums = _updated(sums, each(lambda x: read(x, start + k), rows), factor)  # noqa: B023
        for n in tuple(range(plan.rows)):
            write(held, n * plan.width + threadIdx.x, sums[n])
        for n in range(min(bottom - row, plan.rows)):  # A loop, since masks are slow to compile.
            line, total = at(out, row + n), read(held, n * plan.width + threadIdx.x)
            if is_inside:
                write(line, column, read(line, column) + total if start > first else total)

    for start in range(first, last, plan.depth):
        count = min(last - start, plan.depth)
        for k in range(count):  # Side by side, the rows of `b` do not evict each other.
            item = read(at(b, start + k), column) if is_inside else zero(out.dtype)
            write(panel, k * plan.width + threadIdx.x, item)
        for row in range(top, bottom, plan.rows):
            add_products(row, start, count)


def _updated(sums: tuple[Any, ...], items: tuple[Any, ...], factor: Any) -> tuple[Any, ...]:
    return each(lambda total, item: multiply_add(item, factor, total), sums, items)


class StripPlan(ProductPlan):
    def __init__(self, dtype: Dtype, device: BackendDevice) -> None:
        """Each row of sums fills two vectors, and the panel half of a first-level cache."""
        vector_bytes = device.hardware.vector_bytes
        self.threads = self.width = max(8, min(32, 2 * vector_bytes // dtype.itemsize))
        self.rows = 6 if self.width * dtype.itemsize <= 2 * vector_bytes else 3
        self.height = 384
        self.depth = min(256, (16 << 10) // (self.width * dtype.itemsize))
        self.kernel = multiply_strips


def multiply_squares(plan: SquarePlan, a: Any, b: Any, out: Any, piece: int) -> None:
    """For a GPU. The next slabs of `a` and `b` load while those in shared memory are used."""
    a, b, out, (top, left), (first, last) = _own_part(plan, a, b, out, piece)
    slabs = each(lambda _: shared_items(plan.depth * plan.pitch, out.dtype), range(2))
    sides = (a, top, plan.is_a_deep), (b.T, left, plan.is_b_deep)
    y, x = divmod(threadIdx.x, 16)

    def spot(n: int, is_deep: bool) -> tuple[int, int]:
        """The line and term of a thread's item of a slab. Neighbours take adjacent items."""
        place = n * plan.threads + threadIdx.x
        return divmod(place, plan.depth) if is_deep else divmod(place, plan.width)[::-1]

    def fetch(side: tuple[Any, int, bool], start: int) -> tuple[Any, ...]:
        matrix, origin, is_deep = side

        def item(n: int) -> Any:
            line, k = spot(n, is_deep)
            if origin + line < len(matrix) and start + k < last:
                return read(at(matrix, origin + line), start + k)
            return zero(out.dtype)

        return each(item, range(plan.loads))

    def own_line(thread: int, n: int) -> int:
        """Runs of 16 bytes alternate between the threads, so that no two share a bank."""
        return (n // plan.run * 16 + thread) * plan.run + n % plan.run

    def own_items(slab: Any, thread: int, k: int) -> tuple[Any, ...]:
        runs = each(
            lambda n: read_run(slab, k * plan.pitch + own_line(thread, n), plan.run),
            range(0, plan.edge, plan.run),
        )
        return each(lambda n: runs[n // plan.run][n % plan.run], range(plan.edge))

    def add_products(sums: tuple[Any, ...], k: int) -> tuple[Any, ...]:
        items = own_items(slabs[1], x, k)
        return each(
            lambda row, factor: _updated(row, items, factor), sums, own_items(slabs[0], y, k)
        )

    sums = each(lambda _: each(lambda _: zero(out.dtype), range(plan.edge)), range(plan.edge))
    ahead = fetch(sides[0], first), fetch(sides[1], first)
    for start in range(first, last, plan.depth):
        for slab, items, side in zip(slabs, ahead, sides):  # noqa: B905
            for n in tuple(range(plan.loads)):
                line, k = spot(n, side[2])
                write(slab, k * plan.pitch + line, items[n])
        syncthreads()
        ahead = fetch(sides[0], start + plan.depth), fetch(sides[1], start + plan.depth)
        for k in range(plan.depth):
            sums = add_products(sums, k)
        syncthreads()
    for i in tuple(range(plan.edge)):
        for j in tuple(range(plan.edge)):
            row, column = top + own_line(y, i), left + own_line(x, j)
            if row < out.shape[0] and column < out.shape[1]:
                write(at(out, row), column, sums[i][j])


class SquarePlan(ProductPlan):
    threads = 16 * 16

    def __init__(self, dtype: Dtype, edge: int, is_a_deep: bool, is_b_deep: bool) -> None:
        """A thread has `edge` by `edge` sums. In a deep operand a sum's terms are adjacent."""
        self.edge, self.is_a_deep, self.is_b_deep = edge, is_a_deep, is_b_deep
        self.height = self.width = 16 * edge
        self.depth = 8 if edge > 4 else 16
        self.run = min(4, edge, run_width(dtype))
        self.pitch = self.width + self.run
        self.loads = self.width * self.depth // self.threads
        self.kernel = multiply_squares
