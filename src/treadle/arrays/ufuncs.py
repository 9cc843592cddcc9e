"""What the element-wise functions do on the host: NumPy's types, and an operator for the items."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.placement import placed
from treadle.arrays.recipes import Kind, Types, kind_of, run
from treadle.compiler.cache import memoized
from treadle.compute.items import Dtype

_BOOL = np.dtype(bool)
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_ORDERED = {np.minimum, np.maximum, *_COMPARISONS} - {np.equal, np.not_equal}


def kind_names(kinds: tuple[Kind, ...]) -> str:
    return " and ".join(kind.__name__ if isinstance(kind, type) else str(kind) for kind in kinds)


def common_type(kinds: tuple[Kind, ...]) -> Dtype:
    """NumPy's promotion, in which Python's numbers are weak."""
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def check_result(name: str, result: Dtype, out: Dtype | None) -> None:
    if out is not None and not np.can_cast(result, out, "same_kind"):
        raise TypeError(f"{name} gives {result} here, which cannot be stored in {out}")


class Elementwise:
    """A function with the types of a NumPy ufunc, or those that `resolve(kinds)` lists."""

    def __init__(
        self, name: str, op: Any, resolve: np.ufunc | Callable[[Any], tuple[Dtype, ...]]
    ) -> None:
        self.name, self.op, self.resolve = name, op, resolve

    def types(self, kinds: tuple[Kind, ...], out: Dtype | None) -> Types:
        resolve = self.resolve
        try:
            if not isinstance(resolve, np.ufunc):
                *inputs, result = resolve(kinds)
            elif all(isinstance(kind, type) for kind in kinds):
                *inputs, result = resolve.resolve_dtypes((*map(np.dtype, kinds), None))
            else:
                *inputs, result = resolve.resolve_dtypes((*kinds, None))
            if any(t.kind not in ("biuf" if resolve in _ORDERED else "biufc") for t in inputs):
                raise TypeError
        except TypeError:
            raise TypeError(f"{self.name} is not defined for {kind_names(kinds)}") from None
        check_result(self.name, result, out)
        return Types(tuple(inputs), result)

    def call(self, operands: tuple[Any, ...], out: Array | None) -> Array:
        return run(self, self.op, operands, out)


class _Comparison(Elementwise):
    def call(self, operands: tuple[Any, ...], out: Array | None) -> Array:
        try:
            return run(self, self.op, operands, out)
        except OverflowError:  # An integer beyond the other's type is beyond all of its items.
            if not any(getattr(x, "dtype", _BOOL).kind in "iu" for x in placed(operands)[1]):
                raise
        beyond = [(math.inf if x > 0 else -math.inf) if type(x) is int else x for x in operands]
        return run(self, self.op, beyond, out)


class _Power(Elementwise):
    def call(self, operands: tuple[Any, ...], out: Array | None) -> Array:
        base, exponent = operands
        if isinstance(exponent, int | float | np.integer | np.floating):
            if exponent == 2:
                return run(self, _squared, operands, out, use=_squared)
            if exponent == 0.5:
                return run(self, _root, operands, out, use=_root)
            is_inverse = exponent < 0 and isinstance(exponent, int | np.integer)
            if is_inverse and np.dtype(kind_of(placed((base,))[1][0])).kind in "biu":
                raise ValueError(f"an integer cannot be raised to the power {exponent}")
        return run(self, self.op, operands, out)


def _squared(x: Any, two: Any) -> Any:
    return x * x


def _root(x: Any, half: Any) -> Any:
    return np.sqrt(x)


def _power(a: Any, b: Any) -> Any:
    if isinstance(b, complex) and b.imag == 0 and 0 < abs(b.real) < 100 and b.real % 1 == 0:
        return a ** int(b.real)  # Exact where it can be, as in NumPy.
    return a**b


def _floor(x: Any) -> Any:
    return x if isinstance(x, int) else np.floor(x)


def _ceil(x: Any) -> Any:
    return x if isinstance(x, int) else np.ceil(x)


def _trunc(x: Any) -> Any:
    return x if isinstance(x, int) else np.trunc(x)


def _isinf(x: Any) -> Any:
    return False if isinstance(x, int) else np.isinf(x)


def _isfinite(x: Any) -> Any:
    return True if isinstance(x, int) else np.isfinite(x)


def _round(x: Any, decimals: Any = None) -> Any:
    if isinstance(x, complex):
        return complex(np.round(x.real, decimals), np.round(x.imag, decimals))
    return np.round(x, decimals)


def _expm1(z: Any) -> Any:
    if not isinstance(z, complex):
        return np.expm1(z)
    if not (abs(z.real) < 1 and math.isfinite(z.imag)):
        return np.exp(z) - 1
    half = math.sin(0.5 * z.imag)
    real = math.expm1(z.real) * math.cos(z.imag) - 2 * half * half
    return complex(real, math.exp(z.real) * math.sin(z.imag))


def _log1p(z: Any) -> Any:
    if not isinstance(z, complex):
        return np.log1p(z)
    x, y = z.real, z.imag
    if abs(x) < 0.5 and abs(y) < 0.5:
        return complex(0.5 * math.log1p(x * (2 + x) + y * y), math.atan2(y, 1 + x))
    return np.log(complex(1 + x, y))


def _same_type(kinds: tuple[Kind, ...]) -> tuple[Dtype, ...]:
    """That of the first operand. Any other is a count."""
    return np.dtype(kinds[0]), *map(np.dtype, kinds[1:]), np.dtype(kinds[0])


def _signbit_types(kinds: tuple[Kind, ...]) -> tuple[Dtype, ...]:
    """float32 keeps an integer's sign, and every device has it."""
    dtype = np.dtype(kinds[0])
    return np.signbit.resolve_dtypes((np.dtype(np.float32) if dtype.kind in "iu" else dtype, None))


