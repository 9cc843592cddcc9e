"""Reading other libraries' arrays, by DLPack or by an array interface."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.format import descr_to_dtype

from treadle.backends import dlpack
from treadle.backends.dlpack import Tensor
from treadle.backends.interface import (
    CUDA,
    CUDA_MANAGED,
    DEFAULT_HANDLE,
    DLPACK_HOST,
    BackendDevice,
    Queue,
)
from treadle.backends.memory import address_of
from treadle.core.current import current
from treadle.core.dlpack import UNORDERED, DLPackExporter, stream_handle
from treadle.core.selection import MissingDeviceError
from treadle.errors import UnsupportedError

Consumer: TypeAlias = Callable[[BackendDevice], Queue | None]
"""Gives the queue of a device that must wait for an array's producer, or None if none must."""

_CUDA_INTERFACE_VERSION = 3
_holders: dict[tuple[int, int], BackendDevice] = {}


def read_dlpack(
    obj: Any, consumer: Consumer, user: BackendDevice | None = None
) -> tuple[Tensor, BackendDevice]:
    """The tensor of an array that speaks DLPack, and its device. `user` is about to use it."""
    if isinstance(obj, DLPackExporter) and not obj._has_capsule:
        return read_own(obj, consumer), obj._backend
    if hasattr(obj, "is_neg"):
        _check_torch_tensor(obj)
    if table := dlpack.ExchangeTable.of(type(obj)):
        tensor = table.take(obj)
        backend = device_at(tensor.device, obj)
        if not backend.shares_host_memory and (queue := consumer(backend)):
            _follow(queue, table.current_stream(tensor.device))
        return tensor, backend

    backend, options = device_at(obj.__dlpack_device__(), obj), {}
    if isinstance(obj, DLPackExporter) and obj.__dlpack_device__()[0] == CUDA_MANAGED:
        # DLPack gives such memory no number.
        backend = user if user and user.backend == backend.backend else obj._backend
    elif isinstance(obj, DLPackExporter) and obj._backend.shares_host_memory:
        backend = obj._backend  # Nor does it tell the CPU's sub-devices apart.
    if not backend.shares_host_memory:
        options["stream"] = queue.handle if (queue := consumer(backend)) else UNORDERED
    try:
        capsule = obj.__dlpack__(max_version=dlpack.VERSION, **options)
    except TypeError:  # The protocol's way to find a producer older than its version 1.
        capsule = obj.__dlpack__(**options)
    tensor = dlpack.take_capsule(capsule)
    if type(obj).__module__.partition(".")[0] in ("jax", "jaxlib"):
        tensor = tensor._replace(is_readonly=True)  # JAX's capsules are too old to say so.
    return tensor, backend


def read_own(exporter: DLPackExporter, consumer: Consumer) -> Tensor:
    """The tensor of treadle's own memory, with no capsule in between."""
    view, device = exporter._view, exporter.__dlpack_device__()
    queue = consumer(exporter._backend)
    exporter._hand_over(queue.handle if queue else UNORDERED)
    is_readonly = not view.flags.writeable
    return Tensor(address_of(view), view.shape, view.strides, view.dtype, is_readonly, device, view)


def read_cuda_interface(
    interface: Mapping[str, Any], owner: object, consumer: Consumer
) -> tuple[Tensor, BackendDevice]:
    """The tensor that a `__cuda_array_interface__` describes, and its device."""
    if (version := interface.get("version", 0)) > _CUDA_INTERFACE_VERSION:
        raise BufferError(f"the CUDA array interface has version {version}; treadle reads up to 3")
    tensor = read_interface(interface, owner)
    backend = _device_holding(tensor)
    if (stream := interface.get("stream")) is not None:
        producer = stream_handle(stream)
        if queue := consumer(backend):
            _follow(queue, producer)
    return tensor._replace(device=backend.dlpack_device), backend


def read_interface(interface: Mapping[str, Any], owner: object) -> Tensor:
    """The entries that NumPy's array interface and CUDA's have in common, as a host tensor."""
    if missing := [key for key in ("shape", "typestr", "data") if key not in interface]:
        raise BufferError(f"the array interface lacks {' and '.join(missing)}")
    if interface.get("mask") is not None:
        raise UnsupportedError("an array with a mask cannot be shared, as that would be ignored")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and any(field[0] for field in interface.get("descr") or ()):
        dtype = descr_to_dtype(interface["descr"])
    shape, steps = tuple(map(operator.index, interface["shape"])), interface.get("strides")
    strides = dlpack.c_strides(shape, dtype.itemsize) if steps is None else tuple(map(int, steps))
    if len(strides) != len(shape) or min(shape, default=0) < 0:
        raise BufferError(f"no array has shape {shape} and strides {strides}")
    address, is_readonly = interface["data"]
    return Tensor(int(address or 0), shape, strides, dtype, bool(is_readonly), DLPACK_HOST, owner)


def device_at(dlpack_device: tuple[int, int], obj: object) -> BackendDevice:
    """The device that holds `obj`, which has this DLPack device type and number."""
    if backend := _holders.get(dlpack_device):
        return backend
    kind, number = map(int, dlpack_device)
    for backend in dlpack.devices_for(kind):
        if backend.shares_host_memory or backend.dlpack_device[1] == number:
            return _holders.setdefault(dlpack_device, backend)
    raise _absence(obj, f"on DLPack device {kind, number}, which is none of treadle's", kind)


def _device_holding(tensor: Tensor) -> BackendDevice:
    """The CUDA array interface names no device, so the driver is asked about the address."""
    gpus = dlpack.devices_for(CUDA)
    if not gpus:
        raise _absence(tensor.owner, "in CUDA memory, and treadle has no CUDA device", CUDA)
    # The current one first: it gets an array of no items, and asking another starts that one.
    for gpu in sorted(gpus, key=lambda gpu: gpu is not current.stream._backend):
        if 0 in tensor.shape or gpu.memory.kind_at(tensor.address):
            return gpu
    raise BufferError(f"no GPU has memory at the array's address, {tensor.address:#x}")


def _absence(obj: object, where: str, device_type: int) -> MissingDeviceError:
    reason = dlpack.explain_absent(device_type) or "copy it to the host first"
    return MissingDeviceError(f"the {type(obj).__name__} is {where}; {reason}")


def _follow(queue: Queue, producer: int) -> None:
    """Hold `queue` back until the work now in the stream with this handle is done."""
    if (producer or DEFAULT_HANDLE) != queue.handle:
        queue.wait_for(queue.device.borrow_queue(producer).record())


def _check_torch_tensor(tensor: Any) -> None:
    """PyTorch keeps part of some tensors outside their memory, and its C functions export them."""
    if tensor.requires_grad:
        raise BufferError(
            "the tensor requires grad, and autograd cannot see what treadle does to it; "
            "pass tensor.detach()"
        )
    if tensor.is_meta or str(tensor.layout) != "torch.strided":
        raise BufferError(f"a tensor with layout {tensor.layout} on {tensor.device} has no array")
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError(
            "the tensor's memory has yet to be conjugated or negated; "
            "pass tensor.resolve_conj().resolve_neg()"
        )
