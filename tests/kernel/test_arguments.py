"""What a launch takes, and what it refuses."""

import array
import collections
import enum

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td

pytestmark = pytest.mark.usefixtures("device")


@td.jit
def put(out, value):
    out[0] = value


@td.jit
def copy(source, target):
    i = td.grid(1)
    if i < source.size:
        target[i] = source[i]


class Foreign:
    """Another library's array."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Subclass(np.ndarray):
    pass


KINDS = [np.asarray, td.asarray, Foreign, lambda x: x.view(Subclass)]


def test_one_launcher_takes_every_number_in_turn():
    level = enum.IntEnum("Level", "LOW HIGH").HIGH
    values = [
        *(5, -(2**63), 2**63 - 1, 2**63, 2**64 - 1, True, False, 0.1, -0.0, 1 - 2j, level),
        *(np.int8(-3), np.uint64(2**64 - 1), np.float16(0.1), np.float32(0.1), np.float64(0.1)),
        *(np.bool_(True), np.complex64(0.1j)),
    ]
    for value in values * 2:
        expected = np.array([value])
        put[1, 1](out := np.zeros_like(expected), value)
        assert out.tobytes() == expected.tobytes(), value


@pytest.mark.parametrize("value", [2**64, -(2**63) - 1])
def test_an_integer_beyond_64_bits(value):
    for fits in (1, 2**63):
        put[1, 1](np.zeros(1), fits)
    with pytest.raises(td.LaunchError, match="argument 2 of put"):
        put[1, 1](np.zeros(1), value)


def test_tuples_and_records():
    @td.jit
    def gather(out, pair, point, record):
        number, (items, _) = pair
        out[0] = number + items[1] + point.x * point.y + record.weight

    Point = collections.namedtuple("Point", "x y")
    records = np.array([(1, 0.5), (2, 0.25)], [("id", "i2"), ("weight", "f4")])
    for n, record in enumerate(records):
        gather[1, 1](out := np.zeros(1), (n, (np.arange(2.0), None)), Point(3, n), record)
        assert out[0] == n + 1 + 3 * n + record["weight"]


def test_defaults_and_any_number_of_arguments():
    @td.jit
    def total(out, start=100, *terms):
        for term in terms:
            start += term
        out[0] = start

    for args, expected in [((), 100), ((1,), 1), ((1, 2, 3), 6), (range(300), sum(range(300)))]:
        total[1, 1](out := np.zeros(1), *args)
        assert out[0] == expected


def test_one_launcher_takes_every_layout_in_turn():
    @td.jit
    def increment(x):
        i, j = td.grid(2)
        if i < x.shape[0] and j < x.shape[1]:
            x[i, j] += 1

    cuts = [np.s_[:], np.s_[::2, ::-3], np.s_[:, :1], np.s_[:0], np.s_[2:3, 1::2]]
    for cut in cuts:
        for order in "CF":
            x = np.arange(48).reshape(6, 8).copy(order)
            expected = x.copy()
            expected[cut] += 1
            increment[1, (8, 8)](x[cut])
            assert_array_equal(x, expected)


def test_an_array_changed_in_place_between_launches():
    @td.jit
    def describe(x, out):
        out[0] = 100 * x.ndim + x.size

    x, out = np.zeros(4), np.zeros(1)
    for shape in [(4,), (2, 2), (1,), ()]:
        x.resize(shape, refcheck=False)
        describe[1, 1](x, out)
        assert out[0] == 100 * len(shape) + x.size


def test_a_misaligned_array_after_an_aligned_one():
    out = np.zeros(40)
    for offset in (0, 1):
        x = np.zeros(321, np.uint8)[offset : offset + 320].view(float)
        x[:] = np.arange(40) + offset
        copy[1, 64](x, out)
        assert_array_equal(out, x)


@pytest.mark.parametrize("kind", KINDS)
def test_arrays_of_every_library_are_written_in_place(kind, builds):
    for n in (3, 50):
        source, target = np.arange(2.0 * n)[::-2], np.zeros(n)
        copy[1, 64](kind(source), wrapped := kind(target))
        assert_array_equal(wrapped if isinstance(wrapped, td.Array) else target, source)
    assert builds() == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_only_array_is_read_but_never_written(kind, device):
    if kind is td.asarray and not device._backend.shares_host_memory:
        pytest.skip("the Array is a copy")
    frozen, other = np.arange(4.0), np.zeros(4)
    copy[1, 4](kind(frozen), kind(other))
    frozen.flags.writeable = False
    copy[1, 4](kind(frozen), kind(other))
    with pytest.raises(td.LaunchError, match=r"(?s)argument 2 of copy is read-only.*target\[i\] ="):
        copy[1, 4](kind(np.ones(4)), kind(frozen))
    assert frozen.tolist() == other.tolist() == [0, 1, 2, 3]


def by_view(x, y):
    x[1:][0] = 1


def by_atomic(x, y):
    td.atomic.add(x, 0, 1)


def by_helper(x, y):
    by_view(x, y)


def by_choice(x, y):
    (y if td.threadIdx.x else x)[0] = 1


def by_tuple(x, y):
    (x, y)[td.threadIdx.x][0] = 1


def by_loop(x, y):
    for _ in range(2):
        y[0] = 1
        x, y = y, x


@pytest.mark.parametrize("function", [by_view, by_atomic, by_helper, by_choice, by_tuple, by_loop])
def test_no_route_writes_a_read_only_array(function):
    frozen = np.frombuffer(bytes(16))
    with pytest.raises(td.LaunchError, match="argument 1 .* is read-only"):
        td.jit(function)[1, 2](frozen, np.zeros(2))
    assert not frozen.any()


FROZEN = np.broadcast_to(0.0, 4)


def test_a_read_only_capture_is_named():
    @td.jit
    def spoil():
        FROZEN[0] = 1

    with pytest.raises(td.LaunchError, match="`FROZEN` of spoil is read-only"):
        spoil[1, 1]()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([1.0], "list"),
        ("1", "str"),
        ({}, "dict"),
        (b"1", "bytes"),
        (object(), "object"),
        (array.array("d", [1]), "array"),
        (np.array([None]), "object"),
        (np.array(["1"]), "U1"),
        (np.zeros(1, "M8[s]"), "datetime64"),
        (np.timedelta64(1, "s"), "timedelta64"),
        (np.zeros(1, np.dtype(float).newbyteorder()), "byte order"),
        (np.ma.zeros(1), "mask"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_type(value, cause):
    copy[1, 1](np.zeros(1), np.zeros(1))
    with pytest.raises(TypeError, match=f"argument 1 of copy: .*{cause}") as caught:
        copy[1, 1](value, np.zeros(1))
    assert isinstance(caught.value, td.LaunchError)


def test_a_wrong_count():
    put[1, 1](out := np.zeros(1), 1)
    with pytest.raises(TypeError, match="missing its argument `value`"):
        put[1, 1](out)
    with pytest.raises(TypeError, match="takes 2 arguments, but 3"):
        put[1, 1](out, 1, 2)


def test_keywords_are_refused():
    with pytest.raises(td.LaunchError, match="by position, not by name: value"):
        put[1, 1](np.zeros(1), value=1)


def test_an_array_in_the_memory_of_an_absent_device():
    class OnCuda:
        __cuda_array_interface__ = {"shape": (1,), "typestr": "<f8", "data": (8, False)}  # noqa: RUF012

    with pytest.raises((td.TreadleError, BufferError), match="CUDA memory|no GPU has memory"):
        copy[1, 1](OnCuda(), np.zeros(1))
