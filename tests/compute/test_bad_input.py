"""Each error names its argument, and nothing is written out of bounds."""

import inspect
import re

import numpy as np
import pytest

import treadle as td
from tests.compute.calls import NAMES, Call
from tests.compute.support import Outer, Output, Span, is_cpu, items_of
from treadle import compute as tc

pytestmark = pytest.mark.usefixtures("device")
PACKING = "select", "three_way_partition", "unique_by_key"


def refuses(call, error, message, **changes):
    """At once, and before anything is written."""
    with pytest.raises(error, match=message):
        call.run(**changes)
    call.check_nothing_is_written()


def fails(call, error, message, **changes):
    """On the device. Gives the error's text."""
    with pytest.raises(error, match=message) as caught:
        call.run(**changes)
        td.synchronize()
    for output, _ in call.outputs.values():
        output.written()
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])


def inputs_of(call):
    arrays = {key: value for key, value in call.arguments.items() if isinstance(value, td.Array)}
    return {key: array for key, array in arrays.items() if key not in call.outputs}


@pytest.mark.parametrize("name", NAMES)
def test_arguments_of_the_wrong_kind(name):
    call = Call(name)
    for key, value in call.arguments.items():
        for wrong in object(), [1, 2], "junk", np.array(["text"] * 100):
            if value is not None:
                refuses(call, (TypeError, ValueError), f"(?i){key}", **{key: wrong})
    refuses(call, TypeError, "stream", stream=5)
    refuses(call, TypeError, "stream", stream="junk")
    with pytest.raises(TypeError, match="positional"):
        call.function(*call.arguments.values())


@pytest.mark.parametrize("name", NAMES)
def test_bad_counts(name):
    call = Call(name)
    for key in (key for key, value in call.arguments.items() if key.startswith("num_")):
        refuses(call, ValueError, key, **{key: -1})
        refuses(call, ValueError, key, **{key: 2**64})
        refuses(call, TypeError, key, **{key: 2.0})
        refuses(call, ValueError, r"has \d+ items", **{key: 101})


@pytest.mark.parametrize("name", NAMES)
def test_arrays_that_are_too_short(name):
    call = Call(name)
    for key, array in inputs_of(call).items():
        if (name, key) != ("segmented_reduce", "d_in"):
            refuses(call, ValueError, key, **{key: array[:-1]})
    for key, (_, expected) in call.outputs.items():
        call, room = Call(name), len(expected) - 1
        fails(call, ValueError, f"{key} has {room} items", **{key: call.arguments[key][:room]})
        assert call.outputs[key][0].written()[room] == call.outputs[key][0].poison[0]


@pytest.mark.parametrize("name", NAMES)
def test_outputs_that_cannot_be_written(name):
    call = Call(name)
    for key in call.outputs:
        frozen = np.broadcast_to(call.arguments[key].copy_to_host(), call.arguments[key].shape)
        refuses(call, ValueError, f"{key} is read-only", **{key: frozen})
        refuses(call, (TypeError, ValueError), key, **{key: tc.CountingIterator(0)})
    for key in inputs_of(call):
        refuses(call, (TypeError, ValueError), key, **{key: tc.DiscardIterator()})


@pytest.mark.parametrize("name", [name for name in NAMES if "transform" not in name])
def test_outputs_of_another_struct(name):
    call = Call(name)
    for key in call.outputs:
        refuses(call, (TypeError, ValueError), key, **{key: td.zeros(100, Span.dtype)})


def test_mismatched_types():
    spans, others = td.zeros(100, Span.dtype), td.zeros(100, "i4, i4")
    call = Call("reduce_into")
    refuses(call, TypeError, "d_in.*h_init", d_in=spans)
    refuses(call, TypeError, "d_in.*h_init", d_in=spans, d_out=spans, h_init=Outer(0, (0, 0), 0))
    refuses(call, TypeError, "d_out", d_in=spans, d_out=others, h_init=None)
    refuses(call, TypeError, "d_in.*h_init", d_in=td.zeros(100, "c8"))
    floats = td.zeros(2, "f4")
    refuses(Call("segmented_reduce"), TypeError, "end_offsets_in", end_offsets_in=floats)


def test_bad_initial_values():
    call = Call("reduce_into")
    refuses(call, ValueError, "h_init must be on the host", h_init=td.zeros(1, "i4"))
    refuses(call, ValueError, "h_init must hold one item", h_init=np.zeros(2))
    refuses(call, ValueError, "h_init is 4294967296", h_init=2**32)
    refuses(call, ValueError, "int64 cannot hold", h_init=2**63, d_out=td.zeros(1, "i8"))
    refuses(call, ValueError, "h_init", h_init=None, determinism="not_guaranteed")
    refuses(call, ValueError, "run_to_run", determinism="always")
    refuses(call, ValueError, "op: .* is a tag", op=tc.OpKind.STATEFUL)
    refuses(Call("segmented_reduce"), ValueError, "h_init", h_init=None)
    refuses(Call("exclusive_scan"), ValueError, "init_value", init_value=None)
    refuses(Call("exclusive_scan"), ValueError, "init_value has 0", init_value=td.zeros(0, "i4"))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "reduce_into"])
