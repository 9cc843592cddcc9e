"""Functions that build an array from copies of others, or of their parts."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import treadle as td
from treadle.arrays.array import Array
from treadle.arrays.assignment import assign
from treadle.arrays.layout import ShapeLike, integers
from treadle.arrays.views import Axes, broadcast_to, expand_dims
from treadle.arrays.work import gather, gather_arrays, job_and_array, new
from treadle.core.typing import Choice


class Indexing(Choice):
    """Along which axes the first two vectors of `meshgrid` run."""

    XY = "xy"
    IJ = "ij"


Indexing.XY.__doc__ = "The second and the first, as the x and y of an image do."
Indexing.IJ.__doc__ = "The first and the second, as the indices of a matrix do."


def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Array:
    """The arrays end to end along an axis. With None they are flattened first."""
    job, parts = gather_arrays(*arrays)
    if not parts:
        raise ValueError("there are no arrays to join")
    if axis is None:
        parts, axis = tuple(part.ravel() for part in parts), 0
    first = parts[0]
    axis = normalize_axis_index(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if (part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (first.ndim, before, after):
            raise ValueError(f"cannot join shapes {first.shape} and {part.shape} along axis {axis}")
    edges = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    dtype = np.result_type(*{part.dtype for part in parts})
    result = new(job, (*before, edges[-1], *after), dtype)
    for part, (start, stop) in zip(parts, itertools.pairwise(edges), strict=True):
        assign(result._sibling(result._view[(slice(None),) * axis + (slice(start, stop),)]), part)
    return result


def stack(arrays: Sequence[Any], /, axis: int = 0) -> Array:
    """Arrays of one shape, side by side along a new axis."""
    parts, axis = gather_arrays(*arrays)[1], operator.index(axis)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ValueError(f"cannot stack shapes {parts[0].shape} and {part.shape}")
    return concat([expand_dims(part, axis) for part in parts], axis)


def meshgrid(*arrays: Any, indexing: Indexing | str = "xy") -> list[Array]:
    """For each vector, an array that holds its coordinate at every point of the grid."""
    vectors = [x.ravel() for x in gather_arrays(*arrays)[1]]
    axes = list(range(len(vectors)))
    if Indexing(indexing) is Indexing.XY:
        axes[:2] = axes[1::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    return [
        broadcast_to(vector[(..., *[None] * (len(axes) - 1 - axis))], shape).copy()
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def roll(x: Any, /, shift: ShapeLike, axis: Axes | None = None) -> Array:
    """The items moved along some axes, round the ends. With None they move as if flattened."""
    x = job_and_array(x)[1]
    if axis is None:
        return roll(x, shift, 0) if x.ndim == 1 else roll(x.ravel(), shift, 0).reshape(x.shape)
    axes = normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    steps = integers("shift", shift)
    if len(steps) != len(axes) and 1 not in (len(steps), len(axes)):
        raise ValueError(f"shift {shift} does not match axis {axis}")
    shifts = [0] * x.ndim
    for n, step in zip(
        axes * len(steps) if len(axes) == 1 else axes, itertools.cycle(steps), strict=False
    ):
        shifts[n] = (shifts[n] + step) % (x.shape[n] or 1)
    result = new(gather(x)[0], x.shape, x.dtype)
    moves = (
        [(slice(n, None), slice(-n)), (slice(n), slice(-n, None))] if n else [(slice(None),) * 2]
        for n in shifts
    )
    for corner in itertools.product(*moves):
        target, source = tuple(to for to, _ in corner), tuple(at for _, at in corner)
        assign(result[target], x[source])
    return result


def tile(x: Any, repetitions: ShapeLike, /) -> Array:
    """Copies of the whole array, so many along each axis, counted from the last."""
    x, counts = job_and_array(x)[1], integers("repetitions", repetitions)
    if min(counts, default=0) < 0:
        raise ValueError(f"repetitions {repetitions} has a negative count")
    lengths = (1,) * (len(counts) - x.ndim) + x.shape
    counts = (1,) * (x.ndim - len(counts)) + counts
    return _repeated(x, [(n, length, 1) for n, length in zip(counts, lengths, strict=True)])


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Array:
    """Each item several times in a row, along an axis or, with None, of the flattened array.

    `repeats` is one count, or an array with a count for each item. An array makes the host wait.
    """
    x = job_and_array(x)[1]
    if axis is None:
        x, axis = x.ravel(), 0
    axis = normalize_axis_index(axis, x.ndim)
    if not isinstance(repeats, int | np.integer):
        x, counts = gather_arrays(x, repeats)[1]
        if counts.size and counts.dtype.kind not in "biu":
            raise TypeError(f"repeats must be integers, not {counts.dtype}")
        if counts.shape not in ((), (1,), (x.shape[axis],)):
            raise ValueError(
                f"repeats of shape {counts.shape} do not match axis {axis} of shape {x.shape}"
            )
        if counts.size > 1:
            return td.take(x, _origins(counts), axis=axis)
        repeats = counts.item() if counts.size else 0
    if repeats < 0:
        raise ValueError(f"repeats has the negative count {repeats}")
    return _repeated(
        x, [(1, length, int(repeats) if n == axis else 1) for n, length in enumerate(x.shape)]
    )


def _origins(counts: Array) -> Array:
    """Each position in `counts`, as often as it says."""
    if (least := int(td.min(counts))) < 0:
        raise ValueError(f"repeats has the negative count {least}")
    ends = td.cumulative_sum(counts, dtype=np.int64)
    if (total := int(ends[-1])) < int(td.max(counts)) or td.min(ends) < 0:
        raise OverflowError("the sum of repeats does not fit in int64")
    return td.searchsorted(ends, td.arange(total, device=counts.device), side="right")


def _repeated(x: Array, axes: list[tuple[int, int, int]]) -> Array:
    """Each axis is its number of copies, its length in `x`, and the copies of each item."""
    result = new(gather(x)[0], tuple(map(math.prod, axes)), x.dtype)
    if result.size:
        factors = [(n, place == 1) for axis in axes for place, n in enumerate(axis) if n > 1]
        source = x.reshape([n if is_own else 1 for n, is_own in factors])
        assign(result.reshape([n for n, _ in factors]), source)
    return result
