"""Reductions and scans with the caller's own operator, and numba.cuda's `@reduce`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.folding import Fold, Reduction, fold
from treadle.arrays.grouping import grouping
from treadle.arrays.methods import Axes
from treadle.arrays.scanning import scan_axis
from treadle.arrays.work import job_and_array
from treadle.compiler.interruptions import uninterrupted
from treadle.compute.analysis import ask, is_symmetric, type_and_effects
from treadle.compute.items import Dtype, cast, field_by_field, is_tuple
from treadle.compute.jobs import Job
from treadle.compute.operators import apply
from treadle.compute.values import check_types
from treadle.core.current import use_stream
from treadle.core.stream import StreamLike

__all__ = ["Reduce", "accumulate", "map_reduce", "reduce"]

Binary = Callable[[Any, Any], Any]


@overload
def reduce(op: Binary, /) -> Reduce: ...
@overload
def reduce(
    op: Binary, x: Any, /, init: Any = None, *, axis: Axes = None, keepdims: bool = False
) -> Array: ...
def reduce(
    op: Binary, x: Any = ..., /, init: Any = None, *, axis: Axes = None, keepdims: bool = False
) -> Array | Reduce:
    """`init` and the items along some axes, or all, combined by an associative `op`.

    Items keep C's order, so `op` need not commute. The result has their type, promoted with that
    of `init`, unless `op` gives another kind of number: a sum of bools is an int64. That holds
    for each field of a tuple or record. `reduce(op)` alone is numba.cuda's decorator.
    """
    if x is not ...:
        job, array = job_and_array(x)
        return _reduce(job, None, op, array, array.dtype, init, axis, keepdims)
    if init is not None or axis is not None or keepdims:
        raise TypeError("reduce() needs an array to go with init, axis or keepdims")
    return Reduce(op)


def map_reduce(
    f: Callable[[Any], Any],
    op: Binary,
    x: Any,
    /,
    init: Any = None,
    *,
    axis: Axes = None,
    keepdims: bool = False,
) -> Array:
    """`reduce(op, map(f, x), init)`, with no array between them. `f` runs once on each item."""

    def mapped(item: Any, position: int, result: int) -> Any:
        return apply(f, given, item)

    job, array = job_and_array(x)
    f = job.operator(f, "f")
    given, _ = ask(type_and_effects, f, array.dtype)
    return _reduce(job, mapped, op, array, given, init, axis, keepdims)


def _reduce(
    job: Job, enter: Any, op: Any, x: Array, given: Dtype, init: Any, axis: Axes, keepdims: bool
) -> Array:
    def after_init(total: Any) -> Any:
        return apply(op, dtype, cast(init, dtype), total)

    op, dtype = job.operator(op, "op"), given
    if init is not None:
        init, dtype = job.value(init, "init", given)
        if dtype.names is not None or given.names is not None:
            check_types(given, "x", dtype, "init")
        named, other = (given, dtype) if is_tuple(dtype) else (dtype, given)
        dtype = field_by_field(np.promote_types, named, other)
    dtype = _total_type(op, dtype)
    name, finish = ("a reduction without init", None) if init is None else ("reduce", after_init)
    commutes = ask(is_symmetric, op, dtype, dtype)
    reduction = Reduction(name, Fold(op, enter, finish), dtype, dtype, init, commutes)
    groups = grouping(x, axis, commutes)
    results = fold(job, reduction, groups.flat(job, x), groups.extents)
    return groups.shaped(results, 1, keepdims)


def _total_type(op: Any, items: Dtype) -> Dtype:
    """That of the items, unless a count would become a bool, or a fraction an integer."""
    if items.kind in "fc":
        return items
    total = field_by_field(_of_higher_kind, items, ask(type_and_effects, op, items, items)[0])
    return items if total == items else _total_type(op, total)  # One field may raise another.


def _of_higher_kind(item: Dtype, result: Dtype) -> Dtype:
    if item.kind in "biu" and result.kind in "fc":
        return result
    return np.dtype(np.int64) if item.kind == "b" and result.kind in "iu" else item


def accumulate(op: Binary, x: Any, /, *, axis: int | None = None) -> Array:
    """The running totals of an associative `op` along an axis, of the type that `reduce` gives.

    Only an array of rank 0 or 1 needs no `axis`.
    """
    job, array = job_and_array(x)
    if axis is None and array.ndim > 1:
        raise ValueError(f"accumulate needs an axis for an array of shape {array.shape}")
    op = job.operator(op, "op")
    dtype = _total_type(op, array.dtype)
    return scan_axis(job, op, array, axis, dtype, dtype)


class Reduce:
    """Reduces 1-D arrays with an associative function of two items."""

    def __init__(self, functor: Binary) -> None:
        self._op = functor

    def __reduce__(self) -> tuple[Any, ...]:
        with uninterrupted():
            from treadle.kernel.pickling import reduce_decorated
        return reduce_decorated(reduce, self._op)

    def __call__(
        self,
        arr: Any,
        size: int | None = None,
        res: Any = None,
        init: Any = 0,
        stream: StreamLike = 0,
    ) -> Any:
        """Combine `init` and the first `size` items. With `res`, write `res[0]` and return None."""
        with use_stream(stream):
            _, items = job_and_array(arr)
            if items.ndim != 1:
                raise TypeError(f"a reduction takes a 1-D array, not one of shape {items.shape}")
            if size is not None and not 0 <= size <= items.size:
                raise ValueError(f"size must be from 0 to {items.size}, not {size}")
            total = reduce(self._op, items[:size], items.dtype.type(init))
            if res is None:
                return total.copy_to_host()[()]
            res[0] = total if isinstance(res, Array) else total.item()
            return None
