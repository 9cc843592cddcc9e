"""The loops over blocks and over vectors of threads, and the memory that a block keeps.

A worker's scratch memory holds local arrays, then the block's frame, then shared arrays.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from treadle.backends.native.lanes import Lanes
from treadle.backends.native.llvm import Slot
from treadle.backends.native.masks import ALL
from treadle.backends.native.schedule import Schedule
from treadle.backends.native.strands import Strands
from treadle.compiler import ir
from treadle.compiler.types import int64

_PADDING = 512
"""Around each part of the scratch memory, so that the lanes that are off may overshoot."""
_MOST_UNROLLED = 4


def _aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def _padded(size: int) -> int:
    return _aligned(size, _PADDING) + _PADDING


class Threads:
    def __init__(self, lanes: Lanes, plan: Schedule, grid: list[str], is_split: bool) -> None:
        self.lanes = lanes
        self.fn = lanes.fn
        self.plan = plan
        self.shape = plan.program.block
        self.grid = grid
        self.across = 0 if plan.axis else 1
        """The axis along which rows follow each other."""
        self.block = ["0"] * 3
        self.thread = ["0"] * 3
        """The indices of lane 0. In a fused run they count on from the start of the grid."""
        self.origins = {"global": "null", "shared": "%shared"}
        self.live_vectors = plan.vectors_per_run if is_split else 1
        """How many vectors have begun and not ended at one time."""
        self._row: tuple[str | int, str | int] = 0, self.shape[plan.axis]
        self._number = "0"
        self._local_bytes = _aligned(ir.static_bytes(plan.program, "local"), 16) * plan.width
        self._frame: dict[object, int] = {}
        self._scalars: dict[object, str] = {}
        self._frame_end = _PADDING + _padded(self._local_bytes * self.live_vectors)

    @contextmanager
    def each_block(self, strands: Strands | None) -> Iterator[None]:
        """Loop over runs of blocks, and over the blocks of a run unless it fuses."""
        fn, one = self.fn, self.lanes.one
        axis = self.plan.axis if self.plan.max_run else 0  # Only fused blocks start out of order.
        cursor = fn.slot("i64")
        cursor.set("%first")
        fn.goto("run")
        fn.start("run")
        rest = first = cursor.get()
        for along in (axis, *(n for n in range(3) if n != axis)):
            self.block[along] = one.plain("urem", int64, rest, self.grid[along])
            rest = one.plain("udiv", int64, rest, self.grid[along])
        start = self.block[axis]
        to_edge = fn.arithmetic("sub", self.grid[axis], start)
        length = one.intrinsic("umin", int64, to_edge, fn.arithmetic("sub", "%last", first))
        if self.plan.max_run:
            length = one.intrinsic("umin", int64, length, str(self.plan.max_run))
        stop, size = fn.arithmetic("add", start, length), self.shape[axis]
        with fn.region(), ExitStack() as loops:
            if self.plan.max_run:  # The run is then a range of threads.
                start, stop = (fn.arithmetic("mul", block, size) for block in (start, stop))
            if strands:
                start, stop = loops.enter_context(strands.each_turn(one, start, stop))
            if self.plan.max_run:
                self._row, self.block[axis] = (start, stop), "0"
            else:
                self.block[axis] = loops.enter_context(fn.count(start, stop))
            yield
        cursor.set(following := fn.arithmetic("add", first, length))
        fn.require(one.compare("le", int64, "%last", following), "run", None)

    def join_cluster(self, cluster: str, rank: str, distance: str) -> None:
        """Be one block, of a grid that counts clusters whose blocks are `distance` bytes apart."""
        fn, clusters, sizes = self.fn, self.grid, self.plan.program.cluster
        self.grid = [fn.arithmetic("mul", *pair) for pair in zip(clusters, sizes, strict=True)]
        self.origins["cluster"] = fn.offset(
            "%shared", fn.arithmetic("sub", 0, fn.arithmetic("mul", rank, distance))
        )
        for axis, (count, size) in enumerate(zip(clusters, sizes, strict=True)):
            start = fn.arithmetic("mul", fn.arithmetic("urem", cluster, count), size)
            self.block[axis] = fn.arithmetic("add", start, fn.arithmetic("urem", rank, size))
            cluster, rank = fn.arithmetic("udiv", cluster, count), fn.arithmetic("udiv", rank, size)

    @contextmanager
    def each_vector(
        self, limit: str | None = None, rows: int = 1, is_short: bool = False
    ) -> Iterator[None]:
        """Loop over the vectors of a block or run, in the first of every so many rows. None need
        start from `limit` on the axis. A few passes of a short body are written out, so that what
        one step of a tree stores reaches the next in registers."""
        fn, lanes, plan = self.fn, self.lanes, self.plan
        (start, stop), row = self._row, "0"
        end = stop
        if limit:
            is_known = not limit.startswith("%") and isinstance(stop, int)
            end = min(int(stop), int(limit)) if is_known else self._least(limit, stop)
        with fn.region(), ExitStack() as loops:
            for axis in (n for n in (2, 1, 0) if n != plan.axis):
                loop = fn.count(0, self.shape[axis], rows if axis == self.across else 1)
                index = self.thread[axis] = loops.enter_context(loop)
                row = fn.arithmetic("add", fn.arithmetic("mul", row, self.shape[axis]), index)
            is_few = isinstance(end, int) and end <= _MOST_UNROLLED * plan.width
            loop = fn.count(start, end, plan.width, is_unrolled=is_short and is_few)
            first = self.thread[plan.axis] = loops.enter_context(loop)
            if self.live_vectors > 1:
                column = fn.arithmetic("udiv", fn.arithmetic("sub", first, start), plan.width)
                before = fn.arithmetic("mul", row, plan.vectors_per_row)
                self._number = fn.arithmetic("add", before, column)
            self.origins["local"] = self._of_vector(_PADDING, self._local_bytes)
            is_ragged = self.shape[plan.axis] % plan.width
            lanes.mask = lanes.mask_below(first, stop) if is_ragged else ALL
            yield
        lanes.mask = ALL

    @contextmanager
    def row_after(self, rows: int) -> Iterator[None]:
        """Be the vector that is so many rows after the current one."""
        before = index, number = self.thread[self.across], self._number
        self.thread[self.across] = self.fn.arithmetic("add", index, rows)
        self._number = self.fn.arithmetic("add", number, rows * self.plan.vectors_per_row)
        yield
        self.thread[self.across], self._number = before

    @contextmanager
    def hiding_shared_memory(self) -> Iterator[None]:
        """LLVM would load what all vectors share before their loop, and copy it to the stack."""
        self.origins["shared"] = self.fn.hidden("ptr", "%shared")
        yield
        self.origins["shared"] = "%shared"

    def _least(self, a: str, b: str | int) -> str:
        return self.lanes.one.intrinsic("smin", int64, a, str(b))

    def _of_vector(self, start: int, size: int) -> str:
        offset = self.fn.arithmetic("mul", self._number, size)
        return self.fn.offset(self.fn.offset("%scratch", start), offset)

    def in_frame(self, name: object, type_: str, size: int) -> Slot:
        """Where the current vector keeps something between segments."""
        if name not in self._frame:
            self._frame[name] = self._frame_end = _aligned(self._frame_end, 128)
            self._frame_end += _aligned(size * self.live_vectors, 128)
        return Slot(self.fn, type_, self._of_vector(self._frame[name], size), space="frame")

    def in_block(self, name: object, type_: str) -> Slot:
        """Where the block keeps a scalar of its own while it is stopped. It starts as zero."""
        if name not in self._scalars:
            self._scalars[name] = pointer = self.fn.name("%kept")
            self.fn.entry.append(
                f"  {pointer} = getelementptr i8, ptr %scratch, i64 {self._frame_end}"
            )
            self._frame_end += 8
        return Slot(self.fn, type_, self._scalars[name], space="frame")

    def alive(self) -> Slot:
        """The current vector's lanes that have not returned."""
        return self.in_frame("alive", self.lanes.mask_name, 4)

    def finish(self) -> int:
        """Place the shared arrays, now that the frame is known, and give the scratch bytes."""
        program, shared = self.plan.program, _padded(self._frame_end)
        self.fn.entry.append(f"  %shared = getelementptr i8, ptr %scratch, i64 {shared}")
        is_used = any(
            (self._frame, self._scalars, self._local_bytes, ir.allocations(program, "shared"))
        )
        return shared + _padded(ir.static_bytes(program, "shared")) if is_used else 0
