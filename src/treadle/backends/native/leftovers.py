"""What the CPU's queues are done with, which is dropped by the threads that use them.

A finalizer may wait for a queue, so on that queue's own thread it would wait for itself.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from treadle.backends import host_functions
from treadle.compiler.cache import at_fork

pending: deque[list[object]] = deque()
_barred: set[int] = set()


@contextmanager
def barred() -> Iterator[None]:
    """Keep this thread from collecting."""
    _barred.add(threading.get_ident())
    try:
        yield
    finally:
        _barred.discard(threading.get_ident())


def collect() -> None:
    """Drop all that is pending, unless this thread may not."""
    if not pending or (thread := threading.get_ident()) in _barred or host_functions.is_running():
        return
    try:
        _barred.add(thread)  # Or finalizers that wait would each run inside the one before.
        while pending:
            pending.popleft().clear()
    except IndexError:
        pass  # Another thread took the last.
    finally:
        _barred.discard(thread)


at_fork(after_in_child=_barred.clear)
