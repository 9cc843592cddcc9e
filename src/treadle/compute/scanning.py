"""Scans. A block scans its tile alone, learns its prefix from the chain, and applies it.

Where blocks may not wait, the tiles' totals are reduced and scanned first, so items are read twice.
A CPU does much the same for 64-bit integers that fit in its cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compute.access import (
    STREAMED_BYTES,
    outgrows_cache,
    prefetch,
    read,
    shared_items,
    staging,
    staging_bytes,
    write,
)
from treadle.compute.analysis import is_arithmetic
from treadle.compute.chain import ChainPlan, link
from treadle.compute.items import Dtype, cast, each, zero
from treadle.compute.jobs import Job, job_on
from treadle.compute.mapping import copy, rereadable
from treadle.compute.operands import DataLike
from treadle.compute.operators import OperatorLike, apply
from treadle.compute.overlap import collides
from treadle.compute.plans import Plan, ceil_div, floor_power_of_two, run_width
from treadle.compute.reduction import LONGEST_PIECE, WARPS, ReducePlan, accumulator, reduce_tiles
from treadle.compute.replays import replayable
from treadle.compute.styles import Style
from treadle.compute.values import check_types, is_device_array
from treadle.compute.warps import (
    ALL,
    PREFETCH_DISTANCE,
    clamped,
    has_item,
    lane,
    load_rows,
    pour,
    scan_lanes,
    store_rows,
)
from treadle.core.storage import Storage
from treadle.core.stream import StreamLike
from treadle.lang.barriers import syncthreads, syncwarp
from treadle.lang.indices import blockIdx, threadIdx
from treadle.lang.lanes import shfl_sync, shfl_up_sync

CPU_TILE_BYTES = 64 << 10
GPU_THREADS = 256
GPU_THREAD_BYTES = 128
PORTABLE_WIDTH = 8
SERIAL_RUN = 4
PART_RUN = 8


@replayable
def inclusive_scan(
    *,
    d_in: DataLike,
    d_out: DataLike,
    op: OperatorLike,
    init_value: Any = None,
    num_items: int,
    stream: StreamLike = None,
) -> None:
    """`d_out[i]` is `init_value` and `d_in[: i + 1]`, combined. It may work in place.

    `init_value` may be an array on the device, which is read when the scan runs.
    """
    _scan(job_on(stream), d_in, d_out, op, init_value, num_items, False)


@replayable
def exclusive_scan(
    *,
    d_in: DataLike,
    d_out: DataLike,
    op: OperatorLike,
    init_value: Any,
    num_items: int,
    stream: StreamLike = None,
) -> None:
    """`d_out[i]` is `init_value` and `d_in[:i]`, combined. Otherwise as `inclusive_scan`."""
    if init_value is None:
        raise ValueError("an exclusive scan needs an init_value, which is its first result")
    _scan(job_on(stream), d_in, d_out, op, init_value, num_items, True)


def _scan(
    job: Job, d_in: Any, d_out: Any, op: Any, init: Any, num_items: int, is_exclusive: bool
) -> None:
    count = job.count(num_items, "num_items")
    source = job.source(d_in, "d_in", count)
    sink = job.sink(d_out, "d_out", count, ("d_in",))
    op = job.operator(op, "op")
    if is_device_array(init):
        dtype = (init := job.source(init, "init_value", 1)).dtype
        check_types(source.dtype, "d_in", dtype, "init_value")
        check_types(dtype, "init_value", sink.dtype, "d_out")
        if not job.is_real or collides(sink, count, init, 1, False):  # A tile would overwrite it.
            copy(job, init, init := job.take(dtype, 1), 1)
    else:
        init, dtype = accumulator(job, init, "init_value", source, sink)
    scan(job, source, sink, count, op, dtype, init, is_exclusive)


def scan(
    job: Job,
    source: Any,
    sink: Any,
    count: int,
    op: Any,
    dtype: Dtype,
    init: Any = None,
    is_exclusive: bool = False,
) -> None:
    plan = ScanPlan.of(job.style, dtype, is_exclusive)
    if not (tiles := ceil_div(count, plan.tile)):
        return
    is_cached = count * dtype.itemsize < STREAMED_BYTES
    if plan.prefers_scalars and is_cached and isinstance(source, np.ndarray | Storage):
        _scan_by_scalars(job, PartPlan.of(dtype, is_exclusive), source, sink, count, op, init)
        return
    if plan.may_wait:
        chain = plan.chain(job, tiles)
    else:
        source, chain = rereadable(job, source, count), job.take(dtype, tiles - 1)
        if tiles > 1:
            folding = ReducePlan.of(job.style, dtype, source.dtype, True)
            args = source, chain, chain, (tiles - 1) * plan.tile, plan.tile // folding.warps
            job.launch(reduce_tiles, tiles - 1, folding, *args, op, None)
            scan(job, chain, chain, tiles - 1, op, dtype, init)
    job.launch(plan.kernel, tiles, plan, source, sink, count, op, init, chain)


class ScanPlan(ChainPlan):
    def __init__(self, style: Style, dtype: Dtype, is_exclusive: bool) -> None:
        super().__init__(style, dtype)
        self.dtype = dtype
        self.is_exclusive = is_exclusive
        self.prefers_scalars = style.is_simd and dtype.kind in "iu" and dtype.itemsize == 8
        """A register holds too few of them to make up for a vector scan's extra steps."""
        if style.is_serial:
            self.kernel, self.threads, self.tile = scan_in_turn, 1, LONGEST_PIECE
        elif style.is_cpu:
            self.kernel, self.threads, self.width, self.rows = scan_chunks, 32, 1, 1
            self.tile = max(32, floor_power_of_two(CPU_TILE_BYTES // max(4, dtype.itemsize)))
            self.shared_bytes = staging_bytes(self.tile, dtype)
        else:
            self.kernel, self.threads = scan_tiles, GPU_THREADS
            self.width = min(run_width(dtype), 8)
            items = floor_power_of_two(GPU_THREAD_BYTES // max(4, dtype.itemsize))
            if not self.may_wait:  # One row, since each takes warp operations that may be emulated.
                self.width = items = min(items, PORTABLE_WIDTH)
            self.rows = items // self.width
            self.tile = self.threads * items


def _initial(plan: ScanPlan | PartPlan, init: Any) -> Any:
    return cast(read(init, 0) if isinstance(init, np.ndarray) else init, plan.dtype)


class PartPlan(Plan):
    threads = 1
    tile = WARPS * LONGEST_PIECE

    def __init__(self, dtype: Dtype, is_exclusive: bool) -> None:
        self.dtype, self.is_exclusive = dtype, is_exclusive


def _scan_by_scalars(
    job: Job, plan: PartPlan, source: Any, sink: Any, count: int, op: Any, init: Any
) -> None:
    """For integers, which no grouping rounds. Each core has a part, which stays in its cache."""
    tiles_each = ceil_div(count, plan.tile * job.processors)
    parts = ceil_div(count, plan.tile * tiles_each)
    totals = job.take(plan.dtype, tiles := (parts - 1) * tiles_each)
    if tiles:
        folding = ReducePlan.of(job.style, plan.dtype, source.dtype, True)
        args = source, totals, totals, tiles * plan.tile, LONGEST_PIECE, op, None
        job.launch(reduce_tiles, tiles, folding, *args)
    job.launch(scan_part, parts, plan, source, sink, count, op, init, totals, tiles_each)


def scan_part(
    plan: PartPlan,
    source: Any,
    sink: Any,
    count: int,
    op: Any,
    init: Any,
    totals: Any,
    tiles_each: int,
) -> None:
    def advance(at: int, before: Any) -> Any:
        through = apply(op, plan.dtype, before, cast(read(source, at), plan.dtype))
        write(sink, at, before if plan.is_exclusive else through)
        return through

    earlier = blockIdx.x * tiles_each
    start, end = earlier * plan.tile, min((earlier + tiles_each) * plan.tile, count)
    if init is not None:
        total = _initial(plan, init)
    elif earlier:
        total = read(totals, 0)
    else:
        write(sink, 0, total := cast(read(source, 0), plan.dtype))
        start = 1
    for tile in range(int(init is None), earlier):
        total = apply(op, plan.dtype, total, read(totals, tile))
    runs = (end - start) // PART_RUN
    for run in range(runs):
        for n in tuple(range(PART_RUN)):
            total = advance(start + run * PART_RUN + n, total)
    for at in range(start + runs * PART_RUN, end):
        total = advance(at, total)


def scan_in_turn(
    plan: ScanPlan, source: Any, sink: Any, count: int, op: Any, init: Any, chain: Any
) -> None:
    """For a lone thread. The prefix stays out of the running total, which so rounds less."""

    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    def after_prefix(total: Any) -> Any:
        return combine(prefix, total) if init is not None or blockIdx.x > 0 else total

    def advance(at: int, size: int, total: Any) -> Any:
        """A run is scanned by itself, so that the next waits for only one step."""
        items = each(lambda n: cast(read(source, at + n), plan.dtype), range(size))
        run, before = items[:1], after_prefix(total)
        for item in items[1:]:
            run += (combine(run[-1], item),)
        results = before, *each(lambda item: combine(before, item), run)
        for n in tuple(range(size)):
            write(sink, at + n, results[n] if plan.is_exclusive else results[n + 1])
        return combine(total, run[-1])

    start = blockIdx.x * plan.tile
    end, total = min(start + plan.tile, count), cast(read(source, start), plan.dtype)
    prefix = link(plan, chain, total, combine, _initial(plan, init))
    write(sink, start, prefix if plan.is_exclusive else after_prefix(total))
    whole = end - (end - start - 1) % SERIAL_RUN
    for at in range(start + 1, whole, SERIAL_RUN):
        total = advance(at, SERIAL_RUN, total)
    for at in range(whole, end):
        total = advance(at, 1, total)


def scan_chunks(
    plan: ScanPlan, source: Any, sink: Any, count: int, op: Any, init: Any, chain: Any
) -> None:
    """For a CPU: one vector walks a tile, which waits in the core's cache for its prefix."""

    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    def scan_row(at: int, left: int, carry: Any) -> Any:
        ((item,),) = load_rows(plan, source, start + at, left)
        item = scan_lanes(item, lane < left, combine)
        if (at > 0) & (lane < left):
            item = combine(carry, item)
        write(scanned, at + lane, item)
        return shfl_sync(ALL, item, 31)

    def result(at: int) -> Any:
        if plan.is_exclusive:
            return combine(prefix, read(scanned, at - 1)) if at > 0 else prefix
        return combine(prefix, read(scanned, at)) if has_prefix else read(scanned, at)

    start, scanned = blockIdx.x * plan.tile, staging(plan.tile, plan.dtype)
    length, total = clamped(count - start, plan.tile), zero(plan.dtype)
    is_large = outgrows_cache(count, sink)
    for at in range(0, length & -32, 32):
        prefetch(source, start + at + lane + PREFETCH_DISTANCE)
        if not is_large:  # The scan leaves the memory idle, and `pour` would wait for it.
            prefetch(sink, start + at + lane)
        total = scan_row(at, 32, total)
    if length % 32:
        scan_row(length & -32, length % 32, total)
    prefix = link(plan, chain, total, combine, _initial(plan, init))
    has_prefix = init is not None or blockIdx.x > 0
    syncwarp()
    pour(sink, start, length, result, is_large)


def scan_tiles(
    plan: ScanPlan, source: Any, sink: Any, count: int, op: Any, init: Any, chain: Any
) -> None:
    """For a GPU: each warp holds some rows of the tile in its registers."""

    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    def is_combined(row: int, n: int = 0) -> bool:
        """Keeping padding from an operator that cannot tell would cost a register an item."""
        return ignores_padding or has_item(plan, left, row, n)

    def scan_run(row: int, run: Any) -> Any:
        scanned = run[:1]
        for n in tuple(range(1, plan.width)):
            is_present = is_combined(row, n)
            scanned += (combine(scanned[-1], run[n]) if is_present else scanned[-1],)
        return scanned

    def finish(row: int, run: Any, before: Any) -> Any:
        has_before = row > 0 or lane > 0
        if has_prefix & is_combined(row):
            before = combine(prefix, before) if has_before else prefix
        has_before |= has_prefix

        def result(n: int, item: Any) -> Any:
            return combine(before, item) if has_before & is_combined(row, n) else item

        if plan.is_exclusive:
            return before, *each(result, range(1, plan.width), run[:-1])
        return each(result, range(plan.width), run)

    ignores_padding = is_arithmetic(op, plan.dtype)
    warp, warps, piece = threadIdx.x // 32, plan.threads // 32, 32 * plan.width * plan.rows
    length = clamped(count - blockIdx.x * plan.tile, plan.tile)
    start, left = blockIdx.x * plan.tile + warp * piece, clamped(length - warp * piece, piece)
    runs = each(scan_run, range(plan.rows), load_rows(plan, source, start, left))

    befores: Any = ()
    total = zero(plan.dtype)
    for row in tuple(range(plan.rows)):
        is_present = is_combined(row)
        through = scan_lanes(runs[row][-1], is_present, combine)
        if row > 0 and is_present:
            through = combine(total, through)
        before = shfl_up_sync(ALL, through, 1)
        befores += (before if lane > 0 else total,)
        total = shfl_sync(ALL, through, 31)

    totals, prefixes = shared_items(warps, plan.dtype), shared_items(warps, plan.dtype)
    if lane == 0:
        write(totals, warp, total)
    syncthreads()
    if warp == 0:
        through = scan_lanes(read(totals, lane % warps), (lane + 1) * piece <= length, combine)
        before = shfl_up_sync(ALL, through, 1)
        prefix = link(
            plan, chain, shfl_sync(ALL, through, warps - 1), combine, _initial(plan, init)
        )
        if lane * piece < length and (init is not None or blockIdx.x > 0):
            before = combine(prefix, before) if lane > 0 else prefix
        if lane < warps:
            write(prefixes, lane, before)
    syncthreads()
    prefix, has_prefix = read(prefixes, warp), init is not None or blockIdx.x + warp > 0
    store_rows(plan, sink, start, left, each(finish, range(plan.rows), runs, befores))
