"""What costs time on the CPU, by the schedule that the emitter is given."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.backends.costs import Costs, Finding, apart, irregular
from treadle.backends.native import target, teams
from treadle.backends.native.accesses import MAX_INTERLEAVE
from treadle.backends.native.schedule import schedule
from treadle.compiler import ir
from treadle.compiler.passes.copying import copied
from treadle.compiler.passes.resumable import resumable_if_needed
from treadle.compiler.passes.waiting import waiting_loops


class NativeCosts(Costs):
    group = "vector"

    def __init__(self, program: ir.Program) -> None:
        self.block = program.block
        program = teams.lowered(program) if teams.is_team(program) else program
        waiting = waiting_loops(twin := copied(program))
        self._stops = [] if resumable_if_needed(twin, waiting) is twin else _stops(program)
        plan = schedule(program, target.host())
        self.program, self.guesses, self.axis, self.width = plan[:4]
        self._across = []

    @property
    def summary(self) -> str:
        return f"Threads run as vectors of {self.width} lanes, along {'xyz'[self.axis]}."

    def findings(self) -> Iterator[Finding]:
        text = "threads may stop here apart, so each block saves its state and runs in rounds"
        yield from (Finding("rounds", stop.span, text) for stop in self._stops)
        for finding in super().findings():
            if not (self._stops and finding.kind.startswith("divergent")):  # In rounds, all is.
                yield finding

    def access(self, value: ir.Value) -> tuple[str, str] | None:
        """This follows `Accesses`. An atomic goes lane by lane in any case."""
        if value.op == "atomic":
            return None
        is_load, stride = value.op == "load", self.stride_of(value)
        size = (value if is_load else value.args[2]).type.itemsize
        by_lane = f"each lane is {'loaded' if is_load else 'stored'} by itself"
        if value.attr.space == "local":  # The lanes' arrays are interleaved.
            return None if stride == 0 else (irregular(value), by_lane)
        if stride is None:
            is_packed = not is_load and value.attr.space == "shared" and _is_rank(value.args[1])
            return None if is_packed else (irregular(value), by_lane)
        if stride in (0, size, -size):
            return None
        if is_load and abs(stride) <= MAX_INTERLEAVE * size and stride % size == 0:
            return "strided", f"{apart(stride)}, so a wider load is shuffled"
        return "strided", f"{apart(stride)}, so {by_lane}"

    def check(self, index: ir.Value) -> str | None:
        """For evenly spaced indices, scalar compares serve a whole vector."""
        return "a compare in each lane" if self.guesses.stride(index) is None else None

    def is_negligible(self, double: ir.Value) -> bool:
        return self.guesses.exact.stride(double) == 0


def _stops(program: ir.Program) -> list[ir.Value | ir.Loop]:
    barriers = (value for value in ir.operations([program.root]) if value.op in ir.BARRIERS)
    return [*waiting_loops(program)] or [*barriers]


def _is_rank(offset: ir.Value) -> bool:
    """Whether an offset counts the lanes below, as in the stores that `packing` does whole."""
    if offset.op == "popc":
        return offset.args[0].op == "and"
    is_linear = offset.op in ("add", "mul", "convert", "index", "wrap")
    return is_linear and any(map(_is_rank, offset.args[:2]))
