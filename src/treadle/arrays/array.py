"""`Array`: a strided array in a device's memory."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from ctypes import addressof, c_char
from functools import partial
from typing import Any, SupportsIndex, cast

import numpy as np

import treadle as td
from treadle.arrays.assignment import copy_by_kernel, is_plain, wants_kernel
from treadle.arrays.layout import (
    Layout,
    Order,
    ShapeLike,
    check_broadcast,
    check_order,
    gives_item,
    has_ellipsis,
    is_advanced,
    view_index,
)
from treadle.arrays.methods import Methods, operator_method
from treadle.arrays.printing import items_text
from treadle.backends.interface import HostArray, Queue, View
from treadle.backends.memory import address_of
from treadle.compiler.cache import memoized
from treadle.core.current import current, means_current, resolve_stream
from treadle.core.device import Device
from treadle.core.storage import Storage, import_array
from treadle.core.stream import StreamLike
from treadle.core.transfer import transfer

PICKLE_FORMAT = 1
_SMALL_BYTES = 64 << 10
"""Up to here the host's own allocator reuses memory as well as a pool does, and is quicker."""


def _equality(name: str, on_host: Callable[[Any, Any], Any]) -> Callable[[Array, Any], Any]:
    of_numbers = operator_method(name)

    def method(self: Array, other: Any) -> Any:
        if self._view.dtype.names is None or not isinstance(other, Array | np.void):
            return of_numbers(self, other)
        use = "be compared as a record"
        return on_host(self._scalar(use), other._scalar(use) if isinstance(other, Array) else other)

    return method


