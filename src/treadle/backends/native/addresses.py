"""Where the lanes of a load, store or atomic point."""

from __future__ import annotations

from treadle.backends.native.guesses import RUN_TIME
from treadle.backends.native.guessing import Guesser
from treadle.backends.native.lanes import Guess, Lanes
from treadle.backends.native.llvm import alias_tag, integers, mangled, type_name
from treadle.backends.native.masks import ALL
from treadle.compiler import ir
from treadle.compiler.types import ScalarType, boolean, int32, int64

_MAX_DEPTH = 8
_MAX_SCALE = 1 << 31


def is_streaming(value: ir.Value) -> bool:
    return value.op == "store" and value.attr.kind == "cs" and value.attr.space == "global"


class Address:
    """`pointer`, plus scaled `terms` that differ between lanes, plus `step` bytes a lane."""

    def __init__(self, lanes: Lanes, access: ir.Value, origins: dict[str, str]) -> None:
        self.lanes = lanes
        self.fn = lanes.fn
        self.type: ScalarType = (access.args[2] if access.op == "store" else access).type
        # The blocks of a cluster run on one core, so theirs is shared memory like any other.
        self.space: str = "shared" if access.attr.space == "cluster" else access.attr.space
        self.streams = lanes.target.is_x86 and is_streaming(access)
        self.terms: list[tuple[ir.Value, int]] = []
        # The local arrays of a vector are interleaved, so that its lanes read one index together.
        scale, self.step = (lanes.width, self.type.itemsize) if self.space == "local" else (1, 0)
        base, offset = access.args[:2]
        if self.space == "global" and lanes.is_uniform(base):
            self.pointer = self.fn.pure(f"inttoptr i64 {lanes.scalar(base)} to ptr")
        else:
            self.pointer = origins[access.attr.space]
            self._add(base, scale)
        self._add(offset, scale)

    def _add(self, value: ir.Value, scale: int, depth: int = 0) -> None:
        lanes = self.lanes
        op = value.op if depth < _MAX_DEPTH and value in lanes.computed else None
        factor = value.args[1].attr if op == "mul" and value.args[1].is_constant else None
        if lanes.is_uniform(value):
            self.pointer = self._moved(self.pointer, lanes.scalar(value), scale)
        elif op == "add":
            for arg in value.args:
                self._add(arg, scale, depth + 1)
        elif factor and abs(scale * factor) < _MAX_SCALE:
            self._add(value.args[0], scale * factor, depth + 1)
        else:
            self.terms.append((value, scale))

    def _moved(self, pointer: str, count: str, scale: int | str) -> str:
        return self.fn.offset(pointer, self.fn.arithmetic("mul", count, scale))

    def guess(self, guesser: Guesser) -> Guess | None:
        """Lane 0's pointer and the bytes between lanes, if every term has a guess."""
        fn, strides = self.fn, [self.lanes.guesses.stride(value) for value, _ in self.terms]
        if None in strides:
            return None
        pointer, stride, holds = self.pointer, str(self.step), "true"
        for value, scale in self.terms:
            guess = guesser.guess(value)
            pointer = self._moved(pointer, guess.base, scale)
            stride = fn.arithmetic("add", stride, fn.arithmetic("mul", guess.stride, scale))
            holds = fn.both(holds, guess.holds)
        return Guess(pointer, stride if RUN_TIME in strides else int(stride), holds)

    def guessed(self, guess: Guess, lane: str | int) -> str:
        return self._moved(guess.base, str(lane), guess.stride)

    def of_lane(self, lane: str) -> str:
        pointer = self._moved(self.pointer, lane, self.step)
        for value, scale in self.terms:
            pointer = self._moved(pointer, self.lanes.lane(value, lane), scale)
        return pointer

    def gather(self) -> str:
        """The items of lanes that point anywhere."""
        lanes = self.lanes
        index, type_, scale = self._as_index()
        if lanes.target.gathers(self.type.itemsize):
            indices = f"{lanes.many.name(type_)} {index}"
            pointers = self.fn.pure(f"getelementptr [{scale} x i8], ptr {self.pointer}, {indices}")
            return self.fn.emit(self.masked("gather", pointers))
        if lanes.mask != ALL:  # Lanes that are off repeat one that is on, so none needs a branch.
            filler = lanes.extract(index, type_, lanes.first_lane(lanes.mask))
            index = lanes.where_on(type_, index, lanes.splat(filler, type_))

        def one_lane(lane: str) -> str:
            count = lanes.one.convert(lanes.extract(index, type_, lane), type_, int64)
            return self.load(self._moved(self.pointer, count, scale))

        return lanes.gathered(self.type, one_lane)

    def _as_index(self) -> tuple[str, ScalarType, int]:
        """What differs between lanes, as one vector of integers and its scale."""
        lanes, many = self.lanes, self.lanes.many
        (value, scale), *others = self.terms
        if others or self.step or scale < 0:
            type_, index = int64, integers(int64, (n * self.step for n in range(lanes.width)))
            for value, scale in self.terms:
                term = many.plain("mul", int64, lanes.vector(value), scale)
                index = many.plain("add", int64, index, term)
            scale = 1
        else:
            type_ = int32 if lanes.held_type(value).bits <= 32 else int64
            index = lanes.vector(value, type_)
        return index, type_, scale

    def load(self, pointer: str, items: int = 0, is_volatile: bool = False) -> str:
        name = "volatile " * is_volatile + type_name(self.type, items)
        return self.fn.emit(f"load {name}, ptr {pointer}, align 1, {alias_tag(self.space)}")

    def store(self, pointer: str, value: str, items: int = 0) -> None:
        name = type_name(self.type, items)
        self.fn.do(f"store {name} {value}, ptr {pointer}, align 1, {alias_tag(self.space)}")

    def stream(self, pointer: str, vector: str) -> None:
        """Store a whole vector past the caches, which spares reading its lines first."""
        fn, width = self.fn, self.lanes.width
        misalignment = fn.arithmetic("and", fn.pure(f"ptrtoint ptr {pointer} to i64"), 15)
        store = f"store {type_name(self.type, width)} {vector}, ptr {pointer}, align 16"
        fn.either(
            fn.pure(f"icmp eq i64 {misalignment}, 0"),
            "",
            lambda: fn.do(f"{store}, !nontemporal !{{i32 1}}, {alias_tag(self.space)}"),
            lambda: self.store(pointer, vector, width),
        )

    def masked(self, op: str, pointer: str, vector: str = "zeroinitializer") -> str:
        """The call of LLVM's masked "load", "gather" or "store"."""
        lanes, width = self.lanes, self.lanes.width
        bits = self._store_mask() if op == "store" else lanes.mask
        value, mask = (lanes.many.name(self.type), vector), lanes.spread(bits, self.type)
        pointers, suffix = (f"<{width} x ptr>", f"v{width}p0") if op == "gather" else ("ptr", "p0")
        where = (pointers, pointer), ("i32", "1"), (lanes.many.name(boolean), mask)
        name = f"llvm.masked.{op}.{mangled(self.type, width)}.{suffix}"
        if op == "store":
            return self.fn.call("void", name, value, *where)
        return self.fn.call(value[0], name, *where, value)

    def _store_mask(self) -> str:
        """The mask, hidden from LLVM if AVX-512 may narrow the items as it stores them. Given a
        constant mask of one lane, LLVM stores that item at its old width, over its neighbours."""
        lanes = self.lanes
        if not lanes.target.has("avx512f") or self.type.bits == 64:
            return lanes.mask
        return self.fn.hidden(lanes.mask_name, lanes.mask)
