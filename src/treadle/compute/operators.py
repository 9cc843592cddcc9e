"""Users' operators: what may be one, and how a kernel calls it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any, TypeAlias

import numpy as np

from treadle.compiler.frontend import joins, memory
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.functions import Function, Partial, py_func_of
from treadle.compiler.frontend.values import Scalar, Value, describe
from treadle.compiler.types import ScalarType
from treadle.compute.enums import OpKind
from treadle.compute.items import as_dtype, converted, each
from treadle.errors import CompileError
from treadle.lang.operations import truth

OperatorLike: TypeAlias = Callable[..., Any] | OpKind | str | int
_HOME = os.path.dirname(__file__) + os.sep


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return a // b + (a % b != 0 and (a < 0) != (b < 0))
    return a / b


def _remainder(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return a - _divide(a, b) * b if b else b
    return np.fmod(a, b)


def are_equal(a: Any, b: Any) -> Any:
    return all(each(are_equal, a, b)) if isinstance(a, tuple) else a == b


FUNCTIONS: dict[OpKind, Callable[..., Any]] = {
    OpKind.PLUS: lambda a, b: a + b,
    OpKind.MINUS: lambda a, b: a - b,
    OpKind.MULTIPLIES: lambda a, b: a * b,
    OpKind.DIVIDES: _divide,
    OpKind.MODULUS: _remainder,
    OpKind.EQUAL_TO: are_equal,
    OpKind.NOT_EQUAL_TO: lambda a, b: not are_equal(a, b),
    OpKind.GREATER: lambda a, b: a > b,
    OpKind.LESS: lambda a, b: a < b,
    OpKind.GREATER_EQUAL: lambda a, b: a >= b,
    OpKind.LESS_EQUAL: lambda a, b: a <= b,
    OpKind.LOGICAL_AND: lambda a, b: bool(a) & bool(b),
    OpKind.LOGICAL_OR: lambda a, b: bool(a) | bool(b),
    OpKind.LOGICAL_NOT: lambda a: not a,
    OpKind.BIT_AND: lambda a, b: a & b,
    OpKind.BIT_OR: lambda a, b: a | b,
    OpKind.BIT_XOR: lambda a, b: a ^ b,
    OpKind.BIT_NOT: lambda a: ~a,
    OpKind.IDENTITY: lambda a: a,
    OpKind.NEGATE: lambda a: -a,
    OpKind.MINIMUM: min,
    OpKind.MAXIMUM: max,
}
_KINDS = {function: kind for kind, function in FUNCTIONS.items()}


def function_of(op: object, name: str) -> Callable[..., Any]:
    """The function that an argument means."""
    if callable(op):
        if type(op.__call__) is not MethodType or isinstance(op, ScalarType) or py_func_of(op):
            return op
        return op.__call__
    if not isinstance(op, str | int):
        raise TypeError(f"{name} must be a function or an OpKind, not {op!r}")
    try:
        kind = op if type(op) is OpKind else OpKind(op)  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if kind not in FUNCTIONS:
        raise ValueError(f"{name}: OpKind.{kind.name} is a tag, not an operator")
    return FUNCTIONS[kind]


def call(op: Value, args: tuple[Value, ...], finish: Callable[[Value], Value]) -> Value:
    """Inline an operator as the start of a chain of calls, so that errors show the user's lines."""
    out = context().out
    span, out.span = out.span, None
    try:
        result = context().call(op, *args)
        out.span = span
        return finish(memory.by_value(out, result))
    except CompileError as error:
        while isinstance(op, Partial):
            op = op.callee
        if isinstance(op, Function) and (kind := _KINDS.get(op.origin)):
            message = error.message.replace(f"{op.definition.name}()", "it")
            raise CompileError(f"OpKind.{kind.name} does not fit here: {message}") from None
        if error.span or not isinstance(op, Function):
            raise
        raise CompileError(
            error.message, op.definition.span(op.definition.node), error.hint
        ) from None
    finally:
        out.span = span


@macro()
def apply(op: Any, dtype: Any, *items: Any) -> Any:
    """An operator's result, as an item of a type. With None it keeps its own."""
    return call(
        op, items, lambda value: value if dtype is None else converted(value, as_dtype(dtype))
    )


@macro()
def holds(predicate: Any, *items: Any) -> bool:
    """Whether a predicate's result is true."""

    def finish(value: Value) -> Value:
        if value is None or isinstance(value, tuple) or len(joins.leaves(value)) != 1:
            raise CompileError(f"a predicate returns a bool or a number, not {describe(value)}")
        return Scalar(truth(value))

    return call(predicate, items, finish)  # type: ignore[no-any-return]


@contextmanager
def blaming_the_user() -> Iterator[None]:
    """Take the library's own lines and frames out of a compile error."""
    try:
        yield
    except CompileError as error:
        span = None
        for step in reversed(list(error.span.chain()) if error.span else []):
            span = span if step.file.startswith(_HOME) else step._replace(caller=span)
        raise CompileError(error.message, span, error.hint).with_traceback(None) from None