def _where_types(kinds: tuple[Kind, ...]) -> tuple[Dtype, ...]:
    return _BOOL, *[common_type(kinds[1:])] * 3


def _clip_types(kinds: tuple[Kind, ...]) -> tuple[Dtype, ...]:
    """The bounds never widen an array, but as in NumPy floats make integers floats."""
    common, own = common_type(kinds), np.dtype(kinds[0])
    if common.kind == "c":
        raise TypeError
    is_kept = own.kind == common.kind or (own.kind in "iu" and common.kind == "i")
    return *[common] * len(kinds), own if is_kept else common


_OPERATORS = {
    "pow": _power, "floor": _floor, "ceil": _ceil, "trunc": _trunc, "expm1": _expm1,
    "log1p": _log1p, "round": _round, "isinf": _isinf, "isfinite": _isfinite,
}  # fmt: skip
"""For the types that a kernel's function of the name lacks, or treats otherwise."""
_TYPES: dict[str, Any] = {
    "real": np.abs, "imag": np.abs, "round": _same_type, "where": _where_types, "clip": _clip_types,
    "signbit": _signbit_types,
}  # fmt: skip
_AT_LEAST = Elementwise("clip", np.maximum, _clip_types)
_AT_MOST = Elementwise("clip", np.minimum, _clip_types)


@memoized(128)
def function(name: str) -> Elementwise:
    """The function that has this name in the standard, and in NumPy."""
    own = getattr(np, name)
    class_ = _Comparison if own in _COMPARISONS else _Power if own is np.pow else Elementwise
    return class_(name, _OPERATORS.get(name, own), _TYPES.get(name, own))


def clip(x: Any, low: Any, high: Any, out: Array | None) -> Array:
    (x,) = placed((x,))[1] if out is None else placed((x, out))[1][:1]
    if (dtype := np.dtype(kind_of(x))).kind in "iu":  # A bound beyond the type limits nothing.
        limits = np.iinfo(dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
        low, high = _reachable(low, x, limits.max), _reachable(high, x, limits.min)
    if low is None:
        return _AT_MOST.call((x, x if high is None else high), out)
    if high is None:
        return _AT_LEAST.call((x, low), out)
    return function("clip").call((x, low, high), out)


def _reachable(bound: Any, x: Any, limit: int) -> Any:
    """A bound of a wider type stops at the largest or least item of `x`'s, or items would wrap."""
    if bound is None or type(bound) is int:
        return bound
    x, bound = placed((x, bound))[1]
    own, other = np.dtype(kind_of(x)), np.dtype(kind_of(bound))
    if other.kind not in "iu" or _clip_types((own, other))[-1] != own:
        return bound
    if not np.iinfo(other).min < limit < np.iinfo(other).max:
        return bound
    if isinstance(bound, Array):
        return (_AT_MOST if limit > 0 else _AT_LEAST).call((bound, limit), None)
    return (min if limit > 0 else max)(bound, other.type(limit))


def round_(x: Any, decimals: int, out: Array | None) -> Array:
    places = operator.index(decimals)
    return function("round").call((x, places) if places else (x,), out)
