"""Spoil valid kernels at random. Each must then compile, or be refused at one of its lines."""

import argparse
import ast
import cmath
import collections
import contextlib
import enum
import inspect
import io
import linecache
import math
import operator
import pickle
import random
import runpy
import sys
import traceback
import warnings
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import NamedTuple
from unittest import mock

import llvmlite.binding as llvm
import numpy as np

import treadle as td
from benchmarks import kernels
from treadle.backends.cuda import emitter as cuda
from treadle.backends.native import emitter as native
from treadle.backends.native import target
from treadle.backends.opencl import emitter as opencl
from treadle.backends.opencl.source import Target
from treadle.compiler.frontend.functions import Options
from treadle.compiler.frontend.source import definition_of
from treadle.compiler.interruptions import compiling
from treadle.compiler.passes import specialize
from treadle.compiler.passes.copying import copied
from treadle.kernel import variants

from .generator import write_program
from .mutators import Mutator

EXAMPLES = "from_numba_cuda heat kmeans lattice_boltzmann molecular_dynamics path_tracer primes"
BLOCKS = (64, 1, 1), (32, 1, 1), (1, 1, 1), (10, 3, 2)
FILE = "<mutant>"

_RECORDS = np.zeros(3, [("x", "f4"), ("inner", [("y", "i2"), ("z", "c8", 2)])])
NAMES = {  # What mutations may refer to.
    "td": td,
    "np": np,
    "math": math,
    "cmath": cmath,
    "operator": operator,
    "Colour": enum.Enum("Colour", "RED BLUE"),
    "Level": enum.IntEnum("Level", "LOW HIGH"),
    "Pair": collections.namedtuple("Pair", "first x"),
    "SETTINGS": {"x": 1, 0: 2.5},
    "TABLE": [1, 2, 3],
    "RECORDS": _RECORDS,
    "RECORD": _RECORDS[1],
    "CELL": np.zeros((), np.uint32),
    "NOTHING": np.zeros((0, 2), bool),
    "THING": SimpleNamespace(x=1.5, y="text", z=len),
}


class Subject(NamedTuple):
    trees: bytes
    """Pickled, which is the quickest way to copy them: its helpers', and last the kernel's."""
    names: dict
    args: tuple


def subject_of(kernel, args):
    """A kernel with the functions of its own file that it calls."""
    functions, names = [kernel], dict(NAMES)
    for function in functions:
        found = inspect.getclosurevars(function)
        for name, value in (found.globals | found.nonlocals).items():
            inner = getattr(value, "py_func", value)
            names[name] = value
            is_own = isinstance(inner, FunctionType) and inner.__globals__ is kernel.__globals__
            if is_own and inner.__name__ == name and inner not in functions:
                functions.append(inner)
    trees = pickle.loads(pickle.dumps([definition_of(f).node for f in reversed(functions)]))
    for tree in trees:
        tree.decorator_list = []
    return Subject(pickle.dumps(trees), kernel.__globals__ | names, tuple(args))


def run_source(source, file, names):
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    with warnings.catch_warnings(action="ignore"):
        exec(compile(source, file, "exec"), names)
    return names


def random_subject(seed):
    statements = ast.parse(write_program(seed)).body
    end = next(n for n, s in enumerate(statements) if getattr(s, "name", "") == "kernel") + 1
    names = run_source(ast.unparse(statements[:end]), f"<program {seed}>", {})
    return subject_of(names["kernel"].py_func, [names[a.id] for a in statements[end].value.args])


def benchmark_subject(name):
    module = kernels.load(name)
    case = module.case(np.random.default_rng(0), 256)
    return subject_of(module.kernel, [*case.inputs, *case.outputs])


def example_subjects(name):
    """The script is run, to learn the arguments of its kernels."""
    path = str(Path(__file__).parents[2] / "examples" / f"{name}.py")
    with (
        mock.patch.object(variants, "translate", wraps=variants.translate) as translate,
        mock.patch.object(sys, "argv", [path]),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        runpy.run_path(path, run_name="__main__")
    requests = {call.args[0].function: call.args[0].args for call in translate.call_args_list}
    return [subject_of(*pair) for pair in requests.items() if pair[0].__code__.co_filename == path]


def every_kind(a, m, records, n, z, pair):
    """Short, so that many of its mutants can be tried, and with a variable of each kind."""
    i = td.grid(1)
    v, row, item, byte = a[i], m[i], records[i], m[0, 0]
    if i:
        v += 1
    a[i] = v + row[n] + item.x + pair[1] + z.real + byte


def plain_subject():
    matrix = np.zeros((2, 2), np.uint8)
    return subject_of(every_kind, [np.zeros(2, np.float32), matrix, _RECORDS, 1, 1j, (1, 2.5)])


def mutant(subject, rng):
    """The source of a mutant that Python accepts, and its kernel."""
    while True:
        trees = pickle.loads(subject.trees)
        for _ in range(rng.choice([1, 1, 1, 2])):
            Mutator(rng, trees).mutate()
        with contextlib.suppress(SyntaxError, ValueError, AttributeError):  # It has no spelling.
            source = ast.unparse(trees) + "\n"
            return source, run_source(source, FILE, dict(subject.names))[trees[-1].name]


@compiling
def outcome(kernel, args, rng, build_share):
    """Whether a kernel is "refused", "emitted" or "built". Any exception is a fault."""
    try:
        program = variants.translate_once(kernel, Options(rng.random() < 0.8), args, frozenset())
    except td.CompileError as error:
        assert (error.span.file, bool(error.span.text)) == (FILE, True), "it is not at a line"
        return "refused"
    program = specialize(program, rng.choice(BLOCKS), is_small=True)
    with contextlib.suppress(td.UnsupportedError):
        opencl.emit(program, Target(has_float64=rng.random() < 0.7))
    cuda.emit(copied(program))
    text = native.emit(program, target.host()).text
    if rng.random() < build_share:
        target.build(text, target.host())
        return "built"
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
    return "emitted"


def run(subjects, seeds, build_share=0.0):
    """How many mutants had each outcome. The first of each kind of fault is printed."""
    counts, kinds = collections.Counter(), set()
    for seed in seeds:
        rng = random.Random(seed)
        subject = rng.choice(subjects)
        source, kernel = mutant(subject, rng)
        try:
            counts[outcome(kernel, subject.args, rng, build_share)] += 1
        except Exception as error:
            counts["faults"] += 1
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), last.filename, last.lineno)) not in kinds:
                kinds.add(kind)
                original = ast.unparse(pickle.loads(subject.trees)).splitlines()
                changed = (line for line in source.splitlines() if line not in original)
                print(f"# seed {seed}", *changed, traceback.format_exc(limit=-3), sep="\n")
    return counts


SUBJECTS = {
    "plain": lambda: [plain_subject()],
    "random": lambda: [random_subject(seed) for seed in range(50)],
    "benchmarks": lambda: [benchmark_subject(name) for name in kernels.NAMES],
    "examples": lambda: [each for name in EXAMPLES.split() for each in example_subjects(name)],
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.mutations", description=__doc__)
    parser.add_argument("--kernels", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500, help="mutants of each group of kernels")
    parser.add_argument("--build", type=float, default=0.02, help="the share that LLVM compiles")
    options = parser.parse_args()
    faults = 0
    for name in options.kernels:
        seeds = range(options.start, options.start + options.count)
        counts = run(SUBJECTS[name](), seeds, options.build)
        print(f"# {name}:", ", ".join(f"{count} {what}" for what, count in sorted(counts.items())))
        faults += counts["faults"]
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
