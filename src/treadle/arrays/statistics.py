"""The Array API's reductions, running totals and differences."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import treadle as td
from treadle.arrays.array import Array
from treadle.arrays.finding import find
from treadle.arrays.folding import Fold, Reduction, fold
from treadle.arrays.grouping import axes_of, check_kind, grouping, one_axis, plain_axes
from treadle.arrays.methods import Axes
from treadle.arrays.replays import replayed
from treadle.arrays.scanning import scan_axis
from treadle.arrays.work import SHORT, gather_arrays, job_and_array, new
from treadle.compiler.cache import memoized
from treadle.compiler.frontend.builtin import also_names
from treadle.compiler.types import scalar_type
from treadle.compute.access import read
from treadle.compute.enums import OpKind
from treadle.compute.items import Dtype, cast, tuple_dtype, zero
from treadle.compute.jobs import Job
from treadle.compute.operators import FUNCTIONS
from treadle.lang import whole_arrays

# fmt: off
__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumulative_prod", "cumulative_sum", "diff",
    "max", "mean", "min", "prod", "std", "sum", "var",
]
# fmt: on

_BOOL, _INT32, _INT64, _HALF, _SINGLE, _DOUBLE = map(np.dtype, ("?", "i4", "i8", "f2", "f4", "f8"))
_ADD, _MULTIPLY = FUNCTIONS[OpKind.PLUS], FUNCTIONS[OpKind.MULTIPLIES]


def _working(dtype: Dtype) -> Dtype:
    return _SINGLE if dtype == _HALF else dtype


def _total_type(given: Dtype, wanted: Any, name: str) -> Dtype:
    """NumPy's: integers widen to 64 bits."""
    check_kind(given, "biufc", name)
    if wanted is None:
        return given if given.kind in "fc" else np.dtype(np.uint64) if given.kind == "u" else _INT64
    dtype = scalar_type(wanted).dtype
    if given.kind == "c" and dtype.kind not in "cb":
        raise TypeError(f"{name} cannot convert items of {given} to {dtype}")
    return dtype


def _to_half(item: Any, position: int, result: int) -> Any:
    return np.float16(item)


def _shared_among(count: float) -> Callable[[Any], Any]:
    """Ends a mean, or with 1 a sum, so that the two have one kernel."""

    def finish(total: Any) -> Any:
        total += zero(total.dtype)  # NumPy's sums start at 0, and so are never -0.
        return total if count == 1 else total / count

    return finish


def _arithmetic(op: Any, identity: int) -> Callable[[Dtype, Any, str], Reduction]:
    def make(given: Dtype, wanted: Any, name: str) -> Reduction:
        dtype = _total_type(given, wanted, name)
        finish = _shared_among(1.0) if op is _ADD and dtype.kind in "fc" else None
        how = Fold(op, _to_half if dtype == _HALF != given else None, finish)
        return Reduction(name, how, _working(dtype), dtype, dtype.type(identity))

    return make


def _extreme(kind: OpKind, beats: Any) -> Callable[[Dtype, Any, str], Reduction]:
    def step(a: Any, b: Any) -> Any:
        """The choice is one instruction if it may ignore a NaN in `b`, which then sets all bits."""
        bits = np.int32 if a.dtype == np.float32 else np.int64
        return ((b if beats(b, a) else a).view(bits) | -bits(b != b)).view(a.dtype)

    def make(given: Dtype, _: Any, name: str) -> Reduction:
        check_kind(given, "biuf", name)
        quicker = (None, _with_plain_nan, step) if given.kind == "f" else ()
        return Reduction(name, Fold(FUNCTIONS[kind], *quicker), _working(given), given, None)

    return make


def _with_plain_nan(total: Any) -> Any:
    return total if total == total else math.nan


def _truth(item: Any, position: int, result: int) -> Any:
    return item != 0


def _logical(op: Any, dtype: Dtype, empty: bool) -> Callable[[Dtype, Any, str], Reduction]:
    def make(given: Dtype, count: Dtype, name: str) -> Reduction:
        check_kind(given, "biufc", name)
        return Reduction(name, Fold(op, _truth), _BOOL if dtype is _BOOL else count, dtype, empty)

    return make


def _with_position(item: Any, position: int, result: int) -> Any:
    return item, position


def _position(total: Any) -> Any:
    return total[1]


