"""Copies and fills: by the driver where a few of its calls do, and else by a kernel."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends.interface import HostArray, View
from treadle.backends.memory import address_of, bytes_at, copy_on_host
from treadle.backends.opencl import driver
from treadle.backends.opencl.addresses import MADE_UP
from treadle.backends.opencl.driver import cl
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
    from treadle.backends.opencl.queue import OpenCLQueue

_SMALL = 256 << 10
"""So few bytes are rearranged on the host, which spares the compiling of a kernel."""
_NARROW, _MANY = 256, 1 << 15
"""The driver's 2-D calls are slow for many narrow rows."""
_FEW_CALLS = 16
_PATTERNS = (1, 2, 4, 8, 16, 32, 64, 128)


def copy(queue: OpenCLQueue, target: View, source: View) -> None:
    """Do what `Queue.copy` promises."""
    if not target.size:
        return
    if _is_out_of_reach(queue, target):
        queue.fetch(target.view(np.ndarray), source)
    elif _is_out_of_reach(queue, source):
        queue.wait()
        upload(queue, target, source.view(np.ndarray))
    elif (
        target.dtype != source.dtype
        or np.may_share_memory(target, source)
        or not _copy_rows(queue, walk_bytes(target, broadcast(source, target.shape)))
    ):
        load("treadle.backends.copying").copy(queue, target, source, _copy_rows)


def copy_fields(queue: OpenCLQueue, target: View, source: View) -> None:
    """`copy`, but the gaps in the target's records are left alone."""
    for pair in gapless_pairs(target, source):
        copy(queue, *pair)


def upload(queue: OpenCLQueue, target: View, source: HostArray) -> bool:
    """Queue a copy from the host. Return whether the source is pinned, and so not yet read."""
    if not target.size:
        return False
    if (view := queue.device.memory.mapped(source)) is not None:
        copy(queue, target, view)
        return True
    if _is_out_of_reach(queue, target):
        queue.wait()
        copy_on_host(target.view(np.ndarray), source)
        return False
    source = broadcast(source, target.shape)
    items = distinct(source)
    if items.size == 1 and _fill(queue, target, items.astype(target.dtype).tobytes()):
        return False
    if target.nbytes <= _SMALL:
        items = source
    corner: Any = (*map(slice, items.shape), ...)
    if items.dtype != target.dtype or not _is_one_run(target[corner], items):
        packed = packed_on_host(target[corner], target.dtype)
        np.copyto(packed, items, casting="unsafe")
        items = packed
    if items.shape == target.shape and _is_one_run(target, items):
        _write(queue, walk_bytes(target, items))
    else:
        staged = packed_on_device(queue, items)
        _write(queue, walk_bytes(staged, items))
        copy(queue, target, staged)
    return False


def download(queue: OpenCLQueue, target: HostArray, source: View) -> None:
    """Copy to the host from an idle queue. Only the fields of the target's items are written."""
    if not target.size:
        return
    if address_of(source) < MADE_UP:
        copy_on_host(target, source.view(np.ndarray))
        return
    is_plain = (target.shape, target.dtype) == (source.shape, source.dtype)
    if is_plain and not has_gaps(target.dtype) and _is_one_run(target, source):
        to, origin, (run,) = walk_bytes(target, source)
        _read(queue, bytes_at(to, run.length, target), origin)
        return
    items = distinct(source)
    low, high = byte_bounds(items)
    if high - low > max(_SMALL, 2 * items.nbytes):
        copy(queue, staged := packed_on_device(queue, items), items)
        items, (low, high) = staged, byte_bounds(staged)
    _read(queue, span := np.empty(high - low, np.uint8), low)
    offset = address_of(items) - low
    landed: HostArray = np.ndarray(items.shape, items.dtype, span, offset, items.strides)
    np.copyto(target, landed, casting="unsafe")


def _is_out_of_reach(queue: OpenCLQueue, view: View) -> bool:
    address = address_of(view)
    return address < MADE_UP and queue.device.memory.addresses.locate(address)[0] is None


