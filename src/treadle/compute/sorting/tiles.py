"""How a GPU's block orders a tile by one digit, for all the GPU's radix sorts.

Each warp has a piece of the tile, in rows of 32 items, and a counter for each digit. It counts its
digits first. A scan turns the counters into the places of its first items with each digit, and from
those it deals out places row by row, which keeps the order of equal digits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.types import int32, uint32
from treadle.compute.access import read, shared_items, staging, staging_bytes, write
from treadle.compute.items import Dtype, cast, each, tuple_dtype, zero
from treadle.compute.plans import Plan, ceil_div
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.warps import ALL, clamped, lane, running_sum
from treadle.lang import atomic
from treadle.lang.barriers import syncthreads, syncwarp
from treadle.lang.bits import popc
from treadle.lang.indices import threadIdx
from treadle.lang.lanes import ballot_sync, lanemask_lt, match_any_sync

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
LAST_DIGIT = DIGITS - 1
"""Also that of the places past a tile's end, so that they stay there."""
COUNTER = np.dtype(np.int32)
THREAD_BYTES = 128
"""The most that a thread moves of one tile."""
MOST_FOR_32_BITS = 1 << 32
LARGEST_PORTABLE_ITEM = 56
"""In bytes. A row of them and the counters must fit in what emulated warps leave of 32 KiB."""


class TilePlan(Plan):
    """Its items are tuples of `dtypes`, key first.

    It has at least a thread for each digit, and no more if items are too large for even one row.
    """

    may_emulate_warps = False

    def __init__(self, dtypes: tuple[Dtype, ...], threads: int, rows: int) -> None:
        self.item = tuple_dtype(dtypes)
        self.threads, self.rows = (threads, rows) if rows else (DIGITS, 1)
        self.warps = self.threads // 32
        self.tile = self.threads * self.rows
        self.shared_bytes = staging_bytes(self.tile, self.item)


class MovePlan(TilePlan):
    """For `move_tile`. It works out positions in 32 bits unless the count is vast."""

    thread_bytes = THREAD_BYTES

    def __init__(self, threads: int, rows: int, vast: bool, *dtypes: Dtype) -> None:
        fitting = self.thread_bytes // sum(dtype.itemsize for dtype in dtypes)
        super().__init__(dtypes, threads, min(rows, fitting))
        self.offset = np.dtype(np.int64 if vast else np.uint32)


class PortablePlan(MovePlan):
    """It has one thread for each digit."""

    thread_bytes, may_emulate_warps = 48, True

    def __init__(self, vast: bool, *dtypes: Dtype) -> None:
        super().__init__(DIGITS, 8, vast, *dtypes)


