"""Gives warp operations their full meaning on a GPU, which leaves absent lanes undefined."""

from __future__ import annotations

import math

from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.passes.waiting import has_divergent_barrier, waiting_loops
from treadle.compiler.types import boolean, int64, uint32
from treadle.compiler.uniformity import Uniformity

ALL_LANES = ir.constant(uint32, uint32.max)
_SOURCES = {"up": "sub", "down": "add", "xor": "xor"}


def define_absent_lanes(program: ir.Program) -> None:
    """Rewrite a program so that no result depends on a lane that takes no part.

    Where a whole warp provably runs an operation, it stays the one instruction that it is.
    """
    if ir.holds([program.root], ir.WARP):
        _Rewriter(program).rewrite(program.root.bodies[0], is_together=True)


def _tested_bits(test: ir.Value) -> ir.Value | None:
    """The `x & y` of a test that is `x & y != 0`, if it fits in 32 bits."""
    if test.op != "ne":
        return None
    word, other = test.args
    is_masked = word.op == "and" and word.lo >= 0 and word.hi <= uint32.max
    return word if is_masked and other.lo == other.hi == 0 else None


class _Rewriter:
    def __init__(self, program: ir.Program) -> None:
        self.program = program
        is_by_rows = program.block[0] % ir.WARP_SIZE == 0
        self.divergent = Uniformity(program, 0 if is_by_rows else None).divergent
        self.lacks_lanes = math.prod(program.block) % ir.WARP_SIZE != 0
        self.may_be_held_up = bool(waiting_loops(program)) or has_divergent_barrier(program)
        """Whether some lanes may be waiting for others, so that gathering a warp could hang."""

    def rewrite(self, body: ir.Body, is_together: bool) -> None:
        """`is_together` says that the lanes that have not returned all run this body."""
        out, statements = Builder(body), body.copy()
        body.clear()
        for statement in statements:
            if isinstance(statement, ir.Construct):
                is_uniform = is_together and statement not in self.divergent
                may_return = self.program.root in ir.escapes([statement])
                if may_return and (not is_uniform or isinstance(statement, ir.Loop)):
                    self.lacks_lanes |= self.program.root in self.divergent
                for arm in statement.bodies:
                    self.rewrite(arm, is_uniform)
            elif isinstance(statement, ir.Value) and statement.op in ir.WARP:
                out.span = statement.span
                self.operation(out, statement, is_together)
            body.append(statement)

    def operation(self, out: Builder, value: ir.Value, is_together: bool) -> None:
        """Change `value` in place, so that its users need not, and emit what must precede it."""
        can_gather = is_together and not self.may_be_held_up
        if value.op == "active_lanes":
            if can_gather:  # A GPU may let a warp drift apart, and a vote gathers it.
                value.op, value.args = "ballot", (ALL_LANES, ir.TRUE)
            return
        named, *operands = value.args
        mask = ALL_LANES
        if not can_gather and named.lo != uint32.max:  # A lane must be in its own mask.
            own = out.apply("shl", ir.constant(uint32, 1), self.lane(out))
            is_named = out.convert(out.apply("and", named, own), boolean)
            mask = out.apply("select", is_named, named, own)
        value.args = mask, *operands
        if value.op in ("ballot", "match") and named.lo != uint32.max:
            lanes = out.emit(value.op, uint32, *value.args)
            value.op, value.args = "and", (lanes, named)
        elif value.op == "ballot" and is_together and (word := _tested_bits(operands[0])):
            # In a warp that may have parted, ptxas can run out of predicates for this form.
            value.args, value.attr = (mask, word), "word"
        elif value.op == "shuffle" and (
            self.lacks_lanes or not is_together or mask is not ALL_LANES
        ):
            source = out.convert(operands[1], uint32)
            if value.attr != "index":
                source = out.apply(_SOURCES[value.attr], self.lane(out), source)
            present = out.apply("shr", out.emit("ballot", uint32, mask, ir.TRUE), source)
            is_present = out.convert(out.apply("and", present, ir.constant(uint32, 1)), boolean)
            moved = out.emit("shuffle", value.type, *value.args, attr=value.attr)
            value.op, value.args, value.attr = "select", (is_present, moved, operands[0]), None

    def lane(self, out: Builder) -> ir.Value:
        rank = ir.constant(uint32, 0)
        for axis, size in reversed(list(enumerate(self.program.block))):
            if size > 1:
                index = out.emit("thread_idx", int64, attr=axis).within(0, size - 1)
                rows = out.apply("mul", rank, ir.constant(uint32, size))
                rank = out.apply("add", rows, out.convert(index, uint32))
        return out.apply("and", rank, ir.constant(uint32, 31)).within(0, 31)
