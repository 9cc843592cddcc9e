"""On a CPU, a large launch runs a build without the tests that its arguments settle."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compiler.programs import operations, program_of
from tests.language.support import kernel_of
from treadle.backends.opencl.foresight import Foresight, without_tests

ROWS = 1 << 12
"""Of 32 threads each, they make a large launch."""


def checks_left(body, grid, *sizes):
    kernel = kernel_of("a, n, m", f"i, t = td.grid(1), td.threadIdx.x\n{body}")
    program = program_of(kernel.py_func, np.zeros(1), 1, 1, block=(4, 1, 1))
    foresight = Foresight(program)
    for length, n, m in sizes:
        words = 0, length, 8, n, m
        outcomes = foresight.outcomes([words[place] for place in foresight.inputs], (grid, 1, 1))
        yield len(operations(without_tests(program, outcomes), "index"))


def indices_used(body, grid, n, m):
    used = {}
    for i in range(4 * grid):
        exec(f"def thread():\n {body}".replace("\n", "\n "), scope := {"a": used, "n": n, "m": m})
        scope |= {"i": i, "t": i % 4}
        scope["thread"]()
    return used.keys()


@pytest.mark.parametrize(
    "body",
    [
        "a[i + n] = 0",
        "if i < n: a[i + m] = 0",
        "if i >= n or i <= m: return\n a[i - 1] = 0",
        "if not m <= i < n: return\n a[2 * i - m] = 0",
        "if i < n: pass\n else: a[i - m] = 0",
        "for k in range(m, n, 4): a[k + t] = 0",
        "for k in range(n, m, -3): a[k - t] = 0",
        "for k in range(i, n, 8): a[k + m] = 0",
        "a[min(i * m, n)] = 0",
    ],
)
def test_a_check_is_left_out_when_every_index_is_in_bounds_and_only_then(body):
    sizes = list(itertools.product((5, 8, 9, 12), (-2, 0, 5, 8, 9), (-1, 0, 1, 3)))
    left = checks_left(body.replace("\n ", "\n"), 2, *sizes)
    for (length, n, m), count in zip(sizes, left, strict=True):
        if used := indices_used(body, 2, n, m):
            assert bool(count) == (min(used) < 0 or max(used) >= length), (length, n, m)


def test_an_index_that_wraps_around_keeps_its_check():
    assert list(checks_left("a[i * n + m] = 0", 2, (99, 3, 1), (99, 1 << 62, 1))) == [0, 1]


def test_each_launch_gets_a_build_that_suits_it(device, rng):
    @td.jit
    def shift(out, x, by):
        i = td.grid(1)
        if i < out.size:
            out[i] = x[i + by]

    size = 32 * ROWS
    x = td.to_device(host := rng.random(size + 2, np.float32))
    for length, by in (size, 2), (size - 5, 7), (size, -3), (size - 5, -3), (size, 0):
        out = td.zeros(size, td.float32)
        shift[ROWS, 32](out[:length], x, by)
        assert_array_equal(out[:length].copy_to_host(), host[np.arange(length) + by])
        assert not out.copy_to_host()[length:].any()
    shift[ROWS, 32](out, x, 3)
    with pytest.raises(IndexError, match=f"{size + 2}.*\n.*\n.*x\\[i \\+ by\\]"):
        device.sync()
