"""Keeps the barriers under a kernel's outermost guard in uniform flow."""

from __future__ import annotations

from treadle.compiler import ir


def return_early(program: ir.Program) -> None:
    """Turn a final `if test: body` into `if not test: return`, so the body's flow is uniform."""
    body = program.root.bodies[0]
    while len(body) > 1 and isinstance(last := body[-2], ir.If) and isinstance(body[-1], ir.Leave):
        empty, full = sorted(last.bodies, key=len)
        has_barriers = ir.holds(full, ir.BARRIERS)
        if len(empty) > 1 or not isinstance(full[-1], ir.Leave) or not has_barriers:
            break
        body[-1:-1] = full[:-1]
        empty[:], full[:] = [ir.Leave(program.root)], [ir.Leave(last)]
