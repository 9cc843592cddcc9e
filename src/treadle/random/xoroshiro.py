"""Blackman and Vigna's xoroshiro128+ of 2016, with numba.cuda's names and sequences.

A step is linear over GF(2), so n steps are a polynomial in one step: x**n, modulo the step's
characteristic polynomial. An integer's bits are the coefficients here.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.creation import device_array
from treadle.compiler.cache import memoized
from treadle.compiler.frontend.builtin import portable
from treadle.compiler.types import float32, float64, int64, uint64
from treadle.compute.jobs import job_on
from treadle.compute.operands import whole
from treadle.compute.plans import Plan, ceil_div
from treadle.core.stream import StreamLike
from treadle.lang.indices import grid
from treadle.random.philox import ALL_BITS, split_mix

xoroshiro128p_dtype = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)
"""The dtype of one thread's state: two 64-bit words."""

_CHARACTERISTIC = 0x1_00653CED7F29F88A_5FD66762F0E1C001
_JUMP = 0xD86B048B86AA9922_BEAC0467EBA5FACB
"""2**64 steps."""
_JUMP_WORDS = uint64(_JUMP & ALL_BITS), uint64(_JUMP >> 64)


def create_xoroshiro128p_states(
    n: int, seed: int, subsequence_start: int = 0, stream: StreamLike = 0
) -> Array:
    """`n` new states, as `init_xoroshiro128p_states` sets them."""
    states = device_array(whole(n, "n"), xoroshiro128p_dtype, stream=stream)
    init_xoroshiro128p_states(states, seed, subsequence_start, stream)
    return states


def init_xoroshiro128p_states(
    states: Any, seed: int, subsequence_start: int = 0, stream: StreamLike = 0
) -> None:
    """Set state `i` to the seed's own, moved on by `(subsequence_start + i) * 2**64` steps."""
    if getattr(states, "dtype", None) != xoroshiro128p_dtype or states.ndim != 1:
        raise TypeError("states must be a 1-D array of xoroshiro128p_dtype")
    try:
        word = np.uint64(split_mix(operator.index(seed) & ALL_BITS))
    except TypeError:
        raise TypeError(f"seed must be an integer, not {seed!r}") from None
    skipped, count, job = whole(subsequence_start, "subsequence_start"), len(states), job_on(stream)
    states, plan = job.sink(states, "states", count), _SpreadPlan.of()
    job.launch(_spread, min(1, count), plan, states, 0, 1, word, _jumps(skipped))
    for done in (1 << n for n in range((max(1, count) - 1).bit_length())):
        more = min(done, count - done)
        job.launch(_spread, ceil_div(more, 128), plan, states, done, more, word, _jumps(done))


class _SpreadPlan(Plan):
    threads = 128


def _spread(plan: _SpreadPlan, states: Any, done: int, more: int, seed: Any, jump: Any) -> None:
    """Make more states, each a jump from one of those that are done, or else from the seed's."""
    if (i := grid(1)) < more:
        s0, s1 = (states[i].s0, states[i].s1) if done else (seed, seed)
        states[done + i] = _jumped(s0, s1, jump)


@memoized(128)
def _jumps(count: int) -> tuple[np.uint64, np.uint64]:
    """The polynomial of `count * 2**64` steps."""
    power = 1
    if count:
        low, high = map(int, _jumps(count // 2))
        power = _times(high << 64 | low, high << 64 | low)
        power = _times(power, _JUMP) if count % 2 else power
    return np.uint64(power & ALL_BITS), np.uint64(power >> 64)


def _times(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(128)):
        product = product << 1 ^ a * (b >> bit & 1)
        product ^= _CHARACTERISTIC * (product >> 128)
    return product


# The rest is kernel code.


def _stepped(s0: Any, s1: Any) -> tuple[Any, Any]:
    mixed = s0 ^ s1
    return (s0 << 55 | s0 >> 9) ^ mixed ^ mixed << 14, mixed << 36 | mixed >> 28


def _jumped(s0: Any, s1: Any, polynomial: tuple[Any, Any]) -> tuple[Any, Any]:
    sum0 = sum1 = uint64(0)
    for word in polynomial:
        for bit in range(64):
            if word >> bit & 1:
                sum0, sum1 = sum0 ^ s0, sum1 ^ s1
            s0, s1 = _stepped(s0, s1)
    return sum0, sum1


@portable()
def init_xoroshiro128p_state(states: Any, index: int, seed: int) -> None:
    """In a kernel, set one state to the seed's own."""
    word = split_mix(uint64(seed))
    states[int64(index)] = word, word


@portable()
def xoroshiro128p_jump(states: Any, index: int) -> None:
    """In a kernel, move a state on by 2**64 steps."""
    state = states[int64(index)]
    state.s0, state.s1 = _jumped(state.s0, state.s1, _JUMP_WORDS)


@portable()
def xoroshiro128p_next(states: Any, index: int) -> Any:
    """In a kernel, a random uint64. The state moves on by one step."""
    state = states[int64(index)]
    s0, s1 = state.s0, state.s1
    state.s0, state.s1 = _stepped(s0, s1)
    return s0 + s1


@portable()
def xoroshiro128p_uniform_float64(states: Any, index: int) -> Any:
    """In a kernel, a float64 in [0, 1), by one step."""
    return float64(xoroshiro128p_next(states, index) >> 11) * 2.0**-53


@portable()
def xoroshiro128p_uniform_float32(states: Any, index: int) -> Any:
    """In a kernel, the float64 draw rounded to float32. So one in 2**25 is 1, as in numba.cuda."""
    return float32(int64(xoroshiro128p_next(states, index) >> 11)) * 2.0**-53


@portable()
def xoroshiro128p_normal_float32(states: Any, index: int) -> Any:
    """In a kernel, a standard normal float32, by two steps and the device's `log` and `cos`."""
    return _normal(float32, states, index)


@portable()
def xoroshiro128p_normal_float64(states: Any, index: int) -> Any:
    """In a kernel, a standard normal float64. As in numba.cuda, it comes of two float32 draws."""
    return _normal(float64, states, index)


def _normal(dtype: Any, states: Any, index: int) -> Any:
    chance = xoroshiro128p_uniform_float32(states, index)
    turn = xoroshiro128p_uniform_float32(states, index)
    return math.sqrt(dtype(-2.0) * math.log(chance)) * math.cos(dtype(math.tau) * turn)
