"""What is known of an operation before it runs: its value from constants, or else its bounds."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.compiler import ir
from treadle.compiler.types import ScalarType

Bounds: TypeAlias = tuple[int, int]
_Table: TypeAlias = dict[str, Callable[..., Any]]

COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_ARITHMETIC: _Table = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}
_FLOAT: _Table = _ARITHMETIC | {"div": operator.truediv, "fabs": abs}
_INTEGER: _Table = _ARITHMETIC | {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "shl": lambda a, count: a << count if 0 <= count < 64 else 0,
    "shr": lambda a, count: a >> (count if 0 <= count < 64 else 64),
    "wrap": lambda index, extent: index + extent if index < 0 else index,
}


def wrapped(number: int, type_: ScalarType) -> int:
    return (number - type_.min) % (1 << type_.bits) + type_.min


def evaluate(op: str, type_: ScalarType, args: Sequence[ir.Value]) -> ir.Value | None:
    """The constant that an operation gives, if its operands are constants and it is simple."""
    if not args or op not in ir.PURE or not all(arg.op == "const" for arg in args):
        return None
    numbers = [arg.attr for arg in args]
    if op in COMPARISONS:
        return ir.TRUE if COMPARISONS[op](*numbers) else ir.FALSE
    if op == "select":
        return args[1] if numbers[0] else args[2]
    if op == "bitcast":
        number = args[0].type(numbers[0]).view(type_.dtype).item()
        return ir.constant(type_, number) if number == number else None  # A NaN has a payload.
    if op == "convert":
        return ir.constant(type_, _converted(args[0], type_))
    if type_.kind != "f":
        return (
            ir.constant(type_, wrapped(_INTEGER[op](*numbers), type_)) if op in _INTEGER else None
        )
    if op == "fma" and type_.bits == 64:
        return ir.constant(type_, _fma(*numbers))
    if op not in _FLOAT:
        return None
    with np.errstate(all="ignore"):
        return ir.constant(type_, _FLOAT[op](*map(type_.dtype.type, numbers)))


def _fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    (p, q), (r, s), (t, u) = (number.as_integer_ratio() for number in (a, b, c))
    exact = p * r * u + t * q * s
    try:
        return exact / (q * s * u)  # Python rounds a quotient of integers once.
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _converted(value: ir.Value, type_: ScalarType) -> float:
    number = value.attr
    if type_.kind == "b":
        return bool(number != 0)
    if type_.kind == "f":
        with np.errstate(all="ignore"):
            return float(value.type(number).astype(type_.dtype))
    if value.type.kind == "f":
        return int(min(max(number, type_.min), type_.max)) if number == number else 0
    return wrapped(number, type_)


def bounds(op: str, type_: ScalarType, args: Sequence[ir.Value], known: list[Bounds]) -> Bounds:
    """Bounds on an integer or bool result, from the bounds `known` of its operands."""
    found = None
    if op == "select":
        found = min(known[1][0], known[2][0]), max(known[1][1], known[2][1])
    elif op in ("popc", "clz"):
        found = 0, type_.bits
    elif len(args) == 1 and args[0].type.kind != "f":
        lo, hi = known[0]
        if op == "convert":
            found = lo, hi
        elif op == "not" and type_.kind == "b":
            found = 1 - hi, 1 - lo
    elif len(args) == 2 and args[0].type.kind != "f":
        found = _binary_bounds(op, *known[0], *known[1], type_.bits)
    if found and type_.min <= found[0] <= found[1] <= type_.max:
        return found
    return type_.min, type_.max


def _binary_bounds(op: str, a_lo: int, a_hi: int, b_lo: int, b_hi: int, bits: int) -> Bounds | None:
    match op:
        case "lt":
            return int(a_hi < b_lo), int(a_lo < b_hi)
        case "le":
            return int(a_hi <= b_lo), int(a_lo <= b_hi)
        case "eq" | "ne" if a_hi < b_lo or b_hi < a_lo:
            return (0, 0) if op == "eq" else (1, 1)
        case "mod" if b_lo >= 0:
            return 0, max(0, min(b_hi - 1, a_hi) if a_lo >= 0 else b_hi - 1)
        case "floordiv" if b_lo <= 0 <= a_lo and b_lo >= 0:
            return 0, a_hi
        case "and" if a_lo >= 0 or b_lo >= 0:
            return 0, min(hi for lo, hi in ((a_lo, a_hi), (b_lo, b_hi)) if lo >= 0)
        case "or" | "xor" if a_lo >= 0 and b_lo >= 0:
            return max(a_lo, b_lo) if op == "or" else 0, (1 << max(a_hi, b_hi).bit_length()) - 1
        case "shr" if not 0 <= b_lo <= b_hi < bits:
            return min(a_lo, 0), max(a_hi, 0)
        case "wrap":
            return min(a_lo + b_lo, 0), max(a_hi, b_hi)
    is_monotonic = (
        op in ("add", "sub", "mul", "min", "max")
        or (op == "floordiv" and b_lo > 0)
        or (op in ("shl", "shr") and 0 <= b_lo <= b_hi < bits)
    )
    if not is_monotonic:
        return None
    corners = [_INTEGER[op](a, b) for a in (a_lo, a_hi) for b in (b_lo, b_hi)]
    return min(corners), max(corners)
