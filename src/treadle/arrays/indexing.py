"""NumPy's advanced indexing: by masks and arrays of integers.

Whatever else a key holds gives a view, as usual. The axes that its arrays index are then seen as
one, with one array of positions along it, so the same few kernels serve every key.
"""

from __future__ import annotations

from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from treadle.arrays.array import Array
from treadle.arrays.assignment import as_source
from treadle.arrays.bounds import checked
from treadle.arrays.keys import Key, Pick, index_source, parse_key
from treadle.arrays.layout import check_broadcast, merge_range, reshaped, restrided
from treadle.arrays.places import (
    as_bits,
    as_table,
    from_start,
    gather_rows,
    scatter_rows,
    shape_around,
    table_shape,
)
from treadle.arrays.selection import (
    fetched,
    flat,
    indices_where,
    items_where,
)
from treadle.arrays.work import POSITION, alias, evaluate, gather, gather_arrays, new
from treadle.backends.interface import View
from treadle.compute.iterators import CountingIterator
from treadle.compute.jobs import Job
from treadle.compute.mapping import copy
from treadle.compute.overlap import repeats_items

_ALL = slice(None)
_COUNTING = CountingIterator(0)


class _Rows(NamedTuple):
    """A key, worked out to rows of a table."""

    shape: tuple[int, ...]
    """Of the result."""
    table: Array
    positions: Array

    @property
    def table_shape(self) -> tuple[int, ...]:
        """Of the result."""
        return self.table.shape[0], self.positions.size, *self.table.shape[2:]


def gather_items(array: Array, key: Any) -> Array:
    """`array[key]`, for a key that holds arrays, lists or bools."""
    if type(key) is Array and key._view.dtype.kind == "b" and key._view.shape == array._view.shape:
        return items_where(gather(array, key)[0], array, key)
    job, parsed = parse_key(array, key)
    if (mask := parsed.mask) is not None and mask.ndim == parsed.array.ndim:
        return items_where(job, parsed.array, mask)
    return _gathered(job, parsed)


