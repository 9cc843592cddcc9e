"""The first k items of a sort, without the sort.

Radix selection finds the rank of the kth key: each pass counts the next digit of the ranks that
begin as that one does. Then one compaction keeps the keys before it and the first of its equals,
and only those k are sorted.

For a CPU those passes are slow, so it first cuts the keys into groups. The k groups with the best
keys hold all of the first k, and one quick pass finds each group's best.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle.compiler.frontend.values import Inlined
from treadle.compiler.types import uint32, uint64
from treadle.compute.access import read, read_hinted, write
from treadle.compute.compaction import CompactPlan, compact
from treadle.compute.counting import CountPlan, Split, count_piece, each_of, planned
from treadle.compute.enums import SortOrder
from treadle.compute.items import cast, tuple_dtype
from treadle.compute.jobs import Job, job_on
from treadle.compute.mapping import copy, rereadable
from treadle.compute.operands import ENDLESS, DataLike
from treadle.compute.plans import Plan, ceil_div, floor_power_of_two
from treadle.compute.replays import replayable
from treadle.compute.sorting import few, radix
from treadle.compute.sorting.buffers import output
from treadle.compute.sorting.ranking import Ranking, ranking_of
from treadle.compute.warps import ALL, each_item, fold_lanes, lane, running_sum
from treadle.core.stream import StreamLike
from treadle.lang.barriers import syncthreads
from treadle.lang.bits import popc
from treadle.lang.indices import blockIdx, threadIdx
from treadle.lang.lanes import ballot_sync, shfl_sync

DIGIT_BITS = 11
SORTED_ITEMS = 4096
"""Up to so many, it is quickest to sort them all."""
_SHORTEST_GROUP, _LONGEST_GROUP = 128, 1024

# What the passes have found. Ranks that begin with the prefix are *tied* with the kth.
PREFIX, MASK, BEFORE, IS_SETTLED = range(4)
_FINDINGS = np.dtype(np.uint64)


@replayable
def top_k(
    *,
    d_in_keys: DataLike,
    d_out_keys: DataLike,
    d_in_values: DataLike = None,
    d_out_values: DataLike = None,
    num_items: int,
    k: int,
    order: SortOrder | str = SortOrder.DESCENDING,
    stream: StreamLike = None,
) -> None:
    """The first `k` keys, and their values, that a stable sort in `order` gives. NaNs come last."""
    job = job_on(stream)
    count, k = job.count(num_items, "num_items"), job.count(k, "k")
    if k > count:
        raise ValueError(f"k is {k}, but num_items is only {count}")
    given = {"keys": (d_in_keys, d_out_keys)}
    if d_in_values is not None or d_out_values is not None:
        given["values"] = d_in_values, d_out_values
    source = tuple([job.source(pair[0], f"d_in_{kind}", count) for kind, pair in given.items()])
    ranking = ranking_of(source[0].dtype, order)
    sink = tuple(
        output(job, given[kind][1], kind, k, column, may_be_in_place=False)
        for kind, column in zip(given, source, strict=True)
    )
    if k and count <= few.MOST_RANKED:
        plan = few.FewPlan.of(ranking.word, few.MOST_RANKED)
        job.launch(few.place_ranked, 1, plan, ranking, source, sink, count, k)
    elif k:
        _write_first(job, ranking, source, sink, count, k)


def _write_first(job: Job, ranking: Ranking, source: Any, sink: Any, count: int, k: int) -> None:
    if job.style.is_simd and count > max(SORTED_ITEMS, 4 * k * _SHORTEST_GROUP):
        source, count = _best_groups(job, ranking, source, count, k)
    if count <= max(SORTED_ITEMS, 2 * k):
        whole = tuple([job.take(column.dtype, count) for column in source])
        radix.sort(job, ranking, source, whole, count)
        for column, target in zip(whole, sink, strict=True):
            copy(job, column, target, k)
        return
    source = rereadable(job, source[0], count), *source[1:]
    found = _select(job, ranking, source[0], count, k)
    dtype = tuple_dtype(column.dtype for column in source)
    plan = CompactPlan.of(job.style, dtype, _before_or_tied, ("k", "k"), 0)
    sinks = sink, _Ties(sink, found, k)
    compact(job, plan, source, sinks, (k, ENDLESS), None, count, (ranking, found))
    radix.sort(job, ranking, sink, sink, k)


def _select(job: Job, ranking: Ranking, keys: Any, count: int, k: int) -> Any:
    """Find how the kth key's rank begins."""
    passes = ceil_div(ranking.bits, DIGIT_BITS)
    digit_bits = ceil_div(ranking.bits, passes)
    plan, blocks, split = planned(job, keys.dtype, count, 1 << digit_bits)
    totals = job.take_zeros(job.atomic_type(count), split.bins + 1)
    found = job.take_zeros(_FINDINGS, 4)
    for done in range(1, passes + 1):
        shift = max(0, ranking.bits - done * digit_bits)
        job.launch(choose_digit, blocks, plan, ranking, keys, split, shift, k, totals, found)
        if not plan.may_wait:
            job.launch(choose_alone, 1, LonePlan.of(), split.bins, shift, k, totals, found)
    return found


