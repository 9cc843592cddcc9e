"""Questions about dtypes, which NumPy 2's rules answer, and about the namespace itself."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.arrays.creation import DeviceLike
from treadle.compiler.types import SCALAR_TYPES, scalar_type
from treadle.core.device import Device, get_devices

Dtype: TypeAlias = np.dtype[Any]

_MAX_AXES = 64


class FloatInfo(NamedTuple):
    """The limits of a floating-point type."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: Dtype


class IntegerInfo(NamedTuple):
    """The limits of an integer type."""

    bits: int
    max: int
    min: int
    dtype: Dtype


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype or array, or of the parts of a complex one."""
    info = np.finfo(_dtype_of(type))
    limits = info.eps, info.max, info.min, info.smallest_normal
    eps, largest, least, smallest_normal = map(float, limits)
    return FloatInfo(info.bits, eps, largest, least, smallest_normal, info.dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype or array."""
    if (dtype := _dtype_of(type)).kind not in "iu":
        raise ValueError(f"iinfo takes an integer dtype, not {dtype}")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether a dtype, or that of an array, promotes to another."""
    return np.can_cast(_dtype_of(from_), np.dtype(to))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "integral", or any in a tuple of those."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    kinds = tuple(each if isinstance(each, str) else np.dtype(each).type for each in kinds)
    return np.isdtype(np.dtype(dtype), kinds)


def result_type(*arrays_and_dtypes: Any) -> Dtype:
    """The dtype to which arrays, dtypes and scalars promote. Python's scalars are weak."""
    return np.result_type(
        *(x if isinstance(x, int | float | complex) else _dtype_of(x) for x in arrays_and_dtypes)
    )


def _dtype_of(obj: Any) -> Dtype:
    return scalar_type(obj if isinstance(obj, type) else getattr(obj, "dtype", obj)).dtype


class NamespaceInfo:
    """What the Array API lets a program ask of a namespace."""

    def capabilities(self) -> dict[str, bool | int]:
        """The standard's optional features."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": _MAX_AXES,
        }

    def default_device(self) -> Device:
        """The current device."""
        return Device()

    def devices(self) -> list[Device]:
        """All devices, the best first."""
        return list(get_devices())

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, Dtype]:
        """The dtypes that functions choose when they are given none."""
        Device(device)
        return {
            "real floating": np.dtype(np.float64),
            "complex floating": np.dtype(np.complex128),
            "integral": np.dtype(np.int64),
            "indexing": np.dtype(np.int64),
        }

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, Dtype]:
        """The standard's dtypes by name, or those of a `kind` that `isdtype` takes."""
        Device(device)
        standard = (dtype for dtype in SCALAR_TYPES if dtype != np.float16)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The namespace's capabilities, devices and dtypes."""
    return NamespaceInfo()
