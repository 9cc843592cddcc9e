"""Copies between devices: directly where the back end has a way, and else through the host."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from treadle.backends.interface import Queue, View
from treadle.core.current import means_current, resolve_stream

if TYPE_CHECKING:
    from treadle.core.device import Device
    from treadle.core.stream import StreamLike


def transfer(target: View, to: Device, source: View, origin: Device, stream: StreamLike) -> None:
    """Copy, broadcast and convert, and wait for that.

    `stream` belongs to either device, and the other takes part through its current stream.
    """
    named = resolve_stream(stream)
    if named.device not in (to, origin) and not means_current(stream):
        raise ValueError(f"{named!r} cannot run a copy from {origin!r} to {to!r}")

    def queue_of(device: Device) -> Queue:
        return device._queue_for(named if named.device is device else None)

    reader, writer = queue_of(origin), queue_of(to)
    writer.synchronize()  # It may be waiting for the work that writes the source.
    if to._backend.memory.copy_from_peer(target, writer, source, reader):
        reader.synchronize()
        writer.synchronize()
        return
    is_plain = (target.shape, target.dtype) == (source.shape, source.dtype)
    if to._backend.shares_host_memory and is_plain:
        reader.download(target, source, wait=True)
        return
    if origin._backend.shares_host_memory:
        reader.synchronize()
        items = source
    else:
        items = np.empty_like(source, subok=False)
        reader.download(items, source, wait=True)
    writer.upload(target, items.astype(target.dtype, copy=False), wait=True)
    writer.synchronize()
