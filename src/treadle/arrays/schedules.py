"""The kernels of element-wise work: one for a line of items, and three for tiles of a plane.

Each takes its operands, the output first, as scalars or as arrays of which only the first item's
address counts. Lengths and steps in bytes come apart from them, so ranks and shapes share code.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compiler.frontend import numbers
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.values import ArrayView
from treadle.compute.access import read, shared_items, stream, write
from treadle.compute.items import Dtype, cast, each
from treadle.compute.mapping import MapPlan, transform_items
from treadle.compute.operators import apply
from treadle.compute.plans import Plan
from treadle.lang.barriers import syncthreads, syncwarp
from treadle.lang.indices import blockIdx, grid, threadIdx

WARP = 32
GPU_THREADS = 256
GPU_ITEMS = 4
"""For each thread of a tile."""
QUOTIENT_BITS = 19
"""`n * ceil(2**19 / width) >> 19` is `n // width` while `n * width` is under 2**19."""


class Casts(Plan):
    inputs: tuple[Dtype | None, ...]
    """What each item is converted to before the operator sees it."""
    result: Dtype | None
    """And what its result is, before it takes the output's type."""


class LinePlan(MapPlan, Casts):
    def __init__(
        self, is_cpu: bool, casts: Any, dtypes: tuple[Dtype, ...], steps: Any, is_streamed: bool
    ) -> None:
        super().__init__(is_cpu, dtypes[:2][-1], dtypes[0])
        self.inputs, self.result = casts
        self.steps = steps
        """The operands' steps, where they are constants."""
        self.is_streamed = is_streamed
        """Whether the output is too large for a CPU's caches."""


class TilePlan(Casts):
    def __init__(
        self, is_cpu: bool, casts: Any, dtypes: tuple[Dtype, ...], steps: Any, offset: Any = None
    ) -> None:
        self.threads = WARP if is_cpu else GPU_THREADS
        self.is_cpu = is_cpu
        self.inputs, self.result = casts
        self.steps = steps
        """From one of a thread's items to its neighbour's, where that is a constant."""
        self.offset = offset
        """A type that holds the bytes between any two items of a tile."""


@macro()
def _from(operand: Any, start: int, step: int) -> Any:
    """The line of items that begins `start` bytes on."""
    if not isinstance(operand, ArrayView):
        return operand
    out = context().out
    first, stride = (numbers.integer(out, n, "an offset") for n in (start, step))
    return operand.replace(offset=out.apply("add", operand.offset, first), strides=(stride,))


def _moved(operands: Any, steps: Any, count: Any) -> Any:
    return each(lambda x, step: _from(x, count * step, 0), operands, steps)


def _item(operand: Any) -> Any:
    return read(operand, 0) if isinstance(operand, np.ndarray) else operand


def _steps(plan: Any, given: Any) -> Any:
    return each(lambda known, step: step if known is None else known, plan.steps, given)


def _result(plan: Casts, op: Any, items: Any) -> Any:
    return apply(op, plan.result, *each(cast, items, plan.inputs))


def _put(plan: Casts, op: Any, sink: Any, items: Any) -> None:
    write(sink, 0, cast(_result(plan, op, items), sink.dtype))


def map_line(plan: LinePlan, op: Any, operands: Any, count: int, *steps: int) -> None:
    """The steps are left out if the plan has them all."""

    def line(x: Any, step: int) -> Any:
        return _from(x, 0, step) if isinstance(x, np.ndarray) else lambda i: x

    lines = each(line, operands, _steps(plan, steps) if len(steps) else plan.steps)
    sink, sources = lines[0], lines[1:]
    if not plan.is_cpu:
        transform_items(plan, sources, sink, count, lambda *items: _result(plan, op, items))
    elif (i := grid(1)) < count:
        stream(sink, i, cast(_result(plan, op, read(sources, i)), sink.dtype), plan.is_streamed)


