"""Calls of functions, and the tuples, records and objects that pass through them."""

import enum
import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import treadle as td
from tests.language.support import assert_like_python, assert_values, kernel_of
from treadle.compiler.frontend.builtin import kernel_meaning

pytestmark = pytest.mark.usefixtures("device")


def digits(a, b=2, /, c=3, *rest, d=4):
    total = ((a * 10 + b) * 10 + c) * 10 + d
    for item in rest:
        total = total * 10 + item
    return total


@td.jit(device=True)
def twice(function, x):
    return function(function(x))


def adder(k):
    return lambda x: x + k


class Point(NamedTuple):
    x: float
    y: float = 7


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


class Settings:
    scale = 3

    def scaled(self, x):
        return self.scale * x


def test_arguments_bind_as_in_python():
    def calls(n):
        pair = n, 5
        return digits(n), digits(n, 1, d=0), digits(n, c=n), digits(*pair, 6, *pair, d=1)

    assert_like_python(calls, range(9))


def test_functions_are_values():
    bound, method = functools.partial(digits, 1, d=9), Settings().scaled

    def calls(n):
        total = 0
        for function in (abs, adder(n), bound, method):
            total += function(-n)
        return total, twice(adder(n), 1), twice(lambda x: x * x, n), (min, max)[1](n, 3)

    assert_like_python(calls, range(9))


def test_a_kernel_takes_functions_defaults_and_any_number_of_arguments():
    @td.jit
    def apply(out, function=abs, *items):
        out[len(items)] = function(-sum(items) - 1)

    out = np.zeros(3)
    apply[1, 1](out)
    apply[1, 1](out, adder(10), 1)
    apply[1, 1](out, np.square, 1, 0.5)
    assert out.tolist() == [1, 8, 6.25]


def test_numba_functions_and_types():
    numba = pytest.importorskip("numba")

    @numba.njit
    def inner(x, by=2):
        return numba.int32(x) * by

    outer = numba.njit(lambda x: inner(x) + 1)
    inverse = numba.njit("float64(float64)")(lambda x: x**-1)
    assert_values({"f(x)": 5, "g(4)": inverse(4)}, f=outer, g=inverse, x=2.7)


def test_a_signature_converts_arguments_and_result():
    halve = td.jit("float32(int32)", device=True)(lambda n: n / 2)
    assert_values({"f(x)": np.float32(1.5)}, f=halve, x=3.9)


def test_recursion_that_constants_end():
    def power(x, n):
        return 1 if n == 0 else x * power(x, n - 1)

    assert_like_python(lambda x: power(x, 5), range(9))


def test_tuples():
    def tuples(n):
        t = (n, 2, 3) + (4,) * 2
        u = (*t[1:3], *2 * (n,))
        picked = t[n % 5] + t[-1 - n % 5] + ((1, 2), (3, 4))[n % 2][n > 3] + u[::-1][0]
        order = (n, 2) < (3, n), (n, 1) >= (n,), t[:2] == (4, 2), u != u, n in (1, 5), n not in u
        return picked, len(t), min(u), max(t), sum(t), tuple(range(3))[2], *order

    assert_like_python(tuples, range(9))


def test_named_tuples():
    def points(n):
        p = Point(n) if n % 2 else Point(y=n, x=0.5)
        for _ in range(n):
            p = Point(p.y, p[0] + 1)
        x, y = p
        return x, y, sum(p), len(p), p == (7, 2), isinstance(p, Point)

    assert_like_python(points, range(9), dtype=float)


def test_tests_of_types_choose_the_code():
    def size(x, mode=None):
        if mode is Mode.DOWN or mode == "down":
            return -size(x)
        if isinstance(x, tuple):
            return size(x[0])
        if isinstance(x, np.ndarray):
            return x.size
        return 1 if isinstance(x, int | complex) else 2 if type(x) is np.float32 else 3

    expected = {"f(n)": 1, "f((x, n))": 2, "f(0.5, mode)": -3, "f(a, 'down')": -4}
    assert_values(expected, f=size, n=1, x=np.float32(1), a=np.zeros(4), mode=Mode.DOWN)


def test_attributes_of_a_class_are_read_at_each_launch(monkeypatch):
    kernel, out = kernel_of("out", "out[0] += Settings.scale", Settings=Settings), np.zeros(1)
    kernel[1, 1](out)
    monkeypatch.setattr(Settings, "scale", 40)
    kernel[1, 1](out)
    assert out[0] == 43


def test_vector_types():
    @td.jit
    def build(pairs, quads):
        i = td.grid(1)
        v = td.float32x4(pairs[i], td.int8x1(i + 256), 0.1)
        quads[i] = td.float32x4(v.w, v.z, v.y, v.x)
        quads[i].x += 1

    pairs, quads = np.array([(1, 2), (3, 4)], td.int32x2), np.zeros(2, td.float32x4)
    build[1, 2](pairs, quads)
    first = np.float32(0.1) + 1
    assert quads.tolist() == [(first, 0, 2, 1), (first, 1, 4, 3)]


def test_builtins_are_documented_and_refuse_the_host():
    modules = td, td.atomic, td.warp, td.block, td.shared, td.local, td.const
    members = [getattr(module, name) for module in modules for name in module.__all__]
    builtins = [f for f in members if inspect.isfunction(f) and ".lang." in f.__module__]
    builtins += [f for f in members if kernel_meaning(f)]  # These take arrays on the host.
    assert len(builtins) > 100
    for builtin in builtins:
        signature = inspect.signature(builtin)
        assert builtin.__doc__ and signature.return_annotation is not signature.empty, builtin
        assert all(p.annotation is not p.empty for p in signature.parameters.values()), builtin
    with pytest.raises(td.TreadleError, match=r"grid\(\) can be called only inside a kernel"):
        td.grid(1)


def test_a_wrapper_of_a_device_function_is_not_skipped():
    plain = td.jit(device=True)(lambda x: x + 1)
    doubled = td.jit(device=True)(functools.wraps(plain)(lambda x: 2 * plain(x)))
    assert_values({"doubled(3)": 8}, doubled=doubled)
    with pytest.raises(td.CompileError, match="not supported"):
        kernel_of("", "cached(1)", cached=functools.cache(plain))[1, 1]()


def test_a_device_function_can_be_a_method():
    class Line:
        slope = 3

        @td.jit(device=True)
        def at(self, x):
            return self.slope * x

    line = Line()
    assert_like_python(lambda x: line.at(x) + Line.at(line, 1), [2])


def test_isinstance_answers_as_in_python():
    class Circle(NamedTuple):
        size: int

    class Square(NamedTuple):
        size: int

    class Tile(Square):
        pass

    record, array = np.zeros(1, "i4,f4")[0], td.zeros(1)

    def answers(n):
        shape = Tile(n) if n else Tile(2)
        tests = (
            isinstance(shape, Circle), isinstance(shape, Square), isinstance(record, tuple),
            isinstance(record, np.void), isinstance(array, td.Array), isinstance(range(n), range),
            isinstance(digits, Callable), isinstance(f"{n}", str),
        )  # fmt: skip
        bits = 0
        for test in tests:
            bits = 2 * bits + test
        return bits

    assert_like_python(answers, [1])
