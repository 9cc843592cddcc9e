"""Decides which threads become the lanes of a vector."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from treadle.backends.native.guesses import Guesses
from treadle.backends.native.interleave import interleave_strided_loops
from treadle.backends.native.lookahead import prefetch_tiles
from treadle.backends.native.peeling import peel_loops
from treadle.backends.native.target import Target
from treadle.backends.native.teams import is_team
from treadle.compiler import ir
from treadle.compiler.passes.dead_code import remove_dead_code
from treadle.compiler.passes.resumable import resumable_if_needed
from treadle.compiler.passes.simplify import Simplifier
from treadle.compiler.passes.waiting import waiting_loops
from treadle.compiler.types import int64
from treadle.compiler.verifier import verify

_LOOP_WEIGHT = 8
_NARROWEST = 8
_INTERLEAVED_THREADS = 4096
_TILE_EDGE = 32
_ANY_RUN = 1 << 31


class Schedule(NamedTuple):
    program: ir.Program
    guesses: Guesses
    axis: int
    width: int
    max_run: int
    """How many neighbouring blocks along the axis may run as one. 0 if each runs by itself."""
    waits: bool
    """Whether a thread may wait for one of another block."""

    @property
    def row_axis(self) -> int | None:
        """The axis, if a run of blocks is several rows of threads, each as long as the grid."""
        has_rows = self.program.block[self.axis] < math.prod(self.program.block)
        return self.axis if has_rows and self.max_run == _ANY_RUN else None

    @property
    def vectors_per_row(self) -> int:
        """Along the axis, in the longest run."""
        return -(-self.program.block[self.axis] * max(1, self.max_run) // self.width)

    @property
    def vectors_per_run(self) -> int:
        block = self.program.block
        return self.vectors_per_row * math.prod(block) // block[self.axis]

    @property
    def vectors_per_block(self) -> int:
        return -(-math.prod(self.program.block) // self.width)


def schedule(program: ir.Program, target: Target) -> Schedule:
    program = program if is_team(program) else peel_loops(program)
    waiting = waiting_loops(program)
    program = resumable_if_needed(program, waiting)
    values = list(ir.operations([program.root]))
    has_warps = any(value.op in ir.WARP for value in values)
    keeps_order = bool(waiting) or has_warps or any(value.op == "print" for value in values)
    has_shared = bool(ir.allocations(program, "shared"))
    has_barriers = any(value.op in ir.BARRIERS for value in values)
    is_traced = any(value.op == "trace" for value in values)  # Its lanes are threads in order.
    can_fuse = not (keeps_order or has_shared or has_barriers or is_traced or is_team(program))
    fusable = [n for n in range(3) if can_fuse and not any(_is_within(v, n) for v in values)]
    threads = math.prod(program.block)
    is_awkward = program.block[0] % ir.WARP_SIZE if keeps_order else max(program.block) < _NARROWEST
    if is_awkward and program.block[0] < threads and not fusable:
        program = _Flattener(program, is_small=False).run()._replace(block=(threads, 1, 1))
        remove_dead_code(program)
    if has_barriers and not (waiting or is_traced or is_team(program)):
        prefetch_tiles(program)
    longest_run = _ANY_RUN
    if fusable and interleave_strided_loops(program):  # One block alone is too short a stream.
        verify(program)
        longest_run = max(1, _INTERLEAVED_THREADS // threads)

    def along(axis: int) -> tuple[float, Schedule]:
        size, is_fused = program.block[axis], axis in fusable
        is_warp = has_warps or (axis == 0 and size >= ir.WARP_SIZE and _trusts_lockstep(program))
        width = ir.WARP_SIZE if is_warp else _width(0 if is_fused else size, values, target)
        guesses = Guesses(program, axis, width)
        if not is_warp and (fewer := _width_for_loops(program, guesses, target)) < width:
            guesses = Guesses(program, axis, width := fewer)
        costs = list(_access_costs(program.root.bodies[0], guesses))
        run = longest_run if is_fused else 0
        # Long runs suit the prefetcher, but an access across rows wants a tile that stays cached.
        if size < threads and any(is_across for _, is_across in costs):
            run = min(run, max(1, _TILE_EDGE // size))
        idleness = 1.0 if is_fused else -(-size // width) * width / size
        plan = Schedule(program, guesses, axis, width, run, bool(waiting))
        return (1 + sum(cost for cost, _ in costs)) * idleness, plan

    others = (
        [] if keeps_order or is_traced else [axis for axis in (1, 2) if program.block[axis] > 1]
    )
    return min(map(along, [0, *others]), key=lambda option: option[0])[1]


def _is_within(value: ir.Value, axis: int) -> bool:
    """Whether a value tells where one block ends and the next begins."""
    return value.op in ("thread_idx", "block_idx") and value.attr == axis


def _trusts_lockstep(program: ir.Program) -> bool:
    """Whether shared memory may be written and then read with no barrier between.

    The last steps of many reductions do that, and are right only if a warp moves as one.
    """

    def steps(statement: ir.Construct) -> list[str]:
        return [
            value.op
            for value in ir.operations([statement])
            if value.op in ir.BARRIERS
            or (value.op in ("load", "store") and value.attr.space == "shared")
        ]

    loops = (steps(loop) * 2 for loop in ir.loops([program.root]))
    return any(("store", "load") in pairwise(order) for order in (steps(program.root), *loops))


def _width_for_loops(program: ir.Program, guesses: Guesses, target: Target) -> int:
    """The most lanes that suit every loop."""
    width = ir.WARP_SIZE
    for loop in (loop for loop in ir.loops([program.root]) if loop.step):
        if guesses.stride(loop.args[0]) is None:
            # Each thread walks its own range, as over sparse rows, and the longest sets the time.
            return _NARROWEST
        inside = list(ir.walk(loop.bodies[0]))
        live = {arg for statement in inside for arg in statement.args}.difference(inside)
        bits = sum(value.type.bits for value in live if guesses.stride(value) is None)
        if bits * ir.WARP_SIZE > target.registers * target.register_bits:
            width = ir.WARP_SIZE // 2
    return width


def _width(row: int, values: list[ir.Value], target: Target) -> int:
    """Four registers to a value hide the latency of arithmetic. `row` is 0 if it is unbounded."""
    floats = [value.type.bits for value in values if value.type.kind == "f"]
    bits = 64 if 2 * floats.count(64) > len(floats) else 32
    width = min(ir.WARP_SIZE, 4 * target.register_bits // bits)
    while row and width > _NARROWEST and row % width and row < 2 * width:
        width //= 2
    return width


def _access_costs(body: ir.Body, guesses: Guesses, weight: int = 1) -> Iterator[tuple[int, bool]]:
    """For each access a rough cost, and whether its lanes are far apart at a regular stride."""
    for statement in body:
        inner = weight * (_LOOP_WEIGHT if isinstance(statement, ir.Loop) else 1)
        for arm in statement.bodies:
            yield from _access_costs(arm, guesses, inner)
        if isinstance(statement, ir.Value) and statement.op in ("load", "store"):
            stride = guesses.stride(statement.args[1])
            is_load = statement.op == "load"
            size = (statement if is_load else statement.args[2]).type.itemsize
            is_near = stride is not None and abs(stride) <= 4 * size
            cost = 1 if stride in (0, size, -size) else 3 if is_near else 8 if is_load else 12
            yield weight * cost, stride is not None and not is_near


class _Flattener(Simplifier):
    """Numbers a block's threads along x alone, so that a vector may span several rows."""

    def operation(self, old: ir.Value, args: list[ir.Value]) -> ir.Value:
        out, block = self.out, self.program.block
        if old.op not in ("thread_idx", "global_idx"):
            value = out.emit(old.op, old.type, *args, attr=old.attr)
            return value.within(old.lo, old.hi) if old.op in ("block_idx", "grid_dim") else value
        rank = out.emit("thread_idx", int64, attr=0).within(0, math.prod(block) - 1)
        size, below = (
            ir.constant(int64, n) for n in (block[old.attr], math.prod(block[: old.attr]))
        )
        thread = out.apply("mod", out.apply("floordiv", rank, below), size)
        if old.op == "thread_idx":
            return thread
        start = out.emit("block_idx", int64, attr=old.attr).within(0, old.hi // size.attr)
        return out.apply("add", out.apply("mul", start, size), thread)
