"""Chooses how element-wise work goes through its operands. Nothing here touches an item."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treadle.arrays import schedules
from treadle.arrays.layout import Axis, Layout, merge_axes
from treadle.arrays.schedules import WARP, LinePlan, TilePlan
from treadle.compute.access import STREAMED_BYTES
from treadle.compute.plans import Plan, ceil_div
from treadle.compute.styles import Style

CPU_TILE = 8192
CPU_SCATTERED_TILE = 2048
GPU_TILE = schedules.GPU_THREADS * schedules.GPU_ITEMS
_OUTER_AXES = 2
"""They are padded to a multiple of this, so that ranks share kernels."""
_MAX_STAGED_BYTES, _MAX_PORTABLE_STAGED_BYTES = 40, 28
"""Of one item of each operand, since shared memory holds a square of them."""


class Traversal(NamedTuple):
    """A launch, but for its operator and operands."""

    kernel: Any
    blocks: int
    plan: Plan
    arguments: tuple[Any, ...]


def coalesced(layouts: Sequence[Layout]) -> list[Axis]:
    """The fewest axes that reach every item, in the order of the first operand's memory.

    The others broadcast to that one. The fastest axis comes first.
    """

    def step(layout: Layout, axis: int) -> int:
        is_repeated = -axis > len(layout.shape) or layout.shape[axis] == 1
        return 0 if is_repeated else layout.strides[axis]

    shape = layouts[0].shape
    axes = (
        Axis(shape[axis], tuple(step(layout, axis) for layout in layouts))
        for axis in range(-1, -1 - len(shape), -1)
    )
    return merge_axes(sorted(axes, key=lambda axis: abs(axis.steps[0])))


def traverse(layouts: Sequence[Layout], casts: Any, style: Style) -> Traversal:
    """The output's layout is the first, and has items. That of a scalar has no axes."""
    dtypes, is_cpu = tuple(layout.dtype for layout in layouts), style.is_cpu
    sizes = [dtype.itemsize for dtype in dtypes]
    across, *others = coalesced(layouts) or [Axis(1, tuple(sizes))]
    known = _known(across, sizes)
    if not others:
        is_streamed = is_cpu and across.length * sizes[0] >= STREAMED_BYTES
        line = LinePlan.of(is_cpu, casts, dtypes, known, is_streamed)
        arguments = across.length, *(across.steps if None in known else ())
        return Traversal(schedules.map_line, ceil_div(across.length, line.tile), line, arguments)

    turned = _turned_axis(across, others)
    tile = CPU_TILE if is_cpu else GPU_TILE
    is_turned = turned is not None and turned.length >= WARP
    ample = (a for a in (turned, *others) if a and 4 * across.length * a.length >= tile)
    down = turned if turned and is_turned else next(ample, max(others))
    others.remove(down)
    width, extra = min(across.length, tile), tuple[int, ...]()
    height = tile // width
    staged = sum(size for size, step in zip(sizes, known, strict=True) if step is None)
    is_long = across.length >= (2 * WARP if is_cpu and is_turned else WARP)
    fits = staged <= (_MAX_STAGED_BYTES if style.may_wait else _MAX_PORTABLE_STAGED_BYTES)
    kernel: Any
    if is_turned and is_long and fits:
        kernel, plan = schedules.map_turned, TilePlan.of(is_cpu, casts, dtypes, known)
        width = height = WARP
    elif is_cpu and (is_long or is_turned):
        if not is_long:  # Vectors follow the source, and scatter into a tile that stays cached.
            across, down, height = down, across, width
            width = ceil_div(CPU_SCATTERED_TILE, height * WARP) * WARP
        kernel, plan = schedules.map_rows, TilePlan.of(is_cpu, casts, dtypes, _known(across, sizes))
    else:
        linear = tuple(
            step if is_cpu and step is not None and row_step == width * step else None
            for step, row_step in zip(known, down.steps, strict=True)
        )
        reach = 2 * tile * max(map(abs, across.steps)) + height * max(map(abs, down.steps))
        plan = TilePlan.of(is_cpu, casts, dtypes, linear, np.int32 if reach < 1 << 31 else np.int64)
        kernel = schedules.map_wrapped
        extra = (ceil_div(1 << schedules.QUOTIENT_BITS, width) if height > 1 else 0,)
    others += [Axis(1, (0,) * len(layouts))] * (-len(others) % _OUTER_AXES)
    columns = ceil_div(across.length, width)
    blocks = columns * ceil_div(down.length, height) * math.prod(axis.length for axis in others)
    plane = (columns, across.length, width, across.steps), (down.length, height, down.steps)
    return Traversal(kernel, blocks, plan, (plane[0], tuple(map(tuple, others)), plane[1], *extra))


def _known(axis: Axis, sizes: list[int]) -> tuple[int | None, ...]:
    """The steps that are worth a kernel of their own: to the same item or to a neighbour."""
    steps = zip(axis.steps, sizes, strict=True)
    return tuple(step if abs(step) in (0, size) else None for step, size in steps)


def _turned_axis(across: Axis, others: list[Axis]) -> Axis | None:
    """The fastest axis of an operand for which that is not the output's."""
    for n, step in enumerate(across.steps):
        closer = [axis for axis in others if 0 < abs(axis.steps[n]) < abs(step)]
        if closer:
            return min(closer, key=lambda axis: abs(axis.steps[n]))
    return None
