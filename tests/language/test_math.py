"""The math functions, against mpmath and NumPy.

`MATH_SAMPLES=2000 pytest tests/language/test_math.py -k accuracy -s` prints the worst errors.
"""

import cmath
import itertools
import math
import os

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td
from treadle.lang.math.exponential import exp10
from treadle.lang.math.roots import rsqrt
from treadle.lang.math.special import erfinv, normcdf

SAMPLES = int(os.environ.get("MATH_SAMPLES", "50"))
FLOATS = [np.float32, np.float64]
mp = mpmath.MPContext()
mp.prec = 100

floats = pytest.mark.parametrize("dtype", FLOATS)
pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def apply(function, *arrays, dtype=None, fastmath=False):
    """The function of each item of one or two arrays, computed by a kernel."""

    def unary(out, x):
        i = td.grid(1)
        if i < out.size:
            out[i] = function(x[i])

    def binary(out, x, y):
        i = td.grid(1)
        if i < out.size:
            out[i] = function(x[i], y[i])

    out = np.empty(arrays[0].size, dtype or arrays[0].dtype)
    kernel = td.jit(fastmath=fastmath)(unary if len(arrays) == 1 else binary)
    kernel.forall(out.size)(out, *arrays)
    return out


def edges(dtype):
    info = np.finfo(dtype)
    small = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3]
    values = np.array([*small, 2**info.nmant + 1, 1e30, info.max, np.inf, np.nan], dtype)
    return np.concatenate([values, -values])


def edge_pairs(dtype):
    return [axis.ravel() for axis in np.meshgrid(edges(dtype), edges(dtype))]


def samples(rng, dtype, count=SAMPLES):
    """Floats of every size, and more of them where the functions are hard."""
    info = np.finfo(dtype)

    def signed_powers(low, high):
        return rng.choice([-1, 1], count) * 2 ** rng.uniform(low, high, count)

    groups = [rng.uniform(-reach, reach, count) for reach in (1, 2, 6, 30, 1.1 * info.maxexp)]
    groups.append(signed_powers(info.minexp - info.nmant, info.maxexp))
    groups.append(signed_powers(-30, 50))
    groups.append(1 + signed_powers(-info.nmant, 0))
    groups.append(np.rint(signed_powers(0, info.nmant)) * (np.pi / 2))
    return np.concatenate(groups).astype(dtype)


def assert_identical(actual, expected):
    assert_array_equal(actual, expected)
    is_number = ~np.isnan(expected)
    assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


def erfinv_roughly(x):
    return float(mp.erfinv(x)) if 0 < abs(x) <= 1 else x if x == 0 else math.nan


def normcdf_roughly(x):
    return math.erfc(-x / math.sqrt(2)) / 2


# In a kernel, in float64 on the host, exactly, and CUDA's bounds for float32 and float64
FUNCTIONS = {
    "exp": (math.exp, np.exp, mp.exp, 2, 1),
    "exp2": (math.exp2, np.exp2, lambda x: 2**x, 2, 1),
    "exp10": (exp10, lambda x: 10**x, lambda x: 10**x, 2, 1),
    "expm1": (math.expm1, np.expm1, mp.expm1, 1, 1),
    "log": (math.log, np.log, mp.log, 1, 1),
    "log2": (math.log2, np.log2, lambda x: mp.log(x, 2), 1, 1),
    "log10": (math.log10, np.log10, mp.log10, 2, 1),
    "log1p": (math.log1p, np.log1p, mp.log1p, 1, 1),
    "pow": (math.pow, np.power, mp.power, 4, 2),
    "cbrt": (td.cbrt, np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), 1, 1),
    "rsqrt": (rsqrt, lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x), 2, 1),
    "hypot": (math.hypot, np.hypot, mp.hypot, 3, 2),
    "sin": (math.sin, np.sin, mp.sin, 2, 2),
    "cos": (math.cos, np.cos, mp.cos, 2, 2),
    "tan": (math.tan, np.tan, mp.tan, 4, 2),
    "asin": (math.asin, np.arcsin, mp.asin, 2, 2),
    "acos": (math.acos, np.arccos, mp.acos, 2, 2),
    "atan": (math.atan, np.arctan, mp.atan, 2, 2),
    "atan2": (math.atan2, np.arctan2, mp.atan2, 3, 2),
    "sinh": (math.sinh, np.sinh, mp.sinh, 3, 2),
    "cosh": (math.cosh, np.cosh, mp.cosh, 2, 1),
    "tanh": (math.tanh, np.tanh, mp.tanh, 2, 1),
    "asinh": (math.asinh, np.arcsinh, mp.asinh, 3, 3),
    "acosh": (math.acosh, np.arccosh, mp.acosh, 4, 3),
    "atanh": (math.atanh, np.arctanh, mp.atanh, 3, 2),
    "erf": (math.erf, np.vectorize(math.erf), mp.erf, 2, 2),
    "erfc": (math.erfc, np.vectorize(math.erfc), lambda x: mp.erfc(max(x, -30)), 4, 5),
    "erfinv": (erfinv, np.vectorize(erfinv_roughly), mp.erfinv, 2, 5),
    "normcdf": (normcdf, np.vectorize(normcdf_roughly), lambda x: mp.ncdf(min(x, 40)), 5, 5),
}


