"""What the host does in a queue's order: host functions, and the branches of graphs.

A thread waits for the work before an errand, and a user event holds back the work after it.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.backends import failures
from treadle.backends.opencl import driver
from treadle.backends.opencl.driver import cl

if TYPE_CHECKING:
    from treadle.backends.opencl.queue import OpenCLQueue


class _Errand(NamedTuple):
    action: Callable[[], object]
    author: threading.Thread
    after: Any
    gate: Any


class Errands:
    """One queue's. Its thread lives only while there are some."""

    def __init__(self) -> None:
        self._waiting: deque[_Errand] = deque()
        self._has_thread = False

    def add(self, queue: OpenCLQueue, action: Callable[[], object]) -> None:
        """Run `action` after the work queued so far, and before any later work."""
        if queue.device.runs_at_flush:
            driver.wait(queue.seal())
            action()
            return
        with driver.lock:
            after, gate = queue.seal(), cl.UserEvent(queue.device.cl_context)
            if not self._has_thread:
                name = "treadle OpenCL stream"
                threading.Thread(target=self._serve, args=(queue,), name=name, daemon=True).start()
                self._has_thread = True
            self._waiting.append(_Errand(action, threading.current_thread(), after, gate))
            queue.follow([gate])

    def _serve(self, queue: OpenCLQueue) -> None:
        while errand := self._next():
            action, author, after, gate = errand
            try:
                driver.wait(after)
                action()
            except BaseException as error:
                failures.post(author, queue, error)
            del errand, action  # A wait that has ended finds what the action held let go.
            gate.set_status(cl.command_execution_status.COMPLETE)

    def _next(self) -> _Errand | None:
        with driver.lock:
            self._has_thread = bool(self._waiting)
            return self._waiting.popleft() if self._waiting else None
