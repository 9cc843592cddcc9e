from typing import Any, NamedTuple, TypeVar

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.support import Output, Span, add, items_of, reduced, selected
from treadle import compute as tc

pytestmark = pytest.mark.usefixtures("device")
COUNT = 1100
"""A whole tile of a transform, and a part of one."""
X = np.arange(COUNT, dtype="i4") * 3


def copy(source, sink, count):
    tc.unary_transform(d_in=source, d_out=sink, op="identity", num_items=count)


def columns(count, *iterators):
    """The items of several iterators, by one kernel."""
    items = items_of(tc.ZipIterator(*iterators), count)
    return [items[name] for name in items.dtype.names]


def test_counting_has_the_type_of_its_start():
    starts = np.uint8(250), np.int32(-5), 2**40, np.float32(0.5), np.array([2**63], "u8")
    for start, found in zip(starts, columns(300, *map(tc.CountingIterator, starts))):
        start = np.asarray(start).ravel()[0]
        assert_array_equal(found, start + np.arange(300).astype(start.dtype), strict=True)


def test_constants():
    values = np.int16(7), 2.5, 1j, True, (1, 2.0), Span(3, 4)
    for value, found in zip(values, columns(3, *map(tc.ConstantIterator, values))):
        assert found.tolist() == [value] * 3


def test_a_new_start_value_or_offset_compiles_nothing(built):
    for n in range(4):
        found = columns(2, tc.CountingIterator(n) + 10 * n, tc.ConstantIterator(-n))
        assert np.array(found).tolist() == [[11 * n, 11 * n + 1], [-n, -n]]
    assert built() <= 2


def test_the_type_of_a_transform_is_given_annotated_or_inferred():
    def annotated(x) -> np.int8:
        return x

    def deferred(x) -> "np.float32":
        return x / 2

    x = td.to_device(X)
    found = columns(
        COUNT,
        tc.TransformIterator(x, lambda v: v / 2),
        tc.TransformIterator(x, annotated),
        tc.TransformIterator(x, deferred),
        tc.TransformIterator(x, annotated, np.uint16),
        tc.TransformIterator(x, tc.OpKind.NEGATE),
        tc.TransformIterator(x, lambda v: Span(v, v + 1)),
    )
    expected = X / 2, X.astype("i1"), X.astype("f4") / 2, X.astype("u2"), -X
    for column, items in zip(found, expected):
        assert_array_equal(column, items, strict=True)
    assert found[-1].tolist() == list(zip(X, X + 1))


@pytest.mark.parametrize(
    ("annotation", "dtype"),
    [("'np.int8'", "i1"), (float, "f8")]
    + [
        (vague, "i4")
        for vague in (
            Any,
            tuple[int],
            "Unknown",
            int | float,
            TypeVar("T"),
            NamedTuple("Pair", [("x", int)]),
        )
    ],
)
def test_other_annotations(annotation, dtype):
    def same(x):
        return x

    same.__annotations__["return"] = annotation
    assert tc.TransformIterator(X, same).dtype == dtype


def test_transforms_of_an_output_convert_what_they_are_given():
    def halve(x: np.int8):
        return x / 2

    outs = [Output(COUNT, "f4") for _ in range(3)]
    sink = tc.ZipIterator(
        tc.TransformOutputIterator(outs[0].array, halve),
        tc.TransformOutputIterator(outs[1].array, halve, np.uint8),
        tc.TransformOutputIterator(
            tc.TransformOutputIterator(outs[2].array, "negate"), lambda v: v + 1
        ),
    )
    tc.unary_transform(d_in=td.to_device(X), d_out=sink, op=lambda v: (v, v, v), num_items=COUNT)
    for out, expected in zip(outs, [X.astype("i1") / 2, X.astype("u1") / 2, -X - 1]):
        out.check(expected)


def test_zips_nest_and_may_discard():
    a, b, x = Output(COUNT, "f8"), Output(COUNT, "i2"), td.to_device(X)
    source = tc.ZipIterator(tc.ZipIterator(x, tc.CountingIterator(0)), X[::-1], x)
    sink = tc.ZipIterator(
        tc.ZipIterator(tc.DiscardIterator(), a.array), b.array, tc.DiscardIterator(x)
    )
    copy(source, sink, COUNT)
    a.check(np.arange(COUNT))
    b.check(X[::-1])


