"""Copies a program through `Algebra`, dissolving the control flow that it does not need."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import cast

from treadle.compiler import ir
from treadle.compiler.folding import Bounds
from treadle.compiler.passes.algebra import Algebra
from treadle.compiler.passes.unroll import should_unroll
from treadle.compiler.types import SHORT, int64

SMALL_GRID = 1 << 30
MAX_SPECULATED = 12
"""How many operations may run in vain so that a branch becomes a select."""


def simplify(program: ir.Program, is_small: bool) -> ir.Program:
    return Simplifier(program, is_small).run()


def _redundant_phis(sources: dict[ir.Value, list[ir.Value]]) -> dict[ir.Value, ir.Value]:
    """The phis that only ever hold one constant or parameter, such as the strides of arrays that
    a loop swaps."""
    only: dict[ir.Value, ir.Value] = {}  # A phi maps to itself once it is seen to vary.
    is_changing = True
    while is_changing:
        is_changing = False
        for phi, values in sources.items():
            seen = [
                only.get(value, value) for value in values if value.op != "phi" or value in only
            ]
            if seen and only.get(phi) is not phi:
                first = only.get(phi, seen[0])
                is_fixed = all(_is_same_leaf(first, value) for value in seen)
                is_changing |= phi not in only or not is_fixed
                only[phi] = first if is_fixed else phi
    return {phi: value for phi, value in only.items() if value is not phi}


def _is_same_leaf(a: ir.Value, b: ir.Value) -> bool:
    if a.is_constant and b.is_constant:
        return ir.bits_of(a) == ir.bits_of(b)
    return a is b and a.op == "param"


def _around_barriers(construct: ir.Construct) -> set[ir.Construct]:
    """The constructs, from this one inwards, that hold a barrier."""
    found: set[ir.Construct] = set()
    for statement in (statement for body in construct.bodies for statement in body):
        if isinstance(statement, ir.Construct):
            found |= _around_barriers(statement)
        elif isinstance(statement, ir.Value) and statement.op in ir.BARRIERS:
            found.add(construct)
    return found and found | {construct}


class _Arrival:
    """A jump out of a new construct, and what was known of its values there."""

    def __init__(self, jump: ir.Leave, algebra: Algebra) -> None:
        self.jump = jump
        self.bounds = [algebra.bounds(value) for value in jump.args]


class Simplifier:
    def __init__(self, program: ir.Program, is_small: bool) -> None:
        self.program = program
        self.is_small = is_small
        self.root = ir.Scope(program.root.span)
        self.out = Algebra(self.root.bodies[0])
        self.sources = ir.phi_sources([program.root])
        self.redundant = _redundant_phis(self.sources)
        self.around_barriers = _around_barriers(program.root)
        self.values: dict[ir.Value, ir.Value] = {}
        self.targets: dict[ir.Construct, ir.Construct] = {program.root: self.root}
        self.arrivals: dict[ir.Construct, list[_Arrival]] = {self.root: []}

    def run(self) -> ir.Program:
        self.copy(self.program.root.bodies[0])
        return self.program._replace(root=self.root)

    def resolve(self, value: ir.Value) -> ir.Value:
        return self.out.canonical(self.redundant.get(value) or self.values.get(value, value))

    def bind(self, old: Iterable[ir.Value], new: Iterable[ir.Value]) -> None:
        self.values.update(zip(old, new, strict=True))

    def copy(self, body: Sequence[ir.Statement]) -> bool:
        """Copy statements, and tell whether control can reach their end."""
        for statement in body:
            args = [self.resolve(arg) for arg in statement.args]
            if isinstance(statement, ir.Value):
                self.out.span = statement.span
                self.values[statement] = self.operation(statement, args)
            elif isinstance(statement, ir.Jump):
                jump = type(statement)(self.targets[statement.target], args)
                self.out.body.append(jump)
                if isinstance(jump, ir.Leave):
                    self.arrivals[jump.target].append(_Arrival(jump, self.out))
                return False
            elif not self.construct(statement, args):
                return False
        return True

    def operation(self, old: ir.Value, args: list[ir.Value]) -> ir.Value:
        if old.op in ("thread_idx", "block_idx", "block_dim", "grid_dim", "global_idx"):
            return self.geometry(old.op, old.attr)
        if old.op == "cluster_dim":
            return ir.constant(int64, self.program.cluster[old.attr])
        op, attr = old.op, old.attr
        if self.program.cluster == (1, 1, 1):  # So the kernel runs on devices without clusters.
            if op == "map_shared":
                return args[0]
            if op == "cluster_barrier":
                op = "barrier"
            elif isinstance(attr, ir.Access) and attr.space == "cluster":
                attr = attr._replace(space="shared")
        value = self.out.emit(op, old.type, *args, attr=attr)
        if value.op == "add" and value.type is int64:
            return self.as_global_index(*value.args) or value
        return value

    def geometry(self, op: str, axis: int) -> ir.Value:
        size = self.program.block[axis]
        if op == "block_dim":
            return ir.constant(int64, size)
        blocks = SMALL_GRID // size if self.is_small else 1 << 31
        lo, hi = {
            "thread_idx": (0, size - 1),
            "block_idx": (0, blocks - 1),
            "grid_dim": (1, blocks),
            "global_idx": (0, blocks * size - 1),
        }[op]
        return self.out.emit(op, int64, attr=axis).within(lo, hi)

    def as_global_index(self, a: ir.Value, b: ir.Value) -> ir.Value | None:
        """Recognise `blockIdx * blockDim + threadIdx`, which a back end may run across blocks."""
        thread, start = (a, b) if a.op == "thread_idx" else (b, a)
        if thread.op == "thread_idx" and start.op == "mul":
            block, size = start.args
            is_block = (block.op, block.attr) == ("block_idx", thread.attr)
            if is_block and size.is_constant and size.attr == self.program.block[thread.attr]:
                return self.geometry("global_idx", thread.attr)
        return None

    def construct(self, old: ir.Construct, args: list[ir.Value]) -> bool:
        """Copy a construct, and tell whether control can reach what follows it."""
        if isinstance(old, ir.If):
            args = [self.as_check(old, args[0])]
        mark = self.out.facts.mark()
        is_trusted = not (isinstance(old, ir.If) and self.may_be_outvoted(old))
        new: ir.Construct
        if isinstance(old, ir.If) and not args[0].is_constant:
            new = self.open(old, ir.If(args[0], old.span))
            for arm, body, truth in zip(old.bodies, new.bodies, (True, False), strict=True):
                if is_trusted:
                    self.out.assume(args[0], truth)
                with self.out.inside(body):
                    self.copy(arm)
                self.out.facts.roll_back(mark)
        elif isinstance(old, ir.Loop):
            new = (
                self.unrolled(old, args)
                if should_unroll(old, self.resolve)
                else self.loop(old, args)
            )
        else:
            new = self.open(old, ir.Scope(old.span))
            with self.out.inside(new.bodies[0]):
                self.copy(old.bodies[1 - args[0].attr if args else 0])

        arrivals = self.arrivals.pop(new)
        last = new.bodies[0][-1]
        if isinstance(new, ir.Scope) and [arrival.jump for arrival in arrivals] == [last]:
            self.out.body += new.bodies[0][:-1]  # What was learnt inside still holds.
            self.bind(old.results, last.args)
            return True
        self.out.facts.roll_back(mark)
        if not arrivals:
            self.out.body += new.bodies[0] if isinstance(new, ir.Scope) else [new]
            return False
        results = (
            self.as_selects(new)
            or self.as_guard(new, arrivals, is_trusted)
            or self.close(new, arrivals)
        )
        self.bind(old.results, results.args)
        return True

    def may_be_outvoted(self, branch: ir.If) -> bool:
        """Whether a thread may take an arm that its own test did not choose.

        A block takes the branches around its barriers as one. If the test reads memory in a race,
        its threads may disagree, and then no check may be dropped on its word.
        """
        targets = ir.escapes([branch]) - {self.program.root} if self.around_barriers else set()
        if self.around_barriers.isdisjoint({branch, *targets}):
            return False
        seen, pending = set(), list(branch.args)
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                pending += self.sources.get(value, value.args)
        return any(value.op == "load" for value in seen)

    def as_check(self, old: ir.If, test: ir.Value) -> ir.Value:
        """Turn an arm that only raises into a check, and give what is then left of the test."""
        for arm, passing in zip(old.bodies, (ir.FALSE, ir.TRUE), strict=True):
            failure = arm[-2] if len(arm) > 1 else None
            if not (isinstance(failure, ir.Value) and failure.op == "check"):
                continue
            if failure.args[0].hi == 0 and all(map(_is_cheap, arm[:-2])):
                self.copy(arm[:-2])
                self.out.span = failure.span
                holds = test if passing is ir.TRUE else self.out.apply("not", test)
                details = map(self.resolve, failure.args[1:])
                self.out.emit("check", ir.void, holds, *details, attr=failure.attr)
                return passing
        return test

    def open(self, old: ir.Construct, new: ir.Construct) -> ir.Construct:
        self.targets[old] = new
        self.arrivals[new] = []
        return new

    def loop(self, old: ir.Loop, initial: list[ir.Value]) -> ir.Construct:
        """Copy a loop. If its integers start inside an array, first try whether they stay there,
        as those of a bisection do."""
        starts = zip(old.params, map(self.out.bounds, initial), strict=True)
        guessed = {
            param: hi
            for param, (lo, hi) in islice(starts, bool(old.step), None)
            if param.type is int64 and param.lo < 0 <= lo and hi <= ir.MAX_EXTENT
        }
        is_innermost = not any(ir.loops(old.bodies[0]))
        if is_innermost and (end := max(guessed.values(), default=0)) >= SHORT:
            mark = self.out.facts.mark()
            arrived = [(arrivals, len(arrivals)) for arrivals in self.arrivals.values()]
            if new := self.copied_loop(old, initial, dict.fromkeys(guessed, (0, end))):
                return new
            self.out.facts.roll_back(mark)
            del self.arrivals[self.targets[old]]
            for arrivals, count in arrived:
                del arrivals[count:]
        return cast(ir.Loop, self.copied_loop(old, initial, {}))

    def copied_loop(
        self, old: ir.Loop, initial: list[ir.Value], guesses: dict[ir.Value, Bounds]
    ) -> ir.Loop | None:
        """A copy, unless a pass may take a parameter out of the bounds guessed for it."""
        new = ir.Loop(initial, old.span)
        for param, earlier in zip(new.params, old.params, strict=True):
            param.within(*guesses.get(earlier, (earlier.lo, earlier.hi)))
        if old.step:
            new.step = self.resolve(old.step)
            (lo, hi), (step_lo, step_hi) = self.out.bounds(initial[0]), self.out.bounds(new.step)
            counter = new.params[0]
            counter.within(lo if step_lo >= 0 else counter.lo, hi if step_hi <= 0 else counter.hi)
        self.open(old, new)
        self.bind(old.params, new.params)
        self.out.forget_memory()
        entering = list(map(self.out.bounds, initial))
        with self.out.inside(new.bodies[0]):
            self.copy(old.bodies[0])
        if isinstance(repeat := new.bodies[0][-1], ir.Repeat):
            for earlier, following in zip(old.params, repeat.args, strict=True):
                lo, hi = self.out.bounds(following)
                least, most = guesses.get(earlier, (lo, hi))
                if lo < least or hi > most:
                    return None
            for param, first, following in zip(new.params, entering, repeat.args, strict=True):
                param.within(*self.carried_bounds(param, first, following))
        return new

    def carried_bounds(self, param: ir.Value, first: Bounds, following: ir.Value) -> Bounds:
        """Bounds on a loop's parameter, from the facts at the end of its body."""
        (lo, hi), (next_lo, next_hi) = first, self.out.bounds(following)
        if following.op == "add" and following.args[0] is param and param.type.kind != "f":
            (now_lo, now_hi), (step_lo, step_hi) = map(self.out.bounds, following.args)
            if step_lo >= 0 and now_hi + step_hi <= param.type.max:
                next_lo = lo
            if step_hi <= 0 and now_lo + step_lo >= param.type.min:
                next_hi = hi
        return max(param.lo, min(lo, next_lo)), min(param.hi, max(hi, next_hi))

    def unrolled(self, old: ir.Loop, params: list[ir.Value]) -> ir.Construct:
        new = self.open(old, ir.Scope(old.span))
        body = old.bodies[0]
        repeated = body[:-1] if isinstance(body[-1], ir.Repeat) else body
        with self.out.inside(new.bodies[0]):
            self.bind(old.params, params)
            while self.copy(repeated):
                self.bind(old.params, [self.resolve(arg) for arg in body[-1].args])
        return new

    def as_selects(self, new: ir.Construct) -> ir.Leave | None:
        """Replace a construct that only chooses between cheap values, and give the results."""
        cases: list[tuple[ir.Value, bool, ir.Body]] = []  # If the test is so, this body decides.
        if isinstance(new, ir.Loop):
            return None
        if isinstance(new, ir.If):
            cases.append((new.args[0], True, new.bodies[0]))
            rest = new.bodies[1]
        else:
            rest = new.bodies[0]
        speculated = [statement for _, _, arm in cases for statement in arm[:-1]]
        for statement in rest[:-1]:
            if isinstance(statement, ir.If) and (truth := _exit_side(statement)) is not None:
                cases.append((statement.args[0], truth, statement.bodies[1 - truth]))
                speculated += cases[-1][2][:-1]
            else:
                speculated.append(statement)
        ends = [body[-1] for body in (rest, *(arm for _, _, arm in cases))]
        if not all(isinstance(end, ir.Leave) and end.target is new for end in ends):
            return None
        if len(speculated) > MAX_SPECULATED or not all(map(_is_cheap, speculated)):
            return None
        # Copying the copies maps them once more, to values whose bounds assume none of the tests.
        self.copy(speculated)
        results = [self.resolve(value) for value in rest[-1].args]
        for test, truth, arm in reversed(cases):
            for n, value in enumerate(map(self.resolve, arm[-1].args)):
                choices = (value, results[n]) if truth else (results[n], value)
                results[n] = self.out.apply("select", self.resolve(test), *choices)
        return ir.Leave(new, results)

    def as_guard(
        self, new: ir.Construct, arrivals: list[_Arrival], is_trusted: bool
    ) -> ir.Leave | None:
        """If only the end of one arm reaches past an `if`, move that arm to after it."""
        if isinstance(new, ir.If) and len(arrivals) == 1:
            jump = arrivals[0].jump
            for arm, truth in zip(new.bodies, (True, False), strict=True):
                if arm[-1] is jump:
                    self.out.body += [new, *arm[:-1]]
                    arm[:] = [ir.Leave(new)]
                    if is_trusted:
                        self.out.assume(new.args[0], truth)
                    return jump
        return None

    def close(self, new: ir.Construct, arrivals: list[_Arrival]) -> ir.Leave:
        """Give a construct the results that its jumps disagree on, and emit it."""
        if isinstance(new, ir.Scope):  # What precedes its first jump need not be inside.
            body = new.bodies[0]
            first = next(n for n, statement in enumerate(body) if new in ir.escapes([statement]))
            self.out.body += body[:first]
            del body[:first]
        self.out.body.append(new)
        inner = functools.cache(lambda: set(ir.walk([new])))  # It is seldom needed.
        results, differing = [], []
        for n, value in enumerate(arrivals[0].jump.args):
            differs = any(arrival.jump.args[n] is not value for arrival in arrivals)
            if differs or value.op == "phi" or value in inner():
                los, his = zip(*(arrival.bounds[n] for arrival in arrivals), strict=True)
                value = ir.phi(value.type).within(min(los), max(his))
                differing.append(n)
            results.append(value)
        new.results = tuple(results[n] for n in differing)
        for arrival in arrivals:
            arrival.jump.args = tuple(arrival.jump.args[n] for n in differing)
        return ir.Leave(new, results)


def _exit_side(branch: ir.If) -> bool | None:
    """For an `if` with one empty arm, the value of the test that takes the other."""
    for arm, truth in zip(branch.bodies, (False, True), strict=True):
        if isinstance(arm[0], ir.Leave) and arm[0].target is branch and not branch.results:
            return truth
    return None


def _is_cheap(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Value) and statement.op in ir.PURE and statement.op != "call"
