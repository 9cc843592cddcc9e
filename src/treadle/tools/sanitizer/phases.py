"""Finds the accesses to shared memory that barriers part from all that they could race with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from treadle.compiler import ir

Phases = frozenset[ir.Statement]
"""The barriers that a thread may have passed last. The program's root stands for none."""


def quiet_accesses(
    program: ir.Program, memories_of: Callable[[ir.Value], Iterable[Hashable]]
) -> set[ir.Value]:
    """This takes it that a block's threads are always at the same barrier, which is checked."""
    operations = list(ir.operations([program.root]))
    if any(value.op == "map_shared" for value in operations):
        return set()
    flow = _Flow(program)
    accesses = [v for v in operations if isinstance(v.attr, ir.Access) and v.attr.space == "shared"]
    ops = ["load"]
    if all(value.op != "fence" for value in operations):  # Or atomics might order other accesses.
        ops.append("atomic")
    quiet: set[ir.Value] = set()
    for op in ops:
        busy: dict[Hashable, Phases] = defaultdict(frozenset)
        for rival in (access for access in accesses if access.op != op):
            for memory in memories_of(rival.args[0]):
                busy[memory] |= flow.phases[rival]
        quiet |= {
            access
            for access in accesses
            if access.op == op
            and (op == "atomic" or not access.attr.kind)
            and all(busy[m].isdisjoint(flow.phases[access]) for m in memories_of(access.args[0]))
        }
    return quiet


class _Flow:
    def __init__(self, program: ir.Program) -> None:
        self.phases: dict[ir.Statement, Phases] = {}
        self._jumps: dict[tuple[type, ir.Construct], Phases] = defaultdict(frozenset)
        self._is_changing = True
        while self._is_changing:
            self._is_changing = False
            self._visit([program.root], frozenset({program.root}))

    def _visit(self, body: ir.Body, current: Phases) -> None:
        for statement in body:
            self.phases[statement] = current
            if isinstance(statement, ir.Construct):
                for arm in statement.bodies:
                    self._visit(arm, current | self._jumps[ir.Repeat, statement])
                current = self._jumps[ir.Leave, statement]
            elif isinstance(statement, ir.Jump):
                key = type(statement), statement.target
                self._is_changing |= key[0] is ir.Repeat and not current <= self._jumps[key]
                self._jumps[key] |= current
            elif statement.op in ir.BARRIERS:
                current = frozenset({statement})
