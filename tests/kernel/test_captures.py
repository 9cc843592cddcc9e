"""Whatever a kernel reads from outside itself is read again at each launch."""

import enum
import functools
import gc
import itertools
import sys
import types
import typing
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td

pytestmark = pytest.mark.usefixtures("device")

K = 10
TABLE = np.arange(4)


def helper(v):
    return v + 1


@td.jit
def apply(op, x):
    i = td.grid(1)
    if i < x.size:
        x[i] = op(x[i])


def mapped(op, items=(1, 2), dtype=np.int64):
    x = np.array(items, dtype)
    apply[1, 32](op, x)
    return x.tolist()


@pytest.fixture
def rebind(monkeypatch):
    return functools.partial(monkeypatch.setitem, globals())


def test_a_global_may_change_its_value_and_its_type(rebind):
    for k in (10, 20, 10, 0.5, True, False, np.float32(3), np.uint8(7), 2**63, -(2**62)):
        rebind("K", k)
        assert mapped(lambda v: v + K, dtype=float) == [1.0 + float(k), 2.0 + float(k)]


def test_a_deleted_global_is_an_error_and_not_its_old_value(monkeypatch):
    op = lambda v: v + K
    assert mapped(op) == [11, 12]
    monkeypatch.delitem(globals(), "K")
    with pytest.raises(td.CompileError, match="`K` is not defined"):
        mapped(op)


def test_a_new_global_hides_a_builtin(rebind):
    op = lambda v: abs(-v)
    assert mapped(op) == [1, 2]
    rebind("abs", helper)
    assert mapped(op) == [0, -1]


def test_a_closure_variable():
    step = 1
    op = lambda v: v + step
    for step in (1, 5, -3):
        assert mapped(op) == [1 + step, 2 + step]


def a_class():
    class Settings:
        pass

    return Settings


@pytest.mark.parametrize(
    "make",
    [lambda: types.ModuleType("settings"), types.SimpleNamespace, lambda: a_class()(), a_class],
    ids=["module", "namespace", "instance", "class"],
)
def test_attributes(make):
    config = make()
    config.inner = make()
    op = lambda v: config.scale * v + config.inner.shift
    for config.scale, config.inner.shift in [(2, 1), (3, 1), (3, 0.5)]:
        assert mapped(op, dtype=float) == [op(1), op(2)]
    config.inner = types.SimpleNamespace(shift=100)
    assert mapped(op) == [103, 106]


def test_a_property_and_a_dict_item():
    class Config:
        @property
        def twice(self):
            return 2 * options["n"]

    config, options = Config(), {}
    for options["n"] in (1, 2, 3):
        assert mapped(lambda v: config.twice + options["n"]) == [3 * options["n"]] * 2


def test_a_list_may_change_in_place():
    weights = [1, 2]

    def op(v):
        for weight in weights:
            v *= weight
        return v

    assert mapped(op) == [2, 4]
    weights[0] = 5
    assert mapped(op) == [10, 20]
    weights.append(3)
    assert mapped(op) == [30, 60]


def test_strings_enums_and_types_choose_code():
    Mode = enum.Enum("Mode", "UP DOWN")

    def op(v):
        return cast(v * 100) + (1 if mode == Mode.UP else -1) + (10 if name == "ten" else 0)

    for mode, name, cast, expected in [
        (Mode.UP, "ten", td.int64, [111, 211]),
        (Mode.DOWN, "ten", td.int64, [109, 209]),
        (Mode.DOWN, "", td.int8, [99, -57]),
    ]:
        assert mapped(op) == expected


def test_a_helper_may_be_rebound(rebind):
    op = lambda v: helper(v)
    assert mapped(op) == [2, 3]
    for replacement, expected in [
        (lambda v: v * K, [10, 20]),
        (td.jit(device=True)(lambda v: v * 3), [3, 6]),
        (functools.partial(min, 1), [1, 1]),
        (np.negative, [-1, -2]),
    ]:
        rebind("helper", replacement)
        assert mapped(op) == expected


def test_code_may_be_replaced_in_place_as_autoreload_does():
    op = lambda v: v + 1
    assert mapped(op) == [2, 3]
    op.__code__ = (lambda v: v + 2).__code__
    assert mapped(op) == [3, 4]


def test_defaults():
    def op(v, a=1, *, b=10):
        return v + a + b

    assert mapped(op) == [12, 13]
    op.__defaults__, op.__kwdefaults__["b"] = (2,), 20
    assert mapped(op) == [23, 24]
    assert [mapped(lambda v, n=n: v * n) for n in (2, 3, 4)] == [[2, 4], [3, 6], [4, 8]]


