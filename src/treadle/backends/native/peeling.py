"""Takes loads that give the same item in every pass, such as `position[i, 0]`, out of loops.

A GPU finds such an item in its cache, but here it costs a load for each lane, and LLVM cannot move
that past a bounds check. So the first pass is written out before the loop, which then uses what
that pass loaded. A loop of no passes still reads nothing, and checks still fail in their order.
"""

from __future__ import annotations

from treadle.backends.native.guesses import Guesses, operands
from treadle.compiler import ir
from treadle.compiler.passes.dead_code import remove_dead_code
from treadle.compiler.passes.simplify import Simplifier
from treadle.compiler.verifier import verify

_MAX_SIZE = 500
"""The most statements in a loop that is worth compiling twice."""


def peel_loops(program: ir.Program) -> ir.Program:
    loops = ir.loops([program.root])
    found = {loop: loads for loop in loops if (loads := _repeated_loads(loop))}
    if not found:
        return program
    guesses = Guesses(program, 0, ir.WARP_SIZE)
    slow = {loop for loop in found if any(_is_by_lane(load, guesses) for load in found[loop])}
    innermost = {loop: found[loop] for loop in slow if slow.isdisjoint(ir.walk(loop.bodies[0]))}
    if not innermost:
        return program
    program = _Peeler(program, innermost).run()
    remove_dead_code(program)
    verify(program)
    return program


def _repeated_loads(loop: ir.Loop) -> list[ir.Value]:
    """The global loads that every pass makes alike. A loop with no counter may be waiting."""
    body = loop.bodies[0]
    if not loop.step or not isinstance(body[-1], ir.Repeat):
        return []
    inside = list(ir.walk(body))
    if len(inside) > _MAX_SIZE or not all(map(_keeps_global_memory, ir.operations(body))):
        return []
    changing = {*loop.params, *inside}
    changing.update(*(s.results for s in body if isinstance(s, ir.Construct)))
    loads = []
    for value in body:
        if isinstance(value, ir.Value) and changing.isdisjoint(operands(value)):
            if value.op == "load" and value.attr.space == "global":
                loads.append(value)
                changing.remove(value)
            elif value.op in ir.PURE or value.op == "index":
                changing.remove(value)
    return loads


def _keeps_global_memory(value: ir.Value) -> bool:
    """Whether an operation neither writes there, nor lets the thread see what others wrote."""
    if value.op == "load":
        return not value.attr.kind
    if value.op == "store":
        return bool(value.attr.space != "global")
    return value.op in ir.PURE or value.op in ("index", "check")


def _is_by_lane(load: ir.Value, guesses: Guesses) -> bool:
    return guesses.stride(load.args[1]) not in (0, load.type.itemsize)


class _Peeler(Simplifier):
    def __init__(self, program: ir.Program, loads: dict[ir.Loop, list[ir.Value]]) -> None:
        super().__init__(program, is_small=False)
        self.loads = loads
        self.first_pass: dict[ir.Value, ir.Value] = {}

    def operation(self, old: ir.Value, args: list[ir.Value]) -> ir.Value:
        if old in self.first_pass:
            return self.first_pass[old]
        value = self.out.emit(old.op, old.type, *args, attr=old.attr)
        return value if old.args else value.within(old.lo, old.hi)

    def loop(self, old: ir.Loop, initial: list[ir.Value]) -> ir.Construct:
        if not (loads := self.loads.pop(old, None)):
            return super().loop(old, initial)
        *body, repeat = old.bodies[0]
        new = self.open(old, ir.Scope(old.span))
        with self.out.inside(new.bodies[0]):
            self.bind(old.params, initial)
            if self.copy(body):
                self.first_pass = {load: self.resolve(load) for load in loads}
                if self.construct(old, list(map(self.resolve, repeat.args))):
                    self.targets[old] = new
                    self.copy([ir.Leave(old, old.results)])
                self.first_pass = {}
        self.loads[old] = loads  # An enclosing loop may be written out, and so copy it again.
        return new
