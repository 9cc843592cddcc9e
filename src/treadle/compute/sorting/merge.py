"""The stable sort by a comparator."""

from __future__ import annotations

from treadle.compute.jobs import job_on
from treadle.compute.operands import DataLike
from treadle.compute.operators import OperatorLike
from treadle.compute.sorting import merge_path
from treadle.compute.sorting.buffers import columns
from treadle.core.stream import StreamLike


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

    If `op` is no strict weak ordering, the same items come out in some order.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    source, sink, buffers = columns(job, count, d_in_keys, d_out_keys, d_in_values, d_out_values)
    if buffers:
        raise TypeError("d_in_keys must be an array or an iterator, not a DoubleBuffer")
    less = job.operator(op, "op")
    merge_path.sort(job, less, source, sink, count)
