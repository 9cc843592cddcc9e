"""Wraps the work of queues in timers, and keeps two numbers for each piece of it."""

from __future__ import annotations

import itertools
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from time import perf_counter_ns as now
from typing import Any, NamedTuple, TypeAlias, cast
from weakref import WeakKeyDictionary, ref

import numpy as np

from treadle.backends.clocks import Clock
from treadle.backends.code import Configured
from treadle.backends.interface import BackendDevice, Queue
from treadle.core.device import device_of
from treadle.tools.profiler import labels
from treadle.tools.profiler.labels import Label

Times: TypeAlias = "array[int]"
"""The start and the end of each call, in nanoseconds."""
Table: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[np.int64]]

HOST = "host"
_BATCH = 256
"""A device's laps are read once there are so many, which bounds the events that are alive."""
_NAP_SECONDS = 0.001


class Row(NamedTuple):
    """A stream of a device, or a thread of the host."""

    device: str
    number: int
    name: str


class _ThisThread(threading.local):
    restart: Callable[[], None] | None = None
    """Begins the open lap again, if there is one. Kernels and copies are then part of that."""
    row: Row | None = None


_this_thread = _ThisThread()
_rows: WeakKeyDictionary[Queue, Row] = WeakKeyDictionary()
_stream_numbers, _thread_numbers = itertools.count(1), itertools.count(1)


def _row_of(queue: Queue) -> Row:
    if (row := _rows.get(queue)) is None:
        number = 0 if queue is queue.device.default_queue else next(_stream_numbers)
        name = f"stream {number}" if number else "default stream"
        row = _rows.setdefault(queue, Row(device_of(queue.device)._label, number, name))
    return row


class Recording:
    """What `watching.profiler` is."""

    def __init__(self) -> None:
        self.start = now()
        self._end: int | None = None
        self._times: dict[tuple[Row, Label], Times] = {}
        self._by_entry: dict[tuple[Row, str], dict[tuple[int, bool], Times]] = {}
        self._laps: dict[BackendDevice, _Laps | None] = {}
        self._deferring: dict[Row, ref[Queue]] = {}

    def stop(self) -> None:
        self._end = now()

    @property
    def nanoseconds(self) -> int:
        return (self._end or now()) - self.start

    def timed(
        self, queue: Queue, what: Configured | str, work: Callable[..., Any], is_deferred: bool
    ) -> Callable[..., Any]:
        if _this_thread.restart or not queue.is_watched:
            return work
        row = _row_of(queue)
        find = self._finder(row, what if isinstance(what, str) else what.origin())
        if queue.device not in self._laps:
            clock = queue.device.create_clock()
            self._laps.setdefault(queue.device, _Laps(clock) if clock else None)
        if laps := self._laps[queue.device]:
            wrap = laps.timed_work if isinstance(what, str) else laps.timed_launch
            return wrap(queue, row, work, find)
        if is_deferred:
            self._deferring[row] = ref(queue)
            find = itertools.repeat(find()).__next__

        def timed_on_host(*arguments: Any) -> Any:
            times, start = find(), now()
            try:
                return work(*arguments)
            finally:
                times.fromlist([start, now()])

        return timed_on_host

    def compiling(self, name: str, file: str, is_counted: bool) -> AbstractContextManager[None]:
        if labels.is_own(file):
            name = labels.entry_name(labels.entry_point()[0])
        return self._compiling(Label(labels.COMPILE, name, is_counted))

    @contextmanager
    def _compiling(self, label: Label) -> Iterator[None]:
        start = now()
        try:
            yield
        finally:
            self._note(label, start)
        if _this_thread.restart:  # A copy has needed a kernel, which is no time of the device's.
            _this_thread.restart()

    def note_range(self, name: str, start: int) -> None:
        self._note(Label(labels.RANGE, name), start)

    def _note(self, label: Label, start: int) -> None:
        """This thread has been busy with something from a start until now."""
        end = now()
        if (row := _this_thread.row) is None:
            name = threading.current_thread().name
            row = _this_thread.row = Row(HOST, next(_thread_numbers), name)
        self._times_of(row, label).fromlist([start, end])

    def wait(self, deadline: float) -> bool:
        """Wait for the work so far, at most until a `time.monotonic`. Say whether it has ended."""
        asked = now()
        ends = [queue.record() for weak in self._deferring.copy().values() if (queue := weak())]
        devices = [laps for laps in self._laps.copy().values() if laps]
        while True:
            oldest = min((laps.collect() for laps in devices), default=asked)
            if oldest >= asked and all(end.is_done for end in ends):
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(_NAP_SECONDS)

    def series(self) -> Iterator[tuple[Row, Label, Table]]:
        """The calls that have ended, as rows of a start and an end by the host's clock."""
        devices = self._laps.copy().items()
        lags = {device_of(device)._label: laps.lag for device, laps in devices if laps}
        for (row, label), times in self._times.copy().items():
            if times:  # It is copied, because an array that lends its memory cannot grow.
                table = np.frombuffer(times[:], np.int64).reshape(-1, 2)
                table += lags.get(row.device) or 0
                yield row, label, table

    def _times_of(self, row: Row, label: Label) -> Times:
        return self._times.setdefault((row, label), array("q"))

    def _finder(self, row: Row, origin: object) -> Callable[[], Times]:
        """What gives the times that a call made now belongs to."""
        if not labels.is_own(labels.file_of(origin)):
            return itertools.repeat(self._times_of(row, labels.label_of(origin))).__next__
        step = cast(Any, origin).__name__
        known = self._by_entry.setdefault((row, step), {})

        def find() -> Times:
            entry, is_copy = labels.entry_point()
            if (times := known.get(key := (id(entry), is_copy))) is None:
                times = known[key] = self._times_of(row, labels.own_label(step, entry, is_copy))
            return times

        return find


