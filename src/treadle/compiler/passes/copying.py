"""A copy of a program, for a pass that works in place on one that must stay as it is."""

from __future__ import annotations

import copy

from treadle.compiler import ir


def copied(program: ir.Program) -> ir.Program:
    """It shares only the parameters and the constants."""
    values: dict[ir.Value, ir.Value] = {}
    constructs: dict[ir.Construct, ir.Construct] = {}

    def twin(value: ir.Value) -> ir.Value:
        return values.setdefault(value, copy.copy(value))

    def copy_of(old: ir.Statement) -> ir.Statement:
        new = twin(old) if isinstance(old, ir.Value) else copy.copy(old)
        new.args = tuple(values.get(arg, arg) for arg in old.args)
        if isinstance(new, ir.Jump):
            new.target = constructs[new.target]
        elif isinstance(new, ir.Construct) and isinstance(old, ir.Construct):
            constructs[old] = new
            new.params, new.results = tuple(map(twin, old.params)), tuple(map(twin, old.results))
            if isinstance(new, ir.Loop) and new.step:
                new.step = values.get(new.step, new.step)
            new.bodies = tuple(list(map(copy_of, body)) for body in old.bodies)
        return new

    root = copy_of(program.root)
    assert isinstance(root, ir.Scope)
    return program._replace(root=root)
