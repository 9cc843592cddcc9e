"""Loads and stores for a vector of threads, as wide as their addresses allow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from treadle.backends.native.addresses import Address
from treadle.backends.native.guessing import Guesser
from treadle.backends.native.lanes import Guess
from treadle.backends.native.lookahead import AHEAD, leading_loads
from treadle.backends.native.masks import ALL
from treadle.backends.native.packing import packed_start, store_packed
from treadle.compiler import ir

_CACHE_LINE = 64
MAX_INTERLEAVE = 4
"""Up to this many items between lanes, one wide load and a shuffle beat separate loads."""


class Accesses:
    def __init__(self, guesser: Guesser, program: ir.Program) -> None:
        self.guesser = guesser
        self.lanes = guesser.lanes
        self.fn = guesser.fn
        self.is_global_constant = False
        self.leading = leading_loads(program, guesser.guesses)

    def enter(self, segment: ir.Construct) -> None:
        writes = (op for op in ir.operations([segment]) if op.op in ("store", "atomic"))
        self.is_global_constant = all(write.attr.space != "global" for write in writes)

    def load(self, value: ir.Value, address: Address) -> None:
        lanes, type_, is_volatile = self.lanes, value.type, value.attr.kind == "cv"
        if lanes.is_uniform(value):
            lanes.scalars[value] = address.load(address.pointer, is_volatile=is_volatile)
            return

        def one_lane(lane: str) -> str:
            return address.load(address.of_lane(lane), is_volatile=is_volatile)

        by_lane = partial(lanes.collect, type_, one_lane)
        if is_volatile:
            vector = by_lane()
        elif guess := address.guess(self.guesser):
            regular = partial(self._load_regular, address, guess)
            vector = self.guesser.either(guess.holds, lanes.many.name(type_), regular, by_lane)
            if type_.bits == 8 and address.space == "global" and self.is_global_constant:
                lanes.read_again(value, one_lane)
            if value in self.leading and lanes.mask == ALL:
                self.prefetch(address, AHEAD)
        else:
            vector = address.gather()
        lanes.vectors[value] = vector, type_

    def _load_regular(self, address: Address, guess: Guess) -> str:
        lanes, type_, width = self.lanes, address.type, self.lanes.width
        if guess.stride == 0:
            return lanes.splat(address.load(guess.base), type_)
        if guess.stride == type_.itemsize:
            if count := lanes.count_leading():  # A wider load could wait for several stores.
                items = address.load(guess.base, count)
                return lanes.permuted(items, type_, [n % count for n in range(width)], count)
            if lanes.mask == ALL or address.space != "global":  # The block's memory is padded.
                return address.load(guess.base, width)
            if lanes.target.masks_loads(type_.itemsize):
                return self.fn.emit(address.masked("load", guess.base))

        def one_lane(lane: str) -> str:
            return address.load(address.guessed(guess, lane))

        def whole() -> str:
            near = range(-MAX_INTERLEAVE, MAX_INTERLEAVE + 1)
            apart = next((n for n in near if n * type_.itemsize == guess.stride), None)
            if apart is None:
                return lanes.gathered(type_, one_lane)
            lowest, length = 0 if apart > 0 else width - 1, abs(apart) * (width - 1) + 1
            span = address.load(address.guessed(guess, lowest), length)
            return lanes.permuted(span, type_, [apart * (n - lowest) for n in range(width)], length)

        by_lane = partial(lanes.collect, type_, one_lane)
        return self.fn.either(lanes.is_full(), lanes.many.name(type_), whole, by_lane, None)

    def store(self, value: ir.Value, address: Address) -> None:
        lanes, size = self.lanes, value.type.itemsize

        def by_lane(pointer_of: Callable[[str], str], is_unrolled: bool = True) -> None:
            for lane in lanes.each_lane(is_unrolled):
                address.store(pointer_of(lane), lanes.lane(value, lane))

        def regular(guess: Guess) -> None:
            if guess.stride == 0:
                address.store(guess.base, lanes.lane(value, lanes.last_lane()))
            elif guess.stride in (size, -size):
                self._store_adjacent(address, guess, lanes.vector(value))
            else:
                by_lane(partial(address.guessed, guess))

        irregular = partial(by_lane, address.of_lane, is_unrolled=False)
        if guess := address.guess(self.guesser):
            self.guesser.either(guess.holds, "", partial(regular, guess), irregular)
        elif start := packed_start(address):
            packed = partial(store_packed, address, start.base, lanes.vector(value))
            self.fn.either(start.holds, "", packed, irregular)
        else:
            by_lane(address.of_lane)

    def prefetch(self, address: Address, ahead: int = 0) -> None:
        guess = address.guess(self.guesser)
        if guess and isinstance(guess.stride, int) and abs(guess.stride) <= _CACHE_LINE:
            apart = _CACHE_LINE // abs(guess.stride) if guess.stride else self.lanes.width
            lanes = range(0, self.lanes.width, apart)  # A wrong guess would do no harm.
            pointers: Iterable[str] = (address.guessed(guess, lane) for lane in lanes)
        else:
            pointers = map(address.of_lane, self.lanes.each_lane(is_unrolled=True))
        for pointer in pointers:
            for_reading = ("i32", "0"), ("i32", "3"), ("i32", "1")
            line = "ptr", self.fn.offset(pointer, ahead)
            self.fn.do(self.fn.call("void", "llvm.prefetch.p0", line, *for_reading))

    def _store_adjacent(self, address: Address, guess: Guess, vector: str) -> None:
        lanes, type_, width = self.lanes, address.type, self.lanes.width
        is_forward = guess.stride == type_.itemsize

        def whole() -> None:
            if is_forward and address.streams:
                address.stream(guess.base, vector)
            elif is_forward:
                address.store(guess.base, vector, width)
            else:
                backward = lanes.permuted(vector, type_, list(reversed(range(width))))
                address.store(address.guessed(guess, width - 1), backward, width)

        def some() -> None:
            if is_forward and (count := lanes.count_leading()):
                address.store(guess.base, lanes.permuted(vector, type_, list(range(count))), count)
            elif is_forward and address.space != "global":
                # No other core writes the block's memory.
                blend = lanes.where_on(type_, vector, address.load(guess.base, width))
                address.store(guess.base, blend, width)
            elif is_forward and lanes.target.masks_stores(type_.itemsize):
                self.fn.do(address.masked("store", guess.base, vector))
            else:
                for lane in lanes.each_lane():
                    address.store(address.guessed(guess, lane), lanes.extract(vector, type_, lane))

        self.fn.either(lanes.is_full(), "", whole, some, None)