def test_an_output_that_is_shifted_over_an_input(name):
    call = Call(name)
    source, sink = next(iter(inputs_of(call))), next(iter(call.outputs))
    both = td.zeros(404, call.arguments[sink].dtype)
    refuses(call, ValueError, f"{sink} overlaps {source}", **{source: both[:400], sink: both[1:]})


def test_overlap_is_judged_by_the_items_that_are_used():
    call, x = Call("unary_transform"), td.to_device(np.arange(200, dtype="i4"))
    for source, sink in [
        (x, x[99:]),
        (x[:100], x[99::-1]),
        (x[::2], x),
        (tc.ReverseIterator(x[:100]), x),
        (tc.TransformIterator(x, "negate") + 1, x),
        (tc.PermutationIterator(x, tc.ShuffleIterator(100)), x),
        (x, tc.ZipIterator(x[1:], tc.DiscardIterator())),
    ]:
        refuses(call, ValueError, "d_out overlaps d_in", d_in=source, d_out=sink)
    call.run(d_in=x, d_out=x[100:])
    call.run(d_in=x[::2], d_out=x[1::2])
    assert x.copy_to_host()[[2, 3, 102, 103]].tolist() == [2, 4, 4, 8]


def test_outputs_that_overlap_each_other():
    call = Call("three_way_partition")
    first = call.arguments["d_first_part_out"]
    refuses(call, ValueError, "d_unselected_out overlaps d_first_part_out", d_unselected_out=first)
    refuses(call, ValueError, "d_num_selected_out overlaps", d_num_selected_out=first[50:])
    scatter = tc.PermutationIterator(td.zeros_like(first), first)
    refuses(call, ValueError, "d_unselected_out overlaps d_first", d_unselected_out=scatter)


def test_an_output_that_overlaps_itself():
    call = Call("unary_transform")
    for shape, strides in [((100,), (0,)), ((100,), (2,)), ((10, 10), (36, 4))]:
        sink = np.lib.stride_tricks.as_strided(np.zeros(100, "i4"), shape, strides)
        refuses(call, ValueError, "d_out overlaps itself", d_out=sink)
        refuses(call, ValueError, "d_out overlaps itself", d_out=tc.ZipIterator(sink))
        scatter = tc.PermutationIterator(sink, tc.ShuffleIterator(100))
        refuses(call, ValueError, "d_out overlaps itself", d_out=scatter)
    x = td.zeros(101, "i4")
    refuses(call, ValueError, "d_out overlaps itself", d_out=tc.ZipIterator(x, x[1:]))
    refuses(call, ValueError, "d_out overlaps itself", d_out=tc.PermutationIterator(x, x))


def test_iterators_know_their_length():
    call, x = Call("unary_transform"), td.zeros(100, "i4")
    for source in [
        tc.ReverseIterator(x) + 1,
        tc.ReverseIterator(x) + -1,
        tc.ReverseIterator(tc.TransformIterator(x, "negate")),
        tc.ZipIterator(x, x[1:]),
        tc.PermutationIterator(x, x[1:]),
        tc.CacheModifiedInputIterator(x[1:]),
        tc.ShuffleIterator(99),
    ]:
        refuses(call, ValueError, r"d_in has \d+ items, but 100", d_in=source)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: tc.CountingIterator("one"), TypeError, "start"),
        (lambda x: tc.CountingIterator(1j), TypeError, "start"),
        (lambda x: tc.CountingIterator(0) + 0.5, TypeError, "offset"),
        (lambda x: tc.ConstantIterator(x), ValueError, "value"),
        (lambda x: tc.ZipIterator(), ValueError, "at least one"),
        (lambda x: tc.ZipIterator(x, 3), TypeError, "argument 2"),
        (lambda x: tc.TransformIterator(x, None), TypeError, "transform_op"),
        (lambda x: tc.TransformIterator(tc.DiscardIterator(x), abs), TypeError, "underlying"),
        (lambda x: tc.PermutationIterator(x, x), TypeError, "indices"),
        (lambda x: tc.ReverseIterator([1, 2]), TypeError, "underlying"),
        (lambda x: tc.ShuffleIterator(0), ValueError, "num_items"),
        (lambda x: tc.ShuffleIterator(5, 0.5), TypeError, "seed"),
        (lambda x: tc.CacheModifiedInputIterator(x, "fast"), ValueError, "volatile"),
        (lambda x: tc.CacheModifiedInputIterator(tc.ReverseIterator(x)), TypeError, "array"),
    ],
)
def test_bad_iterators(make, error, message):
    with pytest.raises(error, match=message):
        make(td.zeros(4, "f4"))


