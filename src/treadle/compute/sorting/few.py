"""Sorts of so few items that it is quickest to count, for each, the others that go before it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from treadle.compiler.types import uint32
from treadle.compute.access import read, shared_items, write
from treadle.compute.items import Dtype
from treadle.compute.plans import Plan
from treadle.compute.sorting.comparators import precedes
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.warps import all_survive, clamped
from treadle.lang import atomic
from treadle.lang.barriers import syncthreads
from treadle.lang.bits import selp
from treadle.lang.indices import threadIdx

MOST_RANKED = 256
MOST_COMPARED = 128
"""A comparator may be costly, and so many take five times the comparisons of a merge."""
LARGEST_COMPARED_KEY = 32
"""In bytes."""


class FewPlan(Plan):
    """A thread for each item."""

    def __init__(self, key: Dtype, threads: int) -> None:
        self.key, self.threads = key, threads


def _place(plan: FewPlan, keys: Any, count: int, less: Callable[[Any, Any], bool]) -> Any:
    """Ties go by position, in which only its own warp has rivals on both sides of a thread."""
    own, place = uint32(threadIdx.x), uint32(0)
    key, count = read(keys, min(threadIdx.x, count - 1)), clamped(count, plan.threads)
    first = threadIdx.x & -32
    for other in range(first):
        place += uint32(not less(key, read(keys, other)))
    for other in range(first, min(first + 32, count)):
        is_earlier, rival = uint32(other) < own, read(keys, other)
        a, b = selp(is_earlier, (key, rival), (rival, key))
        place += uint32((less(a, b) != is_earlier) & (uint32(other) != own))
    for other in range(first + 32, count):
        place += uint32(less(read(keys, other), key))
    return place


def place_ranked(
    plan: FewPlan, ranking: Ranking, source: Any, sink: Any, count: int, k: int
) -> None:
    """Write the first `k`."""
    ranks, own = shared_items(plan.threads, plan.key), threadIdx.x
    if own < count:
        item = read(source, own)
        write(ranks, own, ranking.of(item[0]))
    syncthreads()
    if own & -32 < count:
        place = _place(plan, ranks, count, operator.lt)
        if (own < count) & (place < k):
            write(sink, place, item)


def place_compared(plan: FewPlan, source: Any, sink: Any, count: int, less: Any) -> None:
    keys, own = shared_items(plan.threads, plan.key), threadIdx.x
    claims = shared_items(plan.threads, uint32)
    write(claims, own, 0)
    if own < count:
        item = read(source, own)
        write(keys, own, item[0])
    if not all_survive(plan):
        return
    place, is_alone = uint32(0), True
    if own & -32 < count:
        place = _place(plan, keys, count, lambda a, b: precedes(less, a, b))
    if own < count:
        is_alone = atomic.add(claims, place, 1) == 0
    if not all_survive(plan, is_alone):  # The comparator is no ordering, so order the claims.
        write(claims, own, place)
        if not all_survive(plan):
            return
        place = _place(plan, claims, count, operator.lt) if own & -32 < count else place
    if own < count:
        write(sink, place, item)
