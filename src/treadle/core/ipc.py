"""What names a pool, a buffer or an event in another process, and how they travel there."""

from __future__ import annotations

import operator
import os
import weakref
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from uuid import UUID, uuid4

from treadle.backends.interface import Marker
from treadle.backends.ledger import Entry, Hold, Ledger
from treadle.backends.memory import Kind
from treadle.backends.processes import Handle, SharedFile, own_finalizer
from treadle.backends.sharing import RECALLS, SharedPool, Ticket, overdue, recall
from treadle.backends.signals import Signal
from treadle.compiler.cache import at_fork
from treadle.core.buffer import Buffer
from treadle.core.device import Device, get_devices
from treadle.core.event import Event
from treadle.core.resource import Closable

if TYPE_CHECKING:
    from treadle.core.pool_resource import SharingResource
    from treadle.core.pools import DeviceMemoryResource, PinnedMemoryResource

    _Pool: TypeAlias = DeviceMemoryResource | PinnedMemoryResource

registry: weakref.WeakValueDictionary[UUID, _Pool] = weakref.WeakValueDictionary()
_events: weakref.WeakValueDictionary[UUID, SharedEvent] = weakref.WeakValueDictionary()
_own_markers: dict[UUID, Marker] = {}
"""The driver's events that were made here and may be in use. It cannot open its own."""


class _Origin(NamedTuple):
    """A device, whose number may differ from process to process."""

    backend: str
    uuid: str

    @staticmethod
    def of(device: Device) -> _Origin:
        return _Origin(str(device.backend), device.uuid)

    def find(self) -> Device:
        for device in get_devices(backend=self.backend):
            if device.uuid == self.uuid:
                return device
        raise RuntimeError(f"this process cannot see the {self.backend} device {self.uuid}")

    def check_backend(self, device: Device, what: str) -> None:
        if device.backend != self.backend:
            raise ValueError(f"the {what} is of the {self.backend} back end, not of {device!r}")


class IPCAllocationHandle(Closable):
    """Names a pool in another process. `multiprocessing` can send it, and plain pickle cannot."""

    def __init__(self, resource: SharingResource) -> None:
        shared = resource._shared_pool
        self._uuid, self._kind = resource.uuid, resource._kind
        self._origin = _Origin.of(resource.device)
        self._files = shared.handle, shared.ledger and shared.ledger.file

    @property
    def handle(self) -> int:
        """The pool's file descriptor, which stays open for as long as this does."""
        self._check_open()
        return self._files[0].descriptor

    @property
    def uuid(self) -> UUID | None:
        """What names the pool in every process."""
        return self._uuid

    def close(self) -> None:
        """Give the handle up. Resources that were made from it stay valid."""
        self._is_closed = True
        vars(self).pop("_files", None)

    def __int__(self) -> int:
        return self.handle

    def __getstate__(self) -> dict[str, Any]:
        self._check_open()
        return vars(self)

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("the allocation handle is closed")


class IPCBufferDescriptor:
    """Names a buffer in a process that has its pool. It is plain data, and keeps nothing alive."""

    def __init__(self, resource: SharingResource, ticket: Ticket) -> None:
        self._origin, self._pool = _Origin.of(resource.device), resource.uuid
        self._ticket = ticket

    @property
    def size(self) -> int:
        """The number of bytes in the buffer."""
        return self._ticket.size

    def _check_pool(self, resource: SharingResource) -> None:
        self._origin.check_backend(resource.device, "descriptor")
        if self._pool and resource.uuid not in (None, self._pool):
            raise ValueError("the descriptor is of another pool's buffer")


class IPCEventDescriptor:
    """Names an event in another process. `multiprocessing` can send it, and plain pickle cannot."""

    def __init__(self, device: Device, name: bytes, is_blocking: bool, file: SharedFile) -> None:
        self._uuid, self._origin = uuid4(), _Origin.of(device)
        self._name, self._is_blocking, self._file = name, is_blocking, file
        # Only a driver's event, which has a name, must be kept by its creator for the others.
        self._entry = Ledger(file).open() if name else None

    def __eq__(self, other: object) -> bool:
        return self._uuid == other._uuid if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._uuid)


