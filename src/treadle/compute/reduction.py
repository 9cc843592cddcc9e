"""Reductions, in one schedule for all devices: a warp folds a piece, and a block its warps' pieces.

Items are combined in adjacent pairs, then pairs of pairs. That tree does not depend on how the work
is cut up, which is all that GPU_TO_GPU takes. An operator that plainly commutes needs no such care.
"""

from __future__ import annotations

from typing import Any

from treadle.compute.access import read, shared_items, write
from treadle.compute.analysis import commutes
from treadle.compute.enums import Determinism
from treadle.compute.items import Dtype, cast, each, zero
from treadle.compute.jobs import Job, job_on
from treadle.compute.operands import DataLike
from treadle.compute.operators import OperatorLike, apply
from treadle.compute.plans import Plan, ceil_div, floor_power_of_two, run_width
from treadle.compute.replays import replayable
from treadle.compute.styles import Style
from treadle.compute.values import check_types, wider
from treadle.compute.warps import Combine, clamped, fold_lanes, fold_run, lane, load_rows, place
from treadle.core.stream import StreamLike
from treadle.lang.barriers import syncthreads
from treadle.lang.indices import blockIdx, gridDim, threadIdx

WARPS = 8
PAIRWISE_WIDTH = 4
LONGEST_PIECE = 32 * 32 * PAIRWISE_WIDTH
"""Each lane keeps the total of one row."""
SHORTEST_PIECE = 512
_GPU_WARPS = 16384
"""So many keep a large GPU's memory busy."""
_STACKED_RUN = 16
_STACK_DEPTH = LONGEST_PIECE.bit_length()


