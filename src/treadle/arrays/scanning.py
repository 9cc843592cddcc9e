"""The inclusive scan of `(outer, length, inner)` items along their middle axis.

Where a GPU has too few rows or columns to fill it, it cuts them into pieces and runs the kernel
twice: for the pieces' totals, which are scanned in turn, and then for the results. Unlike a
look-back, that rounds the same way in every run.
"""

from __future__ import annotations

from typing import Any

from treadle.arrays.array import Array
from treadle.arrays.folding import BUSY_THREADS, FEW, UNROLLED, each_column, strip_of, suits_strips
from treadle.arrays.grouping import Extents, grouping, one_axis
from treadle.arrays.work import SHORT, evaluate, new
from treadle.compiler.cache import memoized
from treadle.compute import scanning
from treadle.compute.access import read, staging, staging_bytes, write
from treadle.compute.enums import OpKind
from treadle.compute.items import Dtype, cast, each, zero
from treadle.compute.jobs import Job
from treadle.compute.operators import FUNCTIONS, apply
from treadle.compute.plans import Plan, ceil_div, floor_power_of_two
from treadle.compute.styles import Style
from treadle.compute.warps import ALL, clamped, lane, scan_lanes
from treadle.lang.indices import blockIdx, grid, threadIdx
from treadle.lang.lanes import shfl_sync, shfl_up_sync

_LONG_ROW = 1 << 16
_FEW_LONG_ROWS = 8
_GPU_BATCH = 4
_ITEMS_FOR_A_CORE = 1 << 13


