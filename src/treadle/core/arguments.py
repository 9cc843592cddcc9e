"""The arguments of a kernel from object code, of which only the sizes are known."""

from __future__ import annotations

import ctypes
import struct
import sys
from typing import Any

import numpy as np

from treadle.core.buffer import Buffer
from treadle.core.device import Device
from treadle.core.storage import Storage
from treadle.errors import ArgumentError, LaunchError

POINTER_SIZE = struct.calcsize("P")

_C_VALUES = (ctypes._SimpleCData, ctypes._Pointer, ctypes.Structure, ctypes.Union)


def pack(value: Any, size: int, device: Device) -> bytes:
    """A value as the `size` bytes that a kernel on `device` reads."""
    if isinstance(value, int):
        if not -(1 << 8 * size - 1) <= value < 1 << 8 * size or size > POINTER_SIZE:
            raise ArgumentError(f"the int {value} does not suit a parameter of {size} bytes")
        return value.to_bytes(size, sys.byteorder, signed=value < 0)
    if isinstance(value, np.generic) and value.dtype.kind in "biufcV":
        packed = value.tobytes()
    elif isinstance(value, float):
        packed = struct.pack("d", value)
    elif isinstance(value, Storage):
        _check_reach(value, device)
        packed = value._descriptor[:POINTER_SIZE]
    elif isinstance(value, Buffer):
        value._check_open()
        _check_reach(value, device)
        packed = value._pointer
    elif isinstance(value, complex):
        packed = struct.pack("2d", value.real, value.imag)
    elif isinstance(value, _C_VALUES):
        packed = bytes(value)
    else:
        raise ArgumentError(
            "expected a Buffer, an Array, an address, or a Python, NumPy or ctypes scalar, "
            f"not {type(value).__name__}"
        )
    if len(packed) != size:
        hint = "; for a C float, pass np.float32" if isinstance(value, float) and size == 4 else ""
        raise ArgumentError(
            f"the parameter has {size} bytes, and the {type(value).__name__} {len(packed)}{hint}"
        )
    return packed


def _check_reach(memory: Buffer | Storage, device: Device) -> None:
    if memory._backend is device._backend:
        return
    # Pinned and managed memory has one address for all the devices of a back end.
    is_shared = isinstance(memory, Buffer) and (memory.is_host_accessible or memory.is_managed)
    if not (is_shared and memory.device.backend == device.backend):
        raise LaunchError(
            f"the memory is on {memory.device.filter_string}, and the stream on "
            f"{device.filter_string}"
        )
