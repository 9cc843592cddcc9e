import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.sorts import assert_same_bits, random_keys, stable_order
from tests.compute.support import Output, is_cpu, sizes_around
from treadle import compute as tc
from treadle.compute.sorting.partition import LEAST_PARTITIONED

pytestmark = pytest.mark.usefixtures("device")


def sort(keys, out_keys, values, out_values, count, starts, ends):
    tc.segmented_sort(
        d_in_keys=keys,
        d_out_keys=out_keys,
        d_in_values=values,
        d_out_values=out_values,
        num_items=count,
        num_segments=len(starts),
        start_offsets_in=td.to_device(np.array(starts, np.int64)),
        end_offsets_in=td.to_device(np.array(ends, np.int64)),
        order="descending",
    )


def sorted_copy(keys, starts, ends):
    count = len(keys)
    out_keys, out_values = Output(count, keys.dtype), Output(count, np.int32)
    d_keys, d_values = td.to_device(keys), td.to_device(np.arange(count, dtype=np.int32))
    try:
        sort(d_keys, out_keys.array, d_values, out_values.array, count, starts, ends)
        td.synchronize()
    finally:
        found = out_keys.written(), out_values.written()
    return found


def expected_order(keys, starts, ends):
    """With -1 for an item in no segment."""
    order = np.full(len(keys), -1)
    for start, end in zip(starts, ends, strict=True):
        order[start:end] = start + stable_order(keys[start:end], "descending")
    return order


def check(keys, starts, ends):
    order = expected_order(keys, starts, ends)
    found_keys, found_values = sorted_copy(keys, starts, ends)
    assert_array_equal(found_values[order >= 0], order[order >= 0])
    assert_same_bits(found_keys[order >= 0], keys[order[order >= 0]])
    for found in found_keys, found_values:
        assert (found[order < 0] == Output(0, found.dtype).poison[0]).all()


def segments_of(lengths, gap=0):
    ends = np.cumsum(np.add(lengths, gap))
    return ends - lengths, ends


def test_lengths_around_every_edge(rng):
    starts, ends = segments_of(rng.permutation([*sizes_around(32, 256, 2048), 3, 100, 4500]))
    check(random_keys(rng, ends[-1], np.float32), starts, ends)


def test_keys_alone_keep_zeros_and_nans_in_order(rng):
    starts, ends = segments_of([0, 1, 7, 32, 33, 500, 4096, 4097])
    keys = rng.standard_normal(count := int(ends[-1]), np.float32)
    keys[::3] = rng.choice(np.array([0.0, -0.0, np.nan, -np.nan], np.float32), len(keys[::3]))
    sort(d_keys := td.to_device(keys), d_keys, None, None, count, starts, ends)
    assert_same_bits(d_keys.copy_to_host(), keys[expected_order(keys, starts, ends)])


def test_many_short_segments_in_any_order_with_gaps(rng):
    starts, ends = rng.permutation(segments_of(rng.integers(0, 40, 150), gap=2), axis=1)
    check(random_keys(rng, ends.max() + 5, np.float32), starts, ends)


def test_segments_without_items(rng):
    check(np.zeros(0, np.float32), [0], [0])
    check(random_keys(rng, 10, np.float32), [], [])
    check(random_keys(rng, 10, np.float32), [10, 7, 0], [10, 2, 0])


@pytest.mark.heavy
@pytest.mark.parametrize("lengths", [[100_000], [0, 1, 31, 250_000, 700, 40_000], [0, 50]])
def test_a_few_huge_segments(rng, lengths):
    starts, ends = segments_of(lengths, gap=3)
    count = max(ends[-1], LEAST_PARTITIONED * len(lengths))
    check(random_keys(rng, count, np.float32), starts, ends)


@pytest.mark.parametrize("is_double", [False, True])
def test_in_place_and_with_double_buffers(rng, is_double):
    for lengths in [20, 300, 0, 2500], [100_000, 9] if is_cpu() else [9]:
        starts, ends = segments_of(lengths)
        count = int(ends[-1])
        keys = rng.standard_normal(count, np.float32)
        d_keys, d_values = td.to_device(keys), td.to_device(np.arange(count, dtype=np.int32))
        if is_double:
            halves = [tc.DoubleBuffer(x, td.zeros_like(x)) for x in (d_keys, d_values)]
            sort(halves[0], None, halves[1], None, count, starts, ends)
            d_keys, d_values = (half.current() for half in halves)
        else:
            sort(d_keys, d_keys, d_values, d_values, count, starts, ends)
        order = expected_order(keys, starts, ends)
        assert_array_equal(d_keys.copy_to_host(), keys[order])
        assert_array_equal(d_values.copy_to_host(), order)


def test_keys_alone_with_iterators_as_offsets(rng):
    keys, out = random_keys(rng, 840, np.int8), Output(840, np.int8)
    starts = tc.TransformIterator(tc.CountingIterator(0), lambda row: 70 * row)
    tc.segmented_sort(
        d_in_keys=td.to_device(keys),
        d_out_keys=out.array,
        num_items=840,
        num_segments=12,
        start_offsets_in=starts,
        end_offsets_in=starts + 1,
        order="ascending",
    )
    out.check(np.sort(keys.reshape(12, 70)).ravel())


@pytest.mark.unsanitized
def test_segments_that_overlap_write_nothing_outside_them(rng):
    for count, number in [(60_000, 200), (200_000, 4)] if is_cpu() else [(600, 6)]:
        starts, ends = rng.integers(5, 50, number), count - rng.integers(5, 50, number)
        _, values = sorted_copy(random_keys(rng, count, np.float32), starts, ends)
        inside, poison = slice(starts.min(), ends.max()), Output(0, np.int32).poison[0]
        assert (np.delete(values, inside) == poison).all()


@pytest.mark.parametrize("count", [100, pytest.param(100_000, marks=pytest.mark.heavy)])
def test_offsets_out_of_range(rng, count):
    keys = random_keys(rng, count, np.float32)
    with pytest.raises(IndexError, match=rf"end_offsets_in\[1\] is {count + 1}"):
        sorted_copy(keys, [0, 50], [50, count + 1])
    with pytest.raises(IndexError, match=r"start_offsets_in\[0\] is -1"):
        sorted_copy(keys, [-1, 50], [50, count])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"num_segments": 3}, ValueError, "start_offsets_in has 2 items"),
        ({"num_segments": -1}, ValueError, "num_segments"),
        ({"end_offsets_in": np.ones(2)}, TypeError, "end_offsets_in must give integers"),
        ({"d_out_keys": None}, TypeError, "d_out_keys"),
        ({"order": "up"}, ValueError, "order"),
    ],
)
def test_bad_arguments(changes, error, message):
    arguments = {
        "d_in_keys": np.zeros(8),
        "d_out_keys": np.zeros(8),
        "num_items": 8,
        "num_segments": 2,
        "start_offsets_in": np.array([0, 4]),
        "end_offsets_in": np.array([4, 8]),
        "order": "ascending",
    }
    with pytest.raises(error, match=message):
        tc.segmented_sort(**arguments | changes)
