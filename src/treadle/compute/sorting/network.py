"""Batcher's bitonic network, by which one core of a CPU sorts a short range of bare numbers.

A *row* is 32 ranks, one for each lane. Every exchange puts the lesser rank first, so the rows that
would pad the range to a power of two never move, and need not exist.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compute.access import read, staging, write
from treadle.compute.items import cast, zero
from treadle.compute.sorting.digits import DigitPlan, bit_length, shifted
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.warps import ALL, lane
from treadle.lang.barriers import syncwarp
from treadle.lang.bits import selp
from treadle.lang.indices import blockIdx, gridDim
from treadle.lang.lanes import ballot_sync, shfl_sync, shfl_xor_sync


def is_networked(ranking: Ranking, sink: Any) -> bool:
    """For the host and for kernels."""
    return len(sink) == 1 and ranking.inverse is not None


def sort_lines(
    plan: DigitPlan, ranking: Ranking, source: Any, sink: Any, length: int, count: int
) -> None:
    """`count` ranges of one length, end to end. It is much quicker to compile than the others."""
    for n in range(blockIdx.x * count // gridDim.x, (blockIdx.x + 1) * count // gridDim.x):
        sort_by_network(plan, ranking, source, sink, n * length, length)


def sort_short_lines(
    plan: DigitPlan, ranking: Ranking, source: Any, sink: Any, length: int, count: int
) -> None:
    """The same, for lines of which a row holds several."""
    bits = min(bit_length(np.uint32(length - 1)), 4)
    group, stop = 32 >> bits, (blockIdx.x + 1) * count // gridDim.x
    for first in range(blockIdx.x * count // gridDim.x, stop, group):
        is_group = group <= stop - first
        if not (
            is_group and _sort_group(plan, ranking, source, sink, first * length, length, bits)
        ):
            for n in range(first, min(first + group, stop)):
                sort_by_network(plan, ranking, source, sink, n * length, length)


def _sort_group(
    plan: DigitPlan, ranking: Ranking, source: Any, sink: Any, start: int, length: int, bits: int
) -> bool:
    """Sort a line in each `1 << bits` lanes, unless zeros or NaNs would need telling apart."""
    least = cast(np.iinfo(plan.signed).min, plan.signed)
    own, size = np.int32(lane), np.int32(length)
    column = own & np.int32((1 << bits) - 1)
    n = shifted(own, bits) * size + min(column, size - 1)
    key = read(source, start + n)
    if ballot_sync(ALL, _difference(ranking, key) != 0):
        return False
    rank = _sorted_row(
        selp(column < size, cast(ranking.of(key), plan.signed) ^ least, ~least), length
    )
    key = ranking.key_of(cast(rank ^ least, plan.word))
    if column < size:
        write(sink, start + n, key)
    return True


def _difference(ranking: Ranking, key: Any) -> Any:
    """Not zero if the key cannot be made again from its rank."""
    return ranking.of(key) ^ ranking.code_of(key) if isinstance(key, float) else zero(ranking.word)


def sort_by_network(
    plan: DigitPlan, ranking: Ranking, source: Any, sink: Any, start: int, length: int
) -> None:
    least = cast(np.iinfo(plan.signed).min, plan.signed)  # AVX2 compares only with a sign.
    ranks, rows = staging(plan.longest_networked, plan.signed), (length + 31) >> 5
    last = max(length - 32, 0)  # The last row overlaps the one before, since masks are slow.
    changes = zero(plan.word)
    for at in range(0, length, 32):
        n, key = min(at, last) + lane, zero(source.dtype)
        if n < length:
            key = read(source, start + n)
        changes |= _difference(ranking, key)
        rank = cast(ranking.of(key), plan.signed) ^ least
        if length - at < 32:
            own = cast(lane, plan.signed)
            is_new = (own >= cast(at - last, own.dtype)) & (own < cast(length - last, own.dtype))
            rank = selp(is_new, rank, ~least)
        write(ranks, at + lane, _sorted_row(rank, length))
    half = 1
    while half < rows:
        _merge(ranks, rows, half)
        half *= 2
    syncwarp()
    if isinstance(zero(source.dtype), float) and ballot_sync(ALL, changes != 0):
        if lane == 0:
            _tell_apart(ranking, source, start, length, ranks, least)
        syncwarp()
    for at in range(0, length, 32):
        n = min(at, last) + lane
        key = ranking.key_of(cast(read(ranks, n) ^ least, plan.word))
        if n < length:
            write(sink, start + n, key)
    syncwarp()


def _tell_apart(
    ranking: Ranking, keys: Any, start: int, length: int, ranks: Any, least: Any
) -> None:
    """The zeros share a rank, and so do the NaNs. Give them their own codes, in their old order."""
    zeros, nans, middle = 0, 0, ranking.of(zero(keys.dtype))
    for i in range(start, start + length):
        key = read(keys, i)
        zeros, nans = zeros + (ranking.of(key) < middle), nans + (key == key)
    for i in range(start, start + length):
        if not abs(key := read(keys, i)) > 0:
            place = min(zeros if key == 0 else nans, length - 1)  # Overlapping ranges may change.
            write(ranks, place, cast(ranking.code_of(key), least.dtype) ^ least)
            zeros, nans = zeros + (key == 0), nans + (key != 0)


def _exchanged(row: Any, flip: int, upper: int) -> Any:
    """Lanes meet those that differ by the bits `flip`, of which `upper` is the highest."""
    other = shfl_xor_sync(ALL, row, flip)
    return selp(lane & upper != 0, max(row, other), min(row, other))


def _settled(row: Any, size: int) -> Any:
    """Sort each bitonic run of `size` lanes.

    Within a register half of each `min` and `max` is wasted. So the last three exchanges of 32-bit
    ranks are made between the row's halves, by shuffles that are one instruction on x86.
    """
    is_rotated = size >= 8 and row.dtype == np.int32
    for distance in (16, 8, 4, 2, 1):
        if distance < size and not (is_rotated and distance < 8):
            row = _exchanged(row, distance, distance)
    if not is_rotated:
        return row
    swapped = lane & 11 | (lane & 4) << 2 | (lane & 16) >> 2
    interleaved = lane & 12 | (lane & 1) << 4 | (lane & 2) >> 1 | (lane & 16) >> 3
    for sources in swapped, interleaved, interleaved:
        row = _exchanged(shfl_sync(ALL, row, sources), 16, 16)
    return shfl_sync(ALL, shfl_sync(ALL, row, interleaved), swapped)


def _sorted_row(row: Any, length: int) -> Any:
    for half in (1, 2, 4, 8, 16):
        if half < length:
            row = _settled(_exchanged(row, 2 * half - 1, half), half)
    return row


def _merge(ranks: Any, rows: int, half: int) -> None:
    """Merge sorted runs of `half` rows in pairs."""

    def exchange_rows(flip: int, upper: int, lane_flip: int) -> None:
        high = upper
        while high < rows:
            a, b = read(ranks, 32 * (high ^ flip) + lane), read(ranks, 32 * high + lane)
            b = shfl_xor_sync(ALL, b, lane_flip)  # A row is as bitonic backwards.
            write(ranks, 32 * (high ^ flip) + lane, min(a, b))
            write(ranks, 32 * high + lane, max(a, b))
            high = high + 1 | upper

    exchange_rows(2 * half - 1, half, 31)
    distance = half >> 1
    while distance:
        exchange_rows(distance, distance, 0)
        distance >>= 1
    for row in range(rows):
        write(ranks, 32 * row + lane, _settled(read(ranks, 32 * row + lane), 32))
