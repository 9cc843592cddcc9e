"""Finds the loops that are short and small enough to be written out."""

from __future__ import annotations

from collections.abc import Callable

from treadle.compiler import folding, ir

MAX_TRIPS = 32
MAX_SIZE = 600
"""The most statements that one loop may become."""
_MAX_DEPTH = 200
"""How far back a test is followed. The stack could not hold every chain of a long kernel."""


def trip_count(loop: ir.Loop, resolve: Callable[[ir.Value], ir.Value]) -> int | None:
    """How often the body repeats at most, if constants decide that and it is few."""
    *body, repeat = loop.bodies[0]
    if not isinstance(repeat, ir.Repeat):
        return 0
    local = {*loop.params, *body}
    local.update(*(s.results for s in body if isinstance(s, ir.Construct)))
    known: dict[ir.Value, ir.Value | None] = {}

    def constant(value: ir.Value, depth: int = 0) -> ir.Value | None:
        if value not in local:
            return outer if (outer := resolve(value)).is_constant else None
        if value not in known:
            known[value] = None
            if value.op in ir.PURE and value.args and value.type.kind != "f" and depth < _MAX_DEPTH:
                args = [found for arg in value.args if (found := constant(arg, depth + 1))]
                if len(args) == len(value.args):
                    known[value] = folding.evaluate(value.op, value.type, args)
        return known[value]

    branches = [statement for statement in body if isinstance(statement, ir.If)]
    params = list(map(constant, loop.args))
    for trips in range(MAX_TRIPS + 1):
        known = dict(zip(loop.params, params, strict=True))
        tests = [(branch, test) for branch in branches if (test := constant(branch.args[0]))]
        if not tests:
            break
        for branch, test in tests:
            arm = branch.bodies[1 - test.attr]
            if isinstance(arm[-1], ir.Leave) and ir.escapes(arm) == {loop}:
                return trips
        params = list(map(constant, repeat.args))
    return None


def should_unroll(loop: ir.Loop, resolve: Callable[[ir.Value], ir.Value]) -> bool:
    trips = trip_count(loop, resolve)
    return trips is not None and (trips < 2 or trips * _size(loop.bodies[0], resolve) <= MAX_SIZE)


def _size(body: ir.Body, resolve: Callable[[ir.Value], ir.Value]) -> int:
    """The statements in a body, were its loops written out too."""
    size = len(body)
    for statement in body:
        if statement.bodies:
            trips = trip_count(statement, resolve) if isinstance(statement, ir.Loop) else 1
            size += (trips or MAX_TRIPS) * sum(_size(arm, resolve) for arm in statement.bodies)
    return size
