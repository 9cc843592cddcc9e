"""The values of a vector of threads, in whichever form their use needs.

A uniform or affine value is one scalar. A varying one is a vector. One that is only guessed to be
affine is not computed until something asks for its guess, its `vector` or one `lane` of it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from treadle.backends.native.guesses import operands
from treadle.backends.native.llvm import integers, literal, type_name
from treadle.backends.native.narrowing import narrowest, vector_operation
from treadle.backends.native.schedule import Schedule
from treadle.backends.native.target import Target
from treadle.backends.native.vectors import Vectors
from treadle.compiler import ir
from treadle.compiler.folding import COMPARISONS
from treadle.compiler.types import ScalarType, boolean, int32, int64


class Guess(NamedTuple):
    """If `holds`, each lane k that is on has the value `base + k * stride`."""

    base: str
    stride: int | str
    holds: str = "true"


class Lanes(Vectors):
    def __init__(self, schedule: Schedule, target: Target) -> None:
        super().__init__(target, schedule.width)
        self.guesses = schedule.guesses
        self.scalars: dict[ir.Value, str] = {}
        self.vectors: dict[ir.Value, tuple[str, ScalarType]] = {}
        self.computed: set[ir.Value] = set()
        """The pure operations of this segment, whose operands are therefore at hand."""

    def is_uniform(self, value: ir.Value) -> bool:
        return self.guesses.exact.stride(value) == 0

    def is_varying(self, value: ir.Value) -> bool:
        return self.guesses.exact.stride(value) is None

    def scalar(self, value: ir.Value) -> str:
        """A uniform value, or an affine one in lane 0."""
        return literal(value.type, value.attr) if value.is_constant else self.scalars[value]

    def define(self, value: ir.Value) -> None:
        """Compute a pure operation, unless it can wait."""
        self.computed.add(value)
        if not self.is_varying(value):
            self.scalars[value] = self.scalar_operation(value, list(map(self.scalar, value.args)))
        elif value not in self.guesses:
            self.vectors[value] = vector_operation(self, value)

    def scalar_operation(self, value: ir.Value, args: list[str]) -> str:
        if value.op == "convert":
            return self.one.convert(args[0], value.args[0].type, value.type)
        return self.one.operation(value, operands(value)[-1].type, args)

    def held_type(self, value: ir.Value) -> ScalarType:
        is_eager = self.is_varying(value) and value not in self.guesses
        return self.vectors[value][1] if is_eager else narrowest(value)

    def vector(self, value: ir.Value, type_: ScalarType | None = None) -> str:
        """A value in every lane. An integer may be asked for in another integer type."""
        type_, stride = type_ or value.type, self.guesses.exact.stride(value)
        if value.is_constant:
            return self.constant(type_, value.attr)
        if (type_ is value.type or type_.kind in "iu") and value in self.guesses.patterns:
            return integers(type_, self.guesses.patterns[value])
        if stride and type_.bits > value.type.bits:
            return self.many.convert(self.vector(value), value.type, type_)
        if stride is not None:
            base = self.splat(self.one.convert(self.scalar(value), value.type, type_), type_)
            steps = (lane * stride for lane in range(self.width))
            return self.many.plain("add", type_, base, integers(type_, steps)) if stride else base
        if value in self.guesses and value not in self.fn.known:
            self.fn.known[value] = vector_operation(self, value)
        vector, held = self.fn.known[value] if value in self.guesses else self.vectors[value]
        return self.many.convert(vector, held, type_)

    def bits(self, test: ir.Value) -> str:
        """A bool as a mask, in which the lanes that are off have any bit."""
        if self.is_uniform(test):
            return self.one.cast("sext", self.scalar(test), boolean, self.mask_type)
        is_combination = test.op in ("and", "or") and test in self.computed
        if is_combination and any(self.is_uniform(arg) or self._is_bound(arg) for arg in test.args):
            return self.one.plain(test.op, self.mask_type, *map(self.bits, test.args))
        if self._is_bound(test):
            fn, one, (first, stop) = self.fn, self.one, map(self.scalar, test.args)
            if "%" not in first + stop:
                return self.leading(int(stop) - int(first))
            count = one.intrinsic("smax", int64, fn.arithmetic("sub", stop, first), "0")
            above = fn.arithmetic("shl", 1, one.intrinsic("smin", int64, count, str(self.width)))
            return one.convert(fn.arithmetic("add", above, -1), int64, self.mask_type)
        if self.width * 32 == 4 * self.target.register_bits and self._compares_words(test):
            return self.signs_to_bits(self.many.cast("sext", self.vector(test), boolean, int32))
        return self.to_bits(self.vector(test))

    def _is_bound(self, test: ir.Value) -> bool:
        """Whether a test is like `i < n`, whose mask a few scalar instructions give."""
        if test.op != "lt" or test not in self.computed or test in self.guesses.patterns:
            return False
        is_small = all(v.type is int64 and max(-v.lo, v.hi) <= 2 * ir.MAX_EXTENT for v in test.args)
        return is_small and list(map(self.guesses.exact.stride, test.args)) == [1, 0]

    def _compares_words(self, test: ir.Value) -> bool:
        if test not in self.computed or not self.target.has("avx2"):
            return False
        if test.op in ("and", "or"):
            return all(arg.op in COMPARISONS and self._compares_words(arg) for arg in test.args)
        return test.op in COMPARISONS and max(self.held_type(a).bits for a in test.args) == 32

    def at(self, guess: Guess, type_: ScalarType, lane: str) -> str:
        if not guess.stride:
            return guess.base
        step = self.fn.arithmetic("mul", lane, guess.stride)
        is_constant = not step.startswith("%")
        step = literal(type_, int(step)) if is_constant else self.one.convert(step, int64, type_)
        return self.fn.arithmetic("add", guess.base, step, type_name(type_))

    def lane(self, value: ir.Value, lane: str) -> str:
        if (stride := self.guesses.exact.stride(value)) is not None:
            return self.at(Guess(self.scalar(value), stride), value.type, lane)
        result: str | None = self.fn.known.get((value, lane))
        if result is None:
            kinds = {each.type.kind for each in (value, *value.args)}
            is_cast = value.op == "convert" and "f" not in kinds
            if value in self.guesses or (is_cast and value in self.computed):
                result = self.lane_operation(value, lane)
            elif read := self.fn.known.get(("read again", value)):
                result = str(read(lane))
            else:
                vector, held = self.vectors[value]
                result = self.one.convert(self.extract(vector, held, lane), held, value.type)
            self.fn.known[value, lane] = result
        return result

    def read_again(self, load: ir.Value, read: Callable[[str], str]) -> None:
        """Take single lanes of a load from its memory, which is quicker than from its vector."""
        self.fn.known["read again", load] = read

    def lane_operation(self, value: ir.Value, lane: str) -> str:
        return self.scalar_operation(value, [self.lane(arg, lane) for arg in operands(value)])
