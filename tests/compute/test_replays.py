"""A call that is like earlier ones skips the checks and the planning. Nothing else may show it."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.calls import NAMES, Call, double, less
from tests.compute.support import add
from treadle import compute as tc
from treadle.compute import jobs, replays

pytestmark = pytest.mark.usefixtures("device")
SHIFT = 1


@pytest.fixture(autouse=True)
def planned(monkeypatch):
    """Whether a call has taken the usual way since it was last asked. Each such is recorded."""
    calls, count = [], jobs.Job.count
    monkeypatch.setattr(replays, "FIRST_RECORDED", 0)
    monkeypatch.setattr(replays, "RECORDING_PERIOD", 1)
    monkeypatch.setattr(jobs._latest, "job", None)
    monkeypatch.setattr(jobs.Job, "count", lambda *args: calls.append(1) or count(*args))
    yield lambda: (bool(calls), calls.clear())[0]
    jobs._latest.job = None


def transform(d_in, d_out, op=double):
    tc.unary_transform(d_in=d_in, d_out=d_out, op=op, num_items=8)


@pytest.mark.parametrize("name", NAMES)
def test_a_replay_works_on_its_own_arrays(name, planned):
    first, second = Call(name), Call(name, seed=1)
    first.run()
    assert planned()
    second.run()
    assert not planned()
    first.check()
    second.check()


@pytest.mark.parametrize("kept_bytes", [0, jobs.KEPT_BYTES])
def test_temporary_memory_is_cleared_for_each_replay(planned, monkeypatch, kept_bytes):
    monkeypatch.setattr(jobs, "KEPT_BYTES", kept_bytes)
    for seed in range(3):
        (call := Call("histogram_even", 70_001, seed)).run()
        assert planned() == (seed == 0)
        call.check()


def test_captures_are_read_at_each_replay(planned, monkeypatch):
    def shifting(table, scale):
        return lambda i: table[i] * scale + SHIFT

    x, out = np.arange(8), np.zeros(8, "f4")
    for n, shift in enumerate((1, 1, 2, 3, 4)):
        monkeypatch.setitem(globals(), "SHIFT", shift)
        transform(x, out, shifting(table := np.arange(8 + n, dtype="f4") + n, n + 0.5))
        assert planned() == (n in (0, 2))
        assert_array_equal(out, table[:8] * (n + 0.5) + shift)


def test_a_comparator_that_only_guides_the_plan_is_heeded(planned):
    x, out = np.arange(600, dtype="i4") * 7 % 600, np.zeros(600, "i4")
    for n, (op, step) in enumerate([(less, 1), (less, 1), (lambda a, b: a > b, -1)]):
        tc.merge_sort(d_in_keys=x, d_out_keys=out, num_items=600, op=op)
        assert planned() == (n != 1)
        assert_array_equal(out, np.arange(600)[::step])


@pytest.mark.parametrize("kind", [float, np.float32, lambda x: np.full(1, x, "f4")])
def test_host_values_are_read_at_each_call(kind):
    x, out = np.full(8, -0.0, "f4"), np.zeros(1, "f4")
    for init in 0.0, 0.0, -0.0, 2.0:
        tc.reduce_into(d_in=x, d_out=out, num_items=8, op=add, h_init=kind(init))
        assert out.tobytes() == np.float32(init).tobytes()


def test_an_output_may_be_the_next_initial_value():
    x, out = np.ones(8, "f4"), np.zeros(1, "f4")
    for _ in range(3):
        tc.reduce_into(d_in=x, d_out=out, num_items=8, op=add, h_init=out)
    assert out[0] == 24


@pytest.mark.parametrize("place", [np.array, td.to_device])
def test_other_layouts_and_bad_input_are_noticed(place):
    x, out = place(np.arange(16, dtype="i4")), place(np.zeros(8, "i4"))
    transform(out, out)
    for source in x[:8], x[8:], x[::2], x[:8].view("u4"):
        transform(source, out)
        assert out.tolist() == [2 * item for item in source.tolist()]
    transform(x[:8], out)
    with pytest.raises(ValueError, match="d_out overlaps d_in"):
        transform(x[:8], x[4:12])
    with pytest.raises(ValueError, match="d_out has 7 items"):
        transform(x[:8], out[:7])
    with pytest.raises(TypeError, match="unexpected keyword argument 'extra'"):
        tc.unary_transform(d_in=x[:8], d_out=out, op=double, num_items=8, extra=1)
    with pytest.raises(TypeError, match=r"unary_transform\(\) takes 0 positional"):
        tc.unary_transform(x, out)


def test_an_output_that_became_read_only_is_refused():
    transform(x := np.arange(8), out := np.zeros(8, int))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="d_out is read-only"):
        transform(x, out)


@pytest.mark.parametrize("shape", [8, (2, 4)])
@pytest.mark.parametrize("place", [np.array, td.to_device])
def test_no_array_is_kept_alive(place, shape):
    def looking_up(table):
        return lambda i: table[i]

    arrays = [place(np.zeros(each, "i4")) for each in (shape, shape, 1)]
    transform(*arrays[:2], looking_up(arrays[2]))
    td.synchronize()
    owners = [weakref.ref(getattr(array, "_view", array)) for array in arrays]
    del arrays
    gc.collect()
    assert not any(owner() is not None for owner in owners)


def test_the_profiler_sees_replays(planned):
    transform(x := td.zeros(8, "i4"), x)
    with td.profile() as profile:
        transform(x, x)
        planned()
        transform(x, x)
        assert not planned()
    assert "compute.unary_transform" in str(profile)
