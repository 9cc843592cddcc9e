"""Functions of complex numbers, which are also `cmath`'s and so take real arguments too.

The real functions hand complex arguments to these, so these call them by their `math` names.
"""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from treadle.compiler.frontend.builtin import portable

LN_2 = math.log(2.0)
LN_10 = math.log(10.0)
# Beside a number this large 1 is lost, and the number's square still fits a float32.
HUGE = 1e15


@portable(floats=True)
def _floats(x: float, y: float) -> tuple[float, float]:
    return x, y


def _parts(z: Any) -> tuple[Any, Any]:
    """The real and the imaginary part of any number, as floats of one type."""
    if isinstance(z, np.complexfloating):
        return z.real, z.imag
    return _floats(z, 0.0)


def _times(a: float, b: float) -> float:
    """a * b, where a zero b wins over an infinite or NaN a, so that the axes map as they should."""
    return (math.copysign(1.0, a) if b == 0.0 else a) * b


@portable(np.real)
def real(z: complex) -> float:
    """The real part of z."""
    return z.real


@portable(np.imag)
def imag(z: complex) -> float:
    """The imaginary part of z."""
    return z.imag


@portable(np.conj)
def conj(z: complex) -> complex:
    """z with its imaginary part negated."""
    if isinstance(z, np.complexfloating):
        return complex(z.real, -z.imag)
    return z


@portable(cmath.phase, np.angle)
def phase(z: complex) -> float:
    """The angle of z, in [-pi, pi]."""
    x, y = _parts(z)
    return math.atan2(y, x)


@portable(cmath.polar)
def polar(z: complex) -> tuple[float, float]:
    """The magnitude and the angle of z."""
    x, y = _parts(z)
    return math.hypot(x, y), math.atan2(y, x)


@portable(cmath.rect)
def rect(r: float, phi: float) -> complex:
    """The complex number of magnitude r and angle phi."""
    if not math.isfinite(phi) and (r == 0.0 or math.isinf(r)):
        return complex(abs(r), 0.0 if r == 0.0 else phi - phi)
    return complex(r * math.cos(phi), _times(r, math.sin(phi)))


@portable(cmath.exp)
def complex_exp(z: complex) -> complex:
    """e to the power z."""
    x, y = _parts(z)
    if math.isinf(x) and not math.isfinite(y):
        return complex(x, y - y) if x > 0.0 else 0j
    # In two factors, since e**x may overflow where the parts of the result do not.
    is_large = x > 80.0
    first = math.exp(0.5 * x if is_large else x)
    second = first if is_large else 1.0
    return complex(first * math.cos(y) * second, _times(second, _times(first, math.sin(y))))


def _log_magnitude(x: float, y: float) -> float:
    large, small = max(abs(x), abs(y)), min(abs(x), abs(y))
    if 0.5 < large < 1.5:
        return 0.5 * math.log1p(small * small + (large * large - 1.0))
    # A magnitude that overflows or is subnormal still has an ordinary logarithm.
    n = -30 if large > 1e30 else 60 if large < 1e-30 else 0
    return math.log(math.hypot(math.ldexp(x, n), math.ldexp(y, n))) - type(large)(n) * LN_2


@portable()
def complex_log(z: complex) -> complex:
    """The natural logarithm of z, cut along the negative real axis."""
    x, y = _parts(z)
    return complex(_log_magnitude(x, y), math.atan2(y, x))


@portable(cmath.log)
def complex_log_to_base(z: complex, base: complex | None = None) -> complex:
    """The logarithm of z to a base, by default e."""
    if base is None:
        return complex_log(z)
    return complex_log(z) / complex_log(base)


@portable(cmath.log10)
def complex_log10(z: complex) -> complex:
    """The logarithm of z to base 10."""
    w = complex_log(z)
    return complex(w.real / LN_10, w.imag / LN_10)


def complex_log2(z: complex) -> complex:
    """The logarithm of z to base 2."""
    w = complex_log(z)
    return complex(w.real / LN_2, w.imag / LN_2)


@portable(cmath.sqrt)
def complex_sqrt(z: complex) -> complex:
    """The square root of z whose real part is not negative."""
    x, y = _parts(z)
    size = abs(x) + abs(y)
    one = type(size)(1.0)  # Typed, so that complex64 needs no float64.
    scale = 0.5 * one if size > 1e30 else 2.0**30 * one if size < 1e-30 else one
    a, b = x * (scale * scale), y * (scale * scale)
    large = math.sqrt(0.5 * (abs(a) + math.hypot(a, b))) / scale
    small = 0.0 if large == 0.0 else abs(y) / (large + large)
    if abs(y) == math.inf:
        return complex(abs(y), y)
    if x < 0.0:
        return complex(small, math.copysign(large, y))
    return complex(large, math.copysign(small, y))


def complex_pow(a: complex, b: complex) -> complex:
    """a to the power b."""
    exponent = b * complex_log(a)
    if b == 0.0:
        return type(exponent)(1.0)
    if a == 0.0:
        return type(exponent)(0.0) if b.real > 0.0 else type(exponent)(complex(math.nan, math.nan))
    return complex_exp(exponent)


