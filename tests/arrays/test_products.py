"""Matrix products against NumPy. The items are small integers, so every sum is exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td


def sample(rng, shape, dtype=np.float32):
    items = rng.integers(-4, 5, (2, *shape))
    is_complex = np.dtype(dtype).kind == "c"
    return np.asarray(items[0] + 1j * items[1] if is_complex else items[0]).astype(dtype)


def check(name, a, b, **options):
    result = getattr(td, name)(td.to_device(a), td.to_device(b), **options)
    assert_array_equal(result.copy_to_host(), getattr(np, name)(a, b, **options), strict=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((13, 7), (7, 19)),
        ((70, 33), (33, 67)),
        ((390, 2), (2, 9)),
        ((12, 2100), (2100, 12)),  # The sums are cut into pieces.
        ((5, 3, 3), (5, 3, 3)),
        ((3, 13, 4), (4, 14)),
        ((13, 4), (3, 4, 14)),
        ((13, 1, 4), (4, 14)),
        ((2, 1, 12, 4), (3, 4, 13)),
        ((2, 1, 2, 12, 3), (2, 1, 3, 12)),  # The batch axes do not merge into two.
        ((300,), (300,)),
        ((9, 70), (70,)),
        ((70,), (2, 70, 9)),
        ((3, 0), (0, 4)),
        ((0, 3, 2), (2, 4)),
        ((1500, 20), (20, 1450)),  # A GPU takes its largest tiles.
    ],
    ids=str,
)
def test_shapes(device, rng, left, right):
    check("matmul", sample(rng, left), sample(rng, right))


@pytest.mark.parametrize(
    ("left", "right"),
    [("f8", "i2"), ("c8", "c8"), ("i1", "i1"), ("u8", "u1"), ("f2", "f2"), ("?", "?")],
)
def test_dtypes(device, rng, left, right):
    a, b = sample(rng, (14, 40), left), sample(rng, (40, 13), right)
    a[0] = 0
    check("matmul", a, b)


def test_strided_operands(device, rng):
    a, b = sample(rng, (20, 14)), sample(rng, (26, 20))
    x, y = td.to_device(a), td.to_device(b)
    assert_array_equal(x.T @ y[::-2].T, a.T @ b[::-2].T)


def test_a_nan_reaches_only_its_row_and_column(device, rng):
    a, b = rng.random((13, 5), np.float32), rng.random((5, 13), np.float32)
    a[12, 4], b[0, 12] = np.nan, np.inf
    assert_allclose(td.matmul(a, b), a @ b, rtol=1e-6)


def test_operators(device, rng):
    a = sample(rng, (12, 12))
    x = before = td.to_device(a)
    assert_array_equal(a.T.copy() @ x, a.T @ a)
    x @= x
    assert x is before
    assert_array_equal(x, a @ a)


def test_vecdot(device, rng):
    check("vecdot", sample(rng, (4, 50), "c8"), sample(rng, (50,), "c8"))
    check("vecdot", sample(rng, (2, 6, 1)), sample(rng, (6, 5)), axis=-2)
    check("vecdot", sample(rng, (3, 0)), sample(rng, (0,)))


@pytest.mark.parametrize("axes", [0, 1, ([2, 0], [0, -1]), (1, 1), ([1, 2, 0], [1, 0, 2])], ids=str)
def test_tensordot(device, rng, axes):
    check("tensordot", sample(rng, (3, 4, 5)), sample(rng, (5, 4, 3)), axes=axes)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x @ x, ValueError, r"\(2, 3\) and \(2, 3\)"),
        (lambda x: x @ 2, ValueError, r"\(2, 3\) and \(\)"),
        (lambda x: td.zeros((4, 2, 2)) @ td.zeros((5, 2, 2)), ValueError, r"\(5, 2, 2\)"),
        (lambda x: x.__imatmul__(td.zeros(3, "f4")), ValueError, r"\(2,\)"),
        (lambda x: x.__imatmul__(td.zeros((3, 3), "c8")), TypeError, "complex64"),
        (lambda x: td.vecdot(x, x[:, :1]), ValueError, r"\(2, 1\)"),
        (lambda x: td.vecdot(x, x[0], axis=-2), IndexError, "-2"),
        (lambda x: td.tensordot(x, x, axes=1), ValueError, r"\(2, 3\)"),
        (lambda x: td.tensordot(x, x, axes=3), ValueError, "3 axes"),
    ],
)
def test_bad_input(device, call, error, message):
    x = td.ones((2, 3), td.float32)
    with pytest.raises(error, match=message):
        call(x)
    assert x.tolist() == [[1] * 3] * 2
