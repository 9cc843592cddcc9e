"""Algorithms that pack items into one or more outputs, in order.

A warp packs its piece into shared memory, the chain tells where the tile's items go, and the warp
copies them there. So each item is read and tested once. Where blocks may not wait, those are
three launches: the pieces stay in global memory while a scan finds their places.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compute.access import (
    outgrows_cache,
    prefetch,
    read,
    require,
    shared_items,
    staging,
    staging_bytes,
    write,
)
from treadle.compute.chain import ChainPlan, link
from treadle.compute.items import Dtype, cast, each, spelled, tuple_dtype, zero
from treadle.compute.iterators import DiscardIterator
from treadle.compute.jobs import Job, job_on
from treadle.compute.mapping import rereadable
from treadle.compute.operands import DataLike
from treadle.compute.operators import OperatorLike, holds
from treadle.compute.plans import ceil_div, floor_power_of_two, run_width
from treadle.compute.replays import replayable
from treadle.compute.scanning import scan
from treadle.compute.styles import Style
from treadle.compute.values import check_types
from treadle.compute.warps import (
    ALL,
    PREFETCH_DISTANCE,
    all_survive,
    clamped,
    lane,
    load_rows,
    place,
    pour,
    scan_lanes,
)
from treadle.core.stream import StreamLike
from treadle.lang.barriers import syncwarp, threadfence
from treadle.lang.bits import popc
from treadle.lang.indices import blockIdx, grid, gridDim, threadIdx
from treadle.lang.lanes import ballot_sync, lanemask_lt, shfl_sync

CPU_TILE_BYTES = 128 << 10
GPU_THREADS = 256
GPU_THREAD_BYTES = 128
PORTABLE_THREAD_ITEMS = 8
ROUND_BYTES = 16 << 20
"""Where blocks may not wait, so much is packed at a time, which bounds the temporary memory."""
_COUNT = np.dtype(np.int64)


@replayable
def select(
    *,
    d_in: DataLike,
    d_out: DataLike,
    d_num_selected_out: DataLike,
    cond: OperatorLike,
    num_items: int,
    stream: StreamLike = None,
) -> None:
    """Pack the items for which `cond` is true into `d_out`, in order. It may work in place.

    Their number goes to `d_num_selected_out[0]`. `d_out` needs room only for them.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    source = job.source(d_in, "d_in", count)
    sink = job.sink(d_out, "d_out", count, ("d_in",), True)
    check_types(source.dtype, "d_in", sink.dtype, "d_out")
    counts = count_sink(job, d_num_selected_out, "d_num_selected_out", 1)
    plan = CompactPlan.of(job.style, source.dtype, selected, ("d_out",), 1)
    compact(
        job, plan, source, (sink,), (job.length(sink),), counts, count, job.operator(cond, "cond")
    )


def selected(cond: Any, i: int, item: Any) -> tuple[bool, ...]:
    return (holds(cond, item),)


