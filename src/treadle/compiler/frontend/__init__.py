"""Translates a Python function, for one launch's arguments, into a program."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple, cast

from treadle.compiler import ir
from treadle.compiler.frontend import builtin
from treadle.compiler.frontend.calls import Translation
from treadle.compiler.frontend.functions import Options, positional_names
from treadle.compiler.frontend.inputs import KERNEL, Inputs, Probe, RecordWritten
from treadle.compiler.frontend.statements import Statements
from treadle.compiler.frontend.values import Captured, Inlined, Path, describe
from treadle.compiler.types import ArrayType
from treadle.errors import ArgumentError, CompileError, Span


class Request(NamedTuple):
    function: FunctionType
    options: Options
    args: tuple[object, ...]
    primitives: frozenset[str]
    array_type_of: Callable[[object], ArrayType | None]
    is_changing: Callable[[Path, int], bool]
    """Tells whether a captured integer has been seen with another value."""


class Translated(NamedTuple):
    program: ir.Program
    probes: list[Probe]
    writes: dict[Path, Span | None]
    """The arrays that the kernel may write, and where it first does."""


def translate(request: Request) -> Translated:
    written_records: set[Path] = set()
    try:
        while True:
            try:
                return _translate_either_way(request, written_records)
            except RecordWritten as written:
                written_records.add(written.path)
    except RecursionError:  # Python's own parser gave up, or tuples nest without end.
        code = request.function.__code__
        span = Span(code.co_filename, code.co_name, code.co_firstlineno)
        raise CompileError(f"{code.co_name} is nested too deeply to compile", span) from None


def _translate_either_way(request: Request, written_records: set[Path]) -> Translated:
    # Captured integers are taken for run-time values, so that types and results are the same
    # whether or not they later change. Only a kernel that cannot be typed so may depend on them.
    inputs = Inputs(request.array_type_of, written_records)
    try:
        return _translate(request, inputs, prunes_on_captures=False)
    except CompileError:
        if not inputs.integers:
            raise
    inputs = Inputs(request.array_type_of, written_records)
    return _translate(request, inputs, prunes_on_captures=True)


def _translate(request: Request, inputs: Inputs, prunes_on_captures: bool) -> Translated:
    context = Translation(inputs, request.primitives, prunes_on_captures)
    function = inputs.function(cast(FunctionType, request.function), KERNEL, request.options)
    name = function.definition.name
    context.root.span = function.definition.span(function.definition.node)
    names = positional_names(function.definition.node.args)
    for position in range(len(request.args)):
        is_named = position < len(names)
        inputs.names["argument", position] = names[position] if is_named else f"arg{position}"
    builtin.compiling.append(context)
    try:
        try:
            args = tuple(_argument(inputs, arg, n, name) for n, arg in enumerate(request.args))
            variables, _ = context.parameters(function, args, {})
        except CompileError as error:
            raise (error if error.span else ArgumentError(error.message)) from None
        with context.entering(function):
            Statements(context, function, variables).run_kernel()
    finally:
        builtin.compiling.pop()
    inputs.freeze(request.is_changing)
    context.root.bodies[0][:0] = inputs.prologue.body
    program = ir.Program(name, tuple(inputs.params), context.root, arrays=tuple(inputs.arrays))
    return Translated(program, inputs.probes, inputs.writes)


def _argument(inputs: Inputs, obj: object, position: int, kernel: str) -> object:
    try:
        value = inputs.adopt(obj, (("argument", position),))
        is_opaque = isinstance(value, Captured) and not isinstance(obj, Inlined)
        if is_opaque or isinstance(obj, list | str):
            kinds = "arrays, numbers, tuples, records and functions"
            raise CompileError(f"a kernel takes {kinds}, not {describe(obj)}")
    except CompileError as error:
        if error.span:
            raise
        raise CompileError(f"argument {position + 1} of {kernel}: {error.message}") from None
    return value
