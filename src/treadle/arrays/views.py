"""Functions that give the same items under another shape, without copying them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from treadle.arrays.array import Array
from treadle.arrays.interop import as_input, asarray
from treadle.arrays.layout import ShapeLike, integers, reshaped
from treadle.arrays.placement import placed

Axes: TypeAlias = int | Sequence[int]


def as_array(x: Any) -> Array:
    """`asarray`, but quick for an Array."""
    return x if isinstance(x, Array) else asarray(x)


def broadcast_to(x: Any, /, shape: ShapeLike) -> Array:
    """A read-only view that repeats the items along new axes and axes of length 1."""
    array = as_array(x)
    try:
        return array._sibling(np.broadcast_to(array._view, integers("shape", shape), subok=True))
    except ValueError:
        raise ValueError(f"cannot broadcast an array of shape {array.shape} to {shape}") from None


def broadcast_arrays(*arrays: Any) -> list[Array]:
    """The arrays in their common shape. Those that had another become read-only views."""
    stream, sources = placed(arrays)
    operands = [asarray(x, device=stream.device) for x in sources]
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return [x if x.shape == shape else broadcast_to(x, shape) for x in operands]


def expand_dims(x: Any, /, axis: Axes = 0) -> Array:
    """A view with a new axis of length 1 at each of these places in the result."""
    array = as_array(x)
    return array._sibling(np.expand_dims(array._view, axis))


def squeeze(x: Any, /, axis: int | tuple[int, ...] | None = None) -> Array:
    """A view without the given axes, whose length is 1, or without all such axes."""
    array = as_array(x)
    if axis is not None and any(
        array.shape[n] != 1 for n in normalize_axis_tuple(axis, array.ndim)
    ):
        raise ValueError(f"cannot squeeze axis {axis} of shape {array.shape}: its length is not 1")
    return array.squeeze(axis)


def flip(x: Any, /, axis: Axes | None = None) -> Array:
    """A view with the items in reverse order along the given axes, or along all."""
    array = as_array(x)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if n in axes else 1) for n in range(array.ndim))]


def moveaxis(x: Any, source: Axes, destination: Axes, /) -> Array:
    """A view with some axes in new places, and the others in their old order."""
    array = as_array(x)
    return array._sibling(np.moveaxis(array._view, source, destination))


def permute_dims(x: Any, /, axes: Sequence[int]) -> Array:
    """A view whose axis `n` is axis `axes[n]` of `x`."""
    array = as_array(x)
    if len(order := normalize_axis_tuple(axes, array.ndim, "axes")) != array.ndim:
        raise ValueError(f"axes {axes} do not permute an array of shape {array.shape}")
    return array.transpose(order)


def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes swapped."""
    array = as_array(x)
    if array.ndim < 2:
        raise ValueError(f"an array of shape {array.shape} has no matrices to transpose")
    return array._sibling(array._view.mT)


def reshape(x: Any, /, shape: ShapeLike, *, copy: bool | None = None) -> Array:
    """The items in another shape, of which one length may be -1: a view if possible.

    `copy=True` always copies, and `copy=False` raises ValueError where a copy is needed.
    """
    array = as_array(x)
    if not copy and (view := reshaped(array._view, shape)) is not None:
        return array._sibling(view)
    lengths = np.broadcast_to(False, array.shape).reshape(shape).shape  # Or raises.
    if copy is not None and not copy:
        raise ValueError(
            f"copy=False, but shape {array.shape} with strides {array.strides} must be copied "
            f"to become {lengths}"
        )
    return (array if array is x else as_input(x)).copy().reshape(lengths)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view for each position along an axis."""
    array = as_array(x)
    return tuple(moveaxis(array, normalize_axis_index(operator.index(axis), array.ndim), 0))