def _is_one_run(target: View, source: View) -> bool:
    is_usual = target.flags.c_contiguous and source.flags.c_contiguous
    return is_usual or len(walk_bytes(target, source).loops) == 1


def _locate(queue: OpenCLQueue, address: int) -> tuple[Any, int]:
    buffer, offset = queue.device.memory.addresses.locate(address)
    if buffer is None:
        raise ValueError(f"{address:#x} is not in the memory of {queue.device.hardware.name}")
    return buffer, offset


def _read(queue: OpenCLQueue, target: HostArray, address: int) -> None:
    buffer, offset = _locate(queue, address)
    queue.enqueue(cl.enqueue_copy, target, buffer, src_offset=offset, is_blocking=False).wait()


def _write(queue: OpenCLQueue, plan: Walk) -> None:
    """The source has been read on return. Behind other work, it waits in a buffer of its own."""
    buffer, offset = _locate(queue, plan.target)
    data = bytes_at(plan.source, plan.loops[0].length, None)
    with driver.lock:
        if is_idle := data.size > _SMALL and driver.is_done(queue.end()):
            event = queue.enqueue(
                cl.enqueue_copy, buffer, data, dst_offset=offset, is_blocking=False
            )
    if is_idle:
        event.wait()
    else:
        parcel = queue.device.memory.buffer(data.size, cl.mem_flags.COPY_HOST_PTR, data)
        queue.enqueue(cl.enqueue_copy, buffer, parcel, dst_offset=offset, byte_count=data.size)


def _copy_rows(queue: OpenCLQueue, plan: Walk) -> bool:
    """Queue a walk over bytes, if a few 1-D or 2-D copies make it up."""
    run, *outer = plan.loops
    (target, to), (source, origin) = _locate(queue, plan.target), _locate(queue, plan.source)
    rows = next((loop for loop in outer if _suits_rows(run, loop, target is source)), None)
    if rows:
        outer.remove(rows)
    if math.prod(loop.length for loop in outer) > _FEW_CALLS:
        return False
    for position in itertools.product(*(range(loop.length) for loop in outer)):
        there = to + sum(n * loop.target_step for n, loop in zip(position, outer, strict=True))
        here = origin + sum(n * loop.source_step for n, loop in zip(position, outer, strict=True))
        if rows:
            _copy_matrix(queue, target, there, source, here, run.length, rows)
        else:
            where = {"dst_offset": there, "src_offset": here, "byte_count": run.length}
            queue.enqueue(cl.enqueue_copy, target, source, **where)
    return True


def _suits_rows(run: Loop, rows: Loop, is_one_buffer: bool) -> bool:
    height, *pitches = rows
    is_quick = run.length >= _NARROW or height <= _MANY
    return is_quick and run.length <= min(pitches) and not is_one_buffer


def _copy_matrix(
    queue: OpenCLQueue, target: Any, to: int, source: Any, origin: int, width: int, rows: Loop
) -> None:
    queue.enqueue(
        cl.enqueue_copy,
        target,
        source,
        dst_origin=divmod(to, rows.target_step)[::-1],
        src_origin=divmod(origin, rows.source_step)[::-1],
        region=(width, rows.length),
        dst_pitches=(rows.target_step,),
        src_pitches=(rows.source_step,),
    )


def _fill(queue: OpenCLQueue, target: View, item: bytes) -> bool:
    """Queue a fill, if the target is adjacent bytes and the item repeats a pattern of OpenCL's."""
    size = next((n for n in _PATTERNS if item == item[:n] * (len(item) // n)), 0)
    address, _, (run, *outer) = walk_bytes(target, target)
    buffer, offset = _locate(queue, address)
    if outer or not size or offset % size:
        return False
    pattern = item[:size]
    while len(pattern) < _PATTERNS[-1] and not (offset | run.length) % (2 * len(pattern)):
        pattern *= 2  # Drivers store one pattern at a time.
    queue.enqueue(cl.enqueue_fill_buffer, buffer, pattern, offset, run.length)
    return True
