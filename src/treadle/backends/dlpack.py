"""DLPack's C structures: taking a tensor from another library, and making a capsule for one.

No Python function is ever given to C as a deleter, because that may be called while an exception
is set, or after the interpreter has ended. NumPy makes and owns each capsule that goes out.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from ctypes import PYFUNCTYPE as function_type  # These keep the GIL, and raise what C has set.
from ctypes import py_object as c_object
from typing import Any, NamedTuple

import numpy as np

from treadle.backends import explain_absence, find_devices
from treadle.backends.interface import CUDA, CUDA_HOST, CUDA_MANAGED, HOST, BackendDevice, View
from treadle.compiler.cache import Cache
from treadle.compiler.types import SCALAR_TYPES

VERSION = (1, 0)

_BACKENDS = {HOST: "native", CUDA_HOST: "native", CUDA: "cuda", CUDA_MANAGED: "cuda"}
_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_DTYPES = {(_CODES[dtype.kind], 8 * dtype.itemsize, 1): dtype for dtype in SCALAR_TYPES}
_BEYOND_NUMPY = {
    (4, 16, 1): "bfloat16",
    (5, 32, 1): "complex32",
    (10, 8, 1): "float8_e4m3fn",
    (12, 8, 1): "float8_e5m2",
}


class Tensor(NamedTuple):
    """Where an array's items are. They stay there for as long as `owner` lives."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    dtype: np.dtype[Any]
    is_readonly: bool
    device: tuple[int, int]
    owner: object
    foreign_type: str | None = None
    """The name of a type that NumPy lacks, in which case `dtype` has only its size."""

    @property
    def extent(self) -> tuple[int, int]:
        """The offsets from `address` of the first byte that an item has, and of the end."""
        if 0 in self.shape:
            return 0, 0
        low, high = 0, self.dtype.itemsize
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (length - 1) * stride
            else:
                high += (length - 1) * stride
        return low, high

    def view_on(self, device: BackendDevice) -> View:
        """The items as a view of the device that holds them."""
        if self.foreign_type:
            raise TypeError(
                f"dtype {self.foreign_type} is not supported: convert the array to float32, or "
                "view its bits as integers"
            )
        low, high = self.extent
        if high and not self.address:
            raise BufferError(f"the array has shape {self.shape}, but no memory")
        memory = device.memory.view_at(self.address + low, high - low, self.owner)
        view = type(memory)(self.shape, self.dtype, memory, -low, self.strides)
        if self.is_readonly:
            view.flags.writeable = False
        return view


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Unversioned(ctypes.Structure):
    _fields_ = (
        ("tensor", _DLTensor),
        ("context", c_void_p),
        ("deleter", function_type(None, c_void_p)),
    )
    major = flags = 0


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", function_type(None, c_void_p)),
        ("flags", c_uint64),
        ("tensor", _DLTensor),
    )


class ExchangeTable(ctypes.Structure):
    """The C functions that a class of arrays may offer as `__dlpack_c_exchange_api__`.

    They cost a fraction of `__dlpack__`, and leave the ordering of streams to the caller.
    """

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("older_table", c_void_p),
        ("allocate", c_void_p),
        ("export", function_type(c_int, c_object, POINTER(c_void_p))),
        ("adopt", c_void_p),
        ("lend", c_void_p),
        ("find_stream", function_type(c_int, c_int32, c_int32, POINTER(c_void_p))),
    )

    @classmethod
    def of(cls, kind: type) -> ExchangeTable | None:
        """A class's own table. An inherited one would pass over what the subclass changes."""
        capsule = vars(kind).get("__dlpack_c_exchange_api__")
        if capsule is None:
            return None
        if (table := _tables.get(capsule)) is None and _is_named(capsule, _TABLE_NAME):
            _tables.put(capsule, table := cls.from_address(_pointer_in(capsule, _TABLE_NAME)))
        return table if table is not None and table.major == VERSION[0] else None

    def take(self, array: object) -> Tensor:
        """The tensor of an array of the table's class."""
        self.export(array, address := c_void_p())
        return _take(_Versioned, address.value or 0)

    def current_stream(self, device: tuple[int, int]) -> int:
        """The handle of the stream to which the library now sends its work for a device."""
        self.find_stream(*device, handle := c_void_p())
        return handle.value or 0


