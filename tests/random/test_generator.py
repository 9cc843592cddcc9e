"""The host's generator. Its streams are a promise: never change a pinned value."""

import copy
import hashlib
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as td
from tests.random import reference
from treadle.random import default_rng

FLOATS = np.float32, np.float64


def host(array):
    assert isinstance(array, td.Array)
    return array.copy_to_host()


def digest(array):
    return hashlib.sha256(host(array).tobytes()).hexdigest()[:16]


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_follow_the_stream_at_every_size(device, dtype):
    rng, words = default_rng(3), np.dtype(dtype).itemsize // 4
    for call, size in enumerate([None, (), 0, 1, 17, 33, 129, (0, 3), (7, 1, 9), 1100]):
        x = host(rng.random(size, dtype))
        assert (x.shape, x.dtype) == (np.empty(() if size is None else size).shape, dtype)
        blocks = (reference.words_of_item(3, call, i, words, 4 // words) for i in range(x.size))
        assert x.ravel().tolist() == list(map(reference.unit, blocks))


@pytest.mark.parametrize("dtype", FLOATS)
def test_normals_are_box_and_mullers(device, dtype):
    x, words = host(default_rng(4).standard_normal(1500, dtype)), np.dtype(dtype).itemsize // 2
    blocks = (reference.words_of_item(4, 0, i, words, 8 // words) for i in range(x.size))
    expected = [reference.normals(block)[i // 32 % 2] for i, block in enumerate(blocks)]
    np.testing.assert_allclose(x, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", FLOATS)
def test_normals_have_the_normal_distribution(device, dtype):
    x = host(default_rng(5).standard_normal(count := 1 << 20, dtype))
    edges = np.linspace(-4, 4, 33)
    expected = count * np.diff([0, *(math.erfc(-edge / 2**0.5) / 2 for edge in edges), 1])
    found = np.bincount(np.searchsorted(edges, x))
    assert ((found - expected) ** 2 / expected).sum() < 64  # Chi-squared of 33, at p = 0.001
    for lag in (1, 32, 64):  # Neighbours, and numbers from one block
        for power in (1, 2):
            assert abs(np.corrcoef(x[lag:] ** power, x[:-lag] ** power)[0, 1]) < 0.004


def test_the_streams_are_pinned(device):
    rng = default_rng(2024)
    assert host(rng.random(2)).tolist() == [0.19103428246265375, 0.7340221390142272]
    assert host(rng.integers(100, size=5)).tolist() == [86, 75, 6, 85, 44]
    assert host(rng.standard_normal(2)).tolist() == [0.4661218842973281, -0.22574580162742]
    arrays = [
        *(rng.random(3000, dtype) for dtype in FLOATS),
        *(rng.standard_normal(3000, dtype) for dtype in FLOATS),
        rng.uniform(-0.3, 7.1, 3000, np.float32),
        rng.normal(0.1, 2.3, 3000),
        rng.integers(-(2**63), 2**62, 3000),
        rng.permutation(300),
    ]
    assert list(map(digest, arrays)) == [
        "76a4401ff447d810",
        "7a49efe08797c2e4",
        "3b8258eb33ce66c7",
        "28a9ef16e1c08fa0",
        "946e58176676f1d4",
        "c96ddc01f9880bd4",
        "13202a47c422093f",
        "0e00b8b35e547bd1",
    ]
    assert rng.make_seed() == 9178300791092851072


RANGES = {
    np.bool_: [(0, 1), (1, 1)],
    np.int8: [(-128, 127), (-3, 100)],
    np.uint32: [(0, 2**32 - 1), (5, 2**31 + 9)],  # The second rejects half of its draws.
    np.int64: [(-(2**63), 2**63 - 1), (-(2**62), 2**62 + 5), (-10, 10), (7, 7), (0, 2**32)],
    np.uint64: [(0, 2**64 - 1), (1, 2**64 - 1)],
}


@pytest.mark.parametrize("dtype", RANGES, ids=lambda dtype: dtype.__name__)
def test_integers_are_lemires(device, dtype):
    words = max(1, np.dtype(dtype).itemsize // 4)
    for low, top in RANGES[dtype]:
        x = host(default_rng(6).integers(low, top + 1, 200, dtype))
        assert x.dtype == dtype
        assert x.tolist() == [
            reference.integer(
                low, top, lambda n: reference.words_of_item(6, 0, i, words, 4 // words, n)
            )
            for i in range(200)
        ]
        assert (host(default_rng(6).integers(low, top, 200, dtype, endpoint=True)) == x).all()


def test_parameters_broadcast(device):
    loc, scale = np.arange(3.0)[:, None], [1, 2, 4, 0.5, 0]
    z = host(default_rng(7).standard_normal((3, 5)))
    assert (host(default_rng(7).normal(loc, scale)) == loc + z * scale).all()
    lows = [0, -(2**63), 5]
    x = host(default_rng(7).integers(td.to_device(lows), 2**63, (40, 3)))
    for n, low in enumerate(lows):
        assert (x[:, n] == host(default_rng(7).integers(low, 2**63, (40, 3)))[:, n]).all()


def test_uniform_never_gives_high(device):
    rng, low = default_rng(8), np.float32(1)
    assert (host(rng.uniform(low, np.nextafter(low, 2), 100, np.float32)) == low).all()
    assert (host(rng.uniform(3, 3, 5, np.float32)) == 3).all()
    u = host(default_rng(8).random(100, np.float32))
    assert (host(default_rng(8).uniform(-2, 2, 100, np.float32)) == 4 * u - 2).all()


def test_out_is_filled_in_c_order_and_nothing_else_is(device):
    expected = host(default_rng(9).random((5, 30), np.float32))
    whole = td.zeros((32, 7), np.float32)
    out = whole[1:-1, 1:-1].T
    assert default_rng(9).random(out=out) is out
    assert (host(whole) == np.pad(expected.T, 1)).all()
    out = np.zeros((5, 30), np.float32)
    assert default_rng(9).random((5, 30), np.float32, out) is out
    assert (out == expected).all()


def test_out_may_overlap_a_parameter(device):
    x = td.to_device(loc := np.arange(300.0))
    default_rng(0).normal(x[::-1], 0.0, out=x)
    assert (host(x) == loc[::-1]).all()


def test_permutation(device):
    for count in (0, 1, 2, 100):
        keys = host(default_rng(10).integers(2**64, size=count, dtype=np.uint64))
        order = host(default_rng(10).permutation(count))
        assert (order.dtype, order.tolist()) == (np.int64, np.argsort(keys).tolist())
    x = np.arange(300).reshape(3, 100)
    assert (host(default_rng(10).permutation(x, axis=-1)) == x[:, order]).all()
    seed, count = td.asarray([10, 100])
    assert (host(default_rng(seed).permutation(count)) == order).all()


def test_seeds(device):
    seeds = 0, 1, 2**100, (1, 2), np.random.SeedSequence(1).spawn(1)[0], None, None
    assert len({default_rng(seed).random().item() for seed in seeds}) == len(seeds)
    assert default_rng(rng := default_rng(np.int8(1))) is rng
    assert rng.random().item() == default_rng(1).random().item()


def test_a_copy_goes_on_where_the_original_is(device):
    (rng := default_rng(11)).random(3)
    copies = pickle.loads(pickle.dumps(rng)), copy.copy(rng), copy.deepcopy(rng)
    assert {digest(each.random(9)) for each in copies} == {digest(rng.random(9))}


def test_threads_share_a_generator_and_never_a_stream(device):
    shared, alone = default_rng(12), default_rng(12)

    def draw(_):
        with device:
            return digest(shared.random(5))

    expected = [digest(alone.random(5)) for _ in range(64)]
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(draw, range(64))) == sorted(expected)


BAD_CALLS = [
    (lambda rng: default_rng(-1), ValueError, "a seed is .* not -1"),
    (lambda rng: default_rng(0.5), TypeError, "a seed is .* not 0.5"),
    (lambda rng: rng.random(-1), ValueError, r"\(-1,\)"),
    (lambda rng: rng.random(2.5), TypeError, "2.5"),
    (lambda rng: rng.random(3, np.float16), TypeError, "not float16"),
    (lambda rng: rng.random(3, out=td.empty(4)), ValueError, r"\(3,\).*\(4,\)"),
    (lambda rng: rng.random(dtype="f4", out=td.empty(4)), TypeError, "float64, not float32"),
    (lambda rng: rng.random(out=np.broadcast_to(0.0, 3)), ValueError, "read-only"),
    (lambda rng: rng.random(out=[0.0]), TypeError, "not list"),
    (lambda rng: rng.uniform(2, 1), ValueError, "low=2.0, high=1.0"),
    (lambda rng: rng.uniform(0, np.nan), OverflowError, "high=nan"),
    (lambda rng: rng.uniform(0, 1e39, dtype="f4"), OverflowError, "float32"),
    (lambda rng: rng.normal(0, [1, -2, -3]), ValueError, "negative: loc=0.0, scale=-2.0"),
    (lambda rng: rng.normal(1j), TypeError, "loc must hold real numbers"),
    (lambda rng: rng.normal([1, 2], [1, 2, 3]), ValueError, r"\(2,\).*\(3,\)"),
    (lambda rng: rng.normal([[1], [2]], size=3), ValueError, r"loc of shape \(2, 1\) to \(3,\)"),
    (lambda rng: rng.integers(0), ValueError, "low=0, high=0"),
    (lambda rng: rng.integers([1, 5], 4, endpoint=True), ValueError, "low=5, high=4"),
    (lambda rng: rng.integers(-1, 5, dtype="u1"), ValueError, "low is out of bounds"),
    (lambda rng: rng.integers(256, dtype="u1", endpoint=True), ValueError, "high=256"),
    (lambda rng: rng.integers(2**70), ValueError, f"high={2**70}"),
    (lambda rng: rng.integers(3, dtype=float), TypeError, "not float64"),
    (lambda rng: rng.integers([0.5]), TypeError, "high must hold integers"),
    (lambda rng: rng.permutation([1, 2], axis=1), np.exceptions.AxisError, "axis 1"),
    (lambda rng: rng.permutation(2.5), np.exceptions.AxisError, "dimension 0"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_a_bad_call_is_refused_and_does_not_count(device, call, error, message):
    with pytest.raises(error, match=message):
        call(rng := default_rng(0))
    assert rng.make_seed() == default_rng(0).make_seed()


def test_a_bad_parameter_on_the_device_is_reported_later(device):
    with pytest.raises(ValueError, match="no integer is from low to high"):
        host(default_rng(0).integers(td.to_device([0, 7, 1]), 7, (40, 3)))
