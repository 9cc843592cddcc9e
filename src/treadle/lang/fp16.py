"""`numba.cuda.fp16`: functions that convert their arguments to float16.

Operators and `math` work on float16 too, and give the same results.
"""

import math
import operator

import numpy as np
from numpy import float16

from treadle.compiler.frontend.builtin import builtin_for
from treadle.lang.math import arithmetic, exponential, roots
from treadle.lang.typed import typed

habs = typed(math.fabs, float16)
hceil = typed(math.ceil, float16)
hcos = typed(math.cos, float16)
hexp = typed(math.exp, float16)
hexp2 = typed(math.exp2, float16)
hexp10 = typed(exponential.exp10, float16)
hfloor = typed(math.floor, float16)
hlog = typed(math.log, float16)
hlog2 = typed(math.log2, float16)
hlog10 = typed(math.log10, float16)
hneg = typed(operator.neg, float16)
hrcp = typed(np.reciprocal, float16)
hrint = typed(np.rint, float16)
hrsqrt = typed(roots.rsqrt, float16)
hsin = typed(math.sin, float16)
hsqrt = typed(math.sqrt, float16)
htanh = htanh_approx = typed(math.tanh, float16)
htrunc = typed(math.trunc, float16)

hadd = typed(operator.add, float16, float16)
hsub = typed(operator.sub, float16, float16)
hmul = typed(operator.mul, float16, float16)
hdiv = typed(operator.truediv, float16, float16)
hmax = typed(np.fmax, float16, float16)
hmin = typed(np.fmin, float16, float16)
hfma = typed(arithmetic.fma, float16, float16, float16)


def _differ(x: float, y: float) -> bool:
    """Unlike `!=`, CUDA's `__hne` is false beside a NaN."""
    return x < y or x > y


heq = typed(operator.eq, float16, float16)
hne = typed(_differ, float16, float16)
hlt = typed(operator.lt, float16, float16)
hle = typed(operator.le, float16, float16)
hgt = typed(operator.gt, float16, float16)
hge = typed(operator.ge, float16, float16)

__all__ = [name for name, value in globals().items() if builtin_for(value)]


def __dir__() -> list[str]:
    return __all__