class _Laps:
    """The work of one device that has been queued, and whose times have not been read."""

    def __init__(self, clock: Clock) -> None:
        self.lag: int | None = None
        """The host's time less the device's. An idle stream starts work at once, which shows it."""
        self._clock = clock
        self._pending: deque[tuple[Any, int, Row, Times]] = deque()
        self._most_pending = _BATCH
        self._ends: dict[Row, int] = {}
        self._lock = threading.RLock()

    def timed_launch(
        self, queue: Queue, row: Row, submit: Callable[..., Any], find: Callable[[], Times]
    ) -> Callable[..., Any]:
        time_launch, pending = self._clock.time_launch, self._pending

        def timed(arguments: tuple[Any, ...]) -> None:
            times, queued = find(), now()
            if lap := time_launch(queue, submit, arguments):
                pending.append((lap, queued, row, times))
                if len(pending) > self._most_pending:
                    self.collect()

        return timed

    def timed_work(
        self, queue: Queue, row: Row, work: Callable[..., Any], find: Callable[[], Times]
    ) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            queued, start = now(), self._clock.start(queue)

            def restart() -> None:
                nonlocal start
                start = self._clock.start(queue)

            try:
                _this_thread.restart = restart
                outcome = work(*arguments)
            finally:
                _this_thread.restart = None
            if start is not None and (lap := self._clock.stop(queue, start)):
                self._pending.append((lap, queued, row, find()))
                if len(self._pending) > self._most_pending:
                    self.collect()
            return outcome

        return timed

    def collect(self) -> float:
        """Read the laps that have ended, and tell when the oldest of the rest was queued."""
        with self._lock:
            pending, ends, read = self._pending, self._ends, self._clock.read
            left, busy = [], set()
            try:
                for _ in range(len(pending)):
                    lap, queued, row, times = entry = pending.popleft()
                    if row in busy or (span := read(lap)) is None:
                        busy.add(row)
                        left.append(entry)
                    elif span:
                        start, end = span
                        if self.lag is None or queued - start > self.lag:
                            self.lag = queued - start
                        # Threads that share a stream may each have begun a lap before either ends.
                        if start < (last_end := ends.get(row, start)) <= end:
                            start = last_end
                        ends[row] = end
                        times.fromlist([start, end])
            finally:
                pending.extendleft(reversed(left))
            self._most_pending = max(_BATCH, 2 * len(left))
            return left[0][1] if left else float("inf")
