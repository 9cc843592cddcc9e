"""The pools of device, pinned and managed memory, and their options."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from treadle.backends.memory import Location, PoolOptions
from treadle.core.buffer import as_size
from treadle.core.device import Device
from treadle.core.managed import ManagedBuffer
from treadle.core.options import Options, as_options
from treadle.core.peers import Peer, PeerSet
from treadle.core.pool_resource import PoolResource, SharingResource
from treadle.core.typing import ManagedMemoryLocationType

if TYPE_CHECKING:
    from treadle.core.ipc import IPCAllocationHandle


class DeviceMemoryResourceOptions(Options):
    """How a pool of device memory is made."""

    ipc_enabled: bool = False
    """Whether the pool and its buffers can be shared with other processes."""
    max_size: int = 0
    """The most bytes in use at once, or 0 for no limit. A GPU's driver rounds it up."""


class PinnedMemoryResourceOptions(Options):
    """How a pool of pinned host memory is made."""

    ipc_enabled: bool = False
    """Whether the pool and its buffers can be shared with other processes."""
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


class DeviceMemoryResource(SharingResource):
    """A pool of a device's memory. Without options, the one that its arrays come from."""

    _kind = "device"

    def __init__(
        self,
        device_id: Device | int | str,
        options: DeviceMemoryResourceOptions | Mapping[str, Any] | None = None,
    ) -> None:
        given = as_options(DeviceMemoryResourceOptions, options)
        chosen = None if options is None else _pool_options(given)
        super().__init__(Device(device_id), chosen, given.ipc_enabled)

    @classmethod
    def from_allocation_handle(
        cls, device_id: Device | int | str, alloc_handle: IPCAllocationHandle | int
    ) -> Self:
        """Map another process's pool. A bare file descriptor stays the caller's to close."""
        return cls._map(Device(device_id), alloc_handle)

    @property
    def peer_accessible_by(self) -> PeerSet:
        """The other devices whose kernels may use the pool's memory. Change it, or assign to it."""
        self._check_open()
        return PeerSet(self)

    @peer_accessible_by.setter
    def peer_accessible_by(self, devices: Iterable[Peer]) -> None:
        PeerSet(self)._assign(devices)

    @property
    def is_host_accessible(self) -> bool:
        """Whether the host may use the buffers, as it may the CPU's."""
        return self._device._backend.shares_host_memory

    @property
    def device_id(self) -> int:
        """The number of the device that holds the buffers."""
        return self._device.device_id


class PinnedMemoryResource(SharingResource):
    """A pool of pinned host memory, for the current device. Without options, `pinned_array`'s."""

    _kind = "pinned"
    _location: Location | None = None

    def __init__(
        self, options: PinnedMemoryResourceOptions | Mapping[str, Any] | None = None
    ) -> None:
        given = as_options(PinnedMemoryResourceOptions, options)
        self._location = None if given.numa_id is None else _numa_node(given.numa_id)
        chosen = _pool_options(given)._replace(location=self._location)
        super().__init__(Device(), None if options is None else chosen, given.ipc_enabled)

    @classmethod
    def from_allocation_handle(cls, alloc_handle: IPCAllocationHandle | int) -> Self:
        """Map another process's pool, for the current device."""
        return cls._map(Device(), alloc_handle)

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
