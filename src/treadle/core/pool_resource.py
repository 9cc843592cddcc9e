"""What all pools do: keep freed memory, reuse it in stream order, and lend it to processes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, cast

from treadle.backends.memory import NO_LIMIT, Pool, PoolOptions
from treadle.compiler.interruptions import uninterrupted
from treadle.core.buffer import Buffer, as_size
from treadle.core.device import Device
from treadle.core.memory import BuiltinResource
from treadle.core.resource import Resource
from treadle.core.stream import Stream, StreamLike
from treadle.errors import GraphError

if TYPE_CHECKING:
    from uuid import UUID

    from treadle.backends.sharing import SharedPool
    from treadle.core.ipc import IPCAllocationHandle, IPCBufferDescriptor
    from treadle.core.pools import DeviceMemoryResource, PinnedMemoryResource


def _high_mark(statistic: str, doc: str) -> Any:
    def reset(attributes: PoolAttributes, value: int) -> None:
        if value != 0:
            raise ValueError(f"a high mark can only be set to 0, which resets it, not to {value}")
        attributes._pool.reset_high_mark(statistic)

    return property(operator.attrgetter(f"_pool.{statistic}_mem_high"), reset, doc=doc)


class PoolAttributes:
    """A pool's statistics, in bytes, as they are at each reading."""

    __slots__ = ("_find_pool",)

    def __init__(self, find_pool: Callable[[], Pool]) -> None:
        self._find_pool = find_pool

    @property
    def used_mem_current(self) -> int:
        """What is allocated now."""
        return self._pool.used_mem_current

    @property
    def reserved_mem_current(self) -> int:
        """What the pool holds now, in use or ready for reuse."""
        return self._pool.reserved_mem_current

    used_mem_high = _high_mark("used", "The most that was allocated. Set it to 0 to start again.")
    reserved_mem_high = _high_mark("reserved", "The most that was held. Set it to 0 likewise.")

    @property
    def release_threshold(self) -> int:
        """While the pool holds more than this, freed memory goes back to the system."""
        return self._pool.release_threshold

    @release_threshold.setter
    def release_threshold(self, size: int) -> None:
        self._pool.release_threshold = min(as_size(size), NO_LIMIT)

    def __repr__(self) -> str:
        return f"<{self.used_mem_current} bytes used of {self.reserved_mem_current} reserved>"

    @property
    def _pool(self) -> Pool:
        return self._find_pool()


class PoolResource(BuiltinResource, Resource):
    """Without options it borrows the pool that serves the device's arrays. With them it has one."""

    _is_ipc_enabled = _is_mapped = False
    _uuid: UUID | None = None

    def __init__(self, device: Device, options: PoolOptions | None) -> None:
        memory = device._backend.memory
        self._device = device
        self._is_owner = options is not None
        self._open_pool = (
            memory.default_pool(self._kind)
            if options is None
            else memory.create_pool(self._kind, options)
        )

    def allocate(self, size: int, *, stream: StreamLike) -> Buffer:
        """A buffer of `size` uninitialised bytes, ready for the next work of `stream`."""
        return self._allocate(self._pool, size, self._ordering(stream))

    def trim(self, min_bytes_to_keep: int = 0) -> None:
        """Give unused memory back to the system. A free counts once its stream was waited for."""
        self._recall()
        self._pool.trim(min(as_size(min_bytes_to_keep), NO_LIMIT))

    @property
    def attributes(self) -> PoolAttributes:
        """The pool's statistics."""
        self._check_open()

        def settled_pool() -> Pool:
            self._recall()
            return self._pool

        return PoolAttributes(settled_pool)

    @property
    def handle(self) -> int:
        """The driver's handle of the pool, or 0 if treadle keeps the pool itself."""
        return self._pool.handle

    @property
    def is_handle_owned(self) -> bool:
        """Whether the pool is this resource's own, so that `close()` ends it."""
        return self._is_owner

    @property
    def is_ipc_enabled(self) -> bool:
        """Whether the pool and its buffers can be shared with other processes."""
        return self._is_ipc_enabled

    @property
    def is_mapped(self) -> bool:
        """Whether the pool is another process's, so that this only receives its buffers."""
        return self._is_mapped

    @property
    def uuid(self) -> UUID | None:
        """What names a shared pool in every process."""
        return self._uuid

    def close(self) -> None:
        """End an own pool once its buffers, which stay valid, are gone. A borrowed one stays."""
        if self._is_owner and not self._is_closed:
            self._is_closed = True
            del self._open_pool

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._device._label}>"

    @property
    def _pool(self) -> Pool:
        self._check_open()
        return self._open_pool

    def _ordering(self, stream: StreamLike) -> Stream:
        device = self._device if self._kind == "device" else self._device._sharer_for(stream)
        if (ordering := device._stream_for(stream))._queue.is_capturing:
            raise GraphError(
                f"{type(self).__name__} cannot allocate during capture: allocate before it, "
                "or use GraphMemoryResource"
            )
        return ordering

    def _recall(self) -> None:
        """Take back what other processes have given up."""

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("the memory resource is closed")


