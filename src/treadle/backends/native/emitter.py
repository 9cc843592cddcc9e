"""A program as one LLVM function, which runs a range of blocks.

    void kernel(worker, launch, scratch, first block, last block)

`launch` is words: the grid, the bytes of dynamic shared memory, then the parameters.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from treadle.backends.native import teams, tracing
from treadle.backends.native.accesses import Accesses
from treadle.backends.native.addresses import Address, is_streaming
from treadle.backends.native.atomics import Atomic, Update
from treadle.backends.native.checks import Checks
from treadle.backends.native.flow import Flow
from treadle.backends.native.fuel import REFUEL, Fuel, cost
from treadle.backends.native.guessing import Guesser
from treadle.backends.native.jamming import Jam
from treadle.backends.native.lanes import Lanes
from treadle.backends.native.layout import Layout, site_numbers, sites
from treadle.backends.native.llvm import Slot, type_name
from treadle.backends.native.reports import Reports
from treadle.backends.native.roots import power_of_root
from treadle.backends.native.schedule import Schedule, schedule
from treadle.backends.native.segments import Segment, split
from treadle.backends.native.strands import plan_strands
from treadle.backends.native.tallies import Deferral, Tally, shows_order
from treadle.backends.native.target import Target
from treadle.backends.native.threads import Threads
from treadle.backends.native.variables import Variable
from treadle.backends.native.warps import warp_operation
from treadle.compiler import ir
from treadle.compiler.interruptions import uninterrupted
from treadle.compiler.types import int32

_GEOMETRY_WORDS = 4
_HEADING = (
    "define void @kernel(ptr %worker, ptr noalias %launch, ptr noalias align 128 %scratch, "
    "{}) nounwind null_pointer_is_valid "
    '"min-legal-vector-width"="512" "probe-stack"="inline-asm"'
)


class Module(NamedTuple):
    text: str
    layout: Layout


def emit(program: ir.Program, target: Target) -> Module:
    """This takes the program apart, so it cannot be used again."""
    numbers = site_numbers(sites(program))
    if teams.is_team(program):
        with uninterrupted():
            from treadle.backends.native.members import MemberEmitter
        return MemberEmitter(schedule(teams.lowered(program), target), target, numbers).module()
    return Emitter(schedule(program, target), target, numbers).module()


class Emitter:
    last_params = "i64 %first, i64 %last"

    def __init__(self, plan: Schedule, target: Target, site_numbers: dict[int, int]) -> None:
        self.plan = plan
        self.program = program = plan.program
        self.lanes = lanes = Lanes(plan, target)
        self.fn = fn = lanes.fn
        self.guesser = guesser = Guesser(lanes)
        self.reports = Reports(lanes, site_numbers)
        self.checks = Checks(guesser, self.reports)
        self.accesses = Accesses(guesser, program)
        self.fuel = Fuel(fn)
        self.flow = Flow(guesser, self.fuel, self.operation)

        statements = list(ir.walk([program.root]))
        self.used = {arg for statement in statements for arg in statement.args}
        self.has_loops = any(isinstance(statement, ir.Loop) for statement in statements)
        self.block_cost = max(1, cost([program.root]) * plan.vectors_per_block)
        self.offsets = ir.allocations(program, "shared") | ir.allocations(program, "local")
        strands = plan_strands(plan)
        self.code, self.block_wide = split(program, plan.guesses)
        segments = [s for s in ir.walk(self.code) if isinstance(s, Segment)]
        self.tracks_returns = any(map(self.may_return, segments))

        types = ["i64"] * _GEOMETRY_WORDS + [type_name(param.type) for param in program.params]
        self.words = [Slot(fn, t, fn.offset("%launch", 8 * n)).get() for n, t in enumerate(types)]
        lanes.scalars.update(zip(program.params, self.words[_GEOMETRY_WORDS:], strict=True))
        deferral = Deferral(program, self.used)
        adds = [] if plan.waits or teams.is_team(program) else deferral.adds
        self.tallies = {
            type_: Tally(lanes, type_, deferral, Update(lanes.one, "add", type_).locked)
            for type_ in dict.fromkeys(add.type for add in adds)
        }
        can_tell = not adds and any(map(shows_order, ir.operations([program.root])))
        self.is_ordered = plan.waits or can_tell
        self.strands = None if self.is_ordered else strands
        is_split = any(not ir.ends_body(segment) for segment in segments)
        self.threads = Threads(lanes, plan, self.words[:3], is_split)
        self.block_slots: dict[ir.Value, Slot] = {}
        self.exported: set[ir.Value] = set()
        self.starts: dict[ir.Construct, str] = {}
        self.ends: dict[ir.Construct, str] = {program.root: fn.name("next")}

    def module(self) -> Module:
        fn, threads = self.fn, self.threads
        self.blocks()
        fn.start("exit")
        for tally in self.tallies.values():
            tally.finish()
        self.fuel.hand_back()
        if any(map(is_streaming, ir.operations([self.program.root]))):
            fn.do("fence seq_cst")  # Nothing else orders such stores.
        fn.do("ret void")
        layout = Layout(
            threads.finish(),
            self.block_cost,
            self.program.block,
            len(self.words),
            self.has_loops,
            self.plan.waits,
            self.is_ordered,
            ir.holds(self.code, {"trace"}),
            self.plan.row_axis,
        )
        helpers = REFUEL * self.has_loops + tracing.DRAIN * layout.is_traced
        return Module(fn.text(_HEADING.format(self.last_params)) + helpers, layout)

    def blocks(self) -> None:
        with self.threads.each_block(self.strands):
            self.one_block()
        self.fn.goto("exit")

    # The scalar code that runs once for a block.

    def one_block(self) -> None:
        if self.tracks_returns:
            with self.threads.each_vector():
                self.threads.alive().set(self.lanes.mask)
        self.block_code(self.code)
        self.fn.start(self.ends[self.program.root])

    def block_slot(self, value: ir.Value) -> Slot:
        if value not in self.block_slots:
            self.block_slots[value] = self.fn.slot(type_name(value.type), is_zeroed=True)
        return self.block_slots[value]

    def read(self, values: Sequence[ir.Value]) -> None:
        for value in values:
            if self.block_wide.stride(value) == 0:
                self.lanes.scalars[value] = self.block_slot(value).get()

    def assign(self, phis: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for phi, value in zip(phis, values, strict=True):
            if self.block_wide.stride(phi) == 0:
                self.block_slot(phi).set(self.block_scalar(value))

    def block_scalar(self, value: ir.Value) -> str:
        return self.block_slot(value).get() if value in self.exported else self.lanes.scalar(value)

    def block_code(self, code: ir.Body) -> None:
        for statement in code:
            if isinstance(statement, Segment):
                self.segment(statement)
            elif isinstance(statement, ir.Construct):
                self.block_construct(statement)
            elif isinstance(statement, ir.Jump):
                self.block_jump(statement)
            elif statement.op in ir.BARRIERS:
                self.block_barrier(statement)
            else:
                self.block_operation(statement)

    def block_operation(self, value: ir.Value) -> None:
        self.operation(value)

    def block_barrier(self, barrier: ir.Value) -> None:
        if barrier.op == "barrier_count":
            self.read([barrier])
            self.block_slot(barrier).set("0")

    def block_jump(self, jump: ir.Jump) -> None:
        self.assign(jump.phis, jump.args)
        if isinstance(jump, ir.Repeat):
            self.block_repeat(jump.target, self.starts[jump.target])
        else:
            self.fn.goto(self.ends[jump.target])

    def block_repeat(self, loop: ir.Loop, top: str) -> None:
        self.fuel.burn(cost(loop.bodies[0]) * self.threads.live_vectors, top)

    def block_construct(self, construct: ir.Construct) -> None:
        fn, starts = self.fn, [self.fn.name("block") for _ in construct.bodies]
        self.starts[construct], self.ends[construct] = starts[0], fn.name("end")
        if isinstance(construct, ir.If):
            fn.branch(self.block_scalar(construct.args[0]), starts[0], starts[1])
        else:
            self.assign(construct.params, construct.args)
            fn.goto(starts[0])
        for start, arm in zip(starts, construct.bodies, strict=True):
            fn.start(start)
            with fn.region():
                self.read(construct.params)
                self.block_code(arm)
        fn.start(self.ends[construct])
        self.read(construct.results)
        if ir.ends_body(construct):
            fn.do("unreachable")

    # The code of the threads.

    def may_return(self, segment: Segment) -> bool:
        """Whether some threads may end in a segment, and others go on to the next."""
        return self.program.root in ir.escapes([segment]) and not ir.ends_body(segment)

    def segment(self, segment: Segment) -> None:
        self.accesses.enter(segment)
        self.guesser.checkpoint = None
        jam = Jam(segment, self.lanes, self.threads)
        if jam.rows == 1:
            self.vector_by_vector(segment)
        else:
            jammed = partial(jam.emit, self.operation)
            self.fn.either(
                self.are_all_alive(), "", jammed, partial(self.vector_by_vector, segment)
            )

    def are_all_alive(self) -> str:
        if not self.tracks_returns:
            return "true"
        lanes, gone = self.lanes, self.fn.slot(self.lanes.mask_name)
        gone.set("0")
        with self.threads.each_vector():
            returned = lanes.masked(self.threads.alive().get(), is_inverted=True)
            gone.set(lanes.one.plain("or", lanes.mask_type, gone.get(), returned))
        return lanes.is_none(gone.get())

    def vector_by_vector(self, segment: Segment) -> None:
        fn, lanes, threads = self.fn, self.lanes, self.threads
        may_return, block_end = self.may_return(segment), self.ends[self.program.root]
        survivors, bound = fn.slot(lanes.mask_name), segment.thread_bound(self.plan.axis)
        survivors.set("0")
        limit, is_short = lanes.scalar(bound) if bound else None, segment.is_short_step
        with threads.each_vector(limit, is_short=is_short), ExitStack() as guards:
            if self.tracks_returns:
                lanes.mask = threads.alive().get()
                guards.enter_context(fn.when(lanes.is_any(lanes.mask), is_likely=True))
            alive = self.flow.segment(segment)
            if may_return:
                threads.alive().set(alive)
                survivors.set(lanes.one.plain("or", lanes.mask_type, survivors.get(), alive))
            self.reports.end_segment(threads.block, threads.thread, self.plan.axis)
        if ir.ends_body(segment):
            fn.goto(block_end)
        elif may_return:
            fn.require(lanes.is_any(survivors.get()), block_end)

    def operation(self, value: ir.Value) -> None:
        fn, lanes = self.fn, self.lanes
        match value.op:
            case op if op in ir.PURE and not value.args:
                lanes.scalars[value] = self.leaf(value)
            case op if op in ir.PURE:
                lanes.define(value)
                if quicker := power_of_root(lanes, value):
                    lanes.vectors[value] = quicker, value.type
            case op if op in ir.WARP:
                warp_operation(lanes, value)
            case "index":
                self.checks.index(value)
            case "check":
                self.checks.check(value)
            case "load":
                self.accesses.load(value, self.address(value))
            case "store":
                self.accesses.store(value.args[2], self.address(value))
            case "prefetch":
                self.accesses.prefetch(self.address(value))
            case "atomic":
                tally = self.tallies.get(value.type) if shows_order(value) else None
                Atomic(value, self.address(value), value in self.used, tally).emit()
            case "print":
                self.reports.print(value)
            case "trace":
                block = fn.arithmetic("shl", self.block_number(), 10)
                thread = self.linear(self.threads.thread, self.program.block)
                tracing.trace(self.guesser, value, fn.arithmetic("add", block, thread))
            case "fence":  # A block runs on one core.
                scope = 'syncscope("singlethread") ' * (value.attr == "block")
                fn.do(f"fence {scope}seq_cst")
            case "pause":
                fn.do(lanes.target.pause)
                self.fuel.rest(lanes.lane(value.args[0], lanes.first_lane(lanes.mask)))
            case _:
                self.between_segments(value, value.attr)

    def block_number(self) -> str:
        return self.linear(self.threads.block, self.threads.grid)

    def linear(self, index: Sequence[str], shape: Sequence[str | int]) -> str:
        number = index[2]
        for axis in (1, 0):
            scaled = self.fn.arithmetic("mul", number, shape[axis])
            number = self.fn.arithmetic("add", scaled, index[axis])
        return number

    def address(self, access: ir.Value) -> Address:
        return Address(self.lanes, access, self.threads.origins)

    def leaf(self, value: ir.Value) -> str:
        if value.op == "allocate":
            return str(self.offsets[value.attr])
        if value.op == "dynamic_shared_bytes":
            return self.words[3]
        fn, threads, axis = self.fn, self.threads, int(value.attr)
        if value.op == "global_idx":
            start = fn.arithmetic("mul", threads.block[axis], self.program.block[axis])
            return fn.arithmetic("add", start, threads.thread[axis])
        indices = {
            "thread_idx": threads.thread,
            "block_idx": threads.block,
            "grid_dim": threads.grid,
        }
        return indices[value.op][axis]

    def between_segments(self, step: ir.Value, value: ir.Value) -> None:
        lanes = self.lanes
        if step.op == "count":
            votes = lanes.count_bits("ctpop", lanes.masked(lanes.bits(step.args[0])), int32)
            total = self.block_slot(value)
            total.set(lanes.one.plain("add", int32, total.get(), votes))
        elif step.op == "export":
            self.exported.add(value)
            self.block_slot(value).set(lanes.scalar(value))
        else:
            variable = Variable(lanes, value)
            slot = self.threads.in_frame(value, variable.name, variable.size)
            if step.op == "restore":
                variable.define(slot.get())
            else:
                slot.set(variable.operand(step.args[0]))
