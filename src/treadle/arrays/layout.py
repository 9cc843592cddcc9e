"""Shapes, strides and indices: arithmetic on layouts, which touches no items."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from treadle.backends.interface import View
from treadle.compiler.types import check_dtype
from treadle.core.typing import Choice

ShapeLike: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...] | list[int]


class Order(Choice):
    """Which axis of an array has its items adjacent."""

    C = "C"
    F = "F"


Order.C.__doc__ = "The last axis, as in C."
Order.F.__doc__ = "The first axis, as in Fortran."


class Layout(NamedTuple):
    """Where the items of an array that is yet to be allocated will lie."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]

    @classmethod
    def of(
        cls,
        shape: ShapeLike,
        dtype: Any,
        order: Order | str = "C",
        strides: ShapeLike | None = None,
    ) -> Layout:
        """Check a layout as a user writes it. Without strides, the items are adjacent."""
        lengths, item = integers("shape", shape), np.dtype(dtype)
        check_dtype(item.base)
        check_order(order)
        if min(lengths, default=0) < 0:
            raise ValueError(f"shape {lengths} has a negative length")
        if strides is None:
            axes = range(len(lengths))
            return cls._dense(lengths, item, axes if order == "F" else axes[::-1])
        steps = integers("strides", strides)
        if len(steps) != len(lengths):
            raise ValueError(f"strides {steps} do not match shape {lengths}")
        return cls(lengths, item, steps)

    @classmethod
    def like(cls, view: View, dtype: Any = None) -> Layout:
        """Adjacent items, with the shape of `view` and its axes in the same order in memory."""
        item = view.dtype if dtype is None else dtype
        if view.flags.c_contiguous or 0 in view.strides:
            return cls.of(view.shape, item)
        axes = sorted(range(view.ndim), key=lambda axis: (abs(view.strides[axis]), -axis))
        return cls._dense(view.shape, cls.of((), item).dtype, axes)

    @classmethod
    def _dense(cls, shape: tuple[int, ...], dtype: np.dtype[Any], axes: Sequence[int]) -> Layout:
        """Adjacent items, with `axes` listed from the fastest to the slowest."""
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in axes:
            strides[axis] = step
            step *= shape[axis] or 1
        return cls(shape, dtype, tuple(strides))

    def place(self, allocate: Callable[[int], View]) -> View:
        """Lay the items out in the bytes that `allocate(size)` gives."""
        offset, size = 0, self.dtype.itemsize
        for length, step in zip(self.shape, self.strides, strict=True):
            size += (length - 1) * abs(step)
            offset -= (length - 1) * step if step < 0 else 0
        if 0 in self.shape:
            offset = size = 0
        if size > sys.maxsize // 2:
            raise MemoryError(f"an array of shape {self.shape} would take {size} bytes")
        memory = allocate(size)
        return type(memory)(self.shape, self.dtype, memory, offset, self.strides)


class Axis(NamedTuple):
    length: int
    steps: tuple[int, ...]
    """In bytes, for each operand."""


def merge_axes(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that reach the same items in the same order. The fastest comes first."""
    fewest: list[Axis] = []
    for axis in axes:
        if axis.length == 1:
            continue
        if fewest and axis.steps == tuple(fewest[-1].length * step for step in fewest[-1].steps):
            fewest[-1] = Axis(fewest[-1].length * axis.length, fewest[-1].steps)
        else:
            fewest.append(axis)
    return fewest


def merge_range(views: Sequence[View], first: int, stop: int) -> list[Axis]:
    """`merge_axes` of some adjacent axes, in C's order, along which the views have one shape."""
    return merge_axes(
        Axis(views[0].shape[axis], tuple(view.strides[axis] for view in views))
        for axis in reversed(range(first, stop))
    )


def reshaped(view: View, shape: ShapeLike) -> View | None:
    """The view in another shape, if strides can express that."""
    try:
        return view.reshape(shape, copy=False)
    except ValueError:
        return None


def restrided(view: View, shape: Sequence[int], strides: Sequence[int]) -> View:
    """NumPy's `as_strided`, which by itself fails for some records with gaps."""
    return as_strided(view.view(f"V{view.itemsize}"), shape, strides, subok=True).view(view.dtype)


def check_order(order: Order | str) -> Literal["C", "F"]:
    """An order as NumPy takes it. Anything else is a ValueError."""
    return "C" if order == "C" or Order(order) is Order.C else "F"


def check_broadcast(source: tuple[int, ...], target: tuple[int, ...]) -> None:
    """Raise ValueError unless NumPy would assign an array of one shape to one of the other."""
    padded = (1,) * (len(source) - len(target)) + target
    if any(have not in (1, need) for have, need in zip(source[::-1], padded[::-1], strict=False)):
        raise ValueError(f"cannot assign an array of shape {source} to one of shape {target}")


def is_advanced(key: Any) -> bool:
    """Whether an index has arrays, lists or bools in it, and so gives a copy."""
    return any(map(_picks_items, key)) if isinstance(key, tuple) else _picks_items(key)


def _picks_items(part: Any) -> bool:
    if type(part) is int or type(part) is slice:
        return False
    if isinstance(part, bool | list | tuple | range):
        return True
    return getattr(part, "ndim", 0) > 0 or str(getattr(part, "dtype", "")).endswith("bool")


def gives_item(key: Any, ndim: int) -> bool:
    """Whether a basic index has an integer for each axis, and nothing else."""
    parts = key if isinstance(key, tuple) else (key,)
    return len(parts) == ndim and all(hasattr(part, "__index__") for part in parts)


def has_ellipsis(key: Any) -> bool:
    return any(part is ... for part in key) if isinstance(key, tuple) else key is ...


def view_index(key: Any) -> Any:
    """An index for which NumPy makes a view, and so reads no item."""
    if isinstance(key, str):
        return key
    parts = tuple(map(_axis_index, key if isinstance(key, tuple) else (key,)))
    return parts if ... in parts else (*parts, ...)


def _axis_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    is_scalar = getattr(part, "ndim", 0) == 0
    if is_scalar and hasattr(part, "__index__") and not isinstance(part, bool):
        return operator.index(part)
    raise IndexError(
        "an Array is indexed by integers, slices, None, ..., arrays of integers or bools, or a "
        f"field's name, not by {type(part).__name__}"
    )


def integers(name: str, value: Any) -> tuple[int, ...]:
    if type(value) is int:
        return (value,)
    try:
        is_many = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
        return tuple(map(operator.index, value if is_many else (value,)))
    except TypeError:
        raise TypeError(f"{name} must be an integer or a tuple of them, not {value!r}") from None
