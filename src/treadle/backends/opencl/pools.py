"""Pools of device memory. A freed block is ready at once for the queue that was using it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from treadle.backends.interface import Queue, View
from treadle.backends.memory import Finalizer, Opaque, PoolOptions, bytes_at
from treadle.backends.opencl import driver
from treadle.backends.pooling import Block, BlockPool, size_class

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice


class DevicePool(BlockPool):
    """Any queue that had work when a block was freed may be using it. Others leave the block alone
    until that work is done, so reuse makes neither the host nor a queue wait."""

    def __init__(
        self, device: OpenCLDevice, reserve: Callable[[int, bool], Block], options: PoolOptions
    ) -> None:
        super().__init__(device.memory, reserve, options)
        self._device = device

    def _take(self, size: int, queue: Queue | None, is_zeroed: bool) -> View:
        queue = queue or self._device.default_queue
        capacity = size_class(size)
        block = self._reuse(capacity, queue) or self._grow(capacity, is_zeroed)
        self.used_mem_current += size
        lease = Finalizer(partial(self._put_back, block, size, capacity))
        view = bytes_at(block.address, size, lease).view(Opaque)
        if is_zeroed:
            self.memory.clear(view, queue)
        return view

    def _reuse(self, capacity: int, queue: Any) -> Block | None:
        if (block := self._pop(capacity)) is None:
            return None
        owner, users = block.owner
        if all(handle == queue.handle or driver.is_done(event) for handle, event in users):
            return Block(block.address, owner)
        self._idle[capacity].insert(0, block)
        return None

    def _put_back(self, block: Block, size: int, capacity: int) -> None:
        users = [(queue.handle, queue.last) for queue in self._device.busy.copy()]
        super()._put_back(Block(block.address, (block.owner, users)), size, capacity)
