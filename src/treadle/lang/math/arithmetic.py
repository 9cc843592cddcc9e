"""Signs, limits and single operations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle.compiler.frontend.builtin import portable, primitive
from treadle.lang.math.floats import like


@primitive()
def fma(a: float, b: float, c: float) -> float:
    """a * b + c, rounded once. CUDA C++: `fma`."""


@primitive(math.fabs, np.fabs)
def fabs(x: float) -> float:
    """The magnitude of x, as a float. CUDA C++: `fabs`."""


@primitive(math.copysign, np.copysign)
def copysign(x: float, y: float) -> float:
    """The magnitude of x with the sign of y. CUDA C++: `copysign`."""


@portable(np.sign)
def sign(x: Any) -> Any:
    """-1, 0 or 1 in the type of x, or NaN for NaN. For a complex x, x / abs(x) or 0."""
    if isinstance(x, np.complexfloating):
        length = abs(x)
        if math.isinf(x.real) != math.isinf(x.imag):
            unit = math.copysign(1.0, x.real if math.isinf(x.real) else x.imag)
            return complex(unit, 0.0) if math.isinf(x.real) else complex(0.0, unit)
        return complex(x.real / length, x.imag / length) if x != 0.0 else complex(length, length)
    if isinstance(x, np.floating):
        return 1.0 if x > 0.0 else -1.0 if x < 0.0 else abs(x)
    return like(x, (x > 0) - (x < 0))


@portable(np.square)
def square(x: Any) -> Any:
    """x * x."""
    return x * x


@portable(np.reciprocal)
def reciprocal(x: Any) -> Any:
    """1 / x. For an integer x the result is an integer, as in NumPy."""
    if isinstance(x, np.integer):
        return x**-1
    return 1.0 / x


@portable(np.clip)
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """x, limited to the range from min to max. None is no limit. Any NaN gives NaN."""
    if min is not None:
        x = np.maximum(x, min)
    if max is not None:
        x = np.minimum(x, max)
    return x


@portable(np.fmin)
def fmin(x: float, y: float) -> float:
    """The lesser of x and y, or the other if one is NaN. CUDA C++: `fmin`."""
    return x if x < y or y != y else y


@portable(np.fmax)
def fmax(x: float, y: float) -> float:
    """The greater of x and y, or the other if one is NaN. CUDA C++: `fmax`."""
    return x if x > y or y != y else y


@portable(math.degrees, np.degrees, np.rad2deg, floats=True)
def degrees(x: float) -> float:
    """The angle of x radians, in degrees."""
    return x * (180.0 / math.pi)


@portable(math.radians, np.radians, np.deg2rad, floats=True)
def radians(x: float) -> float:
    """The angle of x degrees, in radians."""
    return x * (math.pi / 180.0)
