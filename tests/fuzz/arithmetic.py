"""The number rules of the kernel language, on Python's exact integers and fractions."""

import math
import operator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Unspecified(Exception):
    """The language does not fix the program's result, or the program runs too long."""


@dataclass(frozen=True, eq=False)
class Type:
    name: str
    dtype: np.dtype
    kind: str
    bits: int
    low: int
    high: int

    def __repr__(self):
        return self.name


def _define(dtype, name=None):
    dtype = np.dtype(dtype)
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    low = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
    return Type(name or dtype.name, dtype, dtype.kind, bits, low, low + 2**bits - 1)


TYPES = {
    np.dtype(code).name: _define(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()
}
BOOL, INT32, INT64 = TYPES["bool"], TYPES["int32"], TYPES["int64"]
UINT32, UINT64 = TYPES["uint32"], TYPES["uint64"]
LITERAL = _define("int64", "literal")
WEAK = _define("float64", "weak")

OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "min": lambda a, b: a if a < b or a != a else b,
    "max": lambda a, b: a if a > b or a != a else b,
}
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Number(NamedTuple):
    type: Type
    value: int | float

    def __bool__(self):
        return self.value != 0


def truth(value):
    return Number(BOOL, int(bool(value)))


def settle(value):
    """What a value becomes in a variable, where a literal no longer adapts."""
    if isinstance(value, Number) and value.type is LITERAL:
        return Number(INT64 if value.value <= INT64.high else UINT64, value.value)
    return value


def nearest(exact, type_):
    """The float of a type that is nearest to a rational number, ties to even."""
    info = np.finfo(type_.dtype)
    exact = Fraction(exact)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    if abs(exact) < Fraction(2) ** exponent:
        exponent -= 1
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = round(abs(exact) / unit) * unit
    size = math.inf if size > float(info.max) else float(size)
    return -size if exact < 0 else size


def make(type_, value):
    """Convert a Python number as a cast or a store does."""
    if type_.kind == "b":
        return truth(value)
    if type_.kind == "f":
        if isinstance(value, int) and abs(value) > 2**53:
            return Number(type_, nearest(value, type_))
        return Number(type_, float(type_.dtype.type(float(value))))
    if isinstance(value, float):
        return Number(type_, 0 if value != value else int(min(max(value, type_.low), type_.high)))
    return Number(type_, (value - type_.low) % 2**type_.bits + type_.low)


def convert(number, type_):
    return number if number.type is type_ else make(type_, number.value)


def widen(type_):
    return INT32 if type_.kind != "f" and type_.bits < 32 else type_


def operand_type(number, other):
    """The type that a number brings to an operation with another."""
    if number.type is not LITERAL:
        return widen(number.type)
    partner = widen(settle(other).type)
    fits = partner.kind != "f" and partner.low <= number.value <= partner.high
    return partner if fits else settle(number).type


def common_type(a, b):
    types = operand_type(a, b), operand_type(b, a)
    if floats := [type_ for type_ in types if type_.kind == "f"]:
        return max(floats, key=lambda type_: 0 if type_ is WEAK else type_.bits)
    if types[0].kind == types[1].kind:
        return max(types, key=lambda type_: type_.bits)
    return UINT64 if UINT64 in types else INT64


def unary(op, a):
    if op == "not" or (op == "~" and a.type is BOOL):
        return truth(not a)
    value = {"-": operator.neg, "+": operator.pos, "~": operator.invert, "abs": abs}[op](a.value)
    if a.type is LITERAL and value < INT64.low:
        raise Unspecified("a literal that no type holds")
    return Number(LITERAL, value) if a.type is LITERAL else make(widen(a.type), value)


def binary(op, a, b):
    if a.type is LITERAL and b.type is LITERAL and op != "/":
        return Number(LITERAL, binary(op, settle(a), settle(b)).value)
    if op in ("<<", ">>"):
        return _shift(op, a, b)
    type_ = common_type(a, b)
    if op == "**":
        return _power(convert(a, type_), b)
    if op in ("&", "|", "^", "min", "max") and a.type is BOOL and b.type is BOOL:
        type_ = BOOL
    if op == "/" and type_.kind != "f":
        type_ = WEAK
    x, y = convert(a, type_).value, convert(b, type_).value
    if type_.kind == "f":
        return Number(type_, float(OPERATORS[op](type_.dtype.type(x), type_.dtype.type(y))))
    return make(type_, 0 if op in ("//", "%") and y == 0 else OPERATORS[op](x, y))


