"""The items, or positions, that a mask or a predicate keeps. Each call waits for their number."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.work import POSITION, SHORT, alias, evaluate, job_and_array, new
from treadle.compute.access import read, write
from treadle.compute.compaction import CompactPlan, compact, selected
from treadle.compute.items import Dtype
from treadle.compute.jobs import Job
from treadle.compute.plans import Plan, ceil_div
from treadle.compute.styles import Style
from treadle.compute.warps import ALL, lane
from treadle.core.storage import Storage
from treadle.lang import atomic
from treadle.lang.bits import popc
from treadle.lang.indices import grid
from treadle.lang.lanes import ballot_sync

_SHORT_POSITION = np.dtype(np.uint32)
_CPU_PIECE = 1 << 15
_WARPS_FOR_A_PROCESSOR = 64
_NAMES = ("the result",)


def filter(function: Callable[[Any], Any], x: Any, /) -> Array:
    """The items for which `function` is true, in C's order. It is called once for each item."""
    job, x = job_and_array(x)
    test = job.operator(function, "function")
    kept = _packed(job, selected, test, flat(x), x.size, x.dtype, x.dtype)
    return kept if 2 * kept.size >= x.size else kept.copy()  # A view would hold all the memory.


def flatnonzero(x: Any, /) -> Array:
    """The positions of the items that are not zero, counted in C's order."""
    job, x = job_and_array(x)
    return positions_where(job, x)


def nonzero(x: Any, /) -> tuple[Array, ...]:
    """For each axis, the indices of the items that are not zero, in C's order."""
    job, x = job_and_array(x)
    if not x.ndim:
        raise ValueError("nonzero needs an array of at least one axis, not a 0-d one")
    return indices_where(job, x)


def indices_where(job: Job, mask: Array) -> tuple[Array, ...]:
    positions = positions_where(job, mask)
    if mask.ndim == 1:
        return (positions,)
    indices = tuple(new(job, positions.shape, POSITION) for _ in mask.shape)
    for axis, index in enumerate(indices):
        evaluate(job, _along, index, positions, prod(mask.shape[axis + 1 :]), mask.shape[axis])
    return indices


def positions_where(job: Job, mask: Array) -> Array:
    if mask.dtype.names is not None:
        raise TypeError(f"only numbers are zero or not, and these items are {mask.dtype}")
    staged = _SHORT_POSITION if mask.size <= 1 << 32 else POSITION
    return _compress(job, _position, staged, flat(mask), POSITION)


def items_where(job: Job, x: Array, mask: Array) -> Array:
    dtype = x._view.dtype
    return _compress(job, flat(x), dtype, flat(mask), dtype)


def flat(x: Array) -> Array:
    """The items along one axis and adjacent, so that all layouts share a kernel."""
    x = x if x._view.flags.c_contiguous else x.copy()
    return x if x._view.ndim == 1 else alias(x, x._view.reshape(-1))


def fetched(job: Job, word: Storage) -> Any:
    """Wait for the job, and give the number that it left."""
    if job.backend.shares_host_memory and not job.queue.is_capturing:
        job.queue.synchronize()
        return word._view.item()
    host = np.empty(word.shape, word.dtype)
    job.queue.download(host, word._view, wait=True)
    return host.item()


def _compress(job: Job, source: Any, staged: Dtype, mask: Array, dtype: Dtype) -> Array:
    count, kept = mask._view.size, None
    if count > SHORT:  # A quick pass over the mask spares room for all the items.
        launch_pieces(job, _count, mask, number := job.take_zeros(job.atomic_type(count), 1))
        kept = fetched(job, number)
    return _packed(job, _is_marked, mask, source, count, staged, dtype, kept)


def _packed(
    job: Job,
    classify: Any,
    tests: Any,
    source: Any,
    count: int,
    staged: Dtype,
    dtype: Dtype,
    kept: int | None = None,
) -> Array:
    """If it is not known how many are `kept`, the result is a view of room for all."""
    room = count if kept is None else kept
    out, number = new(job, (room,), dtype), job.take(POSITION, 1)
    if job.is_cpu and count <= SHORT:
        job.launch(_pack_in_turn, 1, _InTurn.of(classify), source, out, number, tests)
    else:
        plan = CompactPlan.of(job.style, staged, classify, _NAMES, 1)
        compact(job, plan, source, (out,), (room,), number, count, tests)
    return alias(out, out._view[: fetched(job, number)]) if kept is None else out


class _InTurn(Plan):
    threads = 1

    def __init__(self, classify: Any) -> None:
        self.classify = classify


def _pack_in_turn(plan: _InTurn, source: Any, out: Any, number: Any, tests: Any) -> None:
    kept = 0
    for i in range(out.size):
        write(out, kept, item := read(source, i))  # A store in vain is cheaper than a branch.
        kept += plan.classify(tests, i, item)[0]
    write(number, 0, kept)


class Pieces(Plan):
    """Each warp walks a piece of an array."""

    def __init__(self, style: Style) -> None:
        self.lanes = style.lanes
        self.threads = style.lanes if style.is_cpu else 256


def launch_pieces(job: Job, kernel: Any, items: Array, *args: Any) -> None:
    """Launch `kernel(plan, piece, items, *args)`."""
    plan, piece = Pieces.of(job.style), _CPU_PIECE
    if not job.is_cpu:
        piece = 32 * max(4, ceil_div(items.size, 32 * _WARPS_FOR_A_PROCESSOR * job.processors))
    job.launch(
        kernel, ceil_div(items.size, plan.threads // plan.lanes * piece), plan, piece, items, *args
    )


def _count(plan: Pieces, piece: int, mask: Any, number: Any) -> None:
    start, count = grid(1) // plan.lanes * piece, 0
    for base in range(start, min(start + piece, mask.size), plan.lanes):
        is_set = base + lane < mask.size and bool(read(mask, base + lane))
        count += is_set if plan.lanes == 1 else popc(ballot_sync(ALL, is_set))
    if lane == 0 and count:
        atomic.add(number, 0, count)


def _is_marked(mask: Any, i: int, item: Any) -> tuple[bool, ...]:
    return (bool(read(mask, i)),)


def _position(i: int) -> int:
    return i


def _along(position: int, stride: int, length: int) -> int:
    return position // stride % length
