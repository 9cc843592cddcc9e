"""The radix sorts on a CPU.

All cores partition the items into buckets that fit in a cache, and then each bucket is sorted by
one core. So an item goes through memory twice, however wide its key. A sample sets the buckets'
edges: it cuts the span of its ranks into equal *slices*, and gives each bucket some adjacent ones.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from treadle.compute.access import prefetch, read, shared_items, write
from treadle.compute.items import cast, tuple_dtype, zero
from treadle.compute.jobs import Job
from treadle.compute.mapping import copy
from treadle.compute.operands import Iterator
from treadle.compute.overlap import collides
from treadle.compute.plans import ceil_div, floor_power_of_two
from treadle.compute.segments import Segments, bounds_of
from treadle.compute.sorting.digits import (
    DigitPlan,
    accumulate,
    bit_length,
    bump,
    each_digit,
    each_row,
    extremes,
)
from treadle.compute.sorting.ranges import sort_ranges
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.warps import ALL, lane, scan_lanes
from treadle.lang.barriers import syncwarp
from treadle.lang.indices import blockIdx
from treadle.lang.lanes import shfl_sync

LEAST_PARTITIONED = 1 << 16
BUCKET_ITEMS = 2048
MAX_BUCKETS = 1024
SLICES_FOR_A_BUCKET = 16
SAMPLES_FOR_A_BUCKET = 8
BLOCKS_FOR_A_CORE = 8
LONG = 1 << 32
"""From this count on, positions take 64 bits."""
_OFFSET, _BUCKET = np.dtype(np.int64), np.dtype(np.uint16)
_SURVEY = tuple_dtype([_OFFSET, _OFFSET, np.dtype(np.uint64), _OFFSET])


class Partition(NamedTuple):
    """Each array has a part for each segment."""

    buckets: int
    chunks: int
    surveys: Any
    """A segment's start and length, and the `low` and `shift` that give a rank's slice."""
    homes: Any
    """Each slice's bucket."""
    counts: Any
    """Each chunk's number of items for each bucket."""


