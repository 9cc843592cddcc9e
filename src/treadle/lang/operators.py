"""The operators under their names in NumPy, in `operator` and in the Array API."""

from __future__ import annotations

import builtins
import operator
from typing import Any

import numpy as np

from treadle.compiler.frontend import operators
from treadle.compiler.frontend.builtin import context, macro, portable
from treadle.compiler.frontend.values import Scalar, Value

# fmt: off
__all__ = [
    "add", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "divide", "equal", "floor_divide", "greater",
    "greater_equal", "less", "less_equal", "logical_and", "logical_not", "logical_or",
    "logical_xor", "multiply", "negative", "not_equal", "positive", "pow", "remainder", "subtract",
]
# fmt: on


@portable(np.logical_and)
def logical_and(a: Any, b: Any) -> bool:
    """Whether both are true."""
    return bool(a) & bool(b)


@portable(np.logical_or)
def logical_or(a: Any, b: Any) -> bool:
    """Whether either is true."""
    return bool(a) | bool(b)


@portable(np.logical_xor)
def logical_xor(a: Any, b: Any) -> bool:
    """Whether just one is true."""
    return bool(a) ^ bool(b)


@portable(np.logical_not, operator.not_)
def logical_not(a: Any) -> bool:
    """`not a`."""
    return not a


def _compare(symbol: str, a: Value, b: Value) -> Value:
    return Scalar(operators.compare(context(), symbol, a, b))


@macro(np.negative, operator.neg)
def negative(x: Any, /) -> Any:
    """`-x`."""
    return operators.unary(context(), "-", x)


@macro(np.positive, operator.pos)
def positive(x: Any, /) -> Any:
    """`+x`."""
    return operators.unary(context(), "+", x)


@macro(np.bitwise_invert, operator.invert)
def bitwise_invert(x: Any, /) -> Any:
    """`~x`."""
    return operators.unary(context(), "~", x)


@macro(np.add, operator.add)
def add(a: Any, b: Any, /) -> Any:
    """`a + b`."""
    return operators.binary(context(), "+", a, b)


@macro(np.subtract, operator.sub)
def subtract(a: Any, b: Any, /) -> Any:
    """`a - b`."""
    return operators.binary(context(), "-", a, b)


@macro(np.multiply, operator.mul)
def multiply(a: Any, b: Any, /) -> Any:
    """`a * b`."""
    return operators.binary(context(), "*", a, b)


@macro(np.divide, operator.truediv)
def divide(a: Any, b: Any, /) -> Any:
    """`a / b`."""
    return operators.binary(context(), "/", a, b)


@macro(np.floor_divide, operator.floordiv)
def floor_divide(a: Any, b: Any, /) -> Any:
    """`a // b`."""
    return operators.binary(context(), "//", a, b)


@macro(np.remainder, operator.mod)
def remainder(a: Any, b: Any, /) -> Any:
    """`a % b`."""
    return operators.binary(context(), "%", a, b)


@macro(np.pow, operator.pow, builtins.pow)
def pow(a: Any, b: Any, /) -> Any:
    """`a ** b`."""
    return operators.binary(context(), "**", a, b)


@macro(np.bitwise_and, operator.and_)
def bitwise_and(a: Any, b: Any, /) -> Any:
    """`a & b`."""
    return operators.binary(context(), "&", a, b)


@macro(np.bitwise_or, operator.or_)
def bitwise_or(a: Any, b: Any, /) -> Any:
    """`a | b`."""
    return operators.binary(context(), "|", a, b)


@macro(np.bitwise_xor, operator.xor)
def bitwise_xor(a: Any, b: Any, /) -> Any:
    """`a ^ b`."""
    return operators.binary(context(), "^", a, b)


@macro(np.bitwise_left_shift, operator.lshift)
def bitwise_left_shift(a: Any, b: Any, /) -> Any:
    """`a << b`."""
    return operators.binary(context(), "<<", a, b)


@macro(np.bitwise_right_shift, operator.rshift)
def bitwise_right_shift(a: Any, b: Any, /) -> Any:
    """`a >> b`."""
    return operators.binary(context(), ">>", a, b)


@macro(np.equal, operator.eq)
def equal(a: Any, b: Any, /) -> Any:
    """`a == b`."""
    return _compare("==", a, b)


@macro(np.not_equal, operator.ne)
def not_equal(a: Any, b: Any, /) -> Any:
    """`a != b`."""
    return _compare("!=", a, b)


@macro(np.less, operator.lt)
def less(a: Any, b: Any, /) -> Any:
    """`a < b`."""
    return _compare("<", a, b)


@macro(np.less_equal, operator.le)
def less_equal(a: Any, b: Any, /) -> Any:
    """`a <= b`."""
    return _compare("<=", a, b)


@macro(np.greater, operator.gt)
def greater(a: Any, b: Any, /) -> Any:
    """`a > b`."""
    return _compare(">", a, b)


@macro(np.greater_equal, operator.ge)
def greater_equal(a: Any, b: Any, /) -> Any:
    """`a >= b`."""
    return _compare(">=", a, b)
