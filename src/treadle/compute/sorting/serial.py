"""How a lone thread sorts: by insertion if the items are few, and else by a digit at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compute.access import read, shared_items, write
from treadle.compute.jobs import Job
from treadle.compute.plans import Plan, ceil_div
from treadle.compute.segments import Segments, bounds_of
from treadle.compute.sorting.buffers import arrays_of
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.sorting.tiles import (
    DIGITS,
    LARGEST_PORTABLE_ITEM,
    digit_of,
    is_vast,
    passes_of,
)
from treadle.lang.indices import blockIdx

TILE = 1 << 15
"""The items for one thread."""
LONGEST_INSERTED = 48


def suits(job: Job, items: Any) -> bool:
    """It also serves a GPU whose shared memory is too small for a row of the items."""
    if job.style.may_wait:
        return False
    return job.is_cpu or sum(column.dtype.itemsize for column in items) > LARGEST_PORTABLE_ITEM


class SerialPlan(Plan):
    threads, tile = 1, TILE

    def __init__(self, vast: bool) -> None:
        self.offset = np.dtype(np.int64 if vast else np.uint32)


def sort_segments(
    job: Job,
    ranking: Ranking,
    source: Any,
    sink: Any,
    count: int,
    segments: Segments | None,
    num_segments: int,
    spare: Any = None,
) -> bool:
    """Without `segments`, all the items are one. The result is always in the sink."""
    spare = spare or tuple([job.take(array.dtype, count) for array in sink])
    source, plan = arrays_of(job, source, spare, count), SerialPlan.of(is_vast(count))
    share = max(1, num_segments * TILE // (count + TILE))
    args = ranking, passes_of(ranking), source, sink, spare, count, segments, num_segments, share
    job.launch(sort_in_turn, ceil_div(num_segments, share), plan, *args)
    return True


def tally(counts: Any, ranking: Ranking, step: int, keys: Any, start: int, length: int) -> None:
    for digit in range(DIGITS):
        write(counts, digit, 0)
    for i in range(start, start + length):
        digit = digit_of(ranking, read(keys, i), step)
        write(counts, digit, read(counts, digit) + 1)


def deal(
    places: Any,
    ranking: Ranking,
    step: int,
    source: Any,
    sink: Any,
    start: int,
    length: int,
    last: int,
) -> None:
    """No item goes past `last`, though keys change once they are counted if segments overlap."""
    for i in range(start, start + length):
        item = read(source, i)
        digit = digit_of(ranking, item[0], step)
        write(places, digit, (place := read(places, digit)) + 1)
        write(sink, min(place, last), item)


def sort_in_turn(
    plan: SerialPlan,
    ranking: Ranking,
    passes: int,
    source: Any,
    sink: Any,
    spare: Any,
    count: int,
    segments: Segments | None,
    num_segments: int,
    share: int,
) -> None:
    """A thread takes `share` segments."""

    def move(step: int, here: Any, there: Any) -> None:
        tally(places, ranking, step, here[0], start, length)
        place = start
        for digit in range(DIGITS):
            size = read(places, digit)
            write(places, digit, place)
            place += size
        deal(places, ranking, step, here, there, start, length, start + length - 1)

    places = shared_items(DIGITS, plan.offset)
    for n in range(blockIdx.x * share, min((blockIdx.x + 1) * share, num_segments)):
        start, length = (0, count) if segments is None else bounds_of(segments, n)
        is_short = length <= LONGEST_INSERTED
        for i in range(start, start + length):
            item, at = read(source, i), i
            rank = ranking.of(item[0])
            while is_short and at > start and rank < ranking.of(read(sink[0], at - 1)):
                write(sink, at, read(sink, at - 1))
                at -= 1
            write(sink, at, item)
        for step in range(0, 0 if is_short else passes, 2):
            move(step, sink, spare)
            move(min(step + 1, passes - 1), spare, sink)  # The last digit once more is a copy.
