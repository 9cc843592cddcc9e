import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.sorts import assert_same_bits, random_keys, stable_order
from tests.compute.support import Outer, Output, is_cpu, random_items, sizes_around
from treadle import compute as tc
from treadle.compute.sorting import digits, partition
from treadle.compute.sorting.ranking import ranking_of

pytestmark = pytest.mark.usefixtures("device")


def large():
    """Enough items for several blocks, in either schedule."""
    return partition.LEAST_PARTITIONED + 77 if is_cpu() else 9001


def check(keys, order="ascending", expected=None, **bits):
    """Sort with positions as values, which shows stability too."""
    count, positions = len(keys), np.arange(len(keys), dtype=np.int32)
    d_keys, out_keys, out_values = (
        td.to_device(keys),
        Output(count, keys.dtype),
        Output(count, np.int32),
    )
    tc.radix_sort(
        d_in_keys=d_keys,
        d_out_keys=out_keys.array,
        d_in_values=td.to_device(positions),
        d_out_values=out_values.array,
        num_items=count,
        order=order,
        **bits,
    )
    expected = stable_order(keys, order) if expected is None else expected
    out_values.check(expected)
    assert_same_bits(out_keys.written(), keys[expected])
    assert_same_bits(d_keys.copy_to_host(), keys)


def test_sizes_around_rows_batches_and_tiles(rng):
    for count in [*sizes_around(32, digits.BATCH, 4096), 7, 100, large()]:
        check(random_keys(rng, count, np.float32))


@pytest.mark.heavy
def test_sizes_around_the_partition(rng):
    for count in [*sizes_around(7680, partition.LEAST_PARTITIONED), 300_007, 1 << 20]:
        check(random_keys(rng, count, np.float32))


@td.jit
def rank_keys(rankings, keys, ranks):
    if (i := td.grid(1)) < len(keys):
        for n, ranking in enumerate(rankings):
            ranks[n, i] = ranking.of(keys[i])


