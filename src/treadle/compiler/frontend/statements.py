"""Translates the statements of one call of a function.

Each method returns whether control can reach the statement after its own.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.cache import Cache
from treadle.compiler.frontend import joins, members, memory, operators
from treadle.compiler.frontend.builtin import Builtin
from treadle.compiler.frontend.context import Context, Unreachable
from treadle.compiler.frontend.expressions import RESULT, SYMBOLS, Expressions, unsupported
from treadle.compiler.frontend.functions import Function, Partial
from treadle.compiler.frontend.joins import UNSET, Join, Variables
from treadle.compiler.frontend.liveness import Liveness, assigned
from treadle.compiler.frontend.source import FunctionNode
from treadle.compiler.frontend.values import (
    ArrayView,
    Range,
    Record,
    RecordRef,
    Scalar,
    Value,
    index,
    settled,
)
from treadle.compiler.types import int64
from treadle.errors import CompileError

_liveness: Cache[FunctionNode, Liveness] = Cache("liveness", 256)


class _Exits(NamedTuple):
    at_break: Join
    at_continue: Join


class Statements(Expressions):
    def __init__(self, context: Context, function: Function, variables: Variables) -> None:
        definition = function.definition
        if (liveness := _liveness.get(definition.node)) is None:
            _liveness.put(definition.node, liveness := Liveness(definition.body))
        super().__init__(context, function, variables, liveness)
        self.returns: Join | None = None
        self.exits: list[_Exits] = []
        for node in liveness.refused:
            self.at(node, _refuse)

    def run_kernel(self) -> None:
        if self.block(self.function.definition.body):
            self.out.body.append(ir.Leave(self.context.root))

    def run_function(self) -> Value:
        returns = self.returns = Join(self.out, ir.Scope(self.caller), {})
        with self.out.inside(returns.construct.bodies[0]):
            if self.block(self.function.definition.body):
                returns.arrive({RESULT: None})
        for closure in self.closures:
            closure.holds_operations = True
        if (after := returns.close(frozenset({RESULT}))) is None:
            raise Unreachable
        return after[RESULT]

    def block(self, body: list[ast.stmt]) -> bool:
        with suppress(Unreachable):
            for node in body:
                if not self.at(node, self.statement):
                    break
            else:
                return True
        return False

    def statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AnnAssign():
                if node.value:
                    self.assign(node.target, self.value(node.value))
            case ast.AugAssign():
                self.update(node)
            case ast.Expr(ast.Name() | ast.Attribute() as name):
                if isinstance(self.value(name), Function | Builtin | Partial):  # As a lost barrier.
                    text = ast.unparse(name)
                    raise CompileError(f"`{text}` is named but not called", hint=f"write {text}()")
            case ast.Expr():
                self.value(node.value)
            case ast.If():
                return self.branch(node)
            case ast.While():
                return self.while_loop(node)
            case ast.For():
                return self.for_loop(node)
            case ast.Return():
                self.leave_function(node.value and self.value(node.value))
                return False
            case ast.Break() | ast.Continue():
                self.exits[-1][isinstance(node, ast.Continue)].arrive(self.variables)
                return False
            case ast.Assert():
                self.assertion(node)
            case ast.Raise():
                self.failure(node)
                return False
            case ast.FunctionDef() if not node.decorator_list:
                self.variables[node.name] = self.nested_function(node)
            case ast.FunctionDef():
                raise CompileError("a function inside a kernel cannot have decorators")
            case ast.Pass():
                pass
            case _:
                raise unsupported(node)
        return True

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = settled(value)
        elif isinstance(target, ast.Tuple | ast.List):
            self.unpack(target.elts, value)
        else:
            self.at(target, lambda _: memory.store(self.context, self.place(target), value))

    def unpack(self, targets: list[ast.expr], value: Value) -> None:
        star = next(
            (n for n, target in enumerate(targets) if isinstance(target, ast.Starred)), None
        )
        if star is not None:
            items = members.unpacked(self.context, value)
            end = max(star, len(items) - len(targets) + star + 1)
            value = (*items[:star], items[star:end], *items[end:])
        items = members.unpacked(self.context, value, len(targets))
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def place(self, target: ast.expr) -> ArrayView:
        if isinstance(target, ast.Attribute):
            return members.place(self.context, self.value(target.value), target.attr)
        if isinstance(target, ast.Subscript):
            return members.place(self.context, self.value(target.value), self.key(target.slice))
        raise unsupported(target)

    def update(self, node: ast.AugAssign) -> None:
        def updated(old: Value) -> Value:
            symbol = SYMBOLS[type(node.op)]
            if symbol in ("+", "-"):
                return self.sum(symbol, old, self.term(node.value))
            return operators.binary(self.context, symbol, old, self.value(node.value))

        if isinstance(node.target, ast.Name):
            name = node.target.id
            if isinstance(old := self.lookup(name), ArrayView) and not old.shape:
                hint = f"update the array through {name}[()], or assign to the variable with ="
                raise CompileError(f"`{name}` is a 0-D array, so this is ambiguous", hint=hint)
            self.assign(node.target, updated(old))
        else:
            place = self.at(node.target, self.place)
            memory.store(self.context, place, updated(memory.load(self.out, place)))

    def leave_function(self, value: Value) -> None:
        if self.returns:
            self.returns.arrive({RESULT: value})
        elif value is None or isinstance(self.function.definition.node, ast.Lambda):
            self.out.body.append(ir.Leave(self.context.root))
        else:
            hint = "write the result to an array, or call this function from a kernel"
            raise CompileError("a kernel cannot return a value", hint=hint)

    def assertion(self, node: ast.Assert) -> None:
        test = self.test(node.test)
        if node.msg is None or isinstance(node.msg, ast.Constant):
            message = self.value(node.msg) if node.msg else "assertion failed"
            self.context.check(test, AssertionError, message)
        else:  # The message is evaluated only on failure.
            variables = dict(self.variables)
            with self.out.when(self.out.apply("not", test)), suppress(Unreachable):
                self.context.check(ir.FALSE, AssertionError, self.value(node.msg))
            self.variables = variables

    def failure(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        exception = node.exc and self.value(call.func if call else node.exc)
        if not (isinstance(exception, type) and issubclass(exception, BaseException)):
            raise CompileError("`raise` needs an exception class, or a call of one")
        message = [part for arg in self.items(call.args if call else []) for part in (", ", arg)]
        for keyword in call.keywords if call else ():
            message += ", ", f"{keyword.arg}=", self.value(keyword.value)
        if self.function.is_library and exception is TypeError:
            raise CompileError("".join(message[1:]))  # Library code refuses types this way.
        self.context.check(ir.FALSE, exception, *message[1:])
        self.out.body.append(ir.Leave(self.context.root))

    def resume(self, join: Join, live: frozenset[str]) -> bool:
        variables = join.close(live)
        self.variables = variables or {}
        return variables is not None

    def skip(self, nodes: Iterable[ast.AST]) -> None:
        """Code that is known not to run leaves its variables unset, as it would at run time."""
        for name in assigned(nodes):
            self.variables.setdefault(name, UNSET)

    def branch(self, node: ast.If) -> bool:
        test = self.test(node.test)
        if known := self.context.known(test):
            taken, dropped = (node.body, node.orelse) if known.attr else (node.orelse, node.body)
            self.skip(dropped)
            return self.block(taken)
        join = Join(self.out, ir.If(test, self.out.span), self.variables)
        for body, arm in zip(join.construct.bodies, (node.body, node.orelse), strict=True):
            self.variables = dict(join.before)
            with self.out.inside(body):
                if self.block(arm):
                    join.arrive(self.variables)
        return self.resume(join, self.liveness.after[node])

    def iteration(self, node: ast.While | ast.For, at_break: Join) -> bool:
        """One pass through a loop's body."""
        at_continue = Join(self.out, ir.Scope(self.out.span), self.variables)
        self.variables = dict(self.variables)
        self.exits.append(_Exits(at_break, at_continue))
        with self.out.inside(at_continue.construct.bodies[0]):
            if self.block(node.body):
                at_continue.arrive(self.variables)
        self.exits.pop()
        return self.resume(at_continue, self.liveness.at_top[node])

    def exit_unless(self, test: ir.Value, node: ast.While | ast.For, at_break: Join) -> None:
        """The ordinary end of a loop, through its `else`."""
        if test.is_constant and test.attr:
            return
        branch, variables = ir.If(test, self.out.span), self.variables
        self.out.body.append(branch)
        branch.bodies[0].append(ir.Leave(branch))
        self.variables = dict(variables)
        with self.out.inside(branch.bodies[1]):
            if self.block(node.orelse):
                at_break.arrive(self.variables)
        self.variables = variables

    def while_loop(self, node: ast.While) -> bool:
        def one_pass(_: tuple[ir.Value, ...], at_break: Join) -> list[ir.Value] | None:
            self.exit_unless(self.test(node.test), node, at_break)
            return [] if self.iteration(node, at_break) else None

        return self.loop(node, [], None, one_pass)

    def for_loop(self, node: ast.For) -> bool:
        out, items = self.out, self.value(node.iter)
        if isinstance(items, tuple | Record | RecordRef):
            return self.unrolled(node, memory.items_of(out, items))
        item: Callable[[ir.Value], Value] = Scalar
        if not isinstance(items, Range):
            walk = self.at(node.iter, lambda _: members.walk_of(self.context, items))
            items, item = Range(ir.ZERO, walk.length, ir.ONE), walk.item
        step, stop = items.step, items.stop
        is_forward = out.apply("lt", ir.ZERO, step)

        def one_pass(counters: tuple[ir.Value, ...], at_break: Join) -> list[ir.Value] | None:
            (counter,) = counters
            sides = out.apply("lt", counter, stop), out.apply("lt", stop, counter)
            self.exit_unless(out.apply("select", is_forward, *sides), node, at_break)
            self.assign(node.target, item(counter))
            if not self.iteration(node, at_break):
                return None
            if not (step.is_constant and abs(step.attr) == 1):  # The counter must never wrap.
                top, bottom = (out.apply("sub", index(end), step) for end in (int64.max, int64.min))
                sides = out.apply("le", counter, top), out.apply("le", bottom, counter)
                self.exit_unless(out.apply("select", is_forward, *sides), node, at_break)
            return [out.apply("add", counter, step)]

        return self.loop(node, [items.start], step, one_pass)

    def unrolled(self, node: ast.For, items: tuple[Value, ...]) -> bool:
        at_break = Join(self.out, ir.Scope(self.out.span), self.variables)
        self.variables = dict(self.variables)
        self.skip([] if items else [node])
        with self.out.inside(at_break.construct.bodies[0]), suppress(Unreachable):
            for item in items:
                self.assign(node.target, item)
                if not self.iteration(node, at_break):
                    break
            else:
                if self.block(node.orelse):
                    at_break.arrive(self.variables)
        return self.resume(at_break, self.liveness.after[node])

    def loop(
        self,
        node: ast.While | ast.For,
        counters: list[ir.Value],
        step: ir.Value | None,
        one_pass: Callable[[tuple[ir.Value, ...], Join], list[ir.Value] | None],
    ) -> bool:
        """Translate a loop again and again, until the types that it carries have settled."""
        out, before = self.out, self.variables
        names = sorted(assigned([node]) & self.liveness.at_top[node])
        carried = _widened({name: before.get(name, UNSET) for name in names}, before)
        outer = [join for join in (self.returns, *(self.exits[-1] if self.exits else ())) if join]
        arrived, untyped = [len(join.arrivals) for join in outer], self.untyped
        self.untyped |= {name for name in names if carried[name] is UNSET}
        while True:
            loop, advanced = ir.Loop(counters, out.span), None
            at_break = Join(out, loop, before)
            self.variables = before | carried
            with out.inside(loop.bodies[0]), suppress(Unreachable):
                advanced = one_pass(loop.params, at_break)
            wider = carried if advanced is None else _widened(carried, self.variables)
            is_same = all(joins.type_key(wider[n]) == joins.type_key(carried[n]) for n in names)
            if is_same and self.untyped == untyped:
                break
            carried, self.untyped = wider, untyped
            for join, count in zip(outer, arrived, strict=True):
                del join.arrivals[count:]
        if advanced is not None:
            with out.inside(loop.bodies[0]):
                advanced += joins.conformed(out, self.variables, carried)
                out.body.append(ir.Repeat(loop, advanced))
        loop.args += tuple(joins.conformed(out, before, carried))
        loop.params += tuple(joins.leaves(tuple(carried.values())))
        loop.step = step
        return self.resume(at_break, self.liveness.after[node])


def _refuse(node: ast.AST) -> None:
    raise unsupported(node)


def _widened(carried: Variables, variables: Variables) -> Variables:
    """New phis for a loop's variables, which can also hold what they hold at the end of a pass."""
    return {
        name: joins.merged([value, variables.get(name, UNSET)], joins.role_of(name))
        for name, value in carried.items()
    }
