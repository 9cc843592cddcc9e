"""Random numbers inside kernels."""

import pickle

import numpy as np
import pytest

import treadle as td
from tests.random import reference
from treadle.random import default_rng, thread_rng
from treadle.random.philox import philox

# The lines for "philox4x32 10" of Random123's tests/kat_vectors: the counter, the key, the block.
# https://github.com/DEShawResearch/random123/blob/main/tests/kat_vectors
KNOWN_ANSWERS = """
00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1
"""


def test_philox_gives_the_published_answers(device):
    @td.jit
    def kernel(inputs, blocks):
        position, stream, key = inputs[td.grid(1)]
        blocks[td.grid(1)] = philox(key, stream, position)

    rows = np.array([int(word, 16) for word in KNOWN_ANSWERS.split()], "<u4").reshape(3, 10)
    inputs, blocks = rows[:, :6].copy().view("<u8"), np.zeros((3, 4), np.uint32)
    kernel[1, 3](inputs, blocks)
    assert blocks.tolist() == rows[:, 6:].tolist()
    assert [reference.philox(*row[::-1]) for row in inputs.tolist()] == blocks.tolist()


def test_a_thread_draws_its_stream_in_any_control_flow(device):
    def roll(rng):
        return rng.integers(-5, 2**31 - 1, dtype=td.int32, endpoint=True)  # Rejects half.

    @td.jit
    def kernel(seed, out):
        x, y = td.grid(2)
        if x < 10:
            rng = thread_rng(seed)
        row = out[y, x]
        for n in range(x % 4):
            row[n] = rng.random(dtype=td.float32)
        row[3] = rng.uniform(-2, 2)
        row[4] = roll(rng)
        row[5] = rng.integers(1000)

    out, seed = np.zeros((4, 10, 6)), default_rng(0).make_seed()
    kernel[(2, 2), (5, 2)](seed, out)
    for number, row in enumerate(out.reshape(40, 6).tolist()):
        take, count = reference.Thread(int(seed), number).take, number % 10 % 4
        assert row == [
            *(reference.unit(take(1)) if n < count else 0 for n in range(3)),
            4 * reference.unit(take(2)) - 2,
            reference.integer(-5, 2**31 - 1, lambda _: take(1)),
            reference.integer(0, 999, lambda _: take(2)),
        ]


def test_normals_are_pinned_whatever_the_launch_and_fastmath(device):
    def kernel(seed, out):
        for i in range(td.grid(1), len(out), td.gridsize(1)):
            rng = td.random.thread_rng(seed, i)
            out[i, 0] = rng.standard_normal(dtype=np.float32)
            out[i, 1] = rng.normal(1, 0.5)

    plain, fast = np.zeros((2, 200, 2))
    td.jit(kernel)[7, 32](5, plain)
    pickle.loads(pickle.dumps(td.jit(kernel, fastmath=True)))[2, 24](5, fast)
    assert (plain == fast).all()
    assert plain[199].tolist() == [-1.9031833410263062, 1.0174077215469857]
    takes = [reference.Thread(5, i).take for i in range(200)]
    expected = [(reference.normals(t(2))[0], 1 + reference.normals(t(4))[0] / 2) for t in takes]
    np.testing.assert_allclose(plain, expected, rtol=5e-7)


def test_each_made_seed_is_new():
    rng = default_rng(0)
    assert len({rng.make_seed() for _ in range(1000)}) == 1000


def test_an_empty_range_is_an_error(device):
    @td.jit
    def kernel(high, out):
        out[0] = thread_rng(0).integers(high)

    with pytest.raises(ValueError, match="no integer is from low to high"):
        kernel[1, 1](0, np.zeros(1))


host_rng = default_rng(0)
MISUSES = [
    (lambda: thread_rng(0.5), "the seed must be an integer, not float"),
    (lambda: thread_rng(0).random(dtype=td.int32), "float32 or float64, not int32"),
    (lambda: thread_rng(0).integers(2.5), "high must be an integer"),
    (lambda: thread_rng(0).integers(2, dtype=td.float32), "an integer type, not float32"),
    (lambda: default_rng(0), "host only"),
    (lambda: host_rng.random(), "host only"),
]


@pytest.mark.parametrize(("misuse", "message"), MISUSES)
def test_misuse_is_a_compile_error(device, misuse, message):
    @td.jit
    def kernel():
        misuse()

    with pytest.raises(td.CompileError, match=message) as caught:
        kernel[1, 1]()
    assert caught.value.span.file == __file__


def test_thread_rng_is_for_kernels():
    with pytest.raises(td.TreadleError, match="only inside a kernel"):
        thread_rng(0)
