"""Spares the log most reads and atomics in shared memory.

One that cannot race is a fault only if it is outside its array, or finds what nothing has written.
So each block first fills such arrays with one byte, and an access that finds any other is sound.
"""

from __future__ import annotations

from collections.abc import Sequence

from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.types import int64, uint8

_POISON = 0xA5


def filling(arrays: Sequence[ir.Allocation]) -> ir.Body:
    """What a block must do first. The checker hears nothing of it."""
    if not arrays:
        return []
    out = Builder([])
    rank, threads = thread_rank(out), ir.ONE
    for axis in range(3):
        threads = out.apply("mul", threads, out.emit("block_dim", int64, attr=axis))
    for array in arrays:
        start, size = out.emit("allocate", ir.address, attr=array), _size(out, array)
        out.body.append(loop := ir.Loop([rank]))
        (offset,), loop.step = loop.params, threads
        with out.inside(loop.bodies[0]):
            with out.when(out.apply("le", size, offset)):
                out.body.append(ir.Leave(loop))
            byte = ir.constant(uint8, _POISON)
            out.emit("store", ir.void, start, offset, byte, attr=ir.Access("shared"))
            out.body.append(ir.Repeat(loop, [out.apply("add", offset, threads)]))
    out.emit("barrier", ir.void)
    return out.body


def may_be_faulty(
    out: Builder, offset: ir.Value, found: ir.Value, arrays: Sequence[ir.Allocation]
) -> ir.Value:
    """Of an access that found some bits at an offset, in one of the arrays that were filled."""
    size = found.type.itemsize
    is_poison = out.apply("eq", found, ir.constant(found.type, int.from_bytes([_POISON] * size)))
    is_outside = out.apply("lt", offset, ir.ZERO)
    for array in arrays:
        last = out.apply("sub", _size(out, array), ir.constant(int64, size))
        is_outside = out.apply("or", is_outside, out.apply("lt", last, offset))
    return out.apply("or", is_poison, is_outside)


def thread_rank(out: Builder) -> ir.Value:
    rank = ir.ZERO
    for axis in (2, 1, 0):
        rank = out.apply("mul", rank, out.emit("block_dim", int64, attr=axis))
        rank = out.apply("add", rank, out.emit("thread_idx", int64, attr=axis))
    return rank


def _size(out: Builder, array: ir.Allocation) -> ir.Value:
    if array.size is None:
        return out.emit("dynamic_shared_bytes", int64)
    return ir.constant(int64, array.size)
