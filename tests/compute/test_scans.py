import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.support import (
    Outer,
    Output,
    Span,
    add,
    add_outers,
    join,
    random_items,
    scanned_outers,
    sizes_around,
    spans,
    style,
    unit_spans,
)
from treadle import compute as tc
from treadle.compute.scanning import PartPlan, ScanPlan

pytestmark = pytest.mark.usefixtures("device")


def tile_of(dtype):
    return ScanPlan.of(style(), np.dtype(dtype), False).tile


def sizes(dtype):
    return [*sizes_around(32, tile_of(dtype) // 8, tile_of(dtype)), 3 * tile_of(dtype) + 5]


def scanned(scan, d_in, count, op, init, dtype=None):
    out = Output(count + 1, dtype or d_in.dtype)
    scan(d_in=d_in, d_out=out.array, op=op, init_value=init, num_items=count)
    return out.written(count)


@pytest.mark.parametrize("dtype", ["u1", "i4", "f8", "c8"])
def test_inclusive_sum(rng, dtype):
    for count in sizes(dtype) if dtype == "i4" else [tile_of(dtype) + 45]:
        x = random_items(rng, count, dtype)
        found = scanned(tc.inclusive_scan, td.to_device(x), count, add, None)
        assert_array_equal(found, x.cumsum(dtype=dtype))


@pytest.mark.parametrize(
    ("scan", "init", "start", "first_stop"),
    [
        (tc.inclusive_scan, None, 1, 2),
        (tc.inclusive_scan, Span(0, 1), 0, 2),
        (tc.exclusive_scan, Span(0, 1), 0, 1),
    ],
    ids=["inclusive", "inclusive from a value", "exclusive"],
)
def test_items_are_combined_in_order_and_with_no_identity(scan, init, start, first_stop):
    for count in sizes(Span.dtype):
        found = scanned(scan, td.to_device(unit_spans(count)), count, join, init)
        assert_array_equal(found, spans(start, np.arange(count) + first_stop))


@pytest.mark.parametrize(
    ("scan", "init"),
    [(tc.inclusive_scan, None), (tc.exclusive_scan, 1)],
    ids=["inclusive", "exclusive"],
)
def test_wide_integers_are_combined_in_order_and_in_place(scan, init):
    def join_halves(a, b):
        assert a & 0xFFFFFFFF == b >> 32
        return a >> 32 << 32 | b & 0xFFFFFFFF

    for count in 1, 9, *sizes_around(PartPlan.tile)[3:], 4 * PartPlan.tile + 5:
        starts = np.arange(count) + 1
        x = td.to_device(starts << 32 | starts + 1)
        scan(d_in=x, d_out=x, op=join_halves, init_value=init, num_items=count)
        assert_array_equal(x.copy_to_host(), starts if init else 1 << 32 | starts + 1)


@pytest.mark.heavy
def test_random_large_counts(rng):
    x = random_items(rng, 1 << 21, "i4")
    numbers, neighbours = td.to_device(x), td.to_device(unit_spans(len(x)))
    for count in [len(x), *rng.integers(0, len(x), 5).tolist()]:
        found = scanned(tc.inclusive_scan, numbers, count, add, None)
        assert_array_equal(found, x[:count].cumsum())
        found = scanned(tc.exclusive_scan, neighbours, count, join, Span(0, 1))
        assert_array_equal(found, spans(0, np.arange(count) + 1))


@pytest.mark.parametrize("count", [20_000, pytest.param(100_000, marks=pytest.mark.heavy)])
def test_the_initial_value_counts_once(count):
    found = scanned(tc.inclusive_scan, td.to_device(np.ones(count, "i4")), count, add, 7)
    assert_array_equal(found, np.arange(count) + 8)


def test_affine_maps_compose_from_left_to_right(rng):
    def compose(p, q):
        return p[0] * q[0], p[1] * q[0] + q[1]

    def scan(pairs):
        a, b = map(td.to_device, np.array(pairs, "u4").T.copy())
        both = tc.ZipIterator(a, b)
        tc.inclusive_scan(d_in=both, d_out=both, op=compose, num_items=len(pairs))
        return list(zip(a.copy_to_host().tolist(), b.copy_to_host().tolist()))

    assert scan([(2, 1), (3, 0), (1, 5)]) == [(2, 1), (6, 3), (6, 8)]
    pairs = (rng.integers(0, 2**32, (2 * tile_of("u8") + 9, 2)) | 1).tolist()
    expected = [tuple(pairs[0])]
    for pair in pairs[1:]:
        expected.append(tuple(n % 2**32 for n in compose(expected[-1], pair)))
    assert scan(pairs) == expected


def test_an_initial_value_on_the_device_is_read_when_the_scan_runs():
    x, init = td.to_device(np.arange(100, dtype="i4")), td.zeros(1, "i8")
    tc.reduce_into(d_in=x, d_out=init, op=add, num_items=100, h_init=np.int64(2**40))
    found = scanned(tc.exclusive_scan, x, 100, add, init, "i8")
    assert_array_equal(found, 2**40 + 4950 + np.r_[0, np.arange(99).cumsum()])


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_an_initial_value_on_the_device_may_lie_in_the_output(dtype):
    count = 70_000
    x, out = td.ones(count, dtype), td.full(count, 5, dtype)
    for start in 5, 5 + count:
        tc.inclusive_scan(d_in=x, d_out=out, op=add, init_value=out[-1:], num_items=count)
        assert_array_equal(out.copy_to_host(), start + 1 + np.arange(count))


def test_a_narrow_input_accumulates_in_the_type_of_the_output():
    found = scanned(tc.exclusive_scan, td.to_device(np.ones(1000, bool)), 1000, "plus", 0, "i4")
    assert_array_equal(found, np.arange(1000))


def test_exclusive_in_place_from_between_wide_words(rng):
    x = random_items(rng, 2 * tile_of("i4") + 100, "i4")
    array = td.to_device(x)
    tc.exclusive_scan(d_in=array[1:], d_out=array[1:], op=add, init_value=5, num_items=len(x) - 2)
    assert_array_equal(array.copy_to_host(), np.r_[x[0], np.r_[5, x[1:-2]].cumsum(), x[-1]])


def test_nested_structs(rng):
    x = random_items(rng, 2 * tile_of(Outer.dtype) + 3, Outer.dtype)
    found = scanned(tc.inclusive_scan, td.to_device(x), len(x), add_outers, None)
    assert_array_equal(found, scanned_outers(x))


def test_strided_host_arrays_of_two_axes(rng):
    x, out = random_items(rng, 3000, "f4").reshape(50, 60), np.zeros(6000, "f4")
    tc.inclusive_scan(d_in=x.T, d_out=out[::-2], op="maximum", num_items=3000)
    assert_array_equal(out[::-2], np.maximum.accumulate(x.T.ravel()))
    assert not out[::2].any()


@pytest.mark.slow
def test_in_place_past_32_bits():
    count = 2**32 + 5
    x, total = td.zeros(count, "u1"), td.zeros(1, "i8")
    for end in x[:1], x[-1:]:
        end.copy_to_device(np.ones(1, "u1"))
    tc.inclusive_scan(d_in=x, d_out=x, op="plus", num_items=count)
    tc.reduce_into(
        d_in=tc.TransformIterator(x, lambda v: v != 1), d_out=total, op="plus", num_items=count
    )
    assert (total.copy_to_host()[0], x[-1:].copy_to_host()[0]) == (1, 2)
