"""The arguments of a kernel from object code, of which only the sizes are known."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from treadle.backends.code import Configured
from treadle.backends.graphs import Condition
from treadle.backends.interface import Submit
from treadle.backends.loading import Entry, ParamInfo
from treadle.compiler.cache import Cache
from treadle.core.buffer import Buffer
from treadle.core.device import Device
from treadle.core.storage import Descriptor, Storage
from treadle.core.stream import Stream
from treadle.core.tensor_map import TensorMapDescriptor
from treadle.errors import ArgumentError, LaunchError

_Binder: TypeAlias = Callable[..., Callable[..., None]]

_POINTER_SIZE = struct.calcsize("P")
_C_VALUES = (ctypes._SimpleCData, ctypes._Pointer, ctypes.Structure, ctypes.Union)

# Straight-line code takes a third of the time of a loop over the arguments.
_LAUNCHER = """
def bind(submit, entry, backend, name, device):
    def launch(*values):
        try:
            [{names}] = values
        except ValueError:
            raise count_error(name, entry, values) from None
        submit(({packed}))
    return launch
"""
_ANY_VALUE = "pack_argument(name, {n}, v{n}, {size}, device)"
_BUFFER = "type(v{n}) is Buffer and v{n}._backend is backend and v{n}._pointer"  # b"" if closed.
_COUNT = "type(v{n}) is int and 0 <= v{n} < {end} and v{n}.to_bytes({size}, {order!r})"
_binders: Cache[tuple[ParamInfo, ...], _Binder] = Cache("argument layouts", 256)


def launcher(name: str, kernel: Configured, stream: Stream) -> Callable[..., None]:
    """A function that checks and packs its arguments, and queues a launch with them."""
    entry = cast(Entry, kernel.function)
    if (bind := _binders.get(entry.parameters)) is None:
        _binders.put(entry.parameters, bind := _binder(entry.parameters))
    device = stream.device
    submit = stream._queue.submitter(kernel, wait=False)
    if stream._queue.is_capturing:
        return partial(_record, name, entry, device, submit)
    return bind(submit, entry, device._backend, name, device)


def _record(name: str, entry: Entry, device: Device, submit: Submit, *values: Any) -> None:
    """A graph must keep what the arguments point to, so each names its owner."""
    if len(values) != len(entry.parameters):
        raise _count_error(name, entry, values)
    words: list[object] = []
    for number, (value, (_, size)) in enumerate(zip(values, entry.parameters, strict=True), 1):
        if isinstance(value, Condition) and size == _POINTER_SIZE:
            words.append(value)
            continue
        words.append(word := Descriptor(_pack_argument(name, number, value, size, device)))
        if isinstance(value, TensorMapDescriptor):  # It lets go if its address is replaced.
            word.owner = value._encoded.owner
        else:
            word.owner = value._view if isinstance(value, Buffer | Storage) else value
    submit(tuple(words))


def _binder(parameters: tuple[ParamInfo, ...]) -> _Binder:
    names = packed = ""
    for n, (_, size) in enumerate(parameters, 1):
        forms = [_BUFFER] * (size == _POINTER_SIZE) + [_COUNT] * (size <= _POINTER_SIZE)
        form = " or ".join((*forms, _ANY_VALUE))
        names += f"v{n}, "
        packed += form.format(n=n, size=size, end=256**size, order=sys.byteorder) + ", "
    scope = {"Buffer": Buffer, "count_error": _count_error, "pack_argument": _pack_argument}
    exec(_LAUNCHER.format(names=names, packed=packed), scope)
    return cast(_Binder, scope["bind"])


def _count_error(name: str, entry: Entry, values: tuple[Any, ...]) -> ArgumentError:
    return ArgumentError(f"{name} takes {len(entry.parameters)} arguments, not {len(values)}")


def _pack_argument(name: str, number: int, value: Any, size: int, device: Device) -> bytes:
    try:
        return _pack(value, size, device)
    except LaunchError as error:
        raise type(error)(f"argument {number} of {name}: {error}") from None


def _pack(value: Any, size: int, device: Device) -> bytes:
    """A value as the `size` bytes that a kernel on `device` reads."""
    if isinstance(value, int):
        if not -(1 << 8 * size - 1) <= value < 1 << 8 * size or size > _POINTER_SIZE:
            raise ArgumentError(f"the int {value} does not suit a parameter of {size} bytes")
        return value.to_bytes(size, sys.byteorder, signed=value < 0)
    if isinstance(value, np.generic) and value.dtype.kind in "biufcV":
        packed = value.tobytes()
    elif isinstance(value, float):
        packed = struct.pack("d", value)
    elif isinstance(value, Storage):
        _check_reach(value, device)
        packed = value._descriptor[:_POINTER_SIZE]
    elif isinstance(value, Buffer):
        value._check_open()
        _check_reach(value, device)
        packed = value._pointer
    elif isinstance(value, TensorMapDescriptor):
        if value.device is not device:
            raise _out_of_reach("tensor map", value.device, device)
        packed = value._encoded
    elif isinstance(value, complex):
        packed = struct.pack("2d", value.real, value.imag)
    elif isinstance(value, _C_VALUES):
        packed = bytes(value)
    elif type(value).__name__ == "CUdeviceptr":  # By name, since cuda.bindings may be absent.
        packed = struct.pack("P", int(value))
    else:
        raise ArgumentError(
            "expected a Buffer, an Array, a tensor map, an address, or a Python, NumPy or ctypes "
            f"scalar, not {type(value).__name__}"
        )
    if len(packed) != size:
        hint = "; for a C float, pass np.float32" if isinstance(value, float) and size == 4 else ""
        raise ArgumentError(
            f"the parameter has {size} bytes, and the {type(value).__name__} {len(packed)}{hint}"
        )
    return packed


def _check_reach(memory: Buffer | Storage, device: Device) -> None:
    if memory._backend is device._backend or device._backend.memory.can_reach(memory._view):
        return
    if not (isinstance(memory, Buffer) and memory._home(device.default_stream) is device):
        raise _out_of_reach("memory", memory.device, device)


def _out_of_reach(what: str, home: Device, device: Device) -> LaunchError:
    return LaunchError(f"the {what} is on {home._label}, and the stream on {device._label}")