def scatter_items(array: Array, key: Any, value: Any) -> None:
    """`array[key] = value`, for such a key. Of repeated indices the last wins."""
    if not array._is_writable:
        raise ValueError("the Array is read-only")
    job, parsed = parse_key(array, key)
    _, (_, values) = gather_arrays(array, as_source(value, array.dtype))
    values = values if values.dtype == array.dtype else values.astype(array.dtype)
    mask, is_number = parsed.mask, values.shape in ((), (1,)) and array.dtype.names is None
    # This way needs no wait, but also writes back the items that are not chosen.
    if mask is not None and is_number and not repeats_items(parsed.array._view):
        target = alias(parsed.array, as_bits(parsed.array._view))
        spread = (..., *[None] * (target.ndim - parsed.picks[0].axis - mask.ndim))
        marks, bits = alias(mask, mask._view[spread]), alias(values, as_bits(values._view))
        if mask.size:
            evaluate(job, _chosen, target, marks, bits, target)
        return
    rows = _rows(job, parsed)
    check_broadcast(values.shape, rows.shape)
    values, index = (
        x.copy() if np.may_share_memory(x._view, array._view) else x
        for x in (values, rows.positions)
    )
    if values.ndim > len(rows.shape):
        values = values.reshape(values.shape[values.ndim - len(rows.shape) :])
    values = as_table(values, rows.shape, rows.table_shape)
    scatter_rows(job, rows.table, index, values, may_repeat=mask is None)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Array:
    """The items at `indices` along an axis, or else of the flattened array."""
    job, (x, indices) = gather_arrays(x, index_source(indices))
    if indices.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    x = x.reshape(-1) if axis is None or not x.ndim else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    indices = indices.astype(POSITION) if indices.dtype.kind == "b" else indices
    return _gathered(job, Key(x, [Pick(indices, axis, axis)], True))


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Array:
    """For each line along an axis, the items at that line's indices. Other axes broadcast."""
    job, (x, indices) = gather_arrays(x, index_source(indices))
    x = x.reshape(-1) if axis is None else x
    axis = normalize_axis_index(axis or 0, x.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of shape {indices.shape} need as many axes as x, {x.shape}")
    shape = _common_shape([_resized(x.shape, axis, 1), indices.shape])
    if prod(shape):
        indices = checked(job, indices, axis, x.shape[axis])
    return picked_along(job, x, indices, axis, shape)


def picked_along(job: Job, x: Array, indices: Array, axis: int, shape: tuple[int, ...]) -> Array:
    """`take_along_axis`, for indices that are known to be good."""
    out, full = new(job, shape, x.dtype), _resized(shape, axis, x.shape[axis])
    if out.size:
        table, layout = as_table(x, full, shape_around(full, axis)), shape_around(shape, axis)
        index = as_table(indices, shape, layout)
        gather_rows(
            job, table, alias(index, index._view.view(POSITION)), as_table(out, shape, layout)
        )
    return out


def counting(job: Job, length: int) -> Array:
    """`arange`, on the job's stream."""
    copy(job, _COUNTING, out := new(job, (length,), POSITION), length)
    return out


def _gathered(job: Job, key: Key) -> Array:
    given, axis, named_axis = key.picks[0]
    is_plain = len(key.picks) == 1 and key.is_in_place and given.dtype == POSITION
    is_checked_after = is_plain and key.array.size and not job.queue.is_capturing
    unchecked = _plain_rows(key.array, given, axis) if is_checked_after else None
    rows = unchecked or _rows(job, key)
    out = new(job, rows.shape, key.array.dtype)
    table = alias(out, as_bits(out._view).reshape(rows.table_shape))
    strays = gather_rows(job, rows.table, rows.positions, table)
    if unchecked and fetched(job, strays):
        checked(job, given, named_axis, key.array.shape[axis])  # Finds which, and raises.
    return out


def _resized(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return *shape[:axis], length, *shape[axis + 1 :]


def _chosen(is_chosen: bool, value: Any, item: Any) -> Any:
    return value if is_chosen else item


# From picks to rows of a table.


def _common_shape(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise IndexError(f"indices of shapes {listed} do not broadcast together") from None


def _rows(job: Job, key: Key) -> _Rows:
    view, indices = key.array._view, dict[int, Array]()
    for given, axis, _ in key.picks:
        is_mask = given.dtype.kind == "b"
        indices.update(enumerate(indices_where(job, given) if is_mask else [given], axis))
    block = _common_shape([index.shape for index in indices.values()])
    for given, axis, named_axis in key.picks:
        if given.dtype.kind != "b" and not (given.ndim and 0 in block):  # As in NumPy.
            indices[axis] = checked(job, given, named_axis, view.shape[axis])

    axis, is_plain = key.picks[0].axis, len(indices) == 1 and key.is_in_place
    rows = _plain_rows(key.array, indices[axis], axis) if is_plain else None
    return rows or _arranged(job, key, indices, block)


def _plain_rows(array: Array, index: Array, axis: int) -> _Rows | None:
    """The usual case, quickly: one index, and axes that merge on each side of it."""
    view, lengths = array._view, array.shape
    if (table := reshaped(as_bits(view), shape_around(lengths, axis))) is None:
        return None
    shape = lengths[:axis] + index.shape + lengths[axis + 1 :]
    return _Rows(shape, alias(array, table), flat(index))


def _arranged(job: Job, key: Key, indices: dict[int, Array], block: tuple[int, ...]) -> _Rows:
    """From the positions along each indexed axis, and the shape to which they broadcast."""
    view = key.array._view
    others = [axis for axis in range(view.ndim) if axis not in indices]
    split = key.picks[0].axis if key.is_in_place else 0
    view = as_bits(view).transpose(*others[:split], *indices, *others[split:])
    first, last = split, split + len(indices)
    shape = view.shape[:first] + block + view.shape[last:]
    if not prod(shape):
        nothing = new(job, (0, 0), view.dtype)
        return _Rows(shape, nothing, new(job, (0,), POSITION))

    # Axes that do not merge with the first or the last are indexed too, by all their positions.
    arrays = list(indices.values())
    while (before := _stride_of(view, 0, first)) is None:
        first -= 1
        arrays.insert(0, counting(job, view.shape[first]).reshape(-1, *[1] * len(block)))
        block = view.shape[first], *block
    while (after := _stride_of(view, last, view.ndim)) is None:
        arrays = [*(index[..., None] for index in arrays), counting(job, view.shape[last])]
        block, last = (*block, view.shape[last]), last + 1

    lengths, strides = view.shape[first:last], view.strides[first:last]
    if len(arrays) == 1:
        index, length, unit = flat(arrays[0]), lengths[0], strides[0]
    else:
        index, length, unit = _combined(job, arrays, block, lengths, strides)
        view = view[(_ALL,) * first + tuple(slice(None, None, -1 if s < 0 else 1) for s in strides)]
    layout = table_shape(prod(view.shape[:first]), length, prod(view.shape[last:]))
    table = reshaped(view, layout) if len(arrays) == 1 else None
    if table is None:
        table = restrided(view, layout, (before, unit, after)[: len(layout)])
    return _Rows(shape, key.array._sibling(table), index)


def _stride_of(view: View, first: int, stop: int) -> int | None:
    """The stride of some adjacent axes seen as one, if they have one."""
    axes = merge_range((view,), first, stop)
    return None if len(axes) > 1 else axes[0].steps[0] if axes else 0


def _combined(
    job: Job,
    arrays: list[Array],
    block: tuple[int, ...],
    lengths: tuple[int, ...],
    strides: tuple[int, ...],
) -> tuple[Array, int, int]:
    """The index, length and stride of one axis that has all the items, from the lowest address."""
    unit, total = gcd(*strides), new(job, block, POSITION)
    steps = [stride // (unit or 1) for stride in strides]
    reaches = [step * (length - 1) for step, length in zip(steps, lengths, strict=True)]
    before: Any = -sum(reach for reach in reaches if reach < 0)
    for index, length, step in zip(arrays, lengths, steps, strict=True):
        evaluate(job, _advanced, total, before, index, length, step)
        before = total
    return flat(total), sum(map(abs, reaches)) + 1, unit


def _advanced(position: int, index: int, length: int, step: int) -> int:
    return position + from_start(index, length) * step