_TABLE_NAME = b"dlpack_exchange_api"
_tables: Cache[object, ExchangeTable] = Cache("DLPack exchange tables", 16)


def _python_api(name: str, *types: Any) -> Any:
    """A prototype of our own, since the attributes of `pythonapi` are shared by all libraries."""
    return function_type(*types)((name, ctypes.pythonapi))


_is_named = _python_api("PyCapsule_IsValid", c_int, c_object, c_char_p)
_pointer_in = _python_api("PyCapsule_GetPointer", c_void_p, c_object, c_char_p)
_rename = _python_api("PyCapsule_SetName", c_int, c_object, c_char_p)

_FORMATS = (
    (b"dltensor_versioned", b"used_dltensor_versioned", _Versioned),
    (b"dltensor", b"used_dltensor", _Unversioned),
)
# A capsule only points to its name, and may outlive this module.
_python_api("Py_IncRef", None, c_object)(_FORMATS)


class _Lease:
    """Calls a producer's deleter when it is dropped."""

    __slots__ = ("_address", "_deleter")

    def __init__(self, deleter: Any, address: int) -> None:
        self._deleter, self._address = deleter, address

    def __del__(self) -> None:
        if getattr(self, "_deleter", None):  # Ctrl-C may have stopped `__init__`.
            self._deleter(self._address)


def take_capsule(capsule: object) -> Tensor:
    """The tensor in a capsule, which is then marked as used."""
    for name, used_name, structure in _FORMATS:
        if _is_named(capsule, name):
            address = _pointer_in(capsule, name)
            _rename(capsule, used_name)
            return _take(structure, address)
    raise BufferError(f"__dlpack__ gave {capsule!r}, which is not an unused DLPack capsule")


def make_capsule(
    view: View, device: tuple[int, int], max_version: tuple[int, int] | None, is_copy: bool
) -> object:
    """A capsule that holds `view` until its consumer is done with it."""
    capsule = view.__dlpack__(max_version=max_version)
    name, _, structure = next(entry for entry in _FORMATS if _is_named(capsule, entry[0]))
    managed = structure.from_address(_pointer_in(capsule, name))
    managed.tensor.device_type, managed.tensor.device_id = device
    managed.flags |= _IS_COPIED if is_copy else 0
    return capsule


def devices_for(device_type: int) -> tuple[BackendDevice, ...]:
    """The devices that hold memory of a device type. For host memory no driver is started."""
    return find_devices(_BACKENDS[device_type]) if device_type in _BACKENDS else ()


def explain_absent(device_type: int) -> str | None:
    """Why there is no device for a device type, where a back end can say."""
    return explain_absence(_BACKENDS[device_type]) if device_type in _BACKENDS else None


def c_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """The strides of adjacent items, with the last axis fastest."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _take(structure: type[_Versioned | _Unversioned], address: int) -> Tensor:
    managed = structure.from_address(address)
    lease = _Lease(managed.deleter, address)  # Every version has its deleter in the same place.
    if managed.major > VERSION[0]:
        raise BufferError(f"the array is in DLPack {managed.major}, and treadle reads up to 1")
    tensor = managed.tensor
    item = tensor.code, tensor.bits, tensor.lanes
    dtype, foreign_type = _DTYPES.get(item), None
    if dtype is None:
        dtype = np.dtype(f"V{-(-tensor.bits * tensor.lanes // 8)}")
        foreign_type = _BEYOND_NUMPY.get(item, f"with DLPack's (code, bits, lanes) of {item}")
    ndim, steps, itemsize = tensor.ndim, tensor.strides, dtype.itemsize
    shape = tuple(tensor.shape[:ndim])
    if steps:  # The product wraps as in C, which CuPy's negative strides rely on.
        strides = tuple([c_int64(step * itemsize).value for step in steps[:ndim]])
    else:
        strides = c_strides(shape, itemsize)
    start, device = tensor.data + tensor.byte_offset, (tensor.device_type, tensor.device_id)
    is_readonly = bool(managed.flags & _READ_ONLY)
    return Tensor(start, shape, strides, dtype, is_readonly, device, lease, foreign_type)
