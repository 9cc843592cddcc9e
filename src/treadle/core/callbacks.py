"""Functions that run on the host, in a stream's order."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

from treadle.backends.graphs import Call
from treadle.core.current import resolve_stream
from treadle.core.stream import StreamLike


def host_launch(stream: StreamLike, fn: Callable[..., object], *, user_data: Any = None) -> None:
    """Call `fn` after the work queued in `stream`, and hold later work back until it returns.

    `fn` takes no arguments, and must not use the device. Its exception goes to
    `sys.unraisablehook`. It may instead be a `ctypes.CFUNCTYPE(None, ctypes.c_void_p)`, which is
    given `user_data`: an address, or bytes that are copied.
    """
    queue, (function, data) = resolve_stream(stream)._queue, as_call(fn, user_data)
    if data is None:
        queue.call(function)
    else:
        queue.call_compiled(function, data)


def as_call(fn: Callable[..., object], user_data: Any) -> Call:
    """A host function and its data, checked."""
    if isinstance(fn, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        function, data = _checked(fn), _pointer_to(user_data)
        return Call(partial(function, data)) if _wraps_python(function) else Call(function, data)
    if not callable(fn):
        raise TypeError(f"a host function must be callable, not {type(fn).__name__}")
    if user_data is not None:
        raise ValueError("user_data is only for a ctypes function: use a closure or a partial")
    return Call(fn)


def _checked(function: Any) -> Any:
    if function.restype is not None or list(function.argtypes or ()) != [ctypes.c_void_p]:
        raise TypeError("a ctypes host function must be a CFUNCTYPE(None, ctypes.c_void_p)")
    if not function:
        raise ValueError("the host function is a null pointer")
    return function


def _wraps_python(function: Any) -> bool:
    return any(type(kept).__name__ == "CThunkObject" for kept in (function._objects or {}).values())


def _pointer_to(data: Any) -> Any:
    if data is None or isinstance(data, Integral):
        return ctypes.c_void_p(int(data or 0))
    return ctypes.create_string_buffer(memoryview(data).tobytes())
