"""Host functions in CUDA streams, which a thread of the driver's calls."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from treadle.backends import host_functions
from treadle.backends.cuda import discovery, lifetime
from treadle.backends.cuda.driver import check
from treadle.backends.interface import EXIT_SECONDS

if TYPE_CHECKING:
    from treadle.backends.cuda.queue import CudaQueue

# Not through cuda.bindings, whose wrapper takes the GIL even for a C function.
_launch_host_function = ctypes.CDLL(discovery.LIBRARY).cuLaunchHostFunc
_launch_host_function.argtypes = [ctypes.c_void_p] * 3

_tickets = itertools.count(1)
_queued: dict[Hashable, Callable[[], object]] = {}
_started: dict[Hashable, Callable[[], object]] = {}
_finished: list[Callable[[], object]] = []
"""Dropped by `collect`, since what they hold may call the driver when it is freed."""


def _run(ticket: Hashable) -> None:
    _started[ticket] = _queued.pop(ticket)
    try:
        host_functions.run(_started[ticket])
    finally:
        _finished.append(_started.pop(ticket))


class Recurring:
    """A Python function in a graph, where it runs once in each launch."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._expected: deque[Hashable] = deque()
        self.host_function, self.data = _dispatch_recurring, id(self)

    def expect(self) -> None:
        """Call this before each launch, which then keeps this object alive."""
        _queued[ticket := (self, next(_tickets))] = self._function
        self._expected.append(ticket)

    def _run_next(self) -> None:
        if not self._expected:  # Another library has launched the graph, by its handle.
            self.expect()
        _run(self._expected.popleft())


_dispatch = host_functions.HostFunction(_run)
_dispatch_recurring = ctypes.CFUNCTYPE(None, ctypes.py_object)(Recurring._run_next)
# The driver may hold their addresses for longer than the interpreter holds this module.
ctypes.pythonapi.Py_IncRef(ctypes.py_object((_dispatch, _dispatch_recurring)))


def call(queue: CudaQueue, function: Callable[[], object]) -> None:
    """Queue a Python function."""
    collect()
    _queued[ticket := next(_tickets)] = function
    try:
        _launch(queue, _dispatch, ticket)
    except Exception:
        del _queued[ticket]
        raise


def call_compiled(queue: CudaQueue, function: Any, data: Any) -> None:
    """Queue a C function, which needs no GIL, and keep it and its data until it has run."""
    _launch(queue, function, data)
    queue.note_work()
    lifetime.release_later([function, data].clear)


def collect() -> None:
    """Drop the functions that have run."""
    _finished.clear()


def abandon(is_working: Callable[[], bool]) -> None:
    """At exit, skip the functions that have not started.

    The driver would crash the process by calling one once the interpreter is gone, so this stays
    until it has called them all, unless they are stuck behind one that does not return.
    """
    for ticket in _queued.copy():
        _queued[ticket] = lambda: None
    deadlines: dict[Hashable, float] = {}
    while (_queued or _started) and is_working():
        now = time.monotonic()
        if any(now > deadlines.setdefault(n, now + EXIT_SECONDS) for n in _started.copy()):
            return
        time.sleep(0.001)


def _launch(queue: CudaQueue, function: Any, data: Any) -> None:
    with queue.device.context:
        check((_launch_host_function(queue.handle, function, data),))
