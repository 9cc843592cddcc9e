"""The values of a vector of threads, in whichever form their use needs.

A uniform or affine value is one scalar. A varying one is a vector. One that is only guessed to be
affine is not computed until something asks for its guess, its `vector` or one `lane` of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from treadle.backends.native.guesses import operands
from treadle.backends.native.instructions import Instructions
from treadle.backends.native.llvm import Function, integers, literal, stack_alignment, type_name
from treadle.backends.native.narrowing import narrowest, vector_operation
from treadle.backends.native.schedule import Schedule
from treadle.backends.native.target import Target
from treadle.compiler import ir
from treadle.compiler.folding import COMPARISONS
from treadle.compiler.types import ScalarType, boolean, int8, int32, int64, sized, uint8

ALL = "-1"
"""The mask of a vector whose lanes are known to be all on."""

_FORWARDED_BYTES = 32
"""A small load from the upper half of a wider store may have to wait until that is in the cache."""


class Guess(NamedTuple):
    """If `holds`, each lane k that is on has the value `base + k * stride`."""

    base: str
    stride: int | str
    holds: str = "true"


class Lanes:
    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.fn = Function()
        self.target = target
        self.guesses = schedule.guesses
        self.width = schedule.width
        self.one = Instructions(self.fn, target, 0)
        self.many = Instructions(self.fn, target, self.width)
        self.mask_type = sized("u", self.width)
        self.mask_name = type_name(self.mask_type)
        self.mask = ALL
        """An integer with a bit for each lane that is on. At least one always is."""
        self.scalars: dict[ir.Value, str] = {}
        self.vectors: dict[ir.Value, tuple[str, ScalarType]] = {}
        self.computed: set[ir.Value] = set()
        """The pure operations of this segment, whose operands are therefore at hand."""
        self._before_lane_loop: list[str] = []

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

    # Masks.

    def masked(self, bits: str, is_inverted: bool = False) -> str:
        """The lanes that are on and whose bit is set, or else clear."""
        bits = self.one.plain("xor", self.mask_type, bits, -1) if is_inverted else bits
        return self.fn.arithmetic("and", self.mask, bits, self.mask_name)

    def mask_below(self, first: str, stop: str | int) -> str:
        """The lanes from thread `first` on that come before `stop`."""
        fn, one = self.fn, self.one

        def partial() -> str:
            above = fn.arithmetic("shl", 1, fn.arithmetic("sub", stop, first))
            return one.convert(fn.arithmetic("add", above, -1), int64, self.mask_type)

        is_full = one.compare("le", int64, first, fn.arithmetic("sub", stop, self.width))
        mask = fn.either(is_full, self.mask_name, lambda: ALL, partial)
        fn.known["is full", mask] = is_full
        return mask

    def is_full(self) -> str:
        if self.mask == ALL:
            return "true"
        known = self.fn.known.get(("is full", self.mask))
        return known or self.one.compare("eq", self.mask_type, self.mask, -1)

    def is_any(self, mask: str) -> str:
        return "true" if mask == ALL else self.one.compare("ne", self.mask_type, mask, 0)

    def is_none(self, mask: str) -> str:
        return self.one.compare("eq", self.mask_type, mask, 0)

    def to_bits(self, vector: str) -> str:
        return self.fn.pure(f"bitcast {self.many.name(boolean)} {vector} to {self.mask_name}")

    def from_bits(self, bits: str) -> str:
        return self.fn.pure(f"bitcast {self.mask_name} {bits} to {self.many.name(boolean)}")

    def spread(self, bits: str, type_: ScalarType) -> str:
        """`from_bits` to govern items of a type. Without mask registers, LLVM would often move
        the bits over one at a time."""
        if not bits.startswith("%") or self.target.has("avx512f"):
            return self.from_bits(bits)
        word, lanes = sized("u", type_.bits), range(self.width)
        if (count := self.width // word.bits) > 1:
            words = self.fn.pure(f"bitcast {self.mask_name} {bits} to {type_name(word, count)}")
            copies = self.permuted(words, word, [lane // word.bits for lane in lanes], count)
        else:
            copies = self.splat(self.one.convert(bits, self.mask_type, word), word)
        own = integers(word, (1 << lane % word.bits for lane in lanes))
        return self.many.compare("eq", word, self.many.plain("and", word, copies, own), own)

    def bits(self, test: ir.Value) -> str:
        if self.is_uniform(test):
            return self.one.cast("sext", self.scalar(test), boolean, self.mask_type)
        is_combination = test.op in ("and", "or") and test in self.computed
        if is_combination and any(self.is_uniform(arg) or self._is_bound(arg) for arg in test.args):
            return self.one.plain(test.op, self.mask_type, *map(self.bits, test.args))
        if self._is_bound(test):
            fn, one, (first, stop) = self.fn, self.one, map(self.scalar, test.args)
            count = one.intrinsic("smax", int64, fn.arithmetic("sub", stop, first), "0")
            above = fn.arithmetic("shl", 1, one.intrinsic("smin", int64, count, str(self.width)))
            return one.convert(fn.arithmetic("add", above, -1), int64, self.mask_type)
        if self.width * 32 == 4 * self.target.register_bits and self._compares_words(test):
            return self._packed_bits(self.many.cast("sext", self.vector(test), boolean, int32))
        return self.to_bits(self.vector(test))

    def _compares_words(self, test: ir.Value) -> bool:
        if test not in self.computed or not self.target.has("avx2"):
            return False
        if test.op in ("and", "or"):
            return all(arg.op in COMPARISONS and self._compares_words(arg) for arg in test.args)
        return test.op in COMPARISONS and max(self.held_type(a).bits for a in test.args) == 32

    def _packed_bits(self, words: str) -> str:
        """The signs of four AVX2 registers. Packing shuffles them, which LLVM would undo after
        each step, and this undoes once."""
        fn = self.fn

        def packed(name: str, source: str, result: str, *pair: str) -> str:
            return fn.pure(fn.call(result, f"llvm.x86.avx2.{name}", *((source, x) for x in pair)))

        a, b, c, d = (self.permuted(words, int32, list(range(n, n + 8))) for n in (0, 8, 16, 24))
        halves = (packed("packssdw", "<8 x i32>", "<16 x i16>", *x) for x in ((a, b), (c, d)))
        signs = packed("packsswb", "<16 x i16>", "<32 x i8>", *halves)
        order = [4 * group + k for group in (0, 4, 1, 5, 2, 6, 3, 7) for k in range(4)]
        return self.to_bits(self.many.compare("lt", int8, self.permuted(signs, int8, order), 0))

    def _is_bound(self, test: ir.Value) -> bool:
        """Whether a test is like `i < n`, whose mask a few scalar instructions give."""
        if test.op != "lt" or test not in self.computed or test in self.guesses.patterns:
            return False
        is_small = all(v.type is int64 and max(-v.lo, v.hi) <= 2 * ir.MAX_EXTENT for v in test.args)
        return is_small and list(map(self.guesses.exact.stride, test.args)) == [1, 0]

    def count_bits(self, intrinsic: str, mask: str, type_: ScalarType = int64) -> str:
        count = self.one.intrinsic(intrinsic, self.mask_type, mask)
        return self.one.convert(count, self.mask_type, type_)

    def first_lane(self, mask: str) -> str:
        return "0" if mask == ALL else self.count_bits("cttz", mask)

    def last_lane(self) -> str:
        if self.mask == ALL:
            return str(self.width - 1)
        return self.fn.arithmetic("sub", self.width - 1, self.count_bits("ctlz", self.mask))

    # Vectors.

    def splat(self, scalar: str, type_: ScalarType) -> str:
        if not scalar.startswith("%"):
            return f"splat ({type_name(type_)} {scalar})"
        return self.permuted(self._inserted("poison", type_, scalar, 0), type_, [0] * self.width)

    def _inserted(self, vector: str, type_: ScalarType, scalar: str, lane: int) -> str:
        name, item = self.many.name(type_), type_name(type_)
        return self.fn.pure(f"insertelement {name} {vector}, {item} {scalar}, i32 {lane}")

    def permuted(self, vector: str, type_: ScalarType, sources: list[int], length: int = 0) -> str:
        name = type_name(type_, length or self.width)
        order = integers(int32, sources) if any(sources) else "zeroinitializer"
        order = f"<{len(sources)} x i32> {order}"
        return self.fn.pure(f"shufflevector {name} {vector}, {name} poison, {order}")

    def where_on(self, type_: ScalarType, vector: str, elsewhere: str | float) -> str:
        if self.mask == ALL:
            return vector
        return self.many.select(self.from_bits(self.mask), type_, vector, elsewhere)

    def held_type(self, value: ir.Value) -> ScalarType:
        is_eager = self.is_varying(value) and value not in self.guesses
        return self.vectors[value][1] if is_eager else narrowest(value)

    def vector(self, value: ir.Value, type_: ScalarType | None = None) -> str:
        """A value in every lane. An integer may be asked for in another integer type."""
        type_, stride = type_ or value.type, self.guesses.exact.stride(value)
        if value.is_constant:
            return literal(type_, value.attr, self.width)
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

    # Single lanes.

    def each_lane(self, is_unrolled: bool = False) -> Iterator[str]:
        """Emit the code of a `for` body once for each lane that is on, in order."""
        fn, one, type_ = self.fn, self.one, self.mask_type
        if is_unrolled and self.mask == ALL:
            yield from map(str, range(self.width))
            return
        remaining, top, end = fn.slot(self.mask_name), fn.name("lane"), fn.name("end")
        remaining.set(self.mask)
        self._before_lane_loop = before = fn.block
        fn.start(top)
        with fn.region():
            bits = remaining.get()
            yield self.first_lane(bits)
            remaining.set(rest := one.plain("and", type_, bits, one.plain("add", type_, bits, -1)))
            fn.branch(self.is_any(rest), top, end)
        before.append(f"  br label %{top}")
        self._before_lane_loop = []
        fn.start(end)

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
            is_cast = value.op == "convert" and "f" not in (
                value.type.kind,
                value.args[0].type.kind,
            )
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

    def extract(self, vector: str, type_: ScalarType, lane: str) -> str:
        """One lane of a vector that was computed before the loop over lanes, if there is one."""
        fn, name = self.fn, self.many.name(type_)
        if not (self._before_lane_loop or lane.isdigit()) or type_ is boolean:
            return fn.pure(f"extractelement {name} {vector}, i64 {lane}")
        if (spill := fn.known.get(("spill", vector))) is None:
            spill = fn.known["spill", vector] = fn.slot(name).pointer
            (self._before_lane_loop or fn.block).extend(self._spilled(vector, type_, spill))
        # A load is cheaper than an extraction, and volatile keeps LLVM from making it one.
        return fn.emit(f"load volatile {type_name(type_)}, ptr {self._item(spill, type_, lane)}")

    def _spilled(self, vector: str, type_: ScalarType, slot: str) -> Iterator[str]:
        """The lines that store a vector, in pieces that later loads need not wait for."""
        name, length = self.many.name(type_), _FORWARDED_BYTES // type_.itemsize
        if self.target.register_bits <= 8 * _FORWARDED_BYTES or self.width <= length:
            yield f"  store {name} {vector}, ptr {slot}, align {stack_alignment(name)}"
            return
        for first in range(0, self.width, length):
            piece, place = f"{slot}.piece{first}", f"{slot}.place{first}"
            order = f"<{length} x i32> {integers(int32, range(first, first + length))}"
            yield f"  {piece} = shufflevector {name} {vector}, {name} poison, {order}"
            yield f"  {place} = getelementptr i8, ptr {slot}, i64 {first * type_.itemsize}"
            stored = f"{type_name(type_, length)} {piece}"  # Volatile, or LLVM joins the pieces.
            yield f"  store volatile {stored}, ptr {place}, align {_FORWARDED_BYTES}"

    def _item(self, array: str, type_: ScalarType, lane: str) -> str:
        return self.fn.offset(array, self.fn.arithmetic("mul", lane, type_.itemsize))

    def gathered(self, type_: ScalarType, compute: Callable[[str], str]) -> str:
        """A vector made in straight-line code from every lane, on or not."""
        vector = "poison"
        for lane in range(self.width):
            vector = self._inserted(vector, type_, compute(str(lane)), lane)
        return vector

    def collect(self, type_: ScalarType, compute: Callable[[str], str]) -> str:
        """A vector made in a loop over the lanes that are on."""
        stored = uint8 if type_ is boolean else type_
        results = self.fn.slot(self.many.name(stored))
        results.set("zeroinitializer")
        for lane in self.each_lane():
            result = self.one.convert(compute(lane), type_, stored)
            item = self._item(results.pointer, stored, lane)
            self.fn.do(f"store {type_name(stored)} {result}, ptr {item}")
        return self.many.convert(results.get(), stored, type_)
