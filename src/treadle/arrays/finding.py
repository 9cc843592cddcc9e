"""The search for the first item that passes a test, which stops soon after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.arrays.array import Array
from treadle.arrays.grouping import grouping
from treadle.arrays.work import POSITION, job_and_array, new
from treadle.compute.access import fetch_add, read, read_hinted, read_run, shared_items, write
from treadle.compute.items import Dtype, each
from treadle.compute.jobs import Job
from treadle.compute.operands import ENDLESS
from treadle.compute.operators import holds
from treadle.compute.plans import Plan, ceil_div, run_width
from treadle.compute.styles import Style
from treadle.compute.warps import ALL, clamped, lane, place
from treadle.lang import atomic
from treadle.lang.barriers import syncwarp, threadfence
from treadle.lang.bits import ffs
from treadle.lang.indices import gridDim
from treadle.lang.lanes import any_sync, ballot_sync

__all__ = ["find_first"]

_TICKETS, _LEAD, _DONE = range(3)
"""The words that warps share: the chunks handed out, the items from the best match to the end, and
the warps that have ended."""


def find_first(predicate: Callable[[Any], Any], x: Any, /) -> Array:
    """The index of the first item for which `predicate` is true, or -1, as a 0-d int64 Array.

    Items count in C's order. The predicate runs once on each item up to that one, in any order, and
    at most once on each later item. The search stops soon after a match.
    """
    job, array = job_and_array(x)
    items, result = grouping(array, None).flat(job, array), new(job, (), POSITION)
    find(job, job.operator(predicate, "predicate"), items, result, _index)
    return result


def _index(index: int) -> int:
    return index


class FindPlan(Plan):
    def __init__(self, style: Style, dtype: Dtype) -> None:
        self.threads, self.may_wait, is_cpu = style.lanes, style.may_wait, style.is_cpu
        self.width = 1 if is_cpu else min(8, run_width(dtype))
        self.rows = 8 if is_cpu else 16 // self.width
        self.batch = 32 * self.width * self.rows
        self.chunk = 1 << 15 if is_cpu else 1 << 12


def find(job: Job, test: Any, source: Array, sink: Array, finish: Any) -> None:
    """`sink[0] = finish(index)`, for the index of the first item that passes, or -1."""
    plan, count = FindPlan.of(job.style, source.dtype), source.size
    warps = min(ceil_div(count, plan.chunk) or 1, job.processors * (1 if job.is_cpu else 32))
    shared = (job.take_zeros if warps > 1 else job.take)(job.atomic_type(count), 3)
    job.operators += id(finish.__code__)
    job.launch(find_in_chunks, warps, plan, source, sink, shared, count, test, finish)


def find_in_chunks(
    plan: FindPlan, source: Any, sink: Any, shared: Any, count: int, test: Any, finish: Any
) -> None:
    """Warps take chunks in order, until a match lies before the next. The last to end reports."""
    is_alone, start, found = gridDim.x == 1, 0, ENDLESS
    ticket = shared_items(
        1, POSITION
    )  # Unlike a shuffle's result, it is plainly one for all lanes.
    while found == ENDLESS:
        if not is_alone:
            if plan.threads > 1 and ballot_sync(ALL, True) != ALL:  # The test failed in some lane.
                return
            if lane == 0:
                own = int(fetch_add(shared, _TICKETS, 1)) * plan.chunk
                write(ticket, 0, own if own < count - _lead(plan, shared) else count)
            _meet(plan)
            start = read(ticket, 0)
            _meet(plan)
        if start >= count:
            break
        found = _first_match(plan, source, start, clamped(count - start, plan.chunk), test)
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


def _meet(plan: FindPlan) -> None:
    if plan.threads > 1:
        syncwarp()


def _lead(plan: FindPlan, shared: Any) -> Any:
    """Where blocks may not wait, only an atomic is sure to see what another has written."""
    return read_hinted(shared, _LEAD, "cv") if plan.may_wait else fetch_add(shared, _LEAD, 0)


def _first_match(plan: FindPlan, source: Any, start: int, length: int, test: Any) -> Any:
    """Its index, or ENDLESS."""
    if plan.threads == 1:
        for at in range(start, start + length):
            if holds(test, read(source, at)):
                return at
        return ENDLESS
    whole = length - length % plan.batch
    for at in range(start, start + whole, plan.batch):
        runs: Any = ()
        for row in tuple(range(plan.rows)):
            run = read_run(source, at + place(plan, row), plan.width)
            runs += (each(lambda item: holds(test, item), run),)
        if any_sync(ALL, any(each(any, runs))):
            found = ENDLESS
            for row in tuple(range(plan.rows)):
                for n in tuple(range(plan.width)):
                    if lanes := ballot_sync(ALL, runs[row][n]):
                        found = min(found, at + (32 * row + ffs(lanes) - 1) * plan.width + n)
            return found
    for at in range(start + whole, start + length, 32):
        is_match = at + lane < start + length and holds(test, read(source, at + lane))
        if lanes := ballot_sync(ALL, is_match):
            return at + ffs(lanes) - 1
    return ENDLESS
