"""Counting and moving items by a digit of their keys, on a CPU. A block is one warp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compute.access import prefetch, read, read_run, shared_items, staging_bytes, write
from treadle.compute.items import Dtype, cast, each, tuple_dtype
from treadle.compute.plans import Plan
from treadle.compute.warps import ALL, clamped, lane, scan_lanes
from treadle.lang import shared
from treadle.lang.barriers import syncwarp
from treadle.lang.bits import clz
from treadle.lang.lanes import shfl_sync

OFFSET = np.dtype(np.int64)
CACHE_LINE = 64
BATCH = 256
RUN = 8
"""The loads of so many digits go before their stores, which hides the loads' latency."""
LONGEST_NETWORKED = {4: 4096, 8: 256}
"""By the bytes in a rank. Counting is quicker than a sorting network for longer ranges."""


class DigitPlan(Plan):
    threads = 32

    def __init__(self, word: Dtype, is_long: bool, is_segmented: bool) -> None:
        self.word, self.signed = word, np.dtype(f"i{word.itemsize}")
        self.position = np.dtype(np.int64 if is_long else np.uint32)
        self.is_segmented = is_segmented
        self.longest_networked = LONGEST_NETWORKED[word.itemsize]
        self.shared_bytes = staging_bytes(self.longest_networked, word)
        self.walk = tuple_dtype([OFFSET, tuple_dtype([word, word, word, OFFSET])])
        """The end of a range, and the scale of the prefix by which it is in order."""


def bit_length(word: Any) -> int:
    return 8 * word.dtype.itemsize - int(clz(word))  # type: ignore[no-any-return]


def shifted(word: Any, count: int) -> Any:
    """`word >> count`, without the test for a count beyond the word."""
    return word >> (count & 8 * word.dtype.itemsize - 1)


def each_row(count: int, visit: Callable[[int], None]) -> None:
    """Share out a count that is a multiple of 32."""
    for base in range(0, count, 32):
        visit(base + lane)
    syncwarp()


def extremes(plan: DigitPlan, count: int, rank_at: Callable[[int], Any]) -> Any:
    """The least and the greatest of at least 32 ranks."""
    low = high = rank_at(count - 32 + lane)
    for base in range(0, count - 32, 32):
        rank = rank_at(base + lane)
        low, high = min(low, rank), max(high, rank)
    by_lane = shared_items(32, plan.word), shared_items(32, plan.word)
    write(by_lane, lane, (low, high))
    syncwarp()
    low, high = read(by_lane, 0)  # Unlike shuffles, this gives scalars.
    for n in range(1, 32):
        low, high = min(low, read(by_lane[0], n)), max(high, read(by_lane[1], n))
    syncwarp()
    return low, high


def gap_in(plan: DigitPlan, count: int, rank_at: Callable[[int], Any], low: Any, high: Any) -> Any:
    """The nearest ranks below and above the middle of their span.

    They are far apart for floats of both signs, or if there are outliers.
    """
    middle = high - (high - low) // 2  # Counted round from here, they are the extremes.
    above, below = extremes(plan, count, lambda n: rank_at(n) - middle)
    return below + middle, above + middle


def each_digit(
    keys: Any,
    start: int,
    end: int,
    digit_of: Callable[[Any], Any],
    visit: Callable[[int, tuple[Any, ...]], Any],
) -> None:
    """Call `visit(i, digits)` for runs of keys, in order.

    All lanes work out a batch of digits, and then one lane visits them.
    """
    batch = shared.array(BATCH, np.uint32, CACHE_LINE)
    for first in range(start, end, BATCH):
        size = clamped(end - first, BATCH)
        for base in range(0, size, 32):
            if (n := base + lane) < size:
                write(batch, n, digit_of(read(keys, first + n)))
                prefetch(keys, first + n + BATCH)
        syncwarp()
        if lane == 0:
            for at in range(0, size & -RUN, RUN):
                visit(first + at, read_run(batch, at, RUN))
            for at in range(size & -RUN, size):
                visit(first + at, read_run(batch, at, 1))
        syncwarp()


def tally(counts: Any, digits: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add one to each digit's count, and return what they were."""

    def bump(digit: Any) -> Any:
        write(counts, digit, (count := read(counts, digit)) + 1)
        return count

    return each(bump, digits)


def scatter(source: Any, start: int, sink: Any, places: tuple[Any, ...]) -> None:
    for n, place in enumerate(places):
        write(sink, place, read(source, start + n))


def running_count(count: Any) -> Any:
    """`warps.running_sum`, by the exchanges that suit a CPU."""
    return scan_lanes(count, True, lambda a, b: a + b)


def accumulate(counts: Any, length: int, start: int) -> None:
    """Replace counts, a multiple of 32 of them, with the positions at which their items begin."""
    before = cast(start, counts.dtype)
    for base in range(0, length, 32):
        through = running_count(count := read(counts, base + lane))
        write(counts, base + lane, before + through - count)
        before += shfl_sync(ALL, through, 31)
    syncwarp()
