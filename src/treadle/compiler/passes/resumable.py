"""Rewrites a kernel whose threads wait for each other in ways that lockstep cannot serve.

Lanes in lockstep deadlock on a spin lock, and cannot stand at different barriers. In the
resumable form each thread stops at every *point* (a barrier, a warp operation, or the top of a
loop that waits) and notes which. The block runs in rounds: each thread that may go on skips
forward to its point and runs to the next. The only barriers left are between rounds, in uniform
flow. Values that outlive a round are kept in local memory.
"""

from __future__ import annotations

from functools import reduce
from itertools import groupby

from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.passes.waiting import has_divergent_barrier, waits_as_one
from treadle.compiler.types import ScalarType, boolean, int32, uint32
from treadle.compiler.verifier import verify

_LOCAL = ir.Access("local")
_WARP_WAITS = ir.WARP.keys() - {"active_lanes"}
_RUNNING = 0
"""The point of a thread that is not skipping forward to any."""
_AT_BARRIER, _AT_SYNCWARP, _SPINNING = -1, -2, -3
"""Why a thread has stopped. At a shuffle or a vote, the reason is the number of that point."""
_AT_WIDER_BARRIER = {"cluster_barrier": -4, "grid_barrier": -5}


def resumable_if_needed(program: ir.Program, waiting: set[ir.Loop]) -> ir.Program:
    """The program itself if lockstep serves it, and else its resumable form."""
    if (waiting and not waits_as_one(program, waiting)) or has_divergent_barrier(program):
        verify(program := _Rewriter(program, waiting).run())
    return program