def arguments(name, rng, dtype):
    x = samples(rng, dtype)
    if name not in ("pow", "hypot", "atan2"):
        return [np.concatenate([edges(dtype), x])]
    spread = rng.uniform(-1.1, 1.1, x.size)
    y = spread * np.finfo(dtype).maxexp / np.log2(abs(x)) if name == "pow" else spread * 3 * x
    y[::3] = np.rint(y[::3])
    return [np.concatenate(both, dtype=dtype) for both in zip(edge_pairs(dtype), (x, y))]


@floats
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(name, dtype, rng):
    function, rough, exact, *bounds = FUNCTIONS[name]
    args = arguments(name, rng, dtype)
    actual = apply(function, *args)
    expected = rough(*(arg.astype(np.float64) for arg in args)).astype(dtype)

    is_edge = ~np.isfinite(expected) | (expected == 0)
    assert_identical(actual[is_edge], expected[is_edge])

    def error(result, rounded, *point):
        is_limit = not all(0 < abs(value) < math.inf for value in point)
        truth = rounded if is_limit else exact(*map(mp.mpf, point))
        exponent = max(mp.frexp(truth)[1] - 1, np.finfo(dtype).minexp) - np.finfo(dtype).nmant
        return float(mp.ldexp(abs(mp.mpf(result) - truth), -exponent))

    worst = np.max(list(map(error, *(a[~is_edge].tolist() for a in (actual, expected, *args)))))
    print(f"\n{name} {dtype.__name__}: {worst:.2f} ULP")
    # CUDA counts from the correctly rounded result, which is itself up to half a unit off.
    assert worst < bounds[FLOATS.index(dtype)] + 0.5


@floats
def test_exact_results_are_exact(dtype):
    n = np.arange(11, dtype=dtype)
    tens = np.array([10**k for k in range(11)], dtype)
    assert_array_equal(apply(exp10, n), tens)
    assert_array_equal(apply(math.log10, tens), n)
    assert_array_equal(apply(math.log2, apply(math.exp2, n)), n)
    assert_array_equal(apply(td.cbrt, n * n * n), n)
    bases, exponents = zip(*itertools.product(range(-10, 11), range(8)))
    powers = apply(math.pow, np.array(bases, dtype), np.array(exponents, dtype))
    assert powers.tolist() == list(map(pow, bases, exponents))
    zero = np.zeros(1, dtype)
    assert [apply(f, zero)[0] for f in (math.exp, math.cos, math.cosh, math.erfc)] == [1] * 4


