"""`merge_sort`, and the comparators that it turns into radix keys."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.support import PACKED, Outer, Output, is_cpu, random_items, sizes_around, style
from treadle import compute as tc
from treadle.compute.jobs import job_on
from treadle.compute.sorting.comparators import rankings_for
from treadle.compute.sorting.few import MOST_COMPARED
from treadle.compute.sorting.merge import MOST_ALWAYS_MERGED
from treadle.compute.sorting.merge_path import MergePlan

pytestmark = pytest.mark.usefixtures("device")
INT32 = np.dtype(np.int32)


def plan_of_pairs():
    return MergePlan.of(style(), INT32, INT32)


def sorted_pairs(keys, op):
    """The keys, and where each came from."""
    out_keys, out_values = Output(len(keys), keys.dtype), Output(len(keys), np.int32)
    tc.merge_sort(
        d_in_keys=td.to_device(keys),
        d_in_values=td.to_device(np.arange(len(keys), dtype=np.int32)),
        d_out_keys=out_keys.array,
        d_out_values=out_values.array,
        num_items=len(keys),
        op=op,
    )
    return out_keys.written(), out_values.written()


def check_pairs(keys, op, order):
    out_keys, places = sorted_pairs(keys, op)
    assert_array_equal(places, order)
    assert_array_equal(out_keys, keys[order])


def by_tens(a, b):
    """No padding or stale memory passes the assertion, which also keeps radix sorts away."""
    assert a % 10 == 7 and b % 10 == 7
    return a // 100 < b // 100


def check_by_tens(numbers):
    keys = (10 * numbers + 7).astype(np.int32)
    check_pairs(keys, by_tens, np.argsort(keys // 100, stable=True))


def test_stable_at_every_edge(rng):
    plan = plan_of_pairs()
    edges = (
        plan.run,
        2 * plan.run,
        MOST_COMPARED,
        32 * plan.run,
        64 * plan.run,
        plan.tile,
        2 * plan.tile,
    )
    for count in [*sizes_around(*edges), *rng.integers(0, plan.tile, 6)]:
        check_by_tens(rng.integers(-300, 300, count))


@pytest.mark.parametrize("tiles", [4, pytest.param(137, marks=pytest.mark.heavy)])
def test_patterns(rng, tiles):
    up = np.arange(tiles * plan_of_pairs().tile + 11)
    for numbers in up, up[::-1], 0 * up, up % 1000, np.minimum(up, up[::-1]), rng.permutation(up):
        check_by_tens(numbers)


def test_in_place_after_any_number_of_passes(rng):
    for count in 100, *(plan_of_pairs().tile * n + 1 for n in (1, 2)):
        keys = (10 * rng.integers(0, 500, count) + 7).astype(np.int32)
        d_keys, d_values = td.to_device(keys), td.to_device(np.arange(count, dtype=np.int32))
        tc.merge_sort(
            d_in_keys=d_keys,
            d_in_values=d_values,
            d_out_keys=d_keys,
            d_out_values=d_values,
            num_items=count,
            op=by_tens,
        )
        order = np.argsort(keys // 100, stable=True)
        assert_array_equal(d_values.copy_to_host(), order)
        assert_array_equal(d_keys.copy_to_host(), keys[order])


@pytest.mark.slow
def test_structs_by_fields_that_overflow_a_word(rng):
    def op(a, b):
        return (a.small, b.inner.weight) < (b.small, a.inner.weight)

    assert [ranking.bits for ranking in rankings_for(job_on(None), op, Outer.dtype, True)] == [
        64,
        8,
    ]
    keys = random_items(rng, MergePlan.of(style(), Outer.dtype).tile + 70, Outer.dtype)
    out = Output(len(keys), Outer.dtype)
    tc.merge_sort(d_in_keys=td.to_device(keys), d_out_keys=out.array, num_items=len(keys), op=op)
    out.check(keys[np.lexsort((-keys["inner"]["weight"], keys["small"]))])


def by_three_fields(a, b):
    if a.inner.flag != b.inner.flag:
        return a.inner.flag > b.inner.flag
    if a.small < b.small:
        return True
    return not b.small < a.small and a.half % 4 > b.half % 4


def test_fields_that_share_a_word(rng):
    assert [
        ranking.bits for ranking in rankings_for(job_on(None), by_three_fields, Outer.dtype, True)
    ] == [48]
    keys = random_items(rng, 2 * MOST_ALWAYS_MERGED, Outer.dtype)
    order = np.lexsort((3 - keys["half"] % 4, keys["small"], ~keys["inner"]["flag"]))
    check_pairs(keys, by_three_fields, order)


def stopping_at_nans(a, b):
    return (math.isnan(a.real), a.real, a.imag) < (math.isnan(b.real), b.real, b.imag)


def passing_over_nans(a, b):
    if math.isnan(a.real) != math.isnan(b.real):
        return math.isnan(a.real) < math.isnan(b.real)
    return a.real < b.real or (not a.real > b.real and a.imag < b.imag)


@pytest.mark.parametrize("op", [stopping_at_nans, passing_over_nans])
def test_fields_after_a_nan_count_only_if_the_comparator_reaches_them(rng, op):
    keys = np.empty(2 * MOST_ALWAYS_MERGED, np.complex64)
    keys.real, keys.imag = rng.choice([np.nan, -1, 0.0, -0.0], len(keys)), rng.random(len(keys))
    assert rankings_for(job_on(None), op, keys.dtype, True)
    later = np.where(np.isnan(keys.real) & (op is stopping_at_nans), 0, keys.imag)
    check_pairs(keys, op, np.lexsort((later, keys.real)))


def test_an_iterator_is_read_once_and_a_comparator_reads_a_table(rng):
    table, reads = rng.integers(0, 50, 700), td.zeros(700, np.int32)
    d_table, out = td.to_device(table), Output(700, np.int64)

    def counted(i):
        td.atomic.add(reads, i, 1)
        return i

    tc.merge_sort(
        d_in_keys=tc.TransformIterator(tc.CountingIterator(np.int64(0)), counted),
        d_out_keys=out.array,
        num_items=700,
        op=lambda a, b: d_table[a] < d_table[b],
    )
    out.check(np.argsort(table, stable=True))
    assert (reads.copy_to_host() == 1).all()


def test_no_ordering_still_gives_a_permutation(rng):
    mode, calls = td.zeros(1, np.int32), td.zeros(1, np.int32)

    def unruly(a, b):
        if mode[0] == 0:
            return td.atomic.add(calls, 0, 1) * 40503 % 65521 % 2 == 0
        if mode[0] == 1:  # As NaNs are under `<`.
            return a % 50 != 0 and b % 50 != 0 and a < b
        if mode[0] == 2:  # Tiles come out sorted, and only the cuts between them go wrong.
            return a < b if a % 2 == b % 2 else (a ^ b) % 3 == 0
        return a <= b or mode[0] == 4

    tile = plan_of_pairs().tile
    for mode[0] in range(5):
        for count in 50, 1000, 4 * tile + 9:
            keys = (2 * rng.integers(0, 5000, count) + np.arange(count) // (2 * tile) % 2).astype(
                "i4"
            )
            out_keys, places = sorted_pairs(keys, unruly)
            assert_array_equal(np.sort(places), np.arange(count))
            assert_array_equal(out_keys, keys[places])


@pytest.mark.parametrize("tiles", [0, 2])
def test_a_comparator_that_fails_writes_nothing_out_of_bounds(device, rng, tiles):
    keys = (10 * rng.integers(0, 500, tiles * plan_of_pairs().tile + 70) + 7).astype(np.int32)
    keys[1234 % len(keys)] = 0
    d_keys, outs = td.to_device(keys), [Output(len(keys), np.int32) for _ in range(2)]
    with pytest.raises(AssertionError):
        tc.merge_sort(
            d_in_keys=d_keys,
            d_in_values=d_keys,
            d_out_keys=outs[0].array,
            d_out_values=outs[1].array,
            num_items=len(keys),
            op=by_tens,
        )
        device.sync()
    for out in outs:
        out.written()


@pytest.mark.parametrize("op", [lambda a, b: a < b, lambda a, b: (a,) < (b,)], ids=["<", "tuples"])
def test_nans_go_last_whether_merged_or_ranked(rng, op):
    for count in 5, 100, MOST_ALWAYS_MERGED, 10_000:
        keys = rng.choice([2, -np.nan, -np.inf, np.nan, 1, 0.0, -0.0], count).astype(np.float32)
        check_pairs(keys, op, np.argsort(keys, stable=True))


def test_a_computed_key_whether_merged_or_ranked(rng):
    def farthest_from(centre):
        return lambda a, b: abs(a.value - centre[0]) > abs(b.value - centre[0])

    for count in 300, 1000 if is_cpu() else 30_000:
        keys = random_items(rng, count, PACKED)
        keys["value"][::17] = np.nan
        out_keys, places = sorted_pairs(keys, farthest_from((3,)))
        assert_array_equal(places, np.argsort(-abs(keys["value"] - 3), stable=True))
        assert out_keys.tobytes() == keys[places].tobytes()


def test_which_comparators_are_ranked():
    table, modulus = td.zeros(4, np.int32), 7
    ranked = [
        (lambda a, b: a < b, "i1", 8),
        (lambda a, b: np.uint8(a > b), "f2", 16),
        (lambda a, b: a % modulus < b % modulus, "i8", 64),
        (lambda a, b: b.half < a.half, Outer.dtype, 16),
        (lambda a, b: a.real < b.real, "c8", 32),
        (lambda a, b: np.int8(a) < np.int8(b), "i8", 8),
        (lambda a, b: np.float32(a) < np.float32(b), "i8", 32),
    ]
    for op, dtype, bits in ranked:
        assert [
            ranking.bits for ranking in rankings_for(job_on(None), op, np.dtype(dtype), False)
        ] == [bits]
    for op in (
        lambda a, b: a <= b,
        lambda a, b: a < b - 1,
        lambda a, b: a - b < 0,
        lambda a, b: a + b < b + a,
        lambda a, b: table[a] < table[b],
        lambda a, b: a ^ td.threadIdx.x < b ^ td.threadIdx.x,
        lambda a, b: a % 3 < b % 3 or a < b,
        lambda a, b: a % 3 < b % 3 and a < b,
        lambda a, b: a != b,
        lambda a, b: (a % 3, a) <= (b % 3, b),
        lambda a, b: a < b if a > 0 else b < a,
        by_tens,
    ):
        assert not rankings_for(job_on(None), op, INT32, True)


def test_bad_arguments():
    keys, out = td.zeros(10, np.int32), td.zeros(10, np.int32)
    good = {"d_in_keys": keys, "d_out_keys": out, "num_items": 9, "op": "less"}
    for error, message, change in [
        (ValueError, "d_in_keys has 10 items", {"num_items": 11}),
        (ValueError, "d_out_keys overlaps d_in_keys", {"d_out_keys": keys[1:]}),
        (ValueError, "d_out_keys must be an array", {"d_out_keys": tc.DiscardIterator()}),
        (TypeError, "d_out_keys has items of float32", {"d_out_keys": td.zeros(9, np.float32)}),
        (TypeError, "d_out_values", {"d_in_values": keys}),
        (TypeError, "d_in_keys", {"d_in_keys": tc.DoubleBuffer(keys, out), "d_out_keys": None}),
        (TypeError, "op must be", {"op": None}),
    ]:
        with pytest.raises(error, match=message):
            tc.merge_sort(**good | change)


@pytest.mark.parametrize("count", [10, 1000])
def test_a_bad_comparator_is_reported_at_its_line(count):
    keys = td.zeros(count, np.int32)
    with pytest.raises(td.CompileError) as caught:
        tc.merge_sort(d_in_keys=keys, d_out_keys=keys, num_items=count, op=lambda a, b: a.x < b.x)
    assert {step.file for step in caught.value.span.chain()} == {__file__}
