"""The search for the first item that passes a test, which stops soon after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.grouping import grouping, job_and_array, only
from treadle.arrays.work import new
from treadle.compute.access import fetch_add, read, read_hinted, read_run, write
from treadle.compute.items import Dtype, each
from treadle.compute.jobs import Job
from treadle.compute.operands import ENDLESS
from treadle.compute.operators import holds
from treadle.compute.plans import Plan, ceil_div, run_width
from treadle.compute.warps import ALL, fold_lanes, lane
from treadle.lang import atomic
from treadle.lang.barriers import threadfence
from treadle.lang.indices import gridDim
from treadle.lang.lanes import any_sync, shfl_sync

__all__ = ["find_first"]

_INDEX = np.dtype(np.int64)
_TICKETS, _LEAD, _DONE = range(3)
"""The words that warps share: the chunks handed out, the items from the best match to the end, and
the warps that have ended."""


def find_first(predicate: Callable[[Any], Any], x: Any, /) -> Array:
    """The index of the first item for which `predicate` is true, or -1, as a 0-d int64 Array.

    Items count in C's order. The predicate runs once on each item up to that one, in any order, and
    at most once on each later item. The search stops soon after a match.
    """
    job, array = job_and_array(x)
    items, result = grouping(array, None).flat(job, array), new(job, (1,), _INDEX)
    find(job, job.operator(predicate, "predicate"), items, result, _index)
    return only(result)


def _index(index: int) -> int:
    return index


class FindPlan(Plan):
    threads = 32

    def __init__(self, is_cpu: bool, dtype: Dtype) -> None:
        self.width = 1 if is_cpu else min(8, run_width(dtype))
        self.rows = 4 if is_cpu else 16 // self.width
        self.batch = 32 * self.width * self.rows
        self.chunk = 1 << 15 if is_cpu else 1 << 12


def find(job: Job, test: Any, source: Array, sink: Array, finish: Any) -> None:
    """`sink[0] = finish(index)`, for the index of the first item that passes, or -1."""
    plan, count = FindPlan.of(job.is_cpu, source.dtype), source.size
    warps = min(ceil_div(count, plan.chunk) or 1, job.processors * (1 if job.is_cpu else 32))
    shared = job.take_zeros(_INDEX, 3) if warps > 1 else job.take(_INDEX, 3)
    job.operators += id(finish.__code__)
    job.launch(find_in_chunks, warps, plan, source, sink, shared, count, test, finish)


def find_in_chunks(
    plan: FindPlan, source: Any, sink: Any, shared: Any, count: int, test: Any, finish: Any
) -> None:
    """Warps take chunks in order, until a match lies before the next. The last to end reports."""
    is_alone, start, found = gridDim.x == 1, 0, ENDLESS
    while found == ENDLESS:
        if not is_alone:
            start = ENDLESS  # What the others see if the test has failed in lane 0.
            if lane == 0:
                start = fetch_add(shared, _TICKETS, 1) * plan.chunk
                start = start if start < count - read_hinted(shared, _LEAD, "cv") else ENDLESS
            start = shfl_sync(ALL, start, 0)
        if start >= count:
            break
        found = _first_match(plan, source, start, min(start + plan.chunk, count), test)
        start += plan.chunk
    if lane == 0:
        lead = max(count - found, 0)
        if not is_alone:
            atomic.max(shared, _LEAD, lead)
            threadfence()
            if fetch_add(shared, _DONE, 1) < gridDim.x - 1:
                return
            threadfence()
            lead = fetch_add(shared, _LEAD, 0)
        write(sink, 0, finish(count - lead if lead else -1))


def _first_match(plan: FindPlan, source: Any, start: int, stop: int, test: Any) -> Any:
    def offset(n: int) -> Any:
        return (n // plan.width * 32 + lane) * plan.width + n % plan.width

    whole, found = stop - (stop - start) % plan.batch, ENDLESS
    for at in range(start, whole, plan.batch):
        passes: Any = ()
        for row in tuple(range(plan.rows)):
            run = read_run(source, at + offset(row * plan.width), plan.width)
            passes += each(lambda item: holds(test, item), run)
        if any_sync(ALL, any(passes)):
            for n in tuple(reversed(range(len(passes)))):
                found = at + offset(n) if passes[n] else found
            break
    else:
        for at in range(whole, stop, 32):
            if at + lane < stop and holds(test, read(source, at + lane)):
                found = min(found, at + lane)
    return fold_lanes(found, 32, min) if any_sync(ALL, found < ENDLESS) else ENDLESS