class _Rewriter:
    def __init__(self, program: ir.Program, waiting: set[ir.Loop]) -> None:
        self.program = program
        self.root = ir.Scope(program.root.span)
        self.round = ir.Scope()
        self.out = Builder(self.root.bodies[0])
        self.out.span = program.root.span
        self.ops = {value.op for value in ir.operations([program.root])}
        self.points: dict[ir.Statement, int] = {}
        for s in ir.walk([program.root]):
            if s in waiting or (
                isinstance(s, ir.Value) and s.op in ir.BARRIERS.keys() | _WARP_WAITS
            ):
                self.points[s] = len(self.points) + 1
        self.cells: dict[object, ir.Value] = {}
        self.kept: set[ir.Value] = set()
        self.targets: dict[ir.Construct, ir.Construct] = {program.root: self.root}
        self.values: dict[ir.Value, ir.Value] = {}
        self.plan(program.root.bodies[0])

    def points_in(self, body: ir.Body) -> list[int]:
        return [self.points[s] for s in ir.walk(body) if s in self.points]

    def pieces(self, body: ir.Body) -> list[tuple[bool, ir.Body]]:
        """A body as runs without points, and the statements between them that hold some."""
        groups = groupby(body, lambda s: s if self.points_in([s]) else None)
        return [(key is not None, list(group)) for key, group in groups]

    def plan(self, body: ir.Body) -> None:
        """Find the values that are used outside the run that defines them."""
        if isinstance(body[-1], ir.Repeat):
            self.kept.update(body[-1].args)
        for has_points, piece in self.pieces(body):
            if has_points:
                self.kept.update(piece[0].args)
                for arm in piece[0].bodies:
                    self.plan(arm)
            else:
                inside = list(ir.walk(piece))
                constructs = (s for s in inside if isinstance(s, ir.Construct))
                defined = {phi for s in constructs for phi in (*s.results, *s.params)}
                used = {arg for statement in inside for arg in statement.args}
                self.kept |= used.difference(inside, defined)

    def cell(self, name: object, type_: ScalarType) -> ir.Value:
        if name not in self.cells:
            array = ir.Allocation("local", type_.itemsize, type_.itemsize, -1 - len(self.cells))
            self.cells[name] = ir.Value("allocate", ir.address, attr=array)
        return self.cells[name]

    def read(self, name: object, type_: ScalarType = int32) -> ir.Value:
        return self.out.emit("load", type_, self.cell(name, type_), ir.ZERO, attr=_LOCAL)

    def write(self, name: object, value: ir.Value | int) -> None:
        value = ir.constant(int32, value) if isinstance(value, int) else value
        self.out.emit("store", ir.void, self.cell(name, value.type), ir.ZERO, value, attr=_LOCAL)

    def equals(self, value: ir.Value, number: int) -> ir.Value:
        return self.out.apply("eq", value, ir.constant(value.type, number))

    def use(self, value: ir.Value) -> ir.Value:
        if value.op in ("const", "param"):
            return value
        if value in self.values:
            return self.values[value]
        if value.op in ir.PURE and not value.args:
            return self.out.emit(value.op, value.type, attr=value.attr).within(value.lo, value.hi)
        return self.read(value, value.type).within(value.lo, value.hi)

    def define(self, old: ir.Value, new: ir.Value) -> None:
        self.values[old] = new.within(old.lo, old.hi)
        if old in self.kept:
            self.write(old, new)

    def run(self) -> ir.Program:
        out = self.out
        for name in ("point", "state", "vote"):
            self.write(name, 0)
        self.write("mask", ir.constant(uint32, 0))
        rounds = ir.Loop([ir.TRUE, ir.constant(int32, 0)])
        may_go, self.votes = rounds.params
        out.body.append(rounds)
        with out.inside(rounds.bodies[0]):
            out.body.append(self.round)
            with out.inside(self.round.bodies[0]):
                with out.when(out.apply("not", may_go)):
                    out.body.append(ir.Leave(self.round))
                self.guarded(self.program.root.bodies[0])
            out.span = self.program.root.span
            out.body.append(ir.Repeat(rounds, self.decide()))
        out.body[:0] = self.cells.values()
        return self.program._replace(root=self.root)

    def decide(self) -> tuple[ir.Value, ir.Value]:
        """Whether this thread may go on, and the count for a barrier that takes a vote."""
        out, state = self.out, self.read("state")
        at_barrier = self.equals(state, _AT_BARRIER)
        absent = out.emit("barrier_count", int32, out.apply("not", at_barrier))
        votes = ir.constant(int32, 0)
        if "barrier_count" in self.ops:
            votes = out.emit("barrier_count", int32, out.convert(self.read("vote"), boolean))
        has_warps = not self.ops.isdisjoint(_WARP_WAITS)
        awaited = self.awaited_lanes(state) if has_warps else ir.ZERO
        may_go = out.apply("select", at_barrier, self.equals(absent, 0), self.equals(awaited, 0))
        wider = [op for op in _AT_WIDER_BARRIER if op in self.ops]
        for op in wider:  # The block goes to such a barrier once all its threads stand at it.
            is_there = self.equals(state, _AT_WIDER_BARRIER[op])
            are_all = self.equals(out.emit("barrier_count", int32, out.apply("not", is_there)), 0)
            with out.when(are_all):
                out.emit(op, ir.void)
            may_go = out.apply("select", is_there, are_all, may_go)
        if has_warps or wider:
            going = out.emit("barrier_count", int32, may_go)
            out.emit("check", ir.void, out.convert(going, boolean), attr=ir.DEADLOCK)
        return may_go, votes

    def awaited_lanes(self, state: ir.Value) -> ir.Value:
        """The lanes that this thread's warp operation names, and that are not at it yet."""
        out = self.out
        live, mask = out.emit("active_lanes", uint32), self.read("mask", uint32)
        peers = out.apply("and", *(out.emit("match", uint32, live, v) for v in (state, mask)))
        return reduce(lambda a, b: out.apply("and", a, b), (mask, live, out.apply("not", peers)))

    def is_headed_for(self, body: ir.Body) -> ir.Value:
        """Whether this thread is skipping forward to a point in these statements."""
        points = self.points_in(body)
        if not points:
            return ir.FALSE
        point, (first, last) = self.read("point"), (ir.constant(int32, points[n]) for n in (0, -1))
        return self.out.apply(
            "and", self.out.apply("le", first, point), self.out.apply("le", point, last)
        )

    def guarded(self, body: ir.Body) -> None:
        out = self.out
        repeat = body[-1] if isinstance(body[-1], ir.Repeat) else None
        for has_points, piece in self.pieces(body[:-1] if repeat else body):
            is_running = self.equals(self.read("point"), _RUNNING)
            self.values = {}
            if not has_points:
                with out.when(is_running):
                    self.copy(piece)
            elif isinstance(piece[0], ir.Value):
                self.wait(piece[0], is_running)
            elif isinstance(piece[0], ir.Construct):
                with out.when(out.apply("or", is_running, self.is_headed_for(piece))):
                    self.construct(piece[0], is_running)
        self.values = {}
        if repeat:  # Only running threads get this far.
            self.assign(repeat.phis, repeat.args)
            if repeat.target in self.points:
                self.suspend(repeat.target, _SPINNING, ir.constant(uint32, 0))
                return
        out.body.append(ir.Repeat(self.targets[repeat.target]) if repeat else ir.Leave(self.root))

    def assign(self, phis: tuple[ir.Value, ...], values: tuple[ir.Value, ...]) -> None:
        for phi, value in zip(phis, [self.use(value) for value in values], strict=True):
            self.write(phi, value)

    def suspend(self, statement: ir.Statement, state: int, mask: ir.Value) -> None:
        self.write("point", self.points[statement])
        self.write("state", state)
        self.write("mask", mask)
        self.out.body.append(ir.Leave(self.round))

    def wait(self, value: ir.Value, is_running: ir.Value) -> None:
        out, point = self.out, self.points[value]
        out.span = value.span
        with out.when(is_running):
            if value.op in ir.BARRIERS:
                vote = self.use(value.args[0]) if value.args else ir.FALSE
                self.write("vote", out.convert(vote, int32))
                state = _AT_WIDER_BARRIER.get(value.op, _AT_BARRIER)
                self.suspend(value, state, ir.constant(uint32, 0))
            else:
                state = _AT_SYNCWARP if value.op == "syncwarp" else point
                self.suspend(value, state, self.use(value.args[0]))
        with out.when(self.equals(self.read("point"), point)):
            self.write("point", _RUNNING)
            if value.op == "barrier_count":
                self.write(value, self.votes)
            elif value.op not in ir.BARRIERS:
                self.copy([value])

    def construct(self, old: ir.Construct, is_running: ir.Value) -> None:
        out = self.out
        new: ir.Construct = ir.Scope(old.span)
        if isinstance(old, ir.If):
            resumes_then = self.is_headed_for(old.bodies[0])
            new = ir.If(
                out.apply("select", is_running, self.use(old.args[0]), resumes_then), old.span
            )
        elif isinstance(old, ir.Loop):
            with out.when(is_running):
                self.assign(old.params, old.args)
            if old in self.points:
                with out.when(self.equals(self.read("point"), self.points[old])):
                    self.write("point", _RUNNING)
            new = ir.Loop((), old.span)
        self.targets[old] = new
        out.body.append(new)
        for arm, body in zip(old.bodies, new.bodies, strict=True):
            with out.inside(body):
                self.guarded(arm)

    def copy(self, body: ir.Body) -> None:
        """Copy statements that hold no point, with their values in registers."""
        out = self.out
        for old in body:
            if isinstance(old, ir.Jump) and self.points_in([old.target]):
                self.assign(old.phis, old.args)
                out.body.append(ir.Leave(self.targets[old.target]))
                continue
            args = tuple(map(self.use, old.args))
            if isinstance(old, ir.Value):
                out.body.append(value := ir.Value(old.op, old.type, args, old.attr, old.span))
                self.define(old, value)
            elif isinstance(old, ir.Jump):
                out.body.append(type(old)(self.targets[old.target], args))
            else:
                self.copy_construct(old, args)

    def copy_construct(self, old: ir.Construct, args: tuple[ir.Value, ...]) -> None:
        new: ir.Construct
        if isinstance(old, ir.Loop):
            new = ir.Loop(args, old.span)
            self.values.update(zip(old.params, new.params, strict=True))
        else:
            new = ir.If(args[0], old.span) if args else ir.Scope(old.span)
        new.results = tuple(ir.phi(result.type) for result in old.results)
        self.targets[old] = new
        self.out.body.append(new)
        for arm, body in zip(old.bodies, new.bodies, strict=True):
            with self.out.inside(body):
                self.copy(arm)
        for result, value in zip(old.results, new.results, strict=True):
            self.define(result, value)
