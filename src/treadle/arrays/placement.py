"""Where an operation runs, and where its operands and its results lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.arrays.allocation import allocate
from treadle.arrays.array import Array
from treadle.arrays.assignment import as_source, assign
from treadle.arrays.layout import Layout
from treadle.core.current import current
from treadle.core.storage import Storage
from treadle.core.stream import Stream

SCALARS = int, float, complex, np.number, np.bool_
READY = Array, *SCALARS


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
    devices = list(dict.fromkeys([stream.device, *devices] if stream else devices))
    if len(devices) > 1:
        raise ValueError(
            f"the arrays are on different devices, {devices[0]._label} and "
            f"{devices[1]._label}; asarray(x, device=...) moves one"
        )
    chosen = devices[0]._stream_for(stream) if devices else chosen
    return chosen, [_on(chosen, source, stream) for source in sources]


def _on(stream: Stream, source: Any, named: Stream | None) -> Any:
    """A pinned source is read after the return only if the caller `named` a stream."""
    backend = stream._queue.device
    if isinstance(source, READY):
        return source
    if isinstance(source, Storage):
        return Array(source._view, backend)
    if backend.shares_host_memory and stream._queue is backend.default_queue:
        return Array(source, backend)  # The work is done before its owner can change it.
    array = allocate(Layout.like(source), stream.device, stream)
    assign(array, source, named if backend.memory.is_pinned(source) else stream)
    return array
