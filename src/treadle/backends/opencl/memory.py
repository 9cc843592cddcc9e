"""A device's memory, and the host memory that it can reach."""

from __future__ import annotations

import gc
import mmap
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends import watching
from treadle.backends.interface import HostArray, MemoryInfo, View
from treadle.backends.memory import (
    Finalizer,
    Kind,
    Memory,
    Opaque,
    Pool,
    PoolOptions,
    address_of,
    bytes_at,
)
from treadle.backends.opencl import copies, driver, traits
from treadle.backends.opencl.addresses import MADE_UP, MAX_BYTES, AddressSpace, Region
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.pools import DevicePool
from treadle.backends.pooling import HOST_DEFAULTS, Block, BlockPool
from treadle.backends.strides import placed_like

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice

_FINE_BUFFERS, _FINE_SYSTEM = 2, 4
"""Bits of CL_DEVICE_SVM_CAPABILITIES."""


class OpenCLMemory(Memory):
    """Pinned and managed memory are alike: fine-grained SVM, or without that plain host memory."""

    def __init__(self, device: OpenCLDevice) -> None:
        self._device = device
        self.addresses = AddressSpace()
        svm = traits.svm_of(device.cl_device)
        self.has_svm = bool(svm & _FINE_BUFFERS)
        self._can_pin = bool(svm & _FINE_SYSTEM) or (self.has_svm and device.device_type == "cpu")
        self._total = device.cl_device.global_mem_size
        self.largest = min(device.cl_device.max_mem_alloc_size, MAX_BYTES)
        self._default_pools: dict[Kind, Pool] = {}
        self._pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        self._pins: weakref.WeakValueDictionary[int, Finalizer] = weakref.WeakValueDictionary()

    def clear(self, fresh: View, queue: Any) -> None:
        if queue is None:
            fresh.view(np.ndarray)[...] = 0
        else:
            fill = watching.timed(queue, watching.FILL, copies.upload)
            fill(queue, fresh, np.zeros((), fresh.dtype))

    @contextmanager
    def pin(self, array: HostArray) -> Iterator[View | None]:
        if (view := self.mapped(array)) is None and self._can_pin:
            view = self._register(array, *byte_bounds(array))
        try:
            yield view
        finally:
            self._device.wait_for_all()

    def mapped(self, array: HostArray) -> View | None:
        if not array.size:
            return array.view(Opaque)
        if not self.has_svm:
            return None
        low, high = byte_bounds(array)
        if not (region := self.addresses.find(low)) or high > region.end:
            return None
        owner = array, self._pins.get(region.start)
        return placed_like(array, self.view_at(low, high - low, owner), low)

    def view_at(self, address: int, size: int, owner: object) -> View:
        keeper = Finalizer(partial(self._device.releases.keep, owner))
        return bytes_at(address, size, keeper).view(Opaque)

    def kind_at(self, address: int) -> Kind | None:
        region = self.addresses.find(address)
        return region.kind if region else None

    def default_pool(self, kind: Kind) -> Pool:
        if kind not in self._default_pools:
            is_apart = kind == "device" and not self._device.attribute("INTEGRATED")
            options = PoolOptions() if is_apart else HOST_DEFAULTS
            self._default_pools.setdefault(kind, self.create_pool(kind, options))
        return self._default_pools[kind]

    def create_pool(self, kind: Kind, options: PoolOptions) -> Pool:
        pool: Pool
        if kind == "device":
            pool = DevicePool(self._device, self._reserve, options)
        else:
            pool = BlockPool(self, partial(self._reserve_on_host, kind), options)
        self._pools.add(pool)
        return pool

    def reclaim(self) -> None:
        gc.collect()
        self._device.wait_for_all()
        for pool in self._pools.copy():
            pool.trim(0)

    def memory_info(self) -> MemoryInfo:
        """OpenCL does not tell what others use, so all but our pools counts as free."""
        pools = (pool for pool in self._pools.copy() if isinstance(pool, DevicePool))
        return MemoryInfo(self._total - sum(p.reserved_mem_current for p in pools), self._total)

    def buffer(self, size: int, flags: int = 0, host: object = None) -> Any:
        """A new memory object. The driver keeps it for as long as queued work uses it."""
        driver.refuse_after_fork()
        self._check_size(size)
        try:
            return cl.Buffer(self._device.cl_context, cl.mem_flags.READ_WRITE | flags, size, host)
        except cl.Error as error:
            raise MemoryError(f"cannot allocate {size} bytes: {error}") from None

    def _check_size(self, size: int) -> None:
        if size > self.largest:
            name = self._device.hardware.name
            raise MemoryError(
                f"cannot allocate {size} bytes: {name} allows {self.largest} in one piece"
            )

    def _reserve(self, size: int, wants_zeros: bool) -> Block:
        self._check_size(size)
        if size > (free := self.memory_info().free):  # Drivers only find out at the first use.
            raise MemoryError(f"cannot allocate {size} bytes: {free} of {self._total} are free")
        return Block(*self.addresses.add(self.buffer(size), size))

    def _reserve_on_host(self, kind: Kind, size: int, wants_zeros: bool) -> Block:
        holder: Any
        if self.has_svm:
            driver.refuse_after_fork()
            self._check_size(size)
            flags = cl.svm_mem_flags.READ_WRITE | cl.svm_mem_flags.SVM_FINE_GRAIN_BUFFER
            try:
                holder = cl.SVMAllocation(self._device.cl_context, size, 0, flags)
            except cl.Error as error:
                raise MemoryError(f"cannot allocate {size} bytes: {error}") from None
            start = holder.svm_ptr
            buffer = self.buffer(size, cl.mem_flags.USE_HOST_PTR, bytes_at(start, size, holder))
        else:
            holder, buffer = np.empty(size + 255, np.uint8), None
            start = address_of(holder) + 255 & ~255
        region = Region(start, start + size, kind, buffer, start)
        return Block(start, self.addresses.add_host(region, holder))

    def _register(self, array: HostArray, low: int, high: int) -> View:
        if low >= MADE_UP or self.addresses.overlaps(low, high):
            raise ValueError("a part of the array is pinned already")
        origin = low - low % mmap.PAGESIZE  # Drivers copy what is less aligned than they like.
        pages = bytes_at(origin, high - origin, array)
        buffer = self.buffer(pages.size, cl.mem_flags.USE_HOST_PTR, pages)
        region = Region(low, high, "pinned", buffer, origin)
        self._pins[low] = _kept_by_views = self.addresses.add_host(region, array)
        return cast(View, self.mapped(array))
