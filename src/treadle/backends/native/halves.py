"""Conversions of float16, which is kept as its bits and computed in float32."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.compiler.types import boolean, float16, float32, float64, uint16, uint32

if TYPE_CHECKING:
    from treadle.backends.native.instructions import Instructions

_EXPONENT = 0x7F800000
_SMALLEST_NORMAL = 113 << 23
"""float16's smallest normal number, as the bits of a float32."""
_EXTRA_DIGITS = 13
_OVERFLOW = 65536.0


def _native_name(shape: Instructions) -> str | None:
    """LLVM's name for float16, if the processor converts it."""
    if shape.target.has("f16c") or not shape.target.is_x86:
        return f"<{shape.lanes} x half>" if shape.lanes else "half"
    return None


def from_half(shape: Instructions, bits: str) -> str:
    if half := _native_name(shape):
        value = shape.fn.pure(f"bitcast {shape.name(float16)} {bits} to {half}")
        return shape.fn.pure(f"fpext {half} {value} to {shape.name(float32)}")
    do, wide = shape.on(uint32), shape.convert(bits, uint16, uint32)
    tiny = shape.cast("bitcast", do("shl", do("and", wide, 0x7FFF), _EXTRA_DIGITS), uint32, float32)
    size = shape.plain("fmul", float32, tiny, 2.0**112)
    special = shape.select(shape.compare("lt", float32, size, _OVERFLOW), uint32, 0, _EXPONENT)
    marks = do("or", special, do("shl", do("lshr", wide, 15), 31))
    result = do("or", shape.cast("bitcast", size, float32, uint32), marks)
    return shape.cast("bitcast", result, uint32, float32)


def to_half(shape: Instructions, value: str) -> str:
    if half := _native_name(shape):
        # Or LLVM takes an integer of few significant bits to fit a float16, however large it is.
        value = shape.intrinsic("arithmetic.fence", float32, value)
        rounded = shape.fn.pure(f"fptrunc {shape.name(float32)} {value} to {half}")
        return shape.fn.pure(f"bitcast {half} {rounded} to {shape.name(float16)}")

    def bits_of(single: str) -> str:
        return shape.cast("bitcast", single, float32, uint32)

    # Adding a power of two whose last digit is the float16's makes the hardware round.
    do, size = shape.on(uint32), shape.intrinsic("fabs", float32, value)
    size = shape.select(shape.compare("lt", float32, size, _OVERFLOW), float32, size, _OVERFLOW)
    exponent = do("and", bits_of(size), _EXPONENT)
    exponent = shape.intrinsic("umax", uint32, exponent, shape.constant(uint32, _SMALLEST_NORMAL))
    power = do("add", exponent, _EXTRA_DIGITS << 23)
    total = shape.plain("fadd", float32, size, shape.cast("bitcast", power, uint32, float32))
    scale = do("lshr", do("sub", exponent, _SMALLEST_NORMAL), _EXTRA_DIGITS)
    bits = do("add", do("sub", bits_of(total), power), scale)
    bits = shape.select(shape.compare("ne", float32, value, value), uint32, 0x7E00, bits)
    sign = do("and", do("lshr", bits_of(value), 16), 0x8000)
    return shape.convert(do("or", bits, sign), uint32, uint16)


def round_to_odd(shape: Instructions, value: str) -> str:
    """A float64 as a float32 that then rounds to the same float16 as it would."""
    single = shape.convert(value, float64, float32)
    exact = shape.intrinsic("fabs", float64, value)
    rounded = shape.intrinsic("fabs", float64, shape.convert(single, float32, float64))
    went_up, is_inexact = (
        shape.convert(shape.plain(test, float64, exact, rounded), boolean, uint32)
        for test in ("fcmp olt", "fcmp one")
    )
    do, bits = shape.on(uint32), shape.cast("bitcast", single, float32, uint32)
    return shape.cast("bitcast", do("or", do("sub", bits, went_up), is_inexact), uint32, float32)