class Array(Methods):
    """An array on a device, made by `to_device`, `zeros` and their like.

    Indexing gives views, down to `x[0]`: a 0-d array that converts, computes and prints as a
    number. Whatever reads items waits for the current stream and raises a kernel's pending error.
    """

    __slots__ = ("_is_item",)
    _is_item: bool
    """Set only where NumPy gives a scalar, so that `total = x[0]; total += 1` leaves `x` alone."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._view.ndim

    @property
    def size(self) -> int:
        """The number of items."""
        return self._view.size

    @property
    def itemsize(self) -> int:
        """The bytes in one item."""
        return self._view.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the items."""
        return self._view.nbytes

    @property
    def flags(self) -> dict[str, bool]:
        """NumPy's flags C_CONTIGUOUS, F_CONTIGUOUS and WRITEABLE."""
        return {
            "C_CONTIGUOUS": self.is_c_contiguous(),
            "F_CONTIGUOUS": self.is_f_contiguous(),
            "WRITEABLE": self._is_writable,
        }

    def is_c_contiguous(self) -> bool:
        """Whether the items are adjacent, with the last axis fastest."""
        return self._view.flags.c_contiguous

    def is_f_contiguous(self) -> bool:
        """Whether the items are adjacent, with the first axis fastest."""
        return self._view.flags.f_contiguous

    # Views

    def __getitem__(self, key: Any) -> Array:
        if type(key) is int or type(key) is slice:
            part = Array(self._view[key, ...], self._backend)
        elif is_advanced(key):
            from treadle.arrays.indexing import gather_items

            return gather_items(self, key)
        elif self._is_late(key) and gives_item(key, self.ndim):  # No view could follow the index.
            from treadle.arrays.indexing import gather_items

            part = gather_items(self, key)
        else:
            part = self._sibling(self._view[view_index(key)])
        if not part._view.ndim and not has_ellipsis(key):
            part._is_item = True
        return part

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d Array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Array:
        """A view with the last two axes swapped."""
        return td.matrix_transpose(self)

    @property
    def real(self) -> Array:
        """A view of the real parts."""
        return self._sibling(self._view.real)

    @property
    def imag(self) -> Array:
        """A view of the imaginary parts, or new zeros if the items are real."""
        return self._sibling(self._view.imag) if self.dtype.kind == "c" else td.zeros_like(self)

    def transpose(self, *order: Any, axes: ShapeLike | None = None) -> Array:
        """A view with the axes in the given order, or reversed."""
        return self._sibling(self._view.transpose(*order or (axes,)))

    def reshape(self, *shape: Any, order: Order | str = "C") -> Array:
        """The items in another shape: a view where strides can express it, else a copy."""
        order = check_order(order)
        try:
            return self._sibling(self._view.reshape(*shape, order=order, copy=False))
        except ValueError:
            lengths = np.broadcast_to(False, self.shape).reshape(*shape).shape  # Or raises again.
            return self.copy(order).reshape(lengths, order=order)

    def ravel(self, order: Order | str = "C") -> Array:
        """The items along one axis: a view where a stride can express it, else a copy."""
        return self.reshape(self.size, order=order)

    def flatten(self, order: Order | str = "C") -> Array:
        """A copy of the items along one axis."""
        return self.copy(order).ravel(order)

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> Array:
        """A view without the axes of length 1, or without the given ones among them."""
        return self._sibling(self._view.squeeze(axis))

    def view(self, dtype: Any) -> Array:
        """The same bytes as items of another type. The last axis changes length to suit."""
        return self._sibling(self._view.view(np.dtype(dtype)))

    def split(self, section: int) -> Iterator[Array]:
        """Views of `section` rows each; the last may have fewer."""
        if section < 1:
            raise ValueError(f"a section has at least 1 row, not {section}")
        return (self[start : start + section] for start in range(0, len(self), section))

    # Changes in place

    def fill(self, value: Any) -> None:
        """Set every item to one value."""
        self._assign(cast(Any, as_source(value, self.dtype)).reshape(()))

    def sort(self, axis: int = -1, **options: Any) -> None:
        """Sort along an axis in place, with the options of `td.sort`."""
        self[...] = td.sort(self, operator.index(axis), **options)

    def __imatmul__(self, other: Any) -> Array:
        product = td.matmul(self, other)
        if product.shape != self.shape:
            raise ValueError(f"a product of shape {product.shape} cannot replace {self.shape}")
        if not np.can_cast(product.dtype, self.dtype, "same_kind"):
            raise TypeError(f"a product of {product.dtype} cannot replace items of {self.dtype}")
        self[...] = product
        return self

    # Copies

    def to_device(self, device: Device | int | str, /, *, stream: StreamLike = None) -> Array:
        """A copy on another device, or this array if it is there. `stream` is that device's."""
        if (target := Device(device)) is self.device:
            return self
        result = allocate(Layout.like(self._view), target, stream)
        result._assign(self, stream)
        return result

    def copy(self, order: Order | str = "C") -> Array:
        """A new array on the same device, with adjacent items."""
        shape, dtype = self._view.shape, self._view.dtype
        strides = None if order == "C" else Layout.of(shape, dtype, order).strides
        result = maker(shape, dtype, self.device, strides)(None)
        result._assign(self)
        return result

    def copy_to_host(self, ary: HostArray | None = None, stream: StreamLike = 0) -> HostArray:
        """Copy the items into `ary`, or into a new NumPy array, and return that.

        This waits, unless it is given a stream and `ary` is pinned.
        """
        if means_current(stream) or ary is None:
            self._check_read()
        if ary is None:
            ary = np.empty_like(self._view, subok=False)
        elif not isinstance(ary, np.ndarray):
            raise TypeError(f"copy_to_host fills a NumPy array, not {type(ary).__name__}")
        elif not ary.flags.writeable:
            raise ValueError("the host array is read-only")
        target = self._conform(ary.view(np.ndarray))
        queue = self._queue(stream)
        if self._is_host_copy_by_kernel(target, self._view, queue):
            queue.synchronize()
            copy_by_kernel(self._sibling(target), self, stream)
        else:
            queue.download(target, self._view, wait=means_current(stream))
        return ary

    def copy_to_device(self, ary: Any, stream: StreamLike = 0) -> None:
        """Copy in the items of an array of the same shape and dtype.

        A host array may be changed as soon as this returns, unless it is pinned and a stream
        was given.
        """
        source = as_source(ary, queue=resolve_stream(stream)._queue)
        if isinstance(source, Storage):
            self._assign(Storage(self._conform(source._view), source._backend), stream)
        else:
            self._assign(self._conform(source), stream)

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_advanced(key) or self._is_late(key):
            from treadle.arrays.indexing import scatter_items

            scatter_items(self, key, value)
        else:
            target = self if key is ... else self[key]
            target._assign(as_source(value, target.dtype))

    def __deepcopy__(self, memo: object = None) -> Array:
        """Unlike a pickle, a copy stays on its device."""
        return self.copy("F" if self._view.flags.fnc else "C")

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (PICKLE_FORMAT, self.copy_to_host())

    # Reads

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is not False:
            return np.asarray(self.copy_to_host(), dtype)
        if not self._backend.shares_host_memory:
            raise ValueError(f"an Array on {self.device!r} reaches NumPy only by a copy")
        self.device.sync()
        return np.asarray(self._view.view(), dtype, copy=False)

    def item(self) -> Any:
        """The only item, as a Python number, or as a tuple if it is a record."""
        return self._only("give an item").item()

    def tolist(self) -> Any:
        """The items as nested lists of Python numbers."""
        return self.copy_to_host().tolist()

    def __bool__(self) -> bool:
        return bool(self._only("be true or false"))

    def __int__(self) -> int:
        return int(self._scalar("become an int").item())

    def __float__(self) -> float:
        return float(self._scalar("become a float").item())

    def __complex__(self) -> complex:
        return complex(self._scalar("become a complex").item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"an Array of {self.dtype} cannot be an index")
        return int(self._scalar("be an index"))

    def __round__(self, ndigits: SupportsIndex | None = None) -> Any:
        return round(self._scalar("be rounded").item(), ndigits)

    def __contains__(self, value: object) -> bool:
        return value in self.copy_to_host()

    # Equality, which single records have too

    __hash__ = None  # type: ignore[assignment]
    __eq__, __ne__ = _equality("equal", operator.eq), _equality("not_equal", operator.ne)
    # Text

    def __format__(self, spec: str) -> str:
        return format(self._scalar("be formatted"), spec) if spec else str(self)

    def __str__(self) -> str:
        return items_text(self) if self.ndim else str(self.copy_to_host())

    def __repr__(self) -> str:
        if not self.ndim:
            return str(self)
        items = items_text(self, separator=", ", prefix="Array(")
        shape = "" if self.size and "..." not in items else f"shape={self.shape}, "
        return f"Array({items}, {shape}dtype={self.dtype}, device={self.device._label!r})"

    def _sibling(self, view: View) -> Array:
        return Array(view, self._backend)

    def _queue(self, stream: StreamLike) -> Queue:
        return self.device._queue_for(stream)

    def _scalar(self, use: str) -> Any:
        if self.ndim:
            raise TypeError(
                f"only a 0-d Array can {use}, and this has shape {self.shape}; "
                "copy_to_host() gives a NumPy array"
            )
        return self._on_host()[()]

    def _on_host(self) -> HostArray:
        """The items as they are now, to be read at once."""
        if not self._backend.shares_host_memory or self._view.dtype.names:  # A record is a view.
            return self.copy_to_host()
        self._check_read()
        self._queue(None).synchronize()
        return self._view

    def _is_late(self, key: Any) -> bool:
        """Whether an index holds an Array that only the launch of a graph can read."""
        if not current.captures:
            return False
        parts = key if isinstance(key, tuple) else (key,)
        return Array in map(type, parts) and self._queue(None).is_capturing

    def _only(self, use: str) -> HostArray:
        if self.size != 1:
            raise ValueError(f"only an Array of one item can {use}, and this has {self.size}")
        return self._on_host()

    def _conform(self, other: View) -> View:
        """The other side of a copy, in this shape. Only axes of length 1 may differ."""
        if other.dtype != self.dtype:
            raise TypeError(f"cannot copy between dtypes {self.dtype} and {other.dtype}")
        if other.shape == self.shape:
            return other
        if other.squeeze().shape != self._view.squeeze().shape:
            raise ValueError(f"cannot copy between shapes {self.shape} and {other.shape}")
        return other.reshape(self.shape, copy=False)

    def _assign(self, source: Storage | HostArray, stream: StreamLike = 0) -> None:
        """Set every item, broadcasting and converting as NumPy's assignment does."""
        if not self._is_writable:
            raise ValueError("the Array is read-only")
        if source.shape != self._view.shape:
            check_broadcast(source.shape, self.shape)
        if source.dtype != self._view.dtype and not np.can_cast(source.dtype, self.dtype, "unsafe"):
            raise TypeError(f"cannot convert dtype {source.dtype} to {self.dtype}")
        if not isinstance(source, Storage):
            queue = self._queue(stream)
            if source.dtype != self.dtype and self._backend.memory.is_pinned(source):
                queue.synchronize()  # The host converts, and earlier work may write the source.
            items = source.astype(self.dtype, copy=False)
            if items.size == 1 and wants_kernel(self._view, items, self._backend):
                copy_by_kernel(self, items.flat[0], stream)
            elif self._is_host_copy_by_kernel(self._view, items, queue):
                copy_by_kernel(self, self._sibling(items), stream)
            else:
                queue.upload(self._view, items, wait=means_current(stream))
        elif source._backend is not self._backend:
            transfer(self._view, self.device, source._view, source.device, stream)
        elif source._descriptor == self._descriptor and source.dtype == self.dtype:
            return  # The last step of `x[a:b] += 1`.
        elif wants_kernel(self._view, source._view, self._backend):
            copy_by_kernel(self, source, stream)
        else:
            self._queue(stream).copy(self._view, source._view)

    def _is_host_copy_by_kernel(self, target: View, source: View, queue: Queue) -> bool:
        """A kernel can reach the host's array, and is done on return, in a CPU's default queue."""
        backend = self._backend
        is_inline = backend.shares_host_memory and queue is backend.default_queue
        return is_inline and is_plain(target, source) and wants_kernel(target, source, backend)


