"""CUDA's two default streams, which belong to whichever device is current when they are used."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from treadle.backends.interface import DEFAULT_HANDLE, PER_THREAD_HANDLE
from treadle.core.current import current
from treadle.core.stream import Stream

if TYPE_CHECKING:
    from treadle.core.device import Device


class _DefaultStream(Stream):
    def __init__(self, name: str, handle: int) -> None:
        self._name = name
        self._handle = handle
        self._per_thread = threading.local()

    def _for(self, device: Device) -> Stream:
        streams: dict[Any, Stream] = vars(self._per_thread)
        if device not in streams:
            streams[device] = Stream._borrow(device, self._handle)
        return streams[device]

    def __getattr__(self, name: str) -> Any:
        if name not in ("_device", "_backend", "_queue", "_owner", "_anchor"):
            raise AttributeError(f"'Stream' object has no attribute {name!r}", name=name, obj=self)
        return getattr(self._for(current.stream.device), name)

    def close(self) -> None:
        """A default stream stays open."""

    def __eq__(self, other: object) -> bool:
        return self is other  # What it means changes, which an equal stream's would not.

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self._name


LEGACY_DEFAULT_STREAM: Stream = _DefaultStream("LEGACY_DEFAULT_STREAM", DEFAULT_HANDLE)
"""The current device's default stream."""

PER_THREAD_DEFAULT_STREAM: Stream = _DefaultStream("PER_THREAD_DEFAULT_STREAM", PER_THREAD_HANDLE)
"""The calling thread's own stream on the current device. It waits for the default stream."""
