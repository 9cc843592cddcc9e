import numpy as np
import pytest

import treadle as td

pytestmark = pytest.mark.usefixtures("device")

# Few items, rows, several pieces, short rows, few columns, tiny slabs, and two strips.
SHAPES = [
    (),
    (1,),
    (37,),
    (60, 37),
    (9001,),
    (3, 4100),
    (700, 3),
    (300, 7),
    (350, 2, 3),
    (3, 1100),
    (270, 33),
]


def same(actual, expected, rtol=0):
    assert isinstance(actual, td.Array)
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol, strict=True)


def axes_for(x):
    return [None, *range(-1, x.ndim - 1)] if x.ndim else [None]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sums_on_each_schedule(rng, shape):
    x = rng.integers(-99, 99, shape)
    for axis in axes_for(x):
        same(td.sum(td.to_device(x), axis=axis), x.sum(axis))


@pytest.mark.parametrize("shape", SHAPES[1:], ids=str)
def test_running_sums_on_each_schedule(rng, shape):
    x = rng.integers(-99, 99, shape)
    for axis in range(x.ndim):
        for initial in False, True:
            result = td.cumulative_sum(td.to_device(x), axis=axis, include_initial=initial)
            same(result, np.cumulative_sum(x, axis=axis, include_initial=initial))


def test_random_layouts_and_axes(rng):
    for _ in range(60):
        shape = rng.integers(1, 5, rng.integers(0, 4))
        x, order = rng.integers(-99, 99, shape), rng.permutation(len(shape)).tolist()
        key = (*(slice(None, None, rng.choice([1, 1, 1, -1, 2])) for _ in shape), ...)
        host, array = x[key].transpose(order), td.to_device(x)[key].transpose(order)
        axes = tuple(axis - len(shape) * int(rng.integers(2)) for axis in order[rng.integers(3) :])
        keepdims = bool(rng.integers(2))
        same(array.sum(axes, keepdims=keepdims), host.sum(axes, keepdims=keepdims))
        same(array.cumsum(*axes[:1]), host.cumsum(*axes[:1]))


def test_a_few_long_running_sums(rng):
    x = rng.integers(-99, 99, (2, 66_000))
    same(td.cumulative_sum(x, axis=1, include_initial=True)[:, 1:], x.cumsum(1))


@pytest.mark.heavy
@pytest.mark.parametrize("shape", [(2000,), (3_000_000,), (1_000_000, 3)], ids=str)
def test_long_float_sums_stay_accurate(shape):
    total = td.sum(td.to_device(np.full(shape, 0.1, np.float32)), axis=0)
    same(total, np.full(shape[1:], shape[0] * 0.1, np.float32), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("sum", bool, {}),
        ("sum", np.uint8, {}),
        ("sum", np.int16, {"dtype": np.int8}),
        ("prod", np.complex64, {}),
        ("mean", np.int8, {}),
        ("max", np.uint64, {}),
        ("count_nonzero", np.float32, {}),
        ("std", np.complex64, {"correction": 1}),
        ("cumulative_prod", np.int8, {"include_initial": True}),
    ],
)
def test_types_are_numpys(rng, name, dtype, options):
    x = rng.integers(-99, 99, (240, 9)).astype(dtype)
    x[0, 3] = 0
    x = x + 1j * x[::-1] if x.dtype.kind == "c" else x
    same(getattr(td, name)(x, axis=1, **options), getattr(np, name)(x, axis=1, **options), 1e-5)


def test_numpys_functions_call_the_methods():
    x = np.arange(6.0).reshape(2, 3)
    array, out = td.to_device(x), td.zeros(2)
    for function in np.sum, np.var, np.cumsum:
        same(function(array), function(x), rtol=1e-15)
    assert array.sum(1, out=out) is out
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        array.sum(0, out=out)
    same(out, x.sum(1))


def test_a_sum_is_never_minus_zero():
    assert not np.signbit(td.sum(np.array([-0.0, -0.0])).item())


def test_halves_add_up_in_float32():
    same(td.sum(np.ones(3000, np.float16)), np.float16(3000))


