"""The reduction of `(outer, length, inner)` items along their middle axis.

Each launch cuts that axis into pieces and leaves a total for each, which are the items of the next.
So no running sum is long. The cuts depend on the shape alone, and so does the rounding.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.arrays.array import Array
from treadle.arrays.grouping import Extents
from treadle.arrays.work import SHORT, alias, new
from treadle.compiler.cache import memoized
from treadle.compiler.types import int32
from treadle.compute.access import read, read_run, staging, staging_bytes, write
from treadle.compute.items import Dtype, cast, each, zero
from treadle.compute.iterators import ConstantIterator
from treadle.compute.jobs import Job
from treadle.compute.mapping import copy
from treadle.compute.operators import apply
from treadle.compute.plans import Plan, ceil_div, floor_power_of_two
from treadle.compute.reduction import LONGEST_PIECE, SHORTEST_PIECE, ReducePlan, fold_piece
from treadle.compute.styles import Style
from treadle.compute.warps import ALL, clamped, fold_run, lane, place
from treadle.core.storage import Storage
from treadle.lang.barriers import syncwarp
from treadle.lang.indices import blockIdx, grid, threadIdx
from treadle.lang.lanes import shfl_down_sync, shfl_sync

FEW = 256
"""So few rows take no time on any schedule, so they use the one most likely to be compiled."""
UNROLLED = 4
"""A CPU loads rows of so few items as whole vectors, if it is compiled for their length."""
STRIP_BYTES = 8 << 10
BUSY_THREADS = 1 << 18
"""So many keep a large GPU's memory busy."""
_COLUMN_PIECE = 128
_SHORT_PIECE = 32
_BATCH = 4


class Fold(NamedTuple):
    """What is done to the items. All but `op` may be None."""

    op: Any
    """Associative."""
    enter: Any = None
    """Turns an item, its position along the axis and the index of its result into an operand."""
    finish: Any = None
    """Turns a total into a result."""
    step: Any = None
    """A cheaper `op`, for when its first operand is known to come from earlier positions."""
    across: Any = None
    """A cheaper total of a warp's operands, given one and a function `(op, number)` for theirs."""


class FoldPlan(ReducePlan):
    def __init__(
        self,
        style: Style,
        dtype: Dtype,
        source: Dtype,
        commutes: bool,
        kernel: Any,
        row: int | None,
    ) -> None:
        super().__init__(style, dtype, source, may_reorder=False)
        self.is_cpu, self.commutes = style.is_cpu, commutes
        self.row = row
        """For `fold_columns`, if `inner` is 1: the length of every row, or 0 for any."""
        self.threads = style.lanes if style.is_cpu and kernel is not fold_columns else 256
        if kernel is fold_in_turn:
            self.threads = 1
        self.strip = strip_of(dtype)
        self.shared_bytes = staging_bytes(self.strip, dtype) if kernel is fold_strips else 0


