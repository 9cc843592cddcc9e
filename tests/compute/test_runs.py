"""`run_length_encode` and `reduce_by_key`."""

import numpy as np
import pytest

import treadle as td
from tests.compute.support import (
    Outer,
    Output,
    Span,
    join,
    random_items,
    random_runs,
    run_starts,
    sizes_around,
    spans,
    style,
    unit_spans,
)
from treadle import compute as tc
from treadle.compute.scanning import ScanPlan

pytestmark = pytest.mark.usefixtures("device")
LARGE = pytest.param(True, marks=pytest.mark.heavy, id="large")


def many_keys(rng, is_large):
    tile = ScanPlan.of(style(), np.dtype("i8, i8"), False).tile
    for count in sizes_around(32, tile) * (not is_large):
        yield random_runs(rng, count, 3)
    for usual_length in 1, 40, 10**9:
        yield random_runs(rng, 1_000_003 if is_large else 2 * tile + 5, usual_length)


def check_encoding(keys):
    starts = run_starts(keys)
    unique, lengths = Output(len(starts), keys.dtype), Output(len(keys), "i4")
    count = Output(2, "i8")
    tc.run_length_encode(
        d_in=td.to_device(keys),
        d_unique_out=unique.array,
        d_counts_out=lengths.array,
        d_num_runs_out=count.array,
        num_items=len(keys),
    )
    count.check([len(starts)])
    lengths.check(np.diff(np.r_[starts, len(keys)]))
    unique.check(keys[starts])
    return unique.written()


@pytest.mark.parametrize("is_large", [False, LARGE])
def test_run_length_encode(rng, is_large):
    for keys in many_keys(rng, is_large):
        check_encoding(keys)


def test_each_nan_is_a_run_and_both_zeros_are_one():
    unique = check_encoding(np.array([-0.0, 0.0, np.nan, np.nan, 1, 1]))
    assert np.signbit(unique[0])


def test_structs_are_equal_if_all_their_fields_are(rng):
    keys = np.repeat(random_items(rng, 200, Outer.dtype), 4)
    keys["inner"]["weight"][::7] += 1
    check_encoding(keys)


@pytest.mark.parametrize("is_large", [False, LARGE])
def test_reduce_by_key_combines_a_run_in_order(rng, is_large):
    for keys in many_keys(rng, is_large):
        starts = run_starts(keys)
        unique, totals = Output(len(keys), keys.dtype), Output(len(starts), Span.dtype)
        count = Output(1, "i8")
        tc.reduce_by_key(
            d_in_keys=td.to_device(keys),
            d_in_values=td.to_device(unit_spans(len(keys))),
            d_out_keys=unique.array,
            d_out_values=totals.array,
            d_num_runs_out=count.array,
            op=join,
            num_items=len(keys),
        )
        count.check([len(starts)])
        unique.check(keys[starts])
        totals.check(spans(starts + 1, np.r_[starts, len(keys)][1:] + 1))


def test_reduce_by_key_sums_in_the_type_of_the_output(rng):
    keys, values = random_runs(rng, 1000, 50), rng.integers(0, 256, 2000, "u1")[::2]
    starts, sums, count = run_starts(keys), np.zeros(1000, "i4"), np.zeros(1, "i4")
    tc.reduce_by_key(
        d_in_keys=keys,
        d_in_values=values,
        d_out_keys=tc.DiscardIterator(),
        d_out_values=sums,
        d_num_runs_out=count,
        op="plus",
        num_items=1000,
    )
    assert sums[: count[0]].tolist() == np.add.reduceat(values, starts, dtype="i4").tolist()
