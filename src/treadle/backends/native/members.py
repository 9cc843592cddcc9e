"""One block of a team as an LLVM function, which can stop and go on later.

    void kernel(worker, launch, the block's scratch memory, cluster, rank, point to go on from)

A block stops at each cluster or grid barrier. It also stops now and then in loops around barriers,
since those may be waiting for another block. Its threads' values are in its frame between segments
anyway, and here those of the block's own code are too, so nothing need be saved.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from treadle.backends.native import teams
from treadle.backends.native.emitter import Emitter, Module
from treadle.backends.native.llvm import Slot, type_name
from treadle.backends.native.schedule import Schedule
from treadle.backends.native.segments import Segment
from treadle.backends.native.target import Target
from treadle.compiler import ir

_PASSES_IN_A_TURN = 16


class MemberEmitter(Emitter):
    last_params = "i64 %cluster, i64 %rank, i64 %point"

    def __init__(self, plan: Schedule, target: Target, site_numbers: dict[int, int]) -> None:
        super().__init__(plan, target, site_numbers)
        self.kept: dict[ir.Value, Slot] = {}
        """The values of the block's own code. No register outlives a stop."""
        self.points: dict[int, str] = {}

    def module(self) -> Module:
        text, layout = super().module()
        return Module(text + teams.scheduler(), layout)

    def blocks(self) -> None:
        fn, root = self.fn, self.program.root
        self.threads.join_cluster("%cluster", "%rank", distance=self.words[4])
        entry, begin = fn.block, fn.name("begin")
        fn.start(begin)
        with fn.region():
            self.one_block()
        self.stop("ended")
        if {"cluster_barrier", "grid_barrier"} <= {value.op for value in ir.operations([root])}:
            self.report_deadlock()
        cases = " ".join(f"i64 {point}, label %{label}" for point, label in self.points.items())
        entry.append(f"  switch i64 %point, label %{begin} [{cases}]")

    def stop(self, state: str, then: str | None = None) -> None:
        """Return to the scheduler, which may later have the block go on at the label `then`."""
        point = len(self.points) + 1
        if then:
            self.points[point] = then
        self.fn.do(f"store [2 x i64] [i64 {teams.STATES[state]}, i64 {point}], ptr %scratch")
        self.fn.goto("exit")

    def report_deadlock(self) -> None:
        self.points[teams.STUCK] = label = self.fn.name("stuck")
        self.fn.start(label)
        segment = Segment()
        failure = ir.Value("check", ir.void, (ir.FALSE,), ir.DEADLOCK)
        segment.bodies[0].extend((failure, ir.Leave(self.program.root)))
        self.segment(segment)

    def block_number(self) -> str:
        first = self.fn.arithmetic("mul", "%cluster", math.prod(self.program.cluster))
        return self.fn.arithmetic("add", first, "%rank")

    def block_barrier(self, barrier: ir.Value) -> None:
        if barrier.op in teams.STATES:
            self.stop(barrier.op, then := self.fn.name("resume"))
            self.fn.start(then)
        else:
            super().block_barrier(barrier)

    def block_repeat(self, loop: ir.Loop, top: str) -> None:
        fn, passes = self.fn, self.threads.in_block("passes", "i64")
        super().block_repeat(loop, fuelled := fn.name("fuelled"))
        fn.start(fuelled)
        passes.set(count := fn.emit(f"add i64 {passes.get()}, 1"))
        rest = fn.emit(f"urem i64 {count}, {_PASSES_IN_A_TURN}")
        fn.require(fn.emit(f"icmp eq i64 {rest}, 0"), top, is_likely=False)
        self.stop("yielded", top)

    # Each statement of the block fetches what it needs, and leaves nothing in registers.

    def block_slot(self, value: ir.Value) -> Slot:
        return self.threads.in_block(value, type_name(value.type))

    def keep(self, value: ir.Value) -> None:
        if (scalar := self.lanes.scalars[value]).startswith("%"):
            self.kept[value] = self.threads.in_block(("kept", value), type_name(value.type))
            self.kept[value].set(scalar)

    def fetch(self, values: Sequence[ir.Value]) -> None:
        self.lanes.scalars.update({v: self.kept[v].get() for v in values if v in self.kept})

    def read(self, values: Sequence[ir.Value]) -> None:
        super().read(values)
        for value in values:
            if self.block_wide.stride(value) == 0:
                self.keep(value)

    def block_scalar(self, value: ir.Value) -> str:
        self.fetch([value])
        return super().block_scalar(value)

    def block_operation(self, value: ir.Value) -> None:
        self.fetch(value.args)
        with self.fn.region():
            super().block_operation(value)
        self.keep(value)

    def segment(self, segment: Segment) -> None:
        self.fetch(list(self.kept))  # LLVM drops those that the segment does not use.
        with self.fn.region():
            super().segment(segment)
