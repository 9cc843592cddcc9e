"""The methods of arrays and numbers. `array_x` is the method `x` of an array."""

from __future__ import annotations

from typing import Any

from treadle.compiler import ir
from treadle.compiler.frontend import memory, numbers, operators
from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.values import (
    ArrayView,
    Scalar,
    Value,
    describe,
    index,
    refusing_types,
)
from treadle.compiler.types import ScalarType, scalar_type
from treadle.errors import CompileError
from treadle.lang.operations import dtype_of, emit


def item_at(array: Value, key: Value) -> ArrayView:
    """The one item that `array[key]` is."""
    if not isinstance(array, ArrayView):
        raise CompileError(f"an array is needed, not {describe(array)}")
    item = memory.subscript(context(), array, operators.key(context(), key))
    if item.shape:
        raise CompileError(f"{describe(array)} needs an integer for each axis, not {describe(key)}")
    return item


@portable(arrays=True)
def fill(array: Any, value: Any) -> None:
    for position in range(len(array)):
        array[position] = value


@macro()
def array_fill(array: ArrayView, value: Value) -> None:
    memory.store(context(), array, value)


def _require_dense(array: ArrayView, first_axis: int, what: str) -> None:
    out = context().out
    dense = memory.dense_strides(out, array.shape, array.dtype.itemsize)
    is_empty = out.apply("eq", memory.product(out, array.shape), ir.ZERO)
    for axis in range(first_axis, len(dense)):
        is_short = out.apply("or", is_empty, out.apply("le", array.shape[axis], ir.ONE))
        is_dense = out.apply("or", out.apply("eq", array.strides[axis], dense[axis]), is_short)
        context().check(is_dense, ValueError, f"{what} needs a C-contiguous array")


@macro()
def array_reshape(array: ArrayView, *shape: Value) -> ArrayView:
    out = context().out
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    shape = operators.key(context(), shape)
    extents = [numbers.integer(out, extent, "a length") for extent in shape]
    size = memory.product(out, array.shape)
    for axis, extent in enumerate(extents):
        if extent.lo <= -1 <= extent.hi:
            others = memory.product(out, (*extents[:axis], *extents[axis + 1 :]))
            is_inferred = out.apply(
                "and", out.apply("eq", extent, index(-1)), out.apply("lt", ir.ZERO, others)
            )
            extents[axis] = out.apply(
                "select", is_inferred, out.apply("floordiv", size, others), extent
            )
    fits, rest = out.apply("eq", memory.product(out, tuple(extents)), size), size
    for extent in extents:  # Dividing catches the products that are equal only by wrapping.
        fits = out.apply("and", fits, out.apply("le", ir.ZERO, extent))
        rest = out.apply("floordiv", rest, extent)
    fits = out.apply("and", fits, out.apply("eq", rest, out.apply("min", size, ir.ONE)))
    context().check(fits, ValueError, "cannot reshape ", Scalar(size), " items into shape ", shape)
    _require_dense(array, 0, "reshape")
    strides = memory.dense_strides(out, tuple(extents), array.dtype.itemsize)
    return array.replace(shape=tuple(extents), strides=strides)


@portable(arrays=True)
def array_ravel(array: Any) -> Any:
    return array if array.ndim == 1 else array.reshape(array.size)


@portable(arrays=True)
def array_transpose(array: Any) -> Any:
    return array.T


@macro()
def array_view(array: ArrayView, dtype: Value) -> ArrayView:
    out, dtype = context().out, dtype_of(dtype)
    is_plain = not (dtype.names or array.dtype.names or "c" in (dtype.kind, array.dtype.kind))
    if dtype == array.dtype or (dtype.itemsize == array.dtype.itemsize and is_plain):
        return array.replace(dtype=dtype)
    if array.access.space == "local" or not array.shape:
        raise CompileError(f"{describe(array)} can be viewed only as numbers of the same size")
    if dtype.itemsize != array.dtype.itemsize:
        _require_dense(array, len(array.shape) - 1, "a view of another item size")
        itemsize = index(dtype.itemsize)
        size = out.apply("mul", array.shape[-1], index(array.dtype.itemsize))
        message = f"the last axis is not a whole number of {dtype} items"
        _require_multiple(size, dtype.itemsize, message)
        array = array.replace(
            shape=(*array.shape[:-1], out.apply("floordiv", size, itemsize)),
            strides=(*array.strides[:-1], itemsize),
        )
    is_aligned = array.access.is_aligned and dtype.alignment <= array.dtype.alignment
    if array.access.space in ("shared", "cluster") and not is_aligned:  # Its start suits any type.
        for distance in (array.offset, *array.strides):
            _require_multiple(distance, dtype.alignment, f"the view is not aligned for {dtype}")
        is_aligned = True
    return array.replace(dtype=dtype, access=array.access._replace(is_aligned=is_aligned))


def _require_multiple(value: ir.Value, of: int, message: str) -> None:
    out = context().out
    divides = out.apply("eq", out.apply("mod", value, index(of)), ir.ZERO)
    context().check(divides, ValueError, message)


def _number_type(dtype: Value) -> ScalarType:
    with refusing_types():
        return scalar_type(dtype_of(dtype))


@macro()
def number_view(value: Value, dtype: Value) -> Value:
    value, type_ = numbers.real(value), _number_type(dtype)
    if type_.bits != value.type.bits or type_.kind == "c":
        raise CompileError(f"cannot view {describe(value)} as {type_}: their sizes differ")
    return emit("bitcast", type_, value.ir)


@macro()
def number_astype(value: Value, dtype: Value) -> Value:
    return operators.convert(context(), value, _number_type(dtype))


@portable()
def number_conjugate(value: Any) -> Any:
    return complex(value.real, -value.imag) if isinstance(value, complex) else value
