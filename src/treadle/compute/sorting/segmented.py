"""The segmented sort."""

from __future__ import annotations

from typing import Any

from treadle.compiler.interruptions import load
from treadle.compute.enums import SortOrder
from treadle.compute.jobs import Job, job_on
from treadle.compute.operands import DataLike
from treadle.compute.replays import replayable
from treadle.compute.segments import rereadable_segments, segments_of
from treadle.compute.sorting import partition
from treadle.compute.sorting.buffers import columns
from treadle.compute.sorting.ranking import Ranking, ranking_of
from treadle.core.stream import StreamLike


@replayable
def segmented_sort(
    *,
    d_in_keys: DataLike,
    d_out_keys: DataLike | None = None,
    d_in_values: DataLike | None = None,
    d_out_values: DataLike | None = None,
    num_items: int,
    num_segments: int,
    start_offsets_in: DataLike,
    end_offsets_in: DataLike,
    order: SortOrder | str,
    stream: StreamLike = None,
) -> None:
    """Sort each `[start_offsets_in[i] : end_offsets_in[i]]` as `radix_sort` would.

    Items in no segment are not written. Segments that overlap are left with any items.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    num_segments = job.count(num_segments, "num_segments")
    segments = segments_of(job, start_offsets_in, end_offsets_in, num_segments, count)
    data = columns(job, count, d_in_keys, d_out_keys, d_in_values, d_out_values)
    ranking = ranking_of(data.source[0].dtype, order)
    segments = rereadable_segments(job, segments, num_segments)
    if sort(job, ranking, data.source, data.sink, count, segments, num_segments, data.spare):
        data.swap(job)


def sort(job: Job, ranking: Ranking, source: Any, *args: Any) -> bool:
    """The device's `sort_segments`."""
    if job.style.is_simd:
        return partition.sort_segments(job, ranking, source, *args)
    serial = load("treadle.compute.sorting.serial")
    gpu_segments = load("treadle.compute.sorting.gpu_segments")
    sort_segments = (
        serial.sort_segments if serial.suits(job, source) else gpu_segments.sort_segments
    )
    return bool(sort_segments(job, ranking, source, *args))
