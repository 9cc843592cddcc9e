"""Rounding, remainders and the parts of a float. All of these are exact."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle.compiler.frontend.builtin import portable, primitive
from treadle.lang.math.floats import BIAS, clamp, like, pick, split_any_exponent, times_power_of_two


@primitive(math.floor, np.floor)
def floor(x: float) -> float:
    """x rounded down, as a float. CUDA C++: `floor`."""


@primitive(math.ceil, np.ceil)
def ceil(x: float) -> float:
    """x rounded up, as a float. CUDA C++: `ceil`."""


@primitive(math.trunc, np.trunc)
def trunc(x: float) -> float:
    """x rounded towards zero, as a float. CUDA C++: `trunc`."""


@primitive(np.rint)
def rint(x: float) -> float:
    """x rounded to the nearest integer, half to even, as a float. CUDA C++: `rint`."""


@primitive(name="nextafter")
def _library_nextafter(x: float, y: float) -> float:
    """The target's own, for float32 and float64."""


@portable(math.nextafter, np.nextafter)
def nextafter(x: float, y: float) -> float:
    """The float next to x in the direction of y. CUDA C++: `nextafter`."""
    near: float = _library_nextafter(x, y)
    if isinstance(near, np.float16):  # Its neighbour in float32 has rounded back to it.
        a, b = like(near, x), like(near, y)
        if a < b or a > b:
            step = 1 if a == 0.0 or (a < b) == (a > 0.0) else -1
            magnitude = np.uint16(abs(a).view(np.uint16) + step).view(np.float16)
            return math.copysign(magnitude, b if a == 0.0 else a)
    return near


@primitive(math.remainder)
def remainder(x: float, y: float) -> float:
    """x less the nearest multiple of y. CUDA C++: `remainder`."""


@primitive(math.fmod)
def fmod(x: float, y: float) -> float:
    """The remainder of x / y that has the sign of x. CUDA C++: `fmod`."""


@portable(np.fmod)
def truncated_remainder(x: Any, y: Any) -> Any:
    """`fmod` that gives an integer for integers. CUDA C++: `%`."""
    if isinstance(x, np.integer) and isinstance(y, np.integer):
        rest = x % y
        return rest - y if rest != 0 and (x < 0) != (y < 0) else rest
    return fmod(x, y)


@portable(math.modf, np.modf, floats=True)
def modf(x: float) -> tuple[float, float]:
    """The fractional and the integral part of x, both with its sign. CUDA C++: `modf`."""
    whole = trunc(x)
    return math.copysign(0.0 if x == whole else x - whole, x), whole


@portable(math.frexp, np.frexp, floats=True)
def frexp(x: float) -> tuple[float, np.int32]:
    """(m, e) such that x = m * 2**e and 0.5 <= abs(m) < 1, or (x, 0). CUDA C++: `frexp`."""
    m, e = split_any_exponent(abs(x), 0.5)
    is_ordinary = 0.0 < abs(x) < math.inf
    return math.copysign(m, x) if is_ordinary else x, np.int32(e if is_ordinary else 0.0)


@portable(floats=True)
def _scale(x: float, n: float) -> float:
    m, e = frexp(x)
    limit = 1.5 * pick(x, BIAS) + 0.5
    return times_power_of_two(m, clamp(like(x, e) + n, -limit, limit))


@portable(math.ldexp, np.ldexp)
def ldexp(x: float, n: int) -> float:
    """x * 2**n, for an integer n. CUDA C++: `ldexp`."""
    return _scale(x, float(n | 0))  # The `|` refuses a float n.
