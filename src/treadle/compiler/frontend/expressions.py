"""Translates the expressions of one call of a function."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from treadle.compiler import ir
from treadle.compiler.frontend import members, numbers, operators
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.functions import Function, Options, default_nodes
from treadle.compiler.frontend.joins import UNSET, Join, Unsure, Variables
from treadle.compiler.frontend.liveness import Liveness
from treadle.compiler.frontend.source import FunctionNode
from treadle.compiler.frontend.values import Scalar, Text, Value, literal, number, settled, tuple_of
from treadle.errors import CompileError, Span

SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.MatMult: "@", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&",
    ast.BitOr: "|", ast.BitXor: "^", ast.USub: "-", ast.UAdd: "+", ast.Invert: "~",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
_USE_ARRAY = "use a tuple, or td.local.array(shape, dtype)"
_UNSUPPORTED: dict[type, tuple[str, str | None]] = {
    ast.List: ("a list", _USE_ARRAY),
    ast.ListComp: ("a list comprehension", _USE_ARRAY),
    ast.GeneratorExp: ("a generator expression", "write a for loop"),
    ast.Dict: ("a dict", _USE_ARRAY),
    ast.DictComp: ("a dict", _USE_ARRAY),
    ast.Set: ("a set", _USE_ARRAY),
    ast.SetComp: ("a set", _USE_ARRAY),
    ast.Global: ("`global`", "keep the state in an array of one item"),
    ast.Nonlocal: ("`nonlocal`", "keep the state in an array of one item"),
    ast.Import: ("`import`", "import outside the kernel"),
    ast.ImportFrom: ("`import`", "import outside the kernel"),
    ast.AsyncFunctionDef: ("`async def`", None),
    ast.ClassDef: ("`class`", None),
    ast.Delete: ("`del`", None),
    ast.TryStar: ("`try`", None),
    ast.YieldFrom: ("`yield`", None),
    ast.Starred: ("a starred expression here", None),
}
RESULT = "the result"
"""The name under which the value of an expression or a call passes a join."""
N = TypeVar("N", bound=ast.expr | ast.stmt)
T = TypeVar("T")


def unsupported(node: ast.AST) -> CompileError:
    what, hint = _UNSUPPORTED.get(type(node), (f"`{type(node).__name__.lower()}`", None))
    return CompileError(f"{what} is not supported in a kernel", hint=hint)


class Product(NamedTuple):
    """A multiplication of floats that is held back, in case it can be fused with an addition."""

    a: Scalar
    b: Scalar


class Expressions:
    def __init__(
        self, context: Context, function: Function, variables: Variables, liveness: Liveness
    ) -> None:
        self.context = context
        self.out = context.out
        self.function = function
        self.variables = variables
        self.liveness = liveness
        self.locals = liveness.locals.union(variables)
        self.caller = context.out.span
        self.closures: list[Function] = []
        self.untyped: frozenset[str] = frozenset()
        """Variables that a loop's trial pass has yet to type. It skips the paths that read them."""

    def span(self, node: ast.expr | ast.stmt) -> Span | None:
        """Library code reports the user's call of it."""
        if self.function.is_library and self.caller:
            return self.caller
        return self.function.definition.span(node, self.caller)

    def at(self, node: N, translate: Callable[[N], T]) -> T:
        """Translate a node, giving its span to the operations and errors that come of it."""
        outer, self.out.span = self.out.span, self.span(node)
        try:
            self.context.enter_node()
            return translate(node)
        except CompileError as error:
            span = error.span
            if span and (span.text or span.caller):
                raise
            # Only an error about a function's source has a span, but neither text nor caller.
            span = span._replace(caller=self.span(node)) if span else self.span(node)
            raise CompileError(error.message, span, error.hint) from None
        finally:
            self.out.span = outer
            self.context.nesting -= 1

    def value(self, node: ast.expr) -> Value:
        return self.at(node, self._value)

    def test(self, node: ast.expr) -> ir.Value:
        """An expression of which only the truth matters."""
        return self.at(node, self._truth).ir

    def _truth(self, node: ast.expr) -> Scalar:
        if isinstance(node, ast.BoolOp):
            return numbers.real(self.short_circuit(node, node.values, self._truth))
        return Scalar(operators.truth(self.context, self._value(node)))

    def lookup(self, name: str) -> Value:
        if name not in self.locals:
            return self.function.outer(name)
        if name not in self.variables:
            raise CompileError(f"`{name}` is read before it is assigned")
        value = self.variables[name]
        if isinstance(value, Unsure):
            message = f"`{name}` is read before it is assigned"
            self.context.check(value.is_set.ir, UnboundLocalError, message)
            return value.value
        if value is UNSET and name in self.untyped:
            raise Unreachable
        return number(0) if value is UNSET else value

    def _value(self, node: ast.expr) -> Value:
        context = self.context
        match node:
            case ast.Name():
                return self.lookup(node.id)
            case ast.Constant(value=constant):
                return (
                    literal(constant) if isinstance(constant, int | float | complex) else constant
                )
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self.sum(SYMBOLS[type(node.op)], self.term(node.left), self.term(node.right))
            case ast.BinOp():
                left, right = self.value(node.left), self.value(node.right)
                return operators.binary(context, SYMBOLS[type(node.op)], left, right)
            case ast.Attribute():
                return members.attribute(context, self.value(node.value), node.attr)
            case ast.Subscript():
                return members.subscript(context, self.value(node.value), self.key(node.slice))
            case ast.Call():
                return self.call(node)
            case ast.Tuple():
                return self.items(node.elts)
            case ast.Compare():
                return self.comparison(self.value(node.left), node.ops, node.comparators)
            case ast.UnaryOp(op=ast.Not()):
                return Scalar(self.out.apply("not", self.test(node.operand)))
            case ast.UnaryOp():
                return operators.unary(context, SYMBOLS[type(node.op)], self.value(node.operand))
            case ast.BoolOp():
                return self.short_circuit(node, node.values, self._value)
            case ast.IfExp():
                arms = (lambda: self.value(node.body)), (lambda: self.value(node.orelse))
                return self.choose(self.test(node.test), *arms)
            case ast.Slice():
                parts = node.lower, node.upper, node.step
                return slice(*(part and self.key(part) for part in parts))
            case ast.NamedExpr():
                value = self.variables[node.target.id] = settled(self.value(node.value))
                return value
            case ast.Lambda():
                return self.nested_function(node)
            case ast.JoinedStr():
                return Text([self.text_part(part) for part in node.values])
        raise unsupported(node)

    def key(self, node: ast.expr) -> Value:
        return operators.key(self.context, self.value(node))

    def items(self, nodes: list[ast.expr]) -> tuple[Value, ...]:
        items: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += members.unpacked(self.context, self.value(node.value))
            else:
                items.append(self.value(node))
        return tuple_of(items)

    def call(self, node: ast.Call) -> Value:
        callee, args = self.value(node.func), self.items(node.args)
        if any(keyword.arg is None for keyword in node.keywords):
            raise CompileError("** in a call is not supported in a kernel")
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        self.context.call_site = node, self.function.origin
        return self.context.call(callee, *args, **keywords)

    def text_part(self, node: ast.expr) -> str | tuple[Value, str]:
        if not isinstance(node, ast.FormattedValue):
            return str(self.value(node))
        spec = self.value(node.format_spec).parts if node.format_spec else []
        if not all(isinstance(part, str) for part in spec):
            raise CompileError("a format specification must be constant")
        value = self.value(node.value)
        if isinstance(value, str) and node.conversion in map(ord, "ra"):
            value = repr(value)
        return operators.operand(self.context, value), "".join(spec)

    def nested_function(self, node: FunctionNode) -> Function:
        defaults = {name: self.value(value) for name, value in default_nodes(node.args).items()}
        definition = self.function.definition._replace(node=node)
        origin = self.function.origin
        function = Function(origin, definition, self.lookup, defaults.__getitem__, Options())
        function.holds_operations = bool(defaults)
        self.closures.append(function)
        return function

    def term(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return self.at(node, self._product)
        return self.value(node)

    def _product(self, node: ast.BinOp) -> Value:
        a, b = self.value(node.left), self.value(node.right)
        a, b = operators.operand(self.context, a), operators.operand(self.context, b)
        if isinstance(a, Scalar) and isinstance(b, Scalar) and "f" in (a.type.kind, b.type.kind):
            return Product(a, b)
        return operators.binary(self.context, "*", a, b)

    def sum(self, symbol: str, left: Value, right: Value) -> Value:
        """An addition or subtraction, fused with its first term that is a product of its type."""

        def plain(term: Value) -> Value:
            if isinstance(term, Product):
                return numbers.binary(self.out, "*", *term)
            return operators.operand(self.context, term)

        def fuses(term: Value, other: Value) -> bool:
            if not (isinstance(term, Product) and isinstance(other, Product | Scalar)):
                return False
            everything = (*term, *other) if isinstance(other, Product) else (*term, other)
            return numbers.common_type(term)[0] is numbers.common_type(everything)[0]

        sign = 1 if symbol == "+" else -1
        left, right = (t if isinstance(t, Product) else plain(t) for t in (left, right))
        if fuses(left, right):
            return numbers.fused(self.out, left, plain(right), (1, sign))
        if fuses(right, left):
            return numbers.fused(self.out, right, plain(left), (sign, 1))
        return operators.binary(self.context, symbol, plain(left), plain(right))

    def comparison(self, left: Value, ops: list[ast.cmpop], nodes: list[ast.expr]) -> Value:
        right = self.value(nodes[0])
        result = Scalar(operators.compare(self.context, SYMBOLS[type(ops[0])], left, right))
        if len(ops) == 1:
            return result

        def rest() -> Value:
            return self.at(nodes[0], lambda _: self.comparison(right, ops[1:], nodes[1:]))

        return self.choose(result.ir, rest, lambda: result)

    def short_circuit(
        self, node: ast.BoolOp, parts: Sequence[ast.expr], evaluate: Callable[[ast.expr], Value]
    ) -> Value:
        first = self.at(parts[0], evaluate)
        if len(parts) == 1:
            return first

        def rest() -> Value:
            return self.at(node, lambda _: self.short_circuit(node, parts[1:], evaluate))

        arms = (rest, lambda: first) if isinstance(node.op, ast.And) else (lambda: first, rest)
        return self.choose(operators.truth(self.context, first), *arms)

    def choose(
        self, test: ir.Value, then: Callable[[], Value], orelse: Callable[[], Value]
    ) -> Value:
        if known := self.context.known(test):
            return then() if known.attr else orelse()
        join = Join(self.out, ir.If(test, self.out.span), self.variables)
        for body, arm in zip(join.construct.bodies, (then, orelse), strict=True):
            self.variables = dict(join.before)
            with self.out.inside(body), suppress(Unreachable):
                self.variables[RESULT] = arm()
                join.arrive(self.variables)
        if (after := join.close(self.liveness.walruses | {RESULT})) is None:
            raise Unreachable
        self.variables = join.before | after
        return self.variables.pop(RESULT)