@pytest.mark.parametrize("shape", [(9001,), (700, 3), (40, 3)], ids=str)
def test_the_first_least_item_or_nan_wins(rng, shape):
    x = rng.integers(0, 20, shape).astype(np.float32)
    for nans in 0, 2:
        x.flat[rng.integers(x.size // 2, x.size, nans)] = np.nan
        for axis in range(x.ndim):
            same(td.argmin(x, axis=axis), x.argmin(axis))
        same(td.argmin(x.T), x.T.argmin())
        same(td.min(x), x.min())


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_nan_in_any_place_is_the_greatest_item(rng, dtype):
    x = rng.standard_normal((200, 170)).astype(dtype)
    np.fill_diagonal(x, np.nan)
    same(greatest := td.max(x, axis=1), x.max(1))
    assert not np.signbit(np.asarray(greatest)[:170]).any()


def test_argmax_of_rows(rng):
    x = rng.integers(-3, 3, (11, 200), np.int8)
    same(td.to_device(x).argmax(1, keepdims=True), x.argmax(1, keepdims=True))


def test_searches_of_bools():
    for size, places in (1, []), (300, [299]), (70_000, []), (70_000, [40_001, 40_002, 69_999]):
        x = np.zeros(size, bool)
        x[places] = True
        same(td.any(x), x.any())
        same(td.argmax(x), x.argmax())
        same(td.all(~x), (~x).all())
        same(td.argmin(~x), (~x).argmin())


def test_any_and_all_along_an_axis():
    x = np.array([[0, -0.0], [np.nan, 0], [1, 2]])
    same(td.any(x, axis=1), x.any(1))
    same(td.all(x, axis=1), x.all(1))


def test_any_byte_is_a_true_bool():
    for n in 1, 1000:
        assert td.sum(np.array([0, 2, 128, 1] * n, np.uint8).view(bool)) == 3 * n


def test_variance_far_from_zero(rng):
    x = 1e9 + rng.random((700, 3)) + [0, 5, 9]
    for axis in None, 0:
        same(td.to_device(x).var(axis, ddof=1), x.var(axis, ddof=1), rtol=1e-7)


def test_no_items():
    x = np.empty((0, 3), np.int64)
    for name in "sum", "prod", "any", "all", "count_nonzero":
        same(getattr(td, name)(x, axis=0), getattr(np, name)(x, axis=0))
    same(td.min(x, axis=1), x.min(1))
    same(td.mean(x), np.nan)
    same(td.var(x), np.nan)
    same(td.cumulative_sum(x, axis=0, include_initial=True), np.zeros((1, 3), np.int64))
    for function in td.min, td.argmax:
        with pytest.raises(ValueError, match="length 0"):
            function(x, axis=0)


def test_diff(rng):
    x = rng.integers(-99, 99, (4, 5))
    for options in {}, {"n": 0}, {"n": 2, "axis": 0}, {"n": 9}, {"prepend": 7, "append": x}:
        same(td.diff(x, **options), np.diff(x, **options))
    same(td.diff(x > 0), np.diff(x > 0))


def test_in_a_kernel_they_are_loops_over_an_array():
    @td.jit
    def summarize(x, out):
        out[0], out[1], out[2] = td.sum(x), td.min(x), td.argmax(x)

    summarize[1, 1](np.array([4, 9, 2]), out := np.zeros(3, int))
    assert out.tolist() == [15, 2, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: td.sum(x, axis=2), np.exceptions.AxisError, "axis 2 .* dimension 2"),
        (lambda x: td.sum(x, axis=(0, -2)), ValueError, "repeated axis"),
        (lambda x: td.sum(x, axis=1.0), TypeError, "1.0"),
        (lambda x: td.argmin(x, axis=(0,)), TypeError, "integer"),
        (lambda x: td.sum(x, dtype="U3"), TypeError, "U3"),
        (lambda x: td.max(x.astype(complex)), TypeError, "complex128"),
        (lambda x: td.mean(x.view("f4,f4")), TypeError, "mean does not take"),
        (lambda x: td.cumulative_sum(x), ValueError, r"axis .* \(2, 3\)"),
        (lambda x: td.var(x, correction=1, ddof=1), ValueError, "not both"),
        (lambda x: td.diff(x, n=-1), ValueError, "-1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3)))
