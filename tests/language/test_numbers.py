"""The types and values of arithmetic."""

import itertools
import math
import operator

import numpy as np
import pytest
from numpy import bool_, complex64, float16, float32, int8, int32, uint8, uint16, uint32, uint64

import treadle as td
from tests.language.support import assert_like_python, assert_values, evaluate, kernel_of

pytestmark = pytest.mark.usefixtures("device")
MIN, MAX = -(2**63), 2**63 - 1


def test_integer_promotion():
    expected = {
        "u8 + u8": int32(400),
        "u8 * i8": int32(-600),
        "-u8": int32(-200),
        "~u8": int32(-201),
        "abs(i8)": int32(3),
        "i32 + 1": int32(-(2**31)),
        "i32 + one": 2**31,
        "i32 + 2**31": 2**32 - 1,
        "i32 + (3 - 2)": int32(-(2**31)),
        "u32 + 1": uint32(0),
        "u32 + -1": 2**32 - 2,
        "u32 + i32": 2**32 + 2**31 - 2,
        "u32 + u8": 2**32 + 199,
        "u64 + i8": uint64(2**64 - 4),
        "one + 2**63": uint64(2**63 + 1),
        "yes + yes": int32(2),
        "yes & yes": True,
        "yes ^ yes": False,
        "~yes": False,
        "yes | 2": int32(3),
        "min(u8, i8)": int32(-3),
        "max(i32, one, 0)": 2**31 - 1,
        "i32 if yes else 0": int32(2**31 - 1),
        "u8 if yes else u8": uint8(200),
        "u8 and i8": int32(-3),
        "one - 1 or 7": 7,
        "td.grid(1)": 0,
    }
    given = {"u8": uint8(200), "i8": int8(-3), "i32": int32(2**31 - 1), "u32": uint32(2**32 - 1)}
    assert_values(expected, **given, u64=2**64 - 1, one=1, yes=True)


def test_literals_are_exact():
    expected = {
        "2**64 - 1": uint64(2**64 - 1),
        "(1 << 64) - 1 & n": uint64(5),
        "2**100 // 2**98": 4,
        "-(2**63)": MIN,
        "-9223372036854775808": MIN,
        "n / 2**64": 5 / 2**64,
        "x * 10**20": float32(2) * float32(1e20),
        "x < 10**30": True,
        "float(2**70)": 2.0**70,
        "math.sqrt(2**70)": 2.0**35,
        "10**-3": 0.001,
        "1 // 0": 0,
        "1 << -1": 0,
    }
    assert_values(expected, n=5, x=float32(2))


def test_integer_comparisons_are_exact():
    expected = {
        "a >= b + c": False,
        "a == b + 100": True,
        "huge > minus": True,
        "huge == minus": False,
        "minus < a": True,
        "td.uint32(minus) == td.int32(minus)": False,
        "td.uint8(c) < -1": False,
        "td.int32(2**24 + 1) > td.float32(2**24)": True,
        "1 < c <= 101 != minus": True,
    }
    assert_values(expected, a=uint64(2**60 + 100), b=uint64(2**60), c=101, huge=2**64 - 1, minus=-1)


def test_widened_products_keep_their_carry():
    text = "9 * td.uint64(a) + 15 * td.uint64(a) + td.uint64(c)"
    assert_values({text: uint64(4296540135)}, a=uint16(65535), c=uint32(2**32 - 1))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
