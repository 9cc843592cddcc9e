"""What algorithms take as their data: arrays of any library, iterators, and stand-ins."""

from __future__ import annotations

import operator
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.backends.interface import BackendDevice, Queue, View
from treadle.compiler.frontend.values import Inlined
from treadle.compiler.types import check_dtype
from treadle.compute.access import read, write
from treadle.compute.items import Dtype, each
from treadle.core.storage import Storage, import_array

ENDLESS = 1 << 62
DataLike: TypeAlias = Any
"""An array of any library, or an iterator."""


class Use(NamedTuple):
    """An array that an iterator reaches."""

    view: View
    backend: BackendDevice | None
    """None for a host array, which any device may be given."""
    first: int | None = 0
    """The item that is the iterator's item 0, if they go on in step."""
    step: int = 1
    is_written: bool = True
    """Whether writing to the iterator writes to the array."""


class Iterator(Inlined):
    """Items that are worked out when a kernel asks for them. `it + n` is `it`, moved on by n."""

    dtype: Dtype
    """The type of the items."""
    _start = -ENDLESS
    _stop = ENDLESS
    """The positions at which it has items."""
    _uses: tuple[Use, ...] = ()
    _is_readable = True
    _is_writable = False
    _has_effects = False
    """Whether reading it twice could be told from reading it once."""

    def __add__(self, count: int) -> Iterator:
        return Moved(self, whole(count, "an iterator's offset", -ENDLESS))

    def _follow(self, *parts: Iterator) -> None:
        """Take on the limits of the iterators that this one reads or writes in step."""
        self._start = max(part._start for part in parts)
        self._stop = min(part._stop for part in parts)
        self._uses = tuple(use for part in parts for use in part._uses)
        self._is_readable = all(part._is_readable for part in parts)
        self._is_writable = all(part._is_writable for part in parts)
        self._has_effects = any(part._has_effects for part in parts)

    # The rest is kernel code. Subclasses add `_read(i)` or `_write(i, item)`.

    def _read_run(self, start: int, count: int) -> tuple[Any, ...]:
        return each(lambda n: read(self, start + n), range(count))

    def _write_run(self, start: int, items: tuple[Any, ...]) -> None:
        each(lambda n, item: write(self, start + n, item), range(len(items)), items)


class Moved(Iterator):
    """Item i is item `origin + step * i` of another iterator, for a step of 1 or -1."""

    def __init__(self, underlying: Iterator, origin: int, step: int = 1) -> None:
        self._follow(underlying)
        self._items, self._origin = lowered(underlying), origin
        self.dtype = underlying.dtype
        start, stop = self._start - origin, self._stop - origin
        start, stop = (start, stop) if step > 0 else (1 - stop, 1 - start)
        self._start, self._stop = max(start, -ENDLESS), min(stop, ENDLESS)
        self._uses = tuple(
            use._replace(first=use.first + use.step * origin, step=use.step * step)
            if use.first is not None
            else use
            for use in self._uses
        )
        self._step = Step(step)

    def _read(self, i: int) -> Any:
        return read(self._items, self._origin + self._step.value * i)

    def _write(self, i: int, item: Any) -> None:
        write(self._items, self._origin + self._step.value * i, item)


class Step(Enum):
    """An enum, since a kernel is compiled for its members and only given its integers."""

    FORWARD = 1
    BACK = -1


class Items(Iterator):
    """An array, as the iterators see it. Kernels are given the array itself."""

    def __init__(self, obj: object, name: str) -> None:
        array = as_array(obj, name)
        view = view_of(array)
        # Another library's array is imported at each launch, which orders it after its producer.
        self._array = array if isinstance(obj, np.ndarray | Storage | ProxyArray) else obj
        self.dtype, self._start, self._stop = view.dtype, 0, view.size
        self._uses = (Use(view, getattr(array, "_backend", None)),)
        self._is_writable = view.flags.writeable


def as_iterator(obj: object, name: str) -> Iterator:
    return obj if isinstance(obj, Iterator) else Items(obj, name)


def lowered(iterator: Iterator) -> Any:
    """What a kernel is given for an iterator."""
    return iterator._array if isinstance(iterator, Items) else iterator


def as_array(obj: object, name: str, queue: Queue | None = None) -> Storage | View:
    """A NumPy array if the memory is another library's on the host. It is flat if it can be."""
    if isinstance(obj, ProxyArray):
        return np.empty(0, obj.dtype).view(ProxyView)
    if isinstance(obj, np.ndarray) and hasattr(obj, "_mask"):  # `np.ma` is slow to load.
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; pass its .data")
    try:
        if (array := import_array(obj, queue)) is None:
            raise TypeError(f"an array or an iterator is needed, not {type(obj).__name__}")
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    view = obj if isinstance(obj, ProxyView) else array._view
    if view.ndim != 1:
        with suppress(ValueError):  # Then kernels count through its axes.
            view = view.reshape(-1, copy=False)
    if array is not obj and array._backend.shares_host_memory:
        return view
    return array if view is array._view else Storage(view, array._backend)


def view_of(array: Storage | View) -> View:
    return array._view if isinstance(array, Storage) else array


def whole(number: Any, name: str, least: int = 0) -> int:
    """An integer argument."""
    try:
        value = operator.index(number)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {number!r}") from None
    if not least <= value <= ENDLESS:
        raise ValueError(f"{name} must be from {least} to 2**62, not {value}")
    return value


class ProxyView(np.ndarray[tuple[int], np.dtype[Any]]):
    """The view of a ProxyArray. It has no items, and real calls refuse it."""


class ProxyArray:
    """Stands for an array of a type, in a `make_` function."""

    def __init__(self, dtype: Any) -> None:
        self.dtype: Dtype = np.dtype(dtype)
        """The type of its items."""
        check_dtype(self.dtype)


class ProxyValue:
    """Stands for a host value of a type, in a `make_` function."""

    def __init__(self, dtype: Any) -> None:
        self.dtype: Dtype = np.dtype(dtype)
        """The type."""
        check_dtype(self.dtype)
