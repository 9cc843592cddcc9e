"""Where a GPU kernel makes its checks, and where it must ask whether one has failed."""

from __future__ import annotations

from treadle.backends.c.meetings import MEETINGS
from treadle.compiler import ir

_SHARED = "shared", "cluster"
MAX_GROUP = 12
"""The indices of a group are all in registers at once."""


def gather_checks(program: ir.Program) -> None:
    """Move checks up past what they do not need and the host cannot see, in their order.

    One branch then serves several, and the loads between them can overlap.
    """
    for statement in list(ir.walk([program.root])):
        for body in statement.bodies:
            body[:] = _gathered(body)


def _gathered(body: ir.Body) -> ir.Body:
    done: ir.Body = []
    checks: ir.Body = []
    later: dict[ir.Statement, None] = {}  # What the checks pass, and what uses that or them.
    for statement in body:
        op = statement.op if isinstance(statement, ir.Value) else ""
        space = statement.attr.space if op == "store" else ""  # type: ignore[union-attr]
        is_late = any(arg in later or arg in checks for arg in statement.args)
        if op == "load" or space in ("shared", "local") or (op in ir.PURE and is_late):
            later[statement] = None
            continue
        if op not in ir.PURE and (op != "index" or is_late or len(checks) == MAX_GROUP):
            done += (*checks, *later)
            checks, later = [], {}
        (checks if op == "index" else done).append(statement)
    return [*done, *checks, *later]


def watchful_loops(program: ir.Program, waiting: set[ir.Loop]) -> set[ir.Loop]:
    """The loops that might never end for want of what a thread that failed was to write."""
    if not ir.holds([program.root], MEETINGS):
        return waiting
    loops = ir.loops([program.root])
    return waiting | {loop for loop in loops if not _has_own_range(loop)}


def _has_own_range(loop: ir.Loop) -> bool:
    """Whether a loop counts between ends that no other thread of the block has given it."""
    if not loop.step:
        return False
    test = next((branch.args for branch in loop.bodies[0] if isinstance(branch, ir.If)), ())
    seen, pending = set(), [loop.step, loop.args[0], *test]
    while pending:
        if (value := pending.pop()) not in seen:
            if value.op == "shuffle" or (value.op == "load" and value.attr.space in _SHARED):
                return False
            seen.add(value)
            pending += value.args
    return True
