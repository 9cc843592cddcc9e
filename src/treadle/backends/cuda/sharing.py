"""Sharing on a GPU: the driver's exported pools and interprocess events."""

from __future__ import annotations

import ctypes
import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from treadle.backends import failures
from treadle.backends.cuda import lifetime
from treadle.backends.cuda.driver import check, cu
from treadle.backends.cuda.pools import DriverPool, create_handle
from treadle.backends.cuda.queue import CudaMarker
from treadle.backends.interface import Marker, Queue
from treadle.backends.ledger import Ledger
from treadle.backends.memory import Finalizer, Kind, PoolOptions
from treadle.backends.pooling import Block
from treadle.backends.processes import Handle
from treadle.backends.sharing import SharedPool, Sharing, Ticket
from treadle.backends.signals import Record, wait_until
from treadle.errors import CUDAError, UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice

_DESCRIPTOR = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
_OPAQUE_BYTES = 64
"""The size of an exported pointer, and of an exported event."""


class CudaSharing(Sharing):
    """The driver orders the streams. An event's signal tells when its recorder has died."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device

    def create_pool(self, kind: Kind, options: PoolOptions) -> SharedPool:
        device = self._device
        self._require("MEMPOOL_SUPPORTED_HANDLE_TYPES", "memory pools", int(_DESCRIPTOR))
        if kind == "pinned" and not options.location:  # Only a NUMA node's pool can be exported.
            options = options._replace(
                location=("host_numa", max(device.attribute("HOST_NUMA_ID"), 0))
            )
        pool = DriverPool(device, options, create_handle(device, options, _DESCRIPTOR))
        with device.context:
            descriptor = check(cu.cuMemPoolExportToShareableHandle(pool.handle, _DESCRIPTOR, 0))
        device.memory.watch(pool)
        return ExportedPool(pool, Handle(int(descriptor)), Ledger(), is_mapped=False)

    def open_pool(self, kind: Kind, handle: Handle, ledger: Ledger | None) -> SharedPool:
        self._require("MEMPOOL_SUPPORTED_HANDLE_TYPES", "memory pools", int(_DESCRIPTOR))
        with self._device.context:
            outcome = cu.cuMemPoolImportFromShareableHandle(handle.descriptor, _DESCRIPTOR, 0)
        opened = _opened(outcome, "the handle is not that of a GPU's pool")
        options = PoolOptions(
            location=("host", 0) if kind == "pinned" else None, release_threshold=0
        )
        return ExportedPool(
            DriverPool(self._device, options, opened), handle, ledger, is_mapped=True
        )

    def create_marker(self, is_blocking: bool) -> tuple[Marker, bytes]:
        self._require("IPC_EVENT_SUPPORTED", "events")
        flags = cu.CUevent_flags.CU_EVENT_INTERPROCESS | cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
        flags |= cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC if is_blocking else 0
        with self._device.context:
            event = int(check(cu.cuEventCreate(flags)))
            marker = CudaMarker(self._device, False, is_blocking, event)
            return marker, _to_bytes(check(cu.cuIpcGetEventHandle(event)))

    def open_marker(self, name: bytes, is_blocking: bool) -> Marker:
        with self._device.context:
            outcome = cu.cuIpcOpenEventHandle(_from_bytes(cu.CUipcEventHandle, name))
        event = _opened(outcome, "the event cannot be opened: its creator must keep it")
        return CudaMarker(self._device, False, is_blocking, int(event))

    def wait_for(self, queue: Queue, marker: Marker, record: Record) -> None:
        author = threading.current_thread()

        def confirm() -> None:
            try:
                wait_until(record.poll)
            except RuntimeError as error:
                failures.post(author, queue, error)

        if not record.poll():
            queue.wait_for(marker)
            queue.call(confirm)

    def _require(self, attribute: str, what: str, bit: int = 1) -> None:
        if not self._device.attribute(attribute) & bit:
            raise UnsupportedError(
                f"ipc_enabled=True: GPU {self._device.ordinal} cannot share {what} on this system"
            )


class ExportedPool(SharedPool):
    """A buffer's place is the driver's exported pointer."""

    pool: DriverPool

    def _locate(self, address: int) -> bytes:
        with self.pool.device.context:
            return _to_bytes(check(cu.cuMemPoolExportPointer(address)))

    def _attach(self, ticket: Ticket, hold: object) -> Block:
        exported = _from_bytes(cu.CUmemPoolPtrExportData, ticket.place)
        with self.pool.device.context:
            outcome = cu.cuMemPoolImportPointer(self.pool.handle, exported)
        why = "the descriptor is of another pool's buffer, or of one that is gone"
        address = int(_opened(outcome, why))
        detach = partial(self._detach, address, hold)
        return Block(address, Finalizer(partial(lifetime.attempt, detach)))

    def _detach(self, address: int, hold: object) -> None:
        """The driver wants every importer to free an allocation before its exporter does."""
        with self.pool.device.context:
            check(cu.cuMemFree(address))


def _opened(outcome: tuple[Any, ...], why_invalid: str) -> Any:
    try:
        return check(outcome)
    except CUDAError as error:
        if "CUDA_ERROR_INVALID" in str(error):
            raise ValueError(why_invalid) from error
        raise


def _to_bytes(opaque: Any) -> bytes:
    return ctypes.string_at(opaque.getPtr(), _OPAQUE_BYTES)


def _from_bytes(struct: Any, data: bytes) -> Any:
    opaque = struct()
    ctypes.memmove(opaque.getPtr(), data.ljust(_OPAQUE_BYTES, b"\0"), _OPAQUE_BYTES)
    return opaque
