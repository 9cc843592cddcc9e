"""Fetches what threads will load next, while they work on what they have.

A GPU hides the wait for memory behind other blocks. Here a block that loads a tile and then works
in shared memory would leave the memory idle, and then wait for it. So would a stencil, most of
whose loads find rows that are already in the cache.
"""

from __future__ import annotations

from treadle.backends.native.guesses import Guesses
from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.types import int64

AHEAD, _FARTHEST = 1024, 32768
"""Bytes ahead. Nearer would come too late, and farther would not stay in the cache."""
_MAX_DEPTH = 12


def leading_loads(program: ir.Program, guesses: Guesses) -> set[ir.Value]:
    """Of each array that is read along neighbouring rows, a load from the last: the new one."""
    rows: dict[ir.Value, dict[int, ir.Value]] = {}
    for load in ir.operations([program.root]):
        if load.op == "load" and load.attr == ir.Access("global"):
            base, offset = load.args
            if offset.op == "add" and guesses.stride(offset) == load.type.itemsize:
                row = sum(_shift(term) for term in offset.args if guesses.stride(term) == 0)
                rows.setdefault(base, {}).setdefault(row, load)
    return {loads[max(loads)] for loads in rows.values() if len(loads) > 1}


def _shift(value: ir.Value, depth: int = 0) -> int:
    """The k of a row `y + k`, which may be clamped or wrapped, and is scaled by its stride."""
    if depth > _MAX_DEPTH or value.op not in ("add", "sub", "mul", "index", "wrap", "min", "mod"):
        return 0
    first, second = value.args[:2]
    shift = _shift(first, depth + 1)
    if value.op not in ("add", "sub"):
        return shift
    more = second.attr if second.is_constant else _shift(second, depth + 1)
    return int(shift + more if value.op == "add" else shift - more)


def prefetch_tiles(program: ir.Program) -> None:
    """In place, before each load whose address moves evenly with a loop of tiles or the block."""
    if not ir.holds([program.root], {"prefetch"}):
        counters = {loop.params[0]: loop for loop in ir.loops([program.root]) if loop.step}
        _visit(program.root.bodies[0], _Motion(program, counters, None))


def _visit(body: ir.Body, motion: _Motion) -> None:
    statements, body[:] = body[:], []
    for statement in statements:
        is_staged = isinstance(statement, ir.Loop) and ir.holds([statement], ir.BARRIERS)
        for arm in statement.bodies:
            _visit(arm, motion.along(statement) if is_staged else motion)
        if isinstance(statement, ir.Value) and statement.op == "load":
            _prefetch(statement, motion, Builder(body))
        body.append(statement)


def _prefetch(load: ir.Value, motion: _Motion, out: Builder) -> None:
    base, offset = load.args
    if load.attr != ir.Access("global") or base not in motion.program.params:
        return
    scratch = Builder([])
    step = motion.of(offset, scratch)
    if step is None or (step.is_constant and not 0 < step.attr <= _FARTHEST):
        return
    if motion.loop is None:
        if not step.is_constant or motion.program.block[1:] != (1, 1):
            return
        step = ir.constant(int64, -(-AHEAD // step.attr) * step.attr)
    out.body += scratch.body
    out.emit("prefetch", ir.void, base, out.apply("add", offset, step), attr=load.attr)


class _Motion:
    """How far integers move from one pass of a loop to the next, or else from block to block."""

    def __init__(
        self, program: ir.Program, counters: dict[ir.Value, ir.Loop], loop: ir.Statement | None
    ) -> None:
        self.program = program
        self.counters = counters
        self.loop = loop

    def along(self, loop: ir.Statement) -> _Motion:
        return _Motion(self.program, self.counters, loop)

    def of(self, value: ir.Value, out: Builder, depth: int = 0) -> ir.Value | None:
        """None if it moves unevenly, or may. A wrong answer only wastes a prefetch."""
        if loop := self.counters.get(value):
            step = loop.step if loop is self.loop else self.of(loop.args[0], out, depth + 1)
            return step if step and step.type is int64 else None
        if value.op in ("block_idx", "global_idx") and value.attr == 0 and self.loop is None:
            return ir.ONE if value.op == "block_idx" else ir.constant(int64, self.program.block[0])
        if value.op == "phi" or depth > _MAX_DEPTH or (value.args and value.type is not int64):
            return None
        if value.op in ("index", "wrap"):
            return self.of(value.args[0], out, depth + 1)
        steps = [step for arg in value.args if (step := self.of(arg, out, depth + 1))]
        if len(steps) < len(value.args) or value.op == "load":
            return None
        moving = [step for step in steps if not (step.is_constant and step.attr == 0)]
        if not moving:
            return ir.ZERO
        if value.op in ("add", "sub"):
            return out.apply(value.op, *steps)
        if value.op == "mul" and len(moving) == 1:
            return out.apply("mul", moving[0], value.args[steps[0] is moving[0]])
        return None