def strip_of(dtype: Dtype) -> int:
    """How many columns a CPU's block walks down at once."""
    return max(32, floor_power_of_two(STRIP_BYTES // max(8, dtype.itemsize)))


class Reduction(NamedTuple):
    name: str
    how: Fold
    working: Dtype
    """The type of operands and totals."""
    dtype: Dtype
    """That of the results."""
    empty: Any
    """The result of no items, if there is one."""
    commutes: bool = True


def fold(job: Job, reduction: Reduction, items: Array, extents: Extents) -> Array:
    """The results for flat items: also flat, but 0-d if there is one."""
    name, how, working, dtype, empty, commutes = reduction
    count = extents.outer * extents.inner
    results = new(job, () if count == 1 else (count,), dtype)
    if not extents.length:
        if empty is None:
            raise ValueError(f"{name} has no result for an axis of length 0")
        copy(job, ConstantIterator(empty), results, count)
    elif count:
        job.operators ^= hash(name)
        source: Storage = items
        sink = results if count > 1 else alias(results, results._view.reshape(1))  # For one kernel.
        for kernel, blocks, plan, cut, left in _stages(
            job.style, extents, working, items._view.dtype, commutes
        ):
            totals = job.take(working, left)
            job.launch(kernel, blocks, plan, source, sink, totals, cut, how)
            if left:
                source, how = totals, Fold(how.op, None, how.finish, None, how.across)
    return results


@memoized(1024)
def _stages(
    style: Style, extents: Extents, dtype: Dtype, source: Dtype, commutes: bool, short: int = SHORT
) -> tuple[tuple[Any, int, FoldPlan, tuple[int, ...], int], ...]:
    """For each launch: the kernel, its blocks, plan and cut, and how many totals it leaves."""
    outer, length, inner = extents
    group, row, count, is_cpu = 1, None, outer * length * inner, style.is_cpu
    if is_cpu and count <= short:
        kernel, threads, piece, pieces = fold_in_turn, 1, length, 1
    elif inner == 1 and (length >= (64 if is_cpu else 32) or outer <= FEW):
        piece = LONGEST_PIECE
        if not is_cpu and length > 2 * SHORTEST_PIECE:
            piece = min(piece, max(SHORTEST_PIECE, floor_power_of_two(32 * count // BUSY_THREADS)))
        pieces = ceil_div(length, piece)
        kernel, threads = fold_rows, style.lanes * outer * pieces
    else:
        if commutes and inner < 32 and length > FEW:
            group = 32  # So many rows count as one, which then fills its vectors.
        rows, piece = length // group, _COLUMN_PIECE
        if not is_cpu:
            piece = min(piece, max(16, floor_power_of_two(count // BUSY_THREADS)))
        piece = rows if rows <= max(64, 2 * piece) else piece
        pieces = ceil_div(rows, piece)
        if is_cpu and suits_strips(extents):
            strips = ceil_div(group * inner, strip_of(dtype))
            kernel, threads = fold_strips, style.lanes * outer * pieces * strips
        else:
            kernel, threads = fold_columns, outer * pieces * group * inner
            if is_cpu and inner == 1:
                row = length if length <= UNROLLED else 0
    plan = FoldPlan.of(style, dtype, source, commutes, kernel, row)
    stage = kernel, ceil_div(threads, plan.threads), plan, (*extents, group, piece, pieces)
    if (left := pieces * group) == 1:
        return ((*stage, 0),)
    rest = Extents(outer, left, inner)
    if not is_cpu and inner < 32:  # Then `fold_columns` leaves each column's totals as a row.
        rest = Extents(outer * inner, left, 1)
    # Totals of the items' own type can mostly reuse this stage's code.
    later = _stages(style, rest, dtype, dtype, commutes, 0 if dtype == source else short)
    return (*stage, outer * left * inner), *later


def suits_strips(extents: Extents) -> bool:
    """For a CPU: whether there are columns, and not a great many of them in tiny slabs."""
    outer, length, inner = extents
    return inner > 1 and (inner >= 8 or outer <= FEW or length > FEW)


def _entered(plan: FoldPlan, how: Fold, item: Any, position: int, result: int) -> Any:
    if how.enter is None:
        return cast(item, plan.dtype)
    return cast(how.enter(item, position, result), plan.dtype)


def _stepper(plan: FoldPlan, how: Fold) -> Any:
    return lambda a, b: apply(how.op if how.step is None else how.step, plan.dtype, a, b)


def _leave(how: Fold, sink: Any, totals: Any, at: int, total: Any) -> None:
    if totals.size:
        write(totals, at, total)
    else:
        write(sink, at, total if how.finish is None else how.finish(total))


def _batch(item: Any, first: int, step: Any) -> Any:
    return fold_run(each(lambda n: item(first + n), range(_BATCH)), _BATCH, step)


def fold_in_turn(plan: FoldPlan, source: Any, sink: Any, totals: Any, cut: Any, how: Fold) -> None:
    """For a CPU and few items: one thread has them all."""

    def item(row: int) -> Any:
        value = read(source, (slab * length + row) * inner + column)
        return _entered(plan, how, value, row, result)

    (outer, length, inner), step, total = cut[:3], _stepper(plan, how), zero(plan.dtype)
    for result in range(outer * inner):
        slab, column = divmod(result, inner)
        for first in range(0, length, _SHORT_PIECE):
            part = item(first)
            for row in range(first + 1, min(first + _SHORT_PIECE, length)):
                part = step(part, item(row))
            total = step(total, part) if first else part
        write(sink, result, total if how.finish is None else how.finish(total))


def fold_rows(plan: FoldPlan, source: Any, sink: Any, totals: Any, cut: Any, how: Fold) -> None:
    """A warp has a piece of a row."""

    def item(at: int) -> Any:
        return _entered(plan, how, read(source, start + at), first + at, row)

    def fold_run_at(at: int) -> Any:
        def enter(n: int, item: Any) -> Any:
            return _entered(plan, how, item, first + at + n, row)

        run = each(enter, range(shape.width), read_run(source, start + at, shape.width))
        return fold_run(run, shape.width, step)

    outer, length, _, _, piece, pieces = cut
    warp = blockIdx.x * ceil_div(plan.threads, 32) + threadIdx.x // 32
    if (row := warp // pieces) >= outer:
        return
    first = (warp - row * pieces) * piece
    start, count = row * length + first, clamped(min(length - first, piece), LONGEST_PIECE)
    if plan.is_serial or not plan.commutes:
        total = fold_piece(plan, item, 0, count, how.op)
    else:
        shape, step, total = plan.unordered, _stepper(plan, how), zero(plan.dtype)
        whole = count - count % shape.size
        for at in range(0, whole, shape.size):
            runs = each(lambda n: fold_run_at(at + place(shape, n)), range(shape.rows))  # noqa: B023
            batch = fold_run(runs, shape.rows, step)
            total = step(total, batch) if at > 0 else batch
        shared = count & -32 if plan.is_cpu else count  # A CPU ends as in `each_column`.
        for at in range(whole, shared, 32):
            if plan.is_cpu or at + lane < count:
                last = item(at + lane)
                total = step(total, last) if at > 0 else last
        if shared:
            total = _fold_warp(plan, how, total, None if plan.is_cpu else count)
        if plan.is_cpu and shared < count:
            total = _with_rest(total, item, shared, count, step)
    if lane == 0:
        _leave(how, sink, totals, warp, total)


def _with_rest(total: Any, item: Any, start: int, stop: int, step: Any) -> Any:
    """The first lane gets the total with some more items."""
    if lane == 0:
        rest = item(start)
        for at in range(start + 1, stop):
            rest = step(rest, item(at))
        total = step(total, rest) if start else rest
    return total


def _fold_warp(plan: FoldPlan, how: Fold, operand: Any, present: int | None) -> Any:
    def by_halves(op: Any, value: Any, dtype: Any = None) -> Any:
        for half in (16, 8, 4, 2, 1):  # In this order a CPU drops half its registers at each step.
            upper = shfl_down_sync(ALL, value, half)
            if present is None or lane + half < present:
                value = apply(op, dtype, value, upper)
        return shfl_sync(ALL, value, 0)

    if how.across is None:
        return by_halves(how.op, operand, plan.dtype)
    return cast(how.across(operand, by_halves), plan.dtype)


def fold_columns(plan: FoldPlan, source: Any, sink: Any, totals: Any, cut: Any, how: Fold) -> None:
    """A thread has a piece of a column, or a short row. On a CPU it has the whole column."""

    def item(row: int) -> Any:
        value = read(source, slab * length * inner + row * width + column)
        return _entered(plan, how, value, row * group + skew, result)

    outer, length, inner, group, piece, pieces = cut
    if plan.is_cpu:
        group = pieces = 1
    if plan.row is not None:
        length, inner = plan.row or length, 1
    width, thread = group * inner, grid(1)
    if thread >= outer * pieces * width:
        return
    part, column = divmod(thread, width)
    slab, turn = divmod(part, pieces)
    first, skew, step = turn * piece, 0 if plan.is_cpu else column // inner, _stepper(plan, how)
    result = slab * inner + column - skew * inner
    stop = ceil_div(length - skew, group) if turn == pieces - 1 else first + piece
    total, rest = item(first), stop - (stop - first - 1) % _BATCH
    for row in range(first + 1, rest, _BATCH):
        total = step(total, _batch(item, row, step))
    for row in range(rest, stop):
        total = step(total, item(row))
    if not plan.is_cpu and inner < 32:
        thread = (result * pieces + turn) * group + skew
    _leave(how, sink, totals, thread, total)


def fold_strips(plan: FoldPlan, source: Any, sink: Any, totals: Any, cut: Any, how: Fold) -> None:
    """For a CPU: a block has a piece of many columns, and takes it row by row, as memory runs."""

    def item(row: int, n: int) -> Any:
        column = left + n
        value = read(source, slab * length * inner + row * width + column)
        if group == 1:
            return _entered(plan, how, value, row, slab * inner + column)
        skew = _small_quotient(column, inner)
        return _entered(plan, how, value, row * group + skew, slab * inner + column - skew * inner)

    def add_batch(n: int) -> None:
        write(held, n, step(read(held, n), _batch(lambda row: item(row, n), row, step)))

    def add_row(n: int) -> None:
        value = item(row, n)
        write(held, n, step(read(held, n), value) if row > first else value)

    _, length, inner, group, piece, pieces = cut
    width, held, step = group * inner, staging(plan.strip, plan.dtype), _stepper(plan, how)
    part, strip = divmod(blockIdx.x, ceil_div(width, plan.strip))
    slab, turn = divmod(part, pieces)
    row = first = turn * piece
    left = strip * plan.strip
    columns = clamped(width - left, plan.strip)
    end = length * inner if turn == pieces - 1 else (first + piece) * width
    while (present := min(columns, end - row * width - left)) > 0:
        if row > first and (row + _BATCH) * width <= end:
            each_column(plan, columns, add_batch)
            row += _BATCH
        else:
            each_column(plan, present, add_row)
            row += 1
    each_column(
        plan, columns, lambda n: _leave(how, sink, totals, part * width + left + n, read(held, n))
    )


def each_column(plan: Plan, count: int, visit: Any) -> None:
    """For a CPU: whole vectors, then scalar code, since masks are slow to run and to compile."""
    if plan.threads == 1:
        for n in range(count):
            visit(n)
        return
    for base in range(0, count & -32, 32):
        visit(base + lane)
    syncwarp()
    if lane == 0:
        for n in range(count & -32, count):
            visit(n)
    syncwarp()


def _small_quotient(a: int, b: int) -> int:
    """`a // b` for `a` under 1,024 and `b` under 32, since vectors cannot divide integers."""
    return cast(a, int32) * cast((1 << 16) // b + 1, int32) >> 16  # type: ignore[no-any-return]
