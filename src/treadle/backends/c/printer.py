"""Prints a program as one C function."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple, cast

from treadle.backends.c import memory
from treadle.backends.c.checks import gather_checks, watchful_loops
from treadle.backends.c.dialect import Dialect
from treadle.backends.c.reports import Reports
from treadle.backends.c.text import identifier
from treadle.backends.c.variables import Code
from treadle.compiler import ir
from treadle.compiler.passes.waiting import has_divergent_barrier, waiting_loops
from treadle.compiler.types import ScalarType, int32, uint32
from treadle.errors import Span

_INDICES = frozenset({"thread_idx", "block_idx", "grid_dim", "global_idx"})


class Printed(NamedTuple):
    text: str
    symbol: str
    param_types: list[ScalarType]
    """An integer may be declared as the low half of its word, and a float as a float32."""
    sites: list[ir.Value]
    """The operations that report, by the numbers that the code sends."""
    has_mailbox: bool
    """Whether the dialect's hidden parameters follow the program's."""
    fuses: bool
    """Whether the compiler may fuse products that the text does not mark against it."""


def print_program(program: ir.Program, dialect: Dialect) -> Printed:
    """The source of a specialised program, which this changes on the way."""
    return Printer(program, dialect).function()


def checks_in(body: ir.Body) -> list[ir.Value]:
    return [value for value in ir.operations(body) if value.op in ("index", "check")]


class Printer:
    def __init__(self, program: ir.Program, dialect: Dialect) -> None:
        gather_checks(program)
        self.program = program
        self.code = Code(program, dialect)
        self.operations = list(ir.operations([program.root]))
        self.ops = {value.op for value in self.operations}
        self.checks = checks_in([program.root])
        self.reports = Reports(self.code, self.checks)
        self.waiting = waiting_loops(program)
        self.watchful = watchful_loops(program, self.waiting) if self.checks else set()
        self.labels: dict[ir.Construct, str] = {}
        self.loops: list[ir.Loop] = []
        self.has_mailbox = not self.ops.isdisjoint(("index", "check", "print", "grid_barrier"))
        self.barrier_manner = ""
        if has_divergent_barrier(program):  # Then a count may meet a plain barrier.
            self.barrier_manner = "counted " if "barrier_count" in self.ops else "divergent "

    def function(self) -> Printed:
        code, program, root = self.code, self.program, self.program.root
        symbol = f"{identifier(program.name)}_kernel"
        listed = ",".join(f"\n    {param}" for param in self.parameters())
        threads = math.prod(program.block)
        heading = code.spell("kernel", ir.void, name=symbol, params=listed, threads=threads)
        with code.block(heading, root.span):
            self.prologue()
            self.main()
        function = "\n".join(code.lines)
        text = "\n\n".join((*code.dialect.definitions_for(function), function)) + "\n"
        types = list(map(code.held, program.params))
        sites, fuses = self.reports.sites, code.expressions.fuses
        return Printed(text, symbol, types, sites, self.has_mailbox, fuses)

    def parameters(self) -> list[str]:
        hidden = [self.code.spell("hidden parameters", ir.void)] if self.has_mailbox else []
        return [*map(self.parameter, self.program.params), *hidden]

    def parameter(self, param: ir.Value) -> str:
        return self.code.declaration(param, f"{identifier(param.attr or 'p')}_")

    def main(self) -> None:
        root = self.program.root
        with self.reports.failing_exit(self.checks, root.span, lambda: "return;"):
            self.body(root.bodies[0], root)

    def ending(self) -> str:
        """The statement that ends a thread."""
        return "return;"

    def prologue(self) -> None:
        code, span = self.code, self.program.root.span
        for array in dict.fromkeys(op.attr for op in self.operations if op.op == "allocate"):
            code.add(f"{memory.declaration(code.dialect, array, bool(self.checks))};", span)
        for op in ("map_shared", "grid_barrier"):
            if op in self.ops:
                code.add(f"{code.spell(f'prepare {op}', ir.void)};", span)

    def body(self, body: ir.Body, owner: ir.Construct) -> None:
        users = {arg: statement for statement in body for arg in statement.args}
        for are_indices, run in groupby(body, lambda s: getattr(s, "op", "") == "index"):
            if are_indices:
                self.reports.indices(cast(list[ir.Value], list(run)))
                continue
            for statement in run:
                if isinstance(statement, ir.Construct):
                    self.construct(statement)
                elif isinstance(statement, ir.Jump):
                    self.jump(statement, owner)
                elif statement.op in ir.PURE:
                    self.pure(statement, users.get(statement))
                else:
                    self.effect(statement)

    def construct(self, construct: ir.Construct) -> None:
        code = self.code
        for result in construct.results:
            code.add(f"{code.declaration(result)};")
        if isinstance(construct, ir.Loop):
            self.loop(construct)
        elif isinstance(construct, ir.If):
            self.branch(construct)
        else:
            with code.block(""):
                self.body(construct.bodies[0], construct)
        self.land(construct)

    def branch(self, branch: ir.If) -> None:
        def is_empty(arm: ir.Body) -> bool:
            return isinstance(arm[0], ir.Leave) and arm[0].target is branch and not arm[0].args

        code, (then, orelse), (test,) = self.code, branch.bodies, branch.args
        text = code.operand(test)
        if is_empty(then):
            text, then, orelse = code.spell("not", test.type, text), orelse, then
        with code.block(f"if ({text})", branch.span):
            self.body(then, branch)
        if not is_empty(orelse):
            with code.block("else"):
                self.body(orelse, branch)

    def loop(self, loop: ir.Loop) -> None:
        code, is_watchful = self.code, loop in self.watchful
        for param, first in zip(loop.params, loop.args, strict=True):
            initial = code.operand(first, code.held(param))
            code.add(f"{code.declaration(param)} = {initial};", loop.span)
        self.loops.append(loop)
        if memory.should_unroll(loop):
            code.add(code.spell("unroll", ir.void))
        if (pragma := code.dialect.find("keep order", ir.void)) and _may_fold_floats(loop):
            code.add(pragma)
        with code.block(code.spell("watchful loop" if is_watchful else "loop", ir.void), loop.span):
            if is_watchful:
                code.add(f"if ({code.spell('has failed', ir.void)}) {self.ending()}", loop.span)
            self.body(loop.bodies[0], loop)
        self.loops.pop()

    def assign(self, pairs: Iterable[tuple[ir.Value, ir.Value]], span: Span | None) -> None:
        """Give phis their values, all at once."""
        code = self.code
        moves: dict[str, str] = {}
        for phi, arg in pairs:
            if phi is not arg:
                name, value = code.texts[phi], code.operand(arg, code.held(phi))
                if not moves.keys().isdisjoint(re.findall(r"\w+", value)):  # Parameters swap.
                    code.add(f"const {code.type_of(phi)} next_{name} = {value};")
                    value = f"next_{name}"
                moves[name] = value
        for name, value in moves.items():
            code.add(f"{name} = {value};", span)

    def jump(self, jump: ir.Jump, owner: ir.Construct) -> None:
        code, target = self.code, jump.target
        self.assign(zip(jump.phis, jump.args, strict=True), owner.span)
        if isinstance(jump, ir.Repeat) or (target is owner and not isinstance(owner, ir.Loop)):
            return
        if target is self.program.root:
            code.add("return;", owner.span)
        elif self.loops and target is self.loops[-1]:
            code.add("break;", owner.span)
        else:
            code.add(self.leaving(target), owner.span)

    def leaving(self, construct: ir.Construct) -> str:
        return f"goto {self.labels.setdefault(construct, f'after{len(self.labels)}')};"

    def land(self, construct: ir.Construct) -> None:
        if construct in self.labels:
            self.code.add(f"{self.labels[construct]}:;")

    def pure(self, value: ir.Value, user: ir.Statement | None) -> None:
        code, held = self.code, self.code.held(value)
        if value.op == "allocate":
            code.texts[value] = memory.array_name(value.attr)
        elif value.op == "convert" and code.held(value.args[0]) is held:
            code.texts[value] = code.operand(value.args[0], held)
        elif value.op != "item":  # Its access spells it.
            code.define_pure(value, self.expression(value, held), user)

    def expression(self, value: ir.Value, held: ScalarType) -> str:
        code, op = self.code, value.op
        if op in _INDICES:
            n = value.attr
            return code.spell(op, held, axis="xyz"[n], n=n, size=self.program.block[n])
        if op == "dynamic_shared_bytes":
            return code.spell(op, held)
        if op == "map_shared":
            array, rank = value.args
            return code.spell(op, held, code.operand(array), code.operand(rank, uint32))
        return code.expressions.of(value)

    def effect(self, value: ir.Value) -> None:
        code, op = self.code, value.op
        if op == "print":
            self.reports.print(value)
        elif op == "check":
            self.reports.check(value)
        elif op == "copy":
            code.define(value, memory.copy(code, value))
        elif isinstance(value.attr, ir.Access):
            is_waiting = not self.waiting.isdisjoint(self.loops)
            code.define(value, memory.access(code, value, is_waiting))
        else:
            key = f"{op} {value.attr}" if value.attr else op
            if op in ("barrier", "barrier_count"):
                key = self.barrier_manner + op
            operands = [code.operand(arg) for arg in value.args]
            if op == "shuffle":
                operands[2] = code.operand(value.args[2], int32)
            type_ = value.args[1].type if op == "match" else value.type
            code.define(value, code.spell(key, type_, *operands))


def _may_fold_floats(loop: ir.Loop) -> bool:
    """Whether strict arithmetic may pass a float from pass to pass, in a variable or in memory."""
    values = list(ir.operations([loop]))
    floats = [value for value in values if value.type.kind == "f"]
    if any(value.op == "atomic" and value.attr.space == "local" for value in floats):
        return True
    read = {_base_of(value) for value in floats if value.op == "load"}
    is_carried = any(param.type.kind == "f" for param in loop.params) or any(
        value.op == "store" and _base_of(value) in read for value in values
    )
    return is_carried and any(value.op in ir.INEXACT and value.attr != "fast" for value in floats)


def _base_of(access: ir.Value) -> ir.Value:
    base = access.args[0]
    return base.args[0] if base.op == "item" else base
