"""The radix sorts on a CPU.

All cores partition the items into buckets that fit in a cache, and then each bucket is sorted by
one core. So an item goes through memory twice, however wide its key. A sample sets the buckets'
edges: the span of its ranks is cut into equal *slices*, and each bucket gets some adjacent ones.
"""

from __future__ import annotations

from collections.abc import Callable
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from treadle.compute.access import prefetch, read, shared_items, write
from treadle.compute.items import cast, each, tuple_dtype, zero
from treadle.compute.jobs import Job
from treadle.compute.mapping import copy
from treadle.compute.operands import Iterator
from treadle.compute.overlap import collides
from treadle.compute.plans import ceil_div, floor_power_of_two
from treadle.compute.segments import Segments, bounds_of
from treadle.compute.sorting.digits import (
    CACHE_LINE,
    OFFSET,
    DigitPlan,
    bit_length,
    each_digit,
    each_row,
    extremes,
    gap_in,
    running_count,
    scatter,
    shifted,
    tally,
)
from treadle.compute.sorting.network import is_networked, sort_lines, sort_short_lines
from treadle.compute.sorting.ranges import sort_ranges
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.warps import ALL, lane
from treadle.lang.barriers import syncwarp
from treadle.lang.indices import blockIdx
from treadle.lang.lanes import shfl_sync

LEAST_PARTITIONED = 1 << 15
MAX_BUCKETS = 1024
NETWORKED_BUCKET = 512
"""The sorting network is quickest for buckets of from this many items to twice as many."""
SLICES_FOR_A_BUCKET = 16
SAMPLES_FOR_A_BUCKET = 4
BLOCKS_FOR_A_CORE = 8
LONG = 1 << 32
"""From this count on, positions take 64 bits."""
_WORD, _BUCKET = np.dtype(np.uint64), np.dtype(np.uint16)
_SURVEY = tuple_dtype([OFFSET, OFFSET, tuple_dtype([_WORD] * 4), OFFSET])


class Partition(NamedTuple):
    """Each array has a part for each segment."""

    buckets: int
    chunks: int
    surveys: Any
    """A segment's start and length, and the `span` and `shift` of `_slice`."""
    homes: Any
    """Each slice's bucket."""
    counts: Any
    """Each chunk's number of items for each bucket."""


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
    if not num_segments:
        return True
    plan = DigitPlan.of(ranking.word, count >= LONG, segments is not None)
    most_blocks, is_in_sink = BLOCKS_FOR_A_CORE * job.processors, False
    if segments is None and try_lines(job, ranking, source, sink, count, 1):
        return True
    if spare is None:
        spare = tuple([job.take(array.dtype, count) for array in sink])
    if isinstance(source[0], Iterator) or isinstance(source[-1], Iterator):
        for items, array in zip(source, spare, strict=True):  # Operators run once, and may fail.
            copy(job, items, array, count)
        source = spare
    if count >= LEAST_PARTITIONED * num_segments and num_segments <= most_blocks:
        is_in_sink = not any(collides(a, count, b, count, False) for a in sink for b in source)
        target = sink if is_in_sink else spare
        args = plan, ranking, source, target, count, segments, num_segments
        source, (segments, num_segments) = target, _partition(job, *args)
    elif segments is None:
        unused = job.take(OFFSET, 0)  # So that one kernel serves small sorts and large.
        segments, num_segments = Segments(unused, unused, count), 0
    blocks, needs_copy = min(num_segments or 1, most_blocks), int(not is_in_sink)
    job.launch(
        sort_ranges, blocks, plan, ranking, source, sink, spare, needs_copy, segments, num_segments
    )
    return True


def try_lines(job: Job, ranking: Ranking, source: Any, sink: Any, length: int, count: int) -> bool:
    """Sort `count` segments of one length, end to end, if the network alone can."""
    plan = DigitPlan.of(ranking.word, False, False)
    fits = is_networked(ranking, sink) and length <= plan.longest_networked
    if not fits or isinstance(source[0], Iterator):
        return False
    blocks = min(count, BLOCKS_FOR_A_CORE * job.processors)
    kernel = sort_short_lines if count > 1 and length <= 16 else sort_lines
    job.launch(kernel, blocks, plan, ranking, source[0], sink[0], length, count)
    return True


