"""The resources that are pools: freed memory is kept, and reused in stream order."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping
from typing import Any

from treadle.backends.memory import NO_LIMIT, Location, Pool, PoolOptions
from treadle.core.buffer import Buffer, as_size
from treadle.core.device import Device
from treadle.core.managed import ManagedBuffer
from treadle.core.memory import BuiltinResource
from treadle.core.options import Options, as_options
from treadle.core.resource import Resource
from treadle.core.stream import StreamLike
from treadle.core.typing import ManagedMemoryLocationType
from treadle.errors import GraphError, UnsupportedError


class DeviceMemoryResourceOptions(Options):
    """How a pool of device memory is made."""

    ipc_enabled: bool = False
    """Sharing with other processes, which is not supported."""
    max_size: int = 0
    """The most bytes in use at once, or 0 for no limit. A GPU's driver rounds it up."""


class PinnedMemoryResourceOptions(Options):
    """How a pool of pinned host memory is made."""

    ipc_enabled: bool = False
    """Sharing with other processes, which is not supported."""
    max_size: int = 0
    """The most bytes in use at once, or 0 for no limit."""
    numa_id: int | None = None
    """The host's NUMA node for the memory, or None to leave that to the system."""


class ManagedMemoryResourceOptions(Options):
    """How a pool of managed memory is made."""

    preferred_location: int | None = None
    """The number of a device or of a NUMA node. Without a type, a device's, or -1 for the host."""
    preferred_location_type: ManagedMemoryLocationType | str | None = None
    """What kind of place the pages should lie in."""


def _high_mark(statistic: str, doc: str) -> Any:
    def reset(attributes: PoolAttributes, value: int) -> None:
        if value != 0:
            raise ValueError(f"a high mark can only be set to 0, which resets it, not to {value}")
        attributes._pool.reset_high_mark(statistic)

    return property(operator.attrgetter(f"_pool.{statistic}_mem_high"), reset, doc=doc)


class PoolAttributes:
    """A pool's statistics, in bytes, as they are at each reading."""

    __slots__ = ("_resource",)

    def __init__(self, resource: PoolResource) -> None:
        self._resource = resource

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
        return self._resource._pool


class PoolResource(BuiltinResource, Resource):
    """Without options it borrows the pool that serves the device's arrays. With them it has one."""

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
        device = self._device if self._kind == "device" else self._device._sharer_for(stream)
        if (ordering := device._stream_for(stream))._queue.is_capturing:
            raise GraphError(
                f"{type(self).__name__} cannot allocate during capture: allocate before it, "
                "or use GraphMemoryResource"
            )
        return self._allocate(self._pool, size, ordering)

    def trim(self, min_bytes_to_keep: int = 0) -> None:
        """Give unused memory back to the system. A free counts once its stream was waited for."""
        self._pool.trim(min(as_size(min_bytes_to_keep), NO_LIMIT))

    @property
    def attributes(self) -> PoolAttributes:
        """The pool's statistics."""
        self._check_open()
        return PoolAttributes(self)

    @property
    def handle(self) -> int:
        """The driver's handle of the pool, or 0 if treadle keeps the pool itself."""
        return self._pool.handle

    @property
    def is_handle_owned(self) -> bool:
        """Whether the pool is this resource's own, so that `close()` ends it."""
        return self._is_owner

    def close(self) -> None:
        """End an own pool once its buffers, which stay valid, are gone. A borrowed one stays."""
        if self._is_owner and not self._is_closed:
            self._is_closed = True
            del self._open_pool

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._device.filter_string}>"

    @property
    def _pool(self) -> Pool:
        self._check_open()
        return self._open_pool

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("the memory resource is closed")


class DeviceMemoryResource(PoolResource):
    """A pool of a device's memory. Without options, the one that its arrays come from."""

    _kind = "device"

    def __init__(
        self,
        device_id: Device | int | str,
        options: DeviceMemoryResourceOptions | Mapping[str, Any] | None = None,
    ) -> None:
        chosen = _pool_options(as_options(DeviceMemoryResourceOptions, options))
        super().__init__(Device(device_id), None if options is None else chosen)

    @property
    def is_host_accessible(self) -> bool:
        """Whether the host may use the buffers, as it may the CPU's."""
        return self._device._backend.shares_host_memory

    @property
    def device_id(self) -> int:
        """The number of the device that holds the buffers."""
        return self._device.device_id


class PinnedMemoryResource(PoolResource):
    """A pool of pinned host memory, for the current device. Without options, `pinned_array`'s."""

    _kind = "pinned"

    def __init__(
        self, options: PinnedMemoryResourceOptions | Mapping[str, Any] | None = None
    ) -> None:
        given = as_options(PinnedMemoryResourceOptions, options)
        self._location = None if given.numa_id is None else _numa_node(given.numa_id)
        chosen = _pool_options(given)._replace(location=self._location)
        super().__init__(Device(), None if options is None else chosen)

    @property
    def numa_id(self) -> int:
        """The NUMA node that was asked for, or -1."""
        return self._location[1] if self._location else -1


class ManagedMemoryResource(PoolResource):
    """A pool of managed memory, for the current device. Without options, `managed_array`'s."""

    _kind = "managed"
    _buffer_class = ManagedBuffer

    def __init__(
        self, options: ManagedMemoryResourceOptions | Mapping[str, Any] | None = None
    ) -> None:
        given = as_options(ManagedMemoryResourceOptions, options)
        self._location = _preferred_location(
            given.preferred_location, given.preferred_location_type
        )
        chosen = PoolOptions(location=self._location)
        super().__init__(Device(), None if options is None else chosen)

    @property
    def preferred_location(self) -> tuple[ManagedMemoryLocationType, int | None] | None:
        """The kind of place where the pages should lie and its number, or None for anywhere."""
        if self._location is None:
            return None
        kind, number = self._location
        return ManagedMemoryLocationType(kind), None if kind == "host" else number

    @property
    def device_id(self) -> int:
        """The number of the preferred device, or -1."""
        return self._location[1] if self._location and self._location[0] == "device" else -1


def _pool_options(given: DeviceMemoryResourceOptions | PinnedMemoryResourceOptions) -> PoolOptions:
    if given.ipc_enabled:
        raise UnsupportedError("ipc_enabled=True: treadle cannot share memory between processes")
    size = as_size(given.max_size)
    return PoolOptions(size if size <= sys.maxsize else 0)


def _numa_node(number: int) -> Location:
    if operator.index(number) < 0:
        raise ValueError(f"NUMA nodes are numbered from 0, not {number}")
    return "host_numa", number


def _preferred_location(
    number: int | None, kind: ManagedMemoryLocationType | str | None
) -> Location | None:
    if kind is None:
        if number is None:
            return None
        kind, number = ("host", None) if number == -1 else ("device", number)
    match ManagedMemoryLocationType(kind):
        case "host":
            if number is not None:
                raise ValueError(f"the host has no number, but preferred_location is {number}")
            return "host", 0
        case "host_numa":
            return _numa_node(number or 0)
    if number not in (known := [device.device_id for device in Device.get_all_devices()]):
        raise ValueError(f"preferred_location must be one of the devices {known}, not {number}")
    return "device", number
