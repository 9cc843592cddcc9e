"""Python's own built-in functions."""

from __future__ import annotations

import builtins
import math
import operator
from functools import reduce
from types import FunctionType
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import joins, members, messages, numbers, operators
from treadle.compiler.frontend.builtin import Builtin, context, macro, portable
from treadle.compiler.frontend.functions import Function, Partial
from treadle.compiler.frontend.values import (
    ArrayView,
    Captured,
    Complex,
    Member,
    Range,
    Record,
    RecordRef,
    Scalar,
    Text,
    Value,
    Walk,
    describe,
    index,
    number,
    refusing_types,
)
from treadle.compiler.types import ScalarType, float64, int64, uint64
from treadle.errors import CompileError
from treadle.lang.operations import dtype_of, truth

_KINDS = {bool: "b", int: "biu", float: "f", complex: "c"}
_STANDS_FOR: dict[type, type] = {
    **dict.fromkeys((Builtin, Function, Partial), FunctionType),
    Range: range,
    Text: str,
}


@macro(bool)
def bool_(x: Value) -> Value:
    return Scalar(truth(x))


@macro(int)
def int_(x: Value) -> Value:
    return operators.convert(context(), x, int64)


@macro(float)
def float_(x: Value) -> Value:
    if not isinstance(x, str):
        return Scalar(numbers.real(operators.convert(context(), x, float64)).ir, is_weak=True)
    with refusing_types():
        return number(float(x))


@macro(complex)
def complex_(real: Value, imag: Value = None) -> Value:
    parts = [operators.operand(context(), part) for part in (real, imag) if part is not None]
    if len(parts) == 1 and isinstance(parts[0], Complex):
        return parts[0]
    promoted = operators.as_complex(context(), *map(numbers.real, parts))
    return Complex(promoted[0].real, promoted[0].imag if imag is None else promoted[1].real)


@macro(type)
def type_(value: Value) -> Value:
    value = operators.operand(context(), value)
    if not isinstance(value, Scalar | Complex):
        raise CompileError(f"type() takes a number in a kernel, not {describe(value)}")
    return value.type


@macro(isinstance)
def isinstance_(value: Value, classes: Value) -> Value:
    return number(_is_instance(value, classes))


def _is_instance(value: Value, class_: Value) -> bool:
    if isinstance(class_, tuple):
        return any(_is_instance(value, each) for each in class_)
    if isinstance(class_, ScalarType):
        value = joins.item_like(value)
        return isinstance(value, Scalar | Complex) and value.type is class_
    if not isinstance(class_, type):
        raise CompileError(f"isinstance() takes types, not {describe(class_)}")
    match value:
        case ArrayView(shape=()) if _is_instance(joins.item_like(value), class_):
            return True
        case Scalar(enum=type() as enum) if issubclass(enum, class_):
            return True
        case Scalar() | Complex():
            is_kind = value.type.kind in _KINDS.get(class_, "")
            return is_kind or issubclass(value.type.dtype.type, class_)
        case Member():
            return issubclass(value.enum, class_)
        case ArrayView():
            return issubclass(np.ndarray, class_) or hasattr(class_, "__dlpack__")
        case Record(class_=type() as own):
            return issubclass(own, class_)
        case Record(origin=None):
            return issubclass(tuple, class_) or getattr(class_, "_fields", ()) == (*value.fields,)
        case Record() | RecordRef():
            return issubclass(np.void, class_)
    if type(value) in _STANDS_FOR:
        return issubclass(_STANDS_FOR[type(value)], class_)
    return isinstance(value.obj if isinstance(value, Captured) else value, class_)


@macro(len)
def len_(value: Value) -> Value:
    is_text = isinstance(value, str)
    return Scalar(index(len(value)) if is_text else members.walk_of(context(), value).length)


@macro(range)
def range_(*args: Value) -> Value:
    if not 1 <= len(args) <= 3:
        raise CompileError(f"range() takes 1 to 3 arguments, not {len(args)}")
    given = [_range_argument(arg) for arg in operators.operands(context(), args)]
    start, stop, step = (ir.ZERO, *given, ir.ONE) if len(given) == 1 else (*given, ir.ONE)[:3]
    is_moving = context().out.apply("ne", step, ir.ZERO)
    context().check(is_moving, ValueError, "range() step cannot be zero")
    return Range(start, stop, step)


def _range_argument(value: Value) -> ir.Value:
    out = context().out
    if isinstance(value, Scalar) and value.type.kind == "b":
        return out.convert(value.ir, int64)
    if isinstance(value, Scalar) and value.type is uint64:
        fits = out.apply("le", value.ir, ir.constant(uint64, int64.max))
        context().check(fits, OverflowError, "range() counts in int64, which cannot hold ", value)
    return numbers.integer(out, value, "an argument of range()")


@macro(enumerate)
def enumerate_(iterable: Value, start: Value = None) -> Value:
    out, start = context().out, operators.operand(context(), start)
    first = ir.ZERO if start is None else numbers.integer(out, start, "the start")
    if isinstance(iterable, tuple):
        return tuple(
            (Scalar(out.apply("add", first, index(n))), item) for n, item in enumerate(iterable)
        )
    items = members.walk_of(context(), iterable)
    return Walk(items.length, lambda at: (Scalar(out.apply("add", first, at)), items.item(at)))


