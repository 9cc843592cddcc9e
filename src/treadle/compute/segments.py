"""Segments of an input, which two sequences of offsets mark out, and their reduction."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from treadle.compute.access import read, require, shared_items, write
from treadle.compute.items import cast, tuple_dtype, zero
from treadle.compute.jobs import Job, job_on
from treadle.compute.mapping import rereadable
from treadle.compute.operands import ENDLESS, DataLike
from treadle.compute.operators import OperatorLike, apply
from treadle.compute.plans import ceil_div, floor_power_of_two
from treadle.compute.reduction import (
    LONGEST_PIECE,
    WARPS,
    ReducePlan,
    accumulator,
    fold_block,
    fold_piece,
    with_init,
)
from treadle.compute.warps import ALL, lane
from treadle.core.stream import StreamLike
from treadle.lang.barriers import syncwarp
from treadle.lang.bits import ffs
from treadle.lang.indices import blockIdx, threadIdx
from treadle.lang.lanes import ballot_sync

_RANGE = tuple_dtype([np.dtype(np.int64)] * 2)
_SHORT = 32
"""One thread folds so many items sooner than a warp can share them out."""
_ITEMS_FOR_A_WARP = 1024


class Segments(NamedTuple):
    starts: Any
    ends: Any
    limit: int
    """How many items there are to mark out."""


def segments_of(job: Job, starts: DataLike, ends: DataLike, count: int, limit: int) -> Segments:
    """From the arguments `start_offsets_in` and `end_offsets_in`."""
    offsets = []
    for name, given in ("start_offsets_in", starts), ("end_offsets_in", ends):
        offsets.append(source := job.source(given, name, count))
        if source.dtype.kind not in "iu":
            raise TypeError(f"{name} must give integers, not {source.dtype}")
    return Segments(offsets[0], offsets[1], limit)


def rereadable_segments(job: Job, segments: Segments, count: int) -> Segments:
    starts, ends, limit = segments
    return Segments(rereadable(job, starts, count), rereadable(job, ends, count), limit)


def bounds_of(segments: Segments, n: int) -> tuple[int, int]:
    """Kernel code: a segment's start and length. One that ends before its start is empty."""
    start, end, limit = read(segments.starts, n), read(segments.ends, n), segments.limit
    message = f"start_offsets_in[{n}] is {start}, outside the {limit} items"
    require((start >= 0) & (start <= limit), IndexError, message)
    message = f"end_offsets_in[{n}] is {end}, outside the {limit} items"
    require((end >= 0) & (end <= limit), IndexError, message)
    return int(start), max(int(end) - int(start), 0)


def segmented_reduce(
    *,
    d_in: DataLike,
    d_out: DataLike,
    num_segments: int,
    start_offsets_in: DataLike,
    end_offsets_in: DataLike,
    op: OperatorLike,
    h_init: Any,
    max_segment_size: int | None = None,
    stream: StreamLike = None,
) -> None:
    """`d_out[i]` is `h_init` and `d_in[start_offsets_in[i] : end_offsets_in[i]]`, combined.

    `max_segment_size` only guides the choice of a schedule.
    """
    job = job_on(stream)
    count = job.count(num_segments, "num_segments")
    source = job.source(d_in, "d_in")
    limit = job.length(source)
    segments = segments_of(job, start_offsets_in, end_offsets_in, count, limit)
    sink = job.sink(d_out, "d_out", count)
    if h_init is None:
        raise ValueError("h_init is needed, as the result of an empty segment")
    init, dtype = accumulator(job, h_init, "h_init", source, sink)
    plan, op = ReducePlan.of(job.is_cpu, dtype, source.dtype), job.operator(op, "op")
    usual = limit // max(1, count) if limit < ENDLESS // 2 else _ITEMS_FOR_A_WARP
    if max_segment_size is not None:
        usual = min(usual, job.count(max_segment_size, "max_segment_size") or usual)
    if not job.is_cpu and (usual > LONGEST_PIECE or count < 8 * job.processors):
        segments = rereadable_segments(job, segments, count)
        job.launch(reduce_long_segments, count, plan, source, sink, segments, op, init)
    else:
        share = min(32, floor_power_of_two(_ITEMS_FOR_A_WARP // max(1, usual)))
        warps = 1 if count < WARPS * share * 8 * job.processors else WARPS
        blocks = ceil_div(count, warps * share)
        args = source, sink, segments, count, share, warps, op, init
        job.launch(reduce_segments, blocks, plan, *args)


def _fold_range(plan: ReducePlan, source: Any, start: int, length: int, op: Any) -> Any:
    total = zero(plan.dtype)
    for at in range(0, length, LONGEST_PIECE):
        piece = fold_piece(plan, source, start + at, length - at, op)
        total = apply(op, plan.dtype, total, piece) if at > 0 else piece
    return total


def reduce_segments(
    plan: ReducePlan,
    source: Any,
    sink: Any,
    segments: Segments,
    count: int,
    share: int,
    warps: int,
    op: Any,
    init: Any,
) -> None:
    """A warp has `share` segments. A lane folds its own if it is short; all help with the rest."""

    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    if (warp := threadIdx.x // 32) >= warps:
        return
    n = (blockIdx.x * warps + warp) * share + lane
    is_owner = (lane < share) & (n < count)
    start, length = bounds_of(segments, n) if is_owner else (0, 0)
    total = cast(init, plan.dtype)
    for at in range(length if length <= _SHORT else 0):
        total = combine(total, cast(read(source, start + at), plan.dtype))
    long = ballot_sync(ALL, length > _SHORT)
    ranges = shared_items(plan.threads, _RANGE)  # Unlike a shuffle, this gives a CPU scalars.
    write(ranges, threadIdx.x, (start, length))
    syncwarp()
    while long:
        owner, long = ffs(long) - 1, long & long - 1
        first, size = read(ranges, 32 * warp + owner)
        folded = _fold_range(plan, source, first, size, op)
        if lane == owner:
            total = combine(total, folded)
    if is_owner:
        write(sink, n, total)


def reduce_long_segments(
    plan: ReducePlan, source: Any, sink: Any, segments: Segments, op: Any, init: Any
) -> None:
    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    start, length = bounds_of(segments, blockIdx.x)
    piece = ceil_div(max(length, 1), WARPS * 512) * 512
    total = fold_block(
        piece,
        length,
        plan,
        combine,
        lambda at, left: _fold_range(plan, source, start + at, left, op),
    )
    if threadIdx.x == 0:
        write(sink, blockIdx.x, with_init(plan, init, total, length, combine))
