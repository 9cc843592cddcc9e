"""Long and deep kernels."""

import sys
import textwrap

import numpy as np
import pytest

import treadle as td
from tests.language.support import kernel_of
from treadle.backends.native import target
from treadle.compiler.frontend import Request, translate
from treadle.compiler.frontend.functions import Options
from treadle.kernel.binder import array_type_of

pytestmark = pytest.mark.usefixtures("device")


def elif_chain(depth):
    arms = "".join(f"elif i == {k}: x = {k}\n" for k in range(depth))
    return f"if i < 0: x = 0\n{arms}else: x = -1"


NESTS = {
    "elif": (elif_chain, lambda i: i if i < 200 else -1),
    "sum": (lambda depth: "x = " + " + ".join(["i"] * depth), lambda i: 200 * i),
    "or": (
        lambda depth: "x = " + " or ".join(f"i == {k}" for k in range(depth)),
        lambda i: i < 200,
    ),
    "comparison": (lambda depth: "x = " + "i <= " * depth + "100", lambda i: i <= 100),
}


@pytest.mark.parametrize("kind", NESTS)
def test_two_hundred_levels_work(kind):
    code, expected = NESTS[kind]
    kernel_of("out", f"i = td.grid(1)\n{code(200)}\nout[i] = x")[4, 64](out := np.zeros(256))
    assert out.tolist() == list(map(expected, range(256)))


@pytest.mark.parametrize("depth", [501, 1500])
@pytest.mark.parametrize("kind", NESTS)
def test_deeper_nesting_is_refused(kind, depth):
    kernel = kernel_of("out", f"i = td.grid(1)\n{NESTS[kind][0](depth)}\nout[i] = x")
    with pytest.raises(td.CompileError, match="nests over 500 levels deep|is nested too deeply"):
        kernel[1, 1](np.zeros(1))


def calls_to_translate(lines):
    """The Python calls that a translation makes: unlike a time, it is the same on every run."""
    body = "v0 = n\n" + "".join(
        f"v{k + 1} = v{k} + 1 if a[{k}] else n * {k}\n"
        f"if v{k} > n:\n    a[v{k}] += 1\nfor j in range(n): v{k + 1} += a[j] > 0\n"
        for k in range(lines // 4)
    )
    kernel, calls = kernel_of("a", body, n=3), 0
    never = lambda path, value: False
    request = Request(kernel.py_func, Options(), (np.zeros(1),), frozenset(), array_type_of, never)

    def count(frame, event, arg):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        translate(request)
    finally:
        sys.setprofile(None)
    return calls


def test_translation_is_linear_in_the_length_of_a_kernel():
    assert calls_to_translate(2000) < 11 * calls_to_translate(200)


def test_a_long_chain_of_constants_can_size_an_array():
    body = "size = n\n" + "size += n\n" * 2000 + "out[0] = len(td.local.array(size, td.int8))"
    kernel_of("out", body, n=2)[1, 1](out := np.zeros(1))
    assert out[0] == 4002


@pytest.mark.parametrize("limit", ["_LONG_LINES", "_TANGLED_BLOCKS"])
def test_the_cpus_shortcuts_for_long_kernels_keep_results_and_checks(monkeypatch, limit):
    monkeypatch.setattr(target, limit, 0)
    body = f"""
        i = td.grid(1)
        for k in range(i % 5):
            if a[i + k] > {len(limit)}: out[i] += a[i + k]
    """
    kernel, a = kernel_of("a, out", body), np.arange(70.0)
    kernel[2, 32](a, out := np.zeros(64))
    assert out.tolist() == [sum(x for x in a[i : i + i % 5] if x > len(limit)) for i in range(64)]
    with pytest.raises(IndexError, match="index 65 is out of bounds"):
        kernel[2, 32](a[:65], out)


def test_a_constant_that_is_used_hundreds_of_times():
    steps = "x = x * 0.5 + 0.5\n" * 60
    body = f"i = td.grid(1)\nx = out[i]\n{steps}if i % 3:\n{textwrap.indent(steps, '  ')}{steps}"
    kernel_of("out", body + "out[i] = x - 0.5")[1, 40](out := np.arange(40.0))
    assert (out == 0.5).all()
