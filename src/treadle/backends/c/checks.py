"""Brings index checks together, so that one branch serves several and loads can overlap."""

from __future__ import annotations

from treadle.compiler import ir

MAX_GROUP = 12
"""The indices of a group are all in registers at once."""


def gather_checks(program: ir.Program) -> None:
    """Move checks up past what they do not need and the host cannot see. They keep their order."""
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
