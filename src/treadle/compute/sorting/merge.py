"""The stable sort by a comparator."""

from __future__ import annotations

from typing import Any

from treadle.compute.items import Dtype
from treadle.compute.jobs import Job, job_on
from treadle.compute.operands import DataLike
from treadle.compute.operators import OperatorLike
from treadle.compute.replays import replayable
from treadle.compute.sorting import few, merge_path, partition, radix
from treadle.compute.sorting.buffers import columns
from treadle.compute.sorting.comparators import rankings_for
from treadle.compute.sorting.ranking import Ranking
from treadle.core.stream import StreamLike

MOST_ALWAYS_MERGED = 512
_LARGEST_RANKED_ITEM = 128
"""In bytes. A GPU's radix sort holds at least 256 items in shared memory."""


@replayable
def merge_sort(
    *,
    d_in_keys: DataLike,
    d_in_values: DataLike | None = None,
    d_out_keys: DataLike,
    d_out_values: DataLike | None = None,
    num_items: int,
    op: OperatorLike,
    stream: StreamLike = None,
) -> None:
    """Sort stably, where `op(a, b)` says that key `a` goes before `b`. It may work in place.

    If `op` only compares one number from each key, as `a.x > b.x` does, NaNs go last. If it is no
    strict weak ordering, the same items come out in some order.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    source, sink, buffers = columns(job, count, d_in_keys, d_out_keys, d_in_values, d_out_values)
    if buffers:
        raise TypeError("d_in_keys must be an array or an iterator, not a DoubleBuffer")
    less = job.operator(op, "op")
    is_long = count > MOST_ALWAYS_MERGED
    rankings = rankings_for(job, less, sink[0].dtype, job.style.is_simd) if is_long else []
    if len(rankings) > 1:
        spare = tuple([job.take(array.dtype, count) for array in sink])
        for ranking in rankings:
            partition.sort_segments(job, ranking, source, sink, count, None, 1, spare)
            source = sink
    elif rankings and (job.is_cpu or _needs_fewer_launches(job, rankings[0], sink, count)):
        radix.sort(job, rankings[0], source, sink, count)
    elif _is_few(job, sink[0].dtype, count):
        plan = few.FewPlan.of(sink[0].dtype, few.MOST_COMPARED)
        job.launch(few.place_compared, 1, plan, source, sink, count, less)
    else:
        merge_path.sort(job, less, source, sink, count)


def _is_few(job: Job, key: Dtype, count: int) -> bool:
    fits = key.itemsize <= few.LARGEST_COMPARED_KEY
    return job.style.is_simd and fits and 0 < count <= few.MOST_COMPARED


def _needs_fewer_launches(job: Job, ranking: Ranking, sink: tuple[Any, ...], count: int) -> bool:
    """A radix sort takes one for each byte of a rank, and merging two for each doubling."""
    fits = sum(array.dtype.itemsize for array in sink) <= _LARGEST_RANKED_ITEM
    return fits and 2 * count > merge_path.plan_for(job, sink).tile << max(1, ranking.bits // 16)
