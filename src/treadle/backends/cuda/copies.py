"""Copies on a GPU: by the driver where it has a call for the layout, and else by a kernel.

The driver has read a pageable source when a copy returns. Pinned memory is used in stream order,
so it is treated as the device's own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends.cuda.driver import cu
from treadle.backends.interface import HostArray, View
from treadle.backends.memory import address_of
from treadle.backends.strides import (
    Loop,
    Walk,
    broadcast,
    distinct,
    gapless_pairs,
    packed_on_device,
    packed_on_host,
    walk_bytes,
)
from treadle.compiler.interruptions import load
from treadle.compiler.types import has_gaps

if TYPE_CHECKING:
    from treadle.backends.cuda.queue import CudaQueue

_SMALL = 64 << 10
"""So few bytes are repeated on the host, which spares the compiling of a kernel."""
_NARROW, _MANY = 256, 1 << 15
"""The driver's 2-D calls are slow for many narrow rows."""
_FILLS = {
    1: (cu.cuMemsetD8Async, cu.cuMemsetD2D8Async),
    2: (cu.cuMemsetD16Async, cu.cuMemsetD2D16Async),
    4: (cu.cuMemsetD32Async, cu.cuMemsetD2D32Async),
}


def copy(queue: CudaQueue, target: View, source: View) -> None:
    """Do what `Queue.copy` promises."""
    if np.may_share_memory(target, source) or not _copy_directly(queue, target, source):
        load("treadle.backends.copying").copy(queue, target, source, _copy_rows)


def upload(queue: CudaQueue, target: View, source: HostArray) -> bool:
    """Queue a copy from the host. Return whether the source is pinned, and so not yet read."""
    if not target.size:
        return False
    if (view := queue.device.memory.mapped(source)) is not None:
        copy(queue, target, view)
        return True
    if _is_pageable(queue, source) and _copy_directly(queue, target, source):
        return False
    source = broadcast(source, target.shape)
    items = distinct(source)
    if items.size == 1 and _fill(queue, target, items.astype(target.dtype).tobytes()):
        return False
    if target.nbytes <= _SMALL:
        items = source
    corner: Any = (*map(slice, items.shape), ...)
    packed = packed_on_host(target[corner], target.dtype)
    np.copyto(packed, items, casting="unsafe")
    if not _copy_directly(queue, target, packed):
        staged = packed_on_device(queue, packed)
        _copy_rows(queue, walk_bytes(staged, packed))
        copy(queue, target, staged)
    return False


def download(queue: CudaQueue, target: HostArray, source: View) -> None:
    """Queue a copy to the host. Only the target's items are written, and only their fields."""
    if not target.size:
        return
    if (view := queue.device.memory.mapped(target)) is not None:
        for pair in gapless_pairs(view, broadcast(source, view.shape)):
            copy(queue, *pair)
        return
    is_whole = _is_pageable(queue, target) and not has_gaps(target.dtype)
    if is_whole and _copy_directly(queue, target, source):
        return
    items = distinct(source)
    packed = packed_on_host(items, items.dtype)
    if not _copy_directly(queue, packed, items):
        staged = packed_on_device(queue, items)
        copy(queue, staged, items)
        _copy_rows(queue, walk_bytes(packed, staged))
    queue.enqueue(cu.cuStreamSynchronize)
    np.copyto(target, packed, casting="unsafe")


def copy_from_peer(queue: CudaQueue, target: View, reader: CudaQueue, source: View) -> None:
    """Queue a copy from another GPU. Only packed items cross, and each side does its own part."""
    if not target.size:
        return
    items = distinct(source)
    if not items.flags.c_contiguous:
        copy(reader, packed := _in_rows(reader, items), items)
        items = packed
    is_alike = (target.shape, target.dtype) == (items.shape, items.dtype)
    is_plain = is_alike and target.flags.c_contiguous
    landing = target if is_plain else _in_rows(queue, items)
    queue.wait_for(reader.record())
    to = address_of(landing), queue.device.context.handle
    origin = address_of(items), reader.device.context.handle
    queue.enqueue(cu.cuMemcpyPeerAsync, *to, *origin, items.nbytes)
    reader.wait_for(queue.record())  # Its memory is freed behind its own device's work.
    if not is_plain:
        copy(queue, target, landing)


def _copy_directly(queue: CudaQueue, target: View, source: View) -> bool:
    """Queue a copy between two views that do not overlap, if one call to the driver does it."""
    if target.dtype != source.dtype or target.size != source.size:
        return False
    if not target.size:
        return True
    if target.flags.c_contiguous and source.flags.c_contiguous:
        queue.enqueue(cu.cuMemcpyAsync, address_of(target), address_of(source), target.nbytes)
        return True
    return _copy_rows(queue, walk_bytes(target, broadcast(source, target.shape)))


def _copy_rows(queue: CudaQueue, plan: Walk) -> bool:
    run, *outer = plan.loops
    if not outer:
        queue.enqueue(cu.cuMemcpyAsync, plan.target, plan.source, run.length)
        return True
    if not _is_matrix(queue, run, outer):
        return False
    # The 3-D call, because the 2-D one may refuse a pitch that the driver did not choose.
    block = cu.CUDA_MEMCPY3D()
    block.dstMemoryType = block.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
    block.dstDevice, block.srcDevice = plan.target, plan.source
    block.Height, block.dstPitch, block.srcPitch = outer[0]
    block.dstHeight = block.srcHeight = outer[0].length
    block.WidthInBytes, block.Depth = run.length, 1
    queue.enqueue(cu.cuMemcpy3DAsync, block)
    return True


def _fill(queue: CudaQueue, target: View, item: bytes) -> bool:
    """Queue a fill, if the item repeats a word that the driver can fill this layout with."""
    size = next((n for n in _FILLS if item == item[:n] * (len(item) // n)), 0)
    address, _, (run, *outer) = walk_bytes(target, target)
    if not size or address % size:
        return False
    fill_run, fill_rows = _FILLS[size]
    word, width = int.from_bytes(item[:size], "little"), run.length // size
    if not outer:
        queue.enqueue(fill_run, address, word, width)
    elif _is_matrix(queue, run, outer) and outer[0].target_step % size == 0:
        queue.enqueue(fill_rows, address, outer[0].target_step, word, width, outer[0].length)
    else:
        return False
    return True


def _is_matrix(queue: CudaQueue, run: Loop, outer: list[Loop]) -> bool:
    """Whether the driver's 2-D calls suit these loops."""
    height, *pitches = outer[0]
    return (
        len(outer) == 1
        and (run.length >= _NARROW or height <= _MANY)
        and all(run.length <= pitch <= queue.device.attribute("MAX_PITCH") for pitch in pitches)
    )


def _is_pageable(queue: CudaQueue, array: HostArray) -> bool:
    """False for an array that is pinned in part, which the driver refuses to copy."""
    low, high = byte_bounds(array)
    return not any(map(queue.device.memory.is_known, (low, high - 1)))


def _in_rows(queue: CudaQueue, model: View) -> View:
    return queue.device.memory.allocate(model.nbytes, queue).view(model.dtype).reshape(model.shape)
