"""What may be wrong with a distribution's parameters.

The same tests run on the host, for numbers and NumPy arrays, and in kernels, for all else.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from treadle.compute.access import require

Faults: TypeAlias = tuple[tuple[Any, type[Exception], str], ...]
"""For each fault, whether it is present, and what to raise."""


def of_uniform(dtype: Any, low: Any, high: Any) -> Faults:
    width, most = high - low, float(np.finfo(dtype).max)
    is_endless = (width != width) | (width > most) | (low < -most) | (high > most)
    return (
        (is_endless, OverflowError, "high - low is not finite"),
        (low > high, ValueError, "low is above high"),
    )


def of_normal(dtype: Any, loc: Any, scale: Any) -> Faults:
    return ((scale < 0, ValueError, "scale is negative"),)


def of_integers(dtype: Any, low: Any, high: Any, gap: Any) -> Faults:
    """`gap` is 1 if `high` itself is left out, and otherwise 0."""
    least, most = 0, 1
    if dtype != np.bool_:
        limits = np.iinfo(dtype)
        least, most = limits.min, limits.max
    return (
        ((low > high) | (low == high) & (gap == 1), ValueError, "no integer is from low to high"),
        (low < least, ValueError, "low is out of bounds for the dtype"),
        ((high > 0) & (high - gap > most), ValueError, "high is out of bounds for the dtype"),
    )


def refuse_in_kernel(faults: Faults) -> None:
    for is_present, exception, message in faults:
        require(not is_present, exception, message)


def refuse_on_host(faults: Faults, parameters: dict[str, Any], dtype: Any) -> None:
    for is_present, exception, message in faults:
        if is_present is not False and np.any(is_present):
            _, *values = np.broadcast_arrays(is_present, *parameters.values())
            first = np.argmax(np.broadcast_to(is_present, values[0].shape))
            named = (f"{name}={x.flat[first]}" for name, x in zip(parameters, values, strict=True))
            raise exception(f"{message}: {', '.join(named)}, dtype={dtype}")
