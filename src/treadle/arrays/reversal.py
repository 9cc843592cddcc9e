"""Reversal in place."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from treadle.arrays.array import Array
from treadle.arrays.layout import reshaped
from treadle.arrays.places import as_bits, reverse_rows, shape_around
from treadle.arrays.work import alias, gather
from treadle.backends.interface import View
from treadle.compute.jobs import Job
from treadle.compute.overlap import overlaps_itself


def reverse(x: Array, /, axis: int | tuple[int, ...] | None = None) -> None:
    """Reverse an Array in place, along some axes or all, with no temporary. `flip` gives a view."""
    _check_in_place(x)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    job, view = gather(x)[0], as_bits(x._view)
    if not x.size:
        return
    if not view.flags.c_contiguous:
        order = sorted(range(x.ndim), key=lambda n: -abs(view.strides[n]))
        view, axes = view.transpose(order), tuple(map(order.index, axes))
    if len(axes) == x.ndim and (line := reshaped(view, (-1,))) is not None:
        view, axes = line, (0,)
    for n in axes:
        _reverse_along(job, x, view, n)


def _check_in_place(x: Array) -> None:
    if not isinstance(x, Array):
        raise TypeError(f"reverse changes an Array in place, and was given {type(x).__name__}")
    if not x._is_writable:
        raise ValueError("the Array is read-only")
    if overlaps_itself(x, x.size):
        raise ValueError(f"the items of the Array overlap, at strides {x.strides}")


def _reverse_along(job: Job, x: Array, view: View, axis: int) -> None:
    if (table := reshaped(view, shape_around(view.shape, axis))) is not None:
        reverse_rows(job, alias(x, table))
        return
    _, shortest = min((length, n) for n, length in enumerate(view.shape) if n != axis)
    for part in np.moveaxis(view, shortest, 0):
        _reverse_along(job, x._sibling(part), part, axis - (shortest < axis))
