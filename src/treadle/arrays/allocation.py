"""The memory of new arrays."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from ctypes import addressof, c_char
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import treadle as td
from treadle.arrays.layout import Layout
from treadle.backends.interface import View
from treadle.backends.memory import address_of
from treadle.compiler.cache import memoized
from treadle.core.device import Device
from treadle.core.stream import StreamLike

if TYPE_CHECKING:
    from treadle.arrays.array import Array

_SMALL_BYTES = 64 << 10
"""Up to here the host's own allocator reuses memory as well as a pool does, and is quicker."""
_empty, _first_byte = np.empty, c_char.from_buffer


def allocate(
    layout: Layout, device: Device, stream: StreamLike = 0, is_zeroed: bool = False
) -> Array:
    """A new array, ready for the next work of `stream`."""
    backend, queue = device._backend, device._queue_for(stream)
    if device._memory_resource is None:
        take = partial(backend.memory.allocate, queue=queue, is_zeroed=is_zeroed)
    else:
        take = partial(_take_from_resource, device, stream, is_zeroed)
    return td.Array(layout.place(take), backend)


@memoized(512)
def maker(
    shape: tuple[int, ...],
    dtype: Any,
    device: Device,
    strides: tuple[int, ...] | None = None,
    is_pooled: bool = False,
) -> Callable[[StreamLike], Array]:
    """A quicker `allocate`, for results. Their items are adjacent, in C's order or by `strides`."""
    layout, backend = Layout.of(shape, dtype, strides=strides), device._backend
    shape, dtype, steps = layout
    size = math.prod(shape) * dtype.itemsize
    if not 0 < size <= sys.maxsize // 2:
        return partial(allocate, layout, device)
    is_small = size <= _SMALL_BYTES and backend.shares_host_memory and not is_pooled
    # Some records have no buffer to take an address from.
    is_small = is_small and dtype.names is None and layout == Layout.of(shape, dtype)
    twin = None

    def make(stream: StreamLike) -> Array:
        nonlocal twin
        if device._memory_resource is not None:
            return allocate(layout, device, stream)
        memory = backend.memory.allocate(size, device._queue_for(stream))
        view = type(memory)(shape, dtype, memory, 0, steps)
        twin = twin or td.Array(view, backend)._twins()
        return twin(view, address_of(view))

    def make_small(stream: StreamLike) -> Array:
        if device._memory_resource is not None:
            return make(stream)
        view: Any = _empty(shape, dtype)
        return small_twin(view, addressof(_first_byte(view)))

    if not is_small:
        return make
    small_twin = td.Array(_empty(shape, dtype), backend)._twins()
    return make_small


def _take_from_resource(device: Device, stream: StreamLike, is_zeroed: bool, size: int) -> View:
    is_early = device._queue_for(stream).is_capturing  # A graph's arrays are made at capture.
    buffer = device.allocate(size or 1, stream=device.default_stream if is_early else stream)
    if not (isinstance(buffer, td.core.Buffer) and buffer.device is device and buffer.size >= size):
        raise ValueError(
            f"{device.memory_resource!r} was asked for {size} bytes on {device._label}, "
            f"and gave {buffer!r}"
        )
    if is_zeroed:
        buffer.fill(0, stream=stream)
    return buffer._view
