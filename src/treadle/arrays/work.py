"""What every array function starts from: a job, its operands, and new arrays for its results."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.arrays.array import Array, allocate, as_source
from treadle.arrays.layout import Layout
from treadle.backends.interface import View
from treadle.compute.access import read, write
from treadle.compute.items import Dtype, each
from treadle.compute.jobs import Job, job_on
from treadle.compute.operators import apply
from treadle.compute.plans import Plan, ceil_div
from treadle.core.current import current
from treadle.core.device import device_of
from treadle.core.storage import Storage
from treadle.lang.indices import grid

SCALARS = int, float, complex, np.number, np.bool_


def gather(*objs: Any) -> tuple[Job, tuple[Any, ...]]:
    """A job on the operands' device, and each operand as an Array there, or as a scalar."""
    sources = [obj if isinstance(obj, (Array, *SCALARS)) else as_source(obj) for obj in objs]
    first = next((source for source in sources if isinstance(source, Storage)), None)
    for source in sources:
        if first is not None and isinstance(source, Storage) and source.device is not first.device:
            raise ValueError(
                f"the arrays are on different devices, {first.device.filter_string} and "
                f"{source.device.filter_string}; asarray(x, device=...) moves one"
            )
    is_here = first is None or first._backend is current.stream._queue.device
    job = job_on(None if first is None or is_here else first.device._stream_for(None))
    return job, tuple(_placed(job, source) for source in sources)


def _placed(job: Job, source: Any) -> Any:
    if isinstance(source, (Array, *SCALARS)):
        return source
    if isinstance(source, Storage):
        return Array(source._view, source._backend)
    queue = job.stream._queue
    if job.backend.shares_host_memory and queue is job.backend.default_queue:
        return Array(source, job.backend)  # The work is done before its owner can change it.
    array = allocate(Layout.like(source), device_of(job.backend), job.stream)
    array._assign(source)
    return array


def new(job: Job, shape: tuple[int, ...], dtype: Dtype) -> Array:
    """An uninitialised array in C's order."""
    return allocate(Layout.of(shape, dtype), device_of(job.backend), job.stream)


def viewing(array: Array, view: View) -> Array:
    """The Array over a NumPy view of `array._view`."""
    return Array(view, array._backend)


class _Plan(Plan):
    threads = 256


def _each_item(plan: _Plan, sources: Any, sink: Any, count: int, op: Any) -> None:
    if (i := grid(1)) < count:
        items = each(lambda x: read(x, i) if isinstance(x, np.ndarray) else x, sources)
        write(sink, i, apply(op, sink.dtype, *items))


def evaluate(job: Job, op: Any, out: Array, *operands: Any) -> None:
    """`out[...] = op(*items)`, with broadcasting, and as if all were read before any is written."""

    def source(x: Any) -> Any:
        if not isinstance(x, Array):
            return x
        x = x.copy() if np.may_share_memory(x._view, out._view) else x
        return viewing(x, np.broadcast_to(x._view, out.shape, subok=True))

    sources, op = tuple(map(source, operands)), job.operator(op, "op")
    job.launch(_each_item, ceil_div(out.size, 256), _Plan.of(), sources, out, out.size, op)
