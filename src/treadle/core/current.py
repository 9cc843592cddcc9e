"""Each thread's current stream, whose device is the thread's current device."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import TYPE_CHECKING, TypeGuard
from weakref import WeakSet

from treadle.core.stream import Stream, StreamLike

if TYPE_CHECKING:
    from treadle.core.device import Device
    from treadle.core.graph.builder import GraphBuilder
    from treadle.core.graph.capture import Capture


class _FirstStream:
    """Finds a thread's first stream on demand, so that import touches no driver.

    It has no `__set__`, so the attribute that it stores hides it from then on.
    """

    def __get__(self, state: _Current, owner: type) -> Stream:
        from treadle.core.device import initial_device

        state.stream = initial_device().default_stream
        return state.stream


class _Current(threading.local):
    stream: Stream = _FirstStream()  # type: ignore[assignment]

    def __init__(self) -> None:
        self.outer_streams: list[Stream | None] = []
        """What each open `with` goes back to."""
        self.captures: WeakSet[Capture] = WeakSet()
        """Those that this thread began and has not ended."""

    def peek(self) -> Stream | None:
        """The stream, if the thread has one yet. Finding its first one may start a driver."""
        return vars(self).get("stream")

    def restore(self, stream: Stream | None) -> None:
        """Go back to what `peek` gave."""
        if stream is None:
            vars(self).pop("stream", None)
        else:
            self.stream = stream


current = _Current()


def resolve_stream(stream_like: StreamLike, device: Device | None = None) -> Stream:
    """The stream that an argument means: 0 and None are the current one.

    Another library's default stream is that of `device`, or else of the current device.
    """
    if isinstance(stream_like, Stream):
        stream_like._check_open()
        return stream_like
    if hasattr(stream_like, "__cuda_stream__"):
        if is_builder(stream_like):
            return stream_like._capturing_stream()
        return Stream._wrap(device, stream_like)  # type: ignore[arg-type]
    if means_current(stream_like):
        return current.stream
    raise TypeError(
        "expected a treadle Stream, an object with __cuda_stream__, or 0 for the current stream, "
        f"not {stream_like!r}"
    )


def is_builder(stream_like: object) -> TypeGuard[GraphBuilder]:
    """Tells without loading the graphs."""
    return hasattr(type(stream_like), "_capturing_stream")


def means_current(stream_like: object) -> bool:
    """Whether an argument names no stream of its own."""
    return stream_like is None or (isinstance(stream_like, int | Integral) and stream_like == 0)


@contextmanager
def use_stream(stream: StreamLike) -> Iterator[Stream]:
    """Send this thread's launches and array operations to `stream` for the length of a `with`."""
    outer, chosen = current.peek(), resolve_stream(stream)
    current.stream = chosen._for(chosen.device)
    try:
        yield current.stream
    finally:
        current.restore(outer)
