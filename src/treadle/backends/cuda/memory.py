"""A GPU's memory, and the host memory that it can reach."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from numpy.lib.array_utils import byte_bounds

from treadle.backends import watching
from treadle.backends.cuda import copies, lifetime, pools
from treadle.backends.cuda.driver import check, cu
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
from treadle.backends.pooling import HOST_DEFAULTS, BlockPool
from treadle.backends.strides import placed_like

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice


class _Pointer(NamedTuple):
    """What the driver knows about an address. The memory type is 0 if it knows nothing."""

    memory_type: int
    is_managed: bool
    device_ordinal: int
    device_pointer: int
    buffer_id: int


_ATTRIBUTES = [
    getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name.upper()}")
    for name in _Pointer._fields
]
_HOST = int(cu.CUmemorytype.CU_MEMORYTYPE_HOST)
_NO_DEVICE = 1 << 31
"""The bindings give the negative ordinal of memory that belongs to no device as unsigned."""
_EVERYWHERE = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP

# What `pin` has registered, by the driver's buffer id. Every view of it keeps it registered.
_registrations: weakref.WeakValueDictionary[int, Finalizer] = weakref.WeakValueDictionary()


class CudaMemory(Memory):
    """It makes no call to the driver before its first use."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._default_pools: dict[Kind, Pool] = {}
        self._pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        lifetime.watch(device)

    def clear(self, fresh: View, queue: Any) -> None:
        watching.timed(queue, watching.FILL, self._clear)(fresh, queue)

    def _clear(self, fresh: View, queue: Any) -> None:
        queue.enqueue(cu.cuMemsetD8Async, address_of(fresh), 0, fresh.size)

    @contextmanager
    def pin(self, array: HostArray) -> Iterator[View]:
        if (view := self.mapped(array)) is None:
            view = self._register(array)
        try:
            yield view
        finally:
            del view  # Which has kept the array registered.
            lifetime.wait_for_all()  # So that copies after the `with` find the array pageable.

    def mapped(self, array: HostArray) -> View | None:
        if not array.size:
            return array.view(Opaque)
        low, high = byte_bounds(array)
        first = self._pointer(low)
        if not (first.memory_type and first.device_pointer):
            return None
        if self._pointer(high - 1).buffer_id != first.buffer_id:
            return None
        owner = array, _registrations.get(first.buffer_id)
        return placed_like(array, self.view_at(first.device_pointer, high - low, owner), low)

    def can_reach(self, view: View) -> bool:
        return pools.can_reach(self._device, address_of(view))

    def copy_from_peer(self, target: View, writer: Any, source: View, reader: Any) -> bool:
        is_direct = all(
            queue.device.memory.kind_at(address_of(view)) == "device"
            for queue, view in ((reader, source), (writer, target))
        )
        if is_direct:
            copy = watching.timed(writer, watching.FROM_PEER, copies.copy_from_peer)
            copy(writer, target, reader, source)
        return is_direct

    def view_at(self, address: int, size: int, owner: object) -> View:
        keeper = Finalizer(partial(lifetime.release_later, [owner].clear))
        return bytes_at(address, size, keeper).view(Opaque)

    def kind_at(self, address: int) -> Kind | None:
        # These three need no context, so asking every GPU in turn starts none of them.
        status, values = cu.cuPointerGetAttributes(3, _ATTRIBUTES[:3], address)
        memory_type, is_managed, ordinal = (0, 0, 0) if status else map(int, values)
        is_elsewhere = ordinal != self._device.ordinal and 0 <= ordinal < _NO_DEVICE
        if not memory_type or is_elsewhere:
            return None
        return "managed" if is_managed else "pinned" if memory_type == _HOST else "device"

    def is_known(self, address: int) -> bool:
        """Whether an address is anything but ordinary host memory to the driver."""
        return bool(self._pointer(address).memory_type)

    def default_pool(self, kind: Kind) -> Pool:
        if kind not in self._default_pools:
            options = PoolOptions() if kind == "device" else HOST_DEFAULTS
            self._default_pools.setdefault(kind, self.create_pool(kind, options))
        return self._default_pools[kind]

    def create_pool(self, kind: Kind, options: PoolOptions) -> Pool:
        device = self._device
        # Blocks are ready for the host at once, which memory from the driver's pools is not.
        is_ordered = kind == "device" and device.attribute("MEMORY_POOLS_SUPPORTED")
        pool: Pool
        if is_ordered or (kind == "pinned" and options.location):
            pool = pools.DriverPool(device, options, pools.create_handle(device, options))
        else:
            pool = BlockPool(self, partial(pools.reserve, device, kind, options.location), options)
        return self.watch(pool)

    def watch(self, pool: Pool) -> Pool:
        """Count a pool among those that `reclaim` trims."""
        self._pools.add(pool)
        return pool

    def reclaim(self) -> None:
        gc.collect()
        with self._device.context:
            check(cu.cuCtxSynchronize())  # A pool gives up only what the host has seen freed.
        lifetime.wait_for_all()
        for pool in self._pools.copy():
            pool.trim(0)

    def memory_info(self) -> MemoryInfo:
        with self._device.context:
            return MemoryInfo(*check(cu.cuMemGetInfo()))

    def _pointer(self, address: int) -> _Pointer:
        with self._device.context:
            values = check(cu.cuPointerGetAttributes(len(_ATTRIBUTES), _ATTRIBUTES, address))
        return _Pointer._make(map(int, values))

    def _register(self, array: HostArray) -> View:
        low, high = byte_bounds(array)
        context = self._device.context

        def unregister() -> None:
            with context:
                cu.cuMemHostUnregister(low)

        with context:
            check(cu.cuMemHostRegister(low, high - low, _EVERYWHERE))
        registration = Finalizer(unregister)
        _registrations[self._pointer(low).buffer_id] = registration
        return cast(View, self.mapped(array))