@pytest.mark.parametrize("dtype", "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split())
def test_every_type_ranks_as_numpy_sorts_it(rng, dtype):
    keys = random_keys(rng, 500, dtype)
    if keys.dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        keys[:10] = np.nan, 0.0, -np.nan, -0.0, 0.0, np.inf, -np.inf, tiny, -tiny, np.nan
    elif keys.dtype.kind != "b":
        keys[:3] = np.iinfo(dtype).max, np.iinfo(dtype).min, 0
    orders, ranks = ("ascending", "descending"), np.zeros((2, 500), np.uint64)
    rank_keys[4, 128](tuple(ranking_of(keys.dtype, order) for order in orders), keys, ranks)
    for order, row in zip(orders, ranks, strict=True):
        assert_array_equal(row.argsort(stable=True), stable_order(keys, order))


def test_nans_come_last_and_zeros_are_equal(rng):
    special = np.array([2, -np.nan, -np.inf, np.nan, 1, 0.0, -0.0, 0.0], np.float32)
    check(special, expected=np.array([2, 5, 6, 7, 4, 0, 1, 3]))
    for count in 1000, large():
        keys = rng.standard_normal(count, np.float32)
        keys[rng.integers(0, count, 400)] = np.tile(special, 50)
        check(keys)


PATTERNS = {
    "sorted": lambda rng, n: np.arange(n),
    "reversed": lambda rng, n: -np.arange(n),
    "equal": lambda rng, n: np.full(n, 7),
    "one out of place": lambda rng, n: np.roll(np.arange(n), -1),
    "few": lambda rng, n: rng.integers(-3, 3, n),
    "narrow": lambda rng, n: rng.integers(0, 3000, n) + (1 << 40),
    "outliers": lambda rng, n: np.r_[2**63 - 1, rng.integers(0, 1 << 20, n - 2), -(2**63)],
    "two clusters": lambda rng, n: rng.integers(0, 1 << 30, n) + rng.choice([-(2**62), 2**62], n),
    "every scale": lambda rng, n: rng.integers(-(2**63), 2**63, n) >> rng.integers(0, 64, n),
    "close pairs": lambda rng, n: rng.integers(0, 1 << 62, n).repeat(2)[:n] - np.arange(n) % 2,
    "nested clusters": lambda rng, n: sum(rng.integers(0, 2, n) << b for b in (62, 47, 32, 17, 0)),
    "deepest nest": lambda rng, n: np.r_[1 << np.arange(62, 0, -14), np.arange(40) % 2],
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns(rng, pattern):
    for count in (40, 700, 5000, large(), 200_000) if is_cpu() else (700,):
        check(PATTERNS[pattern](rng, count).astype(np.int64))


def test_wide_keys_in_several_blocks(rng):
    check(random_keys(rng, large(), np.int64))


def test_only_the_bits_in_range_are_compared(rng, monkeypatch):
    monkeypatch.setattr(partition, "LONG", 0)  # These kernels also try positions of 64 bits.
    keys = random_keys(rng, 900, np.int32)
    for begin, end in (0, 0), (32, 32), (0, 1), (3, 12), (5, 29), (31, 32), (9, None), (None, 17):
        low, high = begin or 0, 32 if end is None else end
        window = (keys.astype(np.int64) + 2**31) % (1 << high) >> low
        check(keys, expected=window.argsort(stable=True), begin_bit=begin, end_bit=end)
    keys = random_keys(rng, large(), np.int32)
    check(keys, expected=(keys >> 4 & 0xFFFF).argsort(stable=True), begin_bit=4, end_bit=20)


@pytest.mark.parametrize("in_place", ["keys", "values", "keys values"])
def test_in_place(rng, in_place):
    for count in 500, large():
        keys, values = random_keys(rng, count, np.float32), np.arange(count, dtype=np.int32)
        d_keys, d_values = td.to_device(keys), td.to_device(values)
        out_keys = d_keys[:] if "keys" in in_place else td.zeros_like(d_keys)
        out_values = d_values if "values" in in_place else td.zeros_like(d_values)
        tc.radix_sort(
            d_in_keys=d_keys,
            d_out_keys=out_keys,
            d_in_values=d_values,
            d_out_values=out_values,
            num_items=count,
            order=tc.SortOrder.ASCENDING,
        )
        assert_same_bits(out_keys.copy_to_host(), keys[stable_order(keys)])
        assert_array_equal(out_values.copy_to_host(), stable_order(keys))


def test_double_buffers_sort_again_and_again(rng):
    for count in 0, 500, large():
        keys = random_keys(rng, count, np.float32)
        d_keys, d_values = (
            tc.DoubleBuffer(td.to_device(x), td.zeros(count, x.dtype))
            for x in (keys, np.arange(count, dtype=np.int32))
        )
        for _ in range(2):
            tc.radix_sort(
                d_in_keys=d_keys,
                d_out_keys=None,
                d_in_values=d_values,
                num_items=count,
                order="ascending",
            )
            assert d_keys.alternate() is d_keys.d_buffers[1 - d_keys.selector]
            assert_same_bits(d_keys.current().copy_to_host(), keys[stable_order(keys)])
            assert_array_equal(d_values.current().copy_to_host(), stable_order(keys))


def test_strided_halves_alone_and_fewer_than_there_are(rng):
    count = large()
    keys, out = rng.standard_normal(2 * count + 10).astype("f2"), np.zeros(3 * count, "f2")
    tc.radix_sort(d_in_keys=keys[::-2], d_out_keys=out[::3], num_items=count, order="descending")
    assert_array_equal(out[::3], -np.sort(-keys[::-2][:count]))
    assert not out.reshape(-1, 3)[:, 1:].any()


def test_bools_with_values_that_are_structs(rng):
    keys, values = random_keys(rng, 1000, np.bool_), random_items(rng, 1000, Outer.dtype)
    out = Output(1000, Outer.dtype)
    tc.radix_sort(
        d_in_keys=keys,
        d_out_keys=np.empty_like(keys),
        d_in_values=td.to_device(values),
        d_out_values=out.array,
        num_items=1000,
        order="ascending",
    )
    out.check(values[stable_order(keys)])


def test_an_iterator_gives_each_key_once(rng):
    def noted(key):
        td.atomic.add(calls, 0, 1)
        return key

    count, calls = large(), td.zeros(1, np.int32)
    keys, out = random_keys(rng, count, np.float32), Output(count, np.int32)
    tc.radix_sort(
        d_in_keys=tc.TransformIterator(td.to_device(keys), noted),
        d_out_keys=td.zeros(count, np.float32),
        d_in_values=tc.CountingIterator(np.int32(0)),
        d_out_values=out.array,
        num_items=count,
        order="ascending",
    )
    out.check(stable_order(keys))
    assert calls[0] == count


X, Y = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"num_items": 9}, ValueError, "d_in_keys has 8 items"),
        ({"d_out_keys": Y[:7]}, ValueError, "d_out_keys has 7 items"),
        ({"d_out_keys": None}, TypeError, "d_out_keys"),
        ({"d_out_keys": np.zeros(8, "u4")}, TypeError, "d_out_keys has items of uint32"),
        ({"d_out_keys": X[::-1]}, ValueError, "d_out_keys overlaps d_in_keys"),
        ({"d_out_keys": tc.DiscardIterator()}, ValueError, "d_out_keys must be an array"),
        ({"d_in_values": X}, TypeError, "d_out_values"),
        ({"d_out_values": X.copy()}, TypeError, "d_in_values"),
        ({"d_in_values": X, "d_out_values": Y}, ValueError, "d_out_values overlaps d_out_keys"),
        ({"d_in_keys": X + 0j, "d_out_keys": X + 0j}, TypeError, "d_in_keys must hold real"),
        ({"order": "up"}, ValueError, "order.*ascending"),
        ({"order": []}, ValueError, "order.*ascending"),
        ({"begin_bit": -1}, ValueError, "begin_bit"),
        ({"begin_bit": 1.0}, TypeError, "begin_bit"),
        ({"end_bit": 33}, ValueError, "end_bit 33"),
        ({"begin_bit": 9, "end_bit": 8}, ValueError, "begin_bit 9"),
        ({"d_in_keys": tc.DoubleBuffer(X, Y)}, TypeError, "d_out_keys .* must be None"),
        ({"d_in_values": tc.DoubleBuffer(X, Y)}, TypeError, "must both be one"),
        ({"d_in_keys": tc.DoubleBuffer(X, X), "d_out_keys": None}, ValueError, "overlaps"),
        ({"d_in_keys": tc.DoubleBuffer(X, Y[:7]), "d_out_keys": None}, ValueError, "alternate"),
        ({"d_in_keys": tc.DoubleBuffer(X, Y + 0.5), "d_out_keys": None}, TypeError, "halves"),
    ],
)
def test_bad_arguments(changes, error, message):
    arguments = {"d_in_keys": X, "d_out_keys": Y, "num_items": 8, "order": "ascending"}
    with pytest.raises(error, match=message):
        tc.radix_sort(**arguments | changes)
    assert not Y.any()
