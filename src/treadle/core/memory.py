"""Memory resources: where buffers come from."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, SupportsInt

from treadle.backends.memory import Kind, Pool
from treadle.core.buffer import Buffer, as_address, as_size
from treadle.core.current import resolve_stream
from treadle.core.stream import Stream, StreamLike

if TYPE_CHECKING:
    from treadle.backends.sharing import SharedPool

# What the built-in resources have given, by address. Several of them can share a pool.
_buffers: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()


class MemoryResource:
    """Allocates and frees buffers. Subclass it to use an allocator of your own.

    `allocate` returns `Buffer.from_handle(address, size, mr=self, stream=stream)`, and `deallocate`
    is then called once nothing can use those bytes. The properties are optional.
    """

    def allocate(self, size: int, *, stream: Stream) -> Buffer:
        """A buffer of `size` uninitialised bytes, ready for the next work of `stream`."""
        raise self._missing("allocate")

    def deallocate(self, ptr: SupportsInt, size: int, *, stream: Stream) -> None:
        """Free what `allocate` gave, behind the work of `stream`."""
        raise self._missing("deallocate")

    @property
    def is_device_accessible(self) -> bool:
        """Whether kernels may use the buffers."""
        raise self._missing("is_device_accessible")

    @property
    def is_host_accessible(self) -> bool:
        """Whether the host may use the buffers."""
        raise self._missing("is_host_accessible")

    @property
    def is_managed(self) -> bool:
        """Whether the buffers move to whichever of the host and a device uses them."""
        return False

    @property
    def device_id(self) -> int:
        """The number of the device that holds the buffers, or -1 if they are bound to none."""
        raise self._missing("device_id")

    def _missing(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")


class BuiltinResource(MemoryResource):
    """A resource over a back end's pools, whose memory frees itself when its buffer lets go."""

    _kind: Kind
    _buffer_class = Buffer

    def deallocate(self, ptr: SupportsInt, size: int, *, stream: StreamLike = None) -> None:
        """Close the buffer that `allocate` gave at `ptr`, behind the work of `stream`."""
        address = as_address(ptr)
        buffer = _buffers.get(address)
        if buffer is None or buffer.is_closed or (buffer.size, buffer._kind) != (size, self._kind):
            name = type(self).__name__
            raise ValueError(f"{name} has no open buffer of {size} bytes at {address:#x}")
        buffer.close(stream)

    @property
    def is_device_accessible(self) -> bool:
        """True: kernels may use the buffers."""
        return True

    @property
    def is_host_accessible(self) -> bool:
        """Whether the host may use the buffers."""
        return True

    @property
    def is_managed(self) -> bool:
        """Whether the buffers move to whichever of the host and a device uses them."""
        return self._kind == "managed"

    @property
    def device_id(self) -> int:
        """The number of the device that holds the buffers, or -1 if they are bound to none."""
        return -1

    def _allocate(self, pool: Pool | SharedPool, size: int, stream: Stream) -> Buffer:
        memory = pool.allocate(as_size(size), stream._queue)
        buffer = self._buffer_class._from_pool(memory, self._kind, self, stream)
        _buffers[buffer.handle] = buffer
        return buffer


class LegacyPinnedMemoryResource(BuiltinResource):
    """Pinned host memory that needs no stream: the host may use a buffer at once."""

    _kind = "pinned"

    def allocate(self, size: int, *, stream: StreamLike = None) -> Buffer:
        """A buffer of `size` uninitialised bytes, for the device of `stream`."""
        ordering = resolve_stream(stream)
        return self._allocate(ordering._backend.memory.default_pool("pinned"), size, ordering)
