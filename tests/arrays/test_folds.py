import functools
import itertools
import operator

import numpy as np
import pytest

import treadle as td

pytestmark = pytest.mark.usefixtures("device")

AFFINE = np.dtype([("scale", np.uint32), ("shift", np.uint32)])


def compose(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]


def in_python(f, g):
    return tuple(part % 2**32 for part in compose(f, g))


def affine_maps(rng, shape):
    return (rng.integers(0, 2**32, (*shape, 2), np.uint32) | 1).view(AFFINE)[..., 0]


@pytest.mark.parametrize("shape", [(4200, 1), (700, 3)], ids=str)
def test_an_operator_need_not_commute(rng, shape):
    x = affine_maps(rng, shape)
    columns = x.T.tolist()
    totals = [functools.reduce(in_python, column) for column in columns]
    assert td.reduce(compose, x, axis=0).tolist() == totals
    running = [list(itertools.accumulate(column, in_python)) for column in columns]
    assert td.accumulate(compose, x, axis=0).T.tolist() == running


def test_items_keep_cs_order_in_any_layout(rng):
    x = affine_maps(rng, (5, 17)).T
    assert td.reduce(compose, x).item() == functools.reduce(in_python, x.ravel().tolist())


def test_init_counts_once_and_promotes():
    total = td.reduce(operator.add, np.ones((2, 9000), np.int32), 0.5, axis=1, keepdims=True)
    assert (total.tolist(), total.dtype) == ([[9000.5]] * 2, np.float64)
    assert td.reduce(operator.add, np.ones((2, 0), np.int32), 0.5, axis=1).tolist() == [0.5] * 2


def test_map_reduce_maps_each_item_once(rng):
    x = rng.integers(-99, 99, (701, 3))
    calls = td.zeros(1, dtype=td.int64)

    def half(item):
        td.atomic.add(calls, 0, 1)
        return item / 2

    assert td.map_reduce(half, max, x, axis=0).tolist() == (x / 2).max(0).tolist()
    assert calls.item() == x.size


def test_map_reduce_to_a_tuple_sees_new_captures():
    x = np.arange(10.0)

    def bounds(a, b):
        return min(a[0], b[0]), max(a[1], b[1])

    for k in 2.0, 3.0:
        assert td.map_reduce(lambda v: (v - k, v * k), bounds, x).item() == (-k, 9 * k)


def test_closures_of_one_function_share_a_translation():
    x, operators = td.arange(9), [lambda a, b: a + b for _ in range(4)]
    assert td.reduce(operators[0], x) == 36
    entries = td.cache_info().entries
    assert [td.reduce(op, x).item() for op in operators] == [36] * 4
    assert td.cache_info().entries <= entries


def test_find_first():
    def is_negative(item):
        return item < 0

    for size, places in (0, []), (5, [0, 3]), (700, [255, 256]), (70_000, []), (70_000, [69_999]):
        x = np.ones(size, np.int32)
        x[places] = -1
        index = td.find_first(is_negative, x)
        assert (index.shape, index.dtype, index.item()) == ((), np.int64, min(places, default=-1))
    assert td.find_first(is_negative, np.array([[1, -1], [1, 1]], np.int32).T) == 2


@pytest.mark.heavy
def test_find_first_stops_early_and_tests_an_item_at_most_once():
    calls = td.zeros(1 << 25, dtype=td.int32)

    def is_late(item):
        td.atomic.add(calls, item, 1)
        return item >= 1000

    assert td.find_first(is_late, td.arange(calls.size, dtype=td.int32)) == 1000
    counts = np.asarray(calls)
    assert counts[:1001].all() and counts.max() == 1 and counts.sum() < calls.size // 2


def test_a_failing_predicate_ends_the_search():
    table = td.zeros(4, dtype=td.int32)
    with pytest.raises(IndexError, match="index 9"):
        td.find_first(lambda item: table[item], td.full(70_000, 9)).item()


def test_bad_input():
    x = np.ones((2, 0))
    with pytest.raises(ValueError, match="without init"):
        td.reduce(max, x)
    with pytest.raises(TypeError, match="needs an array"):
        td.reduce(max, init=0)
    with pytest.raises(TypeError, match="op must be a function"):
        td.reduce(None, x)
    with pytest.raises(TypeError, match="init"):
        td.reduce(max, x, (1, 2))
    with pytest.raises(ValueError, match="needs an axis"):
        td.accumulate(max, x)
    with pytest.raises(td.CompileError, match="lambda a: a") as caught:
        td.accumulate(lambda a: a, np.ones(3))
    assert "scanning.py" not in str(caught.value)