class SharedEvent:
    """What the `Event`s of one descriptor have in common, within a process."""

    def __init__(
        self, device: Device, descriptor: IPCEventDescriptor, marker: Marker | None
    ) -> None:
        self.device, self.descriptor = device, descriptor
        self.signal, self.ledger = Signal(descriptor._file), Ledger(descriptor._file)
        backend, uuid = device._backend, descriptor._uuid
        if entry := descriptor._entry:
            if marker:
                _own_markers[uuid] = marker
                self._keeper: object = own_finalizer(partial(_retire, self.ledger, entry, uuid))
            else:
                hold = own_finalizer(partial(self.ledger.release, self.ledger.hold(entry)))
                self._keeper = backend.memory.view_at(0, 0, hold)  # Which outlasts queued work.
        marker = marker or _own_markers.get(uuid)
        self.marker = marker or backend.sharing.open_marker(
            descriptor._name, descriptor._is_blocking
        )
        _events[uuid] = self

    @staticmethod
    def create(device: Device, is_blocking: bool) -> SharedEvent:
        recall(RECALLS)
        marker, name = device._backend.sharing.create_marker(is_blocking)
        descriptor = IPCEventDescriptor(device, name, is_blocking, Signal().file)
        return SharedEvent(device, descriptor, marker)

    @staticmethod
    def open(descriptor: IPCEventDescriptor) -> SharedEvent:
        if not isinstance(descriptor, IPCEventDescriptor):
            raise TypeError(f"expected an IPCEventDescriptor, not {type(descriptor).__name__}")
        known = _events.get(descriptor._uuid)
        return known or SharedEvent(descriptor._origin.find(), descriptor, None)


def _retire(ledger: Ledger, entry: Entry, uuid: UUID) -> None:
    if ledger.try_close(entry):
        del _own_markers[uuid]
    else:
        overdue.append(partial(_retire, ledger, entry, uuid))


def open_pool(
    device: Device, kind: Kind, handle: IPCAllocationHandle | int
) -> tuple[SharedPool, UUID | None]:
    """The pool of a handle, and its UUID. A bare file descriptor has neither that nor a ledger."""
    sharing = device._backend.sharing
    if not isinstance(handle, IPCAllocationHandle):
        try:
            own = Handle(os.dup(operator.index(handle)))
        except (OSError, OverflowError):
            raise ValueError(f"{handle} is not an open file descriptor") from None
        return sharing.open_pool(kind, own, None), None
    handle._check_open()
    handle._origin.check_backend(device, "handle")
    if handle._kind != kind:
        raise ValueError(f"the handle is of a pool of {handle._kind} memory, not of {kind} memory")
    if kind == "device" and (home := handle._origin.find()) is not device:
        raise ValueError(f"the handle is of a pool on {home!r}, not on {device!r}")
    own, ledger = handle._files
    return sharing.open_pool(kind, own, Ledger(ledger) if ledger else None), handle.uuid


def enrol(resource: SharingResource) -> None:
    """Let `multiprocessing` send a resource. Plain pickle sends only its UUID."""
    ForkingPickler.register(type(resource), _send_resource)


def _send_resource(resource: SharingResource) -> tuple[Any, ...]:
    resource._check_picklable()
    return _receive_resource, (type(resource), resource.allocation_handle)


def _receive_resource(cls: type[SharingResource], handle: IPCAllocationHandle) -> SharingResource:
    if handle.uuid and (known := registry.get(handle.uuid)):
        return known
    mapped = cls._map(handle._origin.find(), handle)
    return mapped.register(handle.uuid) if handle.uuid else mapped


def _send_buffer(buffer: Buffer) -> tuple[Any, ...]:
    """The sender holds the buffer on its way, so that it may drop its own."""
    resource, descriptor = buffer.__reduce__()[1]
    resource._check_picklable()
    ledger = resource._shared_pool.ledger
    return _receive_buffer, (resource, descriptor, ledger and ledger.hold(descriptor._ticket.entry))


def _receive_buffer(resource: _Pool, descriptor: IPCBufferDescriptor, hold: Hold | None) -> Buffer:
    try:
        return Buffer.from_ipc_descriptor(resource, descriptor)
    finally:
        if hold and (ledger := resource._shared_pool.ledger):
            ledger.release(hold)


def _send_event(event: Event) -> tuple[Any, ...]:
    [descriptor] = event.__reduce__()[1]
    entry = descriptor._entry
    return _receive_event, (descriptor, entry and Ledger(descriptor._file).hold(entry))


def _receive_event(descriptor: IPCEventDescriptor, hold: Hold | None) -> Event:
    event = Event.from_ipc_descriptor(descriptor)
    if hold and event._shared:
        event._shared.ledger.release(hold)
    return event


ForkingPickler.register(Buffer, _send_buffer)
ForkingPickler.register(Event, _send_event)
at_fork(after_in_child=registry.clear)
at_fork(after_in_child=_events.clear)
