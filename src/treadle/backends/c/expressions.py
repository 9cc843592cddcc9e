"""The IR's pure operations as C expressions.

The IR leaves nothing undefined and C leaves much, so an operation is a plain C operator only where
the bounds of its operands show that this is safe. Those bounds also let 64-bit integers, which a
GPU handles in halves, be held in 32 bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from treadle.backends.c.dialect import Dialect, fill, type_name
from treadle.compiler import folding, ir
from treadle.compiler.types import ScalarType, boolean, float16, float32, int32, int64, sized

SPELLINGS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "not.b": "!{0}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "select": "{0} ? {1} : {2}",
    "shl": "{0} << {1}",
    "shr": "{0} >> {1}",
    "floordiv": "{0} / {1}",
    "mod": "{0} % {1}",
    "wrap": "{0} < 0 ? {0} + {1} : {0}",
    "total add": "({T})((u32){0} + (u32){1})",
    "total sub": "({T})((u32){0} - (u32){1})",
    "total mul": "({T})((u32){0} * (u32){1})",
    "total neg": "({T})(0 - (u32){0})",
    "total add.i64": "(i64)((u64){0} + {1})",
    "total sub.i64": "(i64)((u64){0} - {1})",
    "total mul.i64": "(i64)((u64){0} * {1})",
    "total neg.i64": "(i64)(0 - (u64){0})",
    "neg.f16": "(f16)({0} ^ 0x8000)",
    "fabs.f16": "(f16)({0} & 0x7fff)",
    "copysign.f16": "(f16)({0} & 0x7fff | {1} & 0x8000)",
    "literal": "{0}",
    "literal.u32": "{0}u",
    "loop": "for (;;)",
    # What an atomic makes of the old item, where no instruction does it.
    "after add": "({T})((u64){0} + {1})",
    "after add.f": "{0} + {1}",
    "after sub": "({T})((u64){0} - {1})",
    "after sub.f": "{0} - {1}",
    "after and": "{0} & {1}",
    "after or": "{0} | {1}",
    "after xor": "{0} ^ {1}",
    "after min": "{1} < {0} ? {1} : {0}",
    "after max": "{1} > {0} ? {1} : {0}",
    "after nanmin": "{1} < {0} || {0} != {0} ? {1} : {0}",
    "after nanmax": "{1} > {0} || {0} != {0} ? {1} : {0}",
    "after exch": "{1}",
    "after cas": "{0} == {1} ? {2} : {0}",
    "after inc": "{0} < {1} ? {0} + 1 : 0",
    "after dec": "min({0} - 1, {1})",
}
"""What the dialects share. Each adds a "total" form of the rest that C leaves undefined."""

_MODULAR = frozenset({"add", "sub", "mul", "and", "or", "xor", "not", "select"})
"""The low bits of their results follow from the low bits of their operands."""
_ORDERED = frozenset({"min", "max", "floordiv", "mod", "wrap", "shr", *folding.COMPARISONS})
_LINEAR = frozenset({"add", "sub", "mul", "wrap", "index", *folding.COMPARISONS})


def _fits(value: ir.Value, type_: ScalarType) -> bool:
    return type_.min <= value.lo and value.hi <= type_.max


def _global_offsets(operations: list[ir.Value]) -> set[ir.Value]:
    """The sums and products that become addresses. They stay in 64 bits whatever their bounds,
    since one instruction widens, scales and adds an index."""
    found: set[ir.Value] = set()
    pending = [op.args[1] for op in operations if getattr(op.attr, "space", "") == "global"]
    while pending:
        if (value := pending.pop()).op in ("add", "mul") and value not in found:
            found.add(value)
            pending += value.args if value.op == "add" else ()
    return found


def _linear_in_threads(operations: list[ir.Value]) -> set[ir.Value]:
    """A vectoriser loses sight of adjacent threads if these are narrowed and widened again."""
    found: set[ir.Value] = set()
    for value in operations:
        is_derived = value.op in _LINEAR and not found.isdisjoint(value.args[:2])
        if is_derived or value.op in ("thread_idx", "global_idx"):
            found.add(value)
    return found


def _single_precision_params(program: ir.Program) -> set[ir.Value]:
    """The floats that are only ever read as float32. The host rounds them once for all threads."""
    found = {param for param in program.params if param.type.kind == "f"}
    for user in ir.walk([program.root]):
        if not (isinstance(user, ir.Value) and user.op == "convert" and user.type is float32):
            found.difference_update(user.args)
    return found


class Expressions:
    def __init__(
        self, dialect: Dialect, text_of: Callable[[ir.Value], str], program: ir.Program
    ) -> None:
        self.dialect = dialect
        self.text_of = text_of
        operations = list(ir.operations([program.root]))
        self.wide = _global_offsets(operations)
        self.counted: set[ir.Value] = set()
        """The operations in loops with a known count, whose sums a compiler could vectorise."""
        if dialect.is_vectorised:
            self.wide |= _linear_in_threads(operations)
            loops = (loop for loop in ir.loops([program.root]) if loop.step)
            self.counted.update(ir.operations(loops))
        self.single = _single_precision_params(program)
        self.fuses = any(value.attr == "fast" for value in operations)
        """Whether the compiler will fuse products that are not marked against it."""

    def held(self, value: ir.Value) -> ScalarType:
        """The type of the C variable or expression that holds a value."""
        if value in self.single:
            return float32
        is_long = value.type.kind in "iu" and value.type.bits == 64
        return int32 if is_long and _fits(value, int32) and value not in self.wide else value.type

    def operand(self, value: ir.Value, type_: ScalarType | None = None) -> str:
        """A value as `type_`, by default its own."""
        type_ = type_ or value.type
        if value.is_constant:
            return self.literal(value, type_)
        return self.cast(self.text_of(value), self.held(value), type_)

    def cast(self, text: str, source: ScalarType, result: ScalarType) -> str:
        return text if source is result else fill("({T}){0}", text, T=type_name(result))

    def literal(self, value: ir.Value, type_: ScalarType) -> str:
        number, name = value.attr, type_name(type_)
        if type_ is boolean:
            return "true" if number else "false"
        if type_.kind != "f":
            number = folding.wrapped(number, type_)
            if type_.bits < 32:
                return f"({name}){number}"
            is_least = number == type_.min < 0  # Its digits alone are too large for the type.
            text = (self.dialect.find("literal", type_) or "").format(number + is_least)
            return f"({text} - 1)" if is_least else text
        if type_ is float16 or not math.isfinite(number) or self.dialect.find("as bits", type_):
            bits = f"({type_name(sized('u', type_.bits))}){ir.bits_of(value):#x}"
            return self.dialect.spell("bitcast", type_, bits)
        if type_ is not float32:
            return repr(number)
        shortest = float(str(np.float32(number)))
        return f"{shortest if np.float32(shortest) == number else number!r}f"

    def of(self, value: ir.Value) -> str:
        """An operation's result, as the type that holds it."""
        op, args, held = value.op, value.args, self.held(value)
        if op == "convert":
            return self._conversion(args[0], held)
        if op == "bitcast":
            text = self.dialect.spell(op, value.type, self.operand(args[0]))
            return self.cast(text, value.type, held)
        type_ = args[-1].type
        if type_.kind == "f":
            return self._float(value, type_, [self.operand(arg) for arg in args])
        is_short = all(_fits(arg, int32) for arg in (value, *args)) and value not in self.wide
        if type_.bits == 64 and (is_short if op in _ORDERED else op in _MODULAR and held is int32):
            type_ = int32
        operands = [self.operand(arg, boolean if arg.type is boolean else type_) for arg in args]
        key = op if self._is_defined_in_c(value, type_) else f"total {op}"
        if key in ("floordiv", "mod"):  # Without a sign it takes fewer instructions.
            type_ = sized("u", max(type_.bits, 32))
            operands = [self.operand(arg, type_) for arg in args]
        text = self.dialect.spell(key, type_, *operands)
        if op in folding.COMPARISONS or type_ is boolean:
            return text
        return self.cast(text, int32 if type_.bits < 32 else type_, held)

    def _is_defined_in_c(self, value: ir.Value, type_: ScalarType) -> bool:
        op, a, b = value.op, value.args[0], value.args[-1]
        if op in ("add", "sub", "mul", "neg"):
            if type_.kind == "u" and type_.bits >= 32:
                return True
            is_bounded = (value.lo, value.hi) != (value.type.min, value.type.max)
            return is_bounded and _fits(a, type_) and _fits(b, type_)
        if op in ("shl", "shr"):
            return 0 <= b.lo <= b.hi < type_.bits and (op == "shr" or type_.kind == "u")
        return op not in ("floordiv", "mod") or (a.lo >= 0 and b.lo > 0)

    def _float(self, value: ir.Value, type_: ScalarType, operands: list[str]) -> str:
        op, dialect = value.op, self.dialect
        if op == "call":
            if dialect.find(value.attr, type_):
                return dialect.spell(value.attr, type_, *operands)
            return dialect.spell(op, type_, name=value.attr, operands=", ".join(operands))
        if type_ is float16 and op != "select" and f"{op}.f16" not in dialect.spellings:
            # float32 has enough digits that rounding twice does no harm.
            wide = (dialect.spell("from f16", float32, operand) for operand in operands)
            text = dialect.spell(op, float32, *wide)
            return text if op in folding.COMPARISONS else dialect.spell("to f16", float32, text)
        if value.attr == "fast" and op == "div" and dialect.find("fast reciprocal", type_):
            inverse = self._fast_reciprocal(value.args[1])
            return (
                inverse
                if value.args[0].attr == 1 and value.args[0].is_constant
                else fill("{0} * {1}", operands[0], inverse)
            )
        manner = "fast" if value.attr == "fast" else "unfused" if self.fuses else ""
        if manner == "fast" and value in self.counted and dialect.find(f"loose {op}", type_):
            manner = "loose"
        key = f"{manner} {op}"
        return dialect.spell(key if dialect.find(key, type_) else op, type_, *operands)

    def _fast_reciprocal(self, value: ir.Value) -> str:
        if value.is_constant:
            return fill("1 / {0}", self.operand(value))
        if (value.op, value.attr) == ("sqrt", "fast"):
            return self.dialect.spell(
                "fast reciprocal root", value.type, self.operand(value.args[0])
            )
        return self.dialect.spell("fast reciprocal", value.type, self.operand(value))

    def _conversion(self, value: ir.Value, result: ScalarType) -> str:
        spell, source = self.dialect.spell, self.held(value)
        if value in self.wide and result.kind == "f" and _fits(value, int32):
            source = int32
        text = self.operand(value, source)
        if source is float16:
            text, source = spell("from f16", float32, text), float32
        if result is float16:
            through = source if source.kind == "f" else float32
            return spell("to f16", through, self.cast(text, source, through))
        if source.kind == "f" and result.kind != "f":
            if result.bits >= 32:
                return spell(f"saturate {type_name(source)}", result, text)
            whole = spell(f"saturate {type_name(source)}", int32, text)
            return self.cast(f"min(max({whole}, {result.min}), {result.max})", int32, result)
        if 1 < source.bits < 32 <= result.bits and result.kind != "f":
            text, source = spell("widen", int32, text), int32
        return self.cast(text, source, result)

    def word(self, value: ir.Value, is_cold: bool = False) -> str:
        """The bits of a value, as the 64-bit word in which it is reported."""
        type_ = value.type if value.type.kind == "f" else self.held(value)
        text = self.operand(value, type_)
        if type_.kind == "f":
            type_ = sized("u", type_.bits)
            text = self.dialect.spell("bitcast", type_, text)
        if is_cold and not value.is_constant:
            return self.dialect.spell("cold word", type_, text)
        return self.cast(text, type_, int64)
