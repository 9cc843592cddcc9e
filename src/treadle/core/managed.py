"""Buffers of managed memory, and the hints that move their pages before a fault has to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSet, Sequence
from typing import Any, Literal, Self, SupportsInt

import numpy as np

from treadle.backends.interface import HostArray, View
from treadle.backends.memory import Location, address_of
from treadle.backends.paging import Advice
from treadle.core.buffer import Buffer, as_address, locate
from treadle.core.device import Device
from treadle.core.locations import Host, location_of, place_at
from treadle.core.memory import BuiltinResource, MemoryResource
from treadle.core.stream import StreamLike
from treadle.errors import GraphError


class ManagedBuffer(Buffer):
    """Bytes that move to whichever of the host and a device uses them.

    Hints apply to whole pages. Advice lasts until the memory is freed.
    """

    _factory = "ManagedMemoryResource, ManagedBuffer.from_array() or from_handle()"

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
        """As `Buffer.from_handle`, for the address of managed memory."""
        address = as_address(ptr)
        if size and locate(address, Device())[1] != "managed":
            Device()._backend.require("managed-memory hints")
            raise ValueError(f"the memory at {address:#x} is not managed")
        buffer = super().from_handle(address, size, mr, owner, stream=stream)
        buffer._kind = "managed"  # An empty one has no address to tell by.
        return buffer

    @staticmethod
    def from_array(array: HostArray) -> ManagedBuffer:
        """The bytes of a `managed_array`, or of a contiguous part of one, which it keeps alive."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"expected a managed NumPy array, not {type(array).__name__}")
        if not array.flags.forc:
            raise ValueError(f"the array is not contiguous: its strides are {array.strides}")
        address = address_of(array) if array.size else None  # Or it might be no device's.
        buffer = ManagedBuffer.from_handle(address, array.nbytes, owner=array)
        buffer._view.flags.writeable = array.flags.writeable
        return buffer

    @staticmethod
    def can_prefetch(device: Device | int | str | None = None) -> bool:
        """Whether a device, by default the current one, takes prefetches and advice."""
        return Device(device)._backend.has("managed-memory hints")

    @staticmethod
    def can_discard(device: Device | int | str | None = None) -> bool:
        """Whether a device, by default the current one, also takes discards."""
        return Device(device)._backend.has("managed-memory discards")

    def prefetch(self, location: Device | Host, *, stream: StreamLike) -> None:
        """Queue a move of the pages to `location`."""
        prefetch_batch(stream, [self], [location])

    def discard(self, *, stream: StreamLike) -> None:
        """Queue the loss of the contents, which are undefined until they are written again."""
        discard_batch(stream, [self])

    def discard_prefetch(self, location: Device | Host, *, stream: StreamLike) -> None:
        """Queue a move of the pages without their contents, for bytes that will be overwritten."""
        discard_prefetch_batch(stream, [self], [location])

    @property
    def read_mostly(self) -> bool:
        """Whether each reader gets a copy of a page, which makes a write costly."""
        return self._backend.paging.is_read_mostly(self._view)

    @read_mostly.setter
    def read_mostly(self, is_on: bool) -> None:
        self._advise("read_mostly", bool(is_on))

    @property
    def preferred_location(self) -> Device | Host | None:
        """Where the pages stay while others can reach them there."""
        return self._place("preferred")

    @preferred_location.setter
    def preferred_location(self, place: Device | Host | None) -> None:
        location = None if place is None else location_of(place, self.device)
        self._advise("preferred_location", location is not None, location)

    @property
    def last_prefetch_location(self) -> Device | Host | None:
        """Where all the pages were last sent, whether or not they have arrived."""
        return self._place("last_prefetch")

    @property
    def accessed_by(self) -> MutableSet[Device | Host]:
        """Those that reach the pages wherever they lie, without a fault. The set is live."""
        self._check_open()
        return _Accessors(self)

    @accessed_by.setter
    def accessed_by(self, places: Iterable[Device | Host]) -> None:
        wanted = {_accessor(place, self.device) for place in places}
        for location in wanted.symmetric_difference(self._backend.paging.accessors(self._view)):
            self._advise("accessed_by", location in wanted, location)

    def _place(self, which: Literal["preferred", "last_prefetch"]) -> Device | Host | None:
        location = self._backend.paging.location(self._view, which)
        return location and place_at(location, self.device)

    def _advise(self, advice: Advice, is_on: bool, location: Location | None = None) -> None:
        paging, pages = self._backend.paging, self._view
        lent = pages if isinstance(self.memory_resource, BuiltinResource) else self.owner
        if isinstance(lent, np.ndarray) and pages.size:
            paging.withdraw_advice_with(_allocation_of(lent))
        paging.advise(pages, advice, is_on, location)


