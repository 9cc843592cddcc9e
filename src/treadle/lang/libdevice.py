"""The common functions of `numba.cuda.libdevice`, for every device.

Each converts its arguments to the types that its name implies: `sinf` takes a float32 and `sin` a
float64. The `fast_` functions are the accurate ones; `fastmath=True` is what trades accuracy.
"""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np
from numpy import float32, float64, int32, int64, uint32, uint64

from treadle.compiler.frontend.builtin import builtin_for
from treadle.lang import bits
from treadle.lang.math import arithmetic, exponential, roots, special
from treadle.lang.typed import Function, summary, typed


def _each(function: Function, types: tuple[Function, ...], arity: int = 1) -> list[Function]:
    """One builtin for each type, with all its arguments of that type."""
    return [typed(function, *[type_] * arity) for type_ in types]


def _then(first: Function, second: Function) -> Function:
    def _both(x: Any) -> Any:
        return second(first(x))

    _both.__doc__ = f"{summary(first)} The result is converted to {second.__name__}."
    return _both


def _viewer(type_: Function) -> Function:
    def _view(x: Any) -> Any:
        return x.view(type_)

    _view.__doc__ = f"The same bits, read as {type_.__name__}."
    return _view


def _sincos(x: float) -> tuple[float, float]:
    """The sine and the cosine."""
    return math.sin(x), math.cos(x)


def _round(x: float) -> float:
    """Round half away from zero."""
    whole: float = np.trunc(x)
    return whole + math.copysign(1.0, x) if math.fabs(x - whole) >= 0.5 else whole


def _fdim(x: float, y: float) -> float:
    """`x - y`, or 0 if that is negative."""
    return 0.0 if x <= y else x - y


def _saturate(x: float) -> float:
    """Limit to [0, 1]. NaN gives 0."""
    return builtins.min(x, 1.0) if x > 0.0 else 0.0


def _mulhi(x: Any, y: Any) -> Any:
    """The high half of a product of 32-bit integers."""
    return type(x)(int64(x) * int64(y) >> 32)


def _mul64hi(x: Any, y: Any) -> Any:
    """The high half of a product of 64-bit integers."""
    x_low, y_low = x & 0xFFFFFFFF, y & 0xFFFFFFFF
    x_high, y_high = x >> 32, y >> 32
    middle = x_high * y_low + type(x)(uint64(x_low) * uint64(y_low) >> 32)
    return x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & 0xFFFFFFFF) >> 32)


def _mul24(x: Any, y: Any) -> Any:
    """The product of the low 24 bits of each."""
    return (x << 8 >> 8) * (y << 8 >> 8)


def _hadd(x: Any, y: Any) -> Any:
    """The mean, rounded down, with no overflow."""
    return (x & y) + ((x ^ y) >> 1)


def _rhadd(x: Any, y: Any) -> Any:
    """The mean, rounded up, with no overflow."""
    return (x | y) - ((x ^ y) >> 1)


def _sad(x: Any, y: Any, z: Any) -> Any:
    """The distance from x to y, plus z."""
    return (x - y if x > y else y - x) + z


def _byte_perm(x: Any, y: Any, selector: Any) -> Any:
    """Four of the eight bytes of y:x, each chosen by a nibble of the selector."""
    source = uint64(y) << 32 | uint64(x)
    result = uint32(0)
    for n in (3, 2, 1, 0):
        result = result << 8 | uint32(source >> 8 * (selector >> 4 * n & 7)) & 0xFF
    return result


_FLOATS = float32, float64
_INTS = int32, int64
_SIGNS = int32, uint32

