"""Buffers: memory as plain bytes."""

from __future__ import annotations

import operator
import struct
import sys
from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, SupportsInt, cast

import numpy as np

from treadle.backends import running_devices
from treadle.backends.interface import View
from treadle.backends.memory import Kind, address_of
from treadle.compiler.interruptions import load, uninterrupted
from treadle.core.current import means_current, resolve_stream
from treadle.core.dlpack import DLPackExporter
from treadle.core.resource import Resource
from treadle.core.transfer import transfer
from treadle.errors import UnsupportedError

if TYPE_CHECKING:
    from treadle.core.device import Device
    from treadle.core.ipc import IPCBufferDescriptor
    from treadle.core.memory import MemoryResource
    from treadle.core.pool_resource import SharingResource
    from treadle.core.pools import DeviceMemoryResource, PinnedMemoryResource
    from treadle.core.stream import Stream, StreamLike


class Lease:
    """What a buffer shares with the views that may outlive it: where its bytes go back, and how."""

    __slots__ = ("address", "anchor", "owner", "queue", "resource", "size", "stream")

    def __init__(
        self, resource: MemoryResource | None, address: int, size: int, stream: Stream
    ) -> None:
        self.resource = resource
        self.address = address
        self.size = size
        self.end_on(stream)

    def end_on(self, stream: Stream) -> None:
        self.stream = stream
        # A closed stream lets go of these, but may still have work.
        self.queue, self.owner, self.anchor = stream._queue, stream._owner, stream._anchor

    @property
    def is_queue_kept(self) -> bool:
        """Whether the handle is sure to be valid, even at a moment that the user did not choose."""
        return self.owner is not None or not self.queue.may_vanish

    def end(self) -> None:
        assert self.resource is not None
        is_usable = self.is_queue_kept and not self.stream.is_closed
        stream = self.stream if is_usable else self.stream.device.default_stream
        self.resource.deallocate(self.address, self.size, stream=stream)


