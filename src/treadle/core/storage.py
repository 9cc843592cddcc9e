"""Strided storage, which kernels take as arrays, and its import from other libraries."""

from __future__ import annotations

import struct
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from treadle.backends.interface import CUDA, DEFAULT_HANDLE, DLPACK_HOST, BackendDevice, Queue, View
from treadle.backends.memory import address_of
from treadle.compiler.cache import memoized
from treadle.compiler.interruptions import load
from treadle.compiler.types import ArrayType, array_type, check_dtype
from treadle.core.current import current
from treadle.core.device import Device, device_of
from treadle.core.dlpack import DLPackExporter

S = TypeVar("S", bound="Storage")
ADDRESS = struct.Struct("P")


class Descriptor(bytes):
    """An array as a kernel reads it: int64 words of address, shape and byte strides."""

    owner: View
    """Keeps the memory alive for as long as a queued launch holds the descriptor."""


@memoized(1024)
def _layout_facts(
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    is_aligned: bool,
    may_be_short: bool,
) -> tuple[ArrayType, bytes, int]:
    """An array's type, its descriptor after the address, and its extent if it is a plain vector."""
    check_dtype(dtype)
    is_vector = len(shape) == 1 and strides[0] >= dtype.itemsize
    return (
        array_type(dtype, shape, strides, is_aligned, may_be_short),
        struct.pack(f"{2 * len(shape)}q", *shape, *strides),
        shape[0] * strides[0] + dtype.itemsize if is_vector else 0,
    )


class Storage(DLPackExporter):
    """The base of `Array`: items of one type in a device's memory, in a layout that is fixed."""

    __slots__ = (
        "__weakref__",
        "_backend",
        "_bounds",
        "_descriptor",
        "_is_writable",
        "_line",
        "_type",
        "_view",
    )

    def __init__(self, view: View, backend: BackendDevice) -> None:
        flags, address = view.flags, address_of(view)
        self._type, layout, extent = _layout_facts(
            view.dtype, view.shape, view.strides, flags.aligned, backend.limits.has_short_arrays
        )
        self._view = view
        self._backend = backend
        self._is_writable = flags.writeable
        self._descriptor = Descriptor(ADDRESS.pack(address) + layout)
        self._descriptor.owner = view
        self._line: Storage | None = None
        """What element-wise kernels are given in its place, once one has been."""
        self._bounds = (address, address + extent) if extent else None
        """Addresses between which the items lie apart, if they are quick to tell."""

    def _twins(self: S) -> Callable[[View, int], S]:
        """A quick constructor for views that differ from this one only in their address."""
        class_, backend = type(self), self._backend
        type_, is_writable = self._type, self._is_writable
        layout = self._descriptor[ADDRESS.size :]
        extent = self._bounds and self._bounds[1] - self._bounds[0]

        def twin(view: View, address: int) -> S:
            new = object.__new__(class_)
            new._view = view
            new._backend = backend
            new._type = type_
            new._is_writable = is_writable
            new._descriptor = descriptor = Descriptor(ADDRESS.pack(address) + layout)
            descriptor.owner = view
            new._line = None
            new._bounds = (address, address + extent) if extent else None
            return new

        return twin

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._view.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one item to the next along each axis."""
        return self._view.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the items."""
        return self._view.dtype

    @property
    def device(self) -> Device:
        """The device that holds the items."""
        return device_of(self._backend)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3. Its stream, the default one, is made to wait for all work queued so far."""
        if self._backend.dlpack_device[0] != CUDA:
            raise AttributeError(f"an array on {self.device!r} has no CUDA array interface")
        self._hand_over(DEFAULT_HANDLE)
        data = address_of(self._view) if self._view.size else 0, not self._is_writable
        interface = self._view.__array_interface__
        return interface | {"data": data, "version": 3, "stream": DEFAULT_HANDLE}

    def _check_read(self) -> None:
        for capture in current.captures or ():
            capture.check_read(self._view)


def import_array(obj: Any, queue: Queue | None = None) -> Storage | None:
    """View the memory of an array of any library, or return None if `obj` does not share any.

    `queue`, which is about to use the array, is ordered after the array's producer. Where that is
    no queue of the array's device, the current stream is.
    """
    if isinstance(obj, Storage):
        return obj
    if isinstance(obj, type | ModuleType | np.generic):  # These may have an array's methods.
        return None
    foreign = load("treadle.core.foreign")
    if isinstance(obj, np.ndarray):  # DLPack has no records, and no strides that split an item.
        return Storage(obj.view(np.ndarray), foreign.device_at(DLPACK_HOST, obj))

    def consumer(backend: BackendDevice) -> Queue:
        return queue if queue and queue.device is backend else current_queue(backend)

    if hasattr(obj, "__dlpack__"):
        tensor, backend = foreign.read_dlpack(obj, consumer, queue.device if queue else None)
    elif (interface := getattr(obj, "__cuda_array_interface__", None)) is not None:
        tensor, backend = foreign.read_cuda_interface(interface, obj, consumer)
    else:
        return None
    return Storage(tensor.view_on(backend), backend)


def current_queue(backend: BackendDevice) -> Queue:
    """The queue that an import is ordered on by default."""
    queue = device_of(backend)._queue_for(None)
    queue.note_work()  # The producer's work counts as its own, so that exports wait for it.
    return queue
