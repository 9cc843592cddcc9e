"""The segmented sort of a GPU, which treats each segment by its length.

Warps sort the short ones, several at a time, and list the others. A block then sorts each medium
one in shared memory, and moves each long one tile by tile, with a launch for each digit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from treadle.compiler.types import int32
from treadle.compute.access import read, shared_items, staging, staging_bytes, write
from treadle.compute.items import Dtype, tuple_dtype, zero
from treadle.compute.jobs import Job
from treadle.compute.operands import Iterator
from treadle.compute.plans import Plan, ceil_div, floor_power_of_two
from treadle.compute.segments import Segments, bounds_of
from treadle.compute.sorting.buffers import arrays_of
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.sorting.tiles import (
    DIGITS,
    LAST_DIGIT,
    BlockPlan,
    MovePlan,
    PortableBlockPlan,
    PortablePlan,
    is_vast,
    load_keys,
    move_tile,
    passes_of,
    sort_in_block,
    sum_before,
)
from treadle.compute.styles import Style
from treadle.compute.warps import ALL, clamped, lane, running_sum
from treadle.lang import atomic
from treadle.lang.barriers import syncthreads, syncwarp
from treadle.lang.bits import popc
from treadle.lang.indices import blockIdx, gridDim, threadIdx
from treadle.lang.lanes import ballot_sync, shfl_sync

LONGEST_SHORT = 256
"""A warp compares every pair of keys, which up to here is less work than a block's passes."""
WARPS = 4
WARP_BYTES = 4 << 10
MEDIUM_THREADS = 256
MEDIUM_BYTES = 16 << 10
LONG_THREADS = 384
LONG_ROWS = 8
BLOCKS_PER_PROCESSOR = 32
"""More than run at once, so that segments of unequal lengths even out."""

_POSITION = np.dtype(np.int64)
_MEDIUM, _LONG = 0, 1


class Lists(NamedTuple):
    """The medium segments and the long ones, which are left to blocks."""

    sizes: Any
    bounds: Any
    """A start and a length for each."""
    room: int
    """In each list. Only segments that overlap can be more, and those are dropped."""


