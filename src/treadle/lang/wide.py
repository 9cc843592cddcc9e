"""Loads and stores of several adjacent items at once, and prefetching."""

from __future__ import annotations

from typing import Any

from treadle.compiler import ir
from treadle.compiler.frontend import members, memory, numbers, operators
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.values import ArrayView, Scalar, Value, describe, index, number
from treadle.compiler.types import has_gaps
from treadle.errors import CompileError
from treadle.lang.allocation import allocate
from treadle.lang.operations import KernelArray

__all__ = ["load_wide", "prefetch", "store_wide"]

MAX_COUNT = 64
_WIDEST = 16


def _vector(array: Value) -> ArrayView:
    if not isinstance(array, ArrayView) or len(array.shape) != 1:
        raise CompileError(f"a 1-D array is needed, not {describe(array)}")
    return array


def _checked_start(array: ArrayView, start: Value, count: int) -> ir.Value:
    compilation, (length,) = context(), array.shape
    start = operators.operand(compilation, start)
    out, first = compilation.out, memory.checked_indices(compilation, {0: start}, array.shape)[0]
    if compilation.checks_bounds:
        last = Scalar(out.apply("add", first, index(count - 1)))
        memory.checked_indices(compilation, {0: last}, (length,))
    return first


def _registers(array: ArrayView, count: int) -> ArrayView | None:
    """Room for the items on their way, if the device can move them in fewer accesses."""
    size, (stride,) = count * array.dtype.itemsize, array.strides
    is_dense = stride.is_constant and stride.attr == array.dtype.itemsize
    is_wider = min(size & -size, _WIDEST) > array.dtype.alignment and array.access.is_aligned
    if not (is_dense and is_wider and "copy" in context().primitives):
        return None
    registers: ArrayView = allocate("local", number(count), array.dtype, None, object())
    return registers


def _copy(direction: str, item: ArrayView, registers: ArrayView) -> None:
    size = registers.shape[0].attr * item.dtype.itemsize
    attr = ir.Copy(direction, size, min(size & -size, _WIDEST), item.dtype.alignment)
    context().out.emit("copy", ir.void, item.base, item.offset, registers.base, attr=attr)


def load_run(array: ArrayView, start: ir.Value, count: int) -> tuple[Value, ...]:
    """Items that are known to be in bounds."""
    out = context().out
    if registers := _registers(array, count):
        _copy("in", memory.row_view(out, array, start), registers)
        array, start = registers, ir.ZERO
    positions = (out.apply("add", start, index(n)) for n in range(count))
    return tuple(memory.by_value(out, memory.row(out, array, at)) for at in positions)


def store_run(array: ArrayView, start: ir.Value, items: tuple[Value, ...]) -> None:
    compilation, out = context(), context().out
    # Records may have padding, which a copy would overwrite and which may be others' fields.
    registers = None if has_gaps(array.dtype) else _registers(array, len(items))
    target, first = (registers, ir.ZERO) if registers else (array, start)
    for n, item in enumerate(memory.by_value(out, items)):
        at = out.apply("add", first, index(n))
        memory.store(compilation, memory.row_view(out, target, at), item)
    if registers:
        compilation.inputs.note_write(array, out.span)
        _copy("out", memory.row_view(out, array, start), registers)


def _check_count(count: int) -> int:
    if not 1 <= count <= MAX_COUNT:
        raise CompileError(f"a wide access moves from 1 to {MAX_COUNT} items, not {count}")
    return count


@macro()
def load_wide(array: KernelArray, start: int, count: int) -> tuple[Any, ...]:
    """The `count` items from `array[start]` on, as a tuple. `count` is a constant.

    A GPU moves up to 16 bytes at once if the first item is that well aligned. CUDA C++: `float4`.
    """
    vector, count = _vector(array), _check_count(context().constant(count, "the count"))
    return load_run(vector, _checked_start(vector, start, count), count)


@macro()
def store_wide(array: KernelArray, start: int, items: tuple[Any, ...]) -> None:
    """Write a tuple's items from `array[start]` on, as widely as `load_wide` reads."""
    vector, items = _vector(array), members.unpacked(context(), items)
    store_run(vector, _checked_start(vector, start, _check_count(len(items))), items)


def prefetch_item(array: ArrayView, position: ir.Value) -> None:
    out = context().out
    if array.access.space == "global":
        item = memory.row_view(out, array, position)
        out.emit("prefetch", ir.void, item.base, item.offset, attr=item.access)


@macro()
def prefetch(array: KernelArray, index: int) -> None:
    """Start to bring `array[index]` into the cache. An index outside the array does nothing."""
    out, vector = context().out, _vector(array)
    at = numbers.integer(out, operators.operand(context(), index), "an index")
    is_inside = out.apply("le", ir.ZERO, at), out.apply("lt", at, vector.shape[0])
    with out.when(out.apply("and", *is_inside)):
        prefetch_item(vector, at)
