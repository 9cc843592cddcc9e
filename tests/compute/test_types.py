"""`OpKind`, the other enums, and `gpu_struct`."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.support import PADDED, Inner, Outer, Span, items_of, transformed
from treadle import compute as tc
from treadle.compute.operators import function_of


def divide_like_c(a, b):
    return a / b if a.dtype.kind == "f" else np.trunc(a / b)


BINARY = {
    "plus": np.add,
    "minus": np.subtract,
    "multiplies": np.multiply,
    "divides": divide_like_c,
    "modulus": np.fmod,
    "equal_to": np.equal,
    "not_equal_to": np.not_equal,
    "greater": np.greater,
    "less": np.less,
    "greater_equal": np.greater_equal,
    "less_equal": np.less_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
}
UNARY = {
    "logical_not": np.logical_not,
    "bit_not": np.invert,
    "identity": np.positive,
    "negate": np.negative,
}


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_every_op_kind(device, dtype):
    assert {*BINARY, *UNARY, "stateless", "stateful"} == set(tc.OpKind)
    a, b = (side.ravel().astype(dtype) for side in np.meshgrid(range(-7, 8), [-3, -1, 2, 7]))
    pairs, cases = tc.ZipIterator(a, b), {}

    def on_pairs(function):
        return tc.TransformIterator(pairs, lambda pair: function(*pair))

    for kind, function in (BINARY | UNARY).items():
        if dtype == "f4" and kind.startswith("bit"):
            continue
        if kind in UNARY:
            cases[kind] = tc.TransformIterator(a, kind), function(a)
        else:
            cases[kind] = on_pairs(function_of(tc.OpKind(kind), "op")), function(a, b)
    found = items_of(tc.ZipIterator(*(iterator for iterator, _ in cases.values())), len(a))
    for field, (kind, (_, expected)) in zip(found.dtype.names, cases.items()):
        assert_array_equal(found[field], expected, kind)


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return self.factor * x


def test_an_operator_may_be_spelled_in_many_ways(device):
    for op in tc.OpKind.NEGATE, "negate", int(tc.OpKind.NEGATE), np.negative:
        assert transformed(np.array([3]), 1, op, "i8") == -3
    for op in td.jit(device=True)(lambda x: -x), Scaler(-1.0), td.int8:
        assert transformed(np.array([259]), 1, op, "i8") == (3 if op is td.int8 else -259)


@pytest.mark.parametrize(
    ("member", "number"),
    [
        (tc.SortOrder.ASCENDING, 0),
        (tc.SortOrder.DESCENDING, 1),
        (tc.Determinism.NOT_GUARANTEED, 0),
        (tc.Determinism.GPU_TO_GPU, 2),
        (tc.OpKind.PLUS, 2),
        (tc.OpKind.MAXIMUM, 23),
    ],
)
def test_enums_take_strings_and_integers(member, number):
    kind = type(member)
    assert kind(member.name.lower()) is kind(number) is kind(np.int8(number)) is member
    assert int(member) == number
    for wrong in "sideways", -1, len(kind), 0.5, None:
        with pytest.raises(ValueError, match=member.value):
            kind(wrong)


def test_a_struct_from_a_class_a_dict_or_a_dtype():
    @tc.gpu_struct
    class Pixel:
        """A colour."""

        red: np.uint8
        span: Span
        depth: td.float64

    expected = np.dtype([("red", "u1"), ("span", Span.dtype), ("depth", "f8")], align=True)
    nested = {"red": "u1", "span": {"start": np.int32, "stop": np.int32}, "depth": float}
    for struct in Pixel, tc.gpu_struct(nested), tc.gpu_struct(expected):
        assert struct.dtype == np.dtype(struct) == expected
        assert struct(1, (2, 3), 4).span.stop == 3
    assert (Pixel.__name__, Pixel.__doc__) == ("Pixel", "A colour.")
    assert tc.gpu_struct(PADDED).dtype == PADDED


def test_values_by_position_keyword_or_dict():
    value = Outer(1, Inner(True, 2.5), 3)
    assert value == Outer(half=3, small=1, inner=(True, 2.5))
    assert value == Outer({"small": 1, "inner": {"flag": True, "weight": 2.5}, "half": 3})
    assert (type(value.half), value.inner.weight) == (np.uint16, 2.5)
    assert repr(value) == "Outer(small=1, inner=Inner(flag=True, weight=2.5), half=3)"
    assert np.asarray(value).item() == value == pickle.loads(pickle.dumps(value))
    for args, keywords in ((1,), {}), ((1, 2, 3), {}), ((1,), {"start": 1}), ((1, 2), {"x": 1}):
        with pytest.raises(TypeError, match="one value for each of: start, stop"):
            Span(*args, **keywords)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"a b": "i4"}, ValueError, "'a b' is not a valid Python identifier"),
        ({1: "i4"}, ValueError, "1 is not a valid"),
        ({"dtype": "i4"}, ValueError, "'dtype' is taken"),
        ({"text": str}, TypeError, "field 'text'"),
        ({"thing": object}, TypeError, "field 'thing'"),
        ({}, TypeError, "with fields"),
        (np.dtype("i4"), TypeError, "with fields"),
    ],
)
def test_bad_structs(fields, error, message):
    with pytest.raises(error, match=message):
        tc.gpu_struct(fields)


def test_structs_work_in_plain_kernels(device):
    @td.jit
    def widen(items, by):
        items[0] = Span(items[0].start - by.start, stop=items[0].stop + by.stop)

    items = np.array([(5, 6)], Span.dtype)
    widen[1, 1](items, Span(1, 2))
    assert items.tolist() == [(4, 8)]


@pytest.mark.parametrize(("is_struct", "init"), [(False, (0, 0)), (False, None), (True, (0, 0))])
def test_each_field_accumulates_in_a_type_that_holds_the_outputs(device, is_struct, init):
    items = np.array([(200, True)] * 5, [("x", "u1"), ("y", "?")])
    columns = [td.to_device(items[name].copy()) for name in "xy"]
    totals = td.zeros(5, td.int64), td.zeros(5, td.int64)
    by_name, by_place = lambda a, b: (a.x + b.x, a.y + b.y), lambda a, b: (a[0] + b[0], a[1] + b[1])
    tc.inclusive_scan(
        d_in=td.to_device(items) if is_struct else tc.ZipIterator(*columns),
        d_out=tc.ZipIterator(*totals),
        op=by_name if is_struct else by_place,
        init_value=init,
        num_items=5,
    )
    assert [total.tolist() for total in totals] == [items[name].cumsum().tolist() for name in "xy"]


class Point(NamedTuple):
    x: int
    y: int


NARROW = np.array([(200, -100)] * 5, [("x", "u1"), ("y", "i1")])


def total(source, sink, init=None):
    tc.reduce_into(
        d_in=source, d_out=sink, op=lambda a, b: (a.x + b.x, a.y + b.y), h_init=init, num_items=5
    )


@pytest.mark.parametrize(
    ("source", "init"),
    [
        (NARROW, None),
        (NARROW, (np.int16(0), np.int16(0))),
        (tc.ZipIterator(NARROW["x"], NARROW["y"]), Point(0, 0)),
        (tc.ConstantIterator(Point(200, -100)), None),
    ],
)
def test_fields_keep_their_names_and_fit_a_wider_struct(device, source, init):
    total(source, out := np.zeros(1, [("x", "i8"), ("y", "i8")]), init)
    assert out.item() == (NARROW["x"].sum(), NARROW["y"].sum())


def test_a_discarded_field_leaves_the_others_wide(device):
    total(NARROW, tc.ZipIterator(out := np.zeros(1, np.int64), tc.DiscardIterator()))
    assert out == NARROW["x"].sum()


@pytest.mark.parametrize(
    ("sink", "init", "message"),
    [
        (np.zeros(1, [("y", "i1"), ("x", "u1")]), None, r"d_out's \(y: int8, x: uint8\)"),
        (tc.ZipIterator(np.zeros(1), *[tc.DiscardIterator()] * 2), None, r"\(float64, any, any\)"),
        (
            np.zeros(1, NARROW.dtype),
            NamedTuple("Swapped", [("y", int), ("x", int)])(0, 0),
            "h_init",
        ),
    ],
)
def test_fields_that_do_not_fit(sink, init, message):
    with pytest.raises(TypeError, match=message):
        total(NARROW, sink, init)


def test_a_hinted_load_gives_a_tuple_as_a_plain_one_does(device):
    pairs = np.array([(1, 2)], tc.ZipIterator(np.zeros(1), np.zeros(1)).dtype)
    assert transformed(tc.CacheModifiedInputIterator(pairs), 1, lambda p: sum(p + p), "i8") == 6
