"""The driver's stream-ordered pools, and the blocks of memory that it gives outside them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from treadle.backends.cuda import discovery, lifetime
from treadle.backends.cuda.driver import check, cu
from treadle.backends.memory import Finalizer, Kind, Location, Opaque, Pool, PoolOptions, bytes_at
from treadle.backends.pooling import Block
from treadle.errors import CUDAError, CUDAOutOfMemoryError

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.interface import BackendDevice, View

_PAGE = 2 << 20
_EVERYWHERE = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
_GLOBAL = int(cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)
_READ_WRITE = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
_POOL_OF_POINTER = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
_RESERVE_AND_FREE: dict[Kind, tuple[Callable[[int], Any], Callable[[int], Any]]] = {
    "device": (cu.cuMemAlloc, cu.cuMemFree),
    "pinned": (lambda size: cu.cuMemHostAlloc(size, _EVERYWHERE), cu.cuMemFreeHost),
    "managed": (lambda size: cu.cuMemAllocManaged(size, _GLOBAL), cu.cuMemFree),
}
mem_advise = getattr(cu, "cuMemAdvise_v2", cu.cuMemAdvise)  # CUDA 13 dropped the suffix.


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

    def __init__(self, device: CudaDevice, options: PoolOptions, handle: Any) -> None:
        super().__init__(device.memory)
        self.device = device
        self._max_size = _whole_pages(options.max_size)
        self._is_on_host = options.location is not None
        self._pool = handle
        self._closer = lifetime.closing(device, cu.cuMemPoolDestroy, handle)
        if self._is_on_host:  # Like all pinned memory, it is for every GPU.
            users = [gpu for gpu in discovery.gpus() if gpu.attribute("MEMORY_POOLS_SUPPORTED")]
            self._set_access(dict.fromkeys(users, True))
        self.handle = int(self._pool)
        total = sys.maxsize if self._is_on_host else self.memory.memory_info().total
        self._capacity = self._max_size or total
        if options.release_threshold:  # 0 is the driver's default, and an imported pool has none.
            self.release_threshold = options.release_threshold

    def set_peers(self, peers: frozenset[BackendDevice]) -> None:
        for leaver in self.peers - peers:  # Its work so far may use the memory.
            lifetime.wait_for(cast("CudaDevice", leaver))
        self._set_access({peer: peer in peers for peer in peers ^ self.peers})
        self.peers = peers

    def trim(self, keep: int) -> None:
        with self.device.context:
            check(cu.cuMemPoolTrimTo(self._pool, keep))

    def reset_high_mark(self, statistic: str) -> None:
        setattr(self, f"{statistic}_mem_high", 0)

    def _take(self, size: int, queue: Any, is_zeroed: bool) -> View:
        if size > self._capacity:  # The driver would take all that there is, and then fail.
            raise self._shortage(size)
        try:
            with queue.device.context:
                address = int(
                    check(cu.cuMemAllocFromPoolAsync(size or 1, self._pool, queue.handle))
                )
        except CUDAOutOfMemoryError:
            raise self._shortage(size) from None
        queue.note_work()
        view = bytes_at(address, size, Finalizer(partial(self._free, address))).view(Opaque)
        if is_zeroed:
            self.memory.clear(view, queue)
        return view

    def _free(self, address: int) -> None:
        lifetime.free(self.device, address, self._is_on_host or bool(self.peers))

    def _set_access(self, changes: dict[Any, bool]) -> None:
        accesses = [_access(*change) for change in changes.items()]
        with self.device.context:
            check(cu.cuMemPoolSetAccess(self._pool, accesses, len(accesses)))

    def _shortage(self, size: int) -> CUDAOutOfMemoryError:
        free, total = self.memory.memory_info()
        limit = f" of its max_size of {self._max_size}" if self._max_size else ""
        return CUDAOutOfMemoryError(
            f"cannot allocate {size} bytes: GPU {self.device.ordinal} has {free} of {total} free, "
            f"and the pool has {self.used_mem_current}{limit} in use"
        )


def create_handle(device: CudaDevice, options: PoolOptions, export_as: Any = None) -> Any:
    """A new pool of the driver's, for a `DriverPool` to own."""
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location = mem_location(options.location or ("device", device.ordinal))
    properties.maxSize = _whole_pages(options.max_size)
    if export_as:
        properties.handleTypes = export_as
    with device.context, placing(options.location):
        return check(cu.cuMemPoolCreate(properties))


def can_reach(device: CudaDevice, address: int) -> bool:
    """Whether an address is in a pool that a device may read and write."""
    with device.context:
        status, pool = cu.cuPointerGetAttribute(_POOL_OF_POINTER, address)
        if status or not int(pool):
            return False
        flags = check(cu.cuMemPoolGetAccess(pool, mem_location(("device", device.ordinal))))
    return bool(flags == _READ_WRITE)


def reserve(
    device: CudaDevice, kind: Kind, location: Location | None, size: int, wants_zeros: bool
) -> Block:
    """A block from outside the driver's pools. Freeing it waits for the whole device."""
    allocate, free = _RESERVE_AND_FREE[kind]
    with device.context, placing(location):
        address = int(check(allocate(size)))
        block = Block(address, lifetime.closing(device, free, address))
        if location:
            advice = cu.CUmem_advise.CU_MEM_ADVISE_SET_PREFERRED_LOCATION
            check(mem_advise(address, size, advice, mem_location(location)))
    return block


@contextmanager
def placing(location: Location | None) -> Iterator[None]:
    """Only the driver knows which NUMA nodes it can use, and its refusal does not say why."""
    try:
        yield
    except CUDAError as error:
        if location and location[0] == "host_numa" and "CUDA_ERROR_INVALID" in str(error):
            raise ValueError(f"the GPU cannot use memory on NUMA node {location[1]}") from error
        raise


def _whole_pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _access(device: CudaDevice, is_granted: bool) -> Any:
    access = cu.CUmemAccessDesc()
    access.location = mem_location(("device", device.ordinal))
    access.flags = _READ_WRITE if is_granted else cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_NONE
    return access


def mem_location(location: Location) -> Any:
    """A location, as the driver takes it."""
    result = cu.CUmemLocation()
    result.type = getattr(cu.CUmemLocationType, f"CU_MEM_LOCATION_TYPE_{location[0].upper()}")
    result.id = location[1]
    return result
