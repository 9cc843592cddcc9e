"""Atomic updates for a vector of threads."""

from __future__ import annotations

from treadle.backends.native.addresses import Address
from treadle.backends.native.instructions import Instructions
from treadle.backends.native.llvm import mangled, type_name
from treadle.backends.native.masks import ALL
from treadle.backends.native.tallies import Tally
from treadle.compiler import ir
from treadle.compiler.types import ScalarType, boolean, sized

_COMBINABLE = frozenset({"add", "sub", "and", "or", "xor", "min", "max"})
_INSTRUCTIONS = frozenset({"add", "sub", "and", "or", "xor"})
_BATCH = 4
"""Plain updates are quicker if so many addresses are known before the first of them."""


class Update:
    """One kind of change to one item."""

    def __init__(self, one: Instructions, kind: str, type_: ScalarType) -> None:
        self.one = one
        self.fn = one.fn
        self.type = type_
        self.name = type_name(type_)
        self.kind = kind if type_.kind == "f" else kind.removeprefix("nan")

    def applied(self, kind: str, old: str, operands: list[str]) -> str:
        """What an update makes of the old item."""
        one, type_, operand = self.one, self.type, operands[-1]
        match kind:
            case "exch":
                return operand
            case "cas":
                return one.select(one.compare("eq", type_, old, operands[0]), type_, operand, old)
            case "inc":
                is_below = one.compare("lt", type_, old, operand)
                return one.select(is_below, type_, one.plain("add", type_, old, 1), 0)
            case "dec":  # 0 wraps round to above every operand.
                return one.intrinsic("umin", type_, one.plain("sub", type_, old, 1), operand)
            case "min" | "max" | "nanmin" | "nanmax" if type_.kind == "f":
                pair = (operand, old) if kind.endswith("min") else (old, operand)
                wins = one.compare("lt", type_, *pair)
                if kind.startswith("nan"):
                    wins = one.plain("or", boolean, wins, one.compare("ne", type_, old, old))
                return one.select(wins, type_, operand, old)
        return one.operation(ir.Value(kind, type_), type_, [old, operand])

    def locked(self, pointer: str, *operands: str) -> str:
        """Update an item of global memory, and give its old value."""
        kind = self.kind
        if kind == "cas":
            return self.compare_and_swap(pointer, *operands, field=0)
        if kind == "exch" or (kind in _INSTRUCTIONS and self.type.kind != "f"):
            op = "xchg" if kind == "exch" else kind
            return self.fn.emit(f"atomicrmw {op} ptr {pointer}, {self.name} {operands[0]} seq_cst")
        return self.retried(pointer, list(operands))

    def compare_and_swap(self, pointer: str, *old_and_new: str, field: int) -> str:
        """Field 0 of the outcome is the item that was there, and field 1 whether it is replaced."""
        word = f"i{self.type.bits}"
        operands = ", ".join(f"{word} {operand}" for operand in old_and_new)
        outcome = self.fn.emit(f"cmpxchg ptr {pointer}, {operands} seq_cst seq_cst")
        return self.fn.emit(f"extractvalue {{{word}, i1}} {outcome}, {field}")

    def retried(self, pointer: str, operands: list[str]) -> str:
        """An update that the processor has no instruction for."""
        fn, one, word = self.fn, self.one, sized("u", self.type.bits)
        retry, done = fn.name("retry"), fn.name("done")
        fn.goto(retry)
        fn.start(retry)
        seen = fn.emit(f"load atomic i{word.bits}, ptr {pointer} seq_cst, align {word.itemsize}")
        old = one.cast("bitcast", seen, word, self.type)
        new = one.cast("bitcast", self.applied(self.kind, old, operands), self.type, word)
        with fn.region():  # Most minima and maxima change nothing, and need not own the cache line.
            fn.require(one.compare("ne", word, new, seen), done, None)
            fn.branch(self.compare_and_swap(pointer, seen, new, field=1), done, retry, True)
        fn.start(done)
        return old


class Atomic(Update):
    """The updates of all lanes. With a `tally`, they go there."""

    def __init__(
        self, value: ir.Value, address: Address, is_used: bool, tally: Tally | None
    ) -> None:
        super().__init__(address.lanes.one, value.attr.kind, value.type)
        self.lanes = address.lanes
        self.address = address
        self.value = value
        self.is_used = is_used
        self.tally = tally

    def emit(self) -> None:
        lanes, address = self.lanes, self.address
        is_one_cell = not address.terms and not address.step
        is_exact = self.type.kind != "f" or (self.kind in ("add", "sub") and not self.is_used)
        if is_one_cell and self.kind in _COMBINABLE and is_exact:
            self.combined()
            return

        def update(lane: str) -> str:
            operands = [lanes.lane(arg, lane) for arg in self.value.args[2:]]
            return self.update(address.of_lane(lane), operands)

        if self.is_used:
            lanes.vectors[self.value] = lanes.collect(self.type, update), self.type
        elif address.space == "global" or lanes.mask != ALL:
            for lane in lanes.each_lane():
                update(lane)
        else:
            for first in range(0, lanes.width, _BATCH):
                batch = list(map(str, range(first, min(first + _BATCH, lanes.width))))
                for lane, pointer in zip(batch, list(map(address.of_lane, batch)), strict=True):
                    self.update(pointer, [lanes.lane(arg, lane) for arg in self.value.args[2:]])

    def combined(self) -> None:
        """One update for all lanes. Each lane's old value follows from the lanes before it."""
        lanes, type_, operand = self.lanes, self.type, self.value.args[2]
        how = "add" if self.kind == "sub" else self.kind
        zero = -0.0 if type_.kind == "f" else 0
        neutral = {"and": -1, "min": type_.max, "max": type_.min}.get(how, zero)
        if not self.is_used:
            vector = lanes.where_on(type_, lanes.vector(operand), neutral)
            self.update(self.address.pointer, [self.reduced(how, vector)])
            return
        total = self.fn.slot(self.name)
        total.set(self.one.constant(type_, neutral))

        def before(lane: str) -> str:
            so_far = total.get()
            total.set(self.applied(how, so_far, [lanes.lane(operand, lane)]))
            return so_far

        earlier = lanes.collect(type_, before)
        old = lanes.splat(self.update(self.address.pointer, [total.get()]), type_)
        olds = lanes.many.operation(ir.Value(self.kind, type_), type_, [old, earlier])
        lanes.vectors[self.value] = olds, type_

    def reduced(self, how: str, vector: str) -> str:
        fn, type_ = self.fn, self.type
        operand, suffix = (self.lanes.many.name(type_), vector), mangled(type_, self.lanes.width)
        if type_.kind == "f":
            name, zero = f"llvm.vector.reduce.fadd.{suffix}", (self.name, "-0.0")
            return fn.emit(fn.call(self.name, name, zero, operand, flags="reassoc "))
        sign = ("s" if type_.kind == "i" else "u") * (how in ("min", "max"))
        return fn.emit(fn.call(self.name, f"llvm.vector.reduce.{sign}{how}.{suffix}", operand))

    def update(self, pointer: str, operands: list[str]) -> str:
        """Update one item, and give its old value unless a tally takes it."""
        address = self.address
        if self.tally:
            amount = operands[0]
            if self.kind == "sub":
                zero = self.one.constant(self.type, -0.0 if self.type.kind == "f" else 0)
                amount = self.applied("sub", zero, operands)
            self.tally.add(pointer, amount)
            return "poison"
        if address.space == "global":
            return self.locked(pointer, *operands)
        old = address.load(pointer)  # A block runs on one core.
        address.store(pointer, self.applied(self.kind, old, operands))
        return old