def sort(job: Job, ranking: Ranking, source: Any, sink: Any, count: int, spare: Any = None) -> bool:
    return sort_segments(job, ranking, source, sink, count, None, 1, spare)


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
    """Without `segments`, all the items are one."""
    if not num_segments:
        return True
    plan = DigitPlan.of(ranking.word, count >= LONG)
    if spare is None:
        spare = tuple([job.take(array.dtype, count) for array in sink])
    if isinstance(source[0], Iterator) or isinstance(source[-1], Iterator):
        for items, array in zip(source, spare, strict=True):  # Operators run once, and may fail.
            copy(job, items, array, count)
        source = spare
    most_blocks, usual = BLOCKS_FOR_A_CORE * job.processors, count // num_segments
    is_in_sink = False
    if usual >= LEAST_PARTITIONED and num_segments <= most_blocks:
        is_in_sink = not any(
            collides(array, count, items, count, False) for array in sink for items in source
        )
        target = sink if is_in_sink else spare
        segments, num_segments = _partition(
            job, plan, ranking, source, target, count, segments, num_segments
        )
        source = target
    elif segments is None:
        unused = job.take(_OFFSET, 0)
        segments, num_segments = Segments(unused, unused, count), 0
    args = ranking, source, sink, spare, int(is_in_sink), segments, num_segments
    job.launch(sort_ranges, min(num_segments or 1, most_blocks), plan, *args)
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
    buckets = max(32, min(floor_power_of_two(usual * 3 // 2 // BUCKET_ITEMS), MAX_BUCKETS))
    chunks = max(1, min(usual // (64 * buckets), BLOCKS_FOR_A_CORE * job.processors // 2))
    total = num_segments * buckets
    partition = Partition(
        buckets,
        chunks,
        job.take_zeros(_SURVEY, num_segments),  # If an offset is bad, segments stay empty.
        job.take(_BUCKET, total * SLICES_FOR_A_BUCKET),
        job.take(plan.position, total * chunks),
    )
    edges = Segments(job.take(_OFFSET, total), job.take(_OFFSET, total), count)
    job.launch(survey_segments, num_segments, plan, ranking, source[0], count, segments, partition)
    job.launch(count_chunks, num_segments * chunks, plan, ranking, source[0], partition)
    job.launch(move_chunks, num_segments * chunks, plan, ranking, source, sink, partition, edges)
    return edges, total


def _slice(plan: DigitPlan, rank: Any, low: Any, shift: int, buckets: int) -> Any:
    """Ranks beyond those of the sample go to the first slice or the last."""
    least, last = cast(low, plan.word), cast(buckets * SLICES_FOR_A_BUCKET - 1, plan.word)
    return min((max(rank, least) - least) >> (shift & 8 * plan.word.itemsize - 1), last)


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
    buckets = partition.buckets
    samples, slices = buckets * SAMPLES_FOR_A_BUCKET, buckets * SLICES_FOR_A_BUCKET
    stretch, homes, first = max(length // samples, 1), partition.homes, blockIdx.x * slices
    low, high = extremes(plan, samples, sample)
    shift = max(bit_length(high - low) - bit_length(slices - 1), 0)
    each_row(slices, lambda n: write(homes, first + n, 0))
    syncwarp()
    each_digit(
        sample,
        0,
        samples,
        lambda rank: _slice(plan, rank, low, shift, buckets),
        lambda _, at: bump(homes, first + at),
    )
    before = np.uint32(0)
    for base in range(first, first + slices, 32):
        hits = np.uint32(read(homes, base + lane))
        through = before + scan_lanes(hits, True, lambda a, b: a + b)
        middle = through - (hits + 1) // 2  # So that a full slice has a bucket to itself.
        write(homes, base + lane, min(middle // SAMPLES_FOR_A_BUCKET, np.uint32(buckets - 1)))
        before = shfl_sync(ALL, through, 31)
    if lane == 0:
        write(partition.surveys, blockIdx.x, (start, length, low, shift))


def _each_bucket(
    plan: DigitPlan, ranking: Ranking, keys: Any, partition: Partition, visit: Any
) -> None:
    """Call `visit(i, bucket)` for the items of this block's chunk."""
    segment, chunk = divmod(blockIdx.x, partition.chunks)
    start, length, low, shift = read(partition.surveys, segment)
    size = ceil_div(length, partition.chunks)
    homes = partition.homes[segment * partition.buckets * SLICES_FOR_A_BUCKET :]
    each_digit(
        keys,
        start + chunk * size,
        start + min((chunk + 1) * size, length),
        lambda key: _slice(plan, ranking.of(key), low, shift, partition.buckets),
        lambda i, at: visit(i, read(homes, at)),
    )


def count_chunks(plan: DigitPlan, ranking: Ranking, keys: Any, partition: Partition) -> None:
    buckets, counts = partition.buckets, shared_items(MAX_BUCKETS, plan.position)
    each_row(buckets, lambda n: write(counts, n, 0))
    syncwarp()
    _each_bucket(plan, ranking, keys, partition, lambda i, bucket: bump(counts, bucket))
    each_row(buckets, lambda n: write(partition.counts, blockIdx.x * buckets + n, read(counts, n)))


def move_chunks(
    plan: DigitPlan, ranking: Ranking, source: Any, sink: Any, partition: Partition, edges: Segments
) -> None:
    def move(i: int, bucket: Any) -> None:
        place = int(bump(places, bucket))
        write(sink, place, read(source, i))
        for array in sink:
            prefetch(array, place + max(64 // array.itemsize, 1))

    buckets, chunks, places = (
        partition.buckets,
        partition.chunks,
        shared_items(MAX_BUCKETS, plan.position),
    )
    segment, chunk = divmod(blockIdx.x, chunks)
    start = read(partition.surveys, segment)[0]
    for base in range(0, buckets, 32):
        bucket, size, earlier = base + lane, zero(plan.position), zero(plan.position)
        for other in range(chunks):
            earlier = size if other == chunk else earlier
            size += read(partition.counts, (segment * chunks + other) * buckets + bucket)
        end = start + scan_lanes(size, True, lambda a, b: a + b)
        write(places, bucket, end - size + earlier)
        if chunk == 0:
            write((edges.starts, edges.ends), segment * buckets + bucket, (end - size, end))
        start = shfl_sync(ALL, end, 31)
    syncwarp()
    _each_bucket(plan, ranking, source[0], partition, move)
