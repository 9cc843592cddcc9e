"""Merges an array's axes into three, so that one kernel serves every rank and choice of axes."""

from __future__ import annotations

import operator
from math import prod
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

from treadle.arrays.array import Array
from treadle.arrays.layout import reshaped
from treadle.arrays.methods import Axes
from treadle.arrays.work import alias, evaluate, new
from treadle.compiler.cache import memoized
from treadle.compute.enums import OpKind
from treadle.compute.items import Dtype
from treadle.compute.jobs import Job
from treadle.compute.operators import FUNCTIONS


class Extents(NamedTuple):
    """The shape, in C's order, of items that are combined along the middle axis."""

    outer: int
    length: int
    inner: int


class Grouping(NamedTuple):
    extents: Extents
    order: tuple[int, ...]
    """The array's axes, in the order that gives those extents."""
    axes: tuple[int, ...]
    """Those that make up the middle one."""
    shape: tuple[int, ...]

    def flat(self, job: Job, x: Array) -> Array:
        """The items in that order: a view where one stride can express it, else a copy."""
        if len(self.order) == 1:
            return x
        view = x._view.transpose(self.order)
        if (line := reshaped(view, (-1,))) is not None:
            return alias(x, line)
        copy = new(job, view.shape, x.dtype)
        evaluate(job, FUNCTIONS[OpKind.IDENTITY], copy, x._sibling(view))
        return alias(copy, copy._view.reshape(-1))

    def shaped(self, flat: Array, length: int = 1, keepdims: bool = True) -> Array:
        """The reverse of `flat`, for results that have a length along each of `axes`."""
        rank = len(self.order) if keepdims else len(self.order) - len(self.axes)
        if rank == flat._view.ndim:
            return flat
        shape = [length if axis in self.axes else self.shape[axis] for axis in self.order]
        view = flat._view.reshape(shape).transpose(_inverse(self.order))
        return alias(flat, view if keepdims else view.squeeze(self.axes))


@memoized(256)
def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def grouping(x: Array, axis: Axes, may_reorder: bool = False) -> Grouping:
    """As near to the order of memory as can be. The items along `axis` may have to keep C's."""
    view = x._view
    return _grouping(view.shape, view.strides, axes_of(axis, view.ndim), may_reorder)


@memoized(1024)
def _grouping(
    shape: tuple[int, ...], strides: tuple[int, ...], axes: tuple[int, ...], may_reorder: bool
) -> Grouping:
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    along = [axis for axis in order if axis in axes] if may_reorder else sorted(axes)
    kept = [axis for axis in order if axis not in axes]
    last = max((order.index(axis) for axis in axes if shape[axis] > 1), default=len(shape))
    after = [axis for axis in kept if order.index(axis) > last]
    groups = kept[: len(kept) - len(after)], along, after
    extents = Extents(*(prod(shape[axis] for axis in group) for group in groups))
    return Grouping(extents, tuple(axis for group in groups for axis in group), axes, shape)


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    if (axis := plain_axes(axis)) is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return normalize_axis_tuple(axis, ndim)


def plain_axes(axis: Any) -> Axes:
    """None, an int or a tuple of ints, so that equal values mean the same."""
    if axis is None or type(axis) is int:
        return axis
    return tuple(map(operator.index, axis)) if isinstance(axis, tuple | list) else one_axis(axis)


def one_axis(axis: Any) -> Any:
    """An int, or None."""
    if axis is None or type(axis) is int:
        return axis
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    return operator.index(axis)


def check_kind(dtype: Dtype, kinds: str, name: str) -> None:
    if dtype.kind not in kinds:
        raise TypeError(f"{name} does not take items of {dtype}")