@pytest.mark.parametrize("index", [100, -101, 2**40, -(2**63)])
def test_indices_out_of_range(index):
    call, indices = Call("unary_transform"), np.r_[np.arange(99), index]
    scatter = tc.PermutationIterator(call.arguments["d_out"], indices)
    fails(call, IndexError, rf"indices\[99\] is {index}", d_out=scatter)
    with pytest.raises(IndexError, match=rf"indices\[99\] is {index}"):
        items_of(tc.PermutationIterator(call.arguments["d_in"], indices), 100)


@pytest.mark.parametrize("key", ["start_offsets_in", "end_offsets_in"])
@pytest.mark.parametrize("offset", [-1, 101, 2**31 - 1])
def test_offsets_out_of_range(key, offset):
    offsets = td.to_device(np.array([0, offset], "i4"))
    fails(Call("segmented_reduce"), IndexError, rf"{key}\[1\] is {offset}", **{key: offsets})


def test_a_count_that_its_output_cannot_hold():
    count = Output(1, "i1")
    fails(
        Call("select", 1000), OverflowError, "does not fit in int8", d_num_selected_out=count.array
    )
    count.written(0)


def test_an_array_of_another_device():
    others = [other for other in td.get_devices() if other != td.Device()]
    if not others:
        pytest.skip("there is one device")
    with others[0]:
        foreign = td.zeros(100, "i4")
    refuses(Call("select"), ValueError, "d_in is on another device", d_in=foreign)
    refuses(Call("select"), ValueError, "d_in is on another", d_in=tc.ReverseIterator(foreign))


def assert_blames(text, function):
    """The text shows the function's last line, and none of the library's."""
    lines, first = inspect.getsourcelines(function)
    assert re.search(rf"test_bad_input\.py\D+{first + len(lines) - 1}\b", text)
    assert lines[-1].strip() in text
    assert set(re.findall(r"\w+\.py", text)) == {"test_bad_input.py"}


def makes_a_list(*items):
    return [items[0]]


@pytest.mark.parametrize("name", NAMES)
def test_a_compile_error_is_at_the_users_line(name):
    call = Call(name)
    for key in call.operators:
        assert_blames(fails(call, td.CompileError, "list", **{key: makes_a_list}), makes_a_list)


@pytest.mark.parametrize(
    ("name", "key", "op"),
    [
        ("unary_transform", "op", lambda a, b: a),
        ("unary_transform", "op", lambda a: (a, a)),
        ("unary_transform", "op", lambda a: None),
        ("reduce_into", "op", lambda a: a),
        ("inclusive_scan", "op", lambda a, b: Span(a, b)),
        ("select", "cond", lambda a: None),
        ("select", "cond", lambda a: a.field),
    ],
)
def test_an_operator_that_does_not_fit_is_pointed_at(name, key, op):
    assert_blames(fails(Call(name), td.CompileError, None, **{key: op}), op)


def test_a_named_operator_that_does_not_fit_is_named():
    fails(Call("reduce_into"), td.CompileError, "OpKind.NEGATE .*it takes 1 argument", op="negate")


def test_an_iterators_operator_is_blamed_when_it_is_made():
    with pytest.raises(td.CompileError) as caught:
        tc.TransformIterator(tc.CountingIterator(0), makes_a_list)
    assert_blames(str(caught.value), makes_a_list)


@pytest.mark.parametrize(
    "name", [*PACKING, "reduce_by_key", "reduce_into", "segmented_reduce", "inclusive_scan"]
)
def test_an_operator_that_fails_in_one_tile_of_many(name):
    count = 200_000 if is_cpu() else 30_000
    call, table = Call(name, count), td.zeros(1, "i4")
    key, op = next(iter(call.operators.items()))

    def fragile(*items):
        return op(*items) + table[int(min(items[0], items[-1]) < 0)]

    source = (
        "d_in_values" if name == "reduce_by_key" else next(k for k in call.arguments if "d_in" in k)
    )
    changes = {"d_in_keys": td.zeros(count, "i4")} if name == "reduce_by_key" else {}
    for place in 0, count // 3 + 5, count - 1:
        items = call.arguments[source].copy_to_host()
        items[place] = -(2**30)
        changes |= {key: fragile, source: td.to_device(items)}
        assert_blames(fails(call, IndexError, "index 1 is out of bounds", **changes), fragile)
    call = Call(name, count)
    call.run(**{key: fragile})
    call.check()
