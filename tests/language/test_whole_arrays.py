"""Reductions of a whole array, and ufuncs that write into one, inside a kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td
from tests.language.support import assert_values, evaluate, kernel_of

pytestmark = pytest.mark.usefixtures("device")

REDUCTIONS = "sum prod mean any all min max argmin argmax".split()


@pytest.mark.parametrize("dtype", [np.int8, np.float32, bool])
def test_reductions_have_numpys_values_and_types(dtype, rng):
    # Small whole numbers, so that the order of a float sum does not matter.
    a = rng.choice([-3, -1, 1, 2, 3], (4, 4)).astype(dtype)[::-1, ::2]
    expected = {f"a.{name}()": getattr(a, name)() for name in REDUCTIONS}
    assert_values(expected | {"min(a[1])": min(a[1]), "max(a[:, 0])": max(a[:, 0])}, a=a)


def test_float16_is_added_in_float32():
    a = np.ones(3000, np.float16)
    assert_values({"a.sum()": a.sum(), "a.mean()": a.mean()}, a=a)


def test_each_thread_reduces_its_own_row(rng):
    @td.jit
    def summarise(rows, out):
        row = rows[i := td.grid(1)]
        out[i] = np.sum(row), np.max(row), np.amin(row), np.argmin(row), np.any(row), np.all(row)

    rows = rng.integers(-1, 2, (40, 3))
    summarise[1, 40](rows, out := np.zeros((40, 6), int))
    functions = np.sum, np.max, np.min, np.argmin, np.any, np.all
    assert_array_equal(out.T, [function(rows, axis=1) for function in functions])


def test_the_first_nan_wins():
    found = evaluate(
        ["a.min()", "a.max()", "a.argmin()", "a.argmax()"], a=np.array([1, np.nan, -5, np.nan, 7])
    )
    assert_array_equal(list(found.values()), [np.nan, np.nan, 1, 1])


def test_arrays_with_no_items_or_no_axes():
    expected = {"a.sum()": 0.0, "a.prod()": 1.0, "a.all()": True, "b.sum()": 7, "b.max()": 7}
    assert_values(expected, a=np.zeros((2, 0)), b=np.array(7))
    with pytest.raises(ValueError, match="an empty array has no least or greatest item"):
        evaluate(["a.max()"], a=np.zeros((2, 0)))


def test_a_field_hides_the_method_of_its_name():
    assert_values({"boxes.max.max()": 4}, boxes=np.array([(4,), (2,)], [("max", int)]))


def test_a_ufunc_broadcasts_into_out(rng):
    @td.jit
    def compute(column, row, outs):
        out = outs[i := td.grid(1)]
        np.maximum(np.add(column, row, out), 0.25 * i, out=out)
        np.sqrt(out, out)

    column, row = rng.random((2, 1)), rng.random(6)[::2]
    compute[1, 5](column, row, outs := np.zeros((5, 2, 3)))
    assert_allclose(outs, [np.sqrt(np.maximum(column + row, 0.25 * i)) for i in range(5)])


def test_shapes_that_do_not_broadcast_are_refused_before_any_store():
    out = np.zeros((2, 3))
    with pytest.raises(ValueError, match=r"cannot broadcast shape \(2,\) into \(2, 3\)"):
        kernel_of("x, out", "np.negative(x, out)")[1, 1](np.ones(2), out)
    assert not out.any()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("np.add(a, a, a[0])", "cannot broadcast a 2-D array of float64 into a 1-D array"),
        ("np.add(1, 2, 3)", "an array is needed, not int64"),
        ("np.sum(3)", "an array is needed, not int64"),
        ("np.sum(a, axis=0)", "has no parameter `axis`"),
        ("max(1, 2, a)", "max() takes real numbers"),
        ("math.sin(1, a)", "too many positional arguments"),
    ],
)
def test_refusals(code, message):
    with pytest.raises(td.CompileError) as caught:
        kernel_of("a", code)[1, 1](np.zeros((2, 2)))
    assert message in caught.value.message
