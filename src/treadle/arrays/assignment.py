"""Copies, fills and conversions, by whichever is quicker: a device's queue or a kernel."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.arrays.layout import check_broadcast
from treadle.backends import watching
from treadle.backends.interface import BackendDevice, HostArray, Queue, View
from treadle.compiler.cache import memoized
from treadle.compiler.interruptions import load
from treadle.core.current import means_current
from treadle.core.storage import Storage, import_array
from treadle.core.stream import StreamLike
from treadle.core.transfer import transfer

if TYPE_CHECKING:
    from treadle.arrays.array import Array

_SMALL_BYTES = 128 << 10
"""A CPU's queue copies so many in about the time of a launch."""
_SMALL_PLAIN_BYTES = 1 << 20
_WORTH_A_COMPILE = 64 << 20
"""Threads save a plain copy little, so its kernel is compiled once this much has gone without."""
_plain_bytes = 0


def as_source(obj: Any, dtype: Any = None, queue: Queue | None = None) -> Storage | HostArray:
    """An array of any library as it is, or else numbers and lists as a host array of `dtype`.

    Another library's array is ready for the next work of `queue`, or of the current stream.
    """
    if isinstance(obj, Storage):
        return obj
    if isinstance(obj, np.ndarray):
        if hasattr(obj, "_mask"):
            raise TypeError("an Array would ignore the mask of a masked array; pass its .data")
        return obj.view(np.ndarray)
    if type(obj) in (int, float) or (storage := import_array(obj, queue)) is None:
        return np.asarray(obj, dtype)
    # Another library may change its host array at any time after a copy from it returns.
    return storage._view if storage._backend.shares_host_memory else storage


def assign(target: Array, source: Storage | HostArray, stream: StreamLike = None) -> None:
    """Set every item, broadcasting and converting as NumPy's assignment does."""
    view, items = target._view, source._view if isinstance(source, Storage) else source
    if not target._is_writable:
        raise ValueError("the Array is read-only")
    if items.ndim and items.shape != view.shape:
        check_broadcast(items.shape, view.shape)
    is_narrowed = items.dtype is not view.dtype and _narrows(items.dtype, view.dtype)
    if not isinstance(source, Storage):
        _upload(target, source, stream)
    elif source._backend is not target._backend:
        transfer(view, target.device, items, source.device, stream)
    elif source._descriptor == target._descriptor and items.dtype == view.dtype:
        return  # The last step of `x[a:b] += 1`.
    elif is_narrowed or _is_kernel_quicker(view, items, target._backend):
        copy_by_kernel(target, source, stream)
    else:
        target.device._queue_for(stream).copy(view, items)


@memoized(256)
def _narrows(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Whether numbers may not fit. A kernel converts those alike on all devices, at every size."""
    if not np.can_cast(source, target, "unsafe"):
        raise TypeError(f"cannot convert dtype {source} to {target}")
    return not (source.names or target.names or np.can_cast(source, target))


def _upload(target: Array, source: HostArray, stream: StreamLike) -> None:
    view, backend, queue = target._view, target._backend, target.device._queue_for(stream)
    if source.dtype != view.dtype:
        if backend.memory.is_pinned(source):
            queue.synchronize()  # The host converts, and earlier work may write the source.
        source = source.astype(view.dtype)
    is_fill = source.size == 1 and _is_kernel_quicker(view, source, backend)
    if is_fill and not backend.memory.is_pinned(source):  # That is read in the queue's order.
        copy_by_kernel(target, source.flat[0], stream)
    elif _is_host_copy_by_kernel(view, source, queue):
        copy_by_kernel(target, target._sibling(source), stream)
    else:
        queue.upload(view, source, wait=means_current(stream))


def download(target: HostArray, source: Array, stream: StreamLike) -> None:
    """Copy to a host array of the same shape and dtype."""
    queue = source.device._queue_for(stream)
    if _is_host_copy_by_kernel(target, source._view, queue):
        queue.synchronize()
        copy_by_kernel(source._sibling(target), source, stream)
    else:
        queue.download(target, source._view, wait=means_current(stream))


def _is_host_copy_by_kernel(target: View, source: View, queue: Queue) -> bool:
    """A kernel can reach the host's array, and is done on return, in a CPU's default queue."""
    backend = queue.device
    if not (backend.shares_host_memory and queue is backend.default_queue):
        return False
    return _is_kernel_quicker(target, source, backend) and _is_plain(target, source)


def _is_plain(target: View, source: View) -> bool:
    """Whether one run of bytes is copied or filled."""
    is_alike = source.size == 1 or (source.strides, source.shape) == (target.strides, target.shape)
    return is_alike and source.dtype == target.dtype and target.flags.forc


def _is_kernel_quicker(target: View, source: View, backend: BackendDevice) -> bool:
    global _plain_bytes
    if (size := target.nbytes) <= _SMALL_BYTES or target.dtype.names or source.dtype.names:
        return False
    if watching.sanitizer:  # A copy may move unset items, and a kernel may not read them.
        return False
    if not _is_plain(target, source):
        return 0 not in target.strides or target.flags.forc
    if not backend.shares_host_memory:
        return source.size == 1  # The driver's own copy is as quick as any.
    is_alone = backend.hardware.multiprocessor_count == 1
    if size <= _SMALL_PLAIN_BYTES or (is_alone and source.size != 1):
        return False  # One thread loses to memcpy.
    _plain_bytes += size
    return _plain_bytes > _WORTH_A_COMPILE


_recipes = functools.partial(load, "treadle.arrays.recipes")
"""A program that only makes plain copies never loads it."""


def copy_by_kernel(target: Array, source: Storage | np.generic, stream: StreamLike) -> None:
    op = _real_part if source.dtype.kind == "c" and target.dtype.kind not in "bc" else _itself
    own_stream = None if means_current(stream) else target.device._stream_for(stream)
    recipes = _recipes()
    recipes.run(recipes.UNCONVERTED, op, (source,), target, own_stream, op)


def _itself(x: Any) -> Any:
    return x


def _real_part(z: Any) -> Any:
    return z.real
