"""Products of matrices, vectors and tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import treadle as td
from treadle.arrays.array import Array
from treadle.arrays.dots import DotPlan
from treadle.arrays.layout import merge_range
from treadle.arrays.tiles import ProductPlan, SquarePlan, StripPlan
from treadle.arrays.views import moveaxis
from treadle.arrays.work import gather_arrays, new
from treadle.backends.interface import View
from treadle.compiler.cache import Cache
from treadle.compiler.types import scalar_type
from treadle.compute.jobs import Job
from treadle.compute.plans import ceil_div
from treadle.core.storage import ADDRESS

Shape: TypeAlias = tuple[int, ...]
Matrices: TypeAlias = tuple[View, View, Shape]
"""Two stacks of matrices, and the shape that their product is to have."""

_BUSY_THREADS = 1 << 18
"""So many keep a large GPU busy."""
_MOST_PARTS = 1 << 22
"""The most partial sums that a CPU holds."""


def matmul(x1: Any, x2: Any, /) -> Array:
    """The matrix product, `x1 @ x2`. The axes before the last two broadcast.

    A vector counts as a row on the left and as a column on the right, and adds no axis.
    """
    job, (x1, x2) = gather_arrays(x1, x2)
    return _product(job, x1, x2, _as_matrices)


def _as_matrices(a: View, b: View) -> Matrices:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(-2, -b.ndim)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    shape = (*_batch(a, b, 2), *a.shape[-2:-1], *b.shape[1:][-1:])
    return a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None], shape


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The sums of `conj(x1) * x2` along an axis. The other axes broadcast."""
    job, (x1, x2) = gather_arrays(x1, x2)
    a, b = (x if axis == -1 and x.ndim else moveaxis(x, axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"shapes {x1.shape} and {x2.shape} differ along axis {axis}")
    return _product(job, td.conj(a) if a.dtype.kind == "c" else a, b, _as_rows_and_columns)


def _as_rows_and_columns(a: View, b: View) -> Matrices:
    return a[..., None, :], b[..., None], _batch(a, b, 1)


def tensordot(x1: Any, x2: Any, /, axes: int | Sequence[int | Sequence[int]] = 2) -> Array:
    """Sums of products over pairs of axes. The result has the other axes of `x1`, then of `x2`.

    `axes` lists the axes of each. A number pairs so many last axes of `x1` with the first of `x2`.
    """
    job, (x1, x2) = gather_arrays(x1, x2)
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
    return _product(job, a, b, _as_matrices).reshape(rows + columns)


def _batch(a: View, b: View, rank: int) -> Shape:
    """The common shape of the axes before the last `rank`."""
    ours, theirs = a.shape[:-rank], b.shape[:-rank]
    try:
        return ours if ours == theirs else np.broadcast_shapes(ours, theirs)
    except ValueError:
        raise ValueError(f"the batch axes of {a.shape} and {b.shape} do not broadcast") from None


class Launch(NamedTuple):
    plan: DotPlan | ProductPlan
    blocks: int
    piece: int
    """How many terms of a sum one block or thread takes."""
    parts: Shape
    """Of the kernel's output: the number of pieces, then the axes of the results."""
    is_swapped: bool = False
    """Whether the kernel takes the second operand first."""


Twin: TypeAlias = Callable[[View, int], Array]
_routes: Cache[Hashable, tuple[Launch, Shape, list[Twin]]] = Cache("matrix products", 256)
"""For each pair of layouts: the launch, the result's shape, and the kernel's view of each array."""


def _product(job: Job, x1: Array, x2: Array, arrange: Callable[[View, View], Matrices]) -> Array:
    dtype = scalar_type(np.promote_types(x1.dtype, x2.dtype)).dtype
    # A sum of zeros and ones is 0 only if all are, and float16 is too coarse to add in.
    working = np.dtype(np.float32) if dtype.char in "?e" else dtype
    if not x1.dtype == x2.dtype == working:
        x1, x2 = td.astype(x1, working, copy=False), td.astype(x2, working, copy=False)
        return td.astype(_product(job, x1, x2, arrange), dtype, copy=False)
    layouts = x1._descriptor[ADDRESS.size :], x2._descriptor[ADDRESS.size :]
    key = arrange, layouts, x1._type, x2._type, job.backend
    if (route := _routes.get(key)) is None:
        a, b, shape = arrange(x1._view, x2._view)
        if not (a.size and b.size):
            return td.zeros(shape, dtype, device=x1.device)
        batch = _batch(a, b, 2)
        if (planned := _planned(job, a, b, batch)) is None:
            x1, x2 = (x1._sibling(_broadcast(x, batch, 2)).copy() for x in (a, b))
            return _product(job, x1, x2, _as_matrices).reshape(shape)
        launch, *views = planned
        views.append(new(job, launch.parts, dtype)._view)
        _routes.put(key, route := (launch, shape, [x1._sibling(x)._twins() for x in views]))
    (plan, blocks, piece, (pieces, *_), is_swapped), shape, twins = route
    parts = new(job, shape if pieces == 1 else (pieces, *shape), dtype)
    arrays = zip(twins, (x2, x1, parts) if is_swapped else (x1, x2, parts), strict=True)
    arguments = [twin(x._view, *ADDRESS.unpack_from(x._descriptor)) for twin, x in arrays]
    job.launch(plan.kernel, blocks, plan, *arguments, piece)
    return parts if pieces == 1 else td.sum(parts, axis=0, dtype=dtype)


def _planned(job: Job, a: View, b: View, batch: Shape) -> tuple[Launch, View, View] | None:
    """A launch and its operands, or None if they have more axes than the kernels."""
    if b.ndim == 2 and (tall := _merged((a,), a.shape[:-1], 1, 1)):
        a, batch = tall[0], ()
    height, width = a.shape[-2], b.shape[-1]
    if min(height, width) == 1 or (not job.is_cpu and height * width < 128):  # Tiles would idle.
        views = _merged((a[..., None, :], b.mT[..., None, :, :]), (*batch, height, width), 3, 1)
        return None if views is None else _dots(job, *views)
    views = _merged((a, b), batch, 2, 2)
    return None if views is None else _tiled(job, *views)


def _broadcast(view: View, shape: Shape, kept: int) -> View:
    return np.broadcast_to(view, shape + view.shape[-kept:], subok=True)


def _merged(views: Sequence[View], shape: Shape, count: int, kept: int) -> list[View] | None:
    """The views with all but their last `kept` axes broadcast to `shape`, and merged into `count`.

    So all ranks share a kernel.
    """
    views = [_broadcast(x, shape, kept) for x in views]
    lengths = [axis.length for axis in reversed(merge_range(views, 0, len(shape)))]
    if len(lengths) > count:
        return None
    merged = (*[1] * (count - len(lengths)), *lengths)
    return [x.reshape(merged + x.shape[-kept:], copy=False) for x in views]


def _cut(depth: int, wanted: int, shortest: int) -> tuple[int, int]:
    """The length and number of a sum's pieces. They, and so the rounding, follow from shapes."""
    unit = min(32, shortest)
    piece = ceil_div(depth, unit * max(1, min(wanted, depth // shortest))) * unit
    return piece, ceil_div(depth, piece)


def _dots(job: Job, a: View, b: View) -> tuple[Launch, View, View]:
    if is_swapped := b.strides[2] == 0:
        a, b = b, a
    *shape, depth = a.shape
    count, width = math.prod(shape), shape[2]
    are_results_closer = all(abs(x.strides[2]) <= abs(x.strides[3]) for x in (a, b))
    is_along = depth >= 32 and not (are_results_closer and width >= 8)
    plan = DotPlan.of(job.style, is_along, not is_along and a.strides[2] == 0)
    if is_along:
        wanted, shortest = (64, 4096) if job.style.is_simd else (_BUSY_THREADS // 32, 512)
        piece, pieces = _cut(depth, wanted // count, shortest)
        threads = plan.lanes * count
    else:  # A CPU's prefetcher follows only so many rows.
        wanted, shortest = (_MOST_PARTS, 16) if job.is_cpu else (_BUSY_THREADS, 32)
        piece, pieces = _cut(depth, wanted // count, shortest)
        threads = count // width * ceil_div(width, 32) * 32 if job.is_cpu else count
    blocks = ceil_div(pieces * threads, plan.threads)
    return Launch(plan, blocks, piece, (pieces, *shape), is_swapped), a, b if is_along else b.mT


def _tiled(job: Job, a: View, b: View) -> tuple[Launch, View, View]:
    outer, inner, height, depth = a.shape
    width, plan = b.shape[3], _tile_plan(job, a, b)
    blocks = outer * inner * ceil_div(height, plan.height) * ceil_div(width, plan.width)
    piece, pieces = _cut(depth, (16 if job.is_cpu else 256) // blocks, 1024)
    return Launch(plan, pieces * blocks, piece, (pieces, outer, inner, height, width)), a, b


def _tile_plan(job: Job, a: View, b: View) -> ProductPlan:
    if job.is_cpu:
        return StripPlan.of(a.dtype, job.backend)
    outer, inner, height, width = *a.shape[:3], b.shape[3]
    is_large = min(height, width) > 64 and outer * inner * height * width >= 8 * _BUSY_THREADS
    is_cramped = a.itemsize > 8 and not job.style.may_wait  # Wider slabs would not fit.
    edge = 2 if max(height, width) <= 32 or is_cramped else 8 if is_large and a.itemsize <= 4 else 4
    is_a_deep, is_b_deep = (abs(x.strides[3]) <= abs(x.strides[2]) for x in (a, b.mT))
    return SquarePlan.of(a.dtype, edge, is_a_deep, is_b_deep)