class Buffer(Resource, DLPackExporter):
    """Bytes in memory. They are freed once no queued work and no exported view uses them.

    Open buffers with the same address and size are equal.
    """

    _factory = "Device.allocate(), a memory resource or Buffer.from_handle()"
    _is_closed = True  # Until it has bytes.
    _memory: View
    _kind: Kind
    _lease: Lease
    _owner: object = None
    _descriptor: IPCBufferDescriptor | None = None
    _is_shareable = _is_mapped = False
    _pointer = b""
    """The address as a kernel takes it, while the buffer is open."""

    @classmethod
    def _over(cls, memory: View, kind: Kind, device: Device, lease: Lease) -> Self:
        buffer = cls._on(device)
        buffer._backend = device._backend
        buffer._memory = memory
        buffer._kind = kind
        buffer._lease = lease
        buffer._pointer = struct.pack("P", lease.address)
        buffer._is_closed = False
        return buffer

    @classmethod
    def _from_pool(cls, memory: View, kind: Kind, mr: MemoryResource, stream: Stream) -> Buffer:
        """A buffer over memory that frees itself."""
        lease = Lease(mr, address_of(memory), memory.size, stream)
        return cls._over(memory, kind, stream.device, lease)

    @classmethod
    def from_handle(
        cls,
        ptr: SupportsInt | None,
        size: int,
        mr: MemoryResource | None = None,
        owner: object = None,
        *,
        stream: StreamLike = None,
    ) -> Self:
        """A buffer over `size` bytes at an address, on the device that holds them.

        Either `mr` frees them, behind the work of `stream`, or `owner` is kept alive, or neither.
        """
        address, size = as_address(ptr), as_size(size)
        if mr is not None and not isinstance(mr, load("treadle.core.memory").MemoryResource):
            raise TypeError(f"mr must be a MemoryResource, not {type(mr).__name__}")
        if mr is not None and owner is not None:
            raise ValueError("a buffer is freed by its `mr` or held by its `owner`, not both")
        if size and not address:
            raise ValueError(f"{size} bytes cannot lie at the null address")
        ordering = resolve_stream(stream)
        device, kind = locate(address, ordering.device)
        lease, memory = Lease(mr, address, size, ordering), device._backend.memory
        if mr is None:
            view = memory.view_at(address, size, owner)
        else:
            view = memory.adopt(address, size, lease.end)
        buffer = cls._over(view, kind, device, lease)
        buffer._owner = owner
        return buffer

    @staticmethod
    def from_ipc_descriptor(
        mr: DeviceMemoryResource | PinnedMemoryResource,
        ipc_descriptor: IPCBufferDescriptor,
        *,
        stream: StreamLike = None,
    ) -> Buffer:
        """Another process's buffer, whose pool `mr` maps. `stream` is its deallocation stream."""
        with uninterrupted():
            from treadle.core.pool_resource import SharingResource
        if not isinstance(mr, SharingResource):
            raise TypeError(
                f"mr must be a device or pinned memory resource, not {type(mr).__name__}"
            )
        return mr._import(ipc_descriptor, stream)

    @property
    def ipc_descriptor(self) -> IPCBufferDescriptor:
        """What `from_ipc_descriptor` takes in another process, for as long as the bytes live."""
        self._check_open()
        if self._descriptor is None:
            if not self._is_shareable:
                raise RuntimeError(
                    "the buffer cannot be shared: allocate it from a pool with ipc_enabled=True"
                )
            resource = cast("SharingResource", self.memory_resource)
            self._descriptor = resource._export(self.handle, self.size)
        return self._descriptor

    @property
    def _view(self) -> View:  # type: ignore[override]
        self._check_open()
        return self._memory

    @property
    def size(self) -> int:
        """The number of bytes."""
        return self._lease.size

    @property
    def handle(self) -> int:
        """The address of the first byte."""
        self._check_open()
        return self._lease.address

    @property
    def memory_resource(self) -> MemoryResource | None:
        """The resource that the bytes go back to, if any."""
        return self._lease.resource

    @property
    def owner(self) -> object:
        """What `from_handle` was told holds the bytes, if anything."""
        return self._owner

    @property
    def device_id(self) -> int:
        """The number of the device that holds the bytes, or -1 if they are bound to none."""
        return int(self._ask("device_id", self.device.device_id if self._kind == "device" else -1))

    @property
    def is_device_accessible(self) -> bool:
        """Whether kernels may read and write at `handle`."""
        return bool(self._ask("is_device_accessible", True))

    @property
    def is_host_accessible(self) -> bool:
        """Whether the host may read and write at `handle`."""
        is_on_host = self._kind != "device" or self._backend.shares_host_memory
        return bool(self._ask("is_host_accessible", is_on_host))

    @property
    def is_managed(self) -> bool:
        """Whether the bytes move to whichever of the host and a device uses them."""
        return self._kind == "managed" or bool(self._ask("is_managed", False))

    @property
    def is_mapped(self) -> bool:
        """Whether the bytes are another process's."""
        return self._is_mapped

    def copy_to(
        self, dst: Buffer | None = None, *, stream: StreamLike, options: None = None
    ) -> Buffer:
        """Queue a copy into `dst`, or into a new buffer of the same resource, and return that."""
        self._check_open()
        if dst is None:
            home = self._home(stream)
            source = self.memory_resource or home.memory_resource
            dst = source.allocate(self.size, stream=home._stream_for(stream))
        _check_buffer(dst).copy_from(self, stream=stream, options=options)
        return dst

    def copy_from(self, src: Buffer, *, stream: StreamLike, options: None = None) -> None:
        """Queue a copy from `src`. One between two devices is done when this returns."""
        if _check_buffer(src).size != self.size:
            raise ValueError(f"cannot copy from {src!r} to {self!r}")
        if options is not None:
            raise UnsupportedError("treadle's copies take no options")
        target, to, origin = self._writable_view(), self._home(stream), src._home(stream)
        if to is origin:
            to._queue_for(stream).copy(target, src._view)
        else:
            transfer(target, to, src._view, origin, stream)

    def fill(self, value: Any, *, stream: StreamLike) -> None:
        """Queue a fill with a byte from 0 to 255, or with an object of 1, 2 or 4 bytes."""
        if self.size % len(pattern := fill_pattern(value)):
            raise ValueError(
                f"a fill pattern has 1, 2 or 4 bytes and divides the buffer's {self.size}; "
                f"this one has {len(pattern)}"
            )
        word = np.frombuffer(pattern, f"u{len(pattern)}").reshape(())
        words = self._writable_view().view(word.dtype)
        self._home(stream)._queue_for(stream).upload(words, word, wait=False)

    def set_deallocation_stream(self, stream: StreamLike) -> None:
        """Free the bytes behind the work of `stream`, in place of the one that allocated them."""
        self._check_open()
        if stream is None:
            raise TypeError("a deallocation stream is a stream, not None")
        self._lease.end_on(resolve_stream(stream))

    def close(self, stream: StreamLike = None) -> None:
        """Give the bytes up, behind the work of `stream` or else of the deallocation stream."""
        if self._is_closed:
            return
        if stream is not None:
            self.set_deallocation_stream(stream)
        self._give_up(is_stream_valid=not self._lease.stream.is_closed)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not (self._is_closed or is_finalizing()):
            self._give_up(is_stream_valid=False)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Buffer):
            return NotImplemented
        if self._is_closed or other._is_closed:  # The address may be another buffer's by now.
            return self is other
        return (self.handle, self.size) == (other.handle, other.size)

    def __hash__(self) -> int:
        return hash((self._lease.address, self.size))

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._is_shareable:
            raise self._unshared()
        return Buffer.from_ipc_descriptor, (self.memory_resource, self.ipc_descriptor)

    def __repr__(self) -> str:
        kind = "" if self._kind == "device" else f"{self._kind} "
        return f"<Buffer of {self.size} {kind}bytes on {self.device._label}>"

    def _writable_view(self) -> View:
        if not (view := self._view).flags.writeable:
            raise ValueError("the buffer is read-only")
        return view

    def _give_up(self, is_stream_valid: bool) -> None:
        self._is_closed = True
        self._owner, self._pointer = None, b""
        if is_stream_valid or self._lease.is_queue_kept:
            self._lease.queue.retain(self._memory)  # Its work may use the bare address.
        del self._memory

    def _home(self, stream: StreamLike) -> Device:
        """The device that the bytes count as belonging to, for work in `stream`."""
        if self.is_host_accessible or self.is_managed:
            return self.device._sharer_for(stream)
        user = self.device if means_current(stream) else self.device._sharer_for(stream)
        is_granted = user is self.device or user._backend.memory.can_reach(self._view)
        return user if is_granted else self.device

    def _ask(self, name: str, found: object) -> Any:
        """What the buffer's resource says, or else what was found at its address."""
        try:
            return getattr(self.memory_resource, name, found)
        except NotImplementedError:
            return found


