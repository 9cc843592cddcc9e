"""New arrays on a device."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from treadle.arrays.allocation import allocate, maker
from treadle.arrays.array import Array
from treadle.arrays.assignment import as_source
from treadle.arrays.layout import Layout, Order, ShapeLike, integers
from treadle.backends.interface import HostArray, View
from treadle.core.current import resolve_stream
from treadle.core.device import Device
from treadle.core.storage import Storage
from treadle.core.stream import StreamLike

DeviceLike: TypeAlias = Device | int | str | None
"""A device, what `Device` takes to name one, or None for the current one."""


def empty(
    shape: ShapeLike, dtype: Any = None, order: Order | str = "C", *, device: DeviceLike = None
) -> Array:
    """An uninitialised array, of float64 unless `dtype` says otherwise."""
    if order == "C":  # From the pool, where every array starts on a cache line.
        return maker(integers("shape", shape), np.dtype(dtype), Device(device), None, True)(None)
    return allocate(Layout.of(shape, dtype, order), Device(device))


def zeros(
    shape: ShapeLike, dtype: Any = None, order: Order | str = "C", *, device: DeviceLike = None
) -> Array:
    """An array of zeros, of float64 unless `dtype` says otherwise."""
    return allocate(Layout.of(shape, dtype, order), Device(device), is_zeroed=True)


def ones(
    shape: ShapeLike, dtype: Any = None, order: Order | str = "C", *, device: DeviceLike = None
) -> Array:
    """An array of ones, of float64 unless `dtype` says otherwise."""
    return _filled(empty(shape, dtype, order, device=device), 1)


def full(
    shape: ShapeLike,
    fill_value: Any,
    dtype: Any = None,
    order: Order | str = "C",
    *,
    device: DeviceLike = None,
) -> Array:
    """An array of `fill_value`, whose type it has unless `dtype` says otherwise."""
    dtype = as_source(fill_value).dtype if dtype is None else dtype
    return _filled(empty(shape, dtype, order, device=device), fill_value)


def empty_like(x: Any, /, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An uninitialised array with the shape, dtype, axis order and device of `x`."""
    source = as_source(x)
    return allocate(layout_like(source, dtype), device_for(source, device))


def zeros_like(x: Any, /, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """Zeros with the shape, dtype, axis order and device of `x`."""
    source = as_source(x)
    return allocate(layout_like(source, dtype), device_for(source, device), is_zeroed=True)


def ones_like(x: Any, /, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """Ones with the shape, dtype, axis order and device of `x`."""
    return full_like(x, 1, dtype, device=device)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An array of `fill_value` with the shape, dtype, axis order and device of `x`."""
    return _filled(empty_like(x, dtype, device=device), fill_value)


def device_array(
    shape: ShapeLike,
    dtype: Any = np.float64,
    strides: ShapeLike | None = None,
    order: Order | str = "C",
    stream: StreamLike = 0,
) -> Array:
    """An uninitialised array on the device of `stream`. Strides are in bytes."""
    return allocate(Layout.of(shape, dtype, order, strides), resolve_stream(stream).device, stream)


def device_array_like(ary: Any, stream: StreamLike = 0) -> Array:
    """A `device_array` with the shape, dtype and axis order of `ary`."""
    return allocate(layout_like(as_source(ary)), resolve_stream(stream).device, stream)


def to_device(
    obj: Any, stream: StreamLike = 0, copy: bool = True, to: Array | None = None
) -> Array:
    """Copy a host array, or what NumPy makes one of, to the device of `stream` or into `to`.

    With `copy=False` the result is only allocated. An `Array` that is already on the device is
    returned as it is.
    """
    if to is None:
        if isinstance(obj, Array) and obj.device is resolve_stream(stream).device:
            return obj
        obj = as_source(obj, queue=resolve_stream(stream)._queue)
        to = device_array_like(obj, stream)
    elif not isinstance(to, Array):
        raise TypeError(f"`to` must be an Array, not {type(to).__name__}")
    if copy:
        to.copy_to_device(obj, stream)
    return to


def layout_like(source: Storage | HostArray, dtype: Any = None) -> Layout:
    """The layout of a new array that resembles `source`."""
    view: View = source._view if isinstance(source, Storage) else source
    return Layout.like(view, dtype)


def device_for(source: Storage | HostArray, device: DeviceLike) -> Device:
    """The device that was asked for, else that of a device array, else the current one."""
    return source.device if device is None and isinstance(source, Storage) else Device(device)


def _filled(array: Array, value: Any) -> Array:
    array[...] = value
    return array
