"""Products of matrices, vectors and tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import treadle as td
from treadle.arrays.array import Array
from treadle.arrays.dots import DotPlan
from treadle.arrays.joining import together
from treadle.arrays.tiles import SquarePlan, StripPlan, TilePlan
from treadle.arrays.views import moveaxis
from treadle.arrays.work import gather, new, viewing
from treadle.backends.interface import View
from treadle.compiler.types import scalar_type
from treadle.compute.jobs import Job
from treadle.compute.plans import ceil_div

_GPU_THREADS = 1 << 18
"""So many keep a large GPU busy."""


def matmul(x1: Any, x2: Any, /) -> Array:
    """The matrix product, `x1 @ x2`. The axes before the last two broadcast.

    A vector counts as a row on the left and as a column on the right, and adds no axis.
    """
    x1, x2 = together((x1, x2))
    if not (x1.ndim and x2.ndim) or x1.shape[-1] != x2.shape[max(-2, -x2.ndim)]:
        raise ValueError(f"cannot multiply matrices of shapes {x1.shape} and {x2.shape}")
    shape = (*_batch(x1, x2, 2), *x1.shape[-2:-1], *x2.shape[1:][-1:])
    a, b = x1 if x1.ndim > 1 else x1[None], x2 if x2.ndim > 1 else x2[:, None]
    return _product(a, b).reshape(shape)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The sums of `conj(x1) * x2` along an axis. The other axes broadcast."""
    x1, x2 = together((x1, x2))
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"shapes {x1.shape} and {x2.shape} differ along axis {axis}")
    shape = _batch(a, b, 1)
    a = td.conj(a) if a.dtype.kind == "c" else a
    return _product(a[..., None, :], b[..., None]).reshape(shape)


def tensordot(x1: Any, x2: Any, /, axes: int | Sequence[int | Sequence[int]] = 2) -> Array:
    """Sums of products over pairs of axes. The result has the other axes of `x1`, then of `x2`.

    `axes` lists the axes of each. A number pairs so many last axes of `x1` with the first of `x2`.
    """
    x1, x2 = together((x1, x2))
    if not isinstance(axes, Sequence):
        if not 0 <= (count := operator.index(axes)) <= min(x1.ndim, x2.ndim):
            raise ValueError(f"cannot sum over {axes} axes of shapes {x1.shape} and {x2.shape}")
        axes = range(-count, 0), range(count)
    left, right = (normalize_axis_tuple(n, x.ndim) for n, x in zip(axes, (x1, x2), strict=True))
    lengths = [x1.shape[n] for n in left]
    if lengths != [x2.shape[n] for n in right]:
        raise ValueError(f"axes {left} of shape {x1.shape} do not match {right} of {x2.shape}")
    a, b = moveaxis(x1, left, range(-len(left), 0)), moveaxis(x2, right, range(len(right)))
    rows, depth, columns = a.shape[: a.ndim - len(left)], math.prod(lengths), b.shape[len(right) :]
    a, b = a.reshape(math.prod(rows), depth), b.reshape(depth, math.prod(columns))
    return _product(a, b).reshape(rows + columns)


def _batch(a: Array, b: Array, rank: int) -> tuple[int, ...]:
    """The common shape of the axes before the last `rank`."""
    ours, theirs = a.shape[:-rank], b.shape[:-rank]
    try:
        return ours if ours == theirs else np.broadcast_shapes(ours, theirs)
    except ValueError:
        raise ValueError(f"the batch axes of {a.shape} and {b.shape} do not broadcast") from None


def _product(a: Array, b: Array) -> Array:
    """The items of `a @ b` in C's order, in any shape."""
    dtype = scalar_type(np.promote_types(a.dtype, b.dtype)).dtype
    batch, (height, depth), width = _batch(a, b, 2), a.shape[-2:], b.shape[-1]
    if not (a.size and b.size):
        return td.zeros((*batch, height, width), dtype, device=a.device)
    # A sum of zeros and ones is 0 only if all are, and float16 is too coarse to add in.
    working = np.dtype(np.float32) if dtype in (np.bool_, np.float16) else dtype
    a, b = (x if x.dtype == working else td.astype(x, working) for x in (a, b))
    job = gather(a)[0]
    # In a thin product most of a tile would be idle.
    if min(height, width) == 1 or (not job.is_cpu and height * width < 128):
        views = a._view[..., None, :], b._view.mT[..., None, :, :]
        parts = _dots(job, *_merged(a, views, (*batch, height, width), 3))
    else:
        views = a._view, b._view
        if b.ndim == 2 and batch:  # Then the whole batch is one tall matrix.
            views, batch = (a.reshape(-1, depth)._view, b._view), ()
        parts = _tiled(job, *_merged(a, views, batch, 2, 2))
    result = parts if len(parts) == 1 else td.sum(parts, axis=0, dtype=working)
    return result if working == dtype else td.astype(result, dtype)


