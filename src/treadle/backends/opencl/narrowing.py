"""Makes `1.0 if test else 0.0` a choice in float32, where it is only ever rounded to that."""

from __future__ import annotations

from treadle.compiler import folding, ir
from treadle.compiler.types import float32, float64


def narrow_choices(program: ir.Program) -> None:
    """Round what is chosen from, instead of what was chosen. This changes the program."""
    flows = [flow for user in ir.walk([program.root]) for flow in _flows(user)]
    choices = {end for _, end in flows if end and end.type is float64}
    while wide := {
        arg
        for arg, end in flows
        if arg in choices and not (end in choices or (end and end.type is float32))
    }:
        choices -= wide
    for body in [body for construct in ir.walk([program.root]) for body in construct.bodies]:
        body[:] = [new for user in body for new in (*_round_operands(user, choices), user)]
    for choice in choices:
        choice.type = float32


def _flows(user: ir.Statement) -> list[tuple[ir.Value, ir.Value | None]]:
    """Each operand, and the value that it becomes if it is only chosen, or rounded to float32."""
    ends: list[ir.Value | None] = [None] * len(user.args)
    if isinstance(user, ir.Jump):
        ends = [*user.phis]
    elif isinstance(user, ir.Loop):
        ends = [*user.params]
    elif isinstance(user, ir.Value) and user.op == "select":
        ends = [None, user, user]
    elif isinstance(user, ir.Value) and user.op == "convert" and user.type is float32:
        ends = [user]
    return list(zip(user.args, ends, strict=True))


def _round_operands(user: ir.Statement, choices: set[ir.Value]) -> list[ir.Value]:
    """Round the operands that enter a choice. Return the operations that must come first."""
    args, added = [], []
    for arg, end in _flows(user):
        if end not in choices or arg in choices:
            args.append(arg)
        elif constant := folding.evaluate("convert", float32, [arg]):
            args.append(constant)
        else:
            added.append(ir.Value("convert", float32, (arg,), span=arg.span))
            args.append(added[-1])
    user.args = tuple(args)
    return added
