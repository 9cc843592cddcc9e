"""What `print`, `assert` and `raise` say: text, and numbers for the host to format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum

import numpy as np

from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.frontend import memory
from treadle.compiler.frontend.values import (
    ArrayView,
    Complex,
    Record,
    RecordRef,
    Scalar,
    Text,
    Value,
    describe,
)
from treadle.compiler.types import ScalarType
from treadle.errors import CompileError

MAX_NUMBERS = 64


def emit(
    out: Builder,
    op: str,
    exception: type[BaseException] | None,
    args: list[ir.Value],
    message: Iterable[Value],
) -> None:
    """A "print" or a "check", with the numbers of its message after its own operands."""
    pieces: list[str | tuple[int, str]] = []
    for value in message:
        for piece in _pieces(out, value, ""):
            if isinstance(piece, str):
                pieces.append(piece)
            else:
                pieces.append((len(args), piece[1]))
                args.append(piece[0])
    if len(args) > MAX_NUMBERS:
        raise CompileError(f"one message can hold at most {MAX_NUMBERS} numbers")
    out.emit(op, ir.void, *args, attr=ir.Report(exception, tuple(pieces)))


def _pieces(out: Builder, value: Value, spec: str) -> Iterator[str | tuple[ir.Value, str]]:
    match value:
        case Scalar():
            _formatted(value.type(0), spec, value)
            yield value.ir, spec
        case Complex():
            parts: list[str | tuple[Value, str]]
            parts = ["(", (value.real, spec), (value.imag, f"+{spec}"), "j)"]
            yield from _pieces(out, Text(parts), "")
        case ArrayView(shape=()):
            yield from _pieces(out, memory.load(out, value), spec)
        case Text() if not spec:
            for part in value.parts:
                yield from [part] if isinstance(part, str) else _pieces(out, *part)
        case Record() | RecordRef():
            yield from _pieces(out, tuple(memory.by_value(out, value).fields.values()), spec)
        case tuple():
            yield "("
            for position, item in enumerate(value):
                yield ", " if position else ""
                yield from _pieces(out, repr(item) if isinstance(item, str) else item, spec)
            yield ",)" if len(value) == 1 else ")"
        case str() | int() | None | Enum() | ScalarType() | np.dtype():
            yield _formatted(value, spec, value)
        case Text():
            raise CompileError("an f-string inside another cannot have a format")
        case _:
            raise CompileError(f"cannot print {describe(value)}", hint="print numbers and strings")


def _formatted(obj: object, spec: str, value: Value) -> str:
    try:
        return format(obj, spec)
    except (TypeError, ValueError) as error:
        raise CompileError(f"bad format for {describe(value)}: {error}") from None
