"""Arrays that share their memory with another library's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from treadle.arrays.allocation import maker
from treadle.arrays.array import Array
from treadle.arrays.assignment import as_source, assign
from treadle.arrays.creation import DeviceLike, device_for, empty_like
from treadle.core.foreign import read_cuda_interface
from treadle.core.storage import Storage, current_queue, import_array


def asarray(
    obj: Any, /, dtype: Any = None, *, device: DeviceLike = None, copy: bool | None = None
) -> Array:
    """`obj` as an Array. It shares the memory of an array whose dtype and device already suit.

    `copy=True` always copies, and `copy=False` raises ValueError where a copy is needed.
    A host array goes to the current device, so it is shared on the CPU and copied to a GPU.
    """
    source = as_source(memoryview(obj) if type(obj) is bytes else obj, dtype)
    target = device_for(source, device)
    if isinstance(source, Storage):
        view, is_in_place = source._view, source.device is target
    else:
        is_shared = isinstance(obj, np.ndarray) or not source.flags.owndata
        view, is_in_place = source, is_shared and target._backend.shares_host_memory
    if is_in_place and not copy and (dtype is None or view.dtype == np.dtype(dtype)):
        return obj if isinstance(obj, Array) else Array(view, target._backend)
    if copy is False:
        raise ValueError(
            f"copy=False, but the {type(obj).__name__} must be copied to become an Array of "
            f"{view.dtype if dtype is None else np.dtype(dtype)} on {target._label}"
        )
    result = empty_like(source, dtype, device=target)
    result[...] = source
    return result


def as_input(x: Any, device: DeviceLike = None) -> Array:
    """`asarray`, for work that reads it. The owner of a host array may change that on return."""
    array = asarray(x, device=device)
    backend = array._backend
    is_read_later = array.device._queue_for(None) is not backend.default_queue
    is_borrowed = backend.shares_host_memory and not isinstance(x, Array)
    return asarray(x, device=device, copy=True) if is_borrowed and is_read_later else array


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: DeviceLike = None) -> Array:
    """The items as another type. Without `copy`, an Array that already suits is returned as it is.

    A float becomes an integer as in a kernel: it is truncated and saturates, and NaN gives 0.
    """
    array = x if isinstance(x, Array) else as_input(x, device)
    if device is not None or not copy or not array._view.flags.c_contiguous:
        return array._passing_on(asarray(array, np.dtype(dtype), device=device, copy=copy or None))
    result = maker(array._view.shape, np.dtype(dtype), array.device)(None)
    assign(result, array)
    return array._passing_on(result)


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Array:
    """An Array over the memory of any array that speaks DLPack, on the device that holds it."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"{type(x).__name__} does not speak DLPack: it has no __dlpack__ method")
    array = as_cuda_array(x)
    if copy:  # From `x` itself, so that a host array is done with on return.
        return asarray(x, device=device_for(array, device), copy=True)
    return asarray(array, device=device, copy=copy)


def as_cuda_array(obj: Any, sync: bool = True) -> Array:
    """An Array over the memory of another library's array.

    It is always ordered after that library's queued work, whatever `sync` says.
    """
    storage = import_array(obj)
    if storage is None:
        raise TypeError(f"{type(obj).__name__} has neither DLPack nor the CUDA array interface")
    return storage if isinstance(storage, Array) else Array(storage._view, storage._backend)


def from_cuda_array_interface(
    desc: Mapping[str, Any], owner: object = None, sync: bool = True
) -> Array:
    """An Array over the memory that a `__cuda_array_interface__` describes. It keeps `owner`.

    Without `sync`, the current stream does not wait for the stream in the description.
    """
    tensor, backend = read_cuda_interface(desc, owner, current_queue if sync else lambda _: None)
    return Array(tensor.view_on(backend), backend)


def is_cuda_array(obj: object) -> bool:
    """Whether `obj` is a device array: an Array, or one with the CUDA array interface."""
    return isinstance(obj, Array) or hasattr(obj, "__cuda_array_interface__")