def _partition(
    job: Job,
    plan: DigitPlan,
    ranking: Ranking,
    source: Any,
    sink: Any,
    count: int,
    segments: Segments | None,
    num_segments: int,
) -> tuple[Segments, int]:
    """Returns the buckets, and their number."""
    usual = count // num_segments
    # Both many buckets and large buckets are hard on the cache.
    buckets = max(32, min(floor_power_of_two(isqrt(usual) // 5), MAX_BUCKETS))
    if is_networked(ranking, sink) and plan.longest_networked > NETWORKED_BUCKET:
        buckets = max(buckets, min(floor_power_of_two(usual // NETWORKED_BUCKET), MAX_BUCKETS // 2))
    # Neighbouring chunks write to one cache line in each bucket, so each should fill several.
    chunks = max(1, min(usual // (64 * buckets), BLOCKS_FOR_A_CORE * job.processors // 2))
    total = num_segments * buckets
    partition = Partition(
        buckets,
        chunks,
        job.take_zeros(_SURVEY, num_segments),  # A segment that a bad offset cuts off stays empty.
        job.take(_BUCKET, total * SLICES_FOR_A_BUCKET),
        job.take(plan.position, total * chunks),
    )
    edges = Segments(job.take(OFFSET, total), job.take(OFFSET, total), count)
    job.launch(survey_segments, num_segments, plan, ranking, source[0], count, segments, partition)
    job.launch(count_chunks, num_segments * chunks, plan, ranking, source[0], partition)
    job.launch(move_chunks, num_segments * chunks, plan, ranking, source, sink, partition, edges)
    return edges, total


def _slice(plan: DigitPlan, rank: Any, span: Any, shift: int) -> Any:
    """The span's gap gets no slices. A rank there, or outside, counts as one at the edge."""
    low, below, above, high = each(lambda edge: cast(edge, plan.word), span)
    return shifted(min(max(rank, low), below) - low + min(max(rank, above), high) - above, shift)


def survey_segments(
    plan: DigitPlan,
    ranking: Ranking,
    keys: Any,
    count: int,
    segments: Segments | None,
    partition: Partition,
) -> None:
    def sample(n: int) -> Any:
        """One from each stretch, at a place that no pattern in the keys is likely to follow."""
        jitter = (n * n * 0x9E3779B1 >> 16 & 0xFFFF) * stretch >> 16
        return ranking.of(read(keys, start + min(n * stretch + jitter, length - 1)))

    start, length = (0, count) if segments is None else bounds_of(segments, blockIdx.x)
    if length == 0:
        return
    samples = partition.buckets * SAMPLES_FOR_A_BUCKET
    slices = partition.buckets * SLICES_FOR_A_BUCKET
    stretch, homes = max(length // samples, 1), partition.homes[blockIdx.x * slices :]
    ranks = shared_items(MAX_BUCKETS * SAMPLES_FOR_A_BUCKET, plan.word)
    each_row(samples, lambda n: write(ranks, n, sample(n)))
    low, high = extremes(plan, samples, lambda n: read(ranks, n))
    span = low, *gap_in(plan, samples, lambda n: read(ranks, n), low, high), high
    shift = max(bit_length(_slice(plan, high, span, 0)) - bit_length(slices - 1), 0)

    each_row(slices, lambda n: write(homes, n, 0))
    each_digit(
        ranks,
        0,
        samples,
        lambda rank: _slice(plan, rank, span, shift),
        lambda _, hit: tally(homes, hit),
    )
    before, last = np.uint32(0), np.uint32(partition.buckets - 1)
    for base in range(0, slices, 32):
        through = before + running_count(hits := np.uint32(read(homes, base + lane)))
        centre = through - (hits + 1) // 2  # So that a crowded slice has a bucket to itself.
        write(homes, base + lane, min(centre // SAMPLES_FOR_A_BUCKET, last))
        before = shfl_sync(ALL, through, 31)
    if lane == 0:
        write(partition.surveys, blockIdx.x, (start, length, span, shift))


def _walk_chunk(
    plan: DigitPlan,
    ranking: Ranking,
    keys: Any,
    partition: Partition,
    visit: Callable[[int, tuple[Any, ...]], Any],
) -> None:
    """Call `visit(i, buckets)` for runs of the keys in this block's chunk."""
    segment, chunk = divmod(blockIdx.x, partition.chunks)
    start, length, span, shift = read(partition.surveys, segment)
    size, slices = ceil_div(length, partition.chunks), partition.buckets * SLICES_FOR_A_BUCKET
    homes = shared_items(MAX_BUCKETS * SLICES_FOR_A_BUCKET, _BUCKET)
    each_row(slices, lambda n: write(homes, n, read(partition.homes, segment * slices + n)))
    each_digit(
        keys,
        start + chunk * size,
        start + min((chunk + 1) * size, length),
        lambda key: _slice(plan, ranking.of(key), span, shift),
        lambda i, hit: visit(i, each(lambda at: read(homes, at), hit)),
    )


def count_chunks(plan: DigitPlan, ranking: Ranking, keys: Any, partition: Partition) -> None:
    buckets, counts = partition.buckets, shared_items(MAX_BUCKETS, plan.position)
    each_row(buckets, lambda n: write(counts, n, 0))
    _walk_chunk(plan, ranking, keys, partition, lambda _, chosen: tally(counts, chosen))
    each_row(buckets, lambda n: write(partition.counts, blockIdx.x * buckets + n, read(counts, n)))


def move_chunks(
    plan: DigitPlan, ranking: Ranking, source: Any, sink: Any, partition: Partition, edges: Segments
) -> None:
    def move(i: int, chosen: tuple[Any, ...]) -> None:
        scatter(source, i, sink, taken := tally(places, chosen))
        for place in taken:  # No hardware follows so many streams.
            for array in sink:
                prefetch(array, int(place) + max(CACHE_LINE // array.itemsize, 1))

    buckets, chunks = partition.buckets, partition.chunks
    segment, chunk = divmod(blockIdx.x, chunks)
    places, start = shared_items(MAX_BUCKETS, plan.position), read(partition.surveys, segment)[0]
    for base in range(0, buckets, 32):
        bucket, size, earlier = base + lane, zero(plan.position), zero(plan.position)
        for other in range(chunks):
            earlier = size if other == chunk else earlier
            size += read(partition.counts, (segment * chunks + other) * buckets + bucket)
        end = start + running_count(size)
        write(places, bucket, end - size + earlier)
        if chunk == 0:
            write((edges.starts, edges.ends), segment * buckets + bucket, (end - size, end))
        start = shfl_sync(ALL, end, 31)
    syncwarp()
    _walk_chunk(plan, ranking, source[0], partition, move)
