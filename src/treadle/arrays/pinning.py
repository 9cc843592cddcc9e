"""Pinned host arrays: NumPy arrays that a stream can copy to and from while the host goes on.

Kernels use them in place, so numba.cuda's mapped arrays are the same thing. Managed arrays differ
in that their pages move to the GPU that uses them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.assignment import as_source
from treadle.arrays.creation import layout_like
from treadle.arrays.layout import Layout, Order, ShapeLike
from treadle.backends.interface import BackendDevice, HostArray, View
from treadle.core.current import resolve_stream
from treadle.core.stream import StreamLike
from treadle.errors import UnsupportedError


def pinned_array(
    shape: ShapeLike,
    dtype: Any = np.float64,
    strides: ShapeLike | None = None,
    order: Order | str = "C",
) -> HostArray:
    """An uninitialised NumPy array in pinned memory."""
    return _allocate(Layout.of(shape, dtype, order, strides))


def pinned_array_like(ary: Any) -> HostArray:
    """An uninitialised NumPy array in pinned memory, with the shape, dtype and order of `ary`."""
    return _allocate(layout_like(as_source(ary)))


def mapped_array(
    shape: ShapeLike,
    dtype: Any = np.float64,
    strides: ShapeLike | None = None,
    order: Order | str = "C",
    stream: StreamLike = 0,
    portable: bool = False,
    wc: bool = False,
) -> HostArray:
    """An uninitialised NumPy array that kernels use in place. `portable` and `wc` are hints."""
    return _allocate(Layout.of(shape, dtype, order, strides), stream)


def mapped_array_like(
    ary: Any, stream: StreamLike = 0, portable: bool = False, wc: bool = False
) -> HostArray:
    """A `mapped_array` with the shape, dtype and order of `ary`."""
    return _allocate(layout_like(as_source(ary)), stream)


def managed_array(
    shape: ShapeLike,
    dtype: Any = np.float64,
    strides: ShapeLike | None = None,
    order: Order | str = "C",
    stream: StreamLike = 0,
    attach_global: bool = True,
) -> HostArray:
    """An uninitialised NumPy array that the host and kernels share. `attach_global` is a hint."""
    layout = Layout.of(shape, dtype, order, strides)
    return layout.place(_backend_of(stream).memory.allocate_managed)


@contextmanager
def pinned(*arylist: HostArray) -> Iterator[None]:
    """Pin NumPy arrays for the length of a `with`."""
    with ExitStack() as stack:
        _pin_all(stack, _backend_of(0), arylist)
        yield


@contextmanager
def mapped(*arylist: HostArray, stream: StreamLike = 0) -> Iterator[Any]:
    """Pin NumPy arrays for a `with`, which gives an Array over one, or a list for several."""
    backend = _backend_of(stream)
    with ExitStack() as stack:
        views = [view for view in _pin_all(stack, backend, arylist) if view is not None]
        if len(views) < len(arylist):
            raise UnsupportedError(
                f"{backend.hardware.name} cannot map the host's memory: pass the NumPy array to "
                "the kernel, or use to_device()"
            )
        arrays = [Array(view, backend) for view in views]
        yield arrays[0] if len(arrays) == 1 else arrays


def _backend_of(stream: StreamLike) -> BackendDevice:
    return resolve_stream(stream).device._backend


def _allocate(layout: Layout, stream: StreamLike = 0) -> HostArray:
    return layout.place(_backend_of(stream).memory.allocate_pinned)


def _pin_all(
    stack: ExitStack, backend: BackendDevice, arrays: tuple[HostArray, ...]
) -> list[View | None]:
    for array in arrays:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"only NumPy arrays can be pinned, not {type(array).__name__}")
    return [stack.enter_context(backend.memory.pin(array.view(np.ndarray))) for array in arrays]