@replayable
def reduce_into(
    *,
    d_in: DataLike,
    d_out: DataLike,
    num_items: int,
    op: OperatorLike,
    h_init: Any = None,
    determinism: Determinism | str = Determinism.RUN_TO_RUN,
    stream: StreamLike = None,
) -> None:
    """`d_out[0] = op(h_init, op(d_in[0], op(d_in[1], ...)))`, for any associative `op`.

    Without `h_init`, no items leave `d_out` as it was.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    source = job.source(d_in, "d_in", count)
    job.forget_sources()
    sink = job.sink(d_out, "d_out", 1)
    if type(determinism) is not Determinism:
        determinism = Determinism(determinism)
    if h_init is None and determinism is Determinism.NOT_GUARANTEED:
        raise ValueError("determinism 'not_guaranteed' needs an h_init")
    init, dtype = accumulator(job, h_init, "h_init", source, sink)
    if count or init is not None:
        plan = ReducePlan.of(job.style, dtype, source.dtype, determinism is not _EVERYWHERE)
        reduce(job, plan, source, sink, count, job.operator(op, "op"), init)


_EVERYWHERE = Determinism.GPU_TO_GPU


def accumulator(job: Job, init: Any, name: str, source: Any, sink: Any) -> tuple[Any, Dtype]:
    """The initial value, if there is one, and the type in which items are combined."""
    given, wanted = source.dtype, sink.dtype
    if init is None:
        dtype, name = given if given is wanted else wider(given, wanted), "d_in"
    else:
        init, dtype = job.value(init, name, given, wanted)
    if not (given is dtype is wanted):
        check_types(given, "d_in", dtype, name)
        check_types(dtype, name, wanted, "d_out")
    return init, dtype


class Rows(Plan):
    """A shape for `load_rows`."""

    def __init__(self, dtype: Dtype, width: int, rows: int) -> None:
        self.dtype, self.width, self.rows = dtype, width, rows
        self.size = 32 * width * rows


class ReducePlan(Plan):
    def __init__(self, style: Style, dtype: Dtype, source: Dtype, may_reorder: bool = True) -> None:
        self.is_cpu, self.is_serial = style.is_cpu, style.is_serial
        self.warps = 1 if style.is_serial else WARPS
        self.threads = style.lanes * self.warps
        self.dtype = dtype
        self.may_reorder = may_reorder
        self.pairwise = Rows(dtype, PAIRWISE_WIDTH, 1)
        width = 1 if style.is_cpu else run_width(source)
        self.unordered = Rows(dtype, width, min(4, 16 // width))


def reduce(
    job: Job, plan: ReducePlan, source: Any, sink: Any, count: int, op: Any, init: Any
) -> None:
    """Each launch leaves a total for each block, which are the items of the next."""
    while True:
        piece = LONGEST_PIECE
        if not job.is_cpu:
            warps = WARPS if count <= WARPS * LONGEST_PIECE else _GPU_WARPS
            piece = max(SHORTEST_PIECE, min(piece, floor_power_of_two(2 * (count - 1) // warps)))
        blocks = ceil_div(count, plan.warps * piece) or 1
        totals = job.take(plan.dtype, blocks)
        job.launch(reduce_tiles, blocks, plan, source, sink, totals, count, piece, op, init)
        if blocks == 1:
            return
        source, count = totals, blocks


def reduce_tiles(
    plan: ReducePlan,
    source: Any,
    sink: Any,
    totals: Any,
    count: int,
    piece: int,
    op: Any,
    init: Any,
) -> None:
    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    start = blockIdx.x * plan.warps * piece
    length = min(count - start, plan.warps * piece)
    peers = plan.warps if length == plan.warps * piece else 1

    def fold(at: int, left: int) -> Any:
        return fold_piece(plan, source, start + at, left, op, at if peers > 1 else 0, peers)

    total = fold_block(piece, length, plan, combine, fold)
    if threadIdx.x == 0:
        if gridDim.x > 1:
            write(totals, blockIdx.x, total)
        else:
            write(sink, 0, with_init(plan, init, total, count, combine))


def with_init(plan: ReducePlan, init: Any, total: Any, count: int, combine: Combine) -> Any:
    if init is None:
        return total
    return combine(cast(init, plan.dtype), total) if count > 0 else cast(init, plan.dtype)


def fold_block(piece: int, length: int, plan: ReducePlan, combine: Combine, fold: Any) -> Any:
    """The first warp gets the total of `fold(offset, length)` over a piece for each warp."""
    if plan.is_serial:
        return fold(0, length) if length > 0 else zero(plan.dtype)
    warp, totals = threadIdx.x // 32, shared_items(WARPS, plan.dtype)
    if (left := min(length - warp * piece, piece)) > 0:
        total = fold(warp * piece, left)
        if lane == 0:
            write(totals, warp, total)
    syncthreads()
    total = zero(plan.dtype)
    if warp == 0:
        present = min(ceil_div(length, piece), WARPS)
        total = fold_lanes(read(totals, lane) if lane < present else total, present, combine)
    return total


def fold_piece(
    plan: ReducePlan, source: Any, start: int, length: int, op: Any, before: int = 0, peers: int = 1
) -> Any:
    """The total of from 1 to LONGEST_PIECE items, for every lane of a warp.

    If it is one of `peers` whole pieces that begin `before` items earlier, they may trade items.
    """

    def combine(a: Any, b: Any) -> Any:
        return apply(op, plan.dtype, a, b)

    length = clamped(length, LONGEST_PIECE)
    if plan.is_serial:
        return _fold_stacked(plan.dtype, source, start, length, combine)
    if plan.may_reorder and commutes(op, plan.dtype):
        return _fold_unordered(plan, source, start, length, combine, before, peers)
    return _fold_pairwise(plan.pairwise, source, start, length, combine)


def _fold_unordered(
    plan: ReducePlan,
    source: Any,
    start: int,
    length: int,
    combine: Combine,
    before: int,
    peers: int,
) -> Any:
    def rows_at(at: int) -> tuple[Any, ...]:
        if not plan.is_cpu:
            runs = load_rows(shape, source, start + at, shape.size)
            return each(lambda run: fold_run(run, shape.width, combine), runs)
        # A core needs several long streams to use its bandwidth, so each row follows its own.
        first = start - before + (before + at) // shape.rows + lane
        apart = peers * whole // shape.rows
        return each(lambda n: cast(read(source, first + n * apart), shape.dtype), range(shape.rows))

    shape = plan.unordered
    total, whole = zero(shape.dtype), length - length % shape.size
    for at in range(0, whole, shape.size):
        batch = fold_run(rows_at(at), shape.rows, combine)
        total = combine(total, batch) if at > 0 else batch
    for at in range(whole, length, 32):
        if at + lane < length:
            item = cast(read(source, start + at + lane), shape.dtype)
            total = combine(total, item) if at > 0 else item
    if length >= 32:  # Then a CPU needs no masks.
        return fold_lanes(total, 32, combine)
    return fold_lanes(total, length, combine)


def _fold_pairwise(shape: Rows, source: Any, start: int, length: int, combine: Combine) -> Any:
    def fold_row(row: int, left: int, kept: Any) -> Any:
        (run,) = load_rows(shape, source, start + row * shape.size, left)
        own = fold_run(run, left - place(shape, 0), combine)
        total = fold_lanes(own, ceil_div(left, shape.width), combine)
        return total if lane == row else kept

    kept, whole = zero(shape.dtype), length // shape.size
    for row in range(whole):
        kept = fold_row(row, shape.size, kept)
    if length % shape.size:
        kept = fold_row(whole, length % shape.size, kept)
    return fold_lanes(kept, ceil_div(length, shape.size), combine)


def _fold_stacked(dtype: Dtype, source: Any, start: int, length: int, combine: Combine) -> Any:
    """The same tree in one thread. Subtrees wait on a stack, and join as a counter's bits carry."""

    def push(depth: int, number: int, first: int, size: int) -> int:
        items = each(lambda n: cast(read(source, first + n), dtype), range(size))
        total = fold_run(items, size, combine)
        while number & 1:
            depth, number = depth - 1, number >> 1
            total = combine(read(stack, depth), total)
        write(stack, depth, total)
        return depth + 1

    stack, depth = shared_items(_STACK_DEPTH, dtype), 0
    runs, rest = divmod(length, _STACKED_RUN)
    for n in range(runs):
        depth = push(depth, n, start + n * _STACKED_RUN, _STACKED_RUN)
    for n in range(rest):
        depth = push(depth, n, start + length - rest + n, 1)
    total = read(stack, depth - 1)
    for level in range(depth - 2, -1, -1):
        total = combine(read(stack, level), total)
    return total