def _tile(operands: Any, across: Any, outer: Any, down: Any) -> tuple[Any, int, int]:
    """The operands at the corner of this block's tile, and its width and height.

    Each axis ends with the operands' steps along it.
    """
    (tiles, columns, width, column_steps), (rows, height, row_steps) = across, down
    rest, position = divmod(np.uint32(blockIdx.x), np.uint32(tiles))
    left = position * width
    operands = _moved(operands, column_steps, left)
    for length, steps in outer:
        rest, position = divmod(rest, np.uint32(length))
        operands = _moved(operands, steps, position)
    top = rest * height
    return _moved(operands, row_steps, top), min(width, columns - left), min(height, rows - top)


def map_rows(plan: TilePlan, op: Any, operands: Any, across: Any, outer: Any, down: Any) -> None:
    """A CPU's vector runs along each row of a tile."""
    corner, width, height = _tile(operands, across, outer, down)
    syncwarp()  # Makes the block one vector, whatever the types.
    for row in range(height):
        starts = _moved(corner, down[-1], row)
        for left in range(0, width, WARP):
            if (column := left + threadIdx.x) < width:
                here = _moved(starts, _steps(plan, across[-1]), column)
                _put(plan, op, here[0], each(_item, here[1:]))


def map_wrapped(
    plan: TilePlan, op: Any, operands: Any, across: Any, outer: Any, down: Any, inverse: int
) -> None:
    """Threads count through a tile and wrap from row to row, so short rows leave none idle.

    A tile has whole rows, or only one.
    """
    corner, width, height = _tile(operands, across, outer, down)
    count = width * height

    def at(n: int) -> Any:
        row = np.int32(n) * np.int32(inverse) >> QUOTIENT_BITS

        def place(x: Any, known: int | None, step: int, row_step: int) -> Any:
            if known is not None:
                return _from(x, n * known, 0)
            wrap = plan.offset(row_step - width * step)
            return _from(x, plan.offset(n) * plan.offset(step) + row * wrap, 0)

        return each(place, corner, plan.steps, across[-1], down[-1])

    if plan.is_cpu:
        syncwarp()
        for start in range(0, count, WARP):
            if (n := start + threadIdx.x) < count:
                here = at(n)
                _put(plan, op, here[0], each(_item, here[1:]))
    elif threadIdx.x < count:  # All of a thread's loads are under way before its first store.
        owns = each(lambda turn: threadIdx.x + turn * GPU_THREADS, range(GPU_ITEMS))
        places = each(lambda n: at(n if n < count else threadIdx.x), owns)
        items = each(lambda here: each(_item, here[1:]), places)
        for turn in tuple(range(GPU_ITEMS)):
            if owns[turn] < count:
                _put(plan, op, places[turn][0], items[turn])


def map_turned(plan: TilePlan, op: Any, operands: Any, across: Any, outer: Any, down: Any) -> None:
    """Square tiles. Operands with no constant step are read down them, into shared memory."""
    corner, width, height = _tile(operands, across, outer, down)
    first, lane = divmod(threadIdx.x, WARP)
    warps = plan.threads // WARP

    def staged(x: Any, known: int | None, step: int, row_step: int) -> Any:
        if known is not None:
            return None
        square = shared_items(WARP * (WARP + 1), x.dtype)
        for turn in range(width if plan.is_cpu else WARP // warps):
            if (column := first + turn * warps) < width and lane < height:
                item = _item(_from(x, column * step + lane * row_step, 0))
                write(square, column * (WARP + 1) + lane, item)
        return square

    def fetched(x: Any, square: Any, row: int) -> Any:
        return _item(x) if square is None else read(square, lane * (WARP + 1) + row)

    squares = each(staged, corner[1:], plan.steps[1:], across[-1][1:], down[-1][1:])
    (syncwarp if plan.is_cpu else syncthreads)()
    starts = _moved(corner, _steps(plan, across[-1]), lane)
    for row in range(first, height, warps):
        if lane < width:
            here = _moved(starts, down[-1], row)
            _put(plan, op, here[0], each(fetched, here[1:], squares, (row,) * len(squares)))
