"""Pure operations on vectors, done in the narrowest integers that the values' bounds allow.

Indices and counters are int64 in the language, and that is a quarter of int16's lanes a register.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from treadle.backends.native.guesses import operands
from treadle.compiler import ir
from treadle.compiler.folding import COMPARISONS
from treadle.compiler.types import ScalarType, boolean, int16, int32, uint32, uint64

if TYPE_CHECKING:
    from treadle.backends.native.lanes import Lanes

# The low bits of these results depend on the low bits of their operands alone.
_MODULAR = frozenset({"add", "sub", "mul", "and", "or", "xor", "not", "select"})
_FULL_WIDTH = frozenset({"popc", "clz", "brev", "bitcast"})


def narrowest(value: ir.Value) -> ScalarType:
    if value.type.kind in "iu":
        for type_ in (int16, int32):
            if type_.bits < value.type.bits and type_.min <= value.lo <= value.hi <= type_.max:
                return type_
    return value.type


def vector_operation(lanes: Lanes, value: ir.Value) -> tuple[str, ScalarType]:
    """The vector of a pure operation, and the type that it is held in."""
    op, args, result = value.op, operands(value), narrowest(value)
    if op == "call":
        return lanes.collect(result, lambda lane: lanes.lane_operation(value, lane)), result
    if op == "convert" and _is_low_half(lanes, value):
        # If the wide product gave both halves, LLVM would widen all the arithmetic around it.
        return _computed(lanes, args[0], uint32), uint32
    if op == "convert":
        return _conversion(lanes, args[0], value.type, result), result
    type_ = args[-1].type
    if op in _MODULAR:
        # To pack words into halves costs more than the operation would save.
        is_packing = any(arg in lanes.vectors and lanes.held_type(arg).bits > 16 for arg in args)
        type_ = int32 if result is int16 and is_packing and value.type.bits > 16 else result
    elif type_.kind in "iu" and op not in _FULL_WIDTH:
        if op in COMPARISONS and (outcome := _clamped_comparison(lanes, value)):
            return outcome, boolean
        type_ = max(*map(lanes.held_type, args), result, key=lambda held: held.bits)
    if op in ("floordiv", "mod") and type_.bits == 64 and not args[1].is_constant:
        return _wide_division(lanes, value), type_
    keeps_type = op not in COMPARISONS and op != "bitcast"
    return _computed(lanes, value, type_), type_ if keeps_type else value.type


def _is_low_half(lanes: Lanes, conversion: ir.Value) -> bool:
    """Of a product of two unsigned words, as in hashes and random generators."""
    (product,) = conversion.args
    is_product = product.op == "mul" and product.type is uint64 and product in lanes.computed
    is_of_words = is_product and all(arg.hi <= uint32.max for arg in product.args)
    return is_of_words and narrowest(conversion) is uint32


def _computed(lanes: Lanes, value: ir.Value, type_: ScalarType) -> str:
    if value.op == "select" and lanes.is_uniform(test := value.args[0]):
        a, b = (f"{lanes.many.name(type_)} {lanes.vector(arg, type_)}" for arg in value.args[1:])
        return lanes.fn.pure(f"select i1 {lanes.scalar(test)}, {a}, {b}")
    args = [lanes.vector(arg, None if arg.type is boolean else type_) for arg in operands(value)]
    return lanes.many.operation(value, type_, args)


def _clamped_comparison(lanes: Lanes, value: ir.Value) -> str | None:
    """Compare narrow lanes with a wide uniform value, by clamping that to just beyond them."""
    one = lanes.one
    for narrow, wide in (value.args, value.args[::-1]):
        type_ = narrowest(narrow)
        has_room = type_.min < narrow.lo and narrow.hi < type_.max
        is_wider = wide.type.kind == "i" and narrowest(wide).bits > type_.bits
        if has_room and is_wider and lanes.is_uniform(wide):
            clamped = one.intrinsic("smin", wide.type, lanes.scalar(wide), str(type_.max))
            clamped = one.intrinsic("smax", wide.type, clamped, str(type_.min))
            limit = lanes.splat(one.convert(clamped, wide.type, type_), type_)
            args = (limit if arg is wide else lanes.vector(arg, type_) for arg in value.args)
            return lanes.many.compare(value.op, type_, *args)
    return None


def _if_small(
    lanes: Lanes, fit: str, type_: ScalarType, small: Callable[[], str], large: Callable[[], str]
) -> str:
    """For what has no 64-bit instruction: go through int32 if the lanes that are on all `fit`."""
    misfits = lanes.masked(lanes.to_bits(fit), is_inverted=True)
    return lanes.fn.either(
        lanes.is_none(misfits),
        lanes.many.name(type_),
        lambda: lanes.many.convert(small(), int32, type_),
        large,
    )


def _wide_division(lanes: Lanes, value: ir.Value) -> str:
    many, type_ = lanes.many, value.type
    vectors = list(map(lanes.vector, value.args))
    either = many.plain("or", type_, *vectors)

    def in_lane(lane: str) -> str:
        return lanes.one.operation(value, type_, [lanes.extract(v, type_, lane) for v in vectors])

    return _if_small(
        lanes,
        many.plain("icmp ult", type_, either, 1 << 31),
        type_,
        lambda: _computed(lanes, value, int32),
        lambda: lanes.collect(type_, in_lane),
    )


def _conversion(lanes: Lanes, source: ir.Value, result: ScalarType, held: ScalarType) -> str:
    if "f" not in (source.type.kind, result.kind):
        return lanes.vector(source, held)
    many, type_ = lanes.many, lanes.held_type(source)
    vector = lanes.vector(source, type_)

    def direct() -> str:
        return many.convert(many.convert(vector, type_, result), result, held)

    integer = result if type_.kind == "f" else type_
    is_slow = integer.kind != "f" and integer.bits == 64 and not lanes.target.converts_int64
    if not is_slow or type_.bits == 16 or held is not result:
        return direct()
    lowest = int32.min if integer.kind == "i" else 0
    if type_.kind != "f":
        above_lowest = many.plain("sub", type_, vector, lowest)
        fit = many.plain("icmp ule", type_, above_lowest, int32.max - lowest)
        return _if_small(lanes, fit, result, lambda: many.convert(vector, type_, int32), direct)
    fit = many.compare("lt", type_, many.intrinsic("fabs", type_, vector), 2.0**31)
    if not lowest:
        fit = many.plain("and", boolean, fit, many.plain("fcmp oge", type_, vector, 0))
    return _if_small(lanes, fit, result, lambda: many.truncated(vector, type_, int32), direct)