class SharingResource(PoolResource):
    """A pool that `ipc_enabled` opens to other processes, or else the mapping of another's.

    What it needs for that is imported on first use, since it takes long to load.
    """

    _shared: SharedPool | None = None
    _handle: IPCAllocationHandle | None = None

    def __init__(self, device: Device, options: PoolOptions | None, is_shared: bool) -> None:
        if options and is_shared:
            with uninterrupted():
                from uuid import uuid4
            self._share(device, device._backend.sharing.create_pool(self._kind, options))
            self.register(uuid4())
        else:
            super().__init__(device, options)

    def allocate(self, size: int, *, stream: StreamLike) -> Buffer:
        """A buffer of `size` uninitialised bytes, ready for the next work of `stream`."""
        if not (shared := self._shared):
            return self._allocate(self._pool, size, self._ordering(stream))
        if shared.is_mapped:
            raise TypeError(
                "a mapped memory resource cannot allocate: the pool is another process's"
            )
        buffer = self._allocate(shared, size, self._ordering(stream))
        buffer._is_shareable = True
        return buffer

    @property
    def allocation_handle(self) -> IPCAllocationHandle:
        """What `from_allocation_handle` takes in another process. It closes with the resource."""
        with uninterrupted():
            from treadle.core.ipc import IPCAllocationHandle
        if self._handle is None or self._handle.is_closed:
            self._handle = IPCAllocationHandle(self)
        return self._handle

    def register(self, uuid: UUID) -> DeviceMemoryResource | PinnedMemoryResource:
        """Let pickled buffers of the pool `uuid` find this, or return the one that they find."""
        with uninterrupted():
            from uuid import UUID

            from treadle.core.ipc import registry
        self._check_shared()
        if not isinstance(uuid, UUID):
            raise TypeError(f"expected a UUID, not {type(uuid).__name__}")
        if self._uuid not in (None, uuid):
            raise ValueError(f"the pool's UUID is {self._uuid}, not {uuid}")
        self._uuid, self._handle = uuid, self._handle if self._uuid else None
        return registry.setdefault(uuid, cast(Any, self))

    @staticmethod
    def from_registry(uuid: UUID) -> DeviceMemoryResource | PinnedMemoryResource:
        """The open resource that was registered for a pool. The registry keeps none alive."""
        with uninterrupted():
            from treadle.core.ipc import registry
        if (resource := registry.get(uuid)) is None:
            raise RuntimeError(
                f"no memory resource is registered as {uuid}: send it by multiprocessing first, "
                "and keep it"
            )
        return resource

    def close(self) -> None:
        """End an own pool once its buffers, which stay valid, are gone. A borrowed one stays."""
        if self._shared:
            with uninterrupted():
                from treadle.core.ipc import registry
            if self._uuid and registry.get(self._uuid) is self:
                del registry[self._uuid]
            if self._handle:
                self._handle.close()
            self._shared = None
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_picklable()
        return SharingResource.from_registry, (self._uuid,)

    @classmethod
    def _map(cls, device: Device, handle: IPCAllocationHandle | int) -> Self:
        with uninterrupted():
            from treadle.core.ipc import open_pool
        resource = cls._on(device)
        shared, resource._uuid = open_pool(device, cls._kind, handle)
        resource._share(device, shared)
        return resource

    @property
    def _shared_pool(self) -> SharedPool:
        self._check_shared()
        assert self._shared
        return self._shared

    def _share(self, device: Device, shared: SharedPool) -> None:
        with uninterrupted():
            from treadle.core.ipc import enrol
        self._device, self._shared, self._open_pool = device, shared, shared.pool
        self._is_owner, self._is_ipc_enabled, self._is_mapped = True, True, shared.is_mapped
        enrol(self)

    def _export(self, address: int, size: int) -> IPCBufferDescriptor:
        with uninterrupted():
            from treadle.core.ipc import IPCBufferDescriptor
        return IPCBufferDescriptor(self, self._shared_pool.export(address, size))

    def _import(self, descriptor: IPCBufferDescriptor, stream: StreamLike) -> Buffer:
        with uninterrupted():
            from treadle.core.ipc import IPCBufferDescriptor
        if not isinstance(descriptor, IPCBufferDescriptor):
            raise TypeError(f"expected an IPCBufferDescriptor, not {type(descriptor).__name__}")
        shared = self._shared_pool
        descriptor._check_pool(self)
        ordering = self._ordering(stream)
        buffer = Buffer._from_pool(shared.import_(descriptor._ticket), self._kind, self, ordering)
        buffer._is_shareable, buffer._is_mapped = True, shared.is_mapped
        buffer._descriptor = descriptor
        return buffer

    def _recall(self) -> None:
        if self._shared:
            with uninterrupted():
                from treadle.backends.sharing import recall
            recall()

    def _check_shared(self) -> None:
        self._check_open()
        if not self._shared:
            raise RuntimeError("the pool cannot be shared: create it with ipc_enabled=True")

    def _check_picklable(self) -> None:
        if not self._is_ipc_enabled:
            raise self._unshared()
        self._check_open()
