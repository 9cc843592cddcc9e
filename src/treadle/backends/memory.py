"""What a back end provides for memory. Bytes are a `View`, freed once nothing can use them."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from treadle.errors import UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.interface import BackendDevice, HostArray, MemoryInfo, Queue, View

Kind: TypeAlias = Literal["device", "pinned", "managed"]
Location: TypeAlias = tuple[str, int]
"""Where pages lie: "device", "host" or "host_numa", and which one of those."""

NO_LIMIT = 2**64 - 1


class PoolOptions(NamedTuple):
    """How a pool is made."""

    max_size: int = 0
    """0 for no limit."""
    location: Location | None = None
    release_threshold: int = NO_LIMIT


class Pool(ABC):
    """Keeps freed memory for reuse. It lives for as long as any memory that it gave."""

    handle = 0
    """The vendor's handle, where there is one."""
    peers: frozenset[BackendDevice] = frozenset()
    """The other devices that have been given the use of the memory."""
    # Statistics in bytes, under the driver's names.
    release_threshold: int
    reserved_mem_current: int
    reserved_mem_high: int
    used_mem_current: int
    used_mem_high: int

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def allocate(self, size: int, queue: Queue | None, is_zeroed: bool = False) -> View:
        """Bytes ready for the next work of `queue`. The default pools of host memory need none."""
        return queue.allocate(self, size, is_zeroed) if queue else self.take(size, None, is_zeroed)

    def take(self, size: int, queue: Queue | None, is_zeroed: bool) -> View:
        """`allocate`, for a queue that runs its work."""
        if size > sys.maxsize:
            raise MemoryError(f"cannot allocate {size} bytes, which is more than any machine has")
        try:
            return self._take(size, queue, is_zeroed)
        except MemoryError:
            self.memory.reclaim()
        return self._take(size, queue, is_zeroed)

    def set_peers(self, peers: frozenset[BackendDevice]) -> None:
        """Change `peers`, to devices that can access this one."""
        raise UnsupportedError("peer access: the device has no pools that others could use")

    @abstractmethod
    def trim(self, keep: int) -> None:
        """Give unused memory back to the system, until `keep` bytes are reserved."""

    @abstractmethod
    def reset_high_mark(self, statistic: str) -> None:
        """Lower the high mark of "used" or of "reserved" to the current value."""

    @abstractmethod
    def _take(self, size: int, queue: Queue | None, is_zeroed: bool) -> View:
        """Allocate, or raise MemoryError without waiting."""


class Memory(ABC):
    """The memory of one device."""

    def allocate(self, size: int, queue: Queue, is_zeroed: bool = False) -> View:
        """Bytes of device memory, ready for the work that `queue` is given next."""
        return self.default_pool("device").allocate(size, queue, is_zeroed)

    def allocate_pinned(self, size: int) -> HostArray:
        """Bytes of host memory that kernels can use and copies need not wait for."""
        return self.default_pool("pinned").allocate(size, None).view(np.ndarray)

    def allocate_managed(self, size: int) -> HostArray:
        """Bytes that move to whichever of the host and the device uses them."""
        return self.default_pool("managed").allocate(size, None).view(np.ndarray)

    @abstractmethod
    def clear(self, fresh: View, queue: Queue | None) -> None:
        """Zero bytes that were just allocated, before the work that `queue` is given next."""

    @abstractmethod
    def pin(self, array: HostArray) -> AbstractContextManager[View | None]:
        """Pin a host array for the length of a `with`, which gives the device's view of it.

        That is None if the device cannot pin. The end waits for the work queued so far.
        """

    @abstractmethod
    def mapped(self, array: HostArray) -> View | None:
        """The device's view of a host array, or None if kernels cannot use it in place."""

    def is_pinned(self, array: HostArray) -> bool:
        """Whether copies use a host array in a queue's order, so that one may yet write it."""
        return self.mapped(array) is not None

    def can_reach(self, view: View) -> bool:
        """Whether kernels here have been given the use of another device's memory."""
        return False

    def copy_from_peer(self, target: View, writer: Queue, source: View, reader: Queue) -> bool:
        """Queue a copy from another device behind both queues, if there is a direct way."""
        return False

    @abstractmethod
    def view_at(self, address: int, size: int, owner: object) -> View:
        """Bytes that `owner` holds. It is kept until no view and no queued work can use them."""

    def adopt(self, address: int, size: int, free: Callable[[], object]) -> View:
        """As `view_at`, but `free` is called in the end, on a thread that may use the device."""
        return self.view_at(address, size, Finalizer(free))

    @abstractmethod
    def kind_at(self, address: int) -> Kind | None:
        """What the driver has at an address for this device. None is memory unknown to it."""

    @abstractmethod
    def default_pool(self, kind: Kind) -> Pool:
        """The pool that serves the `allocate` methods."""

    @abstractmethod
    def create_pool(self, kind: Kind, options: PoolOptions) -> Pool:
        """A new pool."""

    @abstractmethod
    def reclaim(self) -> None:
        """Wait for queued work, and give all unused memory back to the system."""

    @abstractmethod
    def memory_info(self) -> MemoryInfo:
        """How much memory the device has."""


class Opaque(np.ndarray[tuple[int, ...], np.dtype[Any]]):
    """A `View` whose items the host may be unable to read, so that it prints without them."""

    __slots__ = ()
    __array_ufunc__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} at {address_of(self):#x}, strides {self.strides}>"

    __str__ = __repr__


class Finalizer:
    """Calls `action` when it is dropped, unless the interpreter is ending."""

    __slots__ = ("__weakref__", "action")

    def __init__(self, action: Callable[[], object]) -> None:
        self.action = action

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "action"):  # Ctrl-C may have stopped `__init__`.
            self.action()


class _Holder:
    __slots__ = ("__array_interface__", "owner")
    __array_interface__: dict[str, Any]
    owner: object


def copy_on_host(target: HostArray, source: HostArray) -> None:
    """`np.copyto`, which alone would let one vector overtake another that it overlaps."""
    may_overtake = target.ndim == 1 and source.strides[-1:] not in (target.strides, ())
    if may_overtake and np.may_share_memory(target, source):
        source = source.copy()
    np.copyto(target, source, casting="unsafe")


def bytes_at(address: int, size: int, owner: object) -> HostArray:
    """Bytes at an address, whose views all keep `owner`."""
    holder = _Holder()
    holder.owner = owner
    data = address or 256, False  # No bytes may lie at the null address, but NumPy refuses it.
    holder.__array_interface__ = {"data": data, "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(holder)


def address_of(view: View) -> int:
    """The address of a view's first item."""
    return view.ctypes.data
