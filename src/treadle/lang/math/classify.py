"""Tests for NaN, infinity and sign. They hold under fastmath too."""

from __future__ import annotations

import cmath
import math

import numpy as np

from treadle.compiler.frontend.builtin import portable


@portable(math.isnan, cmath.isnan, np.isnan)
def isnan(x: complex) -> bool:
    """Whether x, or either part of a complex x, is NaN. CUDA C++: `isnan`."""
    return x != x


@portable(math.isinf, cmath.isinf, np.isinf)
def isinf(x: complex) -> bool:
    """Whether x, or either part of a complex x, is infinite. CUDA C++: `isinf`."""
    if isinstance(x, np.complexfloating):
        return abs(x.real) == math.inf or abs(x.imag) == math.inf
    return False if isinstance(x, int) else abs(x) == math.inf


@portable(math.isfinite, cmath.isfinite, np.isfinite)
def isfinite(x: complex) -> bool:
    """Whether x is neither infinite nor NaN. CUDA C++: `isfinite`."""
    if isinstance(x, np.complexfloating):
        return abs(x.real) < math.inf and abs(x.imag) < math.inf
    return True if isinstance(x, int) else abs(x) < math.inf


@portable(np.signbit, floats=True)
def signbit(x: float) -> bool:
    """Whether the sign bit of x is set, as it is for -0.0. CUDA C++: `signbit`."""
    return math.copysign(1.0, x) < 0.0
