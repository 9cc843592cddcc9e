"""The radix sort."""

from __future__ import annotations

from typing import Any

from treadle.compiler.interruptions import load
from treadle.compute.enums import SortOrder
from treadle.compute.jobs import Job, job_on
from treadle.compute.operands import DataLike
from treadle.compute.replays import replayable
from treadle.compute.sorting import partition
from treadle.compute.sorting.buffers import columns
from treadle.compute.sorting.ranking import Ranking, ranking_of
from treadle.core.stream import StreamLike


@replayable
def radix_sort(
    *,
    d_in_keys: DataLike,
    d_out_keys: DataLike | None,
    d_in_values: DataLike | None = None,
    d_out_values: DataLike | None = None,
    num_items: int,
    order: SortOrder | str,
    begin_bit: int | None = None,
    end_bit: int | None = None,
    stream: StreamLike = None,
) -> None:
    """Sort numbers, and the values beside them. Equal keys keep their order. It may work in place.

    Only the bits from `begin_bit` up to `end_bit` are compared, by default all. If the inputs are
    `DoubleBuffer`s, the outputs are None.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    data = columns(job, count, d_in_keys, d_out_keys, d_in_values, d_out_values)
    ranking = ranking_of(data.source[0].dtype, order, begin_bit, end_bit)
    if sort(job, ranking, data.source, data.sink, count, data.spare):
        data.swap(job)


def sort(
    job: Job,
    ranking: Ranking,
    source: tuple[Any, ...],
    sink: tuple[Any, ...],
    count: int,
    spare: tuple[Any, ...] | None = None,
) -> bool:
    """Sort stably by rank, and tell whether the result is in the sink.

    It always is, unless the source is also given as the spare, and so may be overwritten.
    """
    if job.style.is_simd:
        return partition.sort_segments(job, ranking, source, sink, count, None, 1, spare)
    passes = load("treadle.compute.sorting.passes")
    return bool(passes.sort(job, ranking, source, sink, count, spare))
