"""Random numbers that depend on the seed alone, in arrays and inside kernels."""

from treadle.random.generator import Generator, default_rng
from treadle.random.threads import ThreadGenerator, thread_rng
from treadle.random.xoroshiro import (
    create_xoroshiro128p_states,
    init_xoroshiro128p_state,
    init_xoroshiro128p_states,
    xoroshiro128p_dtype,
    xoroshiro128p_jump,
    xoroshiro128p_next,
    xoroshiro128p_normal_float32,
    xoroshiro128p_normal_float64,
    xoroshiro128p_uniform_float32,
    xoroshiro128p_uniform_float64,
)

__all__ = [
    "Generator",
    "ThreadGenerator",
    "create_xoroshiro128p_states",
    "default_rng",
    "init_xoroshiro128p_state",
    "init_xoroshiro128p_states",
    "thread_rng",
    "xoroshiro128p_dtype",
    "xoroshiro128p_jump",
    "xoroshiro128p_next",
    "xoroshiro128p_normal_float32",
    "xoroshiro128p_normal_float64",
    "xoroshiro128p_uniform_float32",
    "xoroshiro128p_uniform_float64",
]


def __dir__() -> list[str]:
    return __all__