class AxisScanPlan(Plan):
    def __init__(self, style: Style, dtype: Dtype, kernel: Any, constant: int) -> None:
        self.is_cpu, self.dtype = style.is_cpu, dtype
        self.constant = constant
        """`inner`, or 0 if that is not constant."""
        self.threads = 1 if kernel is scan_slabs else style.lanes if self.is_cpu else 256
        self.batch = 1 if self.is_cpu else _GPU_BATCH
        """So many loads are under way at once."""
        self.strip = max(32, strip_of(dtype) // 4)  # Only strips share the work out.
        self.shared_bytes = staging_bytes(self.strip, dtype) if kernel is scan_strips else 0


def scan_axis(
    job: Job, op: Any, x: Array, axis: int | None, working: Dtype, dtype: Dtype, first: Any = None
) -> Array:
    """The running totals, after the item `first` if there is one. No axis means all, flattened."""
    groups = grouping(x, one_axis(axis))
    outer, length, inner = groups.extents
    items, longer = groups.flat(job, x), length + (first is not None)
    results = new(job, (outer * longer * inner,), dtype)
    if first is not None:
        firsts = results._sibling(results._view.reshape(outer, longer, inner)[:, 0])
        evaluate(job, FUNCTIONS[OpKind.IDENTITY], firsts, first)
    if x.size:
        _launch(job, op, working, items, results, groups.extents, (longer - length) * inner)
    return results if axis is None else groups.shaped(results, longer)


def _launch(
    job: Job, op: Any, dtype: Dtype, source: Any, sink: Any, extents: Extents, gap: int = 0
) -> None:
    """Between flat arrays that are not empty. The sink skips `gap` items before each slab."""
    outer, length, inner = extents
    is_long = inner == 1 and length >= _LONG_ROW and outer <= _FEW_LONG_ROWS
    if is_long and isinstance(sink, Array) and (job.is_cpu or dtype.kind in "biu"):
        for row in range(outer):
            items = source._sibling(source._view[row * length :]) if row else source
            start = row * (length + gap) + gap
            results = sink._sibling(sink._view[start:]) if start else sink
            scanning.scan(job, items, results, length, op, dtype)
        return
    kernel, blocks, plan, piece, pieces = _schedule(job.style, extents, dtype)
    totals = job.take(dtype, outer * pieces * inner if pieces > 1 else 0)
    cut = outer, length, inner, gap, piece, pieces
    if pieces > 1:
        job.launch(kernel, blocks, plan, source, sink, totals, cut, op, True)
        _launch(job, op, dtype, totals, totals, Extents(outer, pieces, inner))
    job.launch(kernel, blocks, plan, source, sink, totals, cut, op, False)


@memoized(1024)
def _schedule(
    style: Style, extents: Extents, dtype: Dtype
) -> tuple[Any, int, AxisScanPlan, int, int]:
    """The kernel, its blocks and plan, and the length and number of a column's pieces."""
    (outer, length, inner), is_cpu = extents, style.is_cpu
    prefers_scalars = is_cpu and inner == 1 and dtype.kind in "iu" and dtype.itemsize == 8
    fills_warps = length * inner >= 32 or (outer <= FEW and inner == 1)
    is_short = is_cpu and outer * length * inner <= SHORT
    if inner <= UNROLLED and fills_warps and not (is_short or prefers_scalars or style.is_serial):
        plan = AxisScanPlan.of(style, dtype, scan_rows, inner)
        kernel, threads, least = scan_rows, 32 * outer, 1024
    elif is_cpu and suits_strips(extents) and not is_short:
        plan = AxisScanPlan.of(style, dtype, scan_strips, 0)
        return scan_strips, outer * ceil_div(inner, plan.strip), plan, length, 1
    elif is_cpu:
        plan = AxisScanPlan.of(style, dtype, scan_slabs, int(inner == 1))
        share = ceil_div(_ITEMS_FOR_A_CORE, length * inner)
        return scan_slabs, ceil_div(outer, share), plan, share, 1
    else:
        plan = AxisScanPlan.of(style, dtype, scan_columns, 0)
        kernel, threads, least = scan_columns, outer * inner, 32
    piece = length
    if not is_cpu and 8 * threads < BUSY_THREADS and length > 4 * least:
        piece = max(least, floor_power_of_two(length * threads // BUSY_THREADS))
    pieces = ceil_div(length, piece)
    return kernel, ceil_div(threads * pieces, plan.threads), plan, piece, pieces


def scan_rows(
    plan: AxisScanPlan, source: Any, sink: Any, totals: Any, cut: Any, op: Any, is_first: bool
) -> None:
    """A warp has a piece of a row, or of a few columns, whose items take turns in its lanes."""

    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    def load(at: int, left: int) -> Any:
        if lane < left:
            return cast(read(source, start + at + lane), plan.dtype)
        return zero(plan.dtype)

    def advance(at: int, left: int, item: Any, carry: Any) -> Any:
        if plan.constant == 1:
            item = scan_lanes(item, lane < left, combine)
        else:
            for doubling in tuple(range(4)):
                if (distance := plan.constant << doubling) < 32:
                    earlier = shfl_up_sync(ALL, item, distance)
                    if (lane >= distance) & (lane < left):
                        item = combine(earlier, item)
        if (first + at > 0 if is_last else at > 0) & (lane < left):
            item = combine(carry, item)
        if is_last:
            if lane < left:
                write(sink, start + (slab + 1) * gap + at + lane, item)
        elif (count - inner <= at + lane) & (lane < left):
            write(totals, (warp + 1) * inner + at + lane - count, item)
        return shfl_sync(ALL, item, 32 - inner + lane % inner)

    outer, length, _, gap, piece, pieces = cut
    inner, is_last, carry = plan.constant, plan.is_cpu or not is_first, zero(plan.dtype)
    warp = blockIdx.x * (plan.threads // 32) + threadIdx.x // 32
    slab, turn = (warp, 0) if plan.is_cpu else divmod(warp, pieces)
    if slab >= outer:
        return
    first = turn * piece
    start, count = (slab * length + first) * inner, min(length - first, piece) * inner
    if is_last and turn > 0:
        carry = read(totals, (warp - 1) * inner + lane % inner)
    whole = count - count % (32 * plan.batch)
    for at in range(0, whole, 32 * plan.batch):
        items = each(lambda n: load(at + 32 * n, 32), range(plan.batch))  # noqa: B023
        for n in tuple(range(plan.batch)):
            carry = advance(at + 32 * n, 32, items[n], carry)
    for at in range(whole, count, 32):
        left = clamped(count - at, 32)
        carry = advance(at, left, load(at, left), carry)


def scan_columns(
    plan: AxisScanPlan, source: Any, sink: Any, totals: Any, cut: Any, op: Any, is_first: bool
) -> None:
    """For a GPU: a thread has a piece of a column, or a short row."""

    def load(row: int) -> Any:
        return cast(read(source, start + row * inner), plan.dtype)

    def advance(row: int, item: Any, carry: Any) -> Any:
        if (first + row if is_last else row) > 0:
            item = apply(op, plan.dtype, carry, item)
        if is_last:
            write(sink, start + (slab + 1) * gap + row * inner, item)
        return item

    outer, length, inner, gap, piece, pieces = cut
    thread, is_last, carry = grid(1), not is_first, zero(plan.dtype)
    if thread >= outer * pieces * inner:
        return
    part, column = divmod(thread, inner)
    slab, turn = divmod(part, pieces)
    first = turn * piece
    start, count = (slab * length + first) * inner + column, min(length - first, piece)
    if is_last and turn > 0:
        carry = read(totals, thread - inner)
    whole = count - count % plan.batch
    for row in range(0, whole, plan.batch):
        items = each(lambda n: load(row + n), range(plan.batch))  # noqa: B023
        for n in tuple(range(plan.batch)):
            carry = advance(row + n, items[n], carry)
    for row in range(whole, count):
        carry = advance(row, load(row), carry)
    if not is_last:
        write(totals, thread, carry)


def scan_strips(
    plan: AxisScanPlan, source: Any, sink: Any, totals: Any, cut: Any, op: Any, is_first: bool
) -> None:
    """For a CPU: a block has many columns, and takes them row by row, as memory runs."""

    def advance(n: int) -> None:
        at = (slab * length + row) * inner + left + n
        item = cast(read(source, at), plan.dtype)
        if row > 0:
            item = apply(op, plan.dtype, read(held, n), item)
        write(held, n, item)
        write(sink, at + (slab + 1) * gap, item)

    _, length, inner, gap, _, _ = cut
    slab, strip = divmod(blockIdx.x, ceil_div(inner, plan.strip))
    left, held = strip * plan.strip, staging(plan.strip, plan.dtype)
    columns = clamped(inner - left, plan.strip)
    for row in range(length):  # noqa: B007
        each_column(plan, columns, advance)


def scan_slabs(
    plan: AxisScanPlan, source: Any, sink: Any, totals: Any, cut: Any, op: Any, is_first: bool
) -> None:
    """For a CPU: scalar code, where vectors would be mostly empty or hold few items."""

    def advance(at: int, total: Any) -> Any:
        total = apply(op, plan.dtype, total, cast(read(source, at), plan.dtype))
        write(sink, at + shift, total)
        return total

    outer, length, inner, gap, share, _ = cut
    inner = plan.constant or inner
    whole = 1 + (length - 1 & -4)
    for slab in range(blockIdx.x * share, min((blockIdx.x + 1) * share, outer)):
        for column in range(inner):
            start, shift = slab * length * inner + column, (slab + 1) * gap
            write(sink, start + shift, total := cast(read(source, start), plan.dtype))
            for row in range(1, whole, 4):
                for n in tuple(range(4)):
                    total = advance(start + (row + n) * inner, total)
            for row in range(whole, length):
                total = advance(start + row * inner, total)
