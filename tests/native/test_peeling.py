"""Loads that a loop repeats are made once, and only where nobody could tell."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compiler.programs import program_of
from treadle.backends.native.peeling import peel_loops
from treadle.compiler import ir

POINTS, COUNTS = np.zeros((8, 2), np.int64), np.zeros(8, np.int64)


def distances(points, counts, out):
    i = td.grid(1)
    if i < out.size:
        total = 0
        for j in range(counts[i]):
            if j % 5 == 4:
                continue
            total += abs(points[i, 0] - points[j, 0])
        for j in range(counts[i]):
            total += points[i, 1] * j
            if total > 300:
                break
            if total < -300:
                return
        out[i] = total


def doubles(points, counts, alias):
    i = td.grid(1)
    for _ in range(counts[i]):
        alias[i, 0] += points[i, 0]


def test_a_repeated_load_leaves_its_loop_unless_the_loop_may_change_it():
    def loads_in_last_loop(program):
        *_, loop = (s for s in ir.walk([program.root]) if isinstance(s, ir.Loop))
        return sum(value.op == "load" for value in ir.operations([loop]))

    program = program_of(distances, POINTS, COUNTS, COUNTS)
    assert (loads_in_last_loop(program), loads_in_last_loop(peel_loops(program))) == (1, 0)
    assert loads_in_last_loop(peel_loops(program_of(doubles, POINTS, COUNTS, POINTS))) == 2


def test_each_thread_may_leave_in_any_pass(device, rng, monkeypatch):
    points, counts = rng.integers(-400, 400, (70, 2)) // 9, rng.integers(0, 12, 100)
    counts[70:] = 0  # These threads have no point, and must not look for one.
    out, expected = np.full(100, 7), np.full(100, 7)
    kernel = td.jit(distances)
    kernel[2, 64](points, counts, out)
    counts[70] = 1
    with pytest.raises(IndexError, match="70"):
        kernel[2, 64](points, counts, out.copy())
    counts[70] = 0
    for i in range(100):
        monkeypatch.setattr(td, "grid", lambda _, i=i: i)
        distances(points, counts, expected)
    assert_array_equal(out, expected)


def test_a_store_through_another_name_is_seen(device):
    points, counts = td.ones((32, 2), dtype=td.int64), np.arange(32)
    td.jit(doubles)[1, 32](points, counts, points)
    assert_array_equal(points.copy_to_host()[:, 0], 2**counts)
