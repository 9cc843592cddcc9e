"""Addresses for memory objects, which in OpenCL have none.

Device memory gets made-up addresses that no host has, so that a shift finds its object. Host memory
that kernels use in place keeps its own.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right, insort
from functools import partial
from typing import Any, NamedTuple

from treadle.backends.memory import Finalizer, Kind
from treadle.backends.opencl.inheritance import inherited

MADE_UP = 1 << 62
_OFFSET_BITS = 40
MAX_BYTES = (1 << _OFFSET_BITS) - 1

_numbers = itertools.count()
"""Shared by the devices, so that none mistakes another's address for its own."""


class Region(NamedTuple):
    start: int
    end: int
    kind: Kind
    buffer: Any
    """None for host memory that the device cannot use."""
    origin: int
    """The address of the buffer's first byte."""


class AddressSpace:
    """One device's. Every change is one atomic operation, since finalizers make some."""

    def __init__(self) -> None:
        self._made_up: dict[int, Region] = {}
        self._on_host: list[Region] = []

    def add(self, buffer: Any, size: int) -> tuple[int, Finalizer]:
        """An address for device memory, and the owner that keeps it valid."""
        while True:
            start = MADE_UP | (next(_numbers) << _OFFSET_BITS) % MADE_UP
            region = Region(start, start + size, "device", buffer, start)
            if self._made_up.setdefault(start >> _OFFSET_BITS, region) is region:
                return start, inherited(Finalizer(partial(self._remove, region, None)))

    def add_host(self, region: Region, holder: object) -> Finalizer:
        """The owner of a region of host memory, which `holder` keeps allocated."""
        insort(self._on_host, region)
        return inherited(Finalizer(partial(self._remove, region, holder)))

    def find(self, address: int) -> Region | None:
        """The region that holds an address."""
        if address >= MADE_UP:
            region = self._made_up.get(address >> _OFFSET_BITS)
        else:
            regions = self._on_host.copy()
            after = bisect_right(regions, (address, MADE_UP))
            region = regions[after - 1] if after else None
        return region if region and address < region.end else None

    def overlaps(self, start: int, end: int) -> bool:
        """Whether a region holds any of these bytes of the host's."""
        return any(start < region.end and region.start < end for region in self._on_host.copy())

    def locate(self, address: int) -> tuple[Any, int]:
        """The buffer that holds an address, or None, and the offset in it."""
        region = self.find(address)
        return (region.buffer, address - region.origin) if region else (None, 0)

    def _remove(self, region: Region, holder: object) -> None:
        if region.start >= MADE_UP:
            del self._made_up[region.start >> _OFFSET_BITS]
        else:
            self._on_host.remove(region)