def _merged(
    like: Array, views: Sequence[View], shape: tuple[int, ...], count: int, kept: int = 1
) -> list[Array]:
    """The views with all but their last `kept` axes broadcast to `shape` and merged into `count`.

    So all ranks share a kernel. Only what has more axes than that after merging is copied.
    """
    views = [
        x if x.shape[:-kept] == shape else np.broadcast_to(x, shape + x.shape[-kept:], subok=True)
        for x in views
    ]
    lengths, steps = [1] * count, None
    for axis, length in enumerate(shape):
        if length > 1:
            is_even = steps == [x.strides[axis] * length for x in views]
            lengths.append(lengths.pop() * length if is_even else length)
            steps = [x.strides[axis] for x in views]
    merged = math.prod(lengths[: 1 - count]), *lengths[1 - count :]
    try:
        return [viewing(like, x.reshape(merged + x.shape[-kept:], copy=False)) for x in views]
    except ValueError:
        return [viewing(like, x).reshape(merged + x.shape[-kept:]) for x in views]


def _cut(depth: int, wanted: int, shortest: int) -> tuple[int, int]:
    """The length and number of a sum's pieces. They, and so the rounding, follow from shapes."""
    piece = ceil_div(depth, 32 * max(1, min(wanted, depth // shortest))) * 32
    return piece, ceil_div(depth, piece)


def _dots(job: Job, a: Array, b: Array) -> Array:
    a, b = (b, a) if b.strides[2] == 0 else (a, b)
    *shape, depth = a.shape
    count, width = math.prod(shape), shape[2]
    are_results_closer = all(abs(x.strides[2]) <= abs(x.strides[3]) for x in (a, b))
    is_along = depth >= 32 and not (are_results_closer and width >= 8)
    plan = DotPlan.of(job.is_cpu, is_along, not is_along and a.strides[2] == 0)
    if is_along:
        wanted, shortest = (64, 4096) if job.is_cpu else (_GPU_THREADS // 32, 512)
        piece, pieces = _cut(depth, wanted // count, shortest)
        threads = 32 * count
    else:  # A CPU's prefetcher follows only so many rows.
        piece, pieces = _cut(depth, depth if job.is_cpu else _GPU_THREADS // count, 32)
        threads = count // width * ceil_div(width, 32) * 32 if job.is_cpu else count
        b = viewing(b, b._view.mT)
    parts = new(job, (pieces, *shape), a.dtype)
    job.launch(plan.kernel, ceil_div(pieces * threads, plan.threads), plan, a, b, parts, piece)
    return parts


def _tiled(job: Job, a: Array, b: Array) -> Array:
    outer, inner, height, depth = a.shape
    width, plan = b.shape[3], _tile_plan(job, a, b)
    blocks = outer * inner * ceil_div(height, plan.height) * ceil_div(width, plan.width)
    piece, pieces = _cut(depth, (16 if job.is_cpu else 256) // blocks, 1024)
    parts = new(job, (pieces, outer, inner, height, width), a.dtype)
    job.launch(plan.kernel, pieces * blocks, plan, a, b, parts, piece)
    return parts


def _tile_plan(job: Job, a: Array, b: Array) -> TilePlan:
    if job.is_cpu:
        return StripPlan.of(a.dtype, job.backend)
    outer, inner, height, width = *a.shape[:3], b.shape[3]
    is_large = min(height, width) > 64 and outer * inner * height * width >= 8 * _GPU_THREADS
    edge = 2 if max(height, width) <= 32 else 8 if is_large and a.itemsize <= 4 else 4
    is_a_deep, is_b_deep = (abs(x.strides[3]) <= abs(x.strides[2]) for x in (a._view, b._view.mT))
    return SquarePlan.of(a.dtype, edge, is_a_deep, is_b_deep)
