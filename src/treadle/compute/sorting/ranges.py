"""How one core of a CPU sorts a range of items, which had best fit in its cache.

Two counting passes, to the spare and back, order the range by a *prefix*: the top bits of those
that vary in it. The prefix is long enough that few items share one. A walk then finds the runs of
one prefix that are still out of order, and sorts each in the same way. So the cost depends little
on the width of a key. A short range of bare numbers goes through a sorting network instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compute.access import read, shared_items, write
from treadle.compute.items import cast, each, zero
from treadle.compute.segments import Segments, bounds_of
from treadle.compute.sorting.digits import (
    CACHE_LINE,
    DigitPlan,
    accumulate,
    bit_length,
    each_digit,
    each_row,
    extremes,
    gap_in,
    scatter,
    shifted,
    tally,
)
from treadle.compute.sorting.network import is_networked, sort_by_network
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.warps import ALL, lane
from treadle.lang import shared
from treadle.lang.barriers import syncwarp
from treadle.lang.bits import clz, ffs
from treadle.lang.indices import blockIdx, gridDim
from treadle.lang.lanes import ballot_sync

MAX_DIGIT_BITS = 11
SURPLUS_BITS = 7
"""How much longer a prefix is than the items' number calls for."""
_VAST_SPAN = 4
"""Only a span with fewer leading zeros than this is worth a search for a gap."""
_MAX_DEPTH = 16
"""A prefix has at least 14 bits, so only keys that change under the sort get so deep."""


