"""Runs the code paths of other processors, as far as this one can."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.fuzz.generator import generate
from tests.fuzz.outcome import actual_outcome, difference
from treadle.backends.native import compiler, emitter, target
from treadle.compiler.cache import clear_all_caches

HOST = target.host()
pytestmark = pytest.mark.skipif(not HOST.is_x86, reason="these are x86's feature levels")


@pytest.fixture(params=["sse2", "avx512 decisions", "gathers", "masked stores"])
def processor(request, monkeypatch):
    """SSE2 is the real thing. The others shape the LLVM text, which is then built for the host."""
    compiler.runtime.entries()
    if request.param == "sse2":
        monkeypatch.setattr(target, "host", lambda: target.Target(HOST.triple, "x86-64", "+sse2"))
    else:
        wide = "+avx512f,+avx512bw,+avx512dq," * (request.param != "masked stores")
        wide += "+avx512fp16," * (request.param == "gathers")
        other = HOST._replace(features=wide + HOST.features.replace("+sse4a", "-sse4a"))
        emit = emitter.emit
        monkeypatch.setattr(emitter, "emit", lambda program, _: emit(program, other))
        monkeypatch.setattr(compiler, "_compiler_version", lambda: request.param)
    clear_all_caches()
    with td.Device("cpu"):
        yield
    clear_all_caches()


@pytest.mark.parametrize("seed", range(100, 104))
def test_random_program(processor, seed):
    source, expected = generate(seed)
    assert difference(actual_outcome(source), expected) is None


def test_every_float16_converts_both_ways(processor):
    @td.jit
    def copy(source, target):
        i = td.grid(1)
        if i < source.size:
            target[i] = source[i]

    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float64)
        between = (wide[:-1] + wide[1:]) / 2
        doubles = np.concatenate([wide, between, between * (1 + 2**-40), [65520.0, 1e300]])
        singles = doubles.astype(np.float32)
        for source, dtype in (halves, "f4"), (singles, "f2"), (doubles, "f2"):
            result = np.empty(source.size, dtype)
            copy.forall(source.size)(source, result)
            assert_array_equal(result, source.astype(dtype))