def test_two_lambdas_on_one_line():
    double, negate = lambda v: 2 * v, lambda v: -v
    assert (mapped(double, [3]), mapped(negate, [3])) == ([6], [-3])


@pytest.mark.parametrize("place", [np.array, td.to_device])
def test_arrays_are_written_and_a_new_one_compiles_nothing(place, builds):
    @td.jit
    def number():
        i = td.grid(1)
        if i < out.size:
            out[i] = i + out.size

    for n in (5, 1, 0, 64, 33):
        out = place(np.zeros(n, np.int32))
        number[2, 32]()
        assert_array_equal(out, np.arange(n) + n)
    assert builds() == 1


def test_an_array_may_change_its_items_and_its_type(rebind):
    for table in (np.arange(4), np.arange(4) * 1.5, np.arange(8, dtype=np.int8)[::-2]):
        rebind("TABLE", table)
        for table[1] in (7, 9):
            assert mapped(lambda v: TABLE[int(v)], dtype=float) == table[1:3].tolist()


def test_floats_compile_once(builds):
    for scale in np.linspace(-1, 1, 50).tolist():
        assert mapped(lambda v: v * scale, dtype=float) == [scale, 2 * scale]
    assert builds() == 1


def test_a_sweep_over_integers_compiles_at_most_twice(builds):
    def op(v):
        return (v * n) // 7 + (v << (n & 63)) % 5 + (1000 // n if n else -1)

    for n in range(-500, 500):
        assert mapped(op, [0, 1]) == [
            v * n // 7 + np.left_shift(v, n & 63) % 5 + (1000 // n if n else -1) for v in (0, 1)
        ]
    assert builds() <= 2


def test_an_integer_is_int64_before_and_after_it_changes():
    for n in (4, 5, 4):
        x = np.array([2**30, 0], np.int32)
        assert mapped(lambda v: x[0] * n, [0]) == [n << 30]


def test_integers_size_shared_arrays(builds):
    @td.jit
    def reverse(x):
        tile = td.shared.array(2 * half, td.int64)
        t = td.threadIdx.x
        if t < tile.size:
            tile[t] = x[t]
        td.syncthreads()
        if t < tile.size:
            x[t] = tile[tile.size - 1 - t] + shift

    for half, shift in itertools.product((4, 16, 9, 4), range(5)):
        x = np.arange(2 * half)
        reverse[1, 32](x)
        assert_array_equal(x, np.arange(2 * half)[::-1] + shift)
    assert builds() == 4


def test_a_thousand_closures_share_one_compilation(builds):
    def make(k):
        @td.jit
        def fill(x):
            x[0] = k

        return fill

    entries = set()
    for _ in range(1000):
        make(np.int64(700))[1, 1](x := np.zeros(1))
        assert x[0] == 700
        entries.add(td.cache_info().entries)
    assert (builds(), len(entries)) == (1, 1)


def test_a_capture_that_is_never_the_same_is_refused():
    class Restless:
        @property
        def items(self):
            return (0,) * next(lengths)

    restless, lengths = Restless(), itertools.count(1)
    with pytest.raises(td.LaunchError, match="different each time"):
        mapped(lambda v: restless.items[0])


@pytest.mark.parametrize("place", [np.array, td.to_device])
def test_a_dropped_kernel_frees_its_captures(place):
    def make():
        out = place(np.zeros(4))

        @td.jit
        def fill():
            out[0] = 1

        fill[1, 1]()
        td.synchronize()
        return weakref.ref(out)

    reference = make()
    gc.collect()
    assert reference() is None


def test_a_launch_does_not_keep_its_arguments():
    x = np.zeros(4, np.uint16)
    before = sys.getrefcount(x)
    apply[1, 4](helper, x)
    assert sys.getrefcount(x) == before


def test_captures_behind_enums_defaults_and_attribute_dicts_are_read_again():
    class Kind(enum.Enum):
        ONE, TWO = 1, 2

        @property
        def size(self):
            return self.value * settings.scale

        def times(self, x):
            return x * settings.scale

    class Step(typing.NamedTuple):
        op: object = lambda: settings.scale

    class Settings(dict):
        __getattr__ = dict.__getitem__

    @td.jit
    def read(kind, out):
        sized = td.local.array(kind.size, td.int8)
        out[:] = len(sized), kind.times(5), Step().op(), (kind if out[0] else Kind.ONE).size

    for scale in (2, 3):
        settings, out = Settings(scale=scale), np.zeros(4, int)
        read[1, 1](Kind.TWO, out)
        assert out.tolist() == [2 * scale, 5 * scale, scale, scale]