def allocate(
    layout: Layout, device: Device, stream: StreamLike = 0, is_zeroed: bool = False
) -> Array:
    """A new array, ready for the next work of `stream`."""
    backend, queue = device._backend, device._queue_for(stream)
    if device._memory_resource is None:
        take = partial(backend.memory.allocate, queue=queue, is_zeroed=is_zeroed)
    else:
        take = partial(_take_from_resource, device, stream, is_zeroed)
    return Array(layout.place(take), backend)


@memoized(512)
def maker(
    shape: tuple[int, ...],
    dtype: Any,
    device: Device,
    strides: tuple[int, ...] | None = None,
    is_pooled: bool = False,
) -> Callable[[StreamLike], Array]:
    """A quicker `allocate`, for results. Their items are adjacent, in C's order or by `strides`."""
    layout, backend = Layout.of(shape, dtype, strides=strides), device._backend
    shape, dtype, steps = layout
    size = math.prod(shape) * dtype.itemsize
    if not 0 < size <= sys.maxsize // 2:
        return partial(allocate, layout, device)
    is_small = size <= _SMALL_BYTES and backend.shares_host_memory and not is_pooled
    # Some records have no buffer to take an address from.
    is_small = is_small and dtype.names is None and layout == Layout.of(shape, dtype)
    twin = None

    def make(stream: StreamLike) -> Array:
        nonlocal twin
        if device._memory_resource is not None:
            return allocate(layout, device, stream)
        if is_small:
            view: Any = np.empty(shape, dtype)
            address = addressof(c_char.from_buffer(view))
        else:
            memory = backend.memory.allocate(size, device._queue_for(stream))
            view = type(memory)(shape, dtype, memory, 0, steps)
            address = address_of(view)
        twin = twin or Array(view, backend)._twins()
        return twin(view, address)

    return make


