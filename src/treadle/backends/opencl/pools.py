"""Pools of device memory. A freed block is ready at once for the queue that was using it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from treadle.backends.interface import Queue, View
from treadle.backends.memory import Opaque, PoolOptions, bytes_at
from treadle.backends.opencl import driver
from treadle.backends.pooling import Block, BlockPool, size_class

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice

_CANDIDATES = 4
"""So many idle blocks are tried before the pool grows."""


class _Freed(NamedTuple):
    """The owner of an idle block."""

    owner: object
    users: list[tuple[int, Any]]
    """The handle and the last event of each queue that had work when the block was freed."""


class DevicePool(BlockPool):
    """A queue leaves a block alone while another may be using it, so that reuse needs no wait."""

    def __init__(
        self, device: OpenCLDevice, reserve: Callable[[int, bool], Block], options: PoolOptions
    ) -> None:
        super().__init__(device.memory, reserve, options)
        self._device = device

    def _capacity(self, size: int) -> int:
        return max(size, min(size_class(size), self._device.memory.largest))

    def _reuse(self, capacity: int, queue: Queue | None) -> Block | None:
        driver.refuse_after_fork()
        own = queue and queue.handle
        for _ in range(_CANDIDATES):
            if (block := self._pop(capacity)) is None:
                break
            owner, users = cast(_Freed, block.owner)
            if all(handle == own or driver.is_done(event) for handle, event in users):
                return Block(block.address, owner)
            self._idle[capacity].insert(0, block)
        return None

    def _view(self, address: int, size: int, lease: object) -> View:
        return bytes_at(address, size, lease).view(Opaque)

    def _put_back(self, block: Block, size: int, capacity: int) -> None:
        users = [(queue.handle, queue.last) for queue in self._device.busy.copy()]
        super()._put_back(Block(block.address, _Freed(block.owner, users)), size, capacity)
