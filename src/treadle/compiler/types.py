"""The type objects: `float32` and its kin, array types and signatures, and how types promote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

SHORT = 1 << 30
_LARGEST_FLOAT = {16: 2**16 - 2**5, 32: 2**128 - 2**104, 64: 2**1024 - 2**971}


class ScalarType:
    """A number type. It passes as a NumPy dtype, casts when called, and spells signatures."""

    __slots__ = ("bits", "dtype", "itemsize", "kind", "max", "min", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        """Such as "float32"."""
        self.dtype: np.dtype[Any] = np.dtype(name)
        """NumPy's dtype for it."""
        self.kind: str = self.dtype.kind
        """NumPy's letter: "b", "i", "u", "f" or "c"."""
        self.itemsize: int = self.dtype.itemsize
        """The bytes that an item takes."""
        self.bits = 1 if self.kind == "b" else 8 * self.itemsize
        """The bits that hold its value: 1 for bool."""
        self.min = -(1 << self.bits - 1) if self.kind == "i" else 0
        """The lowest finite value, or that of each part of a complex number."""
        self.max = self.min + (1 << self.bits) - 1
        """The highest finite value, likewise."""
        if self.kind in "fc":
            self.max = _LARGEST_FLOAT[self.bits // 2 if self.kind == "c" else self.bits]
            self.min = -self.max

    def __call__(self, *args: Any) -> Any:
        """`float32(x)` converts a number; `float32(float32, int64)` is a signature."""
        if all(isinstance(arg, ScalarType | ArrayType) for arg in args):
            return Signature(self, args)
        return self.dtype.type(*args)

    def __getitem__(self, axes: slice | tuple[slice, ...]) -> ArrayType:
        """`float32[:, ::1]` is the type of matrices whose rows are contiguous."""
        axes = axes if isinstance(axes, tuple) else (axes,)
        if any(axis not in (slice(None), slice(None, None, 1)) for axis in axes):
            raise TypeError(f"write an array type with : and ::1, as in {self}[:, ::1]")
        unit_axis = next((n for n, axis in enumerate(axes) if axis.step), None)
        return ArrayType(self.dtype, len(axes), unit_axis)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ScalarType):
            return self is other
        return isinstance(other, np.dtype | type | str) and self.dtype == other

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return scalar_type, (self.name,)


class ArrayType(NamedTuple):
    """What a kernel is compiled for, of an array. Its lengths are run-time values."""

    dtype: np.dtype[Any]
    ndim: int
    unit_axis: int | None = None
    """The axis along which items are known to be adjacent."""
    is_aligned: bool = True
    is_short: bool = False
    """Whether no length or stride is over SHORT, so that sums of indices fit in 32 bits."""

    def __repr__(self) -> str:
        axes = ("::1" if axis == self.unit_axis else ":" for axis in range(self.ndim))
        return f"{self.dtype}[{', '.join(axes) or '()'}]"


class Signature(NamedTuple):
    """The declared types of a function's result (None for none) and arguments."""

    result: ScalarType | None
    arguments: tuple[ScalarType | ArrayType, ...]

    def __repr__(self) -> str:
        return f"{self.result or 'void'}({', '.join(map(repr, self.arguments))})"


def void(*arguments: ScalarType | ArrayType) -> Signature:
    """The signature of a kernel, as in `void(float32[:], int64)`."""
    return Signature(None, arguments)


boolean = ScalarType("bool")
int8 = ScalarType("int8")
int16 = ScalarType("int16")
int32 = ScalarType("int32")
int64 = ScalarType("int64")
uint8 = ScalarType("uint8")
uint16 = ScalarType("uint16")
uint32 = ScalarType("uint32")
uint64 = ScalarType("uint64")
float16 = ScalarType("float16")
float32 = ScalarType("float32")
float64 = ScalarType("float64")
complex64 = ScalarType("complex64")
complex128 = ScalarType("complex128")

SCALAR_TYPES = {value.dtype: value for value in globals().values() if type(value) is ScalarType}


def scalar_type(dtype: Any) -> ScalarType:
    """The type object of a NumPy dtype, or of anything that NumPy takes for one."""
    try:
        return SCALAR_TYPES[np.dtype(dtype)]
    except KeyError:
        raise TypeError(f"{np.dtype(dtype)} is not a number type that kernels have") from None


def sized(kind: str, bits: int) -> ScalarType:
    """The type of a kind ("i", "u", "f" or "c") and a width."""
    return SCALAR_TYPES[np.dtype(f"{kind}{bits // 8}")]


def check_dtype(dtype: np.dtype[Any]) -> None:
    """Raise TypeError unless kernels can hold items of this type: numbers, or records of them."""
    if dtype.names:
        for name in dtype.names:
            check_dtype(dtype[name].base)
    elif not dtype.isnative:
        raise TypeError(
            f"dtype {dtype.str} has a foreign byte order; "
            "convert with a.astype(a.dtype.newbyteorder('='))"
        )
    elif dtype not in SCALAR_TYPES:
        raise TypeError(f"dtype {dtype} is not supported: kernels hold numbers and records of them")


def has_gaps(dtype: np.dtype[Any]) -> bool:
    """Whether a record has bytes outside its fields, which may be those of a wider record."""
    fields = [dtype[name] for name in dtype.names or ()]
    covered = sum(field.itemsize for field in fields)
    return bool(fields) and (covered != dtype.itemsize or any(has_gaps(f.base) for f in fields))


def array_type(
    dtype: np.dtype[Any],
    shape: Sequence[int],
    strides: Sequence[int],
    is_aligned: bool,
    may_be_short: bool = False,
) -> ArrayType:
    """The type of an array with this layout. Strides are in bytes."""
    ndim = len(shape)
    is_short = may_be_short and max(map(abs, (0, *shape, *strides))) <= SHORT
    if ndim and strides[-1] == dtype.itemsize:  # The usual case, quickly.
        return ArrayType(dtype, ndim, ndim - 1, is_aligned, is_short)
    candidates = (ndim - 1, *range(ndim - 1)) if ndim else ()
    adjacent = (n for n in candidates if strides[n] == dtype.itemsize or shape[n] < 2 or 0 in shape)
    return ArrayType(dtype, ndim, next(adjacent, None), is_aligned, is_short)


def widen(type_: ScalarType) -> ScalarType:
    """The type in which arithmetic on a value is done."""
    return int32 if type_.kind in "biu" and type_.bits < 32 else type_


def promote(a: ScalarType, b: ScalarType) -> ScalarType:
    """The type of arithmetic between two real types."""
    a, b = widen(a), widen(b)
    if a.kind == b.kind:
        return a if a.bits >= b.bits else b
    if "f" in (a.kind, b.kind):
        return a if a.kind == "f" else b
    return uint64 if a is uint64 or b is uint64 else int64
