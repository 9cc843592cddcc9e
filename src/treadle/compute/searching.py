"""Binary searches. Every thread takes the same number of steps, with no branch."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compute.access import read, write
from treadle.compute.enums import OpKind
from treadle.compute.jobs import Job, job_on
from treadle.compute.operands import DataLike, Iterator
from treadle.compute.operators import OperatorLike
from treadle.compute.plans import Plan, ceil_div
from treadle.compute.replays import replayable
from treadle.compute.sorting.comparators import precedes
from treadle.core.stream import StreamLike
from treadle.lang.bits import selp
from treadle.lang.indices import grid

THREADS = 256
_POSITION = np.dtype(np.uintp)


@replayable
def lower_bound(
    *,
    d_data: DataLike,
    num_items: int,
    d_values: DataLike,
    num_values: int,
    d_out: DataLike,
    comp: OperatorLike | None = None,
    stream: StreamLike = None,
) -> None:
    """For each value, the first place in the sorted `d_data` at which it could be inserted.

    `comp` is the order of `d_data`, by default `<` with NaNs last. `d_out` holds `np.uintp`.
    """
    _search(job_on(stream), False, d_data, num_items, d_values, num_values, d_out, comp)


@replayable
def upper_bound(
    *,
    d_data: DataLike,
    num_items: int,
    d_values: DataLike,
    num_values: int,
    d_out: DataLike,
    comp: OperatorLike | None = None,
    stream: StreamLike = None,
) -> None:
    """Like `lower_bound`, but the last place."""
    _search(job_on(stream), True, d_data, num_items, d_values, num_values, d_out, comp)


def _search(
    job: Job,
    is_upper: bool,
    d_data: DataLike,
    num_items: int,
    d_values: DataLike,
    num_values: int,
    d_out: DataLike,
    comp: OperatorLike | None,
) -> None:
    length, count = job.count(num_items, "num_items"), job.count(num_values, "num_values")
    if isinstance(d_data, Iterator) or isinstance(d_out, Iterator):
        name = "d_data" if isinstance(d_data, Iterator) else "d_out"
        raise ValueError(f"{name} must be an array, not an iterator")
    data, values = job.source(d_data, "d_data", length), job.source(d_values, "d_values", count)
    sink = job.sink(d_out, "d_out", count, ("d_values",))
    if sink.dtype != _POSITION:
        if sink.dtype.kind != "u":
            raise TypeError(f"d_out must hold unsigned integers (np.uintp), not {sink.dtype}")
        raise ValueError(f"d_out must hold pointer-sized integers (np.uintp), not {sink.dtype}")
    less = job.operator(OpKind.LESS if comp is None else comp, "comp")
    plan = SearchPlan.of(is_upper)
    job.launch(bisect, ceil_div(count, plan.threads), plan, data, length, values, count, sink, less)


class SearchPlan(Plan):
    def __init__(self, is_upper: bool) -> None:
        self.threads, self.is_upper = THREADS, is_upper


def bisect(
    plan: SearchPlan, data: Any, length: int, values: Any, count: int, sink: Any, less: Any
) -> None:
    if (i := grid(1)) < count:
        value, first, places = read(values, i), 0, length + 1
        while places > 1:  # The answer is one of so many places from `first` on.
            half = places >> 1
            item = read(data, first + half - 1)
            is_past = (
                not precedes(less, value, item) if plan.is_upper else precedes(less, item, value)
            )
            first, places = selp(is_past, first + half, first), places - half
        write(sink, i, first)