@macro(zip)
def zip_(*iterables: Value, strict: Value = None) -> Value:
    out, parts = context().out, [members.walk_of(context(), each) for each in iterables]
    for part in parts[1:] if strict is not None else ():
        is_fine = out.apply(
            "or", out.apply("eq", part.length, parts[0].length), out.apply("not", truth(strict))
        )
        context().check(is_fine, ValueError, "zip() arguments differ in length")
    if all(isinstance(each, tuple) for each in iterables):
        return tuple(zip(*iterables, strict=False))
    length = reduce(lambda a, b: out.apply("min", a, b), (part.length for part in parts))
    return Walk(length, lambda at: tuple(part.item(at) for part in parts))


@macro(reversed)
def reversed_(iterable: Value) -> Value:
    if isinstance(iterable, tuple):
        return iterable[::-1]
    out, items = context().out, members.walk_of(context(), iterable)
    last = out.apply("sub", items.length, ir.ONE)
    return Walk(items.length, lambda at: items.item(out.apply("sub", last, at)))


@macro(tuple)
def tuple_(iterable: Value) -> Value:
    return members.unpacked(context(), iterable)


@macro(print)
def print_(*values: Value, sep: Value = None, end: Value = None, flush: Value = None) -> None:
    sep, end = " " if sep is None else sep, "\n" if end is None else end
    message = [part for value in values for part in (sep, value)]
    messages.emit(context().out, "print", None, [], (*message[1:], end))


def _extreme(op: str, values: tuple[Value, ...]) -> Value:
    out = context().out
    if len(values) == 1:
        if isinstance(values[0], ArrayView) and len(values[0].shape) == 1:
            return context().call_builtin(f"array_{op}", values[0])
        values = members.unpacked(context(), values[0])
    if not values:
        raise CompileError(f"{op}() needs at least one number")
    role = f"{op}() takes real numbers"
    reals = [numbers.real(value, role) for value in operators.operands(context(), values)]
    operands = reals if all(real.type.kind == "b" for real in reals) else numbers.unify(out, *reals)

    def better(a: ir.Value, b: ir.Value) -> ir.Value:
        if a.type.kind != "f":
            return out.apply(op, a, b)
        wins = out.apply("lt", a, b) if op == "min" else out.apply("lt", b, a)
        return out.apply("select", out.apply("or", wins, out.apply("ne", a, a)), a, b)

    return Scalar(reduce(better, (operand.ir for operand in operands)), operands[0].is_weak)


@macro(min, np.minimum)
def minimum(*values: Any) -> Any:
    """The least of some numbers, or NaN if one of them is NaN."""
    return _extreme("min", values)


@macro(max, np.maximum)
def maximum(*values: Any) -> Any:
    """The greatest of some numbers, or NaN if one of them is NaN."""
    return _extreme("max", values)


@portable(builtins.abs, np.abs, operator.abs)
def abs(x: Any) -> Any:
    """The magnitude of a number."""
    if isinstance(x, complex):
        return math.hypot(x.real, x.imag)
    if isinstance(x, int):
        return -x if x < 0 else +x
    return math.fabs(x)


@portable(np.round, np.around)
def round(x: Any, decimals: Any = None) -> Any:
    """The nearest number with that many decimals, half to even, in the same kind of type."""
    if decimals is None:
        return x if isinstance(x, int) else np.rint(x)
    if isinstance(x, int):
        return type(x)(_round_integer(x, -decimals)) if decimals < 0 else x
    scale = _power_of_ten(builtins.abs(decimals))
    rounded = np.rint(x / scale) * scale if decimals < 0 else np.rint(x * scale) / scale
    if math.isfinite(rounded):
        return rounded
    return 0.0 * x if decimals < 0 and math.isfinite(x) else x  # The scale was out of range.


def _power_of_ten(n: int) -> float:
    """With no loop left at run time, so the host can do it for a device that lacks float64."""
    power = math.inf if n >> 9 else 1.0
    for bit, factor in enumerate((1e1, 1e2, 1e4, 1e8, 1e16, 1e32, 1e64, 1e128, 1e256)):
        power *= factor if n >> bit & 1 else 1.0
    return power


def _round_integer(x: int, zeros: int) -> int:
    """Exactly, where a trip through float64 would lose digits."""
    unit: int = 10**zeros
    count, rest = divmod(x, unit)
    is_up = rest > unit - rest or (rest == unit - rest and count % 2 == 1)
    return (count + is_up) * unit if zeros < 19 else 0


@portable(builtins.round)
def python_round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return int(round(number))
    return round(number, ndigits)


@portable(divmod, np.divmod)
def divmod_(a: Any, b: Any) -> tuple[Any, Any]:
    return a // b, a % b


@portable(sum)
def sum_(iterable: Any, start: Any = 0) -> Any:
    for item in iterable:
        start += item
    return start


@portable(any)
def any_(iterable: Any) -> bool:
    found = False
    for item in iterable:
        found |= bool(item)
    return found


@portable(all)
def all_(iterable: Any) -> bool:
    holds = True
    for item in iterable:
        holds &= bool(item)
    return holds


@macro(np.iinfo)
def iinfo(dtype: Value) -> Value:
    with refusing_types():
        return np.iinfo(dtype_of(dtype))


@macro(np.finfo)
def finfo(dtype: Value) -> Value:
    with refusing_types():
        return np.finfo(dtype_of(dtype))
