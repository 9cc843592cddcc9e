"""Tensor maps, which tell a GPU's copy engine how to move boxes of an array."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from treadle.backends.dlpack import Tensor
from treadle.backends.interface import View
from treadle.backends.tensor_maps import Tiling
from treadle.compiler.interruptions import uninterrupted
from treadle.core.device import Device, device_of
from treadle.core.storage import Descriptor
from treadle.core.tensor_map_options import (
    DataTypeLike,
    TensorMapDataType,
    TensorMapDescriptorOptions,
    TensorMapInterleave,
    TensorMapL2Promotion,
    TensorMapOOBFill,
    TensorMapSwizzle,
)

if TYPE_CHECKING:
    from treadle.core.utils import StridedMemoryView


class TensorMapDescriptor:
    """The argument for a kernel's `const __grid_constant__ CUtensorMap`. It keeps its array alive.

    A launch, or a graph, takes the map as it is at that moment.
    """

    __slots__ = ("_data_type", "_device", "_encoded", "_size", "_tiling")
    _data_type: TensorMapDataType
    _device: Device
    _encoded: Descriptor
    _size: int
    """The bytes from the first item to the end of the last."""
    _tiling: Tiling

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError(
            "TensorMapDescriptor is not made directly: use StridedMemoryView.as_tensor_map()"
        )

    @classmethod
    def _over(cls, view: StridedMemoryView, options: TensorMapDescriptorOptions) -> Self:
        descriptor = object.__new__(cls)
        descriptor._device = device = _device_for(view)
        device._backend.require("tensor maps")
        data_type = descriptor._data_type = _data_type(options.data_type, view)
        fill = TensorMapOOBFill(options.oob_fill)
        if fill is not TensorMapOOBFill.NONE and "float" not in data_type:
            raise ValueError(f"only floats can be filled with NaN, not items of {data_type}")
        shape, strides = _layout(view._tensor, data_type)
        steps = (1,) * len(shape) if options.element_strides is None else options.element_strides
        tiling = Tiling(
            view.ptr,
            shape,
            strides,
            data_type._itemsize,
            _integers("box_dim", options.box_dim),
            _integers("element_strides", steps),
            int(data_type),
            int(TensorMapInterleave(options.interleave)),
            int(TensorMapSwizzle(options.swizzle)),
            int(TensorMapL2Promotion(options.l2_promotion)),
            int(fill),
        )
        descriptor._size = view._tensor.extent[1]
        descriptor._encode(tiling, view)
        return descriptor

    @staticmethod
    def is_supported(device: Device | int | str | None = None) -> bool:
        """Whether a device, by default the current one, has tensor maps."""
        return Device(device)._backend.has("tensor maps")

    @property
    def device(self) -> Device:
        """The device whose kernels take the map."""
        return self._device

    def replace_address(self, tensor: object) -> None:
        """Describe another array of the same shape and strides, or a flat one that is as large."""
        with uninterrupted():
            from treadle.core.utils import StridedMemoryView
        view = tensor if isinstance(tensor, StridedMemoryView) else StridedMemoryView(tensor)
        if (device := _device_for(view, self._device)) is not self._device:
            raise ValueError(
                f"the array is on {device._label}, and the tensor map on {self._device._label}"
            )
        old = self._tiling
        if view.strides == (1,):
            if (size := view._tensor.extent[1]) < self._size:
                raise ValueError(f"the tensor map spans {self._size} bytes, and the array {size}")
        elif (layout := _layout(view._tensor, self._data_type)) != (old.shape, old.strides):
            raise ValueError(
                f"the tensor map has shape {old.shape} and byte strides {old.strides}, "
                f"and the array {layout[0]} and {layout[1]}"
            )
        self._encode(old._replace(address=view.ptr), view)

    def __reduce__(self) -> Any:
        raise TypeError("TensorMapDescriptor belongs to this process and cannot be pickled")

    def __repr__(self) -> str:
        return (
            f"<TensorMapDescriptor of {self._data_type}{list(self._tiling.shape)} in boxes of "
            f"{self._tiling.box} on {self._device._label}>"
        )

    def _encode(self, tiling: Tiling, view: StridedMemoryView) -> None:
        encoded = Descriptor(self._device._backend.encode_tensor_map(tiling))
        encoded.owner = cast(View, view._tensor.owner)
        self._tiling, self._encoded = tiling, encoded


def _device_for(view: StridedMemoryView, user: Device | None = None) -> Device:
    """The device that holds the items, or the one that uses them if they are shared."""
    if not view.is_device_accessible:
        raise ValueError("a tensor map describes a device's memory, not a host array")
    home = device_of(view._backend)
    stream = user.default_stream if user else None
    return home if view._kind == "device" else home._sharer_for(stream)


def _data_type(given: DataTypeLike, view: StridedMemoryView) -> TensorMapDataType:
    if isinstance(given, str | Integral):
        return TensorMapDataType(given)
    dtype = view._tensor.dtype if given is None else np.dtype(given)
    name = (given is None and view._tensor.foreign_type) or str(dtype)
    if name not in list(TensorMapDataType):
        raise ValueError(
            f"a tensor map has no items of {name}: to move their bits, give an unsigned data_type"
        )
    return TensorMapDataType(name)


def _layout(
    tensor: Tensor, data_type: TensorMapDataType
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and byte strides when the rows are read as other items, as by NumPy's `view`."""
    shape, strides = tensor.shape, tensor.strides
    old, new = tensor.dtype.itemsize, data_type._itemsize
    if old == new or not shape:
        return shape, strides
    if (shape[-1] > 1 and strides[-1] != old) or shape[-1] * old % new:
        raise ValueError(
            f"a row of {shape[-1]} items of {old} bytes, {strides[-1]} apart, "
            f"cannot be read as {data_type}"
        )
    return (*shape[:-1], shape[-1] * old // new), (*strides[:-1], new)


def _integers(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name} needs an integer for each axis, not {values!r}") from None