def _shift(op, a, count):
    type_ = operand_type(a, count)
    places = count.value if 0 <= count.value < type_.bits else type_.bits
    return make(type_, a.value << places if op == "<<" else a.value >> places)


def _power(base, exponent):
    type_, count = base.type, exponent.value
    if exponent.type.kind == "f":
        raise Unspecified("pow is not exact")
    if type_.kind != "f":
        if count < 0 and abs(base.value) != 1:
            return Number(type_, 0)
        return make(type_, pow(base.value, abs(count), 2**type_.bits))
    result = one = Number(type_, 1.0)
    for bit in reversed(f"{abs(count):b}"):
        if bit == "1":
            result = binary("*", result, base)
        base = binary("*", base, base)
    return binary("/", one, result) if count < 0 else result


def fma(a, b, c):
    """`a * b + c` with one rounding, for floats of one width."""
    if not (math.isfinite(a.value) and math.isfinite(b.value)):
        return Number(c.type, a.value * b.value + c.value)
    if not math.isfinite(c.value):
        return c
    exact = Fraction(a.value) * Fraction(b.value) + Fraction(c.value)
    # A fraction has no signed zero, but where the sum is zero the plain one is exact.
    return Number(c.type, nearest(exact, c.type) if exact else a.value * b.value + c.value)


def fused(op, left, right, left_factors, right_factors):
    """`left op right`, where a side that was written as a product comes with its factors."""
    plain = binary(op, left, right)
    type_ = plain.type
    if op not in ("+", "-") or type_.kind != "f":
        return plain

    def signed(number, sign):
        return unary(sign, convert(number, type_))

    if left_factors and left.type.dtype == type_.dtype:
        a, b = left_factors
        return fma(signed(a, "+"), signed(b, "+"), signed(right, op))
    if right_factors and right.type.dtype == type_.dtype:
        a, b = right_factors
        return fma(signed(a, op), signed(b, "+"), signed(left, "+"))
    return plain


def compare(op, a, b):
    floats = [number.type.kind == "f" for number in (a, b)]
    if any(floats):
        type_ = common_type(a, b) if all(floats) else WEAK
        a, b = convert(a, type_), convert(b, type_)
    return truth(COMPARISONS[op](a.value, b.value))


def view(number, type_):
    if number.value != number.value:
        raise Unspecified("the bits of a NaN")
    return make(type_, number.type.dtype.type(number.value).view(type_.dtype).item())


def _float_function(function):
    def apply(number):
        type_ = number.type if number.type.kind == "f" else WEAK
        return make(type_, float(function(type_.dtype.type(convert(number, type_).value))))

    return apply


def _bits(number):
    """The binary digits, most significant first."""
    return f"{number.value % 2**number.type.bits:0{number.type.bits}b}"


def _round(number):
    return make(INT64, float(np.rint(number.value)) if number.type.kind == "f" else number.value)


FUNCTIONS = {
    "abs": lambda a: unary("abs", a),
    "min": lambda a, b: binary("min", a, b),
    "max": lambda a, b: binary("max", a, b),
    "divmod": lambda a, b: (binary("//", a, b), binary("%", a, b)),
    "round": _round,
    "math.floor": _float_function(np.floor),
    "math.ceil": _float_function(np.ceil),
    "math.trunc": _float_function(np.trunc),
    "math.sqrt": _float_function(np.sqrt),
    "math.fabs": _float_function(np.fabs),
    "math.isnan": lambda a: truth(math.isnan(a.value)),
    "math.isinf": lambda a: truth(math.isinf(a.value)),
    "math.isfinite": lambda a: truth(math.isfinite(a.value)),
    "td.fma": fma,
    "td.selp": lambda condition, a, b: a if condition else b,
    "td.popc": lambda a: Number(INT32, _bits(a).count("1")),
    "td.clz": lambda a: Number(INT32, (_bits(a) + "1").index("1")),
    "td.ffs": lambda a: Number(INT32, _bits(a)[::-1].find("1") + 1),
    "td.brev": lambda a: make(a.type, int(_bits(a)[::-1], 2)),
}

CAST_NAMES = {type_: f"td.{name}" for name, type_ in TYPES.items()}
CAST_NAMES |= {BOOL: "bool", WEAK: "float"}
CASTS = {name: type_ for type_, name in CAST_NAMES.items()} | {"int": INT64, "td.boolean": BOOL}
