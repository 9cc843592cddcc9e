"""The transforms, and the copies that other algorithms make with them."""

from __future__ import annotations

from typing import Any

from treadle.compute.access import outgrows_cache, read, read_run, stream, write, write_run
from treadle.compute.enums import OpKind
from treadle.compute.items import Dtype, each
from treadle.compute.jobs import Job, job_on
from treadle.compute.operands import DataLike
from treadle.compute.operators import FUNCTIONS, OperatorLike, apply
from treadle.compute.plans import Plan, ceil_div, run_width
from treadle.compute.replays import replayable
from treadle.core.stream import StreamLike
from treadle.lang.indices import blockIdx, grid, threadIdx


@replayable
def unary_transform(
    *, d_in: DataLike, d_out: DataLike, op: OperatorLike, num_items: int, stream: StreamLike = None
) -> None:
    """`d_out[i] = op(d_in[i])`. It may work in place."""
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    source = job.source(d_in, "d_in", count)
    sink = job.sink(d_out, "d_out", count, ("d_in",))
    transform(job, (source,), sink, count, job.operator(op, "op"))


@replayable
def binary_transform(
    *,
    d_in1: DataLike,
    d_in2: DataLike,
    d_out: DataLike,
    op: OperatorLike,
    num_items: int,
    stream: StreamLike = None,
) -> None:
    """`d_out[i] = op(d_in1[i], d_in2[i])`. It may work in place."""
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    sources = job.source(d_in1, "d_in1", count), job.source(d_in2, "d_in2", count)
    sink = job.sink(d_out, "d_out", count, ("d_in1", "d_in2"))
    transform(job, sources, sink, count, job.operator(op, "op"))


def transform(job: Job, sources: tuple[Any, ...], sink: Any, count: int, op: Any) -> None:
    plan = MapPlan.of(job.is_cpu, sources[0].dtype, sink.dtype)
    job.launch(transform_items, ceil_div(count, plan.tile), plan, sources, sink, count, op)


def copy(job: Job, source: Any, sink: Any, count: int) -> None:
    transform(job, (source,), sink, count, FUNCTIONS[OpKind.IDENTITY])


def rereadable(job: Job, source: Any, count: int) -> Any:
    """The source, or a copy if its operators could tell that an item is read more than once."""
    if not getattr(source, "_has_effects", False):
        return source
    copy(job, source, saved := job.take(source.dtype, count), count)
    return saved


class MapPlan(Plan):
    def __init__(self, is_cpu: bool, source: Dtype, sink: Dtype | None) -> None:
        self.is_cpu = is_cpu
        self.threads = 256 if is_cpu else 128
        self.width = (
            1
            if is_cpu
            else min(8, max(run_width(source), run_width(source if sink is None else sink)))
        )
        self.rows = 1 if is_cpu or self.width == 8 else 2
        self.tile = self.threads * self.width * self.rows


def transform_items(plan: MapPlan, sources: Any, sink: Any, count: int, op: Any) -> None:
    def result(items: tuple[Any, ...]) -> Any:
        return apply(op, sink.dtype, *items)

    def place(row: int) -> int:
        return start + (row * plan.threads + threadIdx.x) * plan.width

    start = blockIdx.x * plan.tile
    if plan.is_cpu:
        if (i := grid(1)) < count:
            stream(sink, i, result(read(sources, i)), outgrows_cache(count, sink))
    elif start + plan.tile <= count:
        runs = each(lambda row: read_run(sources, place(row), plan.width), range(plan.rows))
        for row in tuple(range(plan.rows)):
            write_run(sink, place(row), each(result, runs[row]))
    else:
        for i in range(start + threadIdx.x, count, plan.threads):
            write(sink, i, result(read(sources, i)))