def _take_from_resource(device: Device, stream: StreamLike, is_zeroed: bool, size: int) -> View:
    from treadle.core.buffer import Buffer

    is_early = device._queue_for(stream).is_capturing  # A graph's arrays are made at capture.
    buffer = device.allocate(size or 1, stream=device.default_stream if is_early else stream)
    if not (isinstance(buffer, Buffer) and buffer.device is device and buffer.size >= size):
        raise ValueError(
            f"{device.memory_resource!r} was asked for {size} bytes on {device._label}, "
            f"and gave {buffer!r}"
        )
    if is_zeroed:
        buffer.fill(0, stream=stream)
    return buffer._view


def as_source(obj: Any, dtype: Any = None, queue: Queue | None = None) -> Storage | HostArray:
    """An array of any library as it is, or else numbers and lists as a host array of `dtype`.

    Another library's array is ready for the next work of `queue`, or of the current stream.
    """
    if isinstance(obj, np.ndarray):
        return obj.view(np.ndarray)
    storage = import_array(obj, queue)
    if storage is None:
        return np.asarray(obj, dtype)
    # Another library may change its host array at any time after a copy from it returns.
    is_foreign_host = storage is not obj and storage._backend.shares_host_memory
    return storage._view if is_foreign_host else storage


def _unpickle(version: int, *state: Any) -> Array:
    """Pickles refer to this function by name, so it must never move."""
    if version != PICKLE_FORMAT:
        raise ValueError(
            f"the Array was pickled in format {version}, and this treadle reads {PICKLE_FORMAT}; "
            "upgrade treadle"
        )
    (items,) = state
    array = allocate(Layout.like(items), Device())
    array._assign(items)
    return array
