"""Calls, all of which are inlined: of functions, of builtins and of types."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import advice, functions, joins, numbers, operators
from treadle.compiler.frontend.builtin import Builtin, builtin_for
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.functions import Function, Options, Partial
from treadle.compiler.frontend.inputs import check_tuple_class
from treadle.compiler.frontend.statements import Statements
from treadle.compiler.frontend.values import (
    ArrayView,
    Captured,
    Complex,
    Record,
    Scalar,
    Value,
    describe,
    refusing_types,
    settled,
)
from treadle.compiler.types import ArrayType, ScalarType, Signature, float32, promote, scalar_type
from treadle.errors import CompileError

MAX_CALL_DEPTH = 64


class Translation(Context):
    depth = 0

    def call(self, callee: Value, /, *args: Value, **keywords: Value) -> Value:
        match callee:
            case Function():
                return self.inline(callee, args, keywords)
            case Builtin():
                return self.builtin(callee, args, keywords)
            case Partial():
                return self.call(callee.callee, *callee.args, *args, **callee.keywords | keywords)
            case type() if builtin := builtin_for(callee):
                return self.builtin(builtin, args, keywords)
            case type() if issubclass(callee, np.number | np.bool_):
                with refusing_types():
                    type_ = scalar_type(callee)
                return self.call(type_, *args, **keywords)
            case np.dtype():
                return self.call(callee.type, *args, **keywords)
            case ScalarType():
                if len(args) == 2 and callee.kind == "c":
                    args = (self.call_builtin("complex_", *args),)
                if len(args) != 1 or keywords:
                    raise CompileError(f"{callee}() takes one number")
                return operators.convert(self, args[0], callee)
            case type() if hasattr(callee, "_in_kernel"):
                return callee._in_kernel(*args, **keywords)
            case type() if issubclass(callee, tuple) and hasattr(callee, "_fields"):
                return self.named_tuple(callee, args, keywords)
        obj = callee.obj if isinstance(callee, Captured) else callee
        name = getattr(obj, "__name__", None)
        if name is None or isinstance(callee, ModuleType):
            raise CompileError(f"{describe(callee)} cannot be called")
        raise advice.cannot_call(obj, name)

    def named_tuple(
        self, class_: Any, args: tuple[Value, ...], keywords: dict[str, Value]
    ) -> Record:
        generated = next(base for base in class_.__mro__ if "_fields" in vars(base))
        if class_.__new__ is not generated.__new__:
            raise CompileError(f"{class_.__name__}() has a constructor that kernels cannot run")
        check_tuple_class(class_)
        given = _bound(inspect.signature(class_), class_.__name__, args, keywords).arguments
        for name, default in class_._field_defaults.items():
            if name not in given:
                path = self.inputs.part_of_class(class_, "_field_defaults", name)
                given[name] = self.inputs.adopt(default, path)
        return Record({name: settled(given[name]) for name in class_._fields}, class_=class_)

    @contextmanager
    def entering(self, function: Function) -> Iterator[None]:
        if self.depth >= MAX_CALL_DEPTH:
            message = f"{function.definition.name}() is over {MAX_CALL_DEPTH} calls deep"
            span = self.out.span and self.out.span._replace(caller=None)
            raise CompileError(message, span, "kernels cannot recurse: write a loop")
        outer, own = (self.options, self.depth, self.out.is_fastmath), function.options
        checks = self.options.boundscheck if own.boundscheck is None else own.boundscheck
        self.options = Options(checks, own.fastmath or self.options.fastmath)
        self.out.is_fastmath = self.options.fastmath and not function.is_library
        self.depth += 1
        try:
            yield
        finally:
            self.options, self.depth, self.out.is_fastmath = outer

    def inline(
        self, function: Function, args: tuple[Value, ...], keywords: dict[str, Value]
    ) -> Value:
        variables, result_type = self.parameters(function, args, keywords)
        with self.entering(function):
            result = settled(Statements(self, function, variables).run_function())
        return operators.convert(self, result, result_type) if result_type else result

    def parameters(
        self, function: Function, args: tuple[Value, ...], keywords: dict[str, Value]
    ) -> tuple[dict[str, Value], ScalarType | None]:
        """A function's variables on entry, and the type of its result if that is declared."""
        variables = {
            name: settled(v) for name, v in functions.bind(function, args, keywords).items()
        }
        if not function.options.signatures:
            return variables, None
        names = functions.positional_names(function.definition.node.args)
        signature = _best_signature(function, [variables[name] for name in names])
        for name, type_ in zip(names, signature.arguments, strict=True):
            if isinstance(type_, ScalarType):
                variables[name] = operators.convert(self, variables[name], type_)
        return variables, signature.result

    def builtin(
        self, builtin: Builtin, args: tuple[Value, ...], keywords: dict[str, Value]
    ) -> Value:
        if (count := builtin.out_position) is not None:
            if keywords.keys() == {"out"} and len(args) == count:
                args, keywords = (*args, keywords["out"]), {}
            if len(args) == count + 1 and not keywords:
                return self.call_builtin("ufunc_into", args[-1], builtin, *args[:-1])
        if builtin.kind == "macro":
            _bound(builtin.signature, builtin.name.rstrip("_"), args, keywords)
            return builtin.function(*args, **keywords)
        if not builtin.has_arrays:
            args = tuple(operators.operand(self, arg) for arg in args)
            keywords = {name: operators.operand(self, arg) for name, arg in keywords.items()}
        if not builtin.has_floats:
            return self.inline(self.body_of(builtin), args, keywords)
        args = _bound(builtin.signature, builtin.name, args, keywords).args
        args = tuple(operators.operands(self, args, as_floats=True))
        if builtin.complex and any(isinstance(arg, Complex) for arg in args):
            return self.call(
                builtin_for(builtin.complex) or self.inputs.adopt(builtin.complex, None), *args
            )
        reals = (numbers.real(arg, f"{builtin.name}() takes real numbers") for arg in args)
        return self.float_function(builtin, numbers.as_floats(self.out, *reals))

    def body_of(self, builtin: Builtin) -> Function:
        return self.inputs.function(builtin.function, None, Options())

    def float_function(self, builtin: Builtin, args: list[Scalar]) -> Value:
        out, type_, is_weak = self.out, args[0].type, args[0].is_weak
        if builtin.name in ir.PURE and builtin.kind == "primitive":
            return Scalar(out.apply(builtin.name, *(arg.ir for arg in args)), is_weak)
        working = promote(type_, float32)
        operands = [out.convert(arg.ir, working) for arg in args]
        fast = f"fast_{builtin.name}"
        if self.options.fastmath and working is float32 and fast in self.primitives:
            result = Scalar(out.emit("call", working, *operands, attr=fast))
        elif builtin.kind == "primitive" or builtin.name in self.primitives:
            result = Scalar(out.emit("call", working, *operands, attr=builtin.name))
        else:
            result = self.inline(self.body_of(builtin), tuple(map(Scalar, operands)), {})

        def restored(value: Value) -> Value:
            if isinstance(value, Scalar) and value.type.kind == "f":
                return Scalar(out.convert(value.ir, type_), is_weak)
            return tuple(map(restored, value)) if isinstance(value, tuple) else value

        return restored(result)


