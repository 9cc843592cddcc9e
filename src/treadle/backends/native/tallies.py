"""Sums that a core keeps to itself, and adds to global memory when its run of blocks ends.

A locked add takes tens of cycles, and hundreds if cores fight for the line. A kernel that ignores
its adds' results, and leaves that memory alone afterwards, cannot tell when they land. So they wait
in a small table, where those for one cell combine. A cell that needs another's place sends that on.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from treadle.backends.native.lanes import Lanes
from treadle.backends.native.llvm import Slot, type_name
from treadle.compiler import ir
from treadle.compiler.types import ScalarType, boolean, int64

_PLACES = 1024
_CREDIT, _MISS = 256, 4
"""A hit earns 1 and a miss costs more. Once the credit is spent, adds go straight to memory."""
Add: TypeAlias = Callable[[str, str], str | None]
"""Emits an atomic add, given the pointer and the amount."""


def shows_order(value: ir.Value) -> bool:
    """Whether an operation lets a thread, or the user, see what runs when."""
    if value.op in ("atomic", "load"):
        return bool(value.attr.space == "global" and value.attr.kind)
    return value.op in ("print", "trace", "fence", "pause")


class Deferral:
    """Which adds may wait: all of a kernel's global atomics, or none."""

    def __init__(self, program: ir.Program, used: set[ir.Value]) -> None:
        self.adds: list[ir.Value] = []
        self._apart: list[tuple[ir.ArrayParams, ir.ArrayParams]] = []
        adds = [value for value in ir.operations([program.root]) if shows_order(value)]
        if not adds or not all(map(_is_add, adds)) or not used.isdisjoint(adds):
            return
        statements = list(ir.walk([program.root]))
        loops = (s for s in statements if isinstance(s, ir.Loop) and adds[0] in ir.walk([s]))
        later = statements[statements.index(next(loops, adds[0])) :]
        sums = dict.fromkeys(add.args[0] for add in adds)
        others = dict.fromkeys(s.args[0] for s in later if is_global_access(s))
        arrays = {array.base: array for array in program.arrays}
        is_known = not others or arrays.keys() >= {*sums, *others}
        if is_known and sums.keys().isdisjoint(others) and not any(map(_may_be_endless, later)):
            self.adds = adds
            self._apart = [(arrays[a], arrays[b]) for a in sums for b in others]

    def is_unseen(self, lanes: Lanes) -> str:
        """Whether, in this launch, what threads touch after an add is other memory."""
        one, tests = lanes.one, []
        for pair in self._apart:
            (start, stop), (other_start, other_stop) = (_span(lanes, array) for array in pair)
            is_before = one.compare("le", int64, stop, other_start)
            is_after = one.compare("le", int64, other_stop, start)
            tests.append(one.plain("or", boolean, is_before, is_after))
        return lanes.fn.both(*tests)


def _is_add(value: ir.Value) -> bool:
    return value.op == "atomic" and value.attr.kind in ("add", "sub") and value.type.bits >= 32


def is_global_access(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Value) and statement.op in ("load", "store"):
        return bool(statement.attr.space == "global")
    return False


def _may_be_endless(statement: ir.Statement) -> bool:
    """The host may be watching such a loop's adds. `interleave` ends its loops by a count."""
    if not isinstance(statement, ir.Loop) or statement.step:
        return False
    return not any(isinstance(s, ir.Value) and s.op == "barrier_count" for s in statement.bodies[0])


def _span(lanes: Lanes, array: ir.ArrayParams) -> tuple[str, str]:
    """The first byte of an array, and the one after its last."""
    fn, start = lanes.fn, lanes.scalar(array.base)
    stop = fn.arithmetic("add", start, array.itemsize)
    for length, stride in zip(array.shape, array.strides, strict=True):
        last = fn.arithmetic("sub", lanes.scalar(length), 1)
        reach = fn.arithmetic("mul", last, lanes.scalar(stride))
        start = fn.arithmetic("add", start, lanes.one.intrinsic("smin", int64, reach, "0"))
        stop = fn.arithmetic("add", stop, lanes.one.intrinsic("smax", int64, reach, "0"))
    return start, stop


class Tally:
    """The table for one type of item."""

    def __init__(self, lanes: Lanes, type_: ScalarType, deferral: Deferral, send: Add) -> None:
        self.fn = fn = lanes.fn
        self.one = lanes.one
        self.type = type_
        self.send = send
        adds = deferral.adds
        offset = adds[0].args[1]
        self.places = 1 if len(adds) == 1 and offset.lo == offset.hi else _PLACES
        self.cells = fn.slot(f"[{self.places} x ptr]").pointer
        self.sums = fn.slot(f"[{self.places} x {type_name(type_)}]").pointer
        self.credit = fn.slot("i64")
        self.credit.set(self.one.select(deferral.is_unseen(lanes), int64, _CREDIT, -1))
        zeros = ("ptr", self.cells), ("i8", "0"), ("i64", str(8 * self.places)), ("i1", "false")
        fn.do(fn.call("void", "llvm.memset.p0.i64", *zeros))

    def add(self, pointer: str, amount: str) -> None:
        fn = self.fn
        is_worthwhile = fn.emit(f"icmp sge i64 {self.credit.get()}, 0")
        keep, send = (partial(way, pointer, amount) for way in (self._keep, self.send))
        fn.either(is_worthwhile, "", keep, send, None)

    def _keep(self, pointer: str, amount: str) -> None:
        fn = self.fn
        item = fn.arithmetic("udiv", fn.pure(f"ptrtoint ptr {pointer} to i64"), self.type.itemsize)
        cell, total = self._place(fn.arithmetic("urem", item, self.places))

        def join() -> None:
            op = "fadd" if self.type.kind == "f" else "add"
            total.set(self.one.plain(op, self.type, total.get(), amount))
            self._earn(1)

        def replace() -> None:
            self._send_on(cell, total)
            cell.set(pointer)
            total.set(amount)

        fn.either(fn.emit(f"icmp eq ptr {cell.get()}, {pointer}"), "", join, replace)

    def _earn(self, credit: int) -> None:
        self.credit.set(self.fn.arithmetic("add", self.credit.get(), credit))

    def finish(self) -> None:
        with self.fn.count(0, self.places) as place:
            self._send_on(*self._place(place))

    def _place(self, place: str) -> tuple[Slot, Slot]:
        fn = self.fn
        cell = fn.offset(self.cells, fn.arithmetic("mul", place, 8))
        total = fn.offset(self.sums, fn.arithmetic("mul", place, self.type.itemsize))
        return Slot(fn, "ptr", cell, "frame"), Slot(fn, type_name(self.type), total, "frame")

    def _send_on(self, cell: Slot, total: Slot) -> None:
        pointer = cell.get()
        with self.fn.when(self.fn.emit(f"icmp ne ptr {pointer}, null")):
            self.send(pointer, total.get())
            self._earn(-_MISS)
