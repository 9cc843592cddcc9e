"""For code that takes any library's arrays, and passes their addresses to kernels of its own."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, SupportsInt, TypeVar

import numpy as np

from treadle.backends import dlpack
from treadle.backends.dlpack import Tensor
from treadle.backends.interface import (
    CUDA,
    CUDA_HOST,
    CUDA_MANAGED,
    DLPACK_HOST,
    BackendDevice,
    Queue,
    View,
)
from treadle.backends.memory import Kind
from treadle.core import foreign
from treadle.core.buffer import Buffer
from treadle.core.device import device_of
from treadle.core.dlpack import UNORDERED, DLPackExporter
from treadle.core.managed import discard_batch, discard_prefetch_batch, prefetch_batch
from treadle.core.options import as_options
from treadle.core.storage import current_queue
from treadle.core.tensor_map import TensorMapDescriptor
from treadle.core.tensor_map_options import (
    DataTypeLike,
    TensorMapDescriptorOptions,
    TensorMapInterleave,
    TensorMapL2Promotion,
    TensorMapOOBFill,
    TensorMapSwizzle,
)

__all__ = [
    "StridedMemoryView",
    "args_viewable_as_strided_memory",
    "discard_batch",
    "discard_prefetch_batch",
    "prefetch_batch",
]

_Result = TypeVar("_Result")
_KINDS: dict[int, Kind] = {CUDA_HOST: "pinned", CUDA_MANAGED: "managed"}


class StridedMemoryView(DLPackExporter):
    """Where the items of an array lie. It keeps them alive, and never reads them.

    `stream_ptr` is the handle of the stream that will use the items, which is made to wait for
    the array's producer. None is the current stream, and -1 orders nothing.
    """

    __slots__ = ("_backend", "_exporting_obj", "_is_on_device", "_is_typed", "_tensor")
    _is_on_device: bool
    """False for another library's ordinary host memory."""
    _exporting_obj: object
    _is_typed: bool
    _tensor: Tensor

    def __new__(cls, obj: object, stream_ptr: SupportsInt | None = None) -> Self:
        return cls.from_any_interface(obj, stream_ptr)

    @classmethod
    def from_any_interface(cls, obj: object, stream_ptr: SupportsInt | None = None) -> Self:
        """View an array by DLPack, or else by the CUDA array interface."""
        if hasattr(obj, "__dlpack__"):
            return cls.from_dlpack(obj, stream_ptr)
        _require(obj, "__dlpack__", "__cuda_array_interface__")
        return cls.from_cuda_array_interface(obj, stream_ptr)

    @classmethod
    def from_dlpack(cls, obj: Any, stream_ptr: SupportsInt | None = None) -> Self:
        """View an array by DLPack."""
        if isinstance(obj, DLPackExporter):  # Directly, since a capsule could not hold records.
            tensor = foreign.read_own(obj, functools.partial(_queue_at, stream_ptr))
            return cls._of(tensor, obj, obj._backend)
        _require(obj, "__dlpack__")
        tensor, backend = foreign.read_dlpack(obj, functools.partial(_queue_at, stream_ptr))
        if obj.__dlpack_device__()[0] == CUDA_HOST:  # Every GPU can use pinned memory.
            backend = next(iter(dlpack.devices_for(CUDA)), backend)
        return cls._of(tensor, obj, None if backend.shares_host_memory else backend)

    @classmethod
    def from_cuda_array_interface(cls, obj: Any, stream_ptr: SupportsInt | None = None) -> Self:
        """View an array by the CUDA array interface."""
        interface = _require(obj, "__cuda_array_interface__")
        consumer = functools.partial(_queue_at, stream_ptr)
        tensor, backend = foreign.read_cuda_interface(interface, obj, consumer)
        return cls._of(tensor, obj, backend)

    @classmethod
    def from_array_interface(cls, obj: object) -> Self:
        """View a host array by NumPy's array interface."""
        _require(obj, "__array_interface__")
        array = np.asarray(obj)
        return cls._of(foreign.read_interface(array.__array_interface__, array), obj, None)

    @classmethod
    def from_buffer(
        cls,
        buffer: Buffer,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        *,
        itemsize: int | None = None,
        dtype: Any = None,
        is_readonly: bool = False,
    ) -> Self:
        """View a buffer's bytes as items, and order nothing. `strides` count items."""
        if not isinstance(buffer, Buffer):
            raise TypeError(f"expected a Buffer, not {type(buffer).__name__}")
        if dtype is None and (itemsize is None or itemsize < 1):
            raise ValueError("give a dtype, or an itemsize of at least 1")
        item = np.dtype(f"V{itemsize}" if dtype is None else dtype)
        if item.hasobject or not item.itemsize:
            raise TypeError(f"a buffer's bytes cannot be items of dtype {item}")
        if itemsize not in (None, item.itemsize):
            raise ValueError(f"itemsize is {itemsize}, but that of {item} is {item.itemsize}")
        shape = tuple(map(operator.index, shape))
        steps = dlpack.c_strides(shape, 1) if strides is None else strides
        if len(steps) != len(shape) or min(shape, default=0) < 0:
            raise ValueError(f"no array has shape {shape} and strides {strides}")
        byte_strides = tuple(operator.index(step) * item.itemsize for step in steps)
        tensor = foreign.read_own(buffer, lambda _: None)
        tensor = tensor._replace(shape=shape, strides=byte_strides, dtype=item)
        low, high = tensor.extent
        if low < 0 or high > buffer.size:
            raise ValueError(f"the items span bytes {low} to {high} of a buffer of {buffer.size}")
        tensor = tensor._replace(is_readonly=is_readonly or tensor.is_readonly)
        view = cls._of(tensor, buffer, buffer._backend)
        view._is_typed = dtype is not None
        return view

    @classmethod
    def _of(cls, tensor: Tensor, obj: object, backend: BackendDevice | None) -> Self:
        if any(stride % tensor.dtype.itemsize for stride in tensor.strides):
            raise ValueError(
                f"strides of {tensor.strides} bytes are not whole items of {tensor.dtype.itemsize}"
            )
        if backend and not backend.shares_host_memory:
            # Like any view of a device, this holds the owner until the queued work is done.
            tensor = tensor._replace(owner=backend.memory.view_at(tensor.address, 0, tensor.owner))
        view = object.__new__(cls)
        view._tensor, view._exporting_obj = tensor, obj
        view._backend = backend or foreign.device_at(DLPACK_HOST, obj)
        view._is_on_device = backend is not None
        view._is_typed = True
        return view

    @property
    def _view(self) -> View:  # type: ignore[override]
        if name := self._tensor.foreign_type:
            raise BufferError(f"a view of dtype {name} cannot be exported: use its exporting_obj")
        return self._tensor.view_on(self._backend)

    @property
    def _kind(self) -> Kind:  # type: ignore[override]
        return _KINDS.get(self._tensor.device[0], "device")

    @property
    def ptr(self) -> int:
        """The address of the first item."""
        return self._tensor.address

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._tensor.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The items, not bytes, from one item to the next along each axis."""
        return tuple(stride // self._tensor.dtype.itemsize for stride in self._tensor.strides)

    @property
    def size(self) -> int:
        """The number of items."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of the items, or None if only their size was given."""
        if not (name := self._tensor.foreign_type):
            return self._tensor.dtype if self._is_typed else None
        try:
            return np.dtype(name)
        except (TypeError, ValueError):
            raise NotImplementedError(
                f"NumPy has no dtype {name}; `import ml_dtypes` adds bfloat16 and the 8-bit floats"
            ) from None

    @property
    def device_id(self) -> int:
        """The number of the device that holds the items; -1 for another library's host array."""
        return device_of(self._backend).device_id if self._is_on_device else -1

    @property
    def is_device_accessible(self) -> bool:
        """Whether there is such a device."""
        return self._is_on_device

    @property
    def readonly(self) -> bool:
        """Whether the items must not be written."""
        return self._tensor.is_readonly

    @property
    def exporting_obj(self) -> object:
        """The array or buffer that is viewed."""
        return self._exporting_obj

    def as_tensor_map(
        self,
        box_dim: Sequence[int] | None = None,
        *,
        options: TensorMapDescriptorOptions | Mapping[str, Any] | None = None,
        element_strides: Sequence[int] | None = None,
        data_type: DataTypeLike = None,
        interleave: TensorMapInterleave | str | None = None,
        swizzle: TensorMapSwizzle | str | None = None,
        l2_promotion: TensorMapL2Promotion | str | None = None,
        oob_fill: TensorMapOOBFill | str | None = None,
    ) -> TensorMapDescriptor:
        """A tensor map of the items. Give a `TensorMapDescriptorOptions`, or else its fields."""
        fields = {
            "box_dim": box_dim,
            "element_strides": element_strides,
            "data_type": data_type,
            "interleave": interleave,
            "swizzle": swizzle,
            "l2_promotion": l2_promotion,
            "oob_fill": oob_fill,
        }
        given = {name: value for name, value in fields.items() if value is not None}
        if options is not None and given:
            raise TypeError(f"give options or {', '.join(given)}, not both")
        chosen = as_options(TensorMapDescriptorOptions, given if options is None else options)
        return TensorMapDescriptor._over(self, chosen)

    def __repr__(self) -> str:
        dtype = self._tensor.foreign_type or self.dtype
        return (
            f"StridedMemoryView(ptr={self.ptr:#x}, shape={self.shape}, strides={self.strides}, "
            f"dtype={dtype}, device_id={self.device_id}, readonly={self.readonly})"
        )