def _bound(
    signature: inspect.Signature, name: str, args: tuple[Value, ...], keywords: dict[str, Value]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **keywords)
    except TypeError as error:
        raise CompileError(f"{name}(): {error}") from None


def _best_signature(function: Function, args: list[Value]) -> Signature:
    """The first of the declared signatures that needs the fewest conversions."""

    def cost(type_: ScalarType | ArrayType, arg: Value) -> int | None:
        if isinstance(type_, ArrayType):
            is_same = isinstance(arg, ArrayView) and (arg.dtype, len(arg.shape)) == type_[:2]
            return 0 if is_same else None
        arg = joins.item_like(arg)
        if not isinstance(arg, Scalar | Complex) or (
            isinstance(arg, Complex) and type_.kind != "c"
        ):
            return None
        return (arg.type is not type_) + (arg.type.kind != type_.kind)

    costs = {}
    for signature in function.options.signatures:
        if len(signature.arguments) == len(args):
            each = list(map(cost, signature.arguments, args))
            if None not in each:
                costs[signature] = sum(filter(None, each))
    if not costs:
        declared = " or ".join(map(repr, function.options.signatures))
        given = ", ".join(map(describe, args))
        raise CompileError(
            f"{function.definition.name}() is declared as {declared}, but got: {given}"
        )
    return min(costs, key=costs.__getitem__)
