"""numba.cuda's generator. The expected values are what numba-cuda's own functions gave."""

import numpy as np
import pytest

import treadle as td
from treadle import random
from treadle.random import create_xoroshiro128p_states, init_xoroshiro128p_states


def test_states_are_numbas(device):
    states = create_xoroshiro128p_states(1000, seed=1).tolist()
    assert states[0] == (10451216379200822465, 10451216379200822465)
    assert states[999] == (7432458343348421163, 18062204601427733880)
    for count, start in [(0, 0), (1, 999), (2, 1), (37, 500), (128, 64), (129, 3)]:
        assert create_xoroshiro128p_states(count, 1, start).tolist() == states[start:][:count]
    stream = td.stream()
    again = td.device_array(1000, random.xoroshiro128p_dtype, stream=stream)
    init_xoroshiro128p_states(again, seed=-7, subsequence_start=5, stream=stream)
    assert again[999].item() == (3051224791223890886, 6781487913751406501)


def test_draws_are_numbas(device):
    @td.jit
    def draw(states, words, floats):
        i = td.grid(1)
        words[i] = random.xoroshiro128p_next(states, i)
        floats[i, 0] = random.xoroshiro128p_uniform_float32(states, i)
        floats[i, 1] = random.xoroshiro128p_uniform_float64(states, i)
        floats[i, 2] = random.xoroshiro128p_normal_float32(states, i)
        floats[i, 3] = random.xoroshiro128p_normal_float64(states, i)

    words, floats = np.zeros(3, np.uint64), np.zeros((3, 4))
    draw[1, 3](create_xoroshiro128p_states(3, seed=1), words, floats)
    assert words[2] == 16068790786133125830
    assert floats[2, :2].tolist() == [0.4541151821613312, 0.8666136625394562]
    np.testing.assert_allclose(floats[2, 2:], [0.3560832738876343, 0.6168423117293171], rtol=1e-6)


def test_a_kernel_can_seed_and_jump(device):
    @td.jit
    def seed(states):
        random.init_xoroshiro128p_state(states, td.grid(1), 9)
        for _ in range(td.grid(1)):
            random.xoroshiro128p_jump(states, td.grid(1))

    seed[1, 5](states := np.zeros(5, random.xoroshiro128p_dtype))
    assert states.tolist() == create_xoroshiro128p_states(5, 9).tolist()
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        seed[1, 6](states)


def test_bad_arguments(device):
    with pytest.raises(ValueError, match="n must be from 0"):
        create_xoroshiro128p_states(-1, 0)
    with pytest.raises(TypeError, match="seed must be an integer, not 0.5"):
        create_xoroshiro128p_states(1, 0.5)
    with pytest.raises(ValueError, match="subsequence_start"):
        create_xoroshiro128p_states(1, 0, -1)
    with pytest.raises(TypeError, match="xoroshiro128p_dtype"):
        init_xoroshiro128p_states(td.zeros(4), 0)
    with pytest.raises(td.TreadleError, match="only inside a kernel"):
        random.xoroshiro128p_next(create_xoroshiro128p_states(1, 0), 0)
