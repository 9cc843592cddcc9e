"""Loads `runtime.ll` and `replay.ll`, and sets up a pool of workers for a device."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from ctypes import c_int, c_void_p, py_object
from typing import Any, NamedTuple

import numpy as np

from treadle.backends.native import target
from treadle.backends.native.device import CPU, NativeDevice
from treadle.compiler import disk_cache
from treadle.compiler.cache import at_fork

FIRST_FUEL = 20_000
"""About the nanoseconds that a launch runs on its caller alone."""
_MAILBOX_BYTES = 128
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", c_void_p),
        ("flags", c_int),
        ("doc", ctypes.c_char_p),
    )


class Entries(NamedTuple):
    """The runtime's own functions, as built-in ones."""

    launch: Callable[..., None]
    replay: Callable[..., None]


def source(processor: target.Target) -> str:
    text = ""
    for part in ("runtime.ll", "replay.ll"):
        with open(os.path.join(os.path.dirname(__file__), part), encoding="utf-8") as file:
            text += file.read()
    settings = {
        "first_fuel": FIRST_FUEL,
        "later_fuel": 1 << 20,
        "replay_fuel": 1 << 25,
        "spins": 1 << 13,
        "pause": processor.pause,
        "object_header": object.__basicsize__,
        "ulong": f"i{8 * ctypes.sizeof(ctypes.c_ulong)}",
    }
    for name, value in settings.items():
        text = text.replace(f"${name}", str(value))
    return text


def _python_function(name: str, result: type | None, *params: type) -> Callable[..., Any]:
    """Our own prototype, since those of `ctypes.pythonapi` are shared with other libraries."""
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


def _held_lock() -> int:
    lock: int = _python_function("PyThread_allocate_lock", c_void_p)()
    _python_function("PyThread_acquire_lock", c_int, c_void_p, c_int)(lock, 1)
    return lock


def _object_code() -> bytes:
    text = source(host := target.host())
    key = disk_cache.key_of(text, *host, target.VERSIONS)
    if (code := disk_cache.load(key)) is None:
        disk_cache.store(key, code := target.build(text, host, is_optimized=False))
    return code


def entries(device: NativeDevice = CPU) -> Entries:
    """Call this under the compile lock."""
    return _load(device)


@functools.cache
def _load(device: NativeDevice) -> Entries:
    """Each device has a copy of the runtime, whose globals are its workers."""
    workers = device.threads - 1
    mailboxes = ctypes.create_string_buffer(_MAILBOX_BYTES * (workers + 1))  # One to align them.
    constants = {
        "workers": workers,
        "mailboxes": -(-ctypes.addressof(mailboxes) // _MAILBOX_BYTES) * _MAILBOX_BYTES,
        "ndarray_type": id(np.ndarray),
        "int_type": id(int),
        "float_type": id(float),
        "none": id(None),
    }
    library = target.Library(
        _object_code(), *Entries._fields, "main_thread", "held_lock", *constants
    )

    def start_afresh() -> None:
        """A forked child has none of its parent's threads."""
        ctypes.memset(mailboxes, 0, len(mailboxes))
        own = {"main_thread": threading.main_thread().ident or 0, "held_lock": _held_lock()}
        for name, value in (constants | own).items():
            ctypes.c_uint64.from_address(library.addresses[name]).value = value

    start_afresh()
    at_fork(after_in_child=start_afresh)
    methods = [
        _MethodDef(name.encode(), library.addresses[name], _METH_FASTCALL, None)
        for name in Entries._fields
    ]
    # Workers outlive the interpreter's own shutdown, so their code and data must too.
    _python_function("Py_IncRef", None, py_object)((library, mailboxes, methods))
    create = _python_function("PyCFunction_NewEx", py_object, c_void_p, c_void_p, c_void_p)
    functions = (create(ctypes.addressof(method), None, None) for method in methods)
    return Entries(*map(device.on_own_cores, functions))
