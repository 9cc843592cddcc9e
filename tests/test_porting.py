"""The tables of docs/porting.md agree with the docstrings, with kernels and with Numba."""

import ast
import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest

import treadle as td
from tests.language.support import define, evaluate
from treadle.compiler.frontend.builtin import Register
from treadle.lang import indices

PAGE = (Path(__file__).parents[1] / "docs/porting.md").read_text(encoding="utf-8")
SCOPE = {**vars(np), "np": np, "nan": math.nan}
VALUES = {
    name: eval(code, SCOPE) for name, code in re.findall(r"`(\w)` is\s`(\w+\(.*?\))`", PAGE)
} | {"nan": np.float64("nan")}


def rows(heading):
    """The cells of the table whose heading starts so."""
    table = PAGE[PAGE.index(f"\n{heading}") :].split("\n\n")[0].strip().splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table[2:]]


INTRINSICS = {row[0].strip("`").removesuffix("(n)"): row for row in rows("| `td.` | Meaning")}
OF_NUMBA, OF_NUMBA_CUDA = (
    [[cell.strip("`") for cell in row[:3]] for row in rows(f"| Code | {peer} |")]
    for peer in ("Numba", "numba.cuda")
)


def docstring(name):
    if name != "warpsize":
        return getattr(td, name).__doc__
    # An int has no docstring of its own, so editors show the string below its assignment.
    body = ast.parse(inspect.getsource(indices)).body
    at = next(n for n, node in enumerate(body) if ast.unparse(node).startswith("warpsize ="))
    return body[at + 1].value.value


def test_every_index_is_in_the_table():
    found = {name for name in td.__all__ if isinstance(getattr(td, name), indices.Dim3 | Register)}
    assert set(INTRINSICS) == found | {"grid", "gridsize", "warpsize"}


@pytest.mark.parametrize("name", INTRINSICS)
def test_a_docstring_has_the_tables_unit_base_and_counterpart(name):
    _, _, unit, base, counterpart, _ = INTRINSICS[name]
    meaning, _, in_cpp = " ".join(docstring(name).split()).partition("CUDA C++:")
    assert re.findall(r", in (threads|blocks|clusters)\b", meaning) == [unit]
    assert ("from 0" in meaning, "has no base" in meaning) == (base == "0", base == "none")
    assert re.search("`.*`", counterpart)[0] in in_cpp


def test_the_first_thread_sees_each_base(device):
    texts = {name: f"td.{name}" for name in INTRINSICS}
    texts |= {name: f"td.{name}.x" for name in texts if hasattr(getattr(td, name), "x")}
    texts |= {name: f"td.{name}(1)" for name in ("grid", "gridsize")}
    found = evaluate(list(texts.values()))
    for name, row in INTRINSICS.items():
        expected = 0 if row[3] == "0" else 32 if name == "warpsize" else 1
        assert repr(found[texts[name]]) == repr(np.int64(expected)), name


def function_of(code):
    *statements, result = code.split("; ")
    body = "; ".join([*statements, f"return {result}"])
    return define(f"def function({', '.join(VALUES)}): {body}", cuda=td)["function"]


def shown(text):
    return repr(np.asarray(eval(text, SCOPE))[()])


def test_treadle_gives_the_results_listed(device):
    table = OF_NUMBA + OF_NUMBA_CUDA
    texts = [f"functions[{n}]({', '.join(VALUES)})" for n in range(len(table))]
    found = evaluate(texts, functions=tuple(function_of(code) for code, _, _ in table), **VALUES)
    assert {row[0]: repr(found[text]) for row, text in zip(table, texts)} == {
        code: shown(ours) for code, _, ours in table
    }
    assert all(shown(theirs) != shown(ours) for _, theirs, ours in table)


@pytest.mark.parametrize(("code", "expected"), [row[:2] for row in OF_NUMBA])
def test_numba_gives_the_results_listed(code, expected):
    function = pytest.importorskip("numba").njit(function_of(code))
    result = function(*(VALUES | {"h": 0}).values())  # Numba has no float16 on the CPU.
    dtype = np.dtype(str(function.nopython_signatures[0].return_type))
    assert repr(dtype.type(result)) == shown(expected)
