"""The IR's pure operations as LLVM instructions, on scalars or on vectors alike.

None of them may trap or give poison, since the lanes that are off hold arbitrary values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle.backends.native import halves
from treadle.backends.native.llvm import Function, literal, mangled, type_name
from treadle.backends.native.target import Target
from treadle.compiler import ir
from treadle.compiler.folding import COMPARISONS
from treadle.compiler.types import ScalarType, boolean, float16, float32, float64

# Not nnan or ninf: with those a NaN would be poison, and could undo a bounds check.
_FAST = "reassoc nsz arcp contract afn "
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}
_INTRINSICS = {"popc": "ctpop", "brev": "bitreverse"}
_LIBRARY_NAMES = {"gamma": "tgamma"}


class Instructions:
    """Emits for one shape: `lanes` wide, or scalar if that is 0."""

    def __init__(self, function: Function, target: Target, lanes: int) -> None:
        self.fn = function
        self.target = target
        self.lanes = lanes

    def name(self, type_: ScalarType) -> str:
        return type_name(type_, self.lanes)

    def constant(self, type_: ScalarType, number: float) -> str:
        return literal(type_, number, self.lanes)

    def operand(self, type_: ScalarType, value: str | float) -> str:
        return value if isinstance(value, str) else self.constant(type_, value)

    def plain(self, op: str, type_: ScalarType, a: str, b: str | float) -> str:
        return self.fn.pure(f"{op} {self.name(type_)} {a}, {self.operand(type_, b)}")

    def on(self, type_: ScalarType) -> Callable[[str, str, str | float], str]:
        """`plain`, for a run of instructions of one type."""
        return lambda op, a, b: self.plain(op, type_, a, b)

    def cast(self, op: str, value: str, source: ScalarType, result: ScalarType) -> str:
        if self.name(source) == self.name(result):
            return value
        return self.fn.pure(f"{op} {self.name(source)} {value} to {self.name(result)}")

    def intrinsic(self, name: str, type_: ScalarType, *args: str, flags: str = "") -> str:
        typed = [(self.name(type_), arg) for arg in args]
        if name in ("ctlz", "cttz"):
            typed.append(("i1", "false"))  # Zero is a valid operand.
        full_name = f"llvm.{name}.{mangled(type_, self.lanes)}"
        return self.fn.pure(self.fn.call(self.name(type_), full_name, *typed, flags=flags))

    def select(self, test: str, type_: ScalarType, a: str | float, b: str | float) -> str:
        choices = ", ".join(f"{self.name(type_)} {self.operand(type_, x)}" for x in (a, b))
        return self.fn.pure(f"select {self.name(boolean)} {test}, {choices}")

    def compare(self, op: str, type_: ScalarType, a: str, b: str | float) -> str:
        if type_.kind == "f":
            return self.plain(f"fcmp {_FLOAT_PREDICATES[op]}", type_, a, b)
        sign = "" if op in ("eq", "ne") else "s" if type_.kind == "i" else "u"
        return self.plain(f"icmp {sign}{op}", type_, a, b)

    def operation(self, value: ir.Value, type_: ScalarType, args: Sequence[str]) -> str:
        """`value`'s operation, but a conversion, on operands of `type_`."""
        op = "wrap" if value.op == "index" else value.op
        if op == "select":
            return self.select(args[0], type_, *args[1:])
        if op == "bitcast":
            return self.cast("bitcast", args[0], type_, value.type)
        if type_ is float16:  # float32 has enough digits that rounding twice does no harm.
            wide = float64 if op == "fma" else float32
            result = self.operation(value, wide, [self.convert(arg, float16, wide) for arg in args])
            return result if op in COMPARISONS else self.convert(result, wide, float16)
        if op in COMPARISONS:
            return self.compare(op, type_, *args)
        if type_.kind == "f":
            return self._float(value, type_, args)
        return self._integer(op, value, type_, args)

    def _float(self, value: ir.Value, type_: ScalarType, args: Sequence[str]) -> str:
        op, name, flags = value.op, self.name(type_), _FAST * (value.attr == "fast")
        if op == "call":
            callee = _LIBRARY_NAMES.get(value.attr, value.attr) + "f" * (type_ is float32)
            return self.fn.pure(self.fn.call(name, callee, *((name, arg) for arg in args)))
        if op in ("add", "sub", "mul", "div", "neg"):
            return self.fn.pure(f"f{op} {flags}{name} {', '.join(args)}")
        return self.intrinsic("fmuladd" if op == "fma" and flags else op, type_, *args, flags=flags)

    def _integer(self, op: str, value: ir.Value, type_: ScalarType, args: Sequence[str]) -> str:
        sign, a, b = "s" if type_.kind == "i" else "u", args[0], args[-1]
        match op:
            case "add" | "sub" | "mul" | "and" | "or" | "xor":
                return self.plain(op, type_, a, b)
            case "not":
                return self.plain("xor", type_, a, -1)
            case "min" | "max":
                return self.intrinsic(sign + op, type_, a, b)
            case "shl" | "shr":
                if op == "shr" and sign == "s" and value.args[0].lo < 0:
                    last = self.constant(type_, type_.bits - 1)
                    return self.plain("ashr", type_, a, self.intrinsic("umin", type_, b, last))
                shifted = self.plain("shl" if op == "shl" else "lshr", type_, a, b)
                return self.select(self.plain("icmp ult", type_, b, type_.bits), type_, shifted, 0)
            case "floordiv" | "mod":
                quotient = self._floor_divide(value, type_, a, b)
                if op == "floordiv":
                    return quotient
                rest = self.plain("sub", type_, a, self.plain("mul", type_, quotient, b))
                return self.select(self.compare("eq", type_, b, 0), type_, 0, rest)
            case "wrap":
                is_negative = self.compare("lt", type_, a, 0)
                return self.select(is_negative, type_, self.plain("add", type_, a, b), a)
        return self.intrinsic("ctlz" if op == "clz" else _INTRINSICS[op], type_, a)

    def _floor_divide(self, value: ir.Value, type_: ScalarType, a: str, b: str) -> str:
        do, (dividend, divisor) = self.on(type_), value.args
        if divisor.is_constant and divisor.attr > 0:
            if dividend.lo >= 0:
                return do("udiv", a, b)
            signs = do("ashr", a, type_.bits - 1)  # Below zero, a // b is ~(~a // b).
            return do("xor", do("udiv", do("xor", a, signs), b), signs)
        # Dividing by 0 or -1 may trap, and for both the quotient is a * b.
        is_special = do("icmp eq", b, 0)
        if type_.kind == "i":
            is_special = self.plain("or", boolean, is_special, do("icmp eq", b, -1))
        safe = self.select(is_special, type_, 1, b)
        if self.lanes and type_.bits <= 32:  # No vector divides integers, but this is exact.
            reals = (self.convert(operand, type_, float64) for operand in (a, safe))
            ratio = self.plain("fdiv", float64, *reals)
            quotient = self.truncated(self.intrinsic("floor", float64, ratio), float64, type_)
        elif dividend.lo >= 0 and divisor.lo >= 0:
            quotient = do("udiv", a, safe)
        else:
            rest = do("srem", a, safe)
            signs_differ = do("icmp slt", do("xor", rest, safe), 0)
            went_up = self.plain("and", boolean, signs_differ, do("icmp ne", rest, 0))
            quotient = do("sub", do("sdiv", a, safe), self.convert(went_up, boolean, type_))
        return self.select(is_special, type_, do("mul", a, b), quotient)

    def convert(self, value: str, source: ScalarType, result: ScalarType) -> str:
        if source is result:
            return value
        if source is float16:
            return self.convert(halves.from_half(self, value), float32, result)
        if result is float16 and source is float64:
            return halves.to_half(self, halves.round_to_odd(self, value))
        if result is float16:
            return halves.to_half(self, self.convert(value, source, float32))
        is_signed, is_wider = source.kind == "i", result.bits > source.bits
        if source.kind == "f":
            op = "fpext" if is_wider else "fptrunc"
        elif result.kind == "f":
            op = "sitofp" if is_signed else "uitofp"
        else:
            op = ("sext" if is_signed else "zext") if is_wider else "trunc"
        if source.kind == "f" and result.kind != "f":
            return self._saturated(value, source, result)
        return self.cast(op, value, source, result)

    def _saturated(self, value: str, source: ScalarType, result: ScalarType) -> str:
        lowest = self.constant(source, result.min)
        clamped = self.select(self.compare("lt", source, lowest, value), source, value, lowest)
        whole = self.truncated(clamped, source, result)
        is_over = self.compare("le", source, self.constant(source, result.max + 1), value)
        whole = self.select(is_over, result, result.max, whole)
        if result.kind == "u":  # The clamp has already made NaN zero.
            return whole
        return self.select(self.compare("ne", source, value, value), result, 0, whole)

    def truncated(self, value: str, source: ScalarType, result: ScalarType) -> str:
        """A float as an integer, which is arbitrary if it does not fit."""
        whole = self.cast("fptosi" if result.kind == "i" else "fptoui", value, source, result)
        return self.fn.pure(f"freeze {self.name(result)} {whole}")