class BlockPlan(TilePlan):
    """For `sort_in_block`, whose tile is two copies of the items."""

    def __init__(self, threads: int, size: int, *dtypes: Dtype) -> None:
        item_size = sum(max(4, dtype.itemsize) for dtype in dtypes)
        super().__init__(dtypes, threads, 2 * size // item_size // threads)
        self.longest = self.tile // 2


class PortableBlockPlan(BlockPlan):
    may_emulate_warps = True

    def __init__(self, *dtypes: Dtype) -> None:
        super().__init__(DIGITS, 8 << 10, *dtypes)


def is_vast(count: int) -> bool:
    return count > MOST_FOR_32_BITS


def passes_of(ranking: Ranking) -> int:
    """At least one, which copies if there are no bits to sort by."""
    return ceil_div(ranking.bits, DIGIT_BITS) or 1


def digit_of(ranking: Ranking, key: Any, step: int) -> Any:
    rank = ranking.of(key)
    return int32(rank >> (step * DIGIT_BITS & 8 * rank.dtype.itemsize - 1)) & LAST_DIGIT


def sum_before(count: Any) -> Any:
    """For the whole block, whose first threads each have a digit: the count of all lower ones."""
    warp, totals = threadIdx.x // 32, shared_items(DIGITS // 32, count.dtype)
    through = count
    if threadIdx.x < DIGITS:
        through = running_sum(count)
        if lane == 31:
            write(totals, warp, through)
    syncthreads()
    for earlier in tuple(range(DIGITS // 32 - 1)):
        if earlier < warp:
            through += read(totals, earlier)
    return through - count


def _own(digit: Any) -> Any:
    return threadIdx.x // 32 * DIGITS + (digit & LAST_DIGIT)


def clear_counters(counters: Any) -> None:
    for first in tuple(range(0, DIGITS, 32)):
        write(counters, _own(first + lane), 0)
    syncwarp()


def count_digit(counters: Any, digit: Any) -> None:
    atomic.add(counters, _own(digit), 1)


def scan_counters(plan: TilePlan, counters: Any, announce: Callable[[Any], None]) -> Any:
    """Turn counts into places. A digit's thread gets its first place and its count."""
    digit, count = threadIdx.x, int32(0)
    syncthreads()
    if digit < DIGITS:
        for warp in tuple(range(plan.warps)):
            count += read(counters, warp * DIGITS + digit)
        announce(count)
    first = place = sum_before(count)
    if digit < DIGITS:
        for warp in tuple(range(plan.warps)):
            share = read(counters, warp * DIGITS + digit)
            write(counters, warp * DIGITS + digit, place)
            place += share
    syncthreads()
    return first, count


def _peers(plan: TilePlan, digit: Any) -> Any:
    """The lanes that have this lane's digit.

    A GPU's own `match_any_sync` takes a step for each value. An emulated one takes one barrier.
    """
    if plan.may_emulate_warps:
        return match_any_sync(ALL, digit)
    peers = uint32(ALL)
    for bit in tuple(range(DIGIT_BITS)):
        is_set = digit & 1 << bit != 0
        votes = ballot_sync(ALL, is_set)
        peers &= votes if is_set else ~votes
    return peers


def take_place(plan: TilePlan, counters: Any, digit: Any) -> Any:
    """For the whole warp: where this lane's item of the next row goes."""
    peers = _peers(plan, digit)
    place = read(counters, _own(digit)) + popc(peers & lanemask_lt())
    syncwarp()
    if peers & uint32(ALL - 1 << lane) == 0:
        write(counters, _own(digit), place + 1)
    syncwarp()
    return place


def _load(plan: TilePlan, column: Any, start: int, length: int, note: Any) -> Any:
    """This thread's `note(item, is_present)` of each row."""
    first = threadIdx.x // 32 * 32 * plan.rows + lane

    def item(row: int) -> Any:
        return read(column, start + first + 32 * row)

    def ragged(row: int) -> Any:
        is_present = 32 * row < length - first
        return note(item(row) if is_present else zero(column.dtype), is_present)

    if length == plan.tile:
        return each(lambda row: note(item(row), True), range(plan.rows))
    return each(ragged, range(plan.rows))


def load_keys(
    plan: TilePlan, ranking: Ranking, step: int, keys: Any, start: int, length: int
) -> Any:
    """This thread's key of each row, and its digit."""

    def with_digit(key: Any, is_present: bool) -> Any:
        return key, digit_of(ranking, key, step) if is_present else int32(LAST_DIGIT)

    return _load(plan, keys, start, length, with_digit)


def move_tile(
    plan: MovePlan,
    ranking: Ranking,
    step: int,
    source: Any,
    sink: Any,
    start: int,
    length: int,
    announce: Callable[[Any], None],
    claim: Callable[[Any], int],
) -> None:
    """Move some items to their places by a digit, through shared memory so that writes coalesce.

    Each digit's thread calls `announce(count)` as early as it can, and `claim(count)` as late as it
    can, to learn where in the sink those items go. The last digit's count includes any padding.
    """

    def stage_key(key: Any, digit: Any) -> Any:
        write(staged[0], place := take_place(plan, counters, digit), key)
        return place

    def send(at: int) -> None:
        item = read(staged, at)
        offset = read(offsets, digit_of(ranking, item[0], step))
        write(sink, cast(offset + cast(at, plan.offset), plan.offset), item)

    staged = staging(plan.tile, plan.item)
    counters = shared_items(plan.warps * DIGITS, COUNTER)
    offsets = shared_items(DIGITS, plan.offset)
    keys = load_keys(plan, ranking, step, source[0], start, length)
    clear_counters(counters)
    for _, digit in keys:
        count_digit(counters, digit)
    first, count = scan_counters(plan, counters, announce)
    places = each(lambda noted: stage_key(*noted), keys)
    if len(source) > 1:
        values = _load(plan, source[1], start, length, lambda value, _: value)
    if threadIdx.x < DIGITS:
        write(offsets, threadIdx.x, claim(count) - first)
    if len(source) > 1:
        each(lambda place, value: write(staged[1], place, value), places, values)
    syncthreads()
    if length == plan.tile:
        for row in tuple(range(plan.rows)):
            send(row * plan.threads + threadIdx.x)
            if row % 4 == 3:
                syncwarp()  # Or the compiler reads all rows first, and takes registers for them.
    else:
        for at in range(threadIdx.x, length, plan.threads):
            send(at)


def sort_in_block(
    plan: BlockPlan, ranking: Ranking, passes: int, source: Any, sink: Any, start: int, length: int
) -> None:
    """Sort up to `plan.longest` items, back and forth between the halves of the shared memory."""
    staged, counters = staging(plan.tile, plan.item), shared_items(plan.warps * DIGITS, COUNTER)
    here, there, length = 0, plan.longest, clamped(length, plan.longest)
    piece = ceil_div(length, plan.threads) * 32
    first = threadIdx.x // 32 * piece
    end = min(first + piece, length)
    for at in range(first + lane, end, 32):
        write(staged, at, read(source, start + at))
    for step in range(passes):
        clear_counters(counters)
        for at in range(first + lane, end, 32):
            count_digit(counters, digit_of(ranking, read(staged[0], here + at), step))
        scan_counters(plan, counters, lambda count: None)
        for row in range(0, piece, 32):
            is_present = (at := first + row + lane) < end
            item = read(staged, here + min(at, end - 1))
            digit = digit_of(ranking, item[0], step) if is_present else int32(LAST_DIGIT)
            place = take_place(plan, counters, digit)
            if is_present:
                write(staged, there + place, item)
        syncthreads()
        here, there = there, here
    for at in range(threadIdx.x, length, plan.threads):
        write(sink, start + at, read(staged, here + at))
