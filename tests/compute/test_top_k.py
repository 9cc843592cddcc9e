"""top_k."""

import numpy as np
import pytest

import treadle as td
from tests.compute.support import Output, sizes_around
from treadle import compute as tc

pytestmark = pytest.mark.usefixtures("device")


def stable_order(keys, order):
    _, ranks = np.unique(keys, return_inverse=True)
    return np.lexsort([ranks if order == "ascending" else -ranks, keys != keys])


def check(keys, k, order, has_values=True, d_keys=None):
    out_keys, out_values = Output(k, keys.dtype), Output(k, np.int32)
    values = dict(d_in_values=tc.CountingIterator(np.int32(0)), d_out_values=out_values.array)
    tc.top_k(
        d_in_keys=td.to_device(keys) if d_keys is None else d_keys,
        d_out_keys=out_keys.array,
        num_items=len(keys),
        k=k,
        order=order,
        **values if has_values else {},
    )
    first = stable_order(keys, order)[:k]
    assert out_keys.written().tobytes() == keys[first].tobytes()
    out_values.check(first if has_values else [])


def test_sizes_and_ties():
    rng = np.random.default_rng(0)
    for count in [*sizes_around(32, 256, 4096), 16_384, 40_001]:
        for spread in 1, 50, 2**31:
            keys = rng.integers(1 - spread, spread, count, np.int32)
            for k in {0, min(1, count), min(30, count), count // 8, min(count, 5000)}:
                check(keys, k, "descending")


def test_the_best_keys_may_be_anywhere():
    for keys in np.arange(9001), np.arange(9001)[::-1], np.arange(9001) // 700:
        check(keys.astype(np.int32), 17, "descending")


def test_zeros_are_equal_and_nans_come_last():
    rng = np.random.default_rng(1)
    special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, np.nextafter(1, 2)]
    for count, step in (100, 9), (5000, 250):
        keys = np.where(rng.random(count) < 0.5, rng.choice(special, count), rng.normal(size=count))
        keys[rng.random(count) < 0.6] = np.nan
        for k in range(20, count // 2, step):
            check(keys, k, "ascending", has_values=False)


def test_bytes():
    keys = np.random.default_rng(2).integers(-128, 128, 9000, np.int8)
    check(keys, 500, "ascending", has_values=False)


def test_keys_are_worked_out_once():
    calls = td.zeros(1, np.int32)

    def scrambled(x):
        td.atomic.add(calls, 0, 1)
        return td.int32(x * 37 % 101)

    keys = tc.TransformIterator(tc.CountingIterator(np.int32(0)), scrambled)
    check(np.arange(4999, dtype=np.int32) * 37 % 101, 5, "descending", d_keys=keys)
    assert calls[0] == 4999


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"k": 9}, ValueError, "k is 9, but num_items is only 8"),
        ({"k": -1}, ValueError, "k must be from 0"),
        ({"k": 5}, ValueError, "d_out_keys has 4 items"),
        ({"order": "up"}, ValueError, "order"),
        ({"d_in_keys": np.zeros(8, complex)}, TypeError, "d_in_keys must hold real numbers"),
        ({"d_out_keys": np.zeros(4, np.int8)}, TypeError, "d_out_keys has items of int8"),
        ({"d_out_keys": tc.DiscardIterator()}, ValueError, "d_out_keys must be an array"),
        ({"d_in_values": np.zeros(8)}, TypeError, "d_out_values"),
    ],
)
def test_bad_arguments(change, error, message):
    good = dict(d_in_keys=td.zeros(8, np.int32), d_out_keys=td.zeros(4, np.int32), num_items=8, k=4)
    with pytest.raises(error, match=message):
        tc.top_k(**good | change)


def test_it_does_not_work_in_place():
    keys = td.zeros(8, np.int32)
    with pytest.raises(ValueError, match="d_out_keys overlaps d_in_keys"):
        tc.top_k(d_in_keys=keys, d_out_keys=keys, num_items=8, k=2)
