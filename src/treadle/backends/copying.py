"""Any copy within a device that the host cannot read: one kernel, and what leads up to it."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeAlias, cast

import numpy as np

from treadle.backends import watching
from treadle.backends.code import Configured, Executable
from treadle.backends.geometry import Geometry
from treadle.backends.interface import BackendDevice, Queue, View
from treadle.backends.strides import (
    Loop,
    Walk,
    broadcast,
    distinct,
    field_pairs,
    packed_on_device,
    walk,
    walk_bytes,
)
from treadle.compiler.cache import Cache, compile_lock
from treadle.compiler.frontend import Request, translate
from treadle.compiler.frontend.functions import Options
from treadle.compiler.passes import specialize
from treadle.compiler.types import ArrayType
from treadle.lang.indices import grid, gridsize

Shortcut: TypeAlias = Callable[[Any, Walk], bool]
"""Queues a walk over bytes as a call to the driver, or says that the driver has none for it."""

_THREADS = 256
_MAX_BLOCKS = 1 << 14

_kernels: Cache[tuple[Any, ...], Executable] = Cache("copy kernels", 128)


def copy(queue: Queue, target: View, source: View, shortcut: Shortcut) -> None:
    """Do what `Queue.copy` promises."""
    if not target.size:
        return
    source = broadcast(source, target.shape)
    is_plain = target.dtype == source.dtype
    if np.may_share_memory(target, source) or not (is_plain or source.flags.aligned):
        items = distinct(source)
        staged = packed_on_device(queue, items)
        _move(queue, walk_bytes(staged, items), shortcut)
        source = broadcast(staged, target.shape)
    if is_plain:
        _move(queue, walk_bytes(target, source), shortcut)
    elif target.dtype.names or source.dtype.names:
        for pair in field_pairs(target, source):
            copy(queue, *pair, shortcut)
    elif not target.flags.aligned:
        staged = packed_on_device(queue, target)
        copy(queue, staged, source, shortcut)
        copy(queue, target, staged, shortcut)
    else:
        if source.dtype.kind == "c" and target.dtype.kind not in "bc":
            source = source.real
        _launch(queue, walk(target, source), target.dtype, source.dtype)


def _move(queue: Queue, plan: Walk, shortcut: Shortcut) -> None:
    """Copy bytes, in the widest words that are aligned throughout."""
    if shortcut(queue, plan):
        return
    run, *outer = plan.loops
    steps = (step for loop in outer for step in loop[1:])
    size = math.gcd(8, plan.target, plan.source, run.length, *steps)
    inner = [Loop(run.length // size, size, size)] if run.length > size else []
    word = np.dtype(f"u{size}")
    _launch(queue, plan._replace(loops=(*inner, *outer)), word, word)


def _copy_items(target: Any, source: Any, count: int, start: int, loops: Any, convert: Any) -> None:
    for item in range(grid(1), count, gridsize(1)):
        rest, to, origin = item, 0, start
        for length, target_step, source_step in loops[:-1]:
            rest, position = divmod(rest, length)
            to += position * target_step
            origin += position * source_step
        target[to + rest * loops[-1][1]] = convert(source[origin + rest * loops[-1][2]])


def _unchanged(value: Any) -> Any:
    return value


def _is_nonzero(value: Any) -> Any:
    return value != 0


def _launch(queue: Queue, plan: Walk, to: np.dtype[Any], origin: np.dtype[Any]) -> None:
    """Each side is a 1-D array from its lowest address, with an index at every aligned one."""
    loops = plan.loops or (Loop(1, 0, 0),)
    back = sum((1 - loop.length) * loop.source_step for loop in loops if loop.source_step < 0)
    count = math.prod(loop.length for loop in loops)
    arguments: list[Any] = [_describe(plan.target, to), _describe(plan.source - back, origin)]
    arguments += count, back // origin.alignment
    for length, target_step, source_step in loops:
        arguments += length, target_step // to.alignment, source_step // origin.alignment
    kernel = _kernel(queue.device, to, origin, len(loops))
    blocks = min(-(-count // _THREADS), _MAX_BLOCKS)
    shape = Geometry((blocks, 1, 1), (_THREADS, 1, 1), 0)
    configured = Configured(kernel, kernel.configure(shape), shape, lambda: _copy_items)
    queue.submitter(configured, wait=False)(tuple(arguments))


def _describe(address: int, dtype: np.dtype[Any]) -> bytes:
    return struct.pack("P2q", address, 1 << 56, dtype.alignment)


def _kernel(
    device: BackendDevice, to: np.dtype[Any], origin: np.dtype[Any], rank: int
) -> Executable:
    key = device, to, origin, rank
    if (kernel := _kernels.get(key)) is None:
        convert = _is_nonzero if to.kind == "b" else _unchanged
        examples = np.empty(0, to), np.empty(0, origin), 0, 0, ((0, 0, 0),) * rank, convert
        request = Request(
            cast(FunctionType, _copy_items),
            Options(boundscheck=False),
            examples,
            device.primitives,
            array_type_of=lambda x: ArrayType(x.dtype, 1) if isinstance(x, np.ndarray) else None,
            is_changing=lambda path, value: False,
        )
        with compile_lock, watching.compiling("copy", __file__):
            program = specialize(translate(request).program, (_THREADS, 1, 1), is_small=True)
            kernel = device.compile(program)
        _kernels.put(key, kernel)
    return kernel