class _Viewable:
    """An argument that is viewed only once the function knows its stream."""

    def __init__(self, obj: object) -> None:
        _require(obj, "__dlpack__", "__cuda_array_interface__")
        self.obj = obj

    def view(self, stream_ptr: SupportsInt | None = None) -> StridedMemoryView:
        return StridedMemoryView.from_any_interface(self.obj, stream_ptr)


def args_viewable_as_strided_memory(
    arg_indices: Sequence[int],
) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Decorate a function, so that the arguments at these positions have `.view(stream_ptr)`."""
    positions = frozenset(map(operator.index, arg_indices))

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> _Result:
            viewable = (_Viewable(arg) if n in positions else arg for n, arg in enumerate(args))
            return function(*viewable, **keywords)

        return call

    return decorate


def _require(obj: object, *protocols: str) -> Any:
    """The attribute of the first of the protocols that `obj` has."""
    for name in protocols:
        if (attribute := getattr(obj, name, None)) is not None:
            return attribute
    raise BufferError(f"the {type(obj).__name__} has no {' or '.join(protocols)}")


def _queue_at(stream_ptr: SupportsInt | None, backend: BackendDevice) -> Queue | None:
    if stream_ptr is None:
        return current_queue(backend)
    if (handle := int(stream_ptr)) < UNORDERED:
        raise ValueError(f"stream_ptr is a stream's handle, -1 or None, not {handle}")
    return None if handle == UNORDERED else backend.borrow_queue(handle)


def __dir__() -> list[str]:
    return __all__