class _Accessors(MutableSet[Device | Host]):
    def __init__(self, buffer: ManagedBuffer) -> None:
        self._buffer = buffer

    @classmethod
    def _from_iterable(cls, places: Iterable[Any]) -> set[Any]:
        return set(places)

    def __iter__(self) -> Iterator[Device | Host]:
        buffer = self._buffer
        locations = buffer._backend.paging.accessors(buffer._view)
        return (place_at(location, buffer.device) for location in locations)

    def __contains__(self, place: object) -> bool:
        if isinstance(place, Device) and place._backend.shares_host_memory:
            place = Host()
        return any(place is each for each in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def add(self, place: Device | Host) -> None:
        self._buffer._advise("accessed_by", True, _accessor(place, self._buffer.device))

    def discard(self, place: Device | Host) -> None:
        if place in self:
            self._buffer._advise("accessed_by", False, _accessor(place, self._buffer.device))

    def __repr__(self) -> str:
        return repr(set(self))


def prefetch_batch(
    stream: StreamLike,
    buffers: Sequence[Buffer | HostArray],
    locations: Device | Host | Sequence[Device | Host],
) -> None:
    """Queue a move of managed buffers or arrays, to one location or each to its own."""
    _queue_hints(stream, buffers, _one_each(locations, buffers), discards=False)


def discard_batch(stream: StreamLike, buffers: Sequence[Buffer | HostArray]) -> None:
    """Queue the loss of the contents of managed buffers or arrays."""
    _queue_hints(stream, buffers, (), discards=True)


def discard_prefetch_batch(
    stream: StreamLike,
    buffers: Sequence[Buffer | HostArray],
    locations: Device | Host | Sequence[Device | Host],
) -> None:
    """As `prefetch_batch`, but the contents are lost, and so need not be moved."""
    _queue_hints(stream, buffers, _one_each(locations, buffers), discards=True)


def _queue_hints(
    stream: StreamLike,
    buffers: Sequence[Buffer | HostArray],
    places: Sequence[Device | Host],
    discards: bool,
) -> None:
    """Nothing is queued until everything has been checked."""
    if not (managed := list(map(_as_managed, _batch(buffers)))):
        return
    device = managed[0]._home(stream)
    paging, queue = device._backend.paging, device._queue_for(stream)
    if queue.is_capturing:
        raise GraphError("a graph cannot prefetch or discard memory: do it before the launch")
    views = [buffer._view for buffer in managed]
    locations = [location_of(place, device) for place in places]
    if discards:
        device._backend.require("managed-memory discards")
        if not all(view.flags.writeable for view in views):
            raise ValueError("memory that is read-only cannot be discarded")
        paging.discard(queue, views)
    for view, location in zip(views, locations, strict=False):
        paging.prefetch(queue, view, location)


def _batch(buffers: Sequence[Buffer | HostArray]) -> Sequence[Buffer | HostArray]:
    if not isinstance(buffers, Sequence):
        raise TypeError(f"expected a list of buffers or arrays, not {type(buffers).__name__}")
    return buffers


def _one_each(
    places: Device | Host | Sequence[Device | Host], buffers: Sequence[Buffer | HostArray]
) -> Sequence[Device | Host]:
    count = len(_batch(buffers))
    if isinstance(places, str) or not isinstance(places, Sequence):
        return [places] * count
    if len(places) != count:
        raise ValueError(f"there are {len(places)} locations for {count} buffers")
    return places


def _as_managed(memory: Buffer | HostArray) -> Buffer:
    if not isinstance(memory, Buffer):
        return ManagedBuffer.from_array(memory)
    memory._backend.require("managed-memory hints")
    if not memory.is_managed:
        raise ValueError(f"{memory!r} is not managed memory")
    return memory


def _accessor(place: Device | Host, home: Device) -> Location:
    if (location := location_of(place, home))[0] not in ("device", "host"):
        raise ValueError(f"accessed_by holds devices and Host(), not a NUMA node such as {place!r}")
    return location


def _allocation_of(view: View) -> View:
    """The array that all of a view's kin keep alive."""
    while isinstance(view.base, np.ndarray):
        view = view.base
    return view
