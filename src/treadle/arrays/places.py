"""Kernels that move items along the middle axis of a *table*.

A table is a view with one axis for all that come before the chosen one, the chosen one, and one
for all that come after, unless that would have length 1. A *place* is a tuple of indices into it.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.layout import reshaped
from treadle.arrays.work import POSITION, alias
from treadle.backends.interface import View
from treadle.compiler.cache import memoized
from treadle.compute.access import read, write
from treadle.compute.jobs import Job
from treadle.compute.plans import Plan, ceil_div
from treadle.core.storage import Storage
from treadle.lang import atomic
from treadle.lang.barriers import syncwarp
from treadle.lang.bits import selp
from treadle.lang.indices import blockIdx, grid, threadIdx

CPU_TILE = 1 << 13
GPU_THREADS = 256
_LEAST_FOR_A_VECTOR = 32
_BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def as_bits(view: View) -> View:
    """Numbers as unsigned integers, so that those of one size share the kernels that move them."""
    return view if view.dtype.names else view.view(_BITS.get(view.itemsize, view.dtype))


def table_shape(before: int, length: int, after: int) -> tuple[int, ...]:
    return (before, length) if after == 1 else (before, length, after)


@memoized(256)
def shape_around(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return table_shape(prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :]))


def as_table(array: Array, full: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """The bits of an array that is broadcast to `full`, in another shape. It may be a copy."""
    view = array._view if array.shape == full else np.broadcast_to(array._view, full, subok=True)
    if (table := reshaped(view, shape)) is None:
        array = alias(array, view).copy()
        table = array._view.reshape(shape)
    return alias(array, as_bits(table))


def gather_rows(job: Job, table: Array, index: Array, out: Array) -> Storage:
    """`out[a, n, z] = table[a, index[n], z]`. The index may also have an item for each place.

    Returns a word that will tell whether an index was out of range.
    """
    strays = job.take_zeros(job.atomic_type(1), 1)
    _launch(job, _gather, out.shape, table, index, out, strays)
    return strays


def scatter_rows(job: Job, table: Array, index: Array, values: Array, may_repeat: bool) -> None:
    """`table[a, index[n], z] = values[a, n, z]`, as if for each n in turn. It checks no index."""
    claims = _claims(job, index, table.shape[1]) if may_repeat and not job.is_cpu else None
    is_in_turn = may_repeat and job.is_cpu
    _launch(job, _scatter, values.shape, table, index, values, claims, is_in_turn=is_in_turn)


def reverse_rows(job: Job, table: Array) -> None:
    before, length, *after = table.shape
    _launch(job, _swap, (before, length // 2, *after), table)


class _Walk(Plan):
    def __init__(self, is_cpu: bool, threads: int) -> None:
        self.is_cpu, self.threads = is_cpu, threads


def _launch(
    job: Job, kernel: Any, shape: tuple[int, ...], *args: Any, is_in_turn: bool = False
) -> None:
    """If `is_in_turn`, a CPU visits the places that differ only in the middle in their order."""
    if not (count := prod(shape)):
        return
    threads = tile = GPU_THREADS
    if job.is_cpu:
        is_wide = shape[-1] >= _LEAST_FOR_A_VECTOR and not (is_in_turn and len(shape) == 2)
        threads, whole = job.style.lanes if is_wide else 1, count // shape[0] if is_in_turn else 1
        tile = ceil_div(CPU_TILE, whole) * whole
    job.launch(kernel, ceil_div(count, tile), _Walk.of(job.is_cpu, threads), shape, tile, *args)


def _each_place(plan: _Walk, shape: Any, tile: int, visit: Callable[[Any], None]) -> None:
    planes, rows, length = ((1,) + shape)[-3:]  # noqa: RUF005
    count, start = planes * rows * length, blockIdx.x * tile if plan.is_cpu else grid(1)
    rest, first = divmod(start, length)
    plane, row = divmod(rest, rows) if len(shape) == 3 else (0, rest)
    if not plan.is_cpu:
        if start < count:
            visit((plane, row, first)[-len(shape) :])
        return
    left = min(tile, count - start)
    while left > 0:
        stop = min(length, first + left)
        for base in range(first, stop, plan.threads):
            if (at := base + threadIdx.x) < stop:
                visit((plane, row, at)[-len(shape) :])
        if plan.threads > 1:
            syncwarp()  # Makes the block one vector.
        left, first = left - (stop - first), 0
        plane, row = (plane + 1, 0) if row + 1 == rows else (plane, row + 1)


def _with_middle(place: Any, middle: int) -> Any:
    return (place[0], middle) + place[2:]  # noqa: RUF005


def from_start(index: int, length: int) -> int:
    return index + length if index < 0 else index


def _gather(
    plan: _Walk, shape: Any, tile: int, table: Any, index: Any, out: Any, strays: Any
) -> None:
    def visit(place: Any) -> None:
        row = from_start(read(index, place[1] if index.ndim == 1 else place), table.shape[1])
        is_inside = np.uint64(row) < np.uint64(table.shape[1])
        write(out, place, read(table, _with_middle(place, selp(is_inside, row, 0))))
        if not is_inside:
            atomic.exch(strays, 0, 1)

    _each_place(plan, shape, tile, visit)


def _scatter(
    plan: _Walk, shape: Any, tile: int, table: Any, index: Any, values: Any, claims: Any
) -> None:
    def visit(place: Any) -> None:
        if claims is None or read(claims[0], read(claims[1], place[1])) == place[1] + 1:
            row = from_start(read(index, place[1]), table.shape[1])
            write(table, _with_middle(place, row), read(values, place))

    _each_place(plan, shape, tile, visit)


def _swap(plan: _Walk, shape: Any, tile: int, table: Any) -> None:
    def visit(place: Any) -> None:
        mirror = _with_middle(place, table.shape[1] - 1 - place[1])
        ours, theirs = read(table, place), read(table, mirror)
        write(table, place, theirs)
        write(table, mirror, ours)

    _each_place(plan, shape, tile, visit)


def _claims(job: Job, index: Array, length: int) -> tuple[Any, Any]:
    """A hash table that has 1 + the last position of each index, and each position's slot in it."""
    bits = index.size.bit_length() + 1
    claims = job.take_zeros(job.atomic_type(index.size), 1 << bits), job.take(POSITION, index.size)
    plan = _Walk.of(False, GPU_THREADS)
    job.launch(_claim, ceil_div(index.size, GPU_THREADS), plan, index, length, bits, *claims)
    return claims


def _claim(plan: _Walk, index: Any, length: int, bits: int, lasts: Any, slots: Any) -> None:
    def row_at(n: int) -> Any:
        return from_start(read(index, n), length)

    if (n := grid(1)) < index.size:
        row = row_at(n)
        slot = int(np.uint64(row) * 0x9E3779B97F4A7C15 >> 64 - bits)
        while (rival := atomic.cas(lasts, slot, 0, n + 1)) and row_at(rival - 1) != row:
            slot = slot + 1 & lasts.size - 1
        if 0 < rival <= n:
            atomic.max(lasts, slot, n + 1)
        write(slots, n, slot)
