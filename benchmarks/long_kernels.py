"""How the time to compile a kernel grows with its length, for several kinds of statement."""

import itertools
import linecache
import os
import tempfile
import textwrap
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np

import treadle as td
from benchmarks.report import at_most, print_table, times
from treadle.backends.cuda import emitter as cuda
from treadle.backends.opencl import emitter as opencl
from treadle.backends.opencl.source import Target
from treadle.compiler.frontend.functions import Options
from treadle.compiler.interruptions import compiling
from treadle.compiler.passes import specialize
from treadle.kernel.variants import translate_once

LENGTHS = 250, 2000
THREADS = 64
ALLOWANCE = 2  # how much more a line may cost in the longest kernel than in the shortest

OPENING = """
def step(x, c):
    return x * 0.5 + c if x < c else x - c

def kernel(a, out):
    i = td.grid(1)
    tile = td.shared.array(64, td.float64)
    x = y = a[i]
    if i < 0:
        x = 0.0
"""
PIECES = {  # Each is repeated, with k counting up.
    "arithmetic": "x = x * 0.5 + y\ny = (y - x) * 0.25 + {k}",
    "checked accesses": "x += a[i + {k}]\nout[i] = x",
    "guarded updates": "if x > a[{k}]:\n    out[i] += {k}",
    "elif chain": "elif i % 401 == {k}:\n    x += {k}\n    y *= x\n    x -= y\n    out[i] = x",
    "small loops": "for j in range(a.size // 1000):\n    x = x * 0.5 + a[j + {k}]",
    "barriers": "tile[i] = x + {k}\ntd.syncthreads()\nx = tile[i] * 0.5",
    "calls": "x = step(x, y + {k})",
}
_numbers = itertools.count()


def define(piece, lines, module):
    """A function of about so many lines, in which `td` is the module."""
    body = "".join(f"{piece}\n".format(k=k) for k in range(lines // (piece.count("\n") + 1)))
    source = OPENING + textwrap.indent(f"{body}out[i] += x + y\n", "    ")
    file, names = f"<long kernel {next(_numbers)}>", {"td": module}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
    return names["kernel"]


def expected(piece, lines, a):
    """Python runs the threads in turn, since none reads what another wrote."""
    threads, out = iter(range(THREADS)), np.zeros(THREADS)
    plain = SimpleNamespace(grid=lambda _: next(threads), float64=float, syncthreads=lambda: None)
    plain.shared = SimpleNamespace(array=np.zeros)
    function = define(piece, lines, plain)
    for _ in range(THREADS):
        function(a, out)
    return out


@compiling
def seconds_to_c(function, args):
    """From Python to CUDA C++, and to OpenCL C. Their own compilers are left out."""
    start = time.process_time()
    program = translate_once(function, Options(), args, frozenset())
    program = specialize(program, (THREADS, 1, 1), is_small=True)
    shared = time.process_time() - start
    to_opencl = busy(lambda: opencl.emit(program, Target(has_float64=True)))
    return shared + busy(lambda: cuda.emit(program)), shared + to_opencl


def busy(run):
    """The processor's time, which suffers less than the clock's from a machine's other work."""
    start = time.process_time()
    run()
    return time.process_time() - start


def measure(piece, lines):
    """The seconds to the first result on the CPU, and to each kind of C."""
    a, out = np.random.default_rng(0).random(3000), np.zeros(THREADS)
    native = busy(lambda: td.jit(define(piece, lines, td))[1, THREADS](a, out))
    np.testing.assert_allclose(out, expected(piece, lines, a), rtol=1e-9)
    return native, *seconds_to_c(define(piece, lines, td), (a, out))


def run():
    rows, growths = [], {"native": [], "CUDA C++": [], "OpenCL C": []}
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ):
        os.environ["TREADLE_CACHE_DIR"] = cache
        measure(PIECES["barriers"], 3)  # Loads the compiler.
        for name, piece in PIECES.items():
            columns = zip(*(measure(piece, lines) for lines in LENGTHS), strict=True)
            for (code, found), seconds in zip(growths.items(), columns, strict=True):
                found.append(seconds[-1] / seconds[0])
                rows.append((f"{name}, {code}", *(f"{s:.2f}" for s in seconds), times(found[-1])))
    headings = ["kernel", *(f"{lines:,} lines" for lines in LENGTHS), "growth"]
    print_table("Compiling long kernels: seconds", headings, rows)
    factor = LENGTHS[-1] // LENGTHS[0]
    return [
        at_most(f"{factor} times the lines, {code}, worst", ALLOWANCE * factor, max(found))
        for code, found in growths.items()
    ]
