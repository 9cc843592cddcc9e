"""Finds the index checks and comparisons whose outcome a launch's arguments and grid settle.

A CPU's driver masks whatever follows a test that threads could disagree on, or gives up
vectorising it. So a large launch runs a build of the kernel that leaves the settled tests out.
"""

from __future__ import annotations

from typing import TypeAlias

from treadle.compiler import folding, ir
from treadle.compiler.folding import Bounds
from treadle.compiler.passes.copying import copied
from treadle.compiler.passes.dead_code import remove_dead_code

Outcomes: TypeAlias = frozenset[tuple[int, bool]]
"""Tests by their places among the program's operations, and how each turns out in all threads."""

_Known: TypeAlias = dict[ir.Value, Bounds]
_ORDERINGS = "lt", "le"


def without_tests(program: ir.Program, outcomes: Outcomes) -> ir.Program:
    """A copy of a program, for the launches that have these outcomes."""
    program = copied(program)
    operations = list(ir.operations([program.root]))
    settled = {operations[place]: truth for place, truth in outcomes}

    def replaced(value: ir.Value) -> ir.Value:
        if value not in settled:
            return value
        if value.op == "index":
            return replaced(value.args[0])
        return ir.TRUE if settled[value] else ir.FALSE

    for statement in list(ir.walk([program.root])):
        statement.args = tuple(map(replaced, statement.args))
        if isinstance(statement, ir.Loop) and statement.step:
            statement.step = replaced(statement.step)
        for body in statement.bodies:
            body[:] = [inner for inner in body if inner not in settled]
    remove_dead_code(program)
    return program


class Foresight:
    """Follows the bounds of a program's integers through it, for one launch at a time."""

    def __init__(self, program: ir.Program) -> None:
        self._program = program
        self.tests: dict[ir.Value, int] = {}
        """Those that are worth settling, and their places."""
        varying: set[ir.Value] = set()
        for place, value in enumerate(ir.operations([program.root])):
            if value.op in ("thread_idx", "global_idx") or not varying.isdisjoint(value.args):
                varying.add(value)
            if value.op == "index" or (_is_ordering(value) and value in varying):
                self.tests[value] = place
        self._needed = self._ancestry()
        self.inputs = {n: param for n, param in enumerate(program.params) if param in self._needed}
        """The parameters that can change an outcome, by their words."""

    def outcomes(self, words: list[int], grid: tuple[int, ...]) -> Outcomes:
        """What holds in a launch that gives these words to the `inputs`."""
        numbers = zip(self.inputs.values(), words, strict=True)
        known = {param: (n := folding.wrapped(word, param.type), n) for param, word in numbers}
        launch = _Launch(self._program.block, grid, self._needed)
        launch.follow(self._program.root.bodies[0], known)
        tests = self.tests
        return frozenset((tests[test], truth) for test, truth in launch.settled if test in tests)

    def _ancestry(self) -> set[ir.Value]:
        """The integers that lead to a test or a branch."""
        starts: dict[ir.Value, tuple[ir.Value, ...]] = {}
        pending = list(self.tests)
        for construct in ir.walk([self._program.root]):
            if isinstance(construct, ir.If):
                pending += construct.args
            elif isinstance(construct, ir.Loop) and construct.step:
                starts[construct.params[0]] = construct.args[0], construct.step
        found: set[ir.Value] = set()
        while pending:
            value = pending.pop()
            if value not in found and value.type.kind != "f" and value.type is not ir.address:
                found.add(value)
                if value.op in ir.PURE or value.op in ("index", "phi"):
                    pending += starts.get(value, value.args)
        return found


class _Launch:
    def __init__(
        self, block: tuple[int, ...], grid: tuple[int, ...], needed: set[ir.Value]
    ) -> None:
        self.block, self.grid, self.needed = block, grid, needed
        self.settled: list[tuple[ir.Value, bool]] = []
        self.strides: dict[ir.Value, tuple[int, int]] = {}
        """The start and the step of each counter that has the same in all threads."""

    def follow(self, body: ir.Body, known: _Known) -> None:
        for statement in body:
            if isinstance(statement, ir.If):
                self.branch(statement, known)
            elif isinstance(statement, ir.Construct):
                if isinstance(statement, ir.Loop) and statement.step:
                    self.count(statement.params[0], statement.args[0], statement.step, known)
                self.follow(statement.bodies[0], known.copy())
            elif isinstance(statement, ir.Value) and statement in self.needed:
                self.narrow(statement, *self.result(statement, known), known)

    def branch(self, branch: ir.If, known: _Known) -> None:
        passing = []
        for arm, truth in zip(branch.bodies, (True, False), strict=True):
            self.assume(branch.args[0], truth, inside := known.copy())
            self.follow(arm, inside)
            if branch in ir.escapes(arm):
                passing.append(truth)
        if len(passing) == 1:
            self.assume(branch.args[0], passing[0], known)

    def count(self, counter: ir.Value, start: ir.Value, step: ir.Value, known: _Known) -> None:
        (lo, hi), (least, most) = _bounds(start, known), _bounds(step, known)
        if lo == hi and least == most != 0:
            self.strides[counter] = lo, abs(least)
        self.narrow(
            counter, lo if least >= 0 else counter.lo, hi if most <= 0 else counter.hi, known
        )

    def result(self, value: ir.Value, known: _Known) -> Bounds:
        op, operands = value.op, [_bounds(arg, known) for arg in value.args]
        if op in ("thread_idx", "block_idx", "global_idx", "grid_dim"):
            threads = 1 if op == "block_idx" else self.block[value.attr]
            blocks = 1 if op == "thread_idx" else self.grid[value.attr]
            return (blocks, blocks) if op == "grid_dim" else (0, blocks * threads - 1)
        if op in ("index", "wrap") and operands[0][0] >= 0:
            if op == "index" and operands[0][1] < operands[1][0]:
                self.settled.append((value, True))
            return operands[0]
        if op not in ir.PURE:
            return value.lo, value.hi
        lo, hi = folding.bounds(op, value.type, value.args, operands)
        if lo == hi and _is_ordering(value):
            self.settled.append((value, bool(lo)))
        return lo, hi

    def assume(self, test: ir.Value, truth: bool, known: _Known) -> None:
        if test.op in ("not", "and" if truth else "or"):
            for part in test.args:
                self.assume(part, truth != (test.op == "not"), known)
        elif _is_ordering(test):
            small, large = test.args if truth else test.args[::-1]
            gap = int(truth == (test.op == "lt"))
            self.narrow(small, small.lo, _bounds(large, known)[1] - gap, known)
            self.narrow(large, _bounds(small, known)[0] + gap, large.hi, known)

    def narrow(self, value: ir.Value, lo: int, hi: int, known: _Known) -> None:
        least, most = _bounds(value, known)
        lo, hi = max(lo, least), min(hi, most)
        if value in self.strides:
            start, step = self.strides[value]
            lo, hi = lo + (start - lo) % step, hi - (hi - start) % step
        known[value] = lo, hi


def _bounds(value: ir.Value, known: _Known) -> Bounds:
    return known.get(value) or (value.lo, value.hi)


def _is_ordering(value: ir.Value) -> bool:
    return value.op in _ORDERINGS and value.args[0].type.kind in "iu"
