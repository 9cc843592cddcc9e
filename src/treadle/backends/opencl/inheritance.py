"""Keeps a forked child from releasing its parent's OpenCL objects.

PyOpenCL releases one when it is dropped. In a child that can wait for ever, for a lock that one of
the driver's threads held at the fork. So whatever holds such objects lives as long as the child.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from typing import TypeVar

from treadle.compiler.cache import at_fork

T = TypeVar("T")

_holders: set[weakref.ref[object]] = set()
_bequests: dict[int, list[object]] = {}
"""By the thread that forks. A child drops other threads' locals before any hook runs in it."""


def inherited(holder: T) -> T:
    """Note that an object holds some of the driver's."""
    _holders.add(weakref.ref(holder, _holders.discard))
    return holder


def keep_for_ever(things: object) -> None:
    """Even while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(things))


def _bequeath() -> None:
    _bequests[threading.get_ident()] = [holder() for holder in _holders.copy()]


at_fork(
    before=_bequeath,
    after_in_parent=lambda: _bequests.pop(threading.get_ident(), None),
    after_in_child=lambda: keep_for_ever(_bequests.copy()),
)
