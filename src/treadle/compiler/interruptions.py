"""What keeps Ctrl-C and forks from leaving a lock held, or a setting changed, for good.

Python raises KeyboardInterrupt as any function starts, and after any call of compiled code. So
`with lock:` and the first call in a `finally` are safe, and a context manager in Python is not,
unless it puts Ctrl-C off itself.
"""

from __future__ import annotations

import ast
import ctypes
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import _bootstrap, import_module
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from treadle.compiler.cache import at_fork, compile_lock

P = ParamSpec("P")
T = TypeVar("T")

_signal = import_module("_signal")  # `signal` without the microseconds that its enums cost.
_sigaction = (lambda *_: 0) if sys.platform == "win32" else ctypes.PyDLL(None).sigaction
_Action = ctypes.c_uint64 * 32  # Room for any system's `struct sigaction`.

_RECURSION_ALLOWANCE = 10_000
"""The compiler recurses on the nesting of a kernel, some frames to a level."""


def compiling(function: Callable[P, T]) -> Callable[P, T]:
    """Give a function the compiler's lock and a deep stack, and collect no garbage meanwhile."""

    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        with compile_lock:
            limit, collects = sys.getrecursionlimit(), gc.isenabled()
            try:
                sys.setrecursionlimit(limit + _RECURSION_ALLOWANCE)
                gc.disable()
                return function(*args, **keywords)
            finally:
                try:
                    sys.setrecursionlimit(limit)
                finally:
                    if collects:
                        gc.enable()

    return call


class _Deferral:
    """Stands in for the handler of Ctrl-C."""

    def __init__(self, handler: Callable[..., object]) -> None:
        self.handler, self.has_arrived = handler, False

    def __call__(self, *_: object) -> None:
        self.has_arrived = True


def _set_handler(handler: Callable[..., object]) -> None:
    """`signal.signal` alone would drop a handler that a library has put before Python's in C."""
    _sigaction(_signal.SIGINT, None, action := _Action())
    try:
        _signal.signal(_signal.SIGINT, handler)
    except ValueError:  # `threading` takes whichever thread imported it for the main one.
        pass
    finally:
        _sigaction(_signal.SIGINT, action, None)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off, for a short use of code that is not safe.

    Every import inside a function is such code: Python can leave its import lock held, which stops
    all other threads' imports and forks, or hand half a module to a thread that waited for it.
    """
    handler = _signal.getsignal(_signal.SIGINT)
    if threading.get_ident() != threading.main_thread().ident or not callable(handler):
        yield
        return
    deferral = _Deferral(handler)
    try:
        _set_handler(deferral)
        yield
    finally:
        _set_handler(handler)
        if deferral.has_arrived:
            handler(_signal.SIGINT, sys._getframe())


def _end_deferrals() -> None:
    """The thread that would have done so is not in the child."""
    while isinstance(deferral := _signal.getsignal(_signal.SIGINT), _Deferral):
        _set_handler(deferral.handler)


@functools.cache
def load(name: str) -> Any:
    """One of treadle's modules, imported on first use. Later calls cost less than an `import`."""
    with uninterrupted():
        return import_module(name)


def parse(text: str, file: str = "<unknown>", mode: str = "exec") -> Any:
    """Some releases of Python 3.11 fail if a finalizer lets another thread parse meanwhile."""
    for _ in range(10):
        with suppress(SystemError):
            return ast.parse(text, file, mode)
    return ast.parse(text, file, mode)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock, which a forked child could find held."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def _abandon_imports() -> None:
    """Much is imported on first use, and a child would wait for a thread that it does not have."""
    locks = getattr(_bootstrap, "_module_locks", {})
    for name, reference in locks.copy().items():
        if getattr(reference(), "owner", None) != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


at_fork(after_in_child=_abandon_imports)
at_fork(after_in_child=_end_deferrals)
