"""`Array`: a strided array in a device's memory."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex

import numpy as np

import treadle as td
from treadle.arrays.allocation import allocate, maker
from treadle.arrays.assignment import as_source, assign, download
from treadle.arrays.layout import (
    Layout,
    Order,
    ShapeLike,
    check_order,
    gives_item,
    has_ellipsis,
    is_advanced,
    view_index,
)
from treadle.arrays.methods import Methods, operator_method
from treadle.arrays.printing import items_text
from treadle.backends.interface import HostArray, View
from treadle.compiler.interruptions import load
from treadle.core.current import current, means_current, resolve_stream
from treadle.core.device import Device
from treadle.core.storage import Storage
from treadle.core.stream import StreamLike

PICKLE_FORMAT = 1


_indexing = functools.partial(load, "treadle.arrays.indexing")
"""A program that takes only views never loads it."""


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
        elif (type(key) is Array and key._view.ndim) or is_advanced(key):
            return _indexing().gather_items(self, key)  # type: ignore[no-any-return]
        elif self._is_late(key) and gives_item(key, self.ndim):  # No view could follow the index.
            part = _indexing().gather_items(self, key)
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

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Array:
        """A view of the imaginary parts, or new zeros if the items are real."""
        return self._sibling(self._view.imag) if self.dtype.kind == "c" else td.zeros_like(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"an Array of {self.dtype} has no imaginary parts to set")
        self.imag[...] = value

    def transpose(self, *order: Any, axes: ShapeLike | None = None) -> Array:
        """A view with the axes in the given order, or reversed."""
        if order and axes is not None:
            raise TypeError("transpose takes its axes by position or by name, not both")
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
        if (section := operator.index(section)) < 1:
            raise ValueError(f"a section has at least 1 row, not {section}")
        return (self[start : start + section] for start in range(0, len(self), section))

    # Changes in place

    def fill(self, value: Any) -> None:
        """Set every item to one value."""
        source = as_source(value, self.dtype)
        if math.prod(source.shape) != 1:
            raise ValueError(f"fill takes one value, not an array of shape {source.shape}")
        assign(self, source)

    def sort(
        self,
        axis: int = -1,
        *,
        descending: bool = False,
        stable: bool = True,
        key: Callable[[Any], Any] | None = None,
    ) -> None:
        """Sort along an axis in place, with the options of `td.sort`."""
        self[...] = td.sort(
            self, operator.index(axis), descending=descending, stable=stable, key=key
        )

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
        assign(result, self, stream)
        return result

    def copy(self, order: Order | str = "C") -> Array:
        """A new array on the same device, with adjacent items."""
        shape, dtype = self._view.shape, self._view.dtype
        strides = None if order == "C" else Layout.of(shape, dtype, order).strides
        result = maker(shape, dtype, self.device, strides)(None)
        assign(result, self)
        return self._passing_on(result)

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
        download(self._conform(ary.view(np.ndarray)), self, stream)
        return ary

    def copy_to_device(self, ary: Any, stream: StreamLike = 0) -> None:
        """Copy in the items of an array of the same shape and dtype.

        A host array may be changed as soon as this returns, unless it is pinned and a stream
        was given.
        """
        source = as_source(ary, queue=resolve_stream(stream)._queue)
        if isinstance(source, Storage):
            assign(self, Storage(self._conform(source._view), source._backend), stream)
        else:
            assign(self, self._conform(source), stream)

    def __setitem__(self, key: Any, value: Any) -> None:
        if key is not ... and (is_advanced(key) or self._is_late(key)):
            _indexing().scatter_items(self, key, value)
        else:
            target = self if key is ... else self[key]
            assign(target, as_source(value, target._view.dtype))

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

    def __trunc__(self) -> int:
        return int(self)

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
        """The Array over another view of this device's memory."""
        return self._passing_on(Array(view, self._backend))

    def _passing_on(self, derived: Array) -> Array:
        """A view, copy or conversion of an item is an item, as one of NumPy's scalars is."""
        if not derived._view.ndim and hasattr(self, "_is_item"):
            derived._is_item = True
        return derived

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
        self.device._queue_for(None).synchronize()
        return self._view

    def _is_late(self, key: Any) -> bool:
        """Whether an index holds an Array that only the launch of a graph can read."""
        if not current.captures:
            return False
        parts = key if isinstance(key, tuple) else (key,)
        return Array in map(type, parts) and self.device._queue_for(None).is_capturing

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


def _unpickle(version: int, *state: Any) -> Array:
    """Pickles refer to this function by name, so it must never move."""
    if version != PICKLE_FORMAT:
        raise ValueError(
            f"the Array was pickled in format {version}, and this treadle reads {PICKLE_FORMAT}; "
            "upgrade treadle"
        )
    (items,) = state
    array = allocate(Layout.like(items), Device())
    assign(array, items)
    return array
