"""Events: points in a stream that can be waited for and timed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from treadle.backends.interface import Marker
from treadle.compiler.interruptions import uninterrupted
from treadle.core.options import Options
from treadle.core.resource import Resource
from treadle.core.typing import SyncMode
from treadle.errors import GraphError

if TYPE_CHECKING:
    from treadle.core.device import Device
    from treadle.core.graph.capture import CaptureQueue, Place
    from treadle.core.ipc import IPCEventDescriptor, SharedEvent
    from treadle.core.stream import StreamLike
    from treadle.core.typing import EventStatusType


class EventOptions(Options):
    """How an event is made."""

    timing_enabled: bool = False
    """Whether the event can be subtracted from another."""
    blocking_sync: bool = False
    """Whether an automatic wait for the event sleeps from the start."""
    ipc_enabled: bool = False
    """Whether other processes can record and wait for the event. It then cannot be timed."""


class Event(Resource):
    """A point in a stream. Until it is recorded, it counts as done."""

    _factory = "Device.create_event(), Stream.record() or event()"
    _is_timed: bool
    _is_blocking: bool
    _marker: Marker
    _is_recorded = _is_ipc_enabled = False
    _place: Place | None = None
    """Where it is in a graph, if it was last recorded during capture."""
    _shared: SharedEvent | None = None

    @classmethod
    def _create(cls, device: Device, options: EventOptions) -> Event:
        if options.ipc_enabled:
            with uninterrupted():
                from treadle.core.ipc import SharedEvent
            if options.timing_enabled:
                raise ValueError("an event with ipc_enabled=True cannot have timing_enabled=True")
            return cls._sharing(SharedEvent.create(device, bool(options.blocking_sync)))
        event = cls._on(device)
        event._is_timed = bool(options.timing_enabled)
        event._is_blocking = bool(options.blocking_sync)
        event._marker = device._backend.create_marker(event._is_timed, event._is_blocking)
        return event

    @classmethod
    def _sharing(cls, shared: SharedEvent) -> Event:
        event = cls._on(shared.device)
        event._is_timed, event._is_blocking = False, shared.descriptor._is_blocking
        event._is_ipc_enabled, event._shared, event._marker = True, shared, shared.marker
        return event

    @classmethod
    def from_ipc_descriptor(cls, ipc_descriptor: IPCEventDescriptor) -> Event:
        """Another process's event, on the device that it was made for."""
        with uninterrupted():
            from treadle.core.ipc import SharedEvent
        return cls._sharing(SharedEvent.open(ipc_descriptor))

    @property
    def ipc_descriptor(self) -> IPCEventDescriptor:
        """What `from_ipc_descriptor` takes in another process."""
        self._check_open()
        if not self._shared:
            raise RuntimeError("the event cannot be shared: create it with ipc_enabled=True")
        return self._shared.descriptor

    @property
    def is_timing_enabled(self) -> bool:
        """Whether the event can be subtracted from another."""
        return self._is_timed

    @property
    def is_blocking_sync(self) -> bool:
        """Whether an automatic wait for the event sleeps from the start."""
        return self._is_blocking

    @property
    def is_ipc_enabled(self) -> bool:
        """Whether other processes can use the event."""
        return self._is_ipc_enabled

    @property
    def handle(self) -> int:
        """The number that names the event: on a GPU, its `CUevent`."""
        self._check_open()
        return self._marker.handle

    @property
    def is_done(self) -> bool:
        """Whether the work before the event has finished."""
        self._check_live()
        return (not self._shared or self._shared.signal.latest.poll()) and self._marker.is_done

    @property
    def execution_status(self) -> EventStatusType:
        """How far the work before the event has come. Asking never waits."""
        from treadle.core.typing import EventStatusType

        self._check_open()
        if self._place:
            return EventStatusType.UNKNOWN_STATUS
        if self._shared and not self._shared.signal.latest.poll():
            return EventStatusType.SUBMITTED
        return EventStatusType(self._marker.status)

    def query(self) -> bool:
        """`is_done`, as numba.cuda spells it."""
        return self.is_done

    def record(self, stream: StreamLike = 0) -> None:
        """Move the event to the end of the work queued in `stream`."""
        self._check_open()
        if (queue := self.device._queue_for(stream)).is_capturing:
            self._place = cast("CaptureQueue", queue).place()
            return
        if self._shared:
            self._shared.signal.mark(queue, self._marker)
        else:
            queue.mark(self._marker)
        self._place, self._is_recorded = None, True

    def wait(self, stream: StreamLike = 0) -> None:
        """Hold the later work of `stream` back until the event is done.

        The stream may be another device's. If that is of another back end, the host waits instead.
        """
        from treadle.core.current import resolve_stream

        self._check_open()
        waiter = resolve_stream(stream)
        if self._place:
            self._place.precede(waiter)
        elif waiter._backend.backend != self.device._backend.backend:
            self.sync()
        elif not self._shared:
            waiter._queue.wait_for(self._marker)
        elif waiter._queue.is_capturing:
            raise GraphError("a graph cannot wait for an event that is shared between processes")
        else:
            record = self._shared.signal.latest
            waiter._backend.sharing.wait_for(waiter._queue, self._marker, record)

    def sync(self, mode: SyncMode | str = SyncMode.AUTO) -> None:
        """Wait until the event is done, then raise a kernel's pending error."""
        self._check_live()
        mode = SyncMode(mode)
        if self._shared:
            self._shared.signal.latest.wait(mode)
        self._marker.synchronize(mode)

    synchronize = sync

    def elapsed_time(self, end: Event) -> float:
        """The milliseconds from this event to `end`."""
        return end - self

    def __sub__(self, start: Event) -> float:
        """The milliseconds from `start` to this event."""
        if not isinstance(start, Event):
            return NotImplemented
        if start.device is not self.device:
            raise ValueError("events of different devices have no common clock")
        return self._timed_marker().milliseconds_since(start._timed_marker())

    def close(self) -> None:
        """Give the event up. Streams that already wait for it still do."""
        self._is_closed = True
        self._shared = None
        vars(self).pop("_marker", None)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._is_ipc_enabled:
            raise self._unshared()
        return Event.from_ipc_descriptor, (self.ipc_descriptor,)

    def _check_live(self) -> None:
        self._check_open()
        if self._place:
            raise GraphError(
                "the event was recorded during capture, so it only orders that graph's streams; "
                "a graph records an event with a node from GraphNode.record()"
            )

    def _timed_marker(self) -> Marker:
        self._check_live()
        if not self.is_timing_enabled:
            raise RuntimeError("the event is not timed: create it with timing_enabled=True")
        if not self._is_recorded:
            raise RuntimeError("the event was never recorded")
        if not self._marker.is_done:
            raise RuntimeError("the event is not done yet: call its sync() first")
        return self._marker
