"""Memory that a graph allocates. It is taken when the node is made, and held while the graph lives.

So an address is known at once, on every device, and allocation nodes may stand anywhere. After a
free node, a later allocation of the same graph can have the bytes again.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import NamedTuple, SupportsInt, cast
from weakref import WeakValueDictionary

from treadle.backends.memory import Kind, Pool, PoolOptions, address_of
from treadle.core.buffer import Buffer, as_address, as_size
from treadle.core.device import Device
from treadle.core.graph.capture import CaptureQueue
from treadle.core.graph.model import Model, Operation
from treadle.core.memory import MemoryResource
from treadle.core.pool_resource import PoolAttributes
from treadle.core.stream import StreamLike
from treadle.core.typing import GraphMemoryType, GraphNodeType
from treadle.errors import GraphError, UnsupportedError

_KINDS: dict[str, Kind] = {"device": "device", "host": "pinned", "managed": "managed"}


class Use(NamedTuple):
    device: Device
    memory_type: GraphMemoryType
    peers: tuple[Device, ...] = ()


class Block:
    def __init__(self, size: int, use: Use) -> None:
        self.view = _pool(use).allocate(size or 1, use.device._backend.default_queue)
        self.address = address_of(self.view)
        self.use = use


_blocks: WeakValueDictionary[int, Block] = WeakValueDictionary()


@functools.cache
def _pool(use: Use) -> Pool:
    pool = use.device._backend.memory.create_pool(_KINDS[use.memory_type], PoolOptions())
    if use.peers and use.memory_type is GraphMemoryType.DEVICE:
        pool.set_peers(frozenset(peer._backend for peer in use.peers))
    return pool


def allocation(
    model: Model,
    after: Collection[int],
    size: int,
    device: Device | int | None = None,
    memory_type: GraphMemoryType | str = GraphMemoryType.DEVICE,
    peer_access: Iterable[Device | int] | None = None,
) -> Operation:
    home = model.family.device if device is None else Device(device)
    if home.backend != model.family.device.backend:
        raise GraphError(f"a graph of {model.family.device!r} cannot allocate on {home!r}")
    peers = tuple(sorted({*map(Device, peer_access or ()), model.family.device} - {home}, key=int))
    if not all(peer.can_access_peer(home) for peer in peers):
        raise UnsupportedError(f"peer access: not all of {peers} can use the memory of {home!r}")
    use = Use(home, GraphMemoryType(memory_type), peers)
    size = as_size(size)
    if (block := _reusable(model, after, size, use)) is None:
        block = Block(size, use)
        _blocks[block.address] = block
        model.family.kept[id(block)] = block
    return Operation(GraphNodeType.MEM_ALLOC, subject=(block, size))


def _reusable(model: Model, after: Collection[int], size: int, use: Use) -> Block | None:
    kept = model.family.kept
    fitting = {
        model.freed[block.address]: block
        for block in map(_blocks.__getitem__, model.freed)
        if block.use == use and size <= block.view.size <= 2 * size and id(block) in kept
    }
    for earlier in model.ancestry(after) if fitting else ():
        if block := fitting.get(earlier):
            del model.freed[block.address]
            model.reuses_memory = True
            return block
    return None


def block_at(address: int) -> Block | None:
    return _blocks.get(address)


def add_free(model: Model, after: Collection[int], dptr: SupportsInt) -> int:
    if (block := block_at(address := as_address(dptr))) is None:
        raise GraphError(f"no graph has allocated memory at {address:#x}")
    if address in model.freed:
        raise GraphError(f"the graph has already freed the memory at {address:#x}")
    model.freed[address] = model.add(Operation(GraphNodeType.MEM_FREE, subject=block), after)
    return model.freed[address]


class _GraphBuffer(Buffer):
    def close(self, stream: StreamLike = None) -> None:
        if not self._is_closed:
            if stream is not None:
                self.set_deallocation_stream(stream)
            if not (ordering := self._lease.stream).is_closed and ordering._queue.is_capturing:
                cast(MemoryResource, self.memory_resource).deallocate(
                    self.handle, self.size, stream=ordering
                )
        super().close()


class GraphMemoryResource(MemoryResource):
    """Buffers that belong to the graph being captured. There is one resource for each device."""

    _device: Device

    def __new__(cls, device_id: Device | int | str) -> GraphMemoryResource:
        return cls._of(Device(device_id))

    @classmethod
    @functools.cache
    def _of(cls, device: Device) -> GraphMemoryResource:
        resource = super().__new__(cls)
        resource._device = device
        return resource

    def allocate(self, size: int, *, stream: StreamLike) -> Buffer:
        """Capture an allocation node. Closing the buffer during the capture adds a free node."""
        queue = self._capturing(stream)
        queue.add(operation := allocation(queue.capture.model, queue.frontier, size))
        view = operation.subject[0].view[:size]
        return _GraphBuffer._from_pool(view, "device", self, self._device._stream_for(stream))

    def deallocate(self, ptr: SupportsInt, size: int, *, stream: StreamLike) -> None:
        """Capture a free node."""
        queue = self._capturing(stream)
        queue._frontier = {add_free(queue.capture.model, queue.frontier, ptr)}

    def trim(self) -> None:
        """Give the memory of graphs that are gone back to the system."""
        self._pool.trim(0)

    @property
    def attributes(self) -> PoolAttributes:
        """The statistics of the device memory of all allocation nodes."""
        return PoolAttributes(lambda: self._pool)

    @property
    def device_id(self) -> int:
        """The number of the device that holds the buffers."""
        return self._device.device_id

    @property
    def is_device_accessible(self) -> bool:
        """True: kernels may use the buffers."""
        return True

    @property
    def is_host_accessible(self) -> bool:
        """Whether the host may use the buffers, as it may the CPU's."""
        return self._device._backend.shares_host_memory

    def __repr__(self) -> str:
        return f"<GraphMemoryResource on {self._device._label}>"

    @property
    def _pool(self) -> Pool:
        return _pool(Use(self._device, GraphMemoryType.DEVICE))

    def _capturing(self, stream: StreamLike) -> CaptureQueue:
        if not isinstance(queue := self._device._queue_for(stream), CaptureQueue):
            raise GraphError("GraphMemoryResource works only on a stream that is being captured")
        return queue
