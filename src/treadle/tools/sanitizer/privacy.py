"""Finds the arguments of which each thread keeps to its own part, as in `a[i]` or `a[y, x, k]`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from treadle.backends.geometry import Geometry
from treadle.backends.interface import View
from treadle.compiler import ir
from treadle.compute.overlap import repeats_items

_Subscript = tuple[tuple[int, int] | None, Hashable, Hashable]
"""Along one axis of an array: the `_position` that indexes it, its length, and its stride."""


def owning_axes(accesses: Iterable[ir.Value]) -> frozenset[int] | None:
    """Of all that may reach one array: no threads that differ along these axes share an item."""
    forms = {_subscripts(a.args[1]) if _is_plain(a) else None for a in accesses}
    if len(forms) != 1 or (form := forms.pop()) is None:
        return None
    return frozenset(position[0] for position, _, _ in form if position)


def is_private(array: View, axes: frozenset[int] | None, shape: Geometry) -> bool:
    """Whether, in one launch, no two threads can reach the same byte through an array."""
    if axes is None or any(shape.grid[n] * shape.block[n] > 1 for n in {0, 1, 2} - axes):
        return False
    return not repeats_items(array)


def _is_plain(access: ir.Value) -> bool:
    return access.op != "atomic" and access.args[0].op == "param"


def _subscripts(offset: ir.Value) -> tuple[_Subscript, ...] | None:
    """None unless an offset is made of checked indices, into a view that all threads see alike."""
    if offset.is_constant and not offset.attr:
        return ()
    if offset.op != "add" or offset.args[1].op != "mul":
        return None
    outer, (index, stride) = _subscripts(offset.args[0]), offset.args[1].args
    if outer is None or index.op != "index":
        return None
    length, step = _fixed(index.args[1]), _fixed(stride)
    return (*outer, (_position(index.args[0]), length, step)) if length and step else None


def _fixed(value: ir.Value) -> Hashable:
    return value.attr if value.is_constant else value if value.op == "param" else None


def _position(index: ir.Value) -> tuple[int, int] | None:
    """The axis and the constant, if an index is a thread's place in the grid plus 0 or more."""
    if index.op == "global_idx":
        return index.attr, 0
    for a, b in (index.args, index.args[::-1]) if index.op == "add" else ():
        if b.is_constant and 0 <= b.attr < ir.MAX_EXTENT and (inner := _position(a)):
            return None if inner[1] else (inner[0], b.attr)
        factors = {(factor.op, factor.attr) for factor in a.args if a.op == "mul"}
        if b.op == "thread_idx" and factors == {("block_idx", b.attr), ("block_dim", b.attr)}:
            return b.attr, 0
    return None
