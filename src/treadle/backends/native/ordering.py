"""The order in which statements run, where the program's own, or LLVM's, would be slower."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.backends.native.guesses import is_arithmetic
from treadle.backends.native.lanes import Lanes
from treadle.compiler import ir

_MAX_SPECULATED = 24
_SLOW = frozenset({"call", "div", "sqrt", "floordiv", "mod"})
_PINNED_TOGETHER = 8


def checks_first(body: Sequence[ir.Statement], lanes: Lanes) -> list[ir.Statement]:
    """A body with its scalar index checks first, so that the rest is one run of instructions.

    Only for a fast version that has stored nothing, where a failed check starts the general one.
    """
    position = next((n for n, s in enumerate(body) if not isinstance(s, ir.Value)), len(body))
    ready: set[ir.Value] = set()
    late: set[ir.Value] = set()
    for value in ir.operations(body[:position]):
        is_scalar = is_arithmetic(value) and lanes.guesses.stride(value) is not None
        if is_scalar and late.isdisjoint(value.args):
            ready.add(value)
        else:
            late.add(value)
    return sorted(body, key=lambda statement: statement not in ready)


def work_before_exit(loop: ir.Loop) -> tuple[ir.Body, ir.Body]:
    """The arithmetic of a loop's body that may go before its exit, and the rest of the body.

    Where the test is followed only by a little arithmetic, that goes first. Then the old values of
    the variables need no registers while the lanes are counted.
    """
    body = loop.bodies[0]
    *work, repeat = body
    others = [statement for statement in work if not ir.is_pure(statement)]
    if not isinstance(repeat, ir.Repeat) or len(others) != 1:
        return [], body
    exit_, after = others[0], list(ir.operations(work[work.index(others[0]) + 1 :]))
    is_plain = isinstance(exit_, ir.If) and not exit_.results
    if not is_plain or len(after) > _MAX_SPECULATED or any(value.op in _SLOW for value in after):
        return [], body
    return [statement for statement in work if statement is not exit_], [exit_, repeat]


class Pins:
    """Holds LLVM to the order of the program.

    A vector is several registers, whose instructions hide each other's latency if they stay side by
    side. To spare registers, LLVM would rather take one of them through a long formula alone.
    """

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self._block: list[str] = []
        self._run = 0

    def after(self, value: ir.Value) -> None:
        """Now and then in a long run of arithmetic, put a label: nothing is scheduled past one."""
        fn, lanes = self.lanes.fn, self.lanes
        if fn.block is not self._block:
            self._block, self._run = fn.block, 0
        if value.type.kind == "f" and lanes.is_varying(value):
            self._run += value.type.bits * lanes.width > lanes.target.register_bits
            if self._run == _PINNED_TOGETHER:
                self._run = 0
                fn.do(fn.call("void", "llvm.codeview.annotation", ("metadata", "!{}")))

    def keep(self, values: Sequence[ir.Value]) -> None:
        """Have vectors computed by here, though only one branch needs them."""
        fn, lanes = self.lanes.fn, self.lanes
        for vector, type_ in filter(None, map(lanes.vectors.get, values)):
            if type_.bits >= 32:
                fn.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
                fn.do(f"call void (...) @llvm.fake.use({lanes.many.name(type_)} {vector})")