@portable(cmath.sinh)
def complex_sinh(z: complex) -> complex:
    """The hyperbolic sine of z."""
    x, y = _parts(z)
    is_lost = math.isinf(x) and not math.isfinite(y)  # Only the direction is.
    real = x if is_lost else _times(math.cos(y), math.sinh(x))
    return complex(real, _times(math.cosh(x), math.sin(y)))


@portable(cmath.cosh)
def complex_cosh(z: complex) -> complex:
    """The hyperbolic cosine of z."""
    x, y = _parts(z)
    sinh, sin = math.sinh(x), math.sin(y)
    real = abs(x) if math.isinf(x) and not math.isfinite(y) else math.cosh(x) * math.cos(y)
    return complex(real, _times(sin, x) if x == 0.0 else _times(sinh, sin))


@portable(cmath.tanh)
def complex_tanh(z: complex) -> complex:
    """The hyperbolic tangent of z."""
    x, y = _parts(z)
    sin, cos = math.sin(y), math.cos(y)
    if abs(x) > 22.0 and (math.isinf(x) or math.isfinite(y)):
        turn = 4.0 * sin * cos
        return complex(math.copysign(1.0, x), _times(turn, math.exp(-2.0 * abs(x))))
    sinh = math.sinh(x)
    divisor = sinh * sinh + cos * cos
    real = x if x == 0.0 else sinh * math.cosh(x) / divisor
    return complex(real, y if y == 0.0 else sin * cos / divisor)


def _times_i(z: complex) -> complex:
    x, y = _parts(z)
    return complex(-y, x)


def _over_i(z: complex) -> complex:
    return complex(z.imag, -z.real)


@portable(cmath.sin)
def complex_sin(z: complex) -> complex:
    """The sine of z."""
    return _over_i(complex_sinh(_times_i(z)))


@portable(cmath.cos)
def complex_cos(z: complex) -> complex:
    """The cosine of z."""
    return complex_cosh(_times_i(z))


@portable(cmath.tan)
def complex_tan(z: complex) -> complex:
    """The tangent of z."""
    return _over_i(complex_tanh(_times_i(z)))


def _inverse_sine_parts(z: complex) -> tuple[float, float, float]:
    """The real parts of asin(z) and of acos(z), and the imaginary part of asin(z).

    Kahan's products of square roots never cancel, and take a zero's sign to its side of the cut.
    """
    x, y = _parts(z)
    if abs(x) > HUGE or abs(y) > HUGE:
        height = math.copysign(_log_magnitude(x, y) + LN_2, y)
        return math.atan2(x, abs(y)), math.atan2(abs(y), x), height
    below, above = complex_sqrt(complex(1.0 - x, -y)), complex_sqrt(complex(1.0 + x, y))
    height = math.asinh(below.real * above.imag - below.imag * above.real)
    if x == 0.0:  # Exact, even if y is NaN.
        return x, 0.5 * math.pi, height
    sine_angle = math.atan2(x, below.real * above.real - below.imag * above.imag)
    return sine_angle, 2.0 * math.atan2(below.real, above.real), height


@portable(cmath.asin)
def complex_asin(z: complex) -> complex:
    """The inverse sine of z, cut along the real axis beyond -1 and 1."""
    angle, _, height = _inverse_sine_parts(z)
    return complex(angle, height)


@portable(cmath.acos)
def complex_acos(z: complex) -> complex:
    """The inverse cosine of z, cut along the real axis beyond -1 and 1."""
    _, angle, height = _inverse_sine_parts(z)
    return complex(angle, -height)


@portable(cmath.acosh)
def complex_acosh(z: complex) -> complex:
    """The inverse hyperbolic cosine of z, cut along the real axis below 1."""
    _, angle, height = _inverse_sine_parts(z)
    return complex(abs(height), math.copysign(angle, height))


@portable(cmath.asinh)
def complex_asinh(z: complex) -> complex:
    """The inverse hyperbolic sine of z, cut along the imaginary axis beyond -1j and 1j."""
    return _over_i(complex_asin(_times_i(z)))


@portable(cmath.atanh)
def complex_atanh(z: complex) -> complex:
    """The inverse hyperbolic tangent of z, cut along the real axis beyond -1 and 1."""
    x, y = _parts(z)
    a = abs(x)
    if a > HUGE or abs(y) > HUGE:
        half = math.hypot(0.5 * x, 0.5 * y)
        real = 0.0 if math.isinf(half) else 0.25 * (a / half) / half
        angle = math.nan if math.isnan(half + abs(y)) else math.copysign(math.pi, y)
    elif a == 1.0 and abs(y) < 1.0 / HUGE:  # At the pole, y * y would underflow.
        real, angle = 0.5 * (LN_2 - math.log(abs(y))), math.atan2(y, 0.0)
    else:
        real = 0.0 if a == 0.0 else 0.25 * math.log1p(4.0 * a / ((1.0 - a) ** 2 + y * y))
        angle = math.atan2(y + y, (1.0 - a) * (1.0 + a) - y * y)
    return complex(math.copysign(real, x), 0.5 * angle)


@portable(cmath.atan)
def complex_atan(z: complex) -> complex:
    """The inverse tangent of z, cut along the imaginary axis beyond -1j and 1j."""
    return _over_i(complex_atanh(_times_i(z)))
