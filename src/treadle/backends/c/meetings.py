"""How a block's threads can all reach each barrier and warp operation, where a language needs it.

Such an operation is a *meeting*. Every thread walks through every construct that holds one, and a
flag says whether it is really there. If all threads agree on such a construct's tests, it stays a
real branch or loop. They then work those tests out whatever their flags, in *shadow* values.
"""

from __future__ import annotations

from treadle.compiler import folding, ir
from treadle.compiler.uniformity import Stride, Uniformity

MEETINGS = frozenset({*ir.BARRIERS, *ir.WARP})
_SHARED_BY_ALL = "const", "param", "barrier_count"


class _Agreement(Uniformity):
    """A thread that is not there must not read memory, so no test of a load is agreed on."""

    def _of_operation(self, value: ir.Value) -> Stride:
        return None if value.op == "load" else super()._of_operation(value)


class Meetings:
    def __init__(self, program: ir.Program, can_fail: bool) -> None:
        self.inside: dict[ir.Construct, frozenset[str]] = {}
        """The kinds of meeting in each construct."""
        self._survey(program.root)
        holders = [construct for construct, kinds in self.inside.items() if kinds]
        self.may_be_missed = bool(holders) and not Uniformity(program).divergent.isdisjoint(holders)
        """Whether a thread that has not failed may be absent from a meeting."""
        self.needs_flags = self.may_be_missed or (bool(holders) and can_fail)
        self.shadows: dict[ir.Value, ir.Value] = {}
        self.flagged: set[ir.Construct] = set()
        """The constructs that threads leave by changing their flags."""
        if self.needs_flags:
            self._sources = ir.phi_sources([program.root])
            presumed = filter(self._cannot_be_real, self.inside.keys() - {program.root})
            self.flagged = _Agreement(program, None, list(presumed)).divergent
            self._cast_shadows(program.root)

    def is_walked(self, statement: ir.Statement) -> bool:
        """Whether all threads pass through a statement, if they do through the body that has it."""
        if isinstance(statement, ir.Construct):
            return bool(self.inside[statement]) or statement not in self.flagged
        return isinstance(statement, ir.Value) and statement.op in MEETINGS

    def shadow(self, value: ir.Value) -> ir.Value:
        return self.shadows.get(value, value)

    def _survey(self, construct: ir.Construct) -> frozenset[str]:
        kinds: set[str] = set()
        for statement in (statement for body in construct.bodies for statement in body):
            if isinstance(statement, ir.Construct):
                kinds |= self._survey(statement)
            elif isinstance(statement, ir.Value) and statement.op in MEETINGS:
                kinds.add(statement.op)
        self.inside[construct] = frozenset(kinds)
        return self.inside[construct]

    def _cannot_be_real(self, construct: ir.Construct) -> bool:
        if not self.inside[construct]:  # Only the exits of a construct that has meetings are real.
            return not (isinstance(construct, ir.If) and ir.escapes([construct]))
        if not isinstance(construct, ir.Loop):
            return False
        # It must end though no thread is left in it, and whatever they would have checked.
        lo, hi = _bare_bounds(construct.step) if construct.step else (0, 0)
        return lo <= 0 <= hi

    def _cast_shadows(self, root: ir.Construct) -> None:
        needed: set[ir.Value] = set()
        pending: list[ir.Value] = []
        walked = [root]
        for construct in walked:
            if isinstance(construct, ir.If) and construct not in self.flagged:
                pending += construct.args
            statements = (statement for body in construct.bodies for statement in body)
            walked += (s for s in statements if isinstance(s, ir.Construct) and self.is_walked(s))
        while pending:
            if (value := pending.pop()) not in needed and value.op not in _SHARED_BY_ALL:
                needed.add(value)
                pending += self._sources.get(
                    value, value.args[: 2 if value.op == "index" else None]
                )
        self.shadows = {value: ir.phi(value.type) for value in needed if value.op == "phi"}
        for value in filter(needed.__contains__, ir.operations([root])):
            op, args = ("wrap", value.args[:2]) if value.op == "index" else (value.op, value.args)
            twin = ir.Value(op, value.type, tuple(map(self.shadow, args)), value.attr, value.span)
            self.shadows[value] = twin.within(*_bounds(twin, value))


def _bounds(twin: ir.Value, value: ir.Value) -> folding.Bounds:
    """A value's own bounds may rest on a test that no thread has passed."""
    if not twin.args or twin.type.kind == "f":
        return value.lo, value.hi
    return folding.bounds(twin.op, twin.type, twin.args, [(arg.lo, arg.hi) for arg in twin.args])


def _bare_bounds(value: ir.Value, depth: int = 8) -> folding.Bounds:
    """Bounds that rest on no test."""
    is_known = value.op in ir.PURE or value.op in _SHARED_BY_ALL
    if not (is_known and depth):
        return value.type.min, value.type.max
    if not value.args or value.type.kind == "f":
        return value.lo, value.hi
    known = [_bare_bounds(arg, depth - 1) for arg in value.args]
    return folding.bounds(value.op, value.type, value.args, known)