def test_a_permutation_gathers_and_scatters(rng):
    gather, scatter = rng.integers(-COUNT, COUNT, COUNT), rng.permutation(COUNT).astype("u2")
    out, expected = Output(COUNT, "i4"), np.zeros(COUNT)
    source = tc.PermutationIterator(td.to_device(X), td.to_device(gather))
    copy(source, tc.PermutationIterator(out.array, td.to_device(scatter)), COUNT)
    expected[scatter] = X[gather]
    out.check(expected)


def test_moved_and_reversed_iterators():
    x, n = td.to_device(X), np.arange(50)
    counting, backwards = tc.CountingIterator(100), tc.ReverseIterator(x)
    cases = [
        (backwards, X[::-1]),
        (backwards + 7, X[-8::-1]),
        (backwards + 7 + -2, X[-6::-1]),
        (tc.ReverseIterator(counting), 100 - n),
        (tc.ReverseIterator(backwards + 60), X[-61:]),
        (tc.TransformIterator(x, "negate") + np.int8(3), -X[3:]),
        (tc.PermutationIterator(counting + 5, backwards) + 2, 105 + X[-3::-1]),
        (tc.PermutationIterator(counting, tc.CountingIterator(-9)), 91 + n),
        (tc.CacheModifiedInputIterator(x) + 9, X[9:]),
        (counting, 100 + n),
    ]
    for found, (_, expected) in zip(columns(50, *(it for it, _ in cases)), cases):
        assert_array_equal(found, expected[:50])


def test_a_scan_from_the_right():
    x = td.to_device(X)
    backwards = tc.ReverseIterator(x) + 10
    tc.inclusive_scan(
        d_in=backwards, d_out=tc.ReverseIterator(x[:-10]), op=add, num_items=COUNT - 10
    )
    assert_array_equal(x.copy_to_host(), np.r_[X[-11::-1].cumsum()[::-1], X[-10:]])


def test_a_shuffle_is_a_permutation_that_its_seed_fixes():
    for count in 1, 2, 17, 256, 257, 1000:
        assert sorted(items_of(tc.ShuffleIterator(count, count), count)) == list(range(count))
    first, second = (items_of(tc.ShuffleIterator(1000, seed), 1000) for seed in (0, -1))
    assert first[:5].tolist() == [337, 757, 669, 870, 177]  # On every device.
    for other in second, np.arange(1000), np.roll(first, 1):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.12
    huge = items_of(tc.ShuffleIterator(2**40 + 1), 1000)
    assert len(set(huge)) == 1000 and 2**39 < huge.max() <= 2**40


def test_every_cache_modifier():
    x = td.to_device(X)
    hinted = [tc.CacheModifiedInputIterator(x, hint) for hint in ("stream", "global", "volatile")]
    assert_array_equal(columns(COUNT, *hinted), [X] * 3)


def test_a_pipeline_is_one_kernel(built):
    x, root = td.to_device(X), Output(1, "f8")
    terms = tc.ZipIterator(tc.CacheModifiedInputIterator(x), tc.ReverseIterator(x[::-1]))
    squares = tc.TransformIterator(terms, lambda term: term[0] * term[1])
    sink = tc.TransformOutputIterator(root.array, np.sqrt)
    tc.reduce_into(d_in=squares, d_out=sink, op="plus", num_items=COUNT, h_init=0.0)
    assert root.written()[0] == pytest.approx(np.linalg.norm(X))
    assert built() == 1


def test_select_from_a_zip():
    pairs = tc.ZipIterator(tc.CountingIterator(np.int16(0)), td.to_device(X))
    found = selected(pairs, COUNT, lambda pair: pair[1] % 2)
    assert found.tolist() == list(enumerate(X))[1::2]


def test_an_iterator_keeps_its_array_alive():
    backwards = tc.ReverseIterator(td.to_device(X))
    others = [td.zeros(COUNT, "i4") for _ in range(3)]
    assert reduced(backwards, COUNT, add, "i4") == X.sum()
