"""Streams: queues of launches and copies that run in order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias, cast

from treadle.backends.interface import BackendDevice, Queue
from treadle.backends.memory import Finalizer
from treadle.compiler.interruptions import uninterrupted
from treadle.core.event import Event, EventOptions
from treadle.core.options import Options
from treadle.core.resource import Resource
from treadle.core.typing import SyncMode
from treadle.errors import UnsupportedError

if TYPE_CHECKING:
    from asyncio import Future

    from treadle.core.device import Device
    from treadle.core.graph.builder import GraphBuilder
    from treadle.core.graph.capture import CaptureQueue

# The collector takes a cycle for dead before its finalizers run, and they may still use a stream
# in it. Held from here, a queue is no part of a cycle, and so is destroyed only after them.
_anchored: dict[object, Queue] = {}


class ForeignStream(Protocol):
    """Another library's stream, such as PyTorch's or CuPy's."""

    def __cuda_stream__(self) -> tuple[int, int]:
        """The protocol's version, which is 0, and the stream's handle."""


class StreamOptions(Options):
    """How a stream is made."""

    nonblocking: bool = True
    """False makes the stream and the default stream wait for each other."""
    priority: int | None = None
    """Lower runs first. The default is the last to run, which is 0."""


class _ClosedQueue:
    """Stands in for a closed stream's queue, so that launches need no test of their own."""

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError("the stream is closed")


class Stream(Resource):
    """Runs its work in order, beside the host and other streams.

    Open streams with the same device and handle are equal.
    """

    _factory = "Device.create_stream() or stream()"
    _backend: BackendDevice
    _queue: Queue
    _owner: object
    """Another library's stream, which keeps the handle valid."""
    _anchor: Finalizer | None
    _hash: int

    @staticmethod
    def _create(device: Device, queue: Queue, owner: object = None) -> Stream:
        stream = Stream._on(device)
        stream._backend = device._backend
        stream._queue = queue
        stream._owner = owner
        stream._hash = hash(queue)
        _anchored[token := object()] = queue
        stream._anchor = Finalizer(partial(_anchored.pop, token))
        return stream

    @staticmethod
    def _borrow(device: Device | None, handle: int, owner: object = None) -> Stream:
        """The stream of a handle. `device` settles whose default stream, and which back end."""
        from treadle.core.current import current
        from treadle.core.device import Device, device_of

        if not 0 <= (handle := operator.index(handle)) < 2**64:
            raise ValueError(f"{handle} is not the handle of a stream")
        for capture in current.captures or ():
            if stream := capture.lender_of(handle):
                return stream
        queue = Device(device)._backend.borrow_queue(handle)
        home = device_of(queue.device)
        if queue is queue.device.default_queue:
            return home.default_stream
        return Stream._create(home, queue, owner)

    @staticmethod
    def _wrap(device: Device | None, foreign: ForeignStream) -> Stream:
        match foreign.__cuda_stream__():
            case (0, handle):
                return Stream._borrow(device, handle, foreign)
            case other:
                raise TypeError(f"__cuda_stream__ must return (0, handle), not {other!r}")

    @staticmethod
    def from_handle(handle: int) -> Stream:
        """Borrow the stream of a handle, which must stay valid while the result is used."""
        return Stream._borrow(None, handle)

    @property
    def handle(self) -> int:
        """The number that names the stream: on a GPU, its `CUstream`."""
        if self._queue.is_capturing:
            return cast("CaptureQueue", self._queue).lend()
        handle = self._queue.handle
        self._queue.is_lent = True
        return handle

    @property
    def is_nonblocking(self) -> bool:
        """Whether the stream is free of the default stream."""
        return not self._queue.is_blocking

    @property
    def priority(self) -> int:
        """Where streams compete for a GPU, the one with the lower number runs first."""
        return self._queue.priority

    def __cuda_stream__(self) -> tuple[int, int]:
        if self._backend.context_handle is None:  # The handle would crash whoever asked.
            raise UnsupportedError(f"{self!r} is not a CUDA stream")
        return 0, self.handle

    def sync(self, mode: SyncMode | str = SyncMode.AUTO) -> None:
        """Wait for the work queued so far, then raise a kernel's pending error."""
        self._queue.synchronize(mode if type(mode) is SyncMode else SyncMode(mode))

    synchronize = sync

    @contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        """Synchronize at the end of a `with` that did not raise."""
        yield self
        self.sync()

    def record(
        self, event: Event | None = None, options: EventOptions | Mapping[str, Any] | None = None
    ) -> Event:
        """Mark the end of the work queued so far with `event`, or with a new one."""
        if event is None:
            event = self.device.create_event(options)
        elif not isinstance(event, Event):
            raise TypeError(f"expected an Event, not {type(event).__name__}")
        event.record(self)
        return event

    def wait(self, event_or_stream: Event | Stream | ForeignStream) -> None:
        """Hold later work back until an event, or all that a stream holds now, is done."""
        from treadle.core.current import resolve_stream

        if isinstance(event_or_stream, Event):
            event = event_or_stream
        elif hasattr(event_or_stream, "__cuda_stream__"):
            event = resolve_stream(event_or_stream, self.device).record()
        else:
            raise TypeError(f"expected an Event or a Stream, not {type(event_or_stream).__name__}")
        event.wait(self)

    def add_callback(self, callback: Callable[[Stream, int, Any], object], arg: Any = None) -> None:
        """Call `callback(stream, 0, arg)` in the stream's order, as `host_launch` does."""
        if not callable(callback):
            raise TypeError(f"a callback must be callable, not {type(callback).__name__}")
        self._queue.call(lambda: callback(self, 0, arg))

    def async_done(self) -> Future[Stream]:
        """A future of the running event loop, which gives this stream once its work is done."""
        with uninterrupted():
            import asyncio
        loop = asyncio.get_running_loop()
        future: Future[Stream] = loop.create_future()

        def resolve() -> None:
            if not future.cancelled():
                future.set_result(self)

        self._queue.call(lambda: loop.is_closed() or loop.call_soon_threadsafe(resolve))
        return future

    def create_graph_builder(self) -> GraphBuilder:
        """A builder that records what this stream is given, once it has begun building."""
        with uninterrupted():
            from treadle.core.graph.builder import GraphBuilder
        self._check_open()
        return GraphBuilder._create(self._for(self.device))

    def close(self) -> None:
        """Refuse further work; what is queued still runs. The default stream stays open."""
        if self is not self.device.default_stream and not self._is_closed:
            self._is_closed = True
            self._queue = cast(Queue, _ClosedQueue())
            self._owner = self._anchor = None

    def _for(self, device: Device) -> Stream:
        """What this means on a device. Only CUDA's two default streams depend on that."""
        return self

    def __eq__(self, other: object) -> bool:
        return self._queue is other._queue if type(other) is Stream else NotImplemented

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        name = "default" if self is self.device.default_stream else f"{id(self):#x}"
        return f"<Stream {name} on {self.device._label}>"


StreamLike: TypeAlias = Stream | ForeignStream | int | None
"""A stream of any library, or 0 or None for the current one."""