def _best(kind: OpKind, is_no_better: Any) -> Callable[[Dtype, Any, str], Reduction]:
    def beats(a: Any, b: Any) -> Any:
        return (not is_no_better(a, b)) & (b == b)  # A NaN beats all but another.

    def step(a: Any, b: Any) -> Any:
        return b if beats(b[0], a[0]) else a

    def op(a: Any, b: Any) -> Any:
        return b if beats(b[0], a[0]) | (b[1] < a[1]) & (not beats(a[0], b[0])) else a

    def across(own: Any, total_of: Any) -> Any:
        value, position = own
        best, nowhere = total_of(extreme, value), np.iinfo(position.dtype).max
        position = position if (value == best) | (value != value) else cast(nowhere, position.dtype)
        return best, total_of(least, position)

    extreme, least = FUNCTIONS[kind], FUNCTIONS[OpKind.MINIMUM]

    def make(given: Dtype, position: Dtype, name: str) -> Reduction:
        check_kind(given, "biuf", name)
        how = Fold(op, _with_position, _position, step, across)
        return Reduction(name, how, tuple_dtype([_working(given), position]), _INT64, None)

    return make


_REDUCTIONS = {
    "sum": _arithmetic(_ADD, 0),
    "prod": _arithmetic(_MULTIPLY, 1),
    "min": _extreme(OpKind.MINIMUM, operator.lt),
    "max": _extreme(OpKind.MAXIMUM, operator.gt),
    "any": _logical(FUNCTIONS[OpKind.BIT_OR], _BOOL, False),
    "all": _logical(FUNCTIONS[OpKind.BIT_AND], _BOOL, True),
    "count_nonzero": _logical(_ADD, _INT64, False),
    "argmin": _best(OpKind.MINIMUM, operator.ge),
    "argmax": _best(OpKind.MAXIMUM, operator.le),
}
"""Each makes a reduction of the items' type and one other: the results', or that of positions."""

_SEARCHES = {
    "any": (lambda item: item != 0, lambda index: index >= 0),
    "all": (lambda item: item == 0, lambda index: index < 0),
    "argmax": (lambda item: item != 0, lambda index: index if index > 0 else 0),
    "argmin": (lambda item: item == 0, lambda index: index if index > 0 else 0),
}
"""Where one item settles the result: the test for it, and the result of its index or -1."""


@memoized(1024)
def _reduction(name: str, given: Dtype, wanted: Dtype | None, is_long: bool) -> Reduction:
    if name in ("argmin", "argmax", "count_nonzero"):
        wanted = _INT64 if is_long else _INT32
    return _REDUCTIONS[name](given, wanted, name)


def _averaging(given: Dtype, wanted: Any, length: int, name: str) -> Reduction:
    is_exact = wanted is None and given.kind in "biu"
    dtype = _DOUBLE if is_exact else _total_type(given, wanted, name)
    how = Fold(_ADD, None, _shared_among(float(length)))
    return Reduction(name, how, _working(dtype), dtype, math.nan)


def _reduce(name: str, x: Any, axis: Axes, keepdims: bool, dtype: Any = None) -> Array:
    wanted = None if dtype is None else np.dtype(dtype)
    return replayed(_reduced, x, name, plain_axes(axis), bool(keepdims), wanted)


def _reduced(
    job: Job, x: Array, name: str, axis: Axes, keepdims: bool, wanted: Dtype | None
) -> Array:
    given, is_position = x._view.dtype, name in ("argmin", "argmax")
    groups = grouping(x, one_axis(axis) if is_position else axis, not is_position)
    outer, length, inner = groups.extents
    if name == "mean":
        reduction = _averaging(given, wanted, length, name)
    else:
        reduction = _reduction(name, given, wanted, length >> 31 > 0)
    items, is_long_line = groups.flat(job, x), length > SHORT and outer * inner == 1
    if name in _SEARCHES and is_long_line and (given == _BOOL or not is_position):
        test, finish = _SEARCHES[name]
        find(job, test, items, results := new(job, (), reduction.dtype), finish)
    else:
        results = fold(job, reduction, items, groups.extents)
    return groups.shaped(results, 1, keepdims)


