"""The layouts of a copy's two sides, reduced to the fewest loops. Nothing here reads an item."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treadle.backends.interface import HostArray, Queue, View
from treadle.backends.memory import Opaque, address_of
from treadle.compiler.types import has_gaps


class Loop(NamedTuple):
    """One axis of a copy. The steps are in bytes, and the target's is positive."""

    length: int
    target_step: int
    source_step: int


class Walk(NamedTuple):
    """Visits every item of a target, with its source, from two addresses."""

    target: int
    source: int
    loops: tuple[Loop, ...]
    """The innermost first."""


def walk(target: View, source: View, *inner: Loop) -> Walk:
    """The walk over two views of one shape, in the order of the target's memory."""
    to, origin, axes = address_of(target), address_of(source), []
    for length, step, source_step in zip(target.shape, target.strides, source.strides, strict=True):
        if step <= 0:  # Start at the far end, which is all that a target of step 0 keeps.
            to += (length - 1) * step
            origin += (length - 1) * source_step
            step, source_step = -step, -source_step
        if length > 1 and step:
            axes.append(Loop(length, step, source_step))
    loops = list(inner)
    for loop in sorted(axes, key=lambda loop: loop.target_step):
        if loops and _continues(loop, loops[-1]):
            loops[-1] = loops[-1]._replace(length=loops[-1].length * loop.length)
        else:
            loops.append(loop)
    return Walk(to, origin, tuple(loops))


def walk_bytes(target: View, source: View) -> Walk:
    """The walk over the bytes of two views of one dtype. Its first loop is over adjacent ones."""
    return walk(target, source, Loop(target.itemsize, 1, 1))


def _continues(outer: Loop, inner: Loop) -> bool:
    return outer[1:] == (inner.length * inner.target_step, inner.length * inner.source_step)


def broadcast(view: View, shape: tuple[int, ...]) -> View:
    """`view` in a shape that it can be assigned to."""
    if view.shape == shape:
        return view
    trimmed = view[(0,) * (view.ndim - len(shape)) + (...,)]
    return np.broadcast_to(trimmed, shape, subok=True)


def distinct(view: View) -> View:
    """`view` without the repeats that broadcasting makes."""
    return view[(*(slice(None if step else 1) for step in view.strides), ...)]


def packed_like(model: View, dtype: np.dtype[Any], allocate: Callable[[int], View]) -> View:
    """Adjacent new items, with the shape of `model` and the order and direction of its axes."""
    strides, size, offset = [0] * model.ndim, dtype.itemsize, 0
    for axis in sorted(range(model.ndim), key=lambda axis: abs(model.strides[axis])):
        strides[axis] = size
        if model.strides[axis] < 0:
            strides[axis] = -size
            offset += size * (model.shape[axis] - 1)
        size *= model.shape[axis]
    memory = allocate(size)
    return type(memory)(model.shape, dtype, memory, offset, strides)


def packed_on_host(model: View, dtype: np.dtype[Any]) -> HostArray:
    return packed_like(model, dtype, partial(np.empty, dtype=np.uint8))


def packed_on_device(queue: Queue, model: View) -> View:
    return packed_like(model, model.dtype, partial(queue.device.memory.allocate, queue=queue))


def placed_like(array: HostArray, memory: View, low: int) -> View:
    """A device's view of a host array, given that of its bytes from the address `low`."""
    view = Opaque(array.shape, array.dtype, memory, address_of(array) - low, array.strides)
    view.flags.writeable = array.flags.writeable
    return view


def gapless_pairs(target: View, source: View) -> Iterator[tuple[View, View]]:
    """The parts of a copy that leaves the gaps in the target's records alone."""
    if has_gaps(target.dtype):
        for pair in field_pairs(target, broadcast(source, target.shape)):
            yield from gapless_pairs(*pair)
    else:
        yield target, source


def field_pairs(target: View, source: View) -> list[tuple[View, View]]:
    """What NumPy assigns to what, for two views of one shape of which one or both hold records."""
    targets = [target[name] for name in target.dtype.names or ()] or [target]
    sources = [source[name] for name in source.dtype.names or ()] or [source] * len(targets)
    outer = (slice(None),) * target.ndim
    return [
        (to, broadcast(origin[(*outer, *[None] * (to.ndim - origin.ndim), ...)], to.shape))
        for to, origin in zip(targets, sources, strict=True)
    ]


def overlapping(bounds: dict[int, tuple[int, int]]) -> Iterator[tuple[int, int, list[int]]]:
    """Ranges that do not overlap, each with the keys of those that it is made of."""
    start, end, group = 0, 0, list[int]()
    for (low, high), n in sorted((pair, n) for n, pair in bounds.items()):
        if group and low >= end:
            yield start, end, group
            group = []
        start, end = (start, max(end, high)) if group else (low, high)
        group.append(n)
    if group:
        yield start, end, group
