"""`treadle.libdevice`, against NumPy and Python's integers."""

import math

import mpmath
import numpy as np
import pytest
from numpy import float32, float64, int32, int64, uint32, uint64
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td
from treadle.lang import libdevice

pytestmark = pytest.mark.usefixtures("device")


def apply(function, dtype, *columns):
    """The function of each row of up to three columns, computed by a kernel."""
    call = (
        lambda a, i: function(a[0, i]),
        lambda a, i: function(a[0, i], a[1, i]),
        lambda a, i: function(a[0, i], a[1, i], a[2, i]),
    )[len(columns) - 1]

    @td.jit
    def kernel(out, table):
        for i in range(out.size):
            out[i] = call(table, i)

    out = np.empty(len(columns[0]), dtype)
    kernel[1, 1](out, np.array(columns))  # Scalar code compiles fastest.
    return out


UNARY = {
    name: getattr(math, name)
    for name in "acos asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor "
    "lgamma log log1p log2 log10 sin sinh sqrt tan tanh trunc".split()
} | {
    "erfinv": lambda x: float(mpmath.erfinv(x)),
    "exp10": lambda x: 10**x,
    "normcdf": lambda x: float(mpmath.ncdf(x)),
    "rint": round,
    "rsqrt": lambda x: x**-0.5,
    "tgamma": math.gamma,
}
BINARY = {
    name: getattr(math, name)
    for name in "atan2 copysign fmod hypot nextafter pow remainder".split()
} | {"fdim": lambda x, y: max(x - y, 0), "fmax": max, "fmin": min}


@pytest.mark.parametrize("name", UNARY | BINARY)
def test_float32_functions_convert_their_arguments(name, rng):
    columns = rng.uniform(0.05, 0.9, (1 if name in UNARY else 2, 20))
    actual = apply(getattr(libdevice, name + "f"), float64, *columns)
    expected = list(map((UNARY | BINARY)[name], *columns.astype(float32).tolist()))
    assert_allclose(actual, expected, rtol=1e-6)
    assert_array_equal(actual, actual.astype(float32))


def test_float64_functions_convert_their_arguments(rng):
    x = rng.uniform(1, 9, 20).astype(float32)
    assert_allclose(apply(libdevice.acosh, float64, x), np.arccosh(x, dtype=float64), rtol=1e-15)


def test_several_results():
    x = np.array([0.3, -2.75, 40.0])
    assert_allclose(apply(lambda v: libdevice.sincosf(v)[0], float64, x), np.sin(x), rtol=1e-6)
    assert_allclose(apply(lambda v: libdevice.sincos(v)[1], float64, x), np.cos(x), rtol=1e-15)
    assert_array_equal(apply(lambda v: libdevice.ldexp(*libdevice.frexp(v)), float64, x), x)


EDGES = [-np.inf, -2.5, -0.5, -0.0, 0.49999997, 0.5, 1.5, 3e9, np.nan]
TOP, BOTTOM = 2**31 - 1, -(2**31)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("roundf", [-np.inf, -3, -1, 0, 0, 1, 2, 3e9, np.nan]),
        ("saturatef", [0, 0, 0, 0, float32(0.49999997), 0.5, 1, 1, 0]),
        ("float2int_rn", [BOTTOM, -2, 0, 0, 0, 0, 2, TOP, 0]),
        ("float2int_rd", [BOTTOM, -3, -1, 0, 0, 0, 1, TOP, 0]),
        ("float2int_ru", [BOTTOM, -2, 0, 0, 1, 1, 2, TOP, 0]),
        ("float2int_rz", [BOTTOM, -2, 0, 0, 0, 0, 1, TOP, 0]),
        ("isnanf", np.isnan(EDGES)),
        ("isinfd", np.isinf(EDGES)),
        ("finitef", np.isfinite(EDGES)),
        ("signbitd", np.signbit(EDGES)),
    ],
)
def test_rounding_and_classes(name, expected):
    assert_array_equal(apply(getattr(libdevice, name), float64, EDGES), expected)


def test_the_bits_of_a_float():
    edges = float32(EDGES)
    assert_array_equal(apply(libdevice.float_as_int, int32, edges), edges.view(int32))


def test_bits_round_trip(rng):
    x = rng.normal(size=20)
    assert_array_equal(apply(libdevice.longlong_as_double, float64, x.view(int64)), x)
    assert_array_equal(apply(libdevice.double_as_longlong, int64, x), x.view(int64))


def test_single_operations_are_not_fused():
    x = [1 + 2**-13]
    square = 1 + 2**-12
    assert apply(lambda v: libdevice.fmaf(v, v, -square), float64, x) == 2**-26
    assert apply(lambda v: libdevice.fmul_rn(v, v) - square, float64, x) == 0


def signed24(x):
    return (x + 2**23) % 2**24 - 2**23


def byte_perm(x, y, selector):
    source = (y << 32 | x).to_bytes(8, "little")
    return int.from_bytes([source[selector >> shift & 7] for shift in (0, 4, 8, 12)], "little")


INTEGER = {
    "abs": (int32, lambda x: abs(x)),
    "popc": (int32, lambda x: (x % 2**32).bit_count()),
    "popcll": (int64, lambda x: (x % 2**64).bit_count()),
    "clz": (int32, lambda x: 32 - (x % 2**32).bit_length()),
    "ffs": (int32, lambda x: (x & -x).bit_length()),
    "brev": (int32, lambda x: int(f"{x % 2**32:032b}"[::-1], 2)),
    "min": (int32, lambda x, y: min(x, y)),
    "ullmax": (uint64, lambda x, y: max(x, y)),
    "hadd": (int32, lambda x, y: (x + y) >> 1),
    "urhadd": (uint32, lambda x, y: (x + y + 1) >> 1),
    "sad": (int32, lambda x, y, z: abs(x - y) + z),
    "mul24": (int32, lambda x, y: signed24(x) * signed24(y)),
    "umul24": (uint32, lambda x, y: (x % 2**24) * (y % 2**24)),
    "mulhi": (int32, lambda x, y: x * y >> 32),
    "umulhi": (uint32, lambda x, y: x * y >> 32),
    "mul64hi": (int64, lambda x, y: x * y >> 64),
    "umul64hi": (uint64, lambda x, y: x * y >> 64),
    "byte_perm": (uint32, byte_perm),
}


@pytest.mark.parametrize("name", INTEGER)
def test_integer_functions(name, rng):
    dtype, reference = INTEGER[name]
    columns = rng.integers(-(2**63), 2**63, (reference.__code__.co_argcount, 200))
    columns[:, :4] = 0, -1, BOTTOM, -(2**63)
    exact = map(reference, *columns.astype(dtype).tolist())
    expected = np.array([value % 2**64 for value in exact], uint64).astype(dtype)
    assert_array_equal(apply(getattr(libdevice, name), dtype, *columns), expected)
