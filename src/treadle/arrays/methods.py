"""The array functions, spelled as the methods and operators of an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

import treadle as td
from treadle.core.storage import Storage

if TYPE_CHECKING:
    from treadle.arrays.array import Array

Axes: TypeAlias = int | tuple[int, ...] | None
Operator: TypeAlias = Callable[["Methods", Any], "Array"]
_OPERANDS = Storage, int, float, complex, np.number, np.bool_


def _takes(name: str, array: Methods, other: object) -> bool:
    if isinstance(other, _OPERANDS) or hasattr(other, "__dlpack__"):
        return True
    is_repetition = name == "multiply" and hasattr(array, "_is_item")  # As in `[0] * x[0]`.
    return isinstance(other, list | tuple) and not is_repetition


def operator_method(name: str) -> Operator:
    def method(self: Methods, other: Any) -> Any:
        return getattr(td, name)(self, other) if _takes(name, self, other) else NotImplemented

    return method


def _arithmetic(name: str) -> tuple[Operator, Operator, Operator]:
    """An operator, its reflection and its form in place."""

    def reflected(self: Methods, other: Any) -> Any:
        return getattr(td, name)(other, self) if _takes(name, self, other) else NotImplemented

    def in_place(self: Methods, other: Any) -> Any:
        if not _takes(name, self, other):
            return NotImplemented
        return getattr(td, name)(self, other, out=None if hasattr(self, "_is_item") else self)

    return operator_method(name), reflected, in_place


class Methods(Storage):
    """The base of `Array`. Each method calls `td.name`, which loads its module on first use."""

    __slots__ = ()

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", td.__array_api_version__):
            raise ValueError(
                f"treadle has the Array API up to {td.__array_api_version__}, not {api_version!r}"
            )
        return td

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        """The items as another type."""
        return td.astype(self, dtype, copy=copy)

    def clip(self, min: Any = None, max: Any = None, *, out: Array | None = None) -> Array:
        """The items, limited to a range."""
        return cast("Array", td.clip(self, min, max, out=out))

    def conj(self) -> Array:
        """The items with their imaginary parts negated."""
        return cast("Array", td.conj(self))

    def round(self, decimals: int = 0, *, out: Array | None = None) -> Array:
        """The nearest numbers with that many decimals, half to even."""
        return cast("Array", td.round(self, decimals, out=out))

    def sum(
        self, axis: Axes = None, dtype: Any = None, out: Array | None = None, keepdims: bool = False
    ) -> Array:
        """The sum along some axes, or all."""
        return _into(out, td.sum(self, axis, dtype, keepdims=keepdims))

    def prod(
        self, axis: Axes = None, dtype: Any = None, out: Array | None = None, keepdims: bool = False
    ) -> Array:
        """The product along some axes, or all."""
        return _into(out, td.prod(self, axis, dtype, keepdims=keepdims))

    def mean(
        self, axis: Axes = None, dtype: Any = None, out: Array | None = None, keepdims: bool = False
    ) -> Array:
        """The mean along some axes, or all."""
        return _into(out, td.mean(self, axis, dtype, keepdims=keepdims))

    def min(self, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
        """The least item along some axes, or all."""
        return _into(out, td.min(self, axis, keepdims=keepdims))

    def max(self, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
        """The greatest item along some axes, or all."""
        return _into(out, td.max(self, axis, keepdims=keepdims))

    def any(self, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
        """Whether any item along some axes, or all, is nonzero."""
        return _into(out, td.any(self, axis, keepdims=keepdims))

    def all(self, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
        """Whether every item along some axes, or all, is nonzero."""
        return _into(out, td.all(self, axis, keepdims=keepdims))

    def argmin(
        self, axis: int | None = None, out: Array | None = None, keepdims: bool = False
    ) -> Array:
        """The index of the first least item."""
        return _into(out, td.argmin(self, axis, keepdims=keepdims))

    def argmax(
        self, axis: int | None = None, out: Array | None = None, keepdims: bool = False
    ) -> Array:
        """The index of the first greatest item."""
        return _into(out, td.argmax(self, axis, keepdims=keepdims))

    def var(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Array | None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Array:
        """The variance along some axes, or all."""
        items = self if dtype is None else td.astype(self, dtype, copy=False)
        return _into(out, td.var(items, axis, correction=ddof, keepdims=keepdims))

    def std(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Array | None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Array:
        """The standard deviation along some axes, or all."""
        items = self if dtype is None else td.astype(self, dtype, copy=False)
        return _into(out, td.std(items, axis, correction=ddof, keepdims=keepdims))

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: Array | None = None) -> Array:
        """The running sums along an axis, or of all items in C's order."""
        return _into(out, td.cumulative_sum(self._along(axis), axis, dtype))

    def cumprod(
        self, axis: int | None = None, dtype: Any = None, out: Array | None = None
    ) -> Array:
        """The running products along an axis, or of all items in C's order."""
        return _into(out, td.cumulative_prod(self._along(axis), axis, dtype))

    def _along(self, axis: int | None) -> Methods:
        return cast("Array", self).ravel() if axis is None and self._view.ndim > 1 else self

    def take(self, indices: Any, axis: int | None = None) -> Array:
        """The items at some indices along an axis, or of the flattened array."""
        return td.take(self, indices, axis)

    def nonzero(self) -> tuple[Array, ...]:
        """For each axis, the indices of the items that are not zero."""
        return td.nonzero(self)

    def argsort(
        self,
        axis: int | None = -1,
        *,
        descending: bool = False,
        stable: bool = True,
        key: Callable[[Any], Any] | None = None,
    ) -> Array:
        """The indices that would sort an axis, with the options of `td.sort`."""
        return td.argsort(self, axis, descending=descending, stable=stable, key=key)

    # Operators. NumPy's scalars leave theirs to an Array, and its arrays do their own.

    __array_priority__ = -1.0
    __lt__, __le__ = operator_method("less"), operator_method("less_equal")
    __gt__, __ge__ = operator_method("greater"), operator_method("greater_equal")
    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("bitwise_right_shift")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")

    def __neg__(self) -> Array:
        return cast("Array", td.negative(self))

    def __pos__(self) -> Array:
        return cast("Array", td.positive(self))

    def __abs__(self) -> Array:
        return cast("Array", td.abs(self))

    def __invert__(self) -> Array:
        return cast("Array", td.bitwise_invert(self))

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return td.floor_divide(other, self), td.remainder(other, self)

    def __matmul__(self, other: Any) -> Array:
        return td.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Array:
        return td.matmul(other, self)


def _into(out: Array | None, result: Array) -> Array:
    """The `out` of NumPy's methods, which `np.sum(x)` and its kin always pass."""
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, and the result {result.shape}")
    out[...] = result
    return out
