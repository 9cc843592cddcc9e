"""Whether an output shares memory with another argument in a way that would spoil the result."""

from __future__ import annotations

from collections.abc import Iterator as Generator
from itertools import combinations, starmap
from typing import Any, TypeAlias

import numpy as np

from treadle.backends.interface import View
from treadle.backends.memory import address_of
from treadle.compute.operands import Iterator, Use, view_of

Operand: TypeAlias = tuple[Any, Any, int, str, bool]
"""What a kernel takes, its `Storage._bounds` if any, how many of its items count, its name, and
whether it is an output."""

_MAX_WORK = 10_000
"""How hard NumPy tries to prove that two strided views miss each other."""


def _reached(
    operand: Any, count: int, is_written: bool | None = None
) -> Generator[tuple[View, bool]]:
    """The parts of arrays that hold the first items, and whether each holds them in order.

    `is_written` picks those that a write goes to, or else those that it takes its indices from.
    """
    uses = operand._uses if isinstance(operand, Iterator) else [Use(view_of(operand), None)]
    for view, _, first, step, is_target in uses:
        if is_written in (None, is_target):
            if first is not None and view.ndim == 1:
                yield view[first::step][:count], True
            else:
                yield view, (first, step) == (0, 1)


def _layout(view: View) -> object:
    return address_of(view), view.itemsize, view.shape[1:], view.strides if view.size > 1 else ()


def collides(sink: Any, count: int, other: Any, other_count: int, may_be_in_place: bool) -> bool:
    """In place, each item may be written where the same item of the other was read."""
    if may_be_in_place and sink is other:
        return False
    for target, is_in_order in _reached(sink, count, is_written=True):
        for view, is_also in _reached(other, other_count):
            is_same = is_in_order and is_also and _layout(target) == _layout(view)
            if not (may_be_in_place and is_same) and _overlaps(target, view):
                return True
    return False


def refuse_overlap(sink: Operand, other: Operand, may_be_in_place: bool) -> None:
    (ours, _, count, name, _), (theirs, _, other_count, other_name, is_output) = sink, other
    are_arrays = not (isinstance(ours, Iterator) or isinstance(theirs, Iterator))
    if are_arrays and not np.may_share_memory(view_of(ours), view_of(theirs)):
        return
    if collides(ours, count, theirs, other_count, may_be_in_place) or (
        is_output and _spoils_indices(theirs, other_count, ours, count)
    ):
        but = ", but is not the same items" if may_be_in_place else ""
        raise ValueError(f"{name} overlaps {other_name}{but}")


def _spoils_indices(sink: Any, count: int, scatter: Any, scatter_count: int) -> bool:
    return any(
        _overlaps(target, indices)
        for indices, _ in _reached(scatter, scatter_count, is_written=False)
        for target, _ in _reached(sink, count, is_written=True)
    )


def overlaps_itself(sink: Any, count: int) -> bool:
    """Whether two items or fields would go to the same bytes, or one to a scatter's indices."""
    if not isinstance(sink, Iterator):
        return count > 1 and repeats_items(view_of(sink))
    targets = list(_reached(sink, count, is_written=True))
    columns = [view for view, is_in_order in targets if is_in_order]
    return (
        (count > 1 and any(repeats_items(view) for view, _ in targets))
        or any(starmap(_overlaps, combinations(columns, 2)))
        or _spoils_indices(sink, count, sink, count)
    )


def repeats_items(view: View) -> bool:
    """Whether two indices may reach the same byte."""
    if view.flags.c_contiguous:
        return False
    span = view.itemsize
    for stride, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if length > 1 and stride < span:
            return True
        span += stride * (length - 1)
    return False


def _overlaps(a: View, b: View) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_MAX_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
