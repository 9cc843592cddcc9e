"""A builder that emits as little as it can, from what is known at each point of the program."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from treadle.compiler import folding, ir
from treadle.compiler.builder import Builder
from treadle.compiler.folding import Bounds
from treadle.compiler.scoped import ScopedDict
from treadle.compiler.types import ScalarType, boolean, int64

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "min", "max"})
_OPPOSITE = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}
_KEEP_MEMORY = frozenset({"index", "check", "load", "prefetch", "print"})


class Algebra(Builder):
    """Shares equal operations, tracks the bounds of integers and applies identities."""

    def __init__(self, body: ir.Body) -> None:
        super().__init__(body)
        # An operation's key gives its earlier result, a value its tighter bounds, and
        # (comparison, a, b) whether it is known to hold.
        self.facts: ScopedDict[Hashable, Any] = ScopedDict()
        self._constants: dict[Hashable, ir.Value] = {}
        self._memory_version = 0

    def bounds(self, value: ir.Value) -> Bounds:
        return self.facts.get(value) or (value.lo, value.hi)

    def canonical(self, value: ir.Value) -> ir.Value:
        """The same value, as the one shared constant if it is known to be constant."""
        if value.op != "const":
            lo, hi = self.bounds(value)
            if lo != hi:
                return value
            value = ir.constant(value.type, lo)
        key = value.type.name, ir.bits_of(value) if value.type.kind == "f" else value.attr
        return self._constants.setdefault(key, value)

    def forget_memory(self) -> None:
        self._memory_version += 1

    def emit(self, op: str, type_: ScalarType, *args: ir.Value, attr: Any = None) -> ir.Value:
        args = tuple(map(self.canonical, args))
        if op not in ir.PURE:
            return self._effect(op, type_, args, attr)
        if folded := folding.evaluate(op, type_, args):
            return folded
        if op in _COMMUTATIVE and args[0].op == "const":
            args = args[::-1]
        key = op, type_.name, attr, *args
        if earlier := self.facts.get(key) or self._identity(op, type_, args):
            return earlier
        value = self.facts[key] = ir.Value(op, type_, args, attr, self.span)
        if type_.kind != "f":
            value.within(*folding.bounds(op, type_, args, [self.bounds(arg) for arg in args]))
        self.body.append(value)
        return value

    def assume(self, test: ir.Value, truth: bool) -> None:
        """Take it as known, until `facts` are next rolled back, that `test` is `truth`."""
        if self.bounds(test) == (truth, truth):
            return
        self._narrow(test, truth, truth)
        if test.op == ("and" if truth else "or"):
            for part in test.args:
                self.assume(part, truth)
        elif test.op == "not":
            self.assume(test.args[0], not truth)
        elif test.op in _OPPOSITE and test.args[0].type.kind != "f":
            op, (a, b) = (test.op, test.args) if truth else (_OPPOSITE[test.op], test.args[::-1])
            self._assume_comparison(op, a, b)

    def _assume_comparison(self, op: str, a: ir.Value, b: ir.Value) -> None:
        self.facts[op, a, b] = ir.TRUE
        self.facts[_OPPOSITE[op], b, a] = ir.FALSE
        if op in ("lt", "le"):
            gap = int(op == "lt")
            self._narrow(a, a.lo, self.bounds(b)[1] - gap)
            self._narrow(b, self.bounds(a)[0] + gap, b.hi)

    def _narrow(self, value: ir.Value, lo: int, hi: int) -> None:
        known_lo, known_hi = self.bounds(value)
        lo, hi = max(int(lo), known_lo), min(int(hi), known_hi)
        if lo <= hi:  # Otherwise this code cannot run, and any bounds will do.
            self.facts[value] = lo, hi

    def _is_less(self, a: ir.Value, b: ir.Value) -> bool:
        return self.bounds(a)[1] < self.bounds(b)[0] or self.facts.get(("lt", a, b)) is ir.TRUE

    def _effect(
        self, op: str, type_: ScalarType, args: tuple[ir.Value, ...], attr: Any
    ) -> ir.Value:
        key: Hashable = None
        if op == "index":
            index, extent = args[:2]
            if self.bounds(index)[0] >= 0 and self._is_less(index, extent):
                return index
            key = op, int64.name, index, extent
        elif op == "check" and args[0].lo:
            return args[0]
        elif op == "load" and not attr.kind:
            key = op, type_.name, attr, self._memory_version, *args
        elif op not in _KEEP_MEMORY:
            self.forget_memory()
        earlier: ir.Value | None = self.facts.get(key)
        if earlier:
            return earlier
        value = ir.Value(op, type_, args, attr, self.span)
        self.body.append(value)
        if key:
            self.facts[key] = value
        if op == "check":
            self.assume(args[0], True)
        elif op == "index":
            lo, hi = self.bounds(index)
            last = max(0, self.bounds(extent)[1] - 1)
            value.within(0, min(hi, last) if lo >= 0 else last)
        return value

    def _identity(self, op: str, type_: ScalarType, args: tuple[ir.Value, ...]) -> ir.Value | None:
        if op == "select":
            return self._select(*args)
        if op == "convert" and type_.kind == "f" and self._is_exact_integer(args[0]):
            return self.convert(args[0].args[0], type_)
        if not args or args[0].type.kind == "f":
            return None
        a = args[0]
        if op == "convert":
            source = a.args[0] if a.op == "convert" else a
            lo, hi = self.bounds(source)
            if source is not a and source.type.kind != "f" and a.type.min <= lo <= hi <= a.type.max:
                return self.convert(source, type_)
        elif op == "not" and a.op == "not":
            return a.args[0]
        elif op == "not" and a.op in _OPPOSITE and a.args[0].type.kind != "f":
            return self.apply(_OPPOSITE[a.op], *reversed(a.args))
        elif len(args) == 2:
            b = args[1]
            simpler = self._with_constant(op, a, b.attr) if b.op == "const" else None
            return simpler or self._binary(op, a, b)
        return None

    def _is_exact_integer(self, value: ir.Value) -> bool:
        """Whether a value is a float64 made from an integer, with no digit lost."""
        if (value.op, value.type.name) != ("convert", "float64") or value.args[0].type.kind == "f":
            return False
        return max(map(abs, self.bounds(value.args[0]))) <= 1 << 53

    def _select(self, test: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value | None:
        if test.op == "const" or a is b:
            return a if test.lo else b
        if a.type is boolean:
            if b is test or b.hi == 0:
                return self.apply("and", test, a)
            if a is test or a.lo == 1:
                return self.apply("or", test, b)
        elif a.type.kind != "f" and test.op in ("lt", "le") and set(test.args) == {a, b}:
            return self.apply("min" if test.args[0] is a else "max", a, b)
        return None

    def _with_constant(self, op: str, a: ir.Value, number: int) -> ir.Value | None:
        def again(op: str, left: ir.Value, right: int) -> ir.Value:
            return self.apply(op, left, ir.constant(a.type, folding.wrapped(right, a.type)))

        lo, hi = self.bounds(a)
        is_power_of_two = number > 0 and number & (number - 1) == 0
        match op, number:
            case ("add" | "or" | "xor" | "shr", 0) | ("mul" | "floordiv", 1):
                return a
            case "sub", _:
                return again("add", a, -number)
            case "shl", _ if 0 <= number < a.type.bits:
                return again("mul", a, 1 << number)
            case "add" | "mul", _ if a.op == op and a.args[1].op == "const":
                inner = a.args[1].attr
                return again(op, a.args[0], inner + number if op == "add" else inner * number)
            case "floordiv", _ if is_power_of_two:
                return again("shr", a, number.bit_length() - 1)
            case "mod", _ if is_power_of_two:
                return again("and", a, number - 1)
            case "and", _ if number & (number + 1) == 0 and 0 <= lo <= hi <= number:
                return a
        return None

    def _binary(self, op: str, a: ir.Value, b: ir.Value) -> ir.Value | None:
        if op in _OPPOSITE:
            if a is b:
                return ir.TRUE if op in ("le", "eq") else ir.FALSE
            known: ir.Value | None = self.facts.get((op, a, b))
            return known
        if op in ("min", "max"):
            for low, high in ((a, b), (b, a)):
                if self.bounds(low)[1] <= self.bounds(high)[0]:
                    return low if op == "min" else high
        is_natural = self.bounds(a)[0] >= 0
        if is_natural and (op == "wrap" or (op == "mod" and self._is_less(a, b))):
            return a
        return None
