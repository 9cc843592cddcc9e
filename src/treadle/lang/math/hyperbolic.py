"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import math

import numpy as np

from treadle.compiler.frontend.builtin import portable
from treadle.lang.math.complex_numbers import (
    complex_acosh,
    complex_asinh,
    complex_atanh,
    complex_cosh,
    complex_sinh,
    complex_tanh,
)
from treadle.lang.math.exponential import exp, half_exp
from treadle.lang.math.floats import LN_2, pick, polynomial
from treadle.lang.math.logarithm import log1p

# fmt: off
# (sinh(x) - x) / x**3 as a polynomial in x**2, for |x| <= 1
SINH = (
    (0.00020376634, 0.008330223, 0.16666718),
    (7.765898710251974e-13, 1.60570004879458e-10, 2.5052126856448822e-08, 2.7557319130377635e-06,
     0.00019841269841531204, 0.00833333333333297, 0.16666666666666669),
)
# (tanh(x) - x) / x**3 as a polynomial in x**2, for |x| <= 3/4
TANH = (
    (-0.0047879447, 0.019690173, -0.053402163, 0.13326742, -0.3333308),
    (-1.4905936240841145e-06, 9.510107435278883e-06, -3.364510461335787e-05, 9.346876753029694e-05,
     -0.00023763533700992584, 0.0005895655143490738, -0.0014557328472124351, 0.00359211241591928,
     -0.00886323389821789, 0.021869488426188962, -0.05396825396386656, 0.1333333333332448,
     -0.3333333333333327),
)
# fmt: on
# From here on, asinh(x) and acosh(x) are ln(2 * x) to the last bit.
HUGE = 2.0**60


@portable(math.sinh, np.sinh, floats=True, complex=complex_sinh)
def sinh(x: float) -> float:
    """The hyperbolic sine of x. CUDA C++: `sinh`."""
    a, z = abs(x), x * x
    small = a * z * polynomial(z, SINH) + a
    half = half_exp(a)
    return math.copysign(small if a < 1.0 else half - 0.25 / half, x)


@portable(math.cosh, np.cosh, floats=True, complex=complex_cosh)
def cosh(x: float) -> float:
    """The hyperbolic cosine of x. CUDA C++: `cosh`."""
    half = half_exp(abs(x))
    return half + 0.25 / half


@portable(math.tanh, np.tanh, floats=True, complex=complex_tanh)
def tanh(x: float) -> float:
    """The hyperbolic tangent of x. CUDA C++: `tanh`."""
    a, z = abs(x), x * x
    small = a * z * polynomial(z, TANH) + a
    large = 1.0 - 2.0 / (exp(a + a) + 1.0)
    return math.copysign(small if a < 0.75 else large, x)


@portable(math.asinh, np.arcsinh, floats=True, complex=complex_asinh)
def asinh(x: float) -> float:
    """The inverse hyperbolic sine of x. CUDA C++: `asinh`."""
    a = abs(x)
    excess = a * (a / (1.0 + math.sqrt(a * a + 1.0))) + a
    angle = log1p(a if a > HUGE else excess)
    return math.copysign(angle + pick(x, LN_2)[0] if a > HUGE else angle, x)


@portable(math.acosh, np.arccosh, floats=True, complex=complex_acosh)
def acosh(x: float) -> float:
    """The inverse hyperbolic cosine of x. CUDA C++: `acosh`."""
    t = x - 1.0
    excess = t + math.sqrt(t * t + (t + t))
    angle = log1p(x if x > HUGE else excess)
    return math.nan if x < 1.0 else angle + pick(x, LN_2)[0] if x > HUGE else angle


@portable(math.atanh, np.arctanh, floats=True, complex=complex_atanh)
def atanh(x: float) -> float:
    """The inverse hyperbolic tangent of x. CUDA C++: `atanh`."""
    a = abs(x)
    twice = a + a
    return math.copysign(0.5 * log1p(twice * (a / (1.0 - a)) + twice) if a <= 1.0 else math.nan, x)
