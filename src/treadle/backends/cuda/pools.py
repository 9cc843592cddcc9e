"""The driver's stream-ordered pools, and the blocks of memory that it gives outside them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from treadle.backends.cuda import lifetime
from treadle.backends.cuda.driver import check, cu
from treadle.backends.memory import Finalizer, Kind, Location, Opaque, Pool, PoolOptions, bytes_at
from treadle.backends.pooling import Block
from treadle.errors import CUDAOutOfMemoryError

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.interface import View

_PAGE = 2 << 20
_EVERYWHERE = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
_GLOBAL = int(cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)
_RESERVE_AND_FREE: dict[Kind, tuple[Callable[[int], Any], Callable[[int], Any]]] = {
    "device": (cu.cuMemAlloc, cu.cuMemFree),
    "pinned": (lambda size: cu.cuMemHostAlloc(size, _EVERYWHERE), cu.cuMemFreeHost),
    "managed": (lambda size: cu.cuMemAllocManaged(size, _GLOBAL), cu.cuMemFree),
}
_advise = getattr(cu, "cuMemAdvise_v2", cu.cuMemAdvise)  # CUDA 13 dropped the suffix.


def _statistic(name: str) -> Any:
    attribute = getattr(cu.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{name}")

    def read(pool: DriverPool) -> int:
        with pool.device.context:
            return int(check(cu.cuMemPoolGetAttribute(pool.handle, attribute)))

    def write(pool: DriverPool, value: int) -> None:
        with pool.device.context:
            check(cu.cuMemPoolSetAttribute(pool.handle, attribute, cu.cuuint64_t(value)))

    return property(read, write)


class DriverPool(Pool):
    """A pool of our own, since other libraries share the settings of the default one."""

    release_threshold = _statistic("RELEASE_THRESHOLD")
    reserved_mem_current = _statistic("RESERVED_MEM_CURRENT")
    reserved_mem_high = _statistic("RESERVED_MEM_HIGH")
    used_mem_current = _statistic("USED_MEM_CURRENT")
    used_mem_high = _statistic("USED_MEM_HIGH")

    def __init__(self, device: CudaDevice, options: PoolOptions) -> None:
        super().__init__(device.memory)
        self.device = device
        self._max_size = -(-options.max_size // _PAGE) * _PAGE
        properties, access = cu.CUmemPoolProps(), cu.CUmemAccessDesc()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location = _location(options.location or ("device", device.ordinal))
        properties.maxSize = self._max_size
        access.location = _location(("device", device.ordinal))
        access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        with device.context:
            self._pool = check(cu.cuMemPoolCreate(properties))
            self._closer = closing(device, cu.cuMemPoolDestroy, self._pool)
            if options.location:
                check(cu.cuMemPoolSetAccess(self._pool, [access], 1))
        self.handle = int(self._pool)
        total = sys.maxsize if options.location else self.memory.memory_info().total
        self._capacity = self._max_size or total
        self.release_threshold = options.release_threshold

    def trim(self, keep: int) -> None:
        with self.device.context:
            check(cu.cuMemPoolTrimTo(self._pool, keep))

    def reset_high_mark(self, statistic: str) -> None:
        setattr(self, f"{statistic}_mem_high", 0)

    def _take(self, size: int, queue: Any, is_zeroed: bool) -> View:
        if size > self._capacity:  # The driver would take all that there is, and then fail.
            raise self._shortage(size)
        try:
            with self.device.context:
                address = int(
                    check(cu.cuMemAllocFromPoolAsync(size or 1, self._pool, queue.handle))
                )
        except CUDAOutOfMemoryError:
            raise self._shortage(size) from None
        queue.is_busy = True
        view = bytes_at(address, size, Finalizer(partial(self._free, address))).view(Opaque)
        if is_zeroed:
            self.memory.clear(view, queue)
        return view

    def _free(self, address: int) -> None:
        lifetime.free(self.device, address)

    def _shortage(self, size: int) -> CUDAOutOfMemoryError:
        free, total = self.memory.memory_info()
        limit = f" of its max_size of {self._max_size}" if self._max_size else ""
        return CUDAOutOfMemoryError(
            f"cannot allocate {size} bytes: GPU {self.device.ordinal} has {free} of {total} free, "
            f"and the pool has {self.used_mem_current}{limit} in use"
        )


def reserve(
    device: CudaDevice, kind: Kind, location: Location | None, size: int, wants_zeros: bool
) -> Block:
    """A block from outside the driver's pools. Freeing it waits for the whole device."""
    allocate, free = _RESERVE_AND_FREE[kind]
    with device.context:
        address = int(check(allocate(size)))
        block = Block(address, closing(device, free, address))
        if location:
            advice = cu.CUmem_advise.CU_MEM_ADVISE_SET_PREFERRED_LOCATION
            check(_advise(address, size, advice, _location(location)))
    return block


def closing(device: CudaDevice, close: Callable[[Any], Any], handle: Any) -> Finalizer:
    """An owner for a handle, which is closed once that is dropped and the queued work is done."""

    def action() -> None:
        with device.context:
            check(close(handle))

    return Finalizer(partial(lifetime.release_later, action))


def _location(location: Location) -> Any:
    result = cu.CUmemLocation()
    result.type = getattr(cu.CUmemLocationType, f"CU_MEM_LOCATION_TYPE_{location[0].upper()}")
    result.id = location[1]
    return result
