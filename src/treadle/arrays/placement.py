"""Where an operation runs, and where its operands and its results lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from ctypes import addressof, c_char
from typing import Any

import numpy as np

from treadle.arrays.array import Array, allocate, as_source
from treadle.arrays.layout import Layout
from treadle.core.current import current
from treadle.core.device import Device
from treadle.core.storage import Storage
from treadle.core.stream import Stream

SCALARS = int, float, complex, np.number, np.bool_
READY = Array, *SCALARS
SMALL_BYTES = 64 << 10
"""Up to here the host's own allocator reuses memory as well as a pool does, and is quicker."""


def placed(objs: Sequence[Any], stream: Stream | None = None) -> tuple[Stream, Sequence[Any]]:
    """The current stream of the operands' device, and each as an Array there or as a scalar."""
    chosen = stream or current.stream
    backend = chosen._queue.device
    for obj in objs:
        if obj._backend is not backend if type(obj) is Array else not isinstance(obj, SCALARS):
            break
    else:
        return chosen, objs
    sources = [obj if isinstance(obj, READY) else as_source(obj) for obj in objs]
    devices = [source.device for source in sources if isinstance(source, Storage)]
    device, *others = dict.fromkeys([stream.device, *devices] if stream else devices) or [None]
    if device and others:
        raise ValueError(
            f"the arrays are on different devices, {device.filter_string} and "
            f"{others[0].filter_string}; asarray(x, device=...) moves one"
        )
    chosen = device._stream_for(stream) if device else chosen
    return chosen, [_on(chosen, source) for source in sources]


def _on(stream: Stream, source: Any) -> Any:
    backend = stream._queue.device
    if isinstance(source, READY):
        return source
    if isinstance(source, Storage):
        return Array(source._view, backend)
    if backend.shares_host_memory and stream._queue is backend.default_queue:
        return Array(source, backend)  # The work is done before its owner can change it.
    array = allocate(Layout.like(source), stream.device, stream)
    array._assign(source, stream)
    return array


def maker(layout: Layout, device: Device) -> Callable[[Stream | None], Array]:
    """A function that allocates such an array for a stream."""
    shape, dtype, _ = layout
    is_small = 0 < math.prod(shape) * dtype.itemsize <= SMALL_BYTES
    if not (is_small and device._backend.shares_host_memory and layout == Layout.of(shape, dtype)):
        return lambda stream: allocate(layout, device, stream)
    twin = Array(np.empty(shape, dtype), device._backend)._twins()

    def make(stream: Stream | None) -> Array:
        if device._memory_resource is not None:
            return allocate(layout, device, stream)
        view = np.empty(shape, dtype)
        return twin(view, addressof(c_char.from_buffer(view)))

    return make
