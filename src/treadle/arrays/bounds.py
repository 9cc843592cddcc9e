"""Checks arrays of indices on the device that holds them."""

from __future__ import annotations

from typing import Any

from treadle.arrays.array import Array
from treadle.arrays.selection import Pieces, fetched, flat, launch_pieces
from treadle.arrays.work import POSITION, evaluate, new
from treadle.compute.access import read
from treadle.compute.jobs import Job
from treadle.compute.warps import lane
from treadle.lang import atomic
from treadle.lang.indices import grid


def checked(job: Job, given: Array, axis: int, length: int) -> Array:
    """The indices as positions, once the device has found them all in range."""
    index = given if given.dtype == POSITION else given.astype(POSITION)
    least = 0 if given.dtype.kind == "u" else -length
    if job.queue.is_capturing:  # No host will be there to look, and later nodes may run regardless.
        if not length:
            raise IndexError(f"every index is out of bounds for axis {axis} with size 0")
        evaluate(
            job, _in_range, safe := new(job, index.shape, POSITION), index, least, length, axis
        )
        evaluate(job, _clamped, safe, index, least, length)
        return safe
    tail = job.take_zeros(job.atomic_type(index.size), 1)
    launch_pieces(job, _find_outside, flat(index), least, length, tail)
    if from_end := fetched(job, tail):
        value = flat(given)[-from_end].item()
        raise IndexError(f"index {value} is out of bounds for axis {axis} with size {length}")
    return index


def _in_range(index: int, least: int, length: int, axis: int) -> int:
    if not least <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return index


def _clamped(index: int, least: int, length: int) -> int:
    return max(least, min(index, length - 1))


def _find_outside(plan: Pieces, piece: int, index: Any, least: int, length: int, tail: Any) -> None:
    """`tail[0]` gets the distance from the first index that is out of range to the end."""
    start = grid(1) // plan.lanes * piece
    for base in range(start, min(start + piece, index.size), plan.lanes):
        if (i := base + lane) < index.size and not least <= read(index, i) < length:
            atomic.max(tail, 0, index.size - i)
            return