def choose_digit(
    plan: CountPlan,
    ranking: Ranking,
    keys: Any,
    split: Split,
    shift: int,
    k: int,
    totals: Any,
    found: Any,
) -> None:
    """Count one digit of the tied ranks. The last block to finish adds it to the prefix."""

    def digit_of(key: Any) -> Any:
        rank = ranking.of(key)
        digit = uint32(rank >> (shift & 8 * word.itemsize - 1)) & uint32(split.bins - 1)
        return digit if rank & mask == prefix else uint32(split.bins)

    def total(digit: int) -> int:
        return read_hinted(totals, digit, "cg")  # type: ignore[no-any-return]

    if read(found, IS_SETTLED):
        return
    word = ranking.word
    prefix, mask = cast(read(found, PREFIX), word), cast(read(found, MASK), word)
    before = int(read(found, BEFORE))
    if not count_piece(plan, keys, split, digit_of, totals, mask != 0):
        return
    if threadIdx.x < 32:
        # Each lane adds up a group of digits, and then the lanes share out the kth key's group.
        digit, size, tied = 0, split.bins, 0
        while size > 1:
            groups = min(size, 32)
            size //= groups
            own = 0
            for n in range(size if lane < groups else 0):
                own += total(digit + lane * size + n)
            through = before + running_sum(own)
            group = min(popc(ballot_sync(ALL, through < k)), groups - 1)
            digit += group * size
            before, tied = shfl_sync(ALL, (through - own, own), group)
        if lane == 0:
            write(found, PREFIX, prefix | cast(digit << shift, word))
            write(found, MASK, mask | cast(split.bins - 1 << shift, word))
            write(found, BEFORE, before)
            write(found, IS_SETTLED, before + tied == k)
    syncthreads()
    each_of(plan, split.bins + 1, lambda n: write(totals, n, 0))


class LonePlan(Plan):
    threads = 1


def choose_alone(plan: LonePlan, bins: int, shift: int, k: int, totals: Any, found: Any) -> None:
    """The last block's part of `choose_digit`, where no block can tell that it is the last."""
    if read(found, IS_SETTLED):
        return
    before = int(read(found, BEFORE))
    for digit in range(bins):
        through = before + read(totals, digit)
        write(totals, digit, 0)
        if before < k <= through:
            write(found, PREFIX, read(found, PREFIX) | uint64(digit) << shift)
            write(found, MASK, read(found, MASK) | uint64(bins - 1) << shift)
            write(found, BEFORE, before)
            write(found, IS_SETTLED, through == k)
        before = through


def _compared(rank: Any, found: Any) -> tuple[bool, bool]:
    """Whether a rank is before the kth, and whether it is tied with it."""
    start, prefix = (
        rank & cast(read(found, MASK), rank.dtype),
        cast(read(found, PREFIX), rank.dtype),
    )
    return start < prefix, start == prefix


def _before_or_tied(tests: Any, i: int, item: Any) -> tuple[bool, ...]:
    ranking, found = tests
    return _compared(ranking.of(item[0]), found)


class _Ties(Inlined):
    """A sink for the tied items: as many as there is room for go after the others."""

    def __init__(self, sink: Any, found: Any, k: int) -> None:
        self._sink, self._found, self._k = sink, found, k

    def _write(self, i: int, item: Any) -> None:
        if (place := int(read(self._found, BEFORE)) + i) < self._k:
            write(self._sink, place, item)


def _best_groups(job: Job, ranking: Ranking, source: Any, count: int, k: int) -> tuple[Any, int]:
    """A copy of the k best groups and of the items after the last group, and its length."""
    size = max(_SHORTEST_GROUP, min(floor_power_of_two(math.isqrt(count // k)), _LONGEST_GROUP))
    groups, plan = count // size, GroupPlan.of()
    source = tuple([rereadable(job, column, count) for column in source])
    bests = job.take(ranking.word, groups)
    job.launch(rank_groups, ceil_div(groups, 32), plan, ranking, source[0], bests, groups, size)
    found = _select(job, ranking_of(ranking.word, SortOrder.ASCENDING), bests, groups, k)
    length = k * size + count % size
    kept = tuple([job.take(column.dtype, length) for column in source])
    job.launch(copy_groups, 1, plan, source, kept, bests, found, count, size, k)
    return kept, length


class GroupPlan(Plan):
    threads = 32


def rank_groups(
    plan: GroupPlan, ranking: Ranking, keys: Any, bests: Any, groups: int, size: int
) -> None:
    for group in range(32 * blockIdx.x, min(32 * blockIdx.x + 32, groups)):
        best = ~cast(0, ranking.word)
        for at in range(group * size, (group + 1) * size, 32):
            best = min(best, ranking.of(read(keys, at + lane)))
        best = fold_lanes(best, 32, min)
        if lane == 0:
            write(bests, group, best)


def copy_groups(
    plan: GroupPlan, source: Any, kept: Any, bests: Any, found: Any, count: int, size: int, k: int
) -> None:
    def copy_group(group: int, place: int, length: int) -> None:
        each_item(length, lambda n: write(kept, place * size + n, read(source, group * size + n)))

    groups, used, ties = count // size, 0, k - int(read(found, BEFORE))
    for group in range(groups):
        is_before, is_tied = _compared(read(bests, group), found)
        if (is_before | is_tied & (ties > 0)) & (used < k):
            copy_group(group, used, size)
            used, ties = used + 1, ties - is_tied
    copy_group(groups, k, count % size)
