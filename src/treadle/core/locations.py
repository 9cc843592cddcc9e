"""The places where managed memory can lie: a device, or the host."""

from __future__ import annotations

import operator
from typing import Any, ClassVar

from treadle.backends.memory import Location
from treadle.core.device import Device, get_devices


class Host:
    """The host's memory: any of it, or one NUMA node's. There is one object for each."""

    __slots__ = ("_location",)
    _location: Location
    _all: ClassVar[dict[Location, Host]] = {}

    def __new__(cls, numa_id: int | None = None, *, is_numa_current: bool = False) -> Host:
        host = object.__new__(cls)
        if numa_id is None:
            host._location = "host_numa_current" if is_numa_current else "host", 0
        elif is_numa_current:
            raise ValueError("give a numa_id or is_numa_current, not both")
        elif isinstance(numa_id, bool) or not 0 <= operator.index(numa_id) < 2**31:
            raise ValueError(f"NUMA nodes are numbered from 0, and none is {numa_id}")
        else:
            host._location = "host_numa", operator.index(numa_id)
        return cls._all.setdefault(host._location, host)

    @classmethod
    def numa_current(cls) -> Host:
        """The NUMA node that is nearest to whichever thread uses this."""
        return cls(is_numa_current=True)

    @property
    def numa_id(self) -> int | None:
        """The number of the NUMA node, if one was named."""
        kind, number = self._location
        return number if kind == "host_numa" else None

    @property
    def is_numa_current(self) -> bool:
        """Whether this is `Host.numa_current()`."""
        return self._location[0] == "host_numa_current"

    def __reduce__(self) -> tuple[Any, ...]:
        return (Host.numa_current, ()) if self.is_numa_current else (Host, (self.numa_id,))

    def __repr__(self) -> str:
        if self.is_numa_current:
            return "Host.numa_current()"
        return "Host()" if self.numa_id is None else f"Host(numa_id={self.numa_id})"


def location_of(place: Device | Host, home: Device) -> Location:
    """A place, as the back end of the memory's device names it. The CPU is the host."""
    if isinstance(place, Host):
        return place._location
    if not isinstance(place, Device):
        raise TypeError(f"a location is a Device or a Host, not {type(place).__name__}")
    if place._backend.shares_host_memory:
        return Host()._location
    if place.backend != home.backend:
        raise ValueError(f"{place!r} cannot hold the managed memory of {home!r}")
    place._backend.require("managed-memory hints")
    return "device", place.id


def place_at(location: Location, home: Device) -> Device | Host:
    """The reverse of `location_of`."""
    kind, number = location
    if kind == "device":
        return get_devices(backend=home.backend)[number]
    return Host(number if kind == "host_numa" else None)
