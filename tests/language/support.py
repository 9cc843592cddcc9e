"""Ways to check many expressions with one compilation, and to compile source text."""

import linecache
import math
import operator
import textwrap
import zlib

import numpy as np

import treadle as td

TYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()]


def define(source, **names):
    """The global names after running source text, which is kept as a notebook keeps a cell."""
    source = textwrap.dedent(source).lstrip("\n")
    file = f"<cell {zlib.crc32(source.encode())}>"  # It is in the code, and so in the cache's key.
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    names = {"td": td, "np": np, "math": math, "operator": operator, **names}
    exec(compile(source, file, "exec"), names)
    return names


def kernel_of(params, body, **names):
    """A kernel whose body starts on line 2."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return td.jit(define(f"def kernel({params}):\n{body}\n", **names)["kernel"])


def evaluate(expressions, **args):
    """The value of each expression in a kernel, as a NumPy scalar of the type that it has there."""
    kinds = np.zeros(len(expressions), np.int64)
    cells = tuple(np.zeros(len(expressions), dtype) for dtype in TYPES)

    def keep(at, value):
        for kind, cell in enumerate(cells):
            if value.dtype == cell.dtype:
                kinds[at], cell[at] = kind, value

    body = "\n".join(f"keep({at}, {text})" for at, text in enumerate(expressions))
    kernel_of(", ".join(args), body, keep=keep)[1, 1](*args.values())
    return {text: cells[kinds[at]][at] for at, text in enumerate(expressions)}


def assert_values(expected, **args):
    """Compare types and bits. A Python int stands for an int64, and a float for a float64."""
    found = {text: repr(value) for text, value in evaluate(list(expected), **args).items()}
    assert found == {text: repr(np.asarray(value)[()]) for text, value in expected.items()}


def assert_like_python(function, *columns, dtype=np.int64):
    """One thread for each row of arguments must get what the function gives in Python."""
    columns = tuple(np.asarray(column) for column in columns)
    rows = zip(*(column.tolist() for column in columns))
    expected = np.array([function(*row) for row in rows], dtype)
    found = np.zeros_like(expected)
    arguments = ", ".join(f"columns[{n}][i]" for n in range(len(columns)))
    body = f"if (i := td.grid(1)) < len(found): found[i] = function({arguments})"
    kernel_of("found, columns", body, function=function).forall(len(found))(found, columns)
    np.testing.assert_array_equal(found, expected)
