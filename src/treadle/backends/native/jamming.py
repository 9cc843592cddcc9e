"""Runs several rows of a block side by side, where they load the same items.

In a tiled matrix product each row of threads reads all of one tile, and adds to one chain of sums.
Rows that go together share those loads, and their chains hide each other's latency.
"""

from __future__ import annotations

from collections.abc import Callable

from treadle.backends.native.lanes import Lanes
from treadle.backends.native.segments import Segment
from treadle.backends.native.threads import Threads
from treadle.compiler import ir

_FEWEST_SHARED_LOADS = 4
_MAX_SIZE = 2000


class Jam:
    def __init__(self, segment: Segment, lanes: Lanes, threads: Threads) -> None:
        self.lanes = lanes
        self.threads = threads
        *work, end = segment.bodies[0]
        self.work = [step for step in work if isinstance(step, ir.Value) and _only_reads(step)]
        is_straight = len(self.work) == len(work) and isinstance(end, ir.Leave)
        self.rows = 1
        if is_straight and threads.shape[threads.across] > 1 and not ir.ends_body(segment):
            self.own = self._differing_by_row()
            self.rows = self._rows()

    def _differing_by_row(self) -> set[ir.Value]:
        own: set[ir.Value] = set()
        for value in self.work:
            is_row = value.op in ("thread_idx", "global_idx") and value.attr == self.threads.across
            if value.op in ("restore", "save"):
                own.update((value, value.attr))
            elif is_row or not own.isdisjoint(value.args):
                own.add(value)
        return own

    def _rows(self) -> int:
        """As many as keep their results in half of the registers."""
        lanes, target = self.lanes, self.lanes.target
        loads = (value for value in self.work if value.op == "load" and lanes.is_varying(value))
        if sum(load not in self.own for load in loads) < _FEWEST_SHARED_LOADS:
            return 1
        saved = (step.attr.type.bits * lanes.width for step in self.work if step.op == "save")
        registers = sum(-(-bits // target.register_bits) for bits in saved)
        most = min(target.registers // 2 // max(1, registers), _MAX_SIZE // len(self.work))
        height = self.threads.shape[self.threads.across]
        return next((rows for rows in (8, 4, 2) if rows <= most and height % rows == 0), 1)

    def emit(self, operation: Callable[[ir.Value], None]) -> None:
        lanes, outside = self.lanes, (self.lanes.scalars, self.lanes.vectors)
        values = [(dict(lanes.scalars), dict(lanes.vectors)) for _ in range(self.rows)]
        lanes.computed.clear()
        with self.threads.each_vector(rows=self.rows), self.threads.hiding_shared_memory():
            for step in self.work:
                for row in range(self.rows):
                    lanes.scalars, lanes.vectors = values[row]
                    if row and step in values[0][1] and step not in self.own:
                        lanes.vectors[step] = values[0][1][step]
                        continue
                    with lanes.fn.region(), self.threads.row_after(row):
                        operation(step)
        lanes.scalars, lanes.vectors = outside


def _only_reads(step: ir.Value) -> bool:
    if step.op == "load":
        return step.attr.space != "local" and not step.attr.kind
    return step.op in ir.PURE or step.op in ("restore", "save")
