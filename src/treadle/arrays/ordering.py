"""Sorting along an axis, and searching what is sorted.

The axis is moved last, so that each line is a segment for `compute`'s radix sorts. Whatever sorts
more than bare numbers first turns its keys into unsigned ranks, so few sorts need compiling.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from treadle.arrays.array import Array
from treadle.arrays.grouping import one_axis
from treadle.arrays.indexing import counting, picked_along, take
from treadle.arrays.places import as_bits
from treadle.arrays.replays import replayed
from treadle.arrays.selection import flat
from treadle.arrays.work import POSITION, alias, gather_arrays, job_and_array, new
from treadle.compute.analysis import ask, type_and_effects
from treadle.compute.enums import OpKind, SortOrder
from treadle.compute.items import Dtype, is_tuple
from treadle.compute.jobs import Job
from treadle.compute.mapping import transform
from treadle.compute.operands import Iterator
from treadle.compute.plans import ceil_div
from treadle.compute.searching import SearchPlan, bisect
from treadle.compute.segments import Segments
from treadle.compute.sorting import radix, segmented
from treadle.compute.sorting.partition import try_lines
from treadle.compute.sorting.ranking import Ranking, ranking_of
from treadle.core.typing import Choice

Key = Callable[[Any], Any]
_UP, _DOWN = SortOrder.ASCENDING, SortOrder.DESCENDING


class Side(Choice):
    """Where `searchsorted` puts a value among the items that equal it."""

    LEFT = "left"
    RIGHT = "right"


Side.LEFT.__doc__ = "Before them."
Side.RIGHT.__doc__ = "After them."


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    key: Key | None = None,
) -> Array:
    """A copy that is sorted along an axis, or else flattened. It is stable, and NaNs come last.

    `key` is called once for each item, and gives a number, or a tuple of them, to sort it by.
    """
    if key is None and (x := x if type(x) is Array else job_and_array(x)[1]).dtype.kind in "biuf":
        return replayed(_sorted_numbers, x, one_axis(axis), _DOWN if descending else _UP)
    job, x = job_and_array(x)
    lines, axis = _lines(x, axis)
    if len(columns := _columns(job, lines, key, descending)) == 1:
        out = _arranged(job, lines, *columns[0], new(job, lines.shape, lines.dtype))
    else:
        out = _permuted(job, lines, _order(job, columns))
    return _restored(out, axis)


def _sorted_numbers(job: Job, x: Array, axis: int | None, order: SortOrder) -> Array:
    lines, axis = _lines(x, axis)
    out, ranking = new(job, lines.shape, lines.dtype), ranking_of(lines.dtype, order)
    _sort_lines(job, ranking, (flat(lines),), (flat(out),), lines.shape[-1])
    return _restored(out, axis)


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    key: Key | None = None,
) -> Array:
    """The indices along the axis that `sort` takes its items from."""
    job, x = job_and_array(x)
    lines, axis = _lines(x, axis)
    return _restored(_order(job, _columns(job, lines, key, descending)), axis)


def searchsorted(x1: Any, x2: Any, /, side: Side | str = "left", sorter: Any = None) -> Array:
    """For each item of `x2`, the place at which it would go in `x1` to keep that sorted.

    `x1` has one axis, and is sorted, or would be by the indices `sorter`.
    """
    plan = SearchPlan.of(Side(side) is Side.RIGHT)
    job, (x1, x2, *others) = gather_arrays(x1, x2, *(() if sorter is None else (sorter,)))
    if x1.ndim != 1:
        raise ValueError(f"x1 must have one axis, not shape {x1.shape}")
    kinds = _kind(x1.dtype, "searchsorted") + _kind(x2.dtype, "searchsorted")
    for sorter in others:
        if sorter.shape != x1.shape:
            raise ValueError(f"sorter has shape {sorter.shape}, and x1 {x1.shape}")
        try:
            x1 = take(x1, sorter)
        except IndexError as error:
            raise ValueError(f"sorter: {error}") from None
    out = new(job, x2.shape, POSITION)
    # For real numbers, `bisect` itself puts NaNs last.
    less = job.operator(_is_less_complex if "c" in kinds else OpKind.LESS, "less")
    args = x1, x1.size, flat(x2), x2.size, flat(out), less
    job.launch(bisect, ceil_div(x2.size, plan.threads), plan, *args)
    return out


def _is_less_complex(a: Any, b: Any) -> Any:
    def ranked(z: Any) -> Any:
        return _nan_class(z), z.real if z.real == z.real else 0, z.imag if z.imag == z.imag else 0

    return ranked(a) < ranked(b)


def _nan_class(z: Any) -> Any:
    """NumPy orders complex numbers by which parts are NaN, before it looks at their values."""
    return 2 * (z.real != z.real) + (z.imag != z.imag)


def _kind(dtype: Dtype, name: str) -> str:
    if dtype.kind not in "biufc":
        raise TypeError(f"{name} compares numbers, not items of {dtype}")
    return dtype.kind


def _lines(x: Array, axis: int | None) -> tuple[Array, int]:
    """The items with the axis last, and adjacent."""
    if (axis := one_axis(axis)) is None:
        return flat(x), 0
    axis = normalize_axis_index(axis, x.ndim)
    x = x if axis == x.ndim - 1 else x._sibling(x._view.swapaxes(axis, -1))
    return x if x.is_c_contiguous() else x.copy(), axis


def _restored(lines: Array, axis: int) -> Array:
    is_last = axis == lines.ndim - 1
    return lines if is_last else lines._sibling(lines._view.swapaxes(axis, -1)).copy()


def _mapped(job: Job, op: Any, x: Array, dtype: Dtype) -> Array:
    out = new(job, x.shape, dtype)
    transform(job, (flat(x),), flat(out), x.size, job.operator(op, "key"))
    return out


def _columns(
    job: Job, keys: Array, key: Key | None, descending: bool
) -> list[tuple[Array, SortOrder]]:
    """The real numbers that decide the order, from the weightiest on, each with its direction."""
    if key is not None:
        if not callable(key):
            raise TypeError(f"key must be a function, not {key!r}")
        dtype, _ = ask(type_and_effects, job.operator(key, "key"), keys.dtype)
        keys = _mapped(job, key, keys, dtype)
    view, order = keys._view, _DOWN if descending else _UP
    if keys.dtype.names and is_tuple(keys.dtype):
        fields = (keys._sibling(view[name]) for name in keys.dtype.names)
        return [column for field in fields for column in _columns(job, field, None, descending)]
    if _kind(keys.dtype, "a sort, or its key=,") != "c":
        return [(keys, order)]
    parts = [(keys._sibling(part), order) for part in (view.real, view.imag)]
    return [(_mapped(job, _nan_class, keys, np.dtype(f"u{keys.itemsize // 2}")), _UP), *parts]


def _order(job: Job, columns: list[tuple[Array, SortOrder]]) -> Array:
    """Stable sorts, from the slightest column on."""
    shape = columns[0][0].shape
    order = counting(job, shape[-1])
    if len(shape) > 1:
        line, order = order, new(job, shape, POSITION)
        order[...] = line
    for n, (keys, direction) in enumerate(reversed(columns)):
        _arranged(job, order, _permuted(job, keys, order) if n else keys, direction, order)
    return order


def _permuted(job: Job, lines: Array, order: Array) -> Array:
    return picked_along(job, lines, order, lines.ndim - 1, lines.shape)


def _arranged(job: Job, items: Array, keys: Array, order: SortOrder, out: Array) -> Array:
    """`out`, filled with the items in the order of their keys."""
    word = np.dtype(f"u{keys.itemsize}")
    ranks = flat(_mapped(job, ranking_of(keys.dtype, order).of, keys, word))
    source, sink = ((ranks, alias(x, as_bits(x._view.reshape(-1)))) for x in (items, out))
    _sort_lines(job, ranking_of(word, _UP), source, sink, keys.shape[-1])
    return out


class _Edges(Iterator):
    """Where lines of one length start, or end."""

    dtype = POSITION

    def __init__(self, first: int, length: int) -> None:
        self._first, self._length = first, length

    def _read(self, i: int) -> int:
        return self._first + i * self._length


def _sort_lines(
    job: Job, ranking: Ranking, source: tuple[Array, ...], sink: tuple[Array, ...], length: int
) -> None:
    count = source[0].size
    lines = count // max(length, 1)
    if not lines or (job.style.is_simd and try_lines(job, ranking, source, sink, length, lines)):
        return
    if lines == 1:
        radix.sort(job, ranking, source, sink, count)
    else:
        segments = Segments(_Edges(0, length), _Edges(length, length), count)
        segmented.sort(job, ranking, source, sink, count, segments, lines)
