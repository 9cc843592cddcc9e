"""Counting and moving items by a digit of their keys, on a CPU. A block is one warp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compute.access import read, shared_items, write
from treadle.compute.items import Dtype, cast
from treadle.compute.plans import Plan
from treadle.compute.warps import ALL, clamped, lane, scan_lanes
from treadle.lang.barriers import syncwarp
from treadle.lang.bits import clz
from treadle.lang.lanes import shfl_sync, shfl_xor_sync

BATCH = 256
UNROLLED = 4
_DIGIT = np.dtype(np.uint32)


class DigitPlan(Plan):
    threads = 32

    def __init__(self, word: Dtype, is_long: bool) -> None:
        self.word = word
        self.position = np.dtype(np.int64 if is_long else np.uint32)


def bit_length(word: Any) -> int:
    return 8 * word.dtype.itemsize - int(clz(word))  # type: ignore[no-any-return]


def each_row(count: int, visit: Callable[[int], None]) -> None:
    """Share out a count that is a multiple of 32."""
    for base in range(0, count, 32):
        visit(base + lane)


def extremes(plan: DigitPlan, count: int, rank_at: Callable[[int], Any]) -> tuple[Any, Any]:
    """The least and the greatest of at least 32 ranks."""
    low = high = rank_at(count - 32 + lane)
    for base in range(0, count - 32, 32):
        rank = rank_at(base + lane)
        low, high = min(low, rank), max(high, rank)
    for distance in (16, 8, 4, 2, 1):
        low = min(low, shfl_xor_sync(ALL, low, distance))
        high = max(high, shfl_xor_sync(ALL, high, distance))
    # A load from one place shows the compiler that all lanes agree, which a shuffle does not.
    agreed = shared_items(32, plan.word), shared_items(32, plan.word)
    write(agreed, lane, (low, high))
    syncwarp()
    return read(agreed, 0)  # type: ignore[no-any-return]


def each_digit(
    keys: Any,
    start: int,
    end: int,
    digit_of: Callable[[Any], Any],
    visit: Callable[[int, Any], None],
) -> None:
    """Call `visit(i, digit)` in order. All lanes work out a batch of digits, and one visits them."""
    batch = shared_items(BATCH, _DIGIT)
    for first in range(start, end, BATCH):
        size = clamped(end - first, BATCH)
        for base in range(0, size, 32):
            if (n := base + lane) < size:
                write(batch, n, digit_of(read(keys, first + n)))
        syncwarp()
        if lane == 0:
            for base in range(0, size & -UNROLLED, UNROLLED):
                for step in range(UNROLLED):
                    visit(first + base + step, read(batch, base + step))
            for at in range(size & -UNROLLED, size):
                visit(first + at, read(batch, at))
        syncwarp()


def bump(counts: Any, digit: Any) -> Any:
    """Add one to a count, and return what it was."""
    count = read(counts, digit)
    write(counts, digit, count + 1)
    return count


def accumulate(counts: Any, length: int, start: Any) -> None:
    """Replace counts, a multiple of 32 of them, with the positions at which their items begin."""
    before = cast(start, counts.dtype)
    for base in range(0, length, 32):
        count = read(counts, base + lane)
        through = scan_lanes(count, True, lambda a, b: a + b)
        write(counts, base + lane, before + through - count)
        before += shfl_sync(ALL, through, 31)
    syncwarp()
