"""Finds what costs time in a program. This is a GPU's view; `native/costs.py` has the CPU's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from treadle.backends.native.guesses import RUN_TIME, Guesses
from treadle.compiler import ir
from treadle.compiler.types import boolean, float64
from treadle.errors import Span

_BANKS, _BANK_BYTES = 32, 4

HINTS = {
    "gather": "If the indices repeat from launch to launch, sort them or reorder the data once.",
    "scatter": "Let each thread write an item of its own, and read from wherever it must.",
    "strided": "Let neighbouring threads touch neighbouring items: swap the indices, transpose "
    "the array, or keep each field in an array of its own.",
    "bank conflict": "Pad the rows of the shared array to an odd length.",
    "divergent branch": "Group items that take the same way, or compute both values and choose.",
    "divergent loop": "Give neighbouring threads similar amounts of work, as by sorting it.",
    "rounds": "Let all threads of a block reach each barrier together, and wait in no loop.",
    "bounds check": "A guard against the array's own size, as in `if i < a.size`, removes the "
    "check of `a[i]`. `@td.jit(boundscheck=False)` removes them all.",
    "float64": "Look for a float64 array or NumPy scalar, and for Python floats or `/` that meet "
    "only integers. `td.float32(...)` makes a value single.",
}
"""Each kind of finding, and what to do about it."""


class Finding(NamedTuple):
    kind: str
    span: Span | None
    text: str


class Costs:
    """The findings for a specialised program, whose threads run in warps."""

    group = "warp"

    def __init__(self, program: ir.Program, is_gpu: bool) -> None:
        self.program = program
        self._is_gpu = is_gpu
        self.block = block = program.block
        # A warp runs along the first axis that has more than one thread, and on into the next.
        threads_before = 1, block[0], block[0] * block[1]
        axes = [n for n in range(3) if block[n] > 1 and threads_before[n] < ir.WARP_SIZE] or [0]
        self.axis, self.width = axes[0], min(ir.WARP_SIZE, block[axes[0]])
        self.guesses, *self._across = (Guesses(program, axis, ir.WARP_SIZE) for axis in axes)

    @property
    def summary(self) -> str:
        warps = f"warps of {ir.WARP_SIZE}, along {'xyz'[self.axis]}"
        if self._is_gpu:
            return f"Threads run in {warps}."
        return f"The driver decides which threads run together; this assumes {warps}."

    def findings(self) -> Iterator[Finding]:
        values = list(ir.operations([self.program.root]))
        yield from self._flow(self.program.root, ())
        is_single = any(
            value.op in ("load", "store", "atomic")
            and _item(value).type.kind == "f"
            and _item(value).type is not float64
            for value in values
        )
        for value in values:
            if value.op in ("load", "store", "atomic") and (found := self.access(value)):
                yield Finding(found[0], value.span, found[1])
            elif value.op == "index" and (remark := self.check(value)):
                yield Finding("bounds check", value.span, remark)
            if is_single and _is_double(value) and not self.is_negligible(value):
                yield Finding("float64", value.span, "computed in double precision")

    def access(self, value: ir.Value) -> tuple[str, str] | None:
        """The kind and the text of what is wrong with a load, a store or an atomic."""
        size, stride = _item(value).type.itemsize, self.stride_of(value)
        if value.attr.space == "shared" and self._is_gpu and stride not in (None, RUN_TIME):
            words = {n * (stride or 0) // _BANK_BYTES for n in range(self.width)}
            turns = max(Counter(word % _BANKS for word in words).values())
            if turns > -(-size * self.width // (_BANKS * _BANK_BYTES)):
                return "bank conflict", f"{turns} threads of a warp take turns at one bank"
        if value.attr.space != "global" or stride in (0, size, -size):
            return None
        if stride is None:
            return irregular(value), "a warp's addresses are unrelated, so they may not coalesce"
        return "strided", f"{apart(stride)}, so they do not coalesce"

    def check(self, index: ir.Value) -> str | None:
        """What the check of an index costs, if that is worth telling."""
        return "a compare in each thread"

    def is_negligible(self, double: ir.Value) -> bool:
        """Every thread repeats even uniform arithmetic, but the host rounds an argument."""
        return double.op == "convert" and self.guesses.stride(double.args[0]) == 0

    def stride_of(self, access: ir.Value) -> int | None:
        """The bytes between the addresses of neighbouring threads."""
        base, offset = map(self.guesses.stride, access.args[:2])
        if base is None or offset is None:
            return None
        return RUN_TIME if RUN_TIME in (base, offset) else base + offset

    def diverges(self, test: ir.Value) -> bool:
        """A test such as `i < n` splits one group at most, and does not count."""
        if all(guesses.stride(test) is not None for guesses in (self.guesses, *self._across)):
            return False
        if test.type is boolean and test.op in ("and", "or", "not", "select"):
            return any(map(self.diverges, test.args))
        parts = self._short_circuits.get(test)
        return parts is None or any(map(self.diverges, parts))

    @cached_property
    def _short_circuits(self) -> dict[ir.Value, list[ir.Value]]:
        """What decides each bool that a branch gives, as for `i < n and flags[0]`."""
        sources = ir.phi_sources([self.program.root])
        return {
            result: [branch.args[0], *sources[result]]
            for branch in ir.walk([self.program.root])
            if isinstance(branch, ir.If)
            for result in branch.results
            if result.type is boolean and result in sources
        }

    def _flow(self, construct: ir.Construct, loops: tuple[ir.Loop, ...]) -> Iterator[Finding]:
        if isinstance(construct, ir.Loop):
            loops += (construct,)
        elif isinstance(construct, ir.If) and self.diverges(construct.args[0]):
            if loops and not {*loops[-1:], self.program.root}.isdisjoint(ir.escapes([construct])):
                text = f"a {self.group} goes round until its last thread has left"
                yield Finding("divergent loop", construct.span, text)
            else:
                text = f"a {self.group} whose threads disagree goes both ways, with some idle"
                yield Finding("divergent branch", construct.span, text)
        for body in construct.bodies:
            for statement in body:
                if isinstance(statement, ir.Construct):
                    yield from self._flow(statement, loops)


def irregular(access: ir.Value) -> str:
    return "gather" if access.op == "load" else "scatter"


def apart(stride: int) -> str:
    if stride == RUN_TIME:
        return "neighbouring threads are a row or a run-time step apart"
    return f"neighbouring threads are {abs(stride)} bytes apart"


def _item(access: ir.Value) -> ir.Value:
    return access.args[2] if access.op == "store" else access


def _is_double(value: ir.Value) -> bool:
    if value.op == "convert":  # A rounding to float32 is the cure.
        return value.type is float64
    return value.op in ir.PURE and any(each.type is float64 for each in value.args)
