"""OpenGL's buffers and images, registered with a GPU."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.backends.cuda import lifetime
from treadle.backends.cuda.driver import check, cu
from treadle.backends.graphics import Image, Registration
from treadle.backends.memory import Finalizer, Opaque, address_of, bytes_at
from treadle.errors import CUDAError, UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.interface import Queue, View

_FLAGS = {"read_only": 1, "write_discard": 2, "surface_load_store": 4, "texture_gather": 8}
_FLOATS = {"HALF": "float16", "FLOAT": "float32"}
_INTEGERS = re.compile(r"(?:(U)NSIGNED|SIGNED|(U)NORM|SNORM)_(INT\d+)(?:X\d)?")


class CudaRegistration(Registration):
    handle = 0

    def __init__(self, device: CudaDevice, name: int, target: int | None, flags: Set[str]) -> None:
        self._device = device
        self._mapping: object = None
        """A token, by which the views of an earlier mapping can tell that it has ended."""
        bits = sum(map(_FLAGS.__getitem__, flags))
        with device.context:
            try:
                if target is None:
                    self._resource = check(cu.cuGraphicsGLRegisterBuffer(name, bits))
                else:
                    self._resource = check(cu.cuGraphicsGLRegisterImage(name, target, bits))
            except CUDAError as error:
                kind, needs = (
                    ("buffer", "") if target is None else ("image", " of 1, 2 or 4 channels")
                )
                raise type(error)(
                    f"cannot register OpenGL {kind} {name} ({error}): it needs storage{needs}, "
                    f"in a context that is current on this thread and on GPU {device.ordinal}"
                ) from None
        self.handle = int(self._resource)

    @property
    def is_mapped(self) -> bool:
        return self._mapping is not None

    def map_buffer(self, queue: Queue) -> View:
        self._map(queue)
        keeper = Finalizer(partial(lifetime.attempt, partial(self._abandon, self._mapping)))
        with self._device.context:
            try:
                address, size = check(cu.cuGraphicsResourceGetMappedPointer(self._resource))
            except CUDAError:
                self._unmap(queue)
                raise
        return bytes_at(int(address), size, keeper).view(Opaque)

    @contextmanager
    def map_image(self, queue: Queue, layer: int, level: int) -> Iterator[Image]:
        self._map(queue)
        try:
            with self._device.context:
                outcome = cu.cuGraphicsSubResourceGetMappedArray(self._resource, layer, level)
                if outcome[0] == cu.CUresult.CUDA_ERROR_INVALID_VALUE:
                    raise ValueError(f"the image has no layer {layer} with a mipmap level {level}")
                array = check(outcome)
                found = check(cu.cuArray3DGetDescriptor(array))
            shape = (*[found.Depth] * (found.Depth > 0), found.Height or 1, found.Width)
            copy = partial(self._copy, queue, array)
            yield Image(
                (*shape, found.NumChannels),
                _dtype(found.Format),
                read=partial(copy, "src", "dst"),
                write=partial(copy, "dst", "src"),
            )
        finally:
            self._unmap(queue)

    def unmap(self, queue: Queue) -> None:
        self._device.order_after_all(queue)  # An array over the buffer may be in any of them.
        self._unmap(queue)

    def close(self) -> None:
        with self._device.context:
            check(cu.cuGraphicsUnregisterResource(self._resource))
        self.handle = 0

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.handle and not is_finalizing():
            lifetime.attempt(partial(self._abandon, self._mapping))  # If both were in a cycle.
            lifetime.attempt(self.close)

    def _map(self, queue: Queue) -> None:
        with self._device.context:
            check(cu.cuGraphicsMapResources(1, self._resource, queue.handle))
        self._mapping = object()
        queue.note_work()

    def _unmap(self, queue: Queue) -> None:
        with self._device.context:
            check(cu.cuGraphicsUnmapResources(1, self._resource, queue.handle))
        self._mapping = None
        queue.note_work()

    def _abandon(self, mapping: object) -> None:
        if mapping and mapping is self._mapping:
            self.unmap(self._device.default_queue)

    def _copy(self, queue: Any, array: Any, array_side: str, view_side: str, view: View) -> None:
        *depth, height, width, channels = view.shape
        row = width * channels * view.itemsize
        block = cu.CUDA_MEMCPY3D()
        block.WidthInBytes, block.Height, block.Depth = row, height, math.prod(depth)
        for field, value in {
            f"{array_side}MemoryType": cu.CUmemorytype.CU_MEMORYTYPE_ARRAY,
            f"{array_side}Array": array,
            f"{view_side}MemoryType": cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED,
            f"{view_side}Device": address_of(view),
            f"{view_side}Pitch": row,
            f"{view_side}Height": height,
        }.items():
            setattr(block, field, value)
        queue.enqueue(cu.cuMemcpy3DAsync, block)


def _dtype(array_format: Any) -> np.dtype[Any]:
    """The type of one channel."""
    name = cu.CUarray_format(array_format).name.removeprefix("CU_AD_FORMAT_")
    if name in _FLOATS:
        return np.dtype(_FLOATS[name])
    if integer := _INTEGERS.fullmatch(name):
        return np.dtype("".join(integer.groups("")).lower())
    raise UnsupportedError(f"an image of format {name} has no dtype, so it cannot be copied")