acosf, acos = _each(math.acos, _FLOATS)
acoshf, acosh = _each(math.acosh, _FLOATS)
asinf, asin = _each(math.asin, _FLOATS)
asinhf, asinh = _each(math.asinh, _FLOATS)
atanf, atan = _each(math.atan, _FLOATS)
atan2f, atan2 = _each(math.atan2, _FLOATS, 2)
atanhf, atanh = _each(math.atanh, _FLOATS)
cbrtf, cbrt = _each(math.cbrt, _FLOATS)
ceilf, ceil = _each(math.ceil, _FLOATS)
copysignf, copysign = _each(math.copysign, _FLOATS, 2)
cosf, cos = _each(math.cos, _FLOATS)
coshf, cosh = _each(math.cosh, _FLOATS)
erff, erf = _each(math.erf, _FLOATS)
erfcf, erfc = _each(math.erfc, _FLOATS)
erfinvf, erfinv = _each(special.erfinv, _FLOATS)
expf, exp = _each(math.exp, _FLOATS)
exp2f, exp2 = _each(math.exp2, _FLOATS)
exp10f, exp10 = _each(exponential.exp10, _FLOATS)
expm1f, expm1 = _each(math.expm1, _FLOATS)
fabsf, fabs = _each(math.fabs, _FLOATS)
fdimf, fdim = _each(_fdim, _FLOATS, 2)
floorf, floor = _each(math.floor, _FLOATS)
fmaf, fma = fmaf_rn, fma_rn = _each(arithmetic.fma, _FLOATS, 3)
fmaxf, fmax = _each(np.fmax, _FLOATS, 2)
fminf, fmin = _each(np.fmin, _FLOATS, 2)
fmodf, fmod = _each(math.fmod, _FLOATS, 2)
frexpf, frexp = _each(math.frexp, _FLOATS)
hypotf, hypot = _each(math.hypot, _FLOATS, 2)
lgammaf, lgamma = _each(math.lgamma, _FLOATS)
logf, log = _each(math.log, _FLOATS)
log1pf, log1p = _each(math.log1p, _FLOATS)
log2f, log2 = _each(math.log2, _FLOATS)
log10f, log10 = _each(math.log10, _FLOATS)
modff, modf = _each(math.modf, _FLOATS)
nextafterf, nextafter = _each(math.nextafter, _FLOATS, 2)
normcdff, normcdf = _each(special.normcdf, _FLOATS)
powf, pow = _each(math.pow, _FLOATS, 2)
remainderf, remainder = _each(math.remainder, _FLOATS, 2)
rintf, rint = nearbyintf, nearbyint = _each(np.rint, _FLOATS)
roundf, round = _each(_round, _FLOATS)
rsqrtf, rsqrt = _each(roots.rsqrt, _FLOATS)
sinf, sin = _each(math.sin, _FLOATS)
sincosf, sincos = _each(_sincos, _FLOATS)
sinhf, sinh = _each(math.sinh, _FLOATS)
sqrtf, sqrt = fsqrt_rn, dsqrt_rn = _each(math.sqrt, _FLOATS)
tanf, tan = _each(math.tan, _FLOATS)
tanhf, tanh = _each(math.tanh, _FLOATS)
tgammaf, tgamma = _each(math.gamma, _FLOATS)
truncf, trunc = _each(math.trunc, _FLOATS)
ldexpf = scalbnf = typed(math.ldexp, float32, int32)
ldexp = scalbn = typed(math.ldexp, float64, int32)
powif = typed(builtins.pow, float32, int32)
powi = typed(builtins.pow, float64, int32)
saturatef = typed(_saturate, float32)

# Single operations, which are never fused with their neighbours
fadd_rn, dadd_rn = _each(np.add, _FLOATS, 2)
fmul_rn, dmul_rn = _each(np.multiply, _FLOATS, 2)
fdiv_rn, ddiv_rn = _each(np.divide, _FLOATS, 2)
frcp_rn, drcp_rn = _each(np.reciprocal, _FLOATS)
fsub_rn = typed(np.subtract, float32, float32)

fast_cosf, fast_sinf, fast_sincosf, fast_tanf = cosf, sinf, sincosf, tanf
fast_expf, fast_exp10f, fast_powf, fast_fdividef = expf, exp10f, powf, fdiv_rn
fast_logf, fast_log2f, fast_log10f = logf, log2f, log10f

finitef, isfinited = _each(_then(math.isfinite, int32), _FLOATS)
isinff, isinfd = _each(_then(math.isinf, int32), _FLOATS)
isnanf, isnand = _each(_then(math.isnan, int32), _FLOATS)
signbitf, signbitd = _each(_then(np.signbit, int32), _FLOATS)

float2int_rd, double2int_rd = _each(_then(math.floor, int32), _FLOATS)
float2int_rn, double2int_rn = _each(_then(np.rint, int32), _FLOATS)
float2int_ru, double2int_ru = _each(_then(math.ceil, int32), _FLOATS)
float2int_rz, double2int_rz = _each(int32, _FLOATS)
llrintf, llrint = _each(_then(np.rint, int64), _FLOATS)
llroundf, llround = _each(_then(_round, int64), _FLOATS)
float_as_int = typed(_viewer(int32), float32)
int_as_float = typed(_viewer(float32), int32)
double_as_longlong = typed(_viewer(int64), float64)
longlong_as_double = typed(_viewer(float64), int64)

abs, llabs = _each(builtins.abs, _INTS)
brev, brevll = _each(bits.brev, _INTS)
clz, clzll = _each(bits.clz, _INTS)
ffs, ffsll = _each(bits.ffs, _INTS)
popc, popcll = _each(bits.popc, _INTS)
max, llmax, umax, ullmax = _each(builtins.max, (*_INTS, uint32, uint64), 2)
min, llmin, umin, ullmin = _each(builtins.min, (*_INTS, uint32, uint64), 2)
hadd, uhadd = _each(_hadd, _SIGNS, 2)
rhadd, urhadd = _each(_rhadd, _SIGNS, 2)
sad, usad = _each(_sad, _SIGNS, 3)
mul24, umul24 = _each(_mul24, _SIGNS, 2)
mulhi, umulhi = _each(_mulhi, _SIGNS, 2)
mul64hi, umul64hi = _each(_mul64hi, (int64, uint64), 2)
byte_perm = typed(_byte_perm, uint32, uint32, uint32)

__all__ = [name for name, value in globals().items() if builtin_for(value)]


def __dir__() -> list[str]:
    return __all__