def test_integer_edges_are_numpys(dtype):
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 4, 9, 31, 32, 63, 64, 65, info.max, *[-1, -4, -9, info.min] * (info.min < 0)]
    a, b = np.array(list(itertools.product(edges, edges)), dtype).T
    found = np.zeros((len(a), 7), dtype)

    def all_of(x, y):
        return x + y, x - y, x * y, x // y, x % y, x << y, x >> y

    kernel_of("a, b, out", "i = td.grid(1); out[i] = f(a[i], b[i])", f=all_of)[1, len(a)](
        a, b, found
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found, np.transpose(all_of(a, b)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_edges_are_numpys(dtype):
    edges = [0.0, -0.0, 0.1, 1.0, -2.5, 7.0, 6e4, np.inf, -np.inf, np.nan]
    a, b = np.array(list(itertools.product(edges, edges)), dtype).T
    found = np.zeros((len(a), 9), dtype)

    def all_of(x, y):
        return x + y, x * y, x / y, x // y, x % y, -x, abs(x), x < y, x != y

    kernel_of("a, b, out", "i = td.grid(1); out[i] = f(a[i], b[i])", f=all_of)[1, len(a)](
        a, b, found
    )
    with np.errstate(all="ignore"):
        expected = np.transpose(all_of(a, b))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def test_idle_lanes_never_trap():
    assert_like_python(lambda d: 12 // d if d else -1, [3, 0, 4, 0, 6])


def test_weak_floats():
    third = float32(1 / 3)
    expected = {
        "x * 0.5": float32(1.5),
        "x * (1 / 3)": float32(3) * third,
        "x * weak": float32(3) * float32(0.1),
        "x * (weak * n)": float32(3) * float32(0.1 * 7),
        "x * math.sqrt(n)": float32(3) * float32(math.sqrt(7)),
        "x * float(typed)": float32(3) * float32(0.1),
        "x * typed": 3 * 0.1,
        "x * n": float32(21),
        "n / 2": 3.5,
        "half + 0.1": float16(1) + float16(0.1),
        "half + x": float32(4),
        "half + 2048 - 2048": float16(0),
        "td.float32(0.1) == weak": True,
        "td.float32(0.1) == typed": False,
        "x if n else 0.0": float32(3),
        "max(x, 0)": float32(3),
        "min(x, math.nan)": float32("nan"),
        "max(math.nan, x)": float32("nan"),
        "math.floor(x / 2)": float32(1),
        "math.ceil(-weak)": -0.0,
        "np.finfo(x.dtype).eps": np.finfo(float32).eps,
        "np.iinfo(td.int16).min": -32768,
    }
    assert_values(expected, x=float32(3), half=float16(1), weak=0.1, typed=np.float64(0.1), n=7)


def test_an_accumulator_takes_the_type_that_it_meets(rng):
    @td.jit
    def total(x, out):
        acc = 0.0
        for item in x:
            acc += item
        out[0] = acc

    x, out = rng.random(1000, float32), np.zeros(1)
    total[1, 1](x, out)
    assert out[0] == np.cumsum(x)[-1] != x.sum(dtype=float)


def test_products_fuse_within_an_expression():
    a = float32(1 + 2**-12)
    c, lost = a * a, float32(2**-24)  # Rounding the square loses its last term.
    expected = {
        "a * a - c": lost,
        "c - a * a": -lost,
        "-c + a * a": lost,
        "-a * a + c": -lost,
        "a * a - a * a": lost,
        "(p := a * a) - c": float32(0),
        "-(a * a) + c": float32(0),
        "a * a - td.float64(c)": 0.0,
        "a * cell - c": lost,
        "2 * 3 + a": 6 + a,
    }
    assert_values(expected, a=a, c=c, cell=np.array(a))


def test_updates_fuse():
    a = float32(1 + 2**-12)
    out = np.array([-a * a, a * a])
    kernel_of("a, out", "out[0] += a * a; out[1] -= a * a")[1, 1](a, out)
    assert out.tolist() == [2**-24, -(2**-24)]


def test_conversions():
    expected = {
        "int(-x)": -2,
        "int(big)": MAX,
        "td.int8(big)": int8(127),
        "td.uint8(-x)": uint8(0),
        "td.uint64(big)": uint64(2**64 - 1),
        "td.int32(nan)": int32(0),
        "td.int8(n)": int8(44),
        "np.uint16(-n)": uint16(65236),
        "td.float16(big)": float16("inf"),
        "bool(nan)": True,
        "np.bool_(n - 300)": bool_(False),
        "round(x)": 2,
        "round(x + 1)": 4,
        "round(td.int8(n))": 44,
        "round(x / 8, 2)": 0.31,
        "round(n + 50, -2)": 400,
        "round(n - 550, -2)": -200,
        "round(n + 2**62, -1)": round(300 + 2**62, -1),
        "np.where(n, x, 1)": 2.5,
        "x.dtype.type(n)": 300.0,
        "type(n)(x)": 2,
        "x.astype(np.float32)": float32(2.5),
        "td.float32(x).view(td.int32)": float32(2.5).view(int32),
        "td.int32(-n).view(td.uint32)": int32(-300).view(uint32),
        "n.view(td.int64)": 300,
        "float('-inf')": -math.inf,
    }
    assert_values(expected, x=2.5, big=1e30, nan=math.nan, n=300)


def test_powers():
    expected = {
        "n**2": 9,
        "n**n": 27,
        "n**41": (3**41 - MIN) % 2**64 + MIN,
        "n**-1": 0,
        "(-1) ** -n": -1,
        "2 ** td.int32(n)": int32(8),
        "x**n": float32(64),
        "x**-n": float32(1 / 64),
        "x**0.5": float32(2),
        "x**0": float32(1),
        "pow(n, 2)": 9,
        "divmod(-n, 2)[0]": -2,
        "divmod(x, -n)[1]": float32(-2),
    }
    assert_values(expected, n=3, x=float32(4))


def test_complex_numbers():
    z, w = complex64(3 + 4j), 1 - 2j
    expected = {
        "z + w": z + w,
        "z * w": z * w,
        "z / w": complex64(-1 + 2j),
        "z - 1": z - 1,
        "2.0 * w": 2 * w,
        "z * td.float64(2)": 6 + 8j,
        "-z": -z,
        "z**2": z * z,
        "abs(z)": float32(5),
        "z.conjugate()": z.conjugate(),
        "z.imag": float32(4),
        "complex(z.imag, 1)": complex64(4 + 1j),
        "td.complex128(1, 2)": 1 + 2j,
        "z == 3 + 4j": True,
        "z != w": True,
        "bool(w - w)": False,
        "z if z.real < 0 else 1": complex64(1),
    }
    assert_values(expected, z=z, w=w)


def test_operators_as_functions():
    binary = "add subtract multiply divide floor_divide remainder pow bitwise_and bitwise_or "
    binary += "bitwise_xor bitwise_left_shift bitwise_right_shift equal not_equal less less_equal "
    binary += "greater greater_equal logical_and logical_or logical_xor minimum maximum"
    unary = "negative positive bitwise_invert logical_not abs"
    expected = {}
    for names, text, args in ((binary, "a, b", (-7, 2)), (unary, "a", (-7,))):
        for name, module in itertools.product(names.split(), ("td", "np")):
            expected[f"{module}.{name}({text})"] = getattr(np, name)(*args)
    for name in "add sub mul truediv floordiv mod and_ or_ xor lshift rshift eq ne lt ge".split():
        expected[f"operator.{name}(a, b)"] = getattr(operator, name)(-7, 2)
    assert_values(expected, a=-7, b=2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint64])
def test_bits(dtype, rng):
    width = 8 * np.dtype(dtype).itemsize
    x = rng.integers(0, 2**64, 64, np.uint64) >> rng.integers(0, 64, 64, np.uint64)
    x = np.append(x, uint64([0, 2**64 - 1, 2 ** (width - 1)])).astype(dtype)
    counts, reversed_ = np.zeros((len(x), 3), int), np.zeros_like(x)

    @td.jit
    def count(x):
        i = td.grid(1)
        counts[i], reversed_[i] = (td.popc(x[i]), td.clz(x[i]), td.ffs(x[i])), td.brev(x[i])

    count[1, len(x)](x)
    digits = [np.binary_repr(item, width) for item in x.tolist()]
    expected = [[d.count("1"), (d + "1").find("1"), d[::-1].find("1") + 1] for d in digits]
    assert counts.tolist() == expected
    assert [np.binary_repr(item, width)[::-1] for item in reversed_.tolist()] == digits


def test_bits_of_constants_and_selp():
    found = evaluate(["td.popc(255)", "td.clz(td.uint32(1))", "td.selp(n, n, 2.5)"], n=3)
    assert list(found.values()) == [8, 31, 3.0]


def test_a_large_integer_of_few_bits_overflows_a_float16():
    @td.jit
    def kernel(small, wide, out):
        i = td.grid(1)
        out[0, i] = td.float16(small[i] << 16)
        out[1, i] = td.float16(td.float32(wide[i] << 56))

    small, out = np.arange(32, dtype=np.uint8), np.zeros((2, 32), np.float32)
    kernel[1, 32](small, small.astype(np.int64), out)
    assert out.tolist() == [[0] + [math.inf] * 31] * 2