@replayable
def three_way_partition(
    *,
    d_in: DataLike,
    d_first_part_out: DataLike,
    d_second_part_out: DataLike,
    d_unselected_out: DataLike,
    d_num_selected_out: DataLike,
    select_first_part_op: OperatorLike,
    select_second_part_op: OperatorLike,
    num_items: int,
    stream: StreamLike = None,
) -> None:
    """Pack the items that pass the first test, the others that pass the second, and the rest.

    Each part keeps its order. The sizes of the first two go to `d_num_selected_out[:2]`.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    source = job.source(d_in, "d_in", count)
    names = "d_first_part_out", "d_second_part_out", "d_unselected_out"
    sinks = (
        packed_sink(job, d_first_part_out, names[0], count, source, "d_in"),
        packed_sink(job, d_second_part_out, names[1], count, source, "d_in"),
        packed_sink(job, d_unselected_out, names[2], count, source, "d_in"),
    )
    counts = count_sink(job, d_num_selected_out, "d_num_selected_out", 2)
    tests = (
        job.operator(select_first_part_op, "select_first_part_op"),
        job.operator(select_second_part_op, "select_second_part_op"),
    )
    plan = CompactPlan.of(job.style, source.dtype, _partitioned, names, 2)
    compact(job, plan, source, sinks, tuple(map(job.length, sinks)), counts, count, tests)


def _partitioned(tests: Any, i: int, item: Any) -> tuple[bool, ...]:
    is_first = holds(tests[0], item)
    is_second = not is_first and holds(tests[1], item)
    return is_first, is_second, not (is_first | is_second)


@replayable
def unique_by_key(
    *,
    d_in_keys: DataLike,
    d_in_items: DataLike | None,
    d_out_keys: DataLike,
    d_out_items: DataLike | None,
    d_out_num_selected: DataLike,
    op: OperatorLike,
    num_items: int,
    stream: StreamLike = None,
) -> None:
    """Keep the first key, and its item, of each run of adjacent keys that `op` calls equal.

    For keys alone, the two item arguments are None.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    has_items = d_out_items is not None and not isinstance(d_out_items, DiscardIterator)
    keys = job.source(d_in_keys, "d_in_keys", count)
    items = [job.source(d_in_items, "d_in_items", count)] if has_items else []
    sinks = [packed_sink(job, d_out_keys, "d_out_keys", count, keys, "d_in_keys")]
    shortest = job.length(sinks[0]), "d_out_keys"
    if has_items:
        sinks.append(packed_sink(job, d_out_items, "d_out_items", count, items[0], "d_in_items"))
        shortest = min(shortest, (job.length(sinks[1]), "d_out_items"))
    counts = count_sink(job, d_out_num_selected, "d_out_num_selected", 1)
    source = rereadable(job, keys, count), *items
    dtype = tuple_dtype([column.dtype for column in source])
    plan = CompactPlan.of(job.style, dtype, _starts_run, shortest[1:], 1)
    tests = job.operator(op, "op"), source[0]
    compact(job, plan, source, (tuple(sinks),), shortest[:1], counts, count, tests)


def _starts_run(tests: Any, i: int, item: Any) -> tuple[bool, ...]:
    are_equal, keys = tests
    return (i == 0 or not holds(are_equal, read(keys, i - 1), item[0]),)


def packed_sink(
    job: Job, given: DataLike, name: str, count: int, source: Any, source_name: str
) -> Any:
    """An output that needs room only for those of the source's items that are kept."""
    sink = job.sink(given, name, count, (), True)
    check_types(source.dtype, source_name, sink.dtype, name)
    return sink


def count_sink(job: Job, given: DataLike, name: str, length: int) -> Any:
    """An output for counts."""
    sink = job.sink(given, name, length)
    dtype = sink.dtype
    if dtype is not None and dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold counts, not items of {spelled(dtype)}")
    return sink


