"""Prints a program as one C function: its variables, control flow, memory and reports."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import NamedTuple

from treadle.backends.c.checks import gather_checks
from treadle.backends.c.dialect import Dialect, type_name
from treadle.backends.c.expressions import Expressions
from treadle.backends.c.text import Lines, identifier
from treadle.compiler import ir
from treadle.compiler.passes.waiting import has_divergent_barrier, waiting_loops
from treadle.compiler.types import ScalarType, int32, int64, sized, uint32, uint64
from treadle.errors import Span

_INDICES = frozenset({"thread_idx", "block_idx", "grid_dim", "global_idx"})
_MAX_ZEROED = 512
"""A local array of up to so many bytes may become registers."""
_MAX_INLINED = 60
"""An expression that is used once goes into its user, up to this many characters."""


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
    gather_checks(program)
    return _Printer(program, dialect).function()


class _Printer:
    def __init__(self, program: ir.Program, dialect: Dialect) -> None:
        self.program = program
        self.spell = dialect.spell
        self.dialect = dialect
        self.operations = list(ir.operations([program.root]))
        self.ops = {value.op for value in self.operations}
        self.uses = Counter(arg for s in ir.walk([program.root]) for arg in s.args)
        self.texts: dict[ir.Value, str] = {}
        self.expressions = Expressions(dialect, self.texts.__getitem__, program)
        self.operand, self.held = self.expressions.operand, self.expressions.held
        self.out = Lines()
        self.sites: list[ir.Value] = []
        self.labels: dict[ir.Construct, str] = {}
        self.loops: list[ir.Loop] = []
        self.waiting = waiting_loops(program)
        self.can_fail = not self.ops.isdisjoint(("index", "check"))
        self.barrier_manner = ""
        if has_divergent_barrier(program):  # Then a count may meet a plain barrier.
            self.barrier_manner = "counted " if "barrier_count" in self.ops else "divergent "

    def function(self) -> Printed:
        program, span = self.program, self.program.root.span
        symbol = f"{identifier(program.name)}_kernel"
        params = [self.parameter(param) for param in program.params]
        if has_mailbox := self.can_fail or not self.ops.isdisjoint(("print", "grid_barrier")):
            params.append(self.dialect.spellings["hidden parameters"])
        listed = ",".join(f"\n    {param}" for param in params)
        threads = math.prod(program.block)
        heading = self.spell("kernel", ir.void, name=symbol, params=listed, threads=threads)
        with self.out.block(heading, span):
            self.prologue(span)
            self.root(span)
        code = "\n".join(self.out.lines)
        text = "\n\n".join((*self.dialect.definitions_for(code), code)) + "\n"
        types = list(map(self.held, program.params))
        return Printed(text, symbol, types, self.sites, has_mailbox, self.expressions.fuses)

    def name(self, value: ir.Value, stem: str = "v") -> str:
        """A new variable. The number keeps it apart from every other name."""
        self.texts[value] = f"{stem}{len(self.texts)}"
        return self.texts[value]

    def parameter(self, param: ir.Value) -> str:
        return (
            f"{type_name(self.held(param))} {self.name(param, identifier(param.attr or 'p') + '_')}"
        )

    def prologue(self, span: Span | None) -> None:
        for array in dict.fromkeys(op.attr for op in self.operations if op.op == "allocate"):
            key = array.space if array.size is not None else "dynamic shared"
            if key == "local" and self.can_fail:  # An item known to be unset could undo a check.
                key = "zeroed local" if array.size <= _MAX_ZEROED else "opaque local"
            name, size = f"{array.space}{array.number}", max(array.size or 0, 1)
            line = self.spell(key, ir.void, name=name, size=size, alignment=array.alignment)
            self.out.add(f"{line};", span)
        for op in ("map_shared", "grid_barrier"):
            if op in self.ops:
                self.out.add(f"{self.spell(f'prepare {op}', ir.void)};", span)

    # Control flow

    def root(self, span: Span | None) -> None:
        root = self.program.root
        if not self.can_fail:
            self.body(root.bodies[0], root)
            return
        count = max(len(op.args) for op in self.operations if op.op in ("index", "check"))
        words = [f"word{n}" for n in range(count)]
        self.out.add(f"i64 site, {', '.join(f'{word} = 0' for word in words)};")
        with self.out.block(""):
            self.body(root.bodies[0], root)
        self.out.add("return;", span)
        self.out.add(f"failed: {self.spell('fail', ir.void, words=', '.join(words))};", span)

    def body(self, body: ir.Body, owner: ir.Construct) -> None:
        users = {arg: statement for statement in body for arg in statement.args}
        group: list[ir.Value] = []
        for statement in body:
            if isinstance(statement, ir.Value) and statement.op == "index":
                group.append(statement)
                continue
            if group:
                self.indices(group)
                group = []
            if isinstance(statement, ir.Construct):
                self.construct(statement)
            elif isinstance(statement, ir.Jump):
                self.jump(statement, owner)
            elif statement.op in ir.PURE:
                self.pure(statement, users.get(statement))
            else:
                self.effect(statement)

    def construct(self, construct: ir.Construct) -> None:
        out, span = self.out, construct.span
        for result in construct.results:
            out.add(f"{type_name(self.held(result))} {self.name(result)};")
        if isinstance(construct, ir.Loop):
            self.loop(construct)
        elif isinstance(construct, ir.If):
            test = self.operand(construct.args[0])
            then, orelse = (
                arm if self.has_code(arm, construct) else [] for arm in construct.bodies
            )
            if not then:
                test, then, orelse = self.spell("not", construct.args[0].type, test), orelse, []
            with out.block(f"if ({test})", span):
                self.body(then, construct)
            if orelse:
                with out.block("else"):
                    self.body(orelse, construct)
        else:
            with out.block(""):
                self.body(construct.bodies[0], construct)
        if construct in self.labels:
            out.add(f"{self.labels[construct]}:;")

    def has_code(self, arm: ir.Body, owner: ir.Construct) -> bool:
        first = arm[0]
        return not (isinstance(first, ir.Leave) and first.target is owner and not first.args)

    def loop(self, loop: ir.Loop) -> None:
        for param, first in zip(loop.params, loop.args, strict=True):
            held = self.held(param)
            self.out.add(
                f"{type_name(held)} {self.name(param)} = {self.operand(first, held)};", loop.span
            )
        self.loops.append(loop)
        key = "watchful loop" if self.may_wait_for_failed_thread(loop) else "loop"
        with self.out.block(self.spell(key, ir.void), loop.span):
            if key != "loop":
                self.out.add(f"{self.spell('watch', ir.void)};", loop.span)
            self.body(loop.bodies[0], loop)
        self.loops.pop()

    def may_wait_for_failed_thread(self, loop: ir.Loop) -> bool:
        """Whether the loop might never end for want of what a thread that failed was to write."""
        if not self.can_fail or loop in self.waiting:
            return self.can_fail
        if self.ops.isdisjoint((*ir.BARRIERS, *ir.WARP)):
            return False
        if not loop.step:
            return True
        test = next((s.args for s in loop.bodies[0] if isinstance(s, ir.If)), ())
        seen, pending = set(), [loop.step, loop.args[0], *test]
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                pending += value.args
        loads = (value.attr.space for value in seen if value.op == "load")
        return any(value.op == "shuffle" for value in seen) or not {"global", "local"} >= {*loads}

    def jump(self, jump: ir.Jump, owner: ir.Construct) -> None:
        target = jump.target
        moves = [
            (phi, arg) for phi, arg in zip(jump.phis, jump.args, strict=True) if phi is not arg
        ]
        values = [self.operand(arg, self.held(phi)) for phi, arg in moves]
        for n, (phi, _) in enumerate(moves):
            if {self.texts[earlier] for earlier, _ in moves[:n]} & set(
                re.findall(r"\w+", values[n])
            ):
                name = f"next_{self.texts[phi]}"  # Parameters that swap are read first.
                self.out.add(f"const {type_name(self.held(phi))} {name} = {values[n]};")
                values[n] = name
        for (phi, _), value in zip(moves, values, strict=True):
            self.out.add(f"{self.texts[phi]} = {value};", owner.span)
        if isinstance(jump, ir.Repeat) or (target is owner and not isinstance(owner, ir.Loop)):
            return
        if target is self.program.root:
            self.out.add("return;", owner.span)
        elif self.loops and target is self.loops[-1]:
            self.out.add("break;", owner.span)
        else:
            label = self.labels.setdefault(target, f"after{len(self.labels)}")
            self.out.add(f"goto {label};", owner.span)

    # Operations

    def define(self, value: ir.Value, text: str) -> None:
        if value.type is ir.void or not self.uses[value]:
            self.out.add(f"{text};", value.span)
        else:
            declaration = f"const {type_name(self.held(value))} {self.name(value)}"
            self.out.add(f"{declaration} = {text};", value.span)

    def pure(self, value: ir.Value, user: ir.Statement | None) -> None:
        if value.op == "convert" and self.held(value.args[0]) is self.held(value):
            self.texts[value] = self.operand(value.args[0], self.held(value))
            return
        if value.op == "allocate":
            self.texts[value] = f"{value.attr.space}{value.attr.number}"
            return
        text = self.pure_text(value)
        span = getattr(user, "span", None)
        is_beside = span and value.span and span[:3] == value.span[:3]
        is_read_once = self.uses[value] == 1 and getattr(user, "op", "") not in ("wrap", "index")
        if is_beside and is_read_once and len(text) <= _MAX_INLINED:
            self.texts[value] = text
        else:
            self.define(value, text)

    def pure_text(self, value: ir.Value) -> str:
        op, held = value.op, self.held(value)
        if op in _INDICES:
            axis, size = "xyz"[value.attr], self.program.block[value.attr]
            return self.spell(op, held, axis=axis, size=size)
        if op == "dynamic_shared_bytes":
            return self.spell(op, held)
        if op == "map_shared":
            array, rank = value.args
            return self.spell(op, held, self.operand(array), self.operand(rank, uint32))
        return self.expressions.of(value)

    def effect(self, value: ir.Value) -> None:
        op = value.op
        if op == "print":
            self.print(value)
        elif op == "check":
            self.check(value)
        elif isinstance(value.attr, ir.Access):
            self.define(value, self.access(value))
        else:
            key = f"{op} {value.attr}" if value.attr else op
            if op in ("barrier", "barrier_count"):
                key = self.barrier_manner + op
            operands = [self.operand(arg) for arg in value.args]
            if op == "shuffle":
                operands[2] = self.operand(value.args[2], int32)
            self.define(value, self.spell(key, value.type, *operands))

    def access(self, value: ir.Value) -> str:
        op, (base, offset, *items), access = value.op, value.args, value.attr
        type_ = items[-1].type if items else value.type
        place = self.operand(base), self.operand(offset, self.held(offset))
        pointer = self.spell("pointer", type_, *place, space=access.space)
        operands = [self.operand(item) for item in items]
        if op == "atomic":
            kind = access.kind if type_.kind == "f" else access.kind.removeprefix("nan")
            if access.space != "local" and self.dialect.find(f"atomic {kind}", type_):
                return self.spell(f"atomic {kind}", type_, pointer, *operands)
            following = self.spell(f"after {kind}", type_, "old", *operands)
            key = "local update" if access.space == "local" else "atomic update"
            return self.spell(
                key, type_, pointer, following, word=type_name(sized("u", type_.bits))
            )
        is_watched = access.space != "local" and not self.waiting.isdisjoint(self.loops)
        key = "volatile load" if op == "load" and (access.kind == "cv" or is_watched) else op
        if not access.is_aligned:
            return self.spell(f"unaligned {key}", type_, *place, *operands)
        if key == op and access.kind and access.space == "global":
            return self.spell(f"hinted {op}", type_, pointer, *operands, hint=access.kind)
        return self.spell(key, type_, pointer, *operands)

    # Reports

    def print(self, value: ir.Value) -> None:
        words = "".join(f", {self.expressions.word(arg)}" for arg in value.args)
        self.out.add(
            f"{self.spell('print', ir.void, site=len(self.sites), words=words)};", value.span
        )
        self.sites.append(value)

    def failure(self, value: ir.Value) -> str:
        """The statements that take a thread to the kernel's one failing exit."""
        first = int(value.op == "check")  # Its test is known to be false.
        moves = [
            f"word{n} = {self.expressions.word(arg, is_cold=True)}; "
            for n, arg in enumerate(value.args[first:], first)
        ]
        self.sites.append(value)
        return f"site = {len(self.sites) - 1}; {''.join(moves)}goto failed;"

    def check(self, value: ir.Value) -> None:
        is_bad = self.spell("not", value.args[0].type, self.operand(value.args[0]))
        self.out.add(f"if (unlikely({is_bad})) {{ {self.failure(value)} }}", value.span)

    def indices(self, group: list[ir.Value]) -> None:
        tests = list(map(self.is_out_of_bounds, group))
        any_test = " | ".join(f"({test})" for test in tests) if len(tests) > 1 else tests[0]
        with self.out.block(f"if (unlikely({any_test}))", group[0].span):
            for value, test in zip(group[:-1], tests, strict=False):
                self.out.add(f"if ({test}) {{ {self.failure(value)} }}", value.span)
            self.out.add(self.failure(group[-1]), group[-1].span)

    def is_out_of_bounds(self, value: ir.Value) -> str:
        position, extent = value.args[:2]
        is_short = self.held(position) is int32 and self.held(extent) is int32
        signed, unsigned = (int32, uint32) if is_short else (int64, uint64)
        text, length = self.operand(position, signed), self.operand(extent, signed)
        if position.lo < 0:
            wrapped, text = self.spell("wrap", signed, text, length), self.name(value)
            self.out.add(f"const {type_name(signed)} {text} = {wrapped};", value.span)
            self.texts[value] = self.expressions.cast(text, signed, self.held(value))
        else:
            self.texts[value] = self.operand(position, self.held(value))
        sides = (self.expressions.cast(side, signed, unsigned) for side in (length, text))
        return self.spell("le", unsigned, *sides)
