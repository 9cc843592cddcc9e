"""Python's operators over all values. What takes more than an instruction is a builtin's job."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from enum import Enum
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import memory, numbers
from treadle.compiler.frontend.builtin import Builtin
from treadle.compiler.frontend.functions import Function, Partial
from treadle.compiler.frontend.values import (
    ArrayView,
    Captured,
    Complex,
    Member,
    Record,
    RecordRef,
    Scalar,
    Text,
    Value,
    describe,
    index,
    literal,
    number,
    tuple_of,
)
from treadle.compiler.types import ScalarType, boolean, float32, promote, sized
from treadle.errors import CompileError

if TYPE_CHECKING:
    from treadle.compiler.frontend.context import Context

_ON_LITERALS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv,
    "%": operator.mod, "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<<": operator.lshift, ">>": operator.rshift, "**": operator.pow,
}  # fmt: skip
_MAX_LITERAL_BITS = 4096
_Constant = str | Enum | type | ScalarType | np.dtype | Builtin | None
"""The values that are known in full at compile time."""
_ITEMS = tuple, Record, RecordRef


def operand(context: Context, value: Value) -> Value:
    """Where a number is wanted, a 0-d array stands for its item."""
    is_item = isinstance(value, ArrayView) and not value.shape
    return memory.load(context.out, value) if is_item else value


def key(context: Context, value: Value) -> Value:
    """An index, or a tuple of them."""
    if isinstance(value, tuple):
        return tuple(operand(context, part) for part in value)
    return operand(context, value)


def operands(context: Context, values: Iterable[Value], as_floats: bool = False) -> list[Value]:
    """A literal of over 64 bits becomes a float beside one, and is an error beside an integer."""
    items = [operand(context, value) for value in values]
    kinds = {item.type.kind for item in items if isinstance(item, Scalar | Complex)}
    adopt = numbers.huge_as_float if as_floats or kinds & {"f", "c"} else number
    return [adopt(item) if type(item) is int else item for item in items]


def truth(context: Context, value: Value) -> ir.Value:
    value = operand(context, value)
    if isinstance(value, Scalar | Complex):
        return numbers.cast(context.out, value, boolean)
    if isinstance(value, ArrayView):
        raise CompileError("an array has no truth value", hint="test one of its items")
    if isinstance(value, Member):
        return _holds_for(context, value, lambda member: truth(context, member))
    if isinstance(value, Function | Partial | np.dtype):
        return ir.TRUE
    if isinstance(value, Record) and value.class_:
        return ir.constant(boolean, bool(value.fields))
    if not isinstance(value, _Constant | tuple | int):
        raise CompileError(f"{describe(value)} has no truth value in a kernel")
    return ir.constant(boolean, bool(value))


def _holds_for(context: Context, value: Member, test: Callable[[Enum], ir.Value]) -> ir.Value:
    """A test of constants, made of the member that is chosen at run time."""
    out, result = context.out, ir.FALSE
    for position, member in enumerate(value.enum):
        is_it = out.apply("eq", value.position.ir, index(position))
        result = out.apply("select", is_it, test(member), result)
    return result


def convert(context: Context, value: Value, type_: ScalarType) -> Scalar | Complex:
    out, value = context.out, operand(context, value)
    if type_.kind != "c":
        return Scalar(numbers.cast(out, value, type_))
    return Complex(*map(Scalar, memory.complex_parts(out, value, sized("f", type_.bits // 2))))


def as_complex(context: Context, *values: Scalar | Complex) -> list[Complex]:
    """The values as complex numbers of one type."""
    zero = numbers.real(number(0.0))
    pairs = [(v.real, v.imag) if isinstance(v, Complex) else (v, zero) for v in values]
    parts = numbers.as_floats(context.out, *(part for pair in pairs for part in pair))
    type_ = promote(parts[0].type, float32)
    parts = [Scalar(context.out.convert(part.ir, type_), part.is_weak) for part in parts]
    return list(map(Complex, parts[::2], parts[1::2]))


def unary(context: Context, symbol: str, value: Value) -> Value:
    value = operand(context, value)
    if (x := _literal_value(value)) is not None:
        return literal({"-": -x, "+": x, "~": ~x}[symbol])
    if isinstance(value, Complex):
        return Complex(*(unary(context, symbol, part) for part in (value.real, value.imag)))
    return numbers.unary(context.out, symbol, numbers.real(value, f"{symbol} needs a number"))


def binary(context: Context, symbol: str, a: Value, b: Value) -> Value:
    if (folded := _of_literals(symbol, a, b)) is not None:
        return folded
    a, b = operands(context, (a, b), as_floats=symbol == "/")
    if isinstance(a, Scalar) and isinstance(b, Scalar) and symbol != "@":
        return _real(context, symbol, a, b)
    if isinstance(a, Scalar | Complex) and isinstance(b, Scalar | Complex):
        if symbol == "**" and b.type.kind in "biu":
            return context.call_builtin("integer_power", a, b)
        if symbol in ("+", "-", "*", "/", "**"):
            return _complex(context, symbol, *as_complex(context, a, b))
    elif symbol == "+" and isinstance(a, tuple) and isinstance(b, tuple):
        return tuple_of(a + b)
    elif symbol == "*" and (isinstance(a, tuple) or isinstance(b, tuple)):
        items, count = (a, b) if isinstance(a, tuple) else (b, a)
        return tuple_of(items, context.constant(count, "a tuple's repeat count"))
    elif symbol == "|" and all(isinstance(t, type | ScalarType | tuple) for t in (a, b)):
        return a, b  # A union, for isinstance.
    hint = None
    if isinstance(a, ArrayView) or isinstance(b, ArrayView):
        hint = "a kernel works on the items of an array, one by one"
    elif isinstance(a, str):
        hint = "use an f-string"
    raise CompileError(f"{symbol} is not defined for {describe(a)} and {describe(b)}", hint=hint)


def _literal_value(value: Value) -> int | None:
    if isinstance(value, Scalar) and value.is_literal:
        return int(value.ir.attr)
    return value if type(value) is int else None


def _of_literals(symbol: str, a: Value, b: Value) -> Value:
    """An expression of integer literals is a literal, with the value that Python gives it."""
    x, y = _literal_value(a), _literal_value(b)
    if x is None or y is None or symbol not in _ON_LITERALS:
        return None
    bits = {"**": (x.bit_length() - 1) * abs(y), "<<": y}.get(symbol, x.bit_length())
    if x and bits > _MAX_LITERAL_BITS:
        raise CompileError(f"an integer of over {_MAX_LITERAL_BITS} bits does not fit in 64")
    try:
        return literal(_ON_LITERALS[symbol](x, y))
    except (ArithmeticError, ValueError):  # Division by zero and the like have rules of their own.
        return None


def _real(context: Context, symbol: str, a: Scalar, b: Scalar) -> Value:
    out = context.out
    if symbol == "**":
        if b.type.kind == "f":
            return _float_power(context, a, b)
        base = numbers.unify(out, a, b)[0]
        if b.is_literal and 1 <= b.ir.attr <= 3:
            return reduce(lambda x, y: numbers.binary(out, "*", x, y), [base] * b.ir.attr)
        return context.call_builtin("integer_power", base, b)
    if symbol in ("//", "%") and "f" in (a.type.kind, b.type.kind):
        return context.call_builtin("float_divmod", a, b)[symbol == "%"]
    return numbers.binary(out, symbol, a, b)


def _float_power(context: Context, base: Scalar, exponent: Scalar) -> Value:
    if exponent.ir.is_constant and exponent.ir.attr == 2:
        base = numbers.as_floats(context.out, base, exponent)[0]
        return numbers.binary(context.out, "*", base, base)
    is_root = exponent.ir.is_constant and exponent.ir.attr == 0.5  # NumPy takes this way too.
    if is_root:
        return context.call_builtin("sqrt", numbers.as_floats(context.out, base, exponent)[0])
    return context.call_builtin("float_power", base, exponent)


def _complex(context: Context, symbol: str, a: Complex, b: Complex) -> Value:
    if symbol in "+-":
        pairs = (a.real, b.real), (a.imag, b.imag)
        return Complex(*(numbers.binary(context.out, symbol, *pair) for pair in pairs))
    name = {"*": "complex_multiply", "/": "complex_divide", "**": "float_power"}[symbol]
    return context.call_builtin(name, a, b)


def compare(context: Context, symbol: str, a: Value, b: Value) -> ir.Value:
    out = context.out
    if symbol in ("is not", "not in"):
        return out.apply("not", compare(context, symbol.replace("not", "").strip(), a, b))
    if symbol == "in":
        if not isinstance(b, tuple):
            raise CompileError(f"`in` needs a tuple on its right, not {describe(b)}")
        tests = [compare(context, "==", a, item) for item in b]
        return reduce(lambda x, y: out.apply("or", x, y), tests, ir.FALSE)
    are_peers = isinstance(a, Member) and isinstance(b, Member) and a.enum is b.enum
    if are_peers and symbol in ("==", "is"):
        return compare(context, "==", a.position, b.position)
    if isinstance(a, Member):
        return _holds_for(context, a, lambda member: compare(context, symbol, member, b))
    if isinstance(b, Member):
        return _holds_for(context, b, lambda member: compare(context, symbol, a, member))
    if symbol == "is":
        return _identical(context, a, b)
    a, b = operands(context, (a, b))
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return numbers.compare(out, symbol, a, b)
    if symbol == "!=":
        return out.apply("not", compare(context, "==", a, b))
    if symbol == "==" and isinstance(a, Scalar | Complex) and isinstance(b, Scalar | Complex):
        a, b = ((z.real, z.imag) for z in as_complex(context, a, b))
    if isinstance(a, _ITEMS) and isinstance(b, _ITEMS):
        return _compare_items(context, symbol, *(memory.items_of(out, each) for each in (a, b)))
    is_opaque = isinstance(a, Captured | Text) or isinstance(b, Captured | Text)
    if symbol == "==" and (a is None or b is None):
        return ir.constant(boolean, a is b)
    if symbol == "==" and not is_opaque and (isinstance(a, _Constant) or isinstance(b, _Constant)):
        are_constant = isinstance(a, _Constant) and isinstance(b, _Constant)
        return ir.constant(boolean, are_constant and _equal_constants(a, b))
    raise CompileError(f"{symbol} is not defined for {describe(a)} and {describe(b)}")


def _equal_constants(a: object, b: object) -> bool:
    try:
        return bool(a == b)
    except TypeError:  # NumPy takes a string beside a dtype for the name of one.
        return False


def _identical(context: Context, a: Value, b: Value) -> ir.Value:
    if isinstance(a, Scalar) or isinstance(b, Scalar):
        a, b = operand(context, a), operand(context, b)
    if isinstance(a, Scalar) and isinstance(b, Scalar) and a.enum and b.enum:
        return compare(context, "==", a, b) if a.enum is b.enum else ir.FALSE
    if isinstance(a, Scalar | Complex) and isinstance(b, Scalar | Complex):
        if a.type is not boolean or b.type is not boolean:
            raise CompileError("`is` does not compare numbers", hint="use ==")
        return compare(context, "==", a, b)
    if isinstance(a, ScalarType) or isinstance(b, ScalarType):  # As in `type(x) is np.float32`.
        return compare(context, "==", a, b)
    if not (a is b or isinstance(a, _Constant) or isinstance(b, _Constant)):
        raise CompileError(f"`is` cannot tell {describe(a)} from {describe(b)} in a kernel")
    return ir.constant(boolean, a is b)


def _compare_items(
    context: Context, symbol: str, a: tuple[Value, ...], b: tuple[Value, ...]
) -> ir.Value:
    """As tuples compare: by the first items that differ, or else by length."""
    out = context.out
    result = compare(context, symbol, number(len(a)), number(len(b)))
    for x, y in reversed(list(zip(a, b, strict=False))):
        are_equal = compare(context, "==", x, y)
        if symbol == "==":
            result = out.apply("and", are_equal, result)
        else:
            result = out.apply("select", are_equal, result, compare(context, symbol, x, y))
    return result