@pytest.mark.parametrize(
    ("name", "low", "high", "ulps"),
    [
        ("exp", -86, 88.7, lambda x: 2 + np.floor(1.173 * abs(x))),
        ("exp2", -125, 127.9, lambda x: 2),
        ("exp10", -37, 38.5, lambda x: 2 + np.floor(2.97 * abs(x))),
        ("log", 0, 10, lambda x: 3),
        ("log2", 0, 10, lambda x: 2),
    ],
)
def test_fastmath_is_within_the_bounds_of_cudas_intrinsics(name, low, high, ulps, rng):
    function, rough, *_ = FUNCTIONS[name]
    x = rng.uniform(low, high, 10_000).astype(np.float32)
    expected = rough(x.astype(np.float64)).astype(np.float32)
    actual = apply(function, x, fastmath=True)
    is_close = abs(actual.view(np.int32) - expected.view(np.int32)) <= ulps(x)
    if bound := {"log": 2**-21.41, "log2": 2**-22}.get(name):  # Near 1 the bound is absolute.
        is_close |= (x >= 0.5) & (x <= 2) & (abs(actual - expected) <= bound)
    assert is_close.all()


def test_fastmath_keeps_limits_and_signs():
    x = np.array([-np.inf, -1e9, -200, 0, 89, 1e9], np.float32)
    assert_array_equal(apply(math.exp, x, fastmath=True), np.exp(x))
    x, y = np.array([[0, 0, -2, -2, 1.7], [2, 0, 3, 2, -4.2]], np.float32)
    assert_allclose(apply(math.pow, x, y, fastmath=True), x**y, rtol=1e-6)


EXACT = [np.floor, np.ceil, np.trunc, np.rint, np.fabs, np.sqrt, np.sign, np.square, np.reciprocal]
PREDICATES = [np.isnan, np.isinf, np.isfinite, np.signbit]


@floats
@pytest.mark.parametrize("function", EXACT + PREDICATES)
def test_exact_functions(function, dtype, rng):
    x = np.concatenate([edges(dtype), samples(rng, dtype)])
    assert_identical(apply(function, x), function(x))


@floats
@pytest.mark.parametrize("function", [np.copysign, np.fmod, np.nextafter, np.fmin, np.fmax])
def test_exact_functions_of_two(function, dtype):
    x, y = edge_pairs(dtype)
    # NumPy leaves open which of two equal zeros is the lesser.
    check = assert_array_equal if function in (np.fmin, np.fmax) else assert_identical
    check(apply(function, x, y), function(x, y))


def test_nextafter_steps_through_float16():
    x, y = edge_pairs(np.float16)
    is_step = x != y  # Of two equal zeros, versions of NumPy give either.
    assert_identical(apply(np.nextafter, x, y)[is_step], np.nextafter(x, y)[is_step])


@floats
@pytest.mark.parametrize("function", [np.modf, np.frexp])
def test_parts_of_a_float(function, dtype, rng):
    x = np.concatenate([edges(dtype), samples(rng, dtype)])
    assert_identical(apply(lambda v: function(v)[0], x), function(x)[0])
    assert_identical(apply(lambda v: function(v)[1], x), function(x)[1])


@pytest.mark.parametrize("dtype", [np.float16, *FLOATS])
def test_ldexp(dtype, rng):
    x = np.concatenate([edges(dtype), samples(rng, dtype)])
    n = (rng.uniform(-2.3, 2.3, x.size) * np.finfo(dtype).maxexp).astype(np.int32)
    n[::50], n[1::50] = 2**31 - 1, -(2**31)
    assert_identical(apply(math.ldexp, x, n), np.ldexp(x, n))


def test_ldexp_refuses_a_float_exponent():
    with pytest.raises(td.CompileError, match="float"):
        apply(math.ldexp, np.ones(1), np.ones(1))


@floats
def test_remaining_functions(dtype, rng):
    x, y = rng.uniform(1.5, 20, (2, 200)).astype(dtype)
    rtol = 8 * np.finfo(dtype).eps
    for function in (math.gamma, math.degrees, math.radians):
        assert_allclose(apply(function, x), list(map(function, x)), rtol)
    assert_allclose(apply(math.lgamma, x + 2), list(map(math.lgamma, x + 2)), rtol)
    for function in (math.log, math.remainder):
        assert_allclose(apply(function, x, y), list(map(function, x, y)), rtol)
    x, y = edge_pairs(dtype)
    assert_allclose(apply(np.logaddexp, x, y), np.logaddexp(x, y), rtol)