class CompactPlan(ChainPlan):
    """`classify(tests, i, item)` tells, for each output, whether an item goes there."""

    def __init__(
        self,
        style: Style,
        dtype: Dtype,
        classify: Callable[..., tuple[bool, ...]],
        names: tuple[str, ...],
        counted: int,
    ) -> None:
        super().__init__(style, tuple_dtype([_COUNT] * len(names)))
        self.dtype, self.classify, self.names, self.counted = dtype, classify, names, counted
        self.staged = tuple_dtype([dtype] * len(names))
        size = max(4, self.staged.itemsize)
        self.lanes = style.lanes
        if style.is_cpu:
            self.threads, self.width, self.rows = self.lanes, 1, 1
            self.tile = max(32, floor_power_of_two(CPU_TILE_BYTES // size))
        else:
            items = floor_power_of_two(GPU_THREAD_BYTES // size)
            items = items if self.may_wait else min(items, PORTABLE_THREAD_ITEMS)
            fitting = floor_power_of_two(GPU_THREADS * GPU_THREAD_BYTES // size)
            self.threads = max(32, min(GPU_THREADS, fitting))
            self.width = min(run_width(dtype), items, 4)
            self.rows = items // self.width
            self.tile = self.threads * items
        self.warps = self.threads // self.lanes
        self.piece = self.tile // self.warps
        self.shared_bytes = staging_bytes(self.tile, self.staged) if self.may_wait else 0


def compact(
    job: Job,
    plan: CompactPlan,
    source: Any,
    sinks: tuple[Any, ...],
    rooms: tuple[int, ...],
    counts: Any,
    count: int,
    tests: Any,
) -> None:
    tiles = ceil_div(count, plan.tile) or 1
    if plan.may_wait:
        outputs, chain = (sinks, rooms, counts), plan.chain(job, tiles)
        arguments = source, outputs, count, tests, chain, job.may_be_in_place
        job.launch(compact_tiles, tiles, plan, *arguments)
        return
    most = min(tiles, ceil_div(ROUND_BYTES, plan.tile * max(4, plan.staged.itemsize)))
    staged = tuple([job.take(plan.dtype, min(count, most * plan.tile)) for _ in sinks])
    sizes, firsts = (job.take(plan.carried, most * plan.warps) for _ in range(2))
    so_far, outputs = job.take_zeros(plan.carried, 1), (sinks, rooms, counts)
    for done in range(0, tiles, most):
        blocks = min(most, tiles - done)
        job.launch(pack_pieces, blocks, plan, source, done * plan.tile, count, tests, staged, sizes)
        scan(job, sizes, firsts, blocks * plan.warps, _add, plan.carried, so_far, True)
        job.launch(deliver_pieces, blocks, plan, staged, sizes, firsts, so_far, outputs)


def _add(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    return each(lambda x, y: x + y, a, b)


def _pack(column: Any, base: int, used: int, run: Any, flags: Any) -> int:
    """Append the flagged items of a row to those that the warp has staged."""
    ballots = each(lambda flag: ballot_sync(ALL, flag), flags)
    at = base + used
    for ballot in ballots:
        at += popc(ballot & lanemask_lt())
        used += popc(ballot)
    for n in tuple(range(len(run))):
        if flags[n]:
            write(column, at, run[n])
        at += flags[n]
    return used


def _pack_rows(
    plan: CompactPlan, source: Any, tests: Any, staged: Any, piece: Any, first: int, used: Any
) -> Any:
    """Stage a warp's rows from item `first` of its piece, and give each part's new count.

    The piece is its place in `staged`, its start in the source, and its length.
    """

    def pack_row(at: int, run: Any, used: Any) -> Any:
        def classify(n: int, item: Any) -> Any:
            if at + n < length:
                return plan.classify(tests, start + at + n, item)
            return (False,) * len(staged)

        def pack(part: int) -> int:
            return _pack(staged[part], base, used[part], run, each(lambda f: f[part], flags))

        flags = each(classify, range(plan.width), run)
        return each(pack, range(len(staged)))

    base, start, length = piece
    runs = load_rows(plan, source, start + first, length - first)
    for row in tuple(range(plan.rows)):
        used = pack_row(first + place(plan, row), runs[row], used)
    return used


def _check_room(plan: CompactPlan, part: int, room: int, fits: bool) -> None:
    require(fits, ValueError, f"{plan.names[part]} has {room} items, but more are kept")


def _is_last(plan: CompactPlan) -> bool:
    return blockIdx.x + 1 == gridDim.x and threadIdx.x == plan.threads - 1


def compact_tiles(
    plan: CompactPlan,
    source: Any,
    outputs: Any,
    count: int,
    tests: Any,
    chain: Any,
    is_in_place: bool,
) -> None:
    def link_after_reading(total: Any) -> Any:
        if is_in_place:  # Later tiles will write where this one has read.
            threadfence()
        return link(plan, chain, total, _add, None)

    def pack_rows(at: int, used: Any) -> Any:
        return _pack_rows(plan, source, tests, staged, (base, start, length), at, used)

    def deliver(part: int, sink: Any, room: int, first: int, kept: int) -> None:
        def item(n: int) -> Any:
            return read(staged[part], base + n)

        _check_room(plan, part, room, first + kept <= room)
        if plan.is_cpu:
            pour(sink, first, clamped(kept, plan.piece), item, outgrows_cache(count, sink))
        else:
            for n in range(lane, clamped(kept, plan.piece), 32):
                write(sink, first + n, item(n))
        if part < plan.counted and _is_last(plan):
            write_count(counts, part, first + kept)

    sinks, rooms, counts = outputs
    base, staged = threadIdx.x // 32 * plan.piece, staging(plan.tile, plan.staged)
    start = blockIdx.x * plan.tile + base
    length, used = clamped(count - start, plan.piece), zero(plan.carried)
    if plan.is_cpu:
        for at in range(0, length, 32):
            prefetch(source, start + at + lane + PREFETCH_DISTANCE)
            used = pack_rows(at, used)
        syncwarp()
        before = link_after_reading(used)
    else:
        used = pack_rows(0, used)
        befores = _link_warps(plan, link_after_reading, used)
        if not all_survive(plan):
            return  # The counts may be anything.
        before = read(befores, threadIdx.x // 32)
    each(deliver, range(len(sinks)), sinks, rooms, before, used)


def pack_pieces(
    plan: CompactPlan, source: Any, first: int, count: int, tests: Any, staged: Any, sizes: Any
) -> None:
    own = grid(1) // plan.lanes
    base, used = own * plan.piece, zero(plan.carried)
    length = clamped(count - first - base, plan.piece)
    if plan.lanes > 1:
        used = _pack_rows(plan, source, tests, staged, (base, first + base, length), 0, used)
    else:
        for i in range(first + base, first + base + length):
            item = cast(read(source, i), plan.dtype)
            for part in tuple(range(len(staged))):  # A store in vain is cheaper than a branch.
                write(staged[part], base + used[part], item)
            used = _add(used, plan.classify(tests, i, item))
    if lane == 0:
        write(sizes, own, used)


def deliver_pieces(
    plan: CompactPlan, staged: Any, sizes: Any, firsts: Any, so_far: Any, outputs: Any
) -> None:
    """After a thread has failed, the sizes may be anything."""

    def deliver(part: int, sink: Any, room: int, first: int, size: int) -> int:
        kept = clamped(min(size, staged[part].size - base), plan.piece)
        _check_room(plan, part, room, (first >= 0) & (first <= room - kept))
        for n in range(lane, kept, plan.lanes):
            write(sink, first + n, read(staged[part], base + n))
        if part < plan.counted and is_last:
            write_count(counts, part, first + kept)
        return first + kept

    (sinks, rooms, counts), own = outputs, grid(1) // plan.lanes
    base, is_last = own * plan.piece, _is_last(plan)
    ends = each(deliver, range(len(sinks)), sinks, rooms, read(firsts, own), read(sizes, own))
    if is_last:
        write(so_far, 0, ends)


def write_count(counts: Any, i: int, count: int) -> None:
    if counts.dtype is not None:
        message = f"the count {count} does not fit in {counts.dtype}"
        require(cast(count, counts.dtype) == count, OverflowError, message)
    write(counts, i, count)


def _link_warps(plan: CompactPlan, link_block: Callable[[Any], Any], used: Any) -> Any:
    """Shared memory that, after a barrier, holds how many items go before each warp's."""
    counts = shared_items(plan.warps, plan.carried)
    if lane == 0:
        write(counts, threadIdx.x // 32, used)
    if all_survive(plan) and threadIdx.x < 32:
        own = read(counts, lane) if lane < plan.warps else zero(plan.carried)
        through = scan_lanes(own, lane < plan.warps, _add)
        prefix = link_block(shfl_sync(ALL, through, plan.warps - 1))
        if lane < plan.warps:
            write(counts, lane, each(lambda p, t, o: p + t - o, prefix, through, own))
    return counts
