"""The distinct items of an array, in order. The two zeros are one item, and no two NaNs are."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from treadle.arrays.array import Array
from treadle.arrays.indexing import picked_along
from treadle.arrays.ordering import argsort, sort
from treadle.arrays.selection import flat, items_where, positions_where
from treadle.arrays.work import POSITION, gather_arrays, new
from treadle.compute.access import read, write
from treadle.compute.enums import OpKind
from treadle.compute.jobs import Job
from treadle.compute.mapping import copy
from treadle.compute.operands import Iterator
from treadle.compute.operators import FUNCTIONS
from treadle.compute.scanning import scan


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns."""

    values: Array
    inverse_indices: Array


def unique_values(x: Any, /) -> Array:
    """The distinct items, sorted."""
    job, (x,) = gather_arrays(x)
    items = sort(x, None)
    return items_where(job, items, _heads(job, items))


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct `values`, sorted, and the `counts` of each."""
    job, (x,) = gather_arrays(x)
    items = sort(x, None)
    starts = positions_where(job, _heads(job, items))
    return UniqueCountsResult(_at(job, items, starts), _lengths(job, starts, x.size))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct `values`, sorted, and the `inverse_indices` for which `x == values[those]`."""
    job, (x,) = gather_arrays(x)
    order, items, heads = _runs(job, x)
    return UniqueInverseResult(items_where(job, items, heads), _inverse(job, x, order, heads))


def unique_all(x: Any, /) -> UniqueAllResult:
    """All of `unique_inverse` and `unique_counts`, and the `indices` of each value's first item."""
    job, (x,) = gather_arrays(x)
    order, items, heads = _runs(job, x)
    starts = positions_where(job, heads)
    values, firsts = _at(job, items, starts), _at(job, order, starts)
    inverse = _inverse(job, x, order, heads)
    return UniqueAllResult(values, firsts, inverse, _lengths(job, starts, x.size))


def _runs(job: Job, x: Array) -> tuple[Array, Array, Array]:
    """The order of the items, the items in it, and whether each starts a run."""
    order = argsort(items := flat(x))
    items = _at(job, items, order)
    return order, items, _heads(job, items)


def _at(job: Job, items: Array, positions: Array) -> Array:
    return picked_along(job, items, positions, 0, positions.shape)


def _filled(job: Job, source: Iterator, count: int) -> Array:
    copy(job, source, out := new(job, (count,), source.dtype), count)
    return out


def _heads(job: Job, items: Array) -> Array:
    return _filled(job, _Heads(items), items.size)


def _lengths(job: Job, starts: Array, end: int) -> Array:
    return _filled(job, _Lengths(starts, end), starts.size)


def _inverse(job: Job, x: Array, order: Array, heads: Array) -> Array:
    out = new(job, x.shape, POSITION)
    scan(job, heads, _Unsorted(flat(out), order), x.size, FUNCTIONS[OpKind.PLUS], POSITION)
    return out


class _Heads(Iterator):
    dtype = np.dtype(np.bool_)

    def __init__(self, items: Array) -> None:
        self._items = items

    def _read(self, i: int) -> Any:
        return i == 0 or read(self._items, i) != read(self._items, i - 1)


class _Lengths(Iterator):
    dtype = POSITION

    def __init__(self, starts: Array, end: int) -> None:
        self._starts, self._end = starts, end

    def _read(self, i: int) -> Any:
        end = read(self._starts, i + 1) if i + 1 < self._starts.size else self._end
        return end - read(self._starts, i)


class _Unsorted(Iterator):
    """Takes the number of runs so far, and writes the run's index where the item came from."""

    dtype = POSITION

    def __init__(self, out: Array, order: Array) -> None:
        self._out, self._order = out, order

    def _write(self, i: int, runs: int) -> None:
        write(self._out, read(self._order, i), runs - 1)
