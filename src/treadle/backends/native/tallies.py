"""Sums that a core keeps to itself, and adds to global memory when its run of blocks ends.

A locked add takes tens of cycles, and hundreds if cores fight for the line. A kernel that ends in
adds whose results it ignores cannot tell when they land, so they wait in a small table, where
those for one cell combine. A cell that needs another's place sends that one on.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from treadle.backends.native.lanes import Lanes
from treadle.backends.native.llvm import Slot, type_name
from treadle.compiler import ir
from treadle.compiler.types import ScalarType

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


def final_adds(program: ir.Program, used: set[ir.Value]) -> list[ir.Value]:
    """The global atomics, if all are such adds and no global load or store follows one."""
    adds = [value for value in ir.operations([program.root]) if shows_order(value)]
    is_plain = all(
        add.op == "atomic" and add.attr.kind in ("add", "sub") and add.type.bits >= 32
        for add in adds
    )
    if not adds or not is_plain or not used.isdisjoint(adds):
        return []
    statements, first = list(ir.walk([program.root])), adds[0]
    loops = (s for s in statements if isinstance(s, ir.Loop) and first in ir.walk([s]))
    later = statements[statements.index(next(loops, first)) :]
    accesses = (s for s in later if isinstance(s, ir.Value) and s.op in ("load", "store"))
    return [] if any(access.attr.space == "global" for access in accesses) else adds


class Tally:
    """The table for one type of item."""

    def __init__(self, lanes: Lanes, type_: ScalarType, adds: list[ir.Value], send: Add) -> None:
        self.fn = fn = lanes.fn
        self.one = lanes.one
        self.type = type_
        self.send = send
        offset = adds[0].args[1]
        self.places = 1 if len(adds) == 1 and offset.lo == offset.hi else _PLACES
        self.cells = fn.slot(f"[{self.places} x ptr]").pointer
        self.sums = fn.slot(f"[{self.places} x {type_name(type_)}]").pointer
        self.credit = fn.slot("i64")
        self.credit.set(_CREDIT)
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
