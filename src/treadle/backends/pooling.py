"""A pool for memory that no driver pools: freed blocks wait in lists, by size."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from treadle.backends.memory import Finalizer, Memory, Pool, PoolOptions

if TYPE_CHECKING:
    from treadle.backends.interface import Queue, View

HOST_DEFAULTS = PoolOptions(release_threshold=256 << 20)
"""For the pools of host memory that nobody asked for, and so nobody will trim."""


class Block(NamedTuple):
    """Memory from the system, which has it back when `owner` is dropped."""

    address: int
    owner: object
    is_zeroed: bool = False


def size_class(size: int) -> int:
    """`size` rounded up to a cache line, or by less than an eighth."""
    step = max(64, 1 << size.bit_length() >> 4)
    return -(-size // step) * step or step


class BlockPool(Pool):
    """A block is reused only once the work that could use it is done, so it suits any queue.

    `reserve(size, wants_zeros)` gives a new block, zeroed only if that is cheaper than clearing it.
    Every step is one atomic operation, so there is no lock that a fork could inherit or a
    finalizer could deadlock on.
    """

    def __init__(
        self, memory: Memory, reserve: Callable[[int, bool], Block], options: PoolOptions
    ) -> None:
        super().__init__(memory)
        self._reserve = reserve
        self._max_size = options.max_size
        self._idle: dict[int, list[Block]] = {}
        self.release_threshold = options.release_threshold
        self.reserved_mem_current = self.reserved_mem_high = 0
        self.used_mem_current = self.used_mem_high = 0

    def trim(self, keep: int) -> None:
        for capacity in sorted(self._idle, reverse=True):
            while self.reserved_mem_current - capacity >= keep and self._pop(capacity):
                self.reserved_mem_current -= capacity

    def reset_high_mark(self, statistic: str) -> None:
        setattr(self, f"{statistic}_mem_high", getattr(self, f"{statistic}_mem_current"))

    def _take(self, size: int, queue: Queue | None, is_zeroed: bool) -> View:
        if self._max_size and self.used_mem_current + size > self._max_size:
            raise MemoryError(
                f"cannot allocate {size} bytes: the pool's max_size is {self._max_size}, "
                f"and {self.used_mem_current} are in use"
            )
        capacity = self._capacity(size)
        block = self._reuse(capacity, queue) or self._grow(capacity, is_zeroed)
        self.used_mem_current += size
        if self.used_mem_current > self.used_mem_high:
            self.used_mem_high = self.used_mem_current
        lease = Finalizer(partial(self._put_back, block, size, capacity))
        view = self._view(block.address, size, lease)
        if is_zeroed and not block.is_zeroed:
            self.memory.clear(view, queue)
        return view

    _capacity = staticmethod(size_class)

    def _reuse(self, capacity: int, queue: Queue | None) -> Block | None:
        """An idle block that a queue may use."""
        return self._pop(capacity)

    def _view(self, address: int, size: int, lease: object) -> View:
        """The block comes back when this drops the lease."""
        return self.memory.view_at(address, size, lease)

    def _pop(self, capacity: int) -> Block | None:
        try:
            return self._idle[capacity].pop()
        except LookupError:
            return None

    def _grow(self, capacity: int, wants_zeros: bool) -> Block:
        limit = min(self.release_threshold, self._max_size or self.release_threshold)
        if self.reserved_mem_current + capacity > limit:
            self.trim(0)  # The idle blocks are of sizes that are no longer asked for.
        block = self._reserve(capacity, wants_zeros)
        self.reserved_mem_current += capacity
        self.reserved_mem_high = max(self.reserved_mem_high, self.reserved_mem_current)
        return block

    def _put_back(self, block: Block, size: int, capacity: int) -> None:
        self.used_mem_current -= size
        if self.reserved_mem_current > self.release_threshold:
            self.reserved_mem_current -= capacity
        else:
            self._idle.setdefault(capacity, []).append(
                block._replace(is_zeroed=False) if block.is_zeroed else block
            )
