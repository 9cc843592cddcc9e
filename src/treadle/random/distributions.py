"""Kernel code that turns random words into numbers.

Every bit of its results is promised. So it uses only the operations that round alike on every
device, and shares nothing with the math library, whose last bits are free to improve.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle.compiler.types import float32, float64, int32, uint32, uint64
from treadle.random.philox import Words, halves, joined

# Taylor series in x**2: of atanh(x) / x, sin(x) / x and cos(x)
_ATANH = tuple(1 / (2 * n + 1) for n in range(10))
_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(10))
_COS = tuple((-1) ** n / math.factorial(2 * n) for n in range(10))
_LN_2 = 0.6931471805599453
_SQRT_HALF = 0.7071067811865476


def word_count(dtype: Any) -> Any:
    """How many words make one number. For the host too."""
    return (dtype.itemsize + 3) // 4


def unit(words: Words) -> Any:
    """A float in [0, 1): 24 bits of one word as float32, or 53 bits of two as float64."""
    if len(words) == 1:
        return float32(int32(words[0] >> 8)) * 2.0**-24
    return float64(int32(words[1] >> 5)) * 2.0**-27 + float64(int32(words[0] >> 6)) * 2.0**-53


def between(words: Words, low: Any, high: Any) -> Any:
    """A float in [low, high), or `low` if they are equal."""
    x = (high - low) * unit(words) + low
    return x if x < high else low


def normals(words: Words) -> tuple[Any, Any]:
    """Two standard normals by Box and Muller's method: float32 of two words, or float64 of four."""
    if len(words) == 2:
        chance = (float32(int32(words[0] >> 1)) + 0.5) * 2.0**-31
        turn, spare_bits = unit(words[1:]) - 0.5 + 2.0**-25, words[1]
    else:
        chance = 1.0 - unit(words[:2])
        turn, spare_bits = unit(words[2:]) - 0.5 + 2.0**-54, words[2]
    radius, angle = math.sqrt(-2.0 * _log(chance)), turn * (math.pi / 2)
    # The angle covers a quarter of the circle, and two reflections reach the rest.
    x = radius * _series(angle * angle, _COS)
    y = radius * (angle * _series(angle * angle, _SIN))
    x = -x if spare_bits & 1 else x
    return (y, x) if spare_bits & 2 else (x, y)


def _series(x: Any, coefficients: tuple[float, ...]) -> Any:
    terms = coefficients[:5] if isinstance(x, np.float32) else coefficients
    total = terms[-1]
    for term in terms[-2::-1]:
        total = total * x + term
    return total


def _log(x: Any) -> Any:
    """For a normal x of at most 1, which is m * 2**-halvings with m within sqrt(2) of 1."""
    if isinstance(x, np.float32):
        halvings = (float32(2 * _SQRT_HALF).view(uint32) - x.view(uint32)) >> 23
        m = (x.view(uint32) + (halvings << 23)).view(float32)
    else:
        halvings = (float64(2 * _SQRT_HALF).view(uint64) - x.view(uint64)) >> 52
        m = (x.view(uint64) + (halvings << 52)).view(float64)
    s = (m - 1.0) / (m + 1.0)
    return (s + s) * _series(s * s, _ATANH) - type(x)(int32(halvings)) * _LN_2


def up_to(words: Words, last: Any) -> tuple[Any, Any]:
    """An integer from 0 to `last`, by Lemire's method, and whether it must be drawn again.

    It is uint32 for one word and uint64 for two, and `last` wraps to that.
    """
    word = words[0] if len(words) == 1 else joined(*words)
    span = type(word)(last) + 1
    if span == 0:  # All that the type holds.
        return word, False
    low, high = _product(word, span)
    return high, low < span and low < (0 - span) % span


def _product(a: Any, b: Any) -> tuple[Any, Any]:
    """The low and the high half."""
    if isinstance(a, np.uint32):
        return halves(uint64(a) * uint64(b))
    a0, a1, b0, b1 = a & 0xFFFFFFFF, a >> 32, b & 0xFFFFFFFF, b >> 32
    first = a1 * b0 + (a0 * b0 >> 32)
    second = a0 * b1 + (first & 0xFFFFFFFF)
    return a * b, a1 * b1 + (first >> 32) + (second >> 32)