def as_size(size: int) -> int:
    """A number of bytes, checked."""
    if (count := operator.index(size)) < 0:
        raise ValueError(f"a size is at least 0, not {size} bytes")
    return count


def as_address(ptr: SupportsInt | None) -> int:
    """An address given as an integer, as one of the driver's pointers, or as None for null."""
    if ptr is None:
        return 0
    if isinstance(ptr, float) or not hasattr(ptr, "__int__"):
        raise TypeError(f"an address is an integer, not {type(ptr).__name__}")
    if not 0 <= (address := int(ptr)) < 1 << 64:
        raise ValueError(f"{address} is not an address")
    return address


def fill_pattern(value: Any) -> bytes:
    """The word that a fill repeats: a byte from 0 to 255, or an object of 1, 2 or 4 bytes."""
    if isinstance(value, Integral) and not isinstance(value, np.generic):
        if not 0 <= int(value) <= 255:
            raise OverflowError(f"an int fills with one byte, from 0 to 255, not {value}")
        return bytes([int(value)])
    try:
        pattern = bytes(memoryview(value))
    except TypeError:
        raise TypeError(
            f"a fill takes an int, bytes or a NumPy scalar such as np.float32, not {value!r}"
        ) from None
    if len(pattern) not in (1, 2, 4):
        raise ValueError(f"a fill pattern has 1, 2 or 4 bytes, not {len(pattern)}")
    return pattern


def _check_buffer(other: object) -> Buffer:
    if not isinstance(other, Buffer):
        raise TypeError(f"expected a Buffer, not {type(other).__name__}")
    return other


def locate(address: int, likely: Device) -> tuple[Device, Kind]:
    """The device that holds an address. What no driver knows of is the CPU's."""
    from treadle.core.device import Device, device_of

    if not address:
        return likely, "device"
    for backend in (likely._backend, *running_devices()):
        if kind := backend.memory.kind_at(address):
            return device_of(backend), kind
    return likely if likely._backend.shares_host_memory else Device("native"), "device"
