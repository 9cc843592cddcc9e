"""Segments of an input, which two sequences of offsets mark out, and their reduction."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from treadle.compiler.types import int32
from treadle.compute.access import read, require, write
from treadle.compute.analysis import commutes
from treadle.compute.items import Dtype, cast, zero
from treadle.compute.jobs import Job, job_on
from treadle.compute.mapping import rereadable
from treadle.compute.operands import ENDLESS, DataLike
from treadle.compute.operators import OperatorLike, apply
from treadle.compute.plans import ceil_div, floor_power_of_two
from treadle.compute.reduction import (
    LONGEST_PIECE,
    SHORTEST_PIECE,
    WARPS,
    ReducePlan,
    accumulator,
    fold_block,
    fold_piece,
    with_init,
)
from treadle.compute.replays import replayable
from treadle.compute.styles import Style
from treadle.compute.warps import ALL, lane
from treadle.core.stream import StreamLike
from treadle.lang.bits import ffs
from treadle.lang.indices import blockIdx, grid, threadIdx
from treadle.lang.lanes import ballot_sync, shfl_down_sync

_SHORT = 32
"""One thread folds so many items sooner than a warp can share them out."""
MEDIUM = 1024
"""Up to so many, a CPU spends most of its time on the branches of the general fold."""
_ITEMS_FOR_A_WARP = 1024
_ITEMS_FOR_A_CORE = 1 << 14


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


@replayable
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
    plan, op = SegmentPlan.of(job.style, dtype, source.dtype), job.operator(op, "op")
    usual = limit // max(1, count) if limit < ENDLESS // 2 else _ITEMS_FOR_A_WARP
    if max_segment_size is not None:
        usual = min(usual, job.count(max_segment_size, "max_segment_size") or usual)
    if job.is_cpu:
        share = max(1, _ITEMS_FOR_A_CORE // (usual + _SHORT))
        kernel, blocks = reduce_in_turn, ceil_div(count, share)
    elif usual > LONGEST_PIECE or count < 8 * job.processors:
        kernel, blocks, share = reduce_long_segments, count, 1
    else:
        share = min(32, floor_power_of_two(_ITEMS_FOR_A_WARP // max(1, usual)))
        kernel, blocks = reduce_short_segments, ceil_div(count, WARPS * share)
    segments = rereadable_segments(job, segments, count)
    job.launch(kernel, blocks, plan, source, sink, segments, count, share, op, init)


class SegmentPlan(ReducePlan):
    def __init__(self, style: Style, dtype: Dtype, source: Dtype) -> None:
        super().__init__(style, dtype, source)
        self.threads = style.lanes if style.is_cpu else 32 * WARPS


def _fold_range(plan: ReducePlan, source: Any, start: int, length: int, op: Any) -> Any:
    total = zero(plan.dtype)
    for at in range(0, length, LONGEST_PIECE):
        piece = fold_piece(plan, source, start + at, length - at, op)
        total = apply(op, plan.dtype, total, piece) if at > 0 else piece
    return total


def _fold_alone(plan: ReducePlan, source: Any, start: int, length: int, op: Any, init: Any) -> Any:
    total = cast(init, plan.dtype)
    for at in range(length):
        total = apply(op, plan.dtype, total, cast(read(source, start + at), plan.dtype))
    return total


def _fold_medium(plan: ReducePlan, array: Any, start: int, length: int, op: Any) -> Any:
    """The first lane gets the total of at least 32 items that commute, by one loop."""

    def row(at: int) -> Any:
        return cast(read(array, start + at + lane), plan.dtype)

    total = row(0)
    for at in range(32, length & -32, 32):
        total = apply(op, plan.dtype, total, row(at))
    last = row(length - 32)  # It overlaps the row before, since a masked load is slow.
    if int32(lane) > int32(31 - length % 32):
        total = apply(op, plan.dtype, total, last)
    for half in (16, 8, 4, 2, 1):
        later = shfl_down_sync(ALL, total, half)
        if lane < half:
            total = apply(op, plan.dtype, total, later)
    return total


def reduce_in_turn(
    plan: ReducePlan,
    source: Any,
    sink: Any,
    segments: Segments,
    count: int,
    share: int,
    op: Any,
    init: Any,
) -> None:
    """For a CPU: a block takes `share` segments, the short ones in scalar code."""

    def finish(n: int, total: Any) -> None:
        if lane == 0:
            write(sink, n, apply(op, plan.dtype, cast(init, plan.dtype), total))

    has_medium = not plan.is_serial and isinstance(source, np.ndarray) and commutes(op, plan.dtype)
    for n in range(blockIdx.x * share, min((blockIdx.x + 1) * share, count)):
        start, length = bounds_of(segments, n)
        if length < _SHORT:
            if lane == 0:
                write(sink, n, _fold_alone(plan, source, start, length, op, init))
        elif has_medium and length <= MEDIUM:
            finish(n, _fold_medium(plan, source, start, length, op))
        else:
            finish(n, _fold_range(plan, source, start, length, op))


def reduce_short_segments(
    plan: ReducePlan,
    source: Any,
    sink: Any,
    segments: Segments,
    count: int,
    share: int,
    op: Any,
    init: Any,
) -> None:
    """A warp has `share` segments. A lane folds its own if it is short; all help with the rest."""
    lead = grid(1) // 32 * share
    n = lead + lane
    is_owner = (lane < share) & (n < count)
    start, length = bounds_of(segments, n) if is_owner else (0, 0)
    total = _fold_alone(plan, source, start, length if length < _SHORT else 0, op, init)
    long = ballot_sync(ALL, length >= _SHORT)
    while long:
        owner, long = ffs(long) - 1, long & long - 1
        first, size = bounds_of(segments, lead + owner)
        folded = _fold_range(plan, source, first, size, op)
        if lane == owner:
            total = apply(op, plan.dtype, total, folded)
    if is_owner:
        write(sink, n, total)


def reduce_long_segments(
    plan: ReducePlan,
    source: Any,
    sink: Any,
    segments: Segments,
    count: int,
    share: int,
    op: Any,
    init: Any,
) -> None:
    """A block has one segment."""

    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    def fold(at: int, left: int) -> Any:
        return _fold_range(plan, source, start + at, left, op)

    start, length = bounds_of(segments, blockIdx.x)
    piece = ceil_div(max(length, 1), WARPS * SHORTEST_PIECE) * SHORTEST_PIECE
    total = fold_block(piece, length, plan, combine, fold)
    if threadIdx.x == 0:
        write(sink, blockIdx.x, with_init(plan, init, total, length, combine))
