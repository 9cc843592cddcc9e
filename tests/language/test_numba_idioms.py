"""What kernels written for numba.cuda say, beyond the core of the language."""

import cmath
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td
from tests.language.support import assert_values, evaluate, kernel_of

pytestmark = pytest.mark.usefixtures("device")

POINT = np.dtype([("id", "i4"), ("at", [("x", "f4"), ("y", "f4")])], align=True)
INVERSES = ["asin", "acos", "atan", "asinh", "acosh", "atanh"]


def mapped(function, z):
    body = "if (i := td.grid(1)) < len(z): out[i] = function(z[i])"
    kernel_of("z, out", body, function=function).forall(len(z))(z, out := np.zeros_like(z))
    return out


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", INVERSES)
def test_inverse_functions_of_complex_numbers(name, dtype, rng):
    edges = np.array([0, 1e-25, 0.5, 1, 2, 1e20, 3e38, np.inf, np.nan])
    z = [complex(*pair) for pair in itertools.product([*edges, *-edges], repeat=2)]
    z = np.array([*z, *2 ** rng.uniform(-8, 8, 60) * np.exp(7j * rng.random(60))], dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z.astype(complex)).astype(dtype)
    if name == "acosh":  # C's rule, which NumPy 2.2 does not follow.
        expected[(z.real == 0) & np.isnan(z.imag)] = complex(np.nan, np.pi / 2)
    found = mapped(getattr(np if dtype is np.complex64 else cmath, name), z)
    info = np.finfo(dtype)
    for part in np.real, np.imag:
        # C leaves signs open beside a NaN.
        got, want = (np.where(np.isnan(z), abs(part(w)), part(w)) for w in (found, expected))
        assert_allclose(got, want, rtol=8 * info.eps, atol=info.tiny)
        assert_array_equal(np.signbit(got[~np.isnan(z)]), np.signbit(want[~np.isnan(z)]))


def test_log2_of_complex_numbers():
    z = np.array([8, -0.25, 3 - 4j, 1e-3j])
    assert_allclose(mapped(np.log2, z), np.log2(z), rtol=1e-15)


def test_rect_of_an_angle_that_is_not_finite():
    z = np.array([complex(0, np.inf), complex(0, np.nan), complex(np.inf, np.nan)])
    found = mapped(lambda w: cmath.rect(w.real, w.imag), z)
    expected = np.array([cmath.rect(w.real, w.imag) for w in z])
    assert_array_equal(found.view(float), expected.view(float))


def test_fp16_functions():
    x, y = np.float16(2.7), np.float16(-0.6)
    wide = np.float64(x)
    unary = {
        "habs": abs, "hceil": np.ceil, "hcos": np.cos, "hexp": np.exp, "hexp2": np.exp2,
        "hexp10": lambda v: 10**v, "hfloor": np.floor, "hlog": np.log, "hlog2": np.log2,
        "hlog10": np.log10, "hneg": np.negative, "hrcp": np.reciprocal, "hrint": np.rint,
        "hrsqrt": lambda v: v**-0.5, "hsin": np.sin, "hsqrt": np.sqrt, "htanh": np.tanh,
        "htanh_approx": np.tanh, "htrunc": np.trunc,
    }  # fmt: skip
    binary = {
        "hadd": x + y, "hsub": x - y, "hmul": x * y, "hdiv": x / y, "hmax": x, "hmin": y,
        "heq": False, "hne": True, "hlt": False, "hle": False, "hgt": True, "hge": True,
    }  # fmt: skip
    assert {*unary, *binary, "hfma"} == set(td.fp16.__all__)
    expected = {f"td.fp16.{name}(x)": np.float16(f(wide)) for name, f in unary.items()}
    expected |= {f"td.fp16.{name}(x, y)": value for name, value in binary.items()}
    expected["td.fp16.hfma(x, y, 2)"] = np.float16(wide * y + 2)
    expected |= {"td.fp16.hne(x, math.nan)": False, "td.fp16.hmax(math.nan, y)": y}
    assert_values(expected, x=2.7, y=-0.6)


def test_bit_count_is_of_the_magnitude():
    values = np.uint8(255), np.int8(-128), np.int32(-7), np.uint64(2**64 - 1), np.int64(-(2**63))
    texts = [f"v[{n}].bit_count()" for n in range(len(values))] + ["np.bitwise_count(v[2])"]
    assert list(evaluate(texts, v=values).values()) == [8, 1, 3, 64, 1, 3]


def test_reshape_infers_a_length_that_is_minus_one_at_run_time():
    kernel = kernel_of("a, shape, out", "b = a.reshape(shape)\nout[:] = *b.shape, b[1, 0]")
    a, out = np.arange(12), np.zeros(3, int)
    for shape in (-1, 4), (2, -1), (6, 2):
        kernel[1, 1](a, shape, out)
        assert out.tolist() == [*a.reshape(shape).shape, a.reshape(shape)[1, 0]]
    for shape in (-1, -1), (-1, 5), (0, -1), (-1, -12), (-2, 6):
        with pytest.raises(ValueError, match="cannot reshape 12 items"):
            kernel[1, 1](a, shape, out)


def test_an_array_of_constant_shape_is_assigned_one_of_any_shape_that_fits():
    @td.jit
    def mirror(rows):
        row, kept = rows[td.grid(1)], td.local.array((2, 3), rows.dtype)
        kept[:] = row
        row[::-1] = kept[1]

    mirror[1, 4](rows := np.arange(12).reshape(4, 3))
    assert_array_equal(rows, np.arange(12).reshape(4, 3)[:, ::-1])
    with pytest.raises(ValueError, match="cannot assign 2 items to an axis of length 3"):
        mirror[1, 4](np.zeros((4, 2), int))


def test_vector_types_have_their_c_names():
    assert (td.float4, td.uchar3, td.longlong2) == (td.float32x4, td.uint8x3, td.int64x2)
    assert_values({"td.short2(1, 70000).y": np.int16(4464), "td.double1(3).x": 3.0})


def test_a_record_argument_that_is_assigned_to_is_written_in_place():
    def move(point):
        point.at.y = point.at.x + 1

    @td.jit
    def update(point, out):
        out[0] = point.id
        point["id"] += 10
        move(point)
        out[1] = point.id + point.at.y

    points = np.array([(1, (2, 0)), (3, (4, 0)), (5, (6, 0))], POINT)
    for n in 0, 2:
        update[1, 1](points[n], out := np.zeros(2))
    assert out.tolist() == [5, 22]
    assert points.tolist() == [(11, (2, 3)), (3, (4, 0)), (15, (6, 7))]

    with pytest.raises(td.LaunchError, match="writes a record that is in no array"):
        update[1, 1](pickle.loads(pickle.dumps(points[0])), out)
    points.flags.writeable = False
    with pytest.raises(td.LaunchError, match="read-only"):
        update[1, 1](points[0], out)


def test_numbas_record_type_is_a_dtype():
    record = pytest.importorskip("numba").from_dtype(POINT)

    @td.jit
    def reverse(points):
        tile, i = td.shared.array(3, record), td.threadIdx.x
        tile[i] = points[i]
        td.syncthreads()
        points[i] = tile[2 - i]

    points = np.array([(1, (2, 3)), (4, (5, 6)), (7, (8, 9))], POINT)
    reverse[1, 3](result := points.copy())
    assert_array_equal(result, points[::-1])
