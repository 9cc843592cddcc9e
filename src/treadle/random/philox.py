"""Philox 4x32-10, of Salmon, Moraes, Dror and Shaw: "Parallel random numbers: as easy as 1, 2, 3".

It is kernel code, and a pure function: a key and a counter give a block of four random words.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from treadle.compiler.types import uint32, uint64

Words: TypeAlias = tuple[Any, ...]
"""Of uint32."""

ALL_BITS = (1 << 64) - 1
_ROUNDS = 10
_MULTIPLIERS = uint64(0xD2511F53), uint64(0xCD9E8D57)
_KEY_STEPS = uint32(0x9E3779B9), uint32(0xBB67AE85)


def halves(x: Any) -> Words:
    """The low and the high word of a uint64."""
    return uint32(x), uint32(x >> 32)


def joined(low: Any, high: Any) -> Any:
    return uint64(high) << 32 | uint64(low)


def philox(key: Any, stream: Any, position: Any) -> Words:
    """The block at a position of a stream. All three are uint64, and the position counts lowest."""
    (k0, k1), (x0, x1), (x2, x3) = halves(key), halves(position), halves(stream)
    for _ in range(_ROUNDS):
        low0, high0 = halves(uint64(x0) * _MULTIPLIERS[0])
        low2, high2 = halves(uint64(x2) * _MULTIPLIERS[1])
        x0, x1, x2, x3 = high2 ^ (x1 ^ k0), low2, high0 ^ (x3 ^ k1), low0
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return x0, x1, x2, x3


def split_mix(x: Any) -> Any:
    """Steele, Lea and Flood's SplitMix64, for the host too: a bijection that scatters close x."""
    x = x + 0x9E3779B97F4A7C15 & ALL_BITS
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & ALL_BITS
    x = (x ^ x >> 27) * 0x94D049BB133111EB & ALL_BITS
    return x ^ x >> 31
