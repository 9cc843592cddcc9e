"""Operators that capture things, and what makes them compile again."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.calls import NAMES, Call
from tests.compute.support import Output, items_of, run_starts, selected, style, transformed
from treadle import compute as tc
from treadle.compute.compaction import CompactPlan

pytestmark = pytest.mark.usefixtures("device")
WITHOUT_OPERATORS = (
    "run_length_encode radix_sort segmented_sort top_k histogram_even histogram_range"
)
SHIFT = 10


def counting(op, calls):
    def stateful(*items):
        td.atomic.add(calls, len(calls) - 1, 1)
        return op(*items)

    return stateful


def promised_calls(call, count):
    """How often its operators run, if that is fixed."""
    if call.name == "three_way_partition":
        return 2 * count - call.outputs["d_num_selected_out"][1][0]
    if call.name == "unique_by_key":
        return count - 1
    is_once = call.name.endswith(("transform", "select", "reduce_into", "reduce"))
    return count if is_once else None


@pytest.mark.parametrize("name", [name for name in NAMES if name not in WITHOUT_OPERATORS.split()])
def test_a_new_array_of_a_new_length_compiles_nothing(name, built):
    for length, count in (2, 100), (1, 77), (300, 100):
        call, calls = Call(name, count), td.zeros(length, "i8")
        call.run(**{key: counting(op, calls) for key, op in call.operators.items()})
        call.check()
        assert calls.copy_to_host()[-1] > 0
        assert promised_calls(call, count) in (None, calls.copy_to_host()[-1])
        assert built() == 0 or length == 2


def several_tiles():
    return 2 * CompactPlan(style(), np.dtype("i4"), None, ("",), 1).tile + 37


def visiting(visits):
    def visit(i):
        td.atomic.add(visits, i, 1)
        return np.int32(i // 3 % 2)

    return visit


def test_transforms_and_predicates_see_each_item_once():
    count = several_tiles()
    x, visits = np.arange(count, dtype="i4"), td.zeros(count, "i4")
    assert_array_equal(transformed(td.to_device(x), count, visiting(visits), "i4"), x // 3 % 2)
    assert_array_equal(selected(td.to_device(x), count, visiting(visits)), x[x // 3 % 2 == 1])
    assert_array_equal(visits.copy_to_host(), np.full(count, 2))


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("inclusive_scan", "d_in"),
        ("unique_by_key", "d_in_keys"),
        ("run_length_encode", "d_in"),
        ("segmented_sort", "end_offsets_in"),
    ],
)
def test_an_iterator_with_effects_is_read_once(name, key):
    call = Call(name, several_tiles() if name == "inclusive_scan" else 1000)
    count = len(items := call.arguments[key])
    visits = td.zeros(count, "i4")

    def read(i):
        td.atomic.add(visits, i, 1)
        return items[i]

    call.run(**{key: tc.TransformIterator(tc.CountingIterator(0), read)})
    call.check()
    assert_array_equal(visits.copy_to_host(), np.ones(count))


def test_an_output_iterator_is_written_once():
    call, calls = Call("run_length_encode", 1000), td.zeros(1, "i8")
    sink = tc.TransformOutputIterator(call.arguments["d_unique_out"], counting(lambda x: x, calls))
    call.run(d_unique_out=sink)
    call.check()
    assert calls.copy_to_host()[0] == len(run_starts(call.arguments["d_in"].copy_to_host()))


def test_new_contents_and_each_closures_own_array_are_seen(built):
    def above(limit):
        return lambda x: x > limit[0]

    x, limits = td.to_device(np.arange(100, dtype="i4")), [td.zeros(1, "i4") for _ in range(2)]
    first, second = map(above, limits)
    assert len(selected(x, 100, first)) == 99
    built()
    limits[0].copy_to_device(np.array([50], "i4"))
    assert [len(selected(x, 100, cond)) for cond in (first, second, first)] == [49, 99, 49]
    assert built() == 0


def test_host_arrays_are_state_too():
    table, seen = np.arange(12).reshape(3, 4).T, np.zeros(4, bool)

    def look_up(i):
        seen[i] = True
        return table[i, table.shape[1] - 1]

    assert transformed(np.array([3, 1]), 2, look_up, "i8").tolist() == [11, 9]
    table[0] = -1
    assert transformed(np.array([0]), 1, look_up, "i8").tolist() == [-1]
    assert seen.tolist() == [True, True, False, True]


def test_an_iterator_reads_its_captures_when_it_is_used():
    scale = 2.0
    scaled = tc.TransformIterator(tc.CountingIterator(1), lambda i: i * scale)
    assert items_of(scaled, 2).tolist() == [2, 4]
    scale = 3.0
    assert items_of(scaled, 2).tolist() == [3, 6]


def test_a_global_that_is_rebound(monkeypatch):
    def shift(x):
        return x + SHIFT

    assert transformed(np.array([1, 2]), 2, shift, "i8").tolist() == [11, 12]
    monkeypatch.setitem(globals(), "SHIFT", 20)
    assert transformed(np.array([1, 2]), 2, shift, "i8").tolist() == [21, 22]


def test_two_lambdas_on_one_line():
    operators = (lambda x: 2 * x), (lambda x: -x)
    assert [transformed(np.array([3]), 1, op, "i8")[0] for op in operators * 2] == [6, -3] * 2


def test_a_thousand_closures_compile_once(built):
    def adder(amount):
        return lambda x: x + amount

    x = td.zeros(1, "i8")
    for n in range(1000):
        tc.unary_transform(d_in=x, d_out=x, op=adder(np.int64(700)), num_items=1)
        if n == 0:
            entries = td.cache_info().entries
    assert (x.copy_to_host()[0], built(), td.cache_info().entries) == (700_000, 1, entries)


def test_an_edited_helper_is_seen_by_a_new_process(device, write, python):
    script = """
        import numpy as np, helper
        from treadle.compute import unary_transform

        x = np.zeros(1, int)
        unary_transform(d_in=x, d_out=x, op=lambda v: helper.number(), num_items=1)
        print(x[0])
    """
    environment = {"TREADLE_DEVICE": device.filter_string, "PYTHONDONTWRITEBYTECODE": "1"}
    for number in "56":
        write(f"def number(): return {number}", "helper")
        assert python(script, **environment) == number


@pytest.mark.unsanitized
def test_clear_all_caches_makes_the_next_call_build(built):
    counts, squares = [], tc.TransformIterator(tc.CountingIterator(0), lambda i: i * i)
    for is_cleared in False, False, True:
        if is_cleared:
            tc.clear_all_caches()
        out = Output(3, "i8")
        tc.unary_transform(d_in=squares, d_out=out.array, op="negate", num_items=3)
        out.check([0, -1, -4])
        counts.append(built())
    assert counts == [1, 0, 1]
