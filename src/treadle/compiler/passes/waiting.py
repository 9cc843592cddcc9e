"""Finds where a kernel's threads wait for each other in ways that lockstep cannot serve."""

from __future__ import annotations

from itertools import islice

from treadle.compiler import ir
from treadle.compiler.types import boolean
from treadle.compiler.uniformity import Uniformity

_MAX_PATHS = 64
_MAX_CHOICES = 200
Path = frozenset[tuple[object, int]]
"""A way through a loop's body: for some selects and constructs, which choice it takes."""


def has_divergent_barrier(program: ir.Program) -> bool:
    """Whether threads that have not returned may stand at different barriers, or not at one."""
    every_op = [value.op for value in ir.operations([program.root])]
    syncwarps = every_op.count("syncwarp")
    has_barriers = not ir.BARRIERS.keys().isdisjoint(every_op)
    if not (has_barriers or syncwarps):
        return False
    # With one warp and only its own barrier, a vote decides for all who must meet.
    is_one_warp = program.block == (ir.WARP_SIZE, 1, 1) and not has_barriers
    for construct in Uniformity(program, 0 if is_one_warp else None).divergent - {program.root}:
        for arm in construct.bodies:
            ops = [value.op for value in ir.operations(arm)]
            if not ir.BARRIERS.keys().isdisjoint(ops):
                return True
            # Its other lanes may meet it in the other arm, or after an arm that does not rejoin.
            if 0 < ops.count("syncwarp") < syncwarps and isinstance(construct, ir.If):
                beside = sum(value.op == "syncwarp" for value in ir.operations([construct]))
                if beside > ops.count("syncwarp") or ir.escapes(arm) != {construct}:
                    return True
    return False


def waits_as_one(program: ir.Program, waiting: set[ir.Loop]) -> bool:
    """Whether the block is one warp, all of which waits together, and so only for other blocks."""
    has_warps = ir.holds([program.root], ir.WARP)
    if program.block not in ((1, 1, 1), (ir.WARP_SIZE, 1, 1) if has_warps else None):
        return False
    divergent = Uniformity(program, 0).divergent - {program.root}
    return waiting.isdisjoint(ir.walk(divergent))


def waiting_loops(program: ir.Program) -> set[ir.Loop]:
    """The loops that may run until another thread does something."""
    loops = ir.loops([program.root])
    return {loop for loop in loops if _Loop(loop).waits()}


class _Loop:
    def __init__(self, loop: ir.Loop) -> None:
        self.loop = loop
        self.inside = list(ir.walk(loop.bodies[0]))
        self.operations = [s for s in self.inside if isinstance(s, ir.Value)]
        self.sources = ir.phi_sources([loop])
        self.owners = {
            phi: construct
            for construct in self.inside
            if isinstance(construct, ir.Construct)
            for phi in (*construct.results, *construct.params)
        }
        self.local = {*self.operations, *self.owners, *loop.params}

    def waits(self) -> bool:
        if any(value.op in ir.BARRIERS for value in self.operations):
            return False  # The other threads get their turn anyway.
        inside = set(self.inside)
        exits = (s for s in self.inside if isinstance(s, ir.If) and ir.escapes([s]) - inside)
        deciding = self.causes([branch.args[0] for branch in exits])
        loads = [v for v in deciding if v.op == "load" and v.attr.space != "local"]
        polls = [v for v in deciding if v.op == "atomic" or (v in loads and v.attr.kind == "cv")]
        if (loads or polls) and any(value.op == "pause" for value in self.operations):
            return True
        if any(not self.is_carried(poll.args[1]) for poll in polls):
            return True  # It stays on one cell, unlike the probing of a hash table.
        every_pass = (s for s in self.loop.bodies[0] if isinstance(s, ir.Value))
        renewed = {value.args[:2] for value in every_pass if value.op == "store"}
        watches = polls or (loads and not any(load.args in renewed for load in loads))
        return bool(watches) and not self.loop.step and self.may_stand_still(deciding)

    def causes(self, values: list[ir.Value]) -> set[ir.Value]:
        """The values of the loop that these depend on, by data or by control."""
        found: set[ir.Value] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in self.local and value not in found:
                found.add(value)
                pending += self.sources.get(value, value.args)
                if value.op == "load" and value.attr.space == "local":
                    stores = (op for op in self.operations if op.op == "store")
                    pending += (op.args[2] for op in stores if op.args[0] is value.args[0])
                if owner := self.owners.get(value):
                    pending += (s.args[0] for s in ir.walk([owner]) if isinstance(s, ir.If))
        return found

    def is_carried(self, value: ir.Value) -> bool:
        return not self.causes([value]).isdisjoint(self.loop.params)

    def may_stand_still(self, deciding: set[ir.Value]) -> bool:
        """Whether some path through the body advances none of the parameters that decide."""
        paths: set[Path] = {frozenset()}
        for param in deciding.intersection(self.loop.params):
            following = self.sources[param][-1]
            if following.type is boolean or not self.is_carried(following):
                continue
            own = self.idle_paths(following, {}, 0)
            both = (a | b for a in paths for b in own)
            paths = set(islice((path for path in both if len(dict(path)) == len(path)), _MAX_PATHS))
        return bool(paths)

    def idle_paths(
        self, value: ir.Value, known: dict[ir.Value, set[Path]], depth: int
    ) -> set[Path]:
        """The paths on which a parameter keeps its value. After too many choices, any may."""
        if depth > _MAX_CHOICES:
            return {frozenset()}
        if value not in known:
            known[value] = {frozenset()} if value in self.loop.params else set()
            if value.op == "select" or value in self.owners:
                key = self.owners.get(value) or value.args[0]
                choices = enumerate(self.sources.get(value, value.args[1:]))
                ways = (
                    path | {(key, n)}
                    for n, choice in choices
                    for path in self.idle_paths(choice, known, depth + 1)
                )
                known[value] = set(islice(ways, _MAX_PATHS))
        return known[value]
