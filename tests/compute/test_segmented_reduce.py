import numpy as np
import pytest

import treadle as td
from tests.compute.support import (
    Output,
    Span,
    add,
    random_items,
    sizes_around,
    spans,
    unit_spans,
)
from treadle import compute as tc
from treadle.compute.reduction import LONGEST_PIECE
from treadle.compute.segments import MEDIUM

pytestmark = pytest.mark.usefixtures("device")


def reduce_segments(d_in, starts, ends, op, init, count=None, **options):
    if count is None:
        count, starts, ends = len(starts), td.to_device(starts), td.to_device(ends)
    out = Output(count, init.dtype)
    tc.segmented_reduce(
        d_in=d_in,
        d_out=out.array,
        num_segments=count,
        start_offsets_in=starts,
        end_offsets_in=ends,
        op=op,
        h_init=init,
        **options,
    )
    return out.written()


def check_sums(x, starts, ends, **options):
    sums = np.r_[0, x.cumsum()]
    found = reduce_segments(td.to_device(x), starts, ends, add, np.int64(7), **options)
    assert found.tolist() == (7 + np.where(starts < ends, sums[ends] - sums[starts], 0)).tolist()


def extend(a, b):
    """Like `join`, but a span that starts at -1 may go before any."""
    assert a.start == -1 or a.stop == b.start > 0
    return Span(b.start if a.start == -1 else a.start, b.stop)


@pytest.mark.parametrize(
    ("count", "segments"),
    [
        (0, 0),
        (0, 3),
        (20_000, 2),
        (3000, 40),
        (3000, 1200),
        pytest.param(3_000_000, 5, marks=pytest.mark.heavy),
        pytest.param(3_000_000, 5000, marks=pytest.mark.heavy),
        pytest.param(3_000_000, 400_000, marks=pytest.mark.heavy),
    ],
)
def test_adjacent_segments(rng, count, segments):
    offsets = np.sort(rng.integers(0, count + 1, segments + 1))
    check_sums(random_items(rng, count, "i2"), offsets[:-1], offsets[1:])


def test_sums_at_every_edge(rng):
    lengths = np.array(sizes_around(32, 64, MEDIUM))
    starts = rng.integers(0, 100, len(lengths))
    check_sums(random_items(rng, MEDIUM + 101, "i2"), starts, starts + lengths)


@pytest.mark.parametrize("hint", [None, 1, 10**9])
def test_segments_may_overlap_leave_gaps_or_end_before_they_start(rng, hint):
    starts, ends = rng.integers(0, 301, (2, 70))
    check_sums(random_items(rng, 300, "i2"), starts, ends, max_segment_size=hint)


@pytest.mark.parametrize("empty_segments", [0, 1200])
def test_items_are_combined_in_order(rng, empty_segments):
    lengths = [*sizes_around(32, 128, LONGEST_PIECE), 2 * LONGEST_PIECE + 1]
    lengths = rng.permutation(np.r_[lengths, np.zeros(empty_segments, int)])
    starts = rng.integers(0, 100, len(lengths))
    d_in = td.to_device(unit_spans(lengths.max() + 100))
    found = reduce_segments(d_in, starts, starts + lengths, extend, Span(-1, -1))
    expected = spans(starts + 1, starts + lengths + 1)
    expected[lengths == 0] = -1, -1
    assert found.tolist() == expected.tolist()


def test_rows_of_a_matrix_by_iterators(rng):
    matrix = rng.random((50, 37), "f4")
    starts = tc.TransformIterator(tc.CountingIterator(np.uint32(0)), lambda row: row * 37)
    found = reduce_segments(td.to_device(matrix), starts, starts + 1, "maximum", np.float32(0), 50)
    assert found.tolist() == matrix.max(axis=1).tolist()


def test_offsets_past_32_bits():
    starts = np.array([2**32 - 50, 2**40])
    found = reduce_segments(tc.CountingIterator(0), starts, starts + 100, add, np.int64(0))
    assert found.tolist() == (100 * starts + 4950).tolist()
