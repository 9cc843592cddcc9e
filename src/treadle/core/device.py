"""Devices, and which one a thread starts with."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.backends import SCORES, Kind, each_device
from treadle.backends.interface import BackendDevice, Queue
from treadle.compiler.interruptions import load, uninterrupted
from treadle.core import selection
from treadle.core.context import Context
from treadle.core.current import current, means_current, resolve_stream
from treadle.core.event import Event, EventOptions
from treadle.core.facts import DeviceFacts
from treadle.core.options import as_options
from treadle.core.stream import ForeignStream, Stream, StreamLike, StreamOptions
from treadle.core.typing import BackendType, DeviceType, ObjectCodeFormatType, SyncMode

if TYPE_CHECKING:
    from treadle.core import system
    from treadle.core.buffer import Buffer
    from treadle.core.graph.builder import GraphBuilder
    from treadle.core.memory import MemoryResource
    from treadle.core.partitions import Origin
    from treadle.core.properties import DeviceProperties

_devices: dict[BackendDevice, Device] = {}


class ComputeCapability(NamedTuple):
    """The generation of NVIDIA GPU whose features a device has."""

    major: int
    minor: int


class Device(DeviceFacts):
    """Something that runs kernels. There is one object for each.

    `Device()` is the thread's current device, `Device(n)` counts all devices from the best, and a
    string is a filter such as "cpu" or "opencl:gpu:0". Inside `with device:` it is current.
    The properties can also be read in numba.cuda's capitals, as in `device.WARP_SIZE`.
    """

    __slots__ = ("_backend", "_default_stream", "_default_pool", "_memory_resource", "_origin")
    _backend: BackendDevice
    _default_stream: Stream
    _default_pool: MemoryResource | None
    _memory_resource: MemoryResource | None
    """None while it is the default pool, to which arrays have a shorter way."""
    _origin: Origin | None
    """None but for a sub-device."""

    def __new__(cls, device_id: Device | int | str | None = None) -> Device:
        if device_id is None:
            return current.stream.device
        if isinstance(device_id, Device):
            return device_id
        if isinstance(device_id, str | Integral):
            return device_of(selection.select(str(device_id)))
        raise TypeError(f"name a device by a number or a string such as 'cpu', not {device_id!r}")

    @classmethod
    def get_all_devices(cls) -> tuple[Device, ...]:
        """The devices of the current device's back end."""
        return get_devices(backend=cls().backend)

    @property
    def device_id(self) -> int:
        """The position among all devices, so that `Device(device_id)` is this one, or its root."""
        return selection.position(self._root._backend)

    @property
    def id(self) -> int:
        """The position among the devices of its back end, as `select_device` takes it."""
        return selection.position(self._root._backend, self.backend)

    @property
    def name(self) -> str:
        """The name of the hardware."""
        return self._backend.hardware.name

    @property
    def uuid(self) -> str:
        """What names the device in every process, in the usual five groups of hex digits."""
        with uninterrupted():
            from uuid import UUID
        return str(UUID(bytes=self._backend.uuid))

    @property
    def pci_bus_id(self) -> str:
        """The address on the PCI bus, as domain:bus:device.function. The CPU's is empty."""
        return self._backend.pci_bus_id

    @property
    def backend(self) -> BackendType:
        """The back end that drives the device."""
        return BackendType(self._backend.backend)

    @property
    def device_type(self) -> DeviceType:
        """The kind of hardware."""
        return DeviceType(self._backend.device_type)

    @property
    def filter_string(self) -> str:
        """The string that selects this device. For a sub-device it is a ValueError."""
        return self.get_filter_string()

    @property
    def default_selector_score(self) -> int:
        """How good the device is taken to be. Of several that match, the highest is chosen."""
        return SCORES[Kind(self._backend.backend, self._backend.device_type)]

    @property
    def parent_device(self) -> Device | None:
        """The device that this one was split from, if it is a sub-device."""
        return self._origin.parent if self._origin else None

    @property
    def compute_capability(self) -> ComputeCapability:
        """The generation of NVIDIA GPU whose features the device has."""
        return ComputeCapability(*self._backend.hardware.compute_capability)

    @property
    def arch(self) -> str:
        """The compute capability as digits, such as "90"."""
        return "{}{}".format(*self.compute_capability)

    @property
    def properties(self) -> DeviceProperties:
        """The device's sizes, limits and features."""
        view: DeviceProperties = load("treadle.core.properties").DeviceProperties(self._backend)
        return view

    @property
    def context(self) -> Context:
        """The device's one context."""
        return Context(self)

    @property
    def memory_resource(self) -> MemoryResource:
        """Where `allocate` gets its memory: the device's default pool, until another is set."""
        if self._default_pool is None:
            with uninterrupted():
                from treadle.core.pools import DeviceMemoryResource
            self._default_pool = DeviceMemoryResource(self)
        return self._default_pool if self._memory_resource is None else self._memory_resource

    @memory_resource.setter
    def memory_resource(self, mr: MemoryResource) -> None:
        with uninterrupted():
            from treadle.core.memory import MemoryResource
        if not isinstance(mr, MemoryResource):
            raise TypeError(f"expected a MemoryResource, not {type(mr).__name__}")
        self._memory_resource = None if mr is self._default_pool else mr

    @property
    def default_stream(self) -> Stream:
        """The stream that work goes to unless another is named."""
        return self._default_stream

    def get_filter_string(
        self, include_backend: bool = True, include_device_type: bool = True
    ) -> str:
        """A string that selects this device, with or without its first two parts."""
        if self._origin:
            raise ValueError(f"{self!r} is a sub-device, which no filter string selects")
        return selection.filter_string(self._backend, include_backend, include_device_type)

    def print_device_info(self) -> None:
        """Print what tells the device from others."""
        rows = {
            "Name": self.name,
            "Driver version": self.driver_version,
            "Vendor": self.vendor,
            "Sub-device" if self._origin else "Filter string": self._label,
        }
        print(*(f"    {title:16}{text}" for title, text in rows.items()), sep="\n")

    def create_sub_devices(self, *, partition: int | Sequence[int] | str) -> tuple[Device, ...]:
        """Split the device. The same partition gives the same sub-devices again.

        An int gives as many as fit of that many compute units each, a sequence one for each of its
        counts but 0, and an affinity domain, such as "numa" or "L2_cache", one for each of those.
        """
        with uninterrupted():
            from treadle.core.partitions import sub_devices
        return sub_devices(self, partition)

    def to_system_device(self) -> system.Device:
        """The same GPU as NVML monitors it. They are matched by UUID, since their orders differ."""
        self._backend.require("NVML readings")
        with uninterrupted():
            from treadle.core import system
        return system.Device(uuid=self.uuid)

    def can_access_peer(self, peer: Device | int | str) -> bool:
        """Whether kernels on this device can be given the use of another's memory."""
        return self._backend.can_access(Device(peer)._backend)

    def can_load(self, code_type: ObjectCodeFormatType | str) -> bool:
        """Whether the device runs object code of a format."""
        return ObjectCodeFormatType(code_type) in self._backend.code_formats

    def set_current(self, ctx: Context | None = None) -> Context | None:
        """Make this the thread's device, and its context current for other libraries too.

        If it was not current, its default stream becomes the current stream. With `ctx`, that
        context's device is chosen instead, and the context that was current is returned.
        """
        if ctx is None:
            self._backend.make_current()
            self._select()
            return None
        if not isinstance(ctx, Context):
            raise TypeError(f"expected a Context, not {type(ctx).__name__}")
        previous = current.peek()
        ctx.device.set_current()
        return None if previous is None else previous.context

    def create_stream(
        self,
        obj: ForeignStream | None = None,
        options: StreamOptions | Mapping[str, Any] | None = None,
    ) -> Stream:
        """A new stream, which by default does not wait for the default stream.

        With `obj`, it is that stream of another library, which it keeps alive.
        """
        if obj is not None:
            if options is not None:
                raise ValueError("a stream that already exists takes no options")
            if not hasattr(obj, "__cuda_stream__"):
                raise TypeError(
                    f"{obj!r} has no __cuda_stream__; give options as create_stream(options=...)"
                )
            return Stream._create(self, self._queue_for(obj), owner=obj)
        given = as_options(StreamOptions, options)
        priority = operator.index(given.priority or 0)
        if priority and priority not in (valid := self._backend.priorities):
            raise ValueError(f"a priority must be from {valid[0]} to {valid[-1]}, not {priority}")
        return Stream._create(self, self._backend.create_queue(not given.nonblocking, priority))

    def create_event(self, options: EventOptions | Mapping[str, Any] | None = None) -> Event:
        """A new event, which by default is not timed."""
        return Event._create(self, as_options(EventOptions, options))

    def create_graph_builder(self) -> GraphBuilder:
        """A builder of a graph, with a stream of its own."""
        return self.create_stream().create_graph_builder()

    def allocate(self, size: int, *, stream: StreamLike = None) -> Buffer:
        """A buffer of `size` uninitialised bytes, ready for the next work of `stream`."""
        return self.memory_resource.allocate(size, stream=self._stream_for(stream))

    def sync(self, mode: SyncMode | str = SyncMode.AUTO) -> None:
        """Wait for the work in every stream of the device, then raise a kernel's pending error."""
        for capture in current.captures:
            capture.check_wait(self._backend)
        self._backend.synchronize(SyncMode(mode))

    def reset(self) -> None:
        """Wait for the device. Arrays and streams stay valid, and are freed when dropped."""
        self.sync()

    def __enter__(self) -> Device:
        current.outer_streams.append(current.peek())
        self._select()
        return self

    def __exit__(self, *exception: object) -> None:
        current.restore(current.outer_streams.pop())

    def __int__(self) -> int:
        return self.device_id

    def __getattr__(self, name: str) -> int:
        field = name.lower().replace("multi_processor", "multiprocessor")
        if name.isupper() and (value := getattr(self.properties, field, None)) is not None:
            return int(value)
        raise AttributeError(f"'Device' object has no attribute {name!r}", name=name, obj=self)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin:
            with uninterrupted():
                from treadle.core.partitions import sub_device
            return sub_device, self._origin[:3]
        return Device, (self.filter_string,)

    def __repr__(self) -> str:
        return f"<Device {self._label}, {self.name}>"

    @property
    def _label(self) -> str:
        """What messages call the device: its filter string, and for a sub-device a number too."""
        return self._origin.label if self._origin else self.filter_string

    @property
    def _root(self) -> Device:
        return self._origin.parent._root if self._origin else self

    def _select(self) -> None:
        stream = current.peek()
        if stream is None or stream.device is not self:
            current.stream = self.default_stream

    def _stream_for(self, stream_like: StreamLike) -> Stream:
        """The stream for work on this device's memory, even while another device is current."""
        if means_current(stream_like):
            stream = current.peek()
            return stream if stream and stream._device is self else self._default_stream
        stream = resolve_stream(stream_like, self)._for(self)
        if stream._device is not self:
            raise ValueError(f"{stream!r} cannot run work for {self!r}")
        return stream

    def _sharer_for(self, stream_like: StreamLike) -> Device:
        """The device on which a stream uses this one's pinned or managed memory.

        That has one address for all the devices of a back end.
        """
        stream = current.peek() if means_current(stream_like) else resolve_stream(stream_like, self)
        return stream.device if stream and stream.device.backend == self.backend else self

    def _queue_for(self, stream_like: StreamLike) -> Queue:
        return self._stream_for(stream_like)._queue


def device_of(backend: BackendDevice) -> Device:
    """The one `Device` of a back end's device."""
    if backend not in _devices:
        device = object.__new__(Device)
        device._backend = backend
        device._default_pool = device._memory_resource = device._origin = None
        device._default_stream = Stream._create(device, backend.default_queue)
        _devices.setdefault(backend, device)  # Of two threads that get here, the first wins.
    return _devices[backend]


def initial_device() -> Device:
    """The device that a thread starts with: what TREADLE_DEVICE names, or else the best."""
    if selector := os.environ.get("TREADLE_DEVICE"):
        return device_of(selection.select(selector, origin="TREADLE_DEVICE="))
    return device_of(next(each_device()))


def get_devices(
    backend: BackendType | str = BackendType.ALL, device_type: DeviceType | str = DeviceType.ALL
) -> tuple[Device, ...]:
    """The devices of a back end and a type, the best first."""
    return tuple(map(device_of, selection.matching(backend, device_type)))
