"""Angles from sines, cosines and tangents."""

from __future__ import annotations

import math

import numpy as np

from treadle.compiler.frontend.builtin import portable
from treadle.lang.math.classify import signbit
from treadle.lang.math.complex_numbers import complex_acos, complex_asin, complex_atan
from treadle.lang.math.floats import like, pick, polynomial

# fmt: off
# (asin(s) - s) / s**3 as a polynomial in s**2, for |s| <= 1/2
ASIN = (
    (0.042210512, 0.024152815, 0.04547591, 0.07495253, 0.16666754),
    (0.03195854713736828, -0.016293431267304082, 0.019573473671785403, 0.006511021103593997,
     0.012173237923288508, 0.01388460523160364, 0.01735977036772438, 0.022371753576916977,
     0.03038195932874838, 0.044642856823553304, 0.07500000000342938, 0.16666666666665383),
)
# (atan(t) - t) / t**3 as a polynomial in t**2, for |t| <= 1
ATAN = (
    (0.0029203598, -0.01636652, 0.043209426, -0.075519934, 0.10665893, -0.14211024, 0.19993769,
     -0.33333153),
    (1.3230212183739185e-05, -0.00015221343832188438, 0.0008315711415295365, -0.002885645199786733,
     0.0071979606132841255, -0.013902691726870623, 0.021987205586166906, -0.02990585682905882,
     0.036643232893879184, -0.04219247393794969, 0.04722349932705559, -0.05253527286624842,
     0.05880529933612532, -0.06666404446877068, 0.07692279892138323, -0.09090907008106136,
     0.11111111007360949, -0.1428571428258875, 0.1999999999995176, -0.3333333333333307),
)
# fmt: on
# Two floats whose product is pi/2 to many more bits than either has
HALF_PI_FACTORS = (1.0015739, 1.5683279), (1.0000000000044185, 1.570796326787956)


def _turns_minus(quarter_turns: float, angle: float) -> float:
    """quarter_turns * pi/2 - angle, in one fused operation."""
    a, b = pick(angle, HALF_PI_FACTORS)
    return like(angle, quarter_turns * a) * b - angle  # type: ignore[no-any-return]


def _reduced_asin(x: float) -> float:
    """asin(|x|) up to |x| = 1/2, and acos(|x|) / 2 from there."""
    a = abs(x)
    z = a * a if a <= 0.5 else 0.5 - 0.5 * a
    s = a if a <= 0.5 else math.sqrt(z)
    return s * z * polynomial(z, ASIN) + s


def _reduced_atan(t: float) -> float:
    # Plain Horner's rule: near 1, the odd and even powers that `polynomial` sums apart cancel.
    z = t * t
    series = pick(t, ATAN)[0]
    for coefficient in pick(t, ATAN)[1:]:
        series = series * z + coefficient
    return t * z * series + t


@portable(math.asin, np.arcsin, floats=True, complex=complex_asin)
def asin(x: float) -> float:
    """The angle in [-pi/2, pi/2] whose sine is x. CUDA C++: `asin`."""
    angle = _reduced_asin(x)
    return math.copysign(angle if abs(x) <= 0.5 else _turns_minus(1.0, angle + angle), x)


@portable(math.acos, np.arccos, floats=True, complex=complex_acos)
def acos(x: float) -> float:
    """The angle in [0, pi] whose cosine is x. CUDA C++: `acos`."""
    angle = _reduced_asin(x)
    middle = _turns_minus(1.0, math.copysign(angle, x))
    end = angle + angle if x > 0.0 else _turns_minus(2.0, angle + angle)
    return middle if abs(x) <= 0.5 else end


@portable(math.atan, np.arctan, floats=True, complex=complex_atan)
def atan(x: float) -> float:
    """The angle in [-pi/2, pi/2] whose tangent is x. CUDA C++: `atan`."""
    a = abs(x)
    angle = _reduced_atan(1.0 / a if a > 1.0 else a)
    return math.copysign(_turns_minus(1.0, angle) if a > 1.0 else angle, x)


@portable(math.atan2, np.arctan2, floats=True)
def atan2(y: float, x: float) -> float:
    """The angle in [-pi, pi] of the point (x, y). CUDA C++: `atan2`."""
    a, b = abs(x), abs(y)
    is_steep = b > a
    ratio = (a if is_steep else b) / (b if is_steep else a)
    # 0 / 0 counts as 0, and inf / inf as 1.
    angle = _reduced_atan(ratio if a != b else 1.0 if a > 0.0 else a)
    angle = _turns_minus(1.0, angle) if is_steep else angle
    return math.copysign(_turns_minus(2.0, angle) if signbit(x) else angle, y)