@also_names(whole_arrays.array_sum)
def sum(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The sum along some axes, or all. Without `dtype`, integers widen to 64 bits."""
    return _reduce("sum", x, axis, keepdims, dtype)


@also_names(whole_arrays.array_prod)
def prod(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The product along some axes, or all. Without `dtype`, integers widen to 64 bits."""
    return _reduce("prod", x, axis, keepdims, dtype)


@also_names(whole_arrays.array_min)
def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The least item along some axes, or all; NaN if there is one."""
    return _reduce("min", x, axis, keepdims)


@also_names(whole_arrays.array_max)
def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The greatest item along some axes, or all; NaN if there is one."""
    return _reduce("max", x, axis, keepdims)


@also_names(whole_arrays.array_any)
def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether any item along some axes, or all, is nonzero."""
    return _reduce("any", x, axis, keepdims)


@also_names(whole_arrays.array_all)
def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether every item along some axes, or all, is nonzero."""
    return _reduce("all", x, axis, keepdims)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many items along some axes, or all, are nonzero."""
    return _reduce("count_nonzero", x, axis, keepdims)


@also_names(whole_arrays.array_argmin)
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first NaN or else the first least item, along an axis or in C's order."""
    return _reduce("argmin", x, axis, keepdims)


@also_names(whole_arrays.array_argmax)
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The index of the first NaN or else the first greatest item, along an axis or in C's order."""
    return _reduce("argmax", x, axis, keepdims)


@also_names(whole_arrays.array_mean)
def mean(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """The mean along some axes, or all. That of integers is float64, and that of none is NaN."""
    return _reduce("mean", x, axis, keepdims, dtype)


def _spread(name: str, x: Any, axis: Axes, correction: float, ddof: float, keepdims: bool) -> Array:
    """In two passes, since a sum of squares less a squared sum would cancel."""

    def square(item: Any, position: int, result: int) -> Any:
        gap = cast(item, means.dtype) - read(means, result)
        return gap.real * gap.real + gap.imag * gap.imag if isinstance(gap, complex) else gap * gap

    def finish(total: Any) -> Any:
        return math.sqrt(total / freedom) if is_root else total / freedom

    if correction and ddof:
        raise ValueError(f"{name} takes correction or ddof, not both")
    job, array = job_and_array(x)
    groups = grouping(array, axis, True)
    extents, is_root = groups.extents, name == "std"
    freedom = extents.length - float(correction or ddof)
    freedom = 0.0 if freedom < 0 else freedom
    averaging, items = _averaging(array.dtype, None, extents.length, name), groups.flat(job, array)
    means = fold(job, averaging._replace(dtype=averaging.working), items, extents)
    dtype = np.finfo(averaging.dtype).dtype
    reduction = Reduction(name, Fold(_ADD, square, finish), _working(dtype), dtype, math.nan)
    return groups.shaped(fold(job, reduction, items, extents), 1, keepdims)


def var(
    x: Any, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False, ddof: float = 0
) -> Array:
    """The squared distances from the mean, summed and divided by their count less `correction`.

    `ddof` is NumPy's name for that.
    """
    return _spread("var", x, axis, correction, ddof, keepdims)


def std(
    x: Any, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False, ddof: float = 0
) -> Array:
    """The square root of `var`."""
    return _spread("std", x, axis, correction, ddof, keepdims)


def _accumulate(
    op: Any, identity: int | None, name: str, x: Any, axis: int | None, wanted: Any
) -> Array:
    wanted = None if wanted is None else np.dtype(wanted)
    if identity is None:
        return replayed(_accumulated, x, op, None, name, one_axis(axis), wanted)
    return _accumulated(*job_and_array(x), op, identity, name, axis, wanted)


def _accumulated(
    job: Job, array: Array, op: Any, identity: int | None, name: str, axis: int | None, wanted: Any
) -> Array:
    view = array._view
    dtype = _total_type(view.dtype, wanted, name)
    if view.ndim > 1 and axis is None:
        raise ValueError(f"{name} needs an axis for an array of shape {view.shape}")
    if not view.ndim:
        array = array.reshape(1)
    first = None if identity is None else dtype.type(identity)
    return scan_axis(job, job.operator(op, "op"), array, axis, _working(dtype), dtype, first)


def cumulative_sum(
    x: Any, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
) -> Array:
    """The running sums along an axis, after a 0 with `include_initial`. Types are as in `sum`."""
    return _accumulate(_ADD, 0 if include_initial else None, "cumulative_sum", x, axis, dtype)


def cumulative_prod(
    x: Any, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
) -> Array:
    """The running products along an axis, after a 1 with `include_initial`."""
    return _accumulate(_MULTIPLY, 1 if include_initial else None, "cumulative_prod", x, axis, dtype)


def diff(
    x: Any, /, n: int = 1, axis: int = -1, *, prepend: Any = None, append: Any = None
) -> Array:
    """Each item less the one before it along an axis, `n` times over. Bools give their `!=`.

    `prepend` and `append` are joined to the two ends first. A scalar counts as one row.
    """
    _, array = job_and_array(x)
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, and is {n}")
    (along,) = axes_of(operator.index(axis), array.ndim)
    check_kind(array.dtype, "biufc", "diff")
    if not n:
        return array.copy()

    def end(items: Any) -> Array:
        _, (_, items) = gather_arrays(array, items)
        row = (*array.shape[:along], 1, *array.shape[along + 1 :])
        return items if items.ndim else td.broadcast_to(items, row)

    if prepend is not None or append is not None:
        parts = [end(part) for part in (prepend, array, append) if part is not None]
        array = td.concat(parts, axis=along)
    before, subtract = (slice(None),) * along, td.not_equal if array.dtype == _BOOL else td.subtract
    for _ in range(n):
        array = subtract(array[(*before, slice(1, None))], array[(*before, slice(-1))])
        if not array.shape[along]:
            break
    return array
