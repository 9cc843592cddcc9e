"""The kernels of dot products, which are also the matrix products that are too thin for tiles.

The operands have three axes for the results and one for the terms. The output has one more before
its three: a long sum may be cut into pieces, which the caller adds up.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from treadle.compiler.frontend import memory, numbers
from treadle.compiler.frontend.builtin import context, macro
from treadle.compute.access import read, write
from treadle.compute.items import cast, zero
from treadle.compute.plans import Plan, ceil_div
from treadle.compute.styles import Style
from treadle.compute.warps import fold_lanes, lane
from treadle.lang.indices import blockIdx, grid, threadIdx


@macro()
def at(array: Any, *positions: int) -> Any:
    """`array[positions]` as a view, unchecked."""
    out = context().out
    for position in positions:
        array = memory.row_view(out, array, numbers.integer(out, position, "an index"))
    return array


def multiply_add(x: Any, y: Any, total: Any) -> Any:
    """`x * y + total`, in the type of `total`."""
    if isinstance(x, np.complexfloating):  # Four fused steps, where the plain form takes six.
        real = x.real * y.real + (total.real - x.imag * y.imag)
        return complex(real, x.real * y.imag + (x.imag * y.real + total.imag))
    return cast(x * y + total, total.dtype)


class DotPlan(Plan):
    def __init__(self, style: Style, is_along: bool, is_shared: bool) -> None:
        self.is_cpu = style.is_cpu
        self.lanes = style.lanes if is_along else 32
        self.is_shared = is_shared
        """Whether `a` is the same for all the results of a row."""
        self.threads = self.lanes if style.is_cpu else 256
        self.kernel = dots_along if is_along else dots_across


def _row(a: Any, b: Any, out: Any, row: int, piece: int) -> tuple[Any, ...]:
    """The operands of a row of the output, that row, and the range of its terms."""
    rest, j = divmod(row, out.shape[2])
    n, i = divmod(rest, out.shape[1])
    return at(a, i, j), at(b, i, j), at(out, n, i, j), n * piece, min(n * piece + piece, a.shape[3])


def dots_along(plan: DotPlan, a: Any, b: Any, out: Any, piece: int) -> None:
    """A warp shares the terms of a sum."""
    if (warp := blockIdx.x * (plan.threads // plan.lanes) + threadIdx.x // 32) >= out.size:
        return
    row, column = divmod(warp, out.shape[3])
    a, b, out, first, last = _row(a, b, out, row, piece)
    x, y, total = at(a, column), at(b, column), zero(out.dtype)
    whole = first + (last - first & -plan.lanes)
    for k in range(first, whole, plan.lanes):
        total = multiply_add(read(x, k + lane), read(y, k + lane), total)
    if whole + lane < last:
        total = multiply_add(read(x, whole + lane), read(y, whole + lane), total)
    if plan.lanes > 1:
        total = fold_lanes(total, 32, operator.add)
    if lane == 0:
        write(out, column, total)


def dots_across(plan: DotPlan, a: Any, b: Any, out: Any, piece: int) -> None:
    """A thread has a sum to itself. A CPU's vector stays within a row.

    The last two axes of `b` are swapped, since only the last is sure to be seen to be contiguous.
    """
    width = out.shape[3]
    if plan.is_cpu:
        row, part = divmod(blockIdx.x, ceil_div(width, plan.threads))
        column = part * plan.threads + threadIdx.x
    else:
        row, column = divmod(grid(1), width)
    if row * width < out.size and column < width:
        a, b, out, first, last = _row(a, b, out, row, piece)
        x, y, total = at(a, 0 if plan.is_shared else column), at(b.T, column), zero(out.dtype)
        for k in range(first, last):
            total = multiply_add(read(x, k), read(y, k), total)
        write(out, column, total)
