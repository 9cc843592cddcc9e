"""Which varying values are *usually* uniform or affine, and with what stride.

`i < n` is the same in every lane of all vectors but one, and `min(i + 1, n - 1)` or `i % width`
count up lane by lane except at an edge. Code that guesses so, and checks the guess with a few
scalar compares, needs no mask and no gather.
"""

from __future__ import annotations

from itertools import pairwise

from treadle.backends.native.patterns import lane_patterns
from treadle.compiler import ir
from treadle.compiler.folding import COMPARISONS
from treadle.compiler.uniformity import Uniformity, linear_stride

RUN_TIME = 1 << 64
"""Stands for a stride that is the same for all lanes, but known only at run time."""
_MAX_STRIDE = 1 << 20
"""Up to here a vector cannot wrap round even a 32-bit type unnoticed."""


class Guesses:
    def __init__(self, program: ir.Program, axis: int, width: int) -> None:
        self.exact = Uniformity(program, axis)
        self._width = width
        self._strides: dict[ir.Value, int] = {}
        self.patterns = lane_patterns(program)
        for value in ir.operations([program.root]):
            is_guessable = is_arithmetic(value) and self.exact.stride(value) is None
            if is_guessable and (stride := self._guess(value)) is not None:
                lanes = self.patterns.get(value, ())
                if all(b - a == stride for a, b in pairwise(lanes)):  # Else it is known to fail.
                    self._strides[value] = stride

    def __contains__(self, value: ir.Value) -> bool:
        """Whether a value is only guessed to have its stride."""
        return value in self._strides

    def stride(self, value: ir.Value) -> int | None:
        return self._strides.get(value, self.exact.stride(value))

    def _guess(self, value: ir.Value) -> int | None:
        op, args = value.op, operands(value)
        strides = [stride for arg in args if (stride := self.stride(arg)) is not None]
        if len(strides) < len(args):
            return None
        if not any(strides):
            return 0
        is_linear = op in ("add", "sub") or (op == "mul" and 0 in strides)
        is_unknown = RUN_TIME in strides or (op == "mul" and not args[1].is_constant)
        if is_linear and is_unknown and value.type.bits == 64:
            return RUN_TIME
        if RUN_TIME in strides:
            return None
        if (linear := linear_stride(value, self.stride)) is not None:
            return linear
        if max(map(abs, strides)) > _MAX_STRIDE:
            return None
        first, second = strides[0], strides[-1]
        if op in COMPARISONS:
            return 0
        if op == "convert":
            return first if value.type.bits >= 32 else None
        if op == "select":
            return strides[1] or strides[2]
        if op in ("min", "max"):
            return first or second
        if op in ("wrap", "index") and not second:
            return first
        if op in ("floordiv", "mod", "shr", "and") and not second:
            is_roomy = _period(op, args[1]) >= self._width * abs(first)
            return (first if op in ("mod", "and") else 0) if is_roomy else None
        return None


def is_arithmetic(value: ir.Value) -> bool:
    """Whether a value is an integer or bool that can be computed again at will."""
    return (value.op in ir.PURE or value.op == "index") and value.type.kind != "f"


def operands(value: ir.Value) -> tuple[ir.Value, ...]:
    """The operands that decide a value. An index has others, for its error message."""
    return value.args[:2] if value.op == "index" else value.args


def _period(op: str, operand: ir.Value) -> int:
    """After how many steps at most the quotient changes, or the remainder starts again."""
    if op in ("floordiv", "mod"):
        return operand.hi
    if not operand.is_constant or not 0 <= operand.attr < (62 if op == "shr" else 1 << 62):
        return 0
    period = 1 << operand.attr if op == "shr" else operand.attr + 1
    return int(period) if period & (period - 1) == 0 else 0