def sort_ranges(
    plan: DigitPlan,
    ranking: Ranking,
    source: Any,
    sink: Any,
    spare: Any,
    needs_copy: int,
    ranges: Segments,
    count: int,
) -> None:
    """Sort `count` ranges, or with a count of 0 all the items."""
    room, room_length, total = 0, 0, max(count, 1)
    for n in range(blockIdx.x * total // gridDim.x, (blockIdx.x + 1) * total // gridDim.x):
        start, length = bounds_of(ranges, n) if count else (0, ranges.limit)
        if is_networked(ranking, sink):
            if length <= plan.longest_networked:
                sort_by_network(plan, ranking, source[0], sink[0], start, length)
                continue
        elif plan.is_segmented and length <= 32:  # Where all are short, the walk would cost most.
            _sort_row(plan, ranking, source, sink, start, length)
            continue
        if needs_copy:
            _copy(source, start, sink, start, length)
        if length > room_length:  # Otherwise the spare's part that is in the cache will do.
            room, room_length = start, length
        _sort_range(plan, ranking, sink, start, start + length, spare, room)


def _copy(source: Any, start: int, sink: Any, to: int, length: int) -> None:
    for base in range(0, length, 32):
        if (n := base + lane) < length:
            write(sink, to + n, read(source, start + n))
    syncwarp()


def _first(count: int, test: Callable[[int], Any]) -> int:
    """The first of `range(count)` that passes, or else `count`."""
    for base in range(0, count, 32):
        if passed := ballot_sync(ALL, base + lane < count and test(base + lane)):
            return base + int(ffs(passed)) - 1
    return count


def _prefix(rank: Any, scale: Any) -> Any:
    """The top bits of a rank's distance from the least, not counting a gap that ends at `above`."""
    low, above, gap, shift = scale
    return shifted(rank - (low + gap if rank >= above else low), shift)


def _sort_range(
    plan: DigitPlan, ranking: Ranking, items: Any, start: int, end: int, spare: Any, room: int
) -> None:
    def rank_at(i: int) -> Any:
        return ranking.of(read(items[0], i))

    def prefix_at(i: int) -> Any:
        return _prefix(rank_at(i), scale)

    def is_descent(n: int) -> Any:
        return rank_at(start + n) > rank_at(start + n + 1)

    def run_around(at: int) -> tuple[int, int]:
        prefix = prefix_at(at)
        before = _first(at - start, lambda n: prefix_at(at - 1 - n) != prefix)
        after = _first(end - at - 2, lambda n: prefix_at(at + 2 + n) != prefix)
        return at - before, at + 2 + after

    # Items before `start` are done. Those up to `end` are in the order of their prefixes, of which
    # at depth 0 there is only one. The walks that were broken off wait in `outer`.
    outer, depth, scale = shared_items(_MAX_DEPTH, plan.walk), 0, zero(plan.walk)[1]
    while (descent := start + _first(end - start - 1, is_descent)) < end - 1 or depth:
        if descent >= end - 1:
            start, depth = end, depth - 1
            end, scale = read(outer, depth)
            continue
        first, start = run_around(descent) if depth else (start, end)
        syncwarp()
        if start - first <= 32:
            _sort_row(plan, ranking, items, items, first, start - first)
            continue
        inner, is_sorted = _sort_by_prefix(plan, ranking, items, first, start, spare, room)
        if not is_sorted and depth < _MAX_DEPTH:
            if lane == 0:
                write(outer, depth, (end, scale))
            syncwarp()
            start, end, depth, scale = first, start, depth + 1, inner


def _sort_row(
    plan: DigitPlan, ranking: Ranking, source: Any, sink: Any, start: int, length: int
) -> None:
    """An item moves on for each lesser one after it, and back for each greater one before it."""
    least = cast(np.iinfo(plan.signed).min, plan.signed)  # AVX2 compares only with a sign.
    ranks, rank, place = shared_items(3 * 32, plan.signed), ~least, cast(lane, plan.signed)
    if lane < length:
        item = read(source, start + lane)
        rank = cast(ranking.of(item[0]), plan.signed) ^ least
    for row, padded in enumerate((least, rank, ~least)):
        write(ranks, 32 * row + lane, padded)
    syncwarp()
    for distance in range(1, length):
        place += read(ranks, 32 + lane + distance) < rank
        place -= read(ranks, 32 + lane - distance) > rank
    if lane < length:
        write(sink, start + place, item)
    syncwarp()


def _span(plan: DigitPlan, count: int, rank_at: Callable[[int], Any]) -> tuple[Any, Any, Any, int]:
    """The `low`, `above` and `gap` of `_prefix`, and how many bits the distances have."""
    low, high = extremes(plan, count, rank_at)
    above, gap = low, zero(plan.word)
    if clz(high - low) < _VAST_SPAN:
        below, above = gap_in(plan, count, rank_at, low, high)
        gap = above - below - 1
    return low, above, gap, bit_length(high - low - gap)


def _sort_by_prefix(
    plan: DigitPlan, ranking: Ranking, items: Any, start: int, end: int, spare: Any, room: int
) -> tuple[Any, bool]:
    """Returns the prefix's scale, and whether it has all the bits that vary."""

    def digit(key: Any, skipped: int) -> Any:
        prefix = np.uint32(_prefix(ranking.of(key), scale))
        return shifted(prefix, skipped) & np.uint32(bins - 1)

    def count(i: int, pairs: Any) -> None:
        tally(minor, each(lambda pair: pair & 0xFFFF, pairs))
        tally(major, each(lambda pair: pair >> 16, pairs))

    def move(source: Any, first: int, skipped: int, places: Any, sink: Any, to: int) -> None:
        def visit(i: int, digits: Any) -> None:
            taken = tally(places, digits)
            if plan.is_segmented:  # If segments overlap, keys may change once they are counted.
                taken = each(lambda place: min(place, last), taken)
            scatter(source, i, sink, taken)

        last = cast(to + length - 1, plan.position)
        accumulate(places, bins, to)
        each_digit(source[0], first, first + length, lambda key: digit(key, skipped), visit)

    length = end - start
    low, above, gap, bits = _span(plan, length, lambda n: ranking.of(read(items[0], start + n)))
    width = min((bit_length(length) + SURPLUS_BITS + 1) // 2, MAX_DIGIT_BITS)
    is_one_digit = bits <= min(width + 2, MAX_DIGIT_BITS)
    if bits <= 2 * min(width + 1, MAX_DIGIT_BITS):  # Worth wider digits, since it spares the walk.
        width = max(bits if is_one_digit else (bits + 1) // 2, 5)
    bins, scale = 1 << width, (low, above, gap, max(bits - 2 * width, 0))
    minor = shared.array(1 << MAX_DIGIT_BITS, plan.position, CACHE_LINE)
    major = shared.array(1 << MAX_DIGIT_BITS, plan.position, CACHE_LINE)
    each_row(bins, lambda n: write((minor, major), n, (0, 0)))
    each_digit(items[0], start, end, lambda key: digit(key, 0) | digit(key, width) << 16, count)
    move(items, start, 0, minor, spare, room)
    if is_one_digit:
        _copy(spare, room, items, start, length)
    else:
        move(spare, room, width, major, items, start)
    return scale, bits <= 2 * width
