"""Events: points in a stream that can be waited for and timed."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from treadle.backends.interface import Marker
from treadle.core.options import Options
from treadle.core.resource import Resource
from treadle.core.typing import SyncMode
from treadle.errors import GraphError, UnsupportedError

if TYPE_CHECKING:
    from treadle.core.device import Device
    from treadle.core.graph.capture import CaptureQueue, Place
    from treadle.core.stream import StreamLike


class EventOptions(Options):
    """How an event is made."""

    timing_enabled: bool = False
    """Whether the event can be subtracted from another."""
    blocking_sync: bool = False
    """Whether an automatic wait for the event sleeps from the start."""
    ipc_enabled: bool = False
    """Sharing with other processes, which is not supported."""


class Event(Resource):
    """A point in a stream. Until it is recorded, it counts as done."""

    _factory = "Device.create_event(), Stream.record() or event()"
    _is_timed: bool
    _is_blocking: bool
    _marker: Marker
    _is_recorded = False
    _place: Place | None = None
    """Where it is in a graph, if it was last recorded during capture."""

    @classmethod
    def _create(cls, device: Device, options: EventOptions) -> Event:
        if options.ipc_enabled:
            raise UnsupportedError(
                "ipc_enabled=True: treadle cannot share events between processes"
            )
        event = cls._on(device)
        event._is_timed = bool(options.timing_enabled)
        event._is_blocking = bool(options.blocking_sync)
        event._marker = device._backend.create_marker(event._is_timed, event._is_blocking)
        return event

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
        """Whether other processes can use the event, which they never can."""
        return False

    @property
    def handle(self) -> int:
        """The number that names the event: on a GPU, its `CUevent`."""
        self._check_open()
        return self._marker.handle

    @property
    def is_done(self) -> bool:
        """Whether the work before the event has finished."""
        self._check_live()
        return self._marker.is_done

    def query(self) -> bool:
        """`is_done`, as numba.cuda spells it."""
        return self.is_done

    def record(self, stream: StreamLike = 0) -> None:
        """Move the event to the end of the work queued in `stream`."""
        self._check_open()
        if (queue := self.device._queue_for(stream)).is_capturing:
            self._place = cast("CaptureQueue", queue).place()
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
        elif waiter._backend.backend == self.device._backend.backend:
            waiter._queue.wait_for(self._marker)
        else:
            self.sync()

    def sync(self, mode: SyncMode | str = SyncMode.AUTO) -> None:
        """Wait until the event is done, then raise a kernel's pending error."""
        self._check_live()
        self._marker.synchronize(SyncMode(mode))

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
        vars(self).pop("_marker", None)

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