def test_fma_rounds_once():
    x = np.array([1 + 2**-30])
    assert apply(lambda v: td.fma(v, v, -(1 + 2**-29)), x)[0] == 2**-60


def test_clip():
    x, y = edge_pairs(np.float32)
    assert_array_equal(apply(lambda v, w: np.clip(v, -1, w), x, y), np.clip(x, -1, y))
    assert_array_equal(apply(lambda v: td.clip(v, max=2), x), np.clip(x, None, 2))


def test_integer_arguments():
    x = np.array([-(2**62) - 1, -7, -1, 1, 2, 7, 2**62 + 1])
    for function in (np.sign, np.square, np.reciprocal, *PREDICATES):
        assert_array_equal(apply(function, x), function(x))
    for function in (np.fmod, np.fmin, np.fmax):
        assert_array_equal(apply(function, x, np.roll(x, 2)), function(x, np.roll(x, 2)))
    assert_allclose(apply(math.atan, x, dtype=np.float64), np.arctan(x), rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_result_has_the_type_of_the_argument(dtype, rng):
    x = rng.uniform(0.1, 3, 100).astype(dtype)
    wide = apply(lambda v: math.exp(math.log(v, 3)), x, dtype=np.float64)
    assert_array_equal(wide, wide.astype(dtype))
    assert_allclose(wide, x.astype(float) ** (1 / math.log(3)), rtol=4 * np.finfo(dtype).eps)


COMPLEX = [np.exp, np.log, np.log10, np.sqrt, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh]


def complex_samples(rng, dtype):
    sizes = 2 ** rng.uniform(-8, 5, 300)
    return (sizes * np.exp(1j * rng.uniform(-np.pi, np.pi, 300))).astype(dtype)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(f, np.complex128) for f in (*COMPLEX, np.angle, np.sign, np.conj, np.real, np.imag)]
    + [(f, np.complex64) for f in (np.exp, np.sqrt, np.tanh)],
)
def test_complex_functions(function, dtype, rng):
    z = complex_samples(rng, dtype)
    assert_allclose(apply(function, z), function(z.astype(complex)), rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("function", [np.exp, np.log, np.sqrt, np.isnan, np.isinf, np.isfinite])
def test_complex_edges(function):
    z = np.array(list(map(complex, *edge_pairs(np.float64))))
    actual, expected = apply(function, z), function(z).astype(complex)
    assert_allclose(actual.real, expected.real, rtol=1e-15, atol=1e-320)
    # C leaves open the sign of the imaginary part of sqrt(-inf + NaN j).
    is_open = np.isnan(z.imag)
    actual, expected = (np.where(is_open, abs(w.imag), w.imag) for w in (actual, expected))
    assert_allclose(actual, expected, rtol=1e-15, atol=1e-320)


def test_complex_tanh_of_no_angle_and_sign_of_zero():
    z = apply(
        np.tanh, np.array([complex(-99, np.inf), complex(99, np.nan), complex(np.inf, np.nan)])
    )
    assert_array_equal(z.real, [np.nan, np.nan, 1])
    assert not np.signbit(apply(np.sign, np.array([complex(-0.0, -0.0)])).view(float)).any()


def test_the_sign_of_an_infinite_complex_number():
    z = np.array(list(map(complex, *edge_pairs(np.float32))), np.complex64)
    z = z[np.isinf(z)]
    assert_identical(apply(np.sign, z).view(np.float32), np.sign(z).view(np.float32))


def test_complex_power(rng):
    dtype = np.complex64
    a, b = complex_samples(rng, dtype), complex_samples(rng, dtype) / 16
    a[:3], b[:4] = 0, [0, 2, -1, 0]
    assert_allclose(apply(lambda v, w: v**w, a, b), a**b, rtol=64 * np.finfo(dtype).eps)


def test_cmath_takes_real_arguments():
    x = np.array([-4.0, -0.5, 3.0])
    for function in (cmath.sqrt, cmath.log, cmath.phase, lambda v: cmath.rect(*cmath.polar(v))):
        assert_allclose(apply(function, x, dtype=complex), list(map(function, x)), rtol=1e-15)
