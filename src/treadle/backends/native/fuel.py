"""Loops burn fuel, and call the runtime when it runs out: to share out work, or to stop."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.backends.native.llvm import Function
from treadle.compiler import ir

_COSTS = {"atomic": 100, "print": 20_000, "call": 500, "trace": 50}
_LONG_PAUSE = 10_000
"""From so many nanoseconds, `nanosleep` really sleeps."""
_NAP_FIELD = 8 * 8
_BRIEF = 20_000

REFUEL = """
; Saves the integer registers itself, so that loops need not. preserve_allcc cannot do the same for
; vectors: LLVM ends such a function with vzeroupper.
define internal preserve_mostcc i64 @refuel(ptr %worker) cold noinline nounwind {
  %field = getelementptr ptr, ptr %worker, i64 1
  %poll = load ptr, ptr %field
  %fuel = call i64 %poll(ptr %worker)
  ret i64 %fuel
}
"""


def cost(body: Sequence[ir.Statement]) -> int:
    """Roughly the nanoseconds that one vector spends in a body, outside its loops."""
    total = 0
    for statement in body:
        if isinstance(statement, ir.Value):
            total += _COSTS.get(statement.op, 1)
        elif not isinstance(statement, ir.Loop):
            total += 1 + sum(map(cost, statement.bodies))
    return total


def is_brief(loop: ir.Loop) -> bool:
    """Whether a loop surely ends soon, so that the call to the runtime can wait until it has."""
    if not loop.step or any(ir.loops(loop.bodies[0])):
        return False
    return (loop.params[0].hi - loop.params[0].lo) * cost(loop.bodies[0]) <= _BRIEF


class Fuel:
    """The first word of the runtime's %Worker, kept in a register while the kernel runs."""

    def __init__(self, function: Function) -> None:
        self.fn = function
        self.left = function.slot("i64")
        self.left.set(function.emit("load i64, ptr %worker"))

    def burn(self, amount: int, then: str, may_poll: bool = True) -> None:
        """End a pass of a loop, and go to `then` unless the launch is to stop."""
        fn, poll = self.fn, self.fn.name("poll")
        self.left.set(left := fn.arithmetic("sub", self.left.get(), max(1, amount)))
        if not may_poll:  # LLVM moves arithmetic past a poll, and the loaded items then spill.
            fn.goto(then)
            return
        fn.branch(fn.emit(f"icmp sge i64 {left}, 0"), then, poll, True)
        fn.start(poll)
        self.left.set(fresh := fn.emit("call preserve_mostcc i64 @refuel(ptr %worker)"))
        fn.branch(fn.emit(f"icmp ne i64 {fresh}, 0"), then, "exit", True)

    def rest(self, nanoseconds: str) -> None:
        """Give the core up if a pause is long, since whoever is waited for may need it."""
        fn = self.fn
        with fn.when(fn.emit(f"icmp uge i32 {nanoseconds}, {_LONG_PAUSE}"), is_likely=False):
            nap = fn.emit(f"load ptr, ptr {fn.offset('%worker', _NAP_FIELD)}")
            fn.do(f"call void {nap}()")
            self.left.set(0)

    def hand_back(self) -> None:
        self.fn.do(f"store i64 {self.left.get()}, ptr %worker")
