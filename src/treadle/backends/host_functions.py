"""Python functions that run in a queue's order, where they must leave the device alone."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable

from treadle.compiler.cache import at_fork

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
"""The C type of what a queue can call: CUDA's `CUhostFn`."""

_threads: set[int] = set()
at_fork(after_in_child=_threads.clear)  # A child's threads get the numbers of those it lacks.


def run(function: Callable[[], object]) -> None:
    """Call a host function. No caller is waiting, so its exception goes to `sys.unraisablehook`."""
    _threads.add(threading.get_ident())
    try:
        function()
    except Exception as error:
        _report(error)
    finally:
        _threads.discard(threading.get_ident())


def is_running() -> bool:
    """Whether this thread is inside a host function."""
    return threading.get_ident() in _threads


def refuse_to_wait() -> None:
    """Raise in a host function, where a wait could be a wait for the function itself."""
    if _threads and is_running():
        raise RuntimeError("a host function must not use the device: its stream is waiting for it")


def _report(error: Exception) -> None:
    def host_function() -> None:
        raise error

    ctypes.PYFUNCTYPE(None)(host_function)()  # Only C can make what the hook takes.
