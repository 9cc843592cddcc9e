"""The CPU's memory, which is NumPy's, and the record of what counts as pinned."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import get_args

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends import watching
from treadle.backends.interface import HostArray, MemoryInfo, Queue, View
from treadle.backends.memory import (
    Finalizer,
    Kind,
    Memory,
    Opaque,
    Pool,
    PoolOptions,
    address_of,
    bytes_at,
)
from treadle.backends.native import leftovers
from treadle.backends.pooling import HOST_DEFAULTS, Block, BlockPool
from treadle.compiler.interruptions import uninterrupted

ALIGNMENT = 64

# The CPU needs no pinning. It keeps track so that the same copies are asynchronous as on a GPU.
_pinned_bounds: dict[object, tuple[int, int]] = {}


class NativeMemory(Memory):
    """Queued work holds the views that it uses, so memory is free as soon as they are gone."""

    def __init__(self) -> None:
        self._pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        self._default_pools = {k: self.create_pool(k, HOST_DEFAULTS) for k in get_args(Kind)}

    def clear(self, fresh: View, queue: Queue | None) -> None:
        fill = fresh.fill  # At once, as the default queue would.
        (watching.timed(queue.device.default_queue, watching.FILL, fill) if queue else fill)(0)

    @contextmanager
    def pin(self, array: HostArray) -> Iterator[View]:
        token = object()
        _pinned_bounds[token] = byte_bounds(array)
        try:
            yield array.view()
        finally:
            del _pinned_bounds[token]
            _wait_for_all()

    def mapped(self, array: HostArray) -> View:
        return array

    def can_reach(self, view: View) -> bool:
        """The CPU and its sub-devices have the same memory."""
        return not isinstance(view, Opaque)

    def is_pinned(self, array: HostArray) -> bool:
        low, high = byte_bounds(array)
        return any(start <= low and high <= end for start, end in _pinned_bounds.copy().values())

    def view_at(self, address: int, size: int, owner: object) -> View:
        return bytes_at(address, size, owner)

    def adopt(self, address: int, size: int, free: Callable[[], object]) -> View:
        def release() -> None:
            leftovers.pending.append([Finalizer(free)])
            leftovers.collect()

        return bytes_at(address, size, Finalizer(release))

    def kind_at(self, address: int) -> None:
        return None

    def default_pool(self, kind: Kind) -> Pool:
        return self._default_pools[kind]

    def create_pool(self, kind: Kind, options: PoolOptions) -> Pool:
        reserve = _reserve if kind == "device" else _reserve_pinned
        return self.watch(BlockPool(self, reserve, options))

    def watch(self, pool: Pool) -> Pool:
        """Count a pool among those that `reclaim` trims."""
        self._pools.add(pool)
        return pool

    def reclaim(self) -> None:
        gc.collect()
        _wait_for_all()
        for pool in self._pools.copy():
            pool.trim(0)

    def memory_info(self) -> MemoryInfo:
        with uninterrupted():
            import psutil
        host = psutil.virtual_memory()
        return MemoryInfo(host.available, host.total)


def _wait_for_all() -> None:
    with uninterrupted():
        from treadle.backends.native.queue import drain_all
    drain_all("auto")


def _reserve(size: int, wants_zeros: bool) -> Block:
    """Bytes that start on a cache line. NumPy asks for huge pages when there are many."""
    try:
        padded = (np.zeros if wants_zeros else np.empty)(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(f"cannot allocate {size} bytes of host memory") from None
    return Block(-(-address_of(padded) // ALIGNMENT) * ALIGNMENT, padded, wants_zeros)


def _reserve_pinned(size: int, wants_zeros: bool) -> Block:
    return pinned(_reserve(size, wants_zeros), size)


def pinned(block: Block, size: int) -> Block:
    """A block that counts as pinned until it is dropped."""
    token = object()
    _pinned_bounds[token] = block.address, block.address + size
    return block._replace(owner=(block.owner, Finalizer(partial(_pinned_bounds.pop, token))))
