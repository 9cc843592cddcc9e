"""The element-wise functions. They take arrays on the host, and numbers in a kernel.

On the host they broadcast, promote as NumPy does, and give an Array, or fill and return `out`.
"""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from treadle.compiler.frontend.builtin import also_names
from treadle.compiler.interruptions import load

if TYPE_CHECKING:
    from treadle.arrays.array import Array

F = TypeVar("F", bound=Callable[..., Any])


class Unary(Protocol):
    def __call__(self, x: Any, /, *, out: Array | None = None) -> Any: ...


class Binary(Protocol):
    def __call__(self, x1: Any, x2: Any, /, *, out: Array | None = None) -> Any: ...


_host = functools.partial(load, "treadle.arrays.ufuncs")
"""A program that has these only in kernels never loads it."""


@functools.cache
def _caller(name: str) -> Any:
    return _host().function(name).call


def _named(function: F, name: str, doc: str, builtin: object = None) -> F:
    function.__name__ = function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)  # For profilers.
    function.__doc__ = doc
    return also_names(builtin or getattr(np, name))(function)


def _unary(name: str, doc: str) -> Unary:
    def function(x: Any, /, *, out: Array | None = None) -> Any:
        return _caller(name)((x,), out)

    return _named(function, name, doc)


def _binary(name: str, doc: str, builtin: object = None) -> Binary:
    def function(x1: Any, x2: Any, /, *, out: Array | None = None) -> Any:
        return _caller(name)((x1, x2), out)

    return _named(function, name, doc, builtin)


abs = _unary("abs", "The magnitude of x.")
acos = _unary("acos", "The inverse cosine of x.")
acosh = _unary("acosh", "The inverse hyperbolic cosine of x.")
asin = _unary("asin", "The inverse sine of x.")
asinh = _unary("asinh", "The inverse hyperbolic sine of x.")
atan = _unary("atan", "The inverse tangent of x.")
atanh = _unary("atanh", "The inverse hyperbolic tangent of x.")
bitwise_invert = _unary("bitwise_invert", "`~x`.")
cbrt = _unary("cbrt", "The cube root of x.")
ceil = _unary("ceil", "x rounded up.")
conj = _unary("conj", "x with its imaginary part negated.")
cos = _unary("cos", "The cosine of x.")
cosh = _unary("cosh", "The hyperbolic cosine of x.")
exp = _unary("exp", "e to the power x.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
floor = _unary("floor", "x rounded down.")
imag = _unary("imag", "The imaginary part of x.")
isfinite = _unary("isfinite", "Whether x is neither infinite nor NaN.")
isinf = _unary("isinf", "Whether x, or either part of it, is infinite.")
isnan = _unary("isnan", "Whether x, or either part of it, is NaN.")
log = _unary("log", "The natural logarithm of x.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
log2 = _unary("log2", "The logarithm of x to base 2.")
log10 = _unary("log10", "The logarithm of x to base 10.")
logical_not = _unary("logical_not", "`not x`.")
negative = _unary("negative", "`-x`.")
positive = _unary("positive", "`+x`.")
real = _unary("real", "The real part of x.")
reciprocal = _unary("reciprocal", "1 / x, which is an integer for an integer.")
sign = _unary("sign", "-1, 0, 1 or NaN. For a complex x, x / abs(x) or 0.")
signbit = _unary("signbit", "Whether the sign bit of x is set, as it is for -0.0.")
sin = _unary("sin", "The sine of x.")
sinh = _unary("sinh", "The hyperbolic sine of x.")
sqrt = _unary("sqrt", "The square root of x.")
square = _unary("square", "`x * x`.")
tan = _unary("tan", "The tangent of x.")
tanh = _unary("tanh", "The hyperbolic tangent of x.")
trunc = _unary("trunc", "x rounded towards zero.")

add = _binary("add", "`x1 + x2`.")
subtract = _binary("subtract", "`x1 - x2`.")
multiply = _binary("multiply", "`x1 * x2`.")
divide = _binary("divide", "`x1 / x2`.")
floor_divide = _binary("floor_divide", "`x1 // x2`.")
remainder = _binary("remainder", "`x1 % x2`.")
pow = _binary("pow", "`x1 ** x2`.")
bitwise_and = _binary("bitwise_and", "`x1 & x2`.")
bitwise_or = _binary("bitwise_or", "`x1 | x2`.")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`.")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`.")
equal = _binary("equal", "`x1 == x2`.")
not_equal = _binary("not_equal", "`x1 != x2`.")
less = _binary("less", "`x1 < x2`.")
less_equal = _binary("less_equal", "`x1 <= x2`.")
greater = _binary("greater", "`x1 > x2`.")
greater_equal = _binary("greater_equal", "`x1 >= x2`.")
atan2 = _binary("atan2", "The angle of the point (x2, x1), in [-pi, pi].")
copysign = _binary("copysign", "The magnitude of x1 with the sign of x2.")
hypot = _binary("hypot", "sqrt(x1**2 + x2**2), without overflow on the way.")
logaddexp = _binary("logaddexp", "log(exp(x1) + exp(x2)), without overflow on the way.")
logical_and = _binary("logical_and", "Whether both are true.")
logical_or = _binary("logical_or", "Whether either is true.")
logical_xor = _binary("logical_xor", "Whether just one is true.")
maximum = _binary("maximum", "The greater, or NaN if either is NaN.", builtins.max)
minimum = _binary("minimum", "The lesser, or NaN if either is NaN.", builtins.min)
nextafter = _binary("nextafter", "The float next to x1 in the direction of x2.")


@also_names(np.round)
def round(x: Any, /, decimals: int = 0, *, out: Array | None = None) -> Any:
    """The nearest number with that many decimals, half to even."""
    return _host().round_(x, decimals, out)


@also_names(np.clip)
def clip(x: Any, /, min: Any = None, max: Any = None, *, out: Array | None = None) -> Any:
    """x, limited to the range from min to max. None is no limit. Any NaN gives NaN."""
    return _host().clip(x, min, max, out)


@also_names(np.where)
def where(condition: Any, x1: Any, x2: Any, /, *, out: Array | None = None) -> Any:
    """x1 where the condition is true, and x2 elsewhere."""
    return _caller("where")((condition, x1, x2), out)
