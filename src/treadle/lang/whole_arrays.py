"""NumPy's functions of whole arrays that allocate nothing. Each is a loop in the calling thread."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.values import ArrayView, Scalar, Value, describe
from treadle.errors import CompileError


@macro()
def _array(value: Value) -> Value:
    if not isinstance(value, ArrayView):
        raise CompileError(f"an array is needed, not {describe(value)}")
    return value


@macro()
def _broadcast(values: tuple[Value, ...], like: ArrayView) -> Value:
    """The arrays among the values, stretched to the shape of another. Numbers stay as they are."""
    out = context().out

    def stretched(array: ArrayView) -> ArrayView:
        if (missing := len(like.shape) - len(array.shape)) < 0:
            raise CompileError(f"cannot broadcast {describe(array)} into {describe(like)}")
        fits, strides = ir.TRUE, [ir.ZERO] * missing
        for own, wanted, step in zip(array.shape, like.shape[missing:], array.strides, strict=True):
            is_single = out.apply("eq", own, ir.ONE)
            fits = out.apply("and", fits, out.apply("or", is_single, out.apply("eq", own, wanted)))
            strides.append(out.apply("select", is_single, ir.ZERO, step))
        source, target = (tuple(map(Scalar, each.shape)) for each in (array, like))
        context().check(fits, ValueError, "cannot broadcast shape ", source, " into ", target)
        return array.replace(shape=like.shape, strides=tuple(strides))

    return tuple(stretched(value) if isinstance(value, ArrayView) else value for value in values)


def _store_each(out: Any, function: Any, inputs: Any, at: Any) -> None:
    if len(at) < out.ndim:
        for position in range(out.shape[len(at)]):
            _store_each(out, function, inputs, (*at, position))
    else:
        items: Any = ()
        for each in inputs:
            items = (*items, each[at] if isinstance(each, np.ndarray) else each)
        out[at] = function(*items)


@portable(arrays=True)
def ufunc_into(out: Any, function: Any, *inputs: Any) -> Any:
    """`np.sin(x, out)` and its kin."""
    _store_each(out, function, _broadcast(inputs, _array(out)), ())
    return out


def _fold(op: Any, total: Any, array: Any) -> Any:
    """`total` combined with each item in turn, with the last axis moving fastest."""
    if _array(array).ndim == 0:
        return op(total, array[()])
    for part in array:
        total = op(total, part) if array.ndim == 1 else _fold(op, total, part)
    return total


def _first(array: Any) -> Any:
    if _array(array).size == 0:
        raise ValueError("an empty array has no least or greatest item")
    return array[(0,) * array.ndim]


def _position_of_best(beats: Any, array: Any) -> Any:
    """The flat position of the first item that no other beats, or of the first NaN."""

    def visit(state: Any, item: Any) -> Any:
        best, where, position = state
        if best == best and (beats(item, best) or item != item):
            best, where = item, position
        return best, where, position + 1

    return _fold(visit, (_first(array), 0, 0), array)[1]


def _total(op: Any, start: Any, array: Any) -> Any:
    """As in NumPy, float16 is combined in float32, since a sum of it stops growing at 2,048."""
    return _fold(op, np.float32(start) if _array(array).dtype == np.float16 else start, array)


def _narrowed(total: Any, array: Any) -> Any:
    return np.float16(total) if array.dtype == np.float16 else total


@portable(np.sum, arrays=True)
def array_sum(array: Any) -> Any:
    return _narrowed(_total(operator.add, 0, array), array)


@portable(np.prod, arrays=True)
def array_prod(array: Any) -> Any:
    return _narrowed(_total(operator.mul, 1, array), array)


@portable(np.mean, arrays=True)
def array_mean(array: Any) -> Any:
    return _narrowed(_total(operator.add, 0.0, array) / array.size, array)


@portable(np.any, arrays=True)
def array_any(array: Any) -> Any:
    return _fold(np.logical_or, False, array)


@portable(np.all, arrays=True)
def array_all(array: Any) -> Any:
    return _fold(np.logical_and, True, array)


@portable(np.min, np.amin, arrays=True)
def array_min(array: Any) -> Any:
    return _fold(min, _first(array), array).astype(array.dtype)


@portable(np.max, np.amax, arrays=True)
def array_max(array: Any) -> Any:
    return _fold(max, _first(array), array).astype(array.dtype)


@portable(np.argmin, arrays=True)
def array_argmin(array: Any) -> Any:
    return _position_of_best(operator.lt, array)


@portable(np.argmax, arrays=True)
def array_argmax(array: Any) -> Any:
    return _position_of_best(operator.gt, array)
