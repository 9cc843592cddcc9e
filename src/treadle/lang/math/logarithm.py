"""Logarithms. Each writes its argument as (1 + f) * 2**e, with 1 + f in [sqrt(1/2), sqrt(2))."""

from __future__ import annotations

import math

import numpy as np

from treadle.compiler.frontend.builtin import portable, uses_fastmath
from treadle.lang.math.complex_numbers import complex_log, complex_log2, complex_log10
from treadle.lang.math.floats import (
    LN_2,
    LOG2_E,
    LOG10_2,
    SQRT_HALF,
    pick,
    polynomial,
    split_any_exponent,
    split_exponent,
)

# fmt: off
# float32: (ln(1 + f) - f) / f**2
# float64: (ln(1 + f) - 2 * s) / s**3 as a polynomial in s**2, where s = f / (2 + f)
LOG = (
    (0.08741215, -0.14311606, 0.14917366, -0.16569819, 0.19962066, -0.2500179, 0.3333395,
     -0.4999999),
    (0.1479569706668472, 0.153140796229342, 0.1818356300785169, 0.2222219860299503,
     0.2857142874203889, 0.3999999999941663, 0.6666666666666734),
)
# fmt: on
LOG10_E = (0.4342945, -1.010305e-08), (0.4342944819032518, 1.098319650216765e-17)


def _reduce(x: float) -> tuple[float, float, float]:
    """(e, f, tail) such that ln(x) = e * ln(2) + f + tail, for a positive finite x."""
    if isinstance(x, np.float32) and uses_fastmath():
        m, e = split_exponent(x, SQRT_HALF)
    else:
        m, e = split_any_exponent(x, SQRT_HALF)
    f = m - 1.0
    if isinstance(x, np.float32):
        return e, f, f * f * polynomial(f, LOG)
    s = f / (2.0 + f)
    z = s * s
    half_square = 0.5 * f * f
    return e, f, s * (z * polynomial(z, LOG) + half_square) - half_square


def with_edges(x: float, logarithm: float) -> float:
    """The logarithm found for x, put right where x is not positive and finite."""
    # One comparison for each choice: LLVM makes slow integer code of `0 < x < inf`.
    logarithm = logarithm if x < math.inf else x
    logarithm = math.nan if x < 0.0 else logarithm
    return -math.inf if x == 0.0 else logarithm


def _finish(x: float, logarithm: float) -> float:
    if isinstance(x, np.float32) and uses_fastmath():
        return logarithm
    return with_edges(x, logarithm)


def _natural(e: float, f: float, tail: float) -> float:
    high, low = pick(f, LN_2)
    if isinstance(f, np.float64):  # For float32, the low part is under 0.05 ULP.
        tail += e * low
    return e * high + (f + tail)


@portable(np.log, floats=True, complex=complex_log)
def log(x: float) -> float:
    """The natural logarithm of x. CUDA C++: `log`."""
    e, f, tail = _reduce(x)
    return _finish(x, _natural(e, f, tail))


@portable(math.log)
def log_to_base(x: float, base: float | None = None) -> float:
    """The logarithm of x to a base, by default e."""
    if base is None:
        return log(x)
    return log(x) / log(base)


@portable(math.log2, np.log2, floats=True, complex=complex_log2)
def log2(x: float) -> float:
    """The logarithm of x to base 2. CUDA C++: `log2`."""
    e, f, tail = _reduce(x)
    high, low = pick(x, LOG2_E)
    return _finish(x, e + (f * high + (tail * high + f * low)))


@portable(math.log10, np.log10, floats=True, complex=complex_log10)
def log10(x: float) -> float:
    """The logarithm of x to base 10. CUDA C++: `log10`."""
    e, f, tail = _reduce(x)
    high, low = pick(x, LOG10_E)
    step, step_low = pick(x, LOG10_2)
    return _finish(x, e * step + (f * high + (tail * high + (f * low + e * step_low))))


@portable(math.log1p, np.log1p, floats=True)
def log1p(x: float) -> float:
    """ln(1 + x), accurate near 0. CUDA C++: `log1p`."""
    total = 1.0 + x
    e, f, tail = _reduce(total)
    lost = x - (total - 1.0)
    return x if x == 0.0 else with_edges(total, _natural(e, f, tail + lost / total))


@portable(np.logaddexp, floats=True)
def logaddexp(x: float, y: float) -> float:
    """ln(e**x + e**y), with no overflow on the way."""
    distance = 0.0 if x == y else abs(x - y)  # Equal infinities are no distance apart.
    return max(x, y) + log1p(math.exp(-distance))
