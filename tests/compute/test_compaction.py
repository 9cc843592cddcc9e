"""`select`, `three_way_partition` and `unique_by_key`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.support import (
    Outer,
    Output,
    random_items,
    random_runs,
    run_starts,
    selected,
    sizes_around,
    style,
)
from treadle import compute as tc
from treadle.compute.compaction import CompactPlan

pytestmark = pytest.mark.usefixtures("device")
LARGE = pytest.param(True, marks=pytest.mark.heavy, id="large")


def tile_of(dtype, outputs=1):
    return CompactPlan(style(), np.dtype(dtype), None, ("",) * outputs, 1).tile


def sizes(rng, is_large, dtype, outputs=1):
    if is_large:
        return rng.integers(0, 1 << 21, 4).tolist()
    tile = tile_of(dtype, outputs)
    return [*sizes_around(32, tile // 8, tile), 3 * tile + 5]


def is_positive(x):
    return x > 0


@pytest.mark.parametrize("is_large", [False, LARGE])
def test_select(rng, is_large):
    for count in sizes(rng, is_large, "i4"):
        x = rng.integers(-1000, 1000, count + 1, "i4")
        assert_array_equal(selected(td.to_device(x)[1:], count, is_positive), x[1:][x[1:] > 0])


@pytest.mark.parametrize("share", [0, 0.001, 0.99, 1])
def test_select_none_few_most_or_all(rng, share):
    count = 2 * tile_of("i4") + 7
    x = np.arange(1, count + 1, dtype="i4") * np.where(rng.random(count) < share, 1, -1).astype(
        "i4"
    )
    assert_array_equal(selected(td.to_device(x), count, is_positive), x[x > 0])


@pytest.mark.parametrize("dtype", ["i1", "f2", "f8"])
def test_select_items_of_other_sizes(rng, dtype):
    x = random_items(rng, tile_of(dtype) + 77, dtype)
    assert_array_equal(selected(td.to_device(x), len(x), is_positive), x[x > 0])


def test_select_nested_structs(rng):
    x = random_items(rng, tile_of(Outer.dtype) + 77, Outer.dtype)
    found = selected(td.to_device(x), len(x), lambda item: item.inner.flag)
    assert_array_equal(found, x[x["inner"]["flag"]])


@pytest.mark.parametrize("is_large", [False, LARGE])
def test_select_in_place(rng, is_large):
    x = rng.integers(-10, 1000, sizes(rng, is_large, "i4")[-1], "i4")
    array, count, kept = td.to_device(x), Output(2, "i8"), x[x > 0]
    tc.select(
        d_in=array, d_out=array, d_num_selected_out=count.array, cond=is_positive, num_items=len(x)
    )
    count.check([len(kept)])
    assert_array_equal(array.copy_to_host(), np.r_[kept, x[len(kept) :]])


def test_select_between_strided_host_arrays_with_just_enough_room():
    x, out, count = np.arange(3000)[::-2], np.zeros((500, 2), "f4"), np.zeros(2, "u8")
    tc.select(
        d_in=x, d_out=out[:, 1], d_num_selected_out=count, cond=lambda v: v % 3 == 0, num_items=1500
    )
    assert count.tolist() == [500, 0]
    assert_array_equal(out.T, [np.zeros(500), x[x % 3 == 0]])


@pytest.mark.slow
def test_select_past_32_bits():
    out, count = Output(5, "i8"), Output(1, "i8")
    tc.select(
        d_in=tc.CountingIterator(0),
        d_out=out.array,
        d_num_selected_out=count.array,
        cond=lambda i: i % 2**30 == 3,
        num_items=2**32 + 5,
    )
    count.check([5])
    out.check(np.arange(5) * 2**30 + 3)


@pytest.mark.parametrize("is_large", [False, LARGE])
def test_partition_gives_an_item_to_the_first_test_that_it_passes(rng, is_large):
    for count in sizes(rng, is_large, "i4", outputs=3):
        x = rng.integers(0, 1000, count, "i4")
        parts, counts = [Output(count, "i4") for _ in range(3)], Output(3, "i4")
        tc.three_way_partition(
            d_in=td.to_device(x),
            d_first_part_out=parts[0].array,
            d_second_part_out=parts[1].array,
            d_unselected_out=parts[2].array,
            d_num_selected_out=counts.array,
            select_first_part_op=lambda v: v < 200,
            select_second_part_op=lambda v: v < 700,
            num_items=count,
        )
        expected = x[x < 200], x[(x >= 200) & (x < 700)], x[x >= 700]
        counts.check([len(expected[0]), len(expected[1])])
        for part, items in zip(parts, expected):
            part.check(items)


def test_in_place_over_several_rounds(rng, monkeypatch):
    monkeypatch.setattr("treadle.compute.compaction.ROUND_BYTES", 8 * tile_of("i4"))
    x, count = rng.integers(0, 1000, 5 * tile_of("i4") + 7, "i4"), Output(1, "i8")
    items = td.to_device(x)
    tc.select(
        d_in=items,
        d_out=items,
        d_num_selected_out=count.array,
        cond=lambda v: v < 700,
        num_items=x.size,
    )
    count.check([(x < 700).sum()])
    assert items.copy_to_host()[: (x < 700).sum()].tolist() == x[x < 700].tolist()


def check_unique(keys, op, starts):
    items = np.arange(len(keys), dtype="f4")
    out_keys, out_items = Output(len(starts), keys.dtype), Output(len(keys), "f4")
    count = Output(1, "i4")
    tc.unique_by_key(
        d_in_keys=td.to_device(keys),
        d_in_items=td.to_device(items),
        d_out_keys=out_keys.array,
        d_out_items=out_items.array,
        d_out_num_selected=count.array,
        op=op,
        num_items=len(keys),
    )
    count.check([len(starts)])
    out_keys.check(keys[starts])
    out_items.check(starts)


@pytest.mark.parametrize("is_large", [False, LARGE])
def test_unique_by_key(rng, is_large):
    for count in sizes(rng, is_large, "i4, f4"):
        keys = random_runs(rng, count, rng.choice([1, 3, 5000]))
        check_unique(keys, tc.OpKind.EQUAL_TO, run_starts(keys))


def test_unique_by_a_part_of_a_struct(rng):
    keys = random_items(rng, 1500, Outer.dtype)
    check_unique(keys, lambda a, b: a.inner.flag == b.inner.flag, run_starts(keys["inner"]["flag"]))


def test_unique_keys_alone_compare_each_with_the_one_before():
    keys, out, count = np.array([1, 2, 3, 7, 8, 8, 4], "u1"), Output(7, "u1"), Output(1, "i4")
    tc.unique_by_key(
        d_in_keys=keys,
        d_in_items=None,
        d_out_keys=out.array,
        d_out_items=None,
        d_out_num_selected=count.array,
        op=lambda before, key: key == before + 1,
        num_items=7,
    )
    count.check([4])
    out.check([1, 7, 8, 4])
