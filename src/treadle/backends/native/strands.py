"""Cuts a run of blocks into strands that take turns, so that a core follows several streams.

A processor fetches only so far ahead in each stream of memory. With one or two streams, that leaves
part of its bandwidth unused.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from treadle.backends.native.instructions import Instructions
from treadle.backends.native.schedule import Schedule
from treadle.backends.native.tallies import is_global_access
from treadle.compiler import ir
from treadle.compiler.types import int64

_STRANDS_BY_STREAMS = {1: 4, 2: 2, 3: 2, 4: 2}
_TURN_BYTES = 1024
"""During a much longer turn, the prefetcher stops in the other strands."""
_FEWEST_TURNS = 16
_MAX_STRIDE = 32


class Strands(NamedTuple):
    number: int
    turn: int
    """What runs before the next strand does: threads if blocks fuse, and otherwise blocks."""

    @contextmanager
    def each_turn(self, one: Instructions, start: str, stop: str) -> Iterator[tuple[str, str]]:
        """Loop over a range in pieces, taken from each strand in rotation."""
        fn, turn, round_ = one.fn, self.turn, self.number * self.turn

        def capped(first: str, length: str | int) -> str:
            return one.intrinsic("smin", int64, fn.arithmetic("add", first, length), stop)

        rounded_up = fn.arithmetic("add", fn.arithmetic("sub", stop, start), round_ - 1)
        turns = fn.arithmetic("udiv", rounded_up, round_)
        span = fn.arithmetic("mul", one.intrinsic("umax", int64, turns, str(_FEWEST_TURNS)), turn)
        leads = fn.count(start, capped(start, span), turn)
        with leads as lead, fn.count(lead, stop, span) as first:
            yield first, capped(first, turn)


def plan_strands(plan: Schedule) -> Strands | None:
    """None unless each thread takes one step along a few arrays, and reaches nothing else."""
    program = plan.program
    loops = ir.loops([program.root])
    if program.block[1:] != (1, 1) or any(map(is_global_access, ir.operations(loops))):
        return None
    streams: dict[ir.Value, int] = {}
    for access in filter(is_global_access, ir.operations([program.root])):
        stride = plan.guesses.stride(access.args[1])
        if stride is None or abs(stride) > _MAX_STRIDE:
            return None
        if stride:
            streams[access.args[0]] = abs(stride)
    if len(streams) not in _STRANDS_BY_STREAMS:
        return None
    threads = _TURN_BYTES // max(streams.values())
    blocks, vectors = -(-threads // program.block[0]), -(-threads // plan.width)
    turn = vectors * plan.width if plan.max_run else blocks
    return Strands(_STRANDS_BY_STREAMS[len(streams)], turn)