class ShortPlan(Plan):
    def __init__(self, word: Dtype, *dtypes: Dtype) -> None:
        self.ranked = tuple_dtype([word, tuple_dtype(dtypes)])
        self.longest = max(1, min(LONGEST_SHORT, WARP_BYTES // self.ranked.itemsize))
        self.threads, self.tile = 32 * WARPS, self.longest * WARPS
        self.shared_bytes = staging_bytes(self.tile, self.ranked)


def medium_plan(style: Style, *dtypes: Dtype) -> BlockPlan:
    if style.may_wait:
        return BlockPlan.of(MEDIUM_THREADS, MEDIUM_BYTES, *dtypes)
    return PortableBlockPlan.of(*dtypes)


def long_plan(style: Style, vast: bool, *dtypes: Dtype) -> MovePlan:
    if style.may_wait:
        return MovePlan.of(LONG_THREADS, LONG_ROWS, vast, *dtypes)
    return PortablePlan.of(vast, *dtypes)


def sort_segments(
    job: Job,
    ranking: Ranking,
    source: Any,
    sink: Any,
    count: int,
    segments: Segments,
    num_segments: int,
    spare: Any = None,
) -> bool:
    """Sort each segment stably, and tell whether the result is in `sink`, not in `spare`."""
    is_in_sink = spare is None
    if not is_in_sink:
        sink, spare = spare, sink
    dtypes, passes = [column.dtype for column in source], passes_of(ranking)
    if any(isinstance(column, Iterator) for column in source):
        source = arrays_of(job, source, [job.take(dtype, count) for dtype in dtypes], count)
    short = ShortPlan.of(ranking.word, *dtypes)
    medium = medium_plan(job.style, *dtypes)
    room = min(num_segments, count // (short.longest + 1))
    sizes = job.take_zeros(job.atomic_type(num_segments), 2 if room else 0)
    lists = Lists(sizes, job.take(_POSITION, 4 * room), room)
    share = min(32, floor_power_of_two(short.longest * num_segments // max(1, count)))
    args = ranking, source, sink, segments, num_segments, share, lists, medium.longest
    job.launch(sort_short_segments, ceil_div(num_segments, WARPS * share), short, *args)

    blocks = min(room, BLOCKS_PER_PROCESSOR * job.processors)
    job.launch(sort_medium_segments, blocks, medium, ranking, passes, source, sink, lists)
    if blocks := min(blocks, count // (medium.longest + 1)):
        plan = long_plan(job.style, is_vast(count), *dtypes)
        spare = spare or tuple([job.take(dtype, count) for dtype in dtypes])
        for n in range(passes + passes % 2):  # The last digit once more is a copy.
            step, target = min(n, passes - 1), sink if n % 2 else spare
            job.launch(move_long_segments, blocks, plan, ranking, step, source, target, lists)
            source = target
    return is_in_sink


def _enlist(lists: Lists, kind: int, start: int, length: int) -> None:
    if (n := atomic.add(lists.sizes, kind, 1)) < lists.room:
        write(lists.bounds, 2 * (kind * lists.room + n), start)
        write(lists.bounds, 2 * (kind * lists.room + n) + 1, length)


def _each_listed(lists: Lists, kind: int, visit: Callable[[int, int], None]) -> None:
    for n in range(blockIdx.x, min(read(lists.sizes, kind), lists.room), gridDim.x):
        at = 2 * (kind * lists.room + n)
        visit(read(lists.bounds, at), read(lists.bounds, at + 1))
        syncthreads()


def _lanes_up_to(ascending: Any, value: Any) -> Any:
    """How many lanes, of the first 31, hold no more than this one's value."""
    count = int32(0)
    for half in (16, 8, 4, 2, 1):
        if shfl_sync(ALL, ascending, count + half - 1) <= value:
            count += half
    return count


def sort_short_segments(
    plan: ShortPlan,
    ranking: Ranking,
    source: Any,
    sink: Any,
    segments: Segments,
    num_segments: int,
    share: int,
    lists: Lists,
    longest_medium: int,
) -> None:
    """A warp lays its `share` segments end to end, and stages as many at a time as fit.

    A lane takes an item, whatever its segment, and counts those of that segment that go before it.
    """

    def segment_at(at: Any) -> Any:
        return shfl_sync(ALL, (start, through - size, through), _lanes_up_to(through, at))

    def stage(at: Any, end: Any, base: Any) -> None:
        origin, first, _ = segment_at(at)
        if at < end:
            item = read(source, origin + (at - first))
            write(staged, base + at, (ranking.of(item[0]), item))

    def send(at: Any, end: Any, base: Any) -> None:
        origin, first, last = segment_at(at)
        if at < end:
            (rank, item), place = read(staged, base + at), int32(0)
            for other in range(base + first, base + last):
                rival = read(staged[0], other)
                place += (rival < rank) | (rival == rank) & (other < base + at)
            write(sink, origin + place, item)

    staged, warp = staging(plan.tile, plan.ranked), threadIdx.x // 32
    n = (blockIdx.x * plan.threads // 32 + warp) * share + lane
    start, length = bounds_of(segments, n) if (lane < share) & (n < num_segments) else (0, 0)
    if length > plan.longest:
        _enlist(lists, _MEDIUM if length <= longest_medium else _LONG, start, length)
    if ballot_sync(ALL, True) != ALL:  # A lane that has failed would give any range.
        return
    size = int32(length if length <= plan.longest else 0)
    through = running_sum(size)
    done, total = int32(0), shfl_sync(ALL, through, 31)
    while done < total:
        end = shfl_sync(ALL, through, popc(ballot_sync(ALL, through <= done + plan.longest)) - 1)
        for phase in stage, send:
            for row in range(done, end, 32):
                phase(int32(row + lane), end, int32(warp * plan.longest) - done)
            syncwarp()
        done = end


def sort_medium_segments(
    plan: BlockPlan, ranking: Ranking, passes: int, source: Any, sink: Any, lists: Lists
) -> None:
    def sort(start: int, length: int) -> None:
        sort_in_block(plan, ranking, passes, source, sink, start, length)

    _each_listed(lists, _MEDIUM, sort)


def move_long_segments(
    plan: MovePlan, ranking: Ranking, step: int, source: Any, sink: Any, lists: Lists
) -> None:
    """The source is never the sink, so the counts hold even if segments overlap."""

    def move(start: int, length: int) -> None:
        def claim(own: Any) -> Any:
            write(cursors, digit, (cursor := read(cursors, digit)) + own)
            return start + cursor

        if digit < DIGITS:
            write(cursors, digit, 0)
        syncthreads()
        for at in range(0, length, plan.tile):
            left = clamped(length - at, plan.tile)
            for _, found in load_keys(plan, ranking, step, source[0], start + at, left):
                atomic.add(cursors, found & LAST_DIGIT, 1)
        syncthreads()
        before = sum_before(read(cursors, digit) if digit < DIGITS else zero(plan.offset))
        if digit < DIGITS:
            write(cursors, digit, before)
        for at in range(0, length, plan.tile):
            args = source, sink, start + at, clamped(length - at, plan.tile)
            move_tile(plan, ranking, step, *args, lambda own: None, claim)

    digit, cursors = threadIdx.x, shared_items(DIGITS, plan.offset)
    _each_listed(lists, _LONG, move)
