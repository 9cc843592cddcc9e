"""Moves items between LLVM's vectors, their single lanes, and masks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from treadle.backends.native.instructions import Instructions
from treadle.backends.native.llvm import integers, literal, stack_alignment, type_name
from treadle.backends.native.masks import ALL, Masks
from treadle.backends.native.target import Target
from treadle.compiler.types import ScalarType, boolean, int8, int32, sized, uint8

_MOST_USES = 200
_FORWARDED_BYTES = 32
"""A small load from the upper half of a wider store may have to wait until that is in the cache."""


class Vectors(Masks):
    def __init__(self, target: Target, width: int) -> None:
        super().__init__(target, width)
        self.many = Instructions(self.fn, target, width)
        self._before_lane_loop: list[str] = []
        self._uses = Counter[tuple[ScalarType, str]]()

    def constant(self, type_: ScalarType, number: float) -> str:
        """LLVM's time is quadratic in the uses of a float, so a common one is given as several."""
        scalar = literal(type_, number)
        self._uses[type_, scalar] += type_.kind == "f"
        if not (turn := self._uses[type_, scalar] // _MOST_USES):
            return self.splat(scalar, type_)
        if (key := (type_, scalar, turn)) not in self.fn.known:
            self.fn.known[key] = self.fn.hidden(type_name(type_), scalar)
        return self.splat(self.fn.known[key], type_)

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

    def to_bits(self, vector: str) -> str:
        return self.fn.pure(f"bitcast {self.many.name(boolean)} {vector} to {self.mask_name}")

    def signs_to_bits(self, words: str) -> str:
        """The mask of four AVX2 registers' signs. Packing shuffles them, which LLVM would undo
        after each step, and this undoes once."""
        fn = self.fn

        def packed(name: str, source: str, result: str, *pair: str) -> str:
            return fn.pure(fn.call(result, f"llvm.x86.avx2.{name}", *((source, x) for x in pair)))

        a, b, c, d = (self.permuted(words, int32, list(range(n, n + 8))) for n in (0, 8, 16, 24))
        halves = (packed("packssdw", "<8 x i32>", "<16 x i16>", *x) for x in ((a, b), (c, d)))
        signs = packed("packsswb", "<16 x i16>", "<32 x i8>", *halves)
        order = [4 * group + k for group in (0, 4, 1, 5, 2, 6, 3, 7) for k in range(4)]
        return self.to_bits(self.many.compare("lt", int8, self.permuted(signs, int8, order), 0))

    def from_bits(self, bits: str) -> str:
        return self.fn.pure(f"bitcast {self.mask_name} {bits} to {self.many.name(boolean)}")

    def spread(self, bits: str, type_: ScalarType) -> str:
        """`from_bits` to govern items of a type. Without mask registers, LLVM would often move
        the bits over one at a time."""
        if not bits.startswith("%") or self.target.has("avx512f"):
            return self.from_bits(bits)
        word, lanes = sized("u", 8 * type_.itemsize), range(self.width)
        if (count := self.width // word.bits) > 1:
            words = self.fn.pure(f"bitcast {self.mask_name} {bits} to {type_name(word, count)}")
            copies = self.permuted(words, word, [lane // word.bits for lane in lanes], count)
        else:
            copies = self.splat(self.one.convert(bits, self.mask_type, word), word)
        own = integers(word, (1 << lane % word.bits for lane in lanes))
        return self.many.compare("eq", word, self.many.plain("and", word, copies, own), own)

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
