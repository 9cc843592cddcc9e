"""From its third call with a layout, a function repeats the launches of the second."""

import numpy as np
import pytest

import treadle as td
from treadle.arrays import statistics

CALLS = {
    "sum": lambda xp, x: xp.sum(x),
    "sum of columns": lambda xp, x: xp.sum(x, axis=0, keepdims=True),
    "any": lambda xp, x: xp.any(x == 98),
    "running sum": lambda xp, x: xp.cumulative_sum(x, axis=-1),
    "running sum from 0": lambda xp, x: xp.cumulative_sum(x, axis=-1, include_initial=True),
    "sort": lambda xp, x: xp.sort(x.astype("f4")),
    "sort of columns": lambda xp, x: xp.sort(x.astype("f4"), axis=0),
}
LAYOUTS = [
    ((50,), lambda x: x),
    ((70_000,), lambda x: x),
    ((4, 5, 6), lambda x: x.transpose(1, 2, 0)),
    ((9, 8), lambda x: x[1:, :5]),
    ((1, 1), lambda x: x),
    ((0, 3), lambda x: x),
]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_call_has_its_own_items_and_result(device, rng, call):
    for shape, view in LAYOUTS:
        hosts = [rng.integers(-99, 99, shape) for _ in range(4)]
        results = [call(td, view(td.to_device(host))) for host in hosts]
        for host, result in zip(hosts, results, strict=True):
            np.testing.assert_array_equal(result.copy_to_host(), call(np, view(host)), strict=True)


def test_later_calls_plan_nothing_and_follow_the_current_stream(device, monkeypatch):
    x = td.arange(7)
    totals = [x.sum(0), x.sum(0)]
    monkeypatch.delattr(statistics, "fold")
    with td.use_stream(td.stream()):
        x += 1
        totals.append(total := x.sum(0))
        total += 1  # As on a scalar, this makes a new one.
        assert [int(each) for each in (*totals, total)] == [21, 21, 28, 29]
    with pytest.raises(TypeError, match="False"):
        x.sum(False)
