"""The ten iterators. Methods that start with `_read` or `_write` are kernel code."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from enum import auto
from typing import Any

import numpy as np

from treadle.compiler.types import check_dtype, uint32, uint64
from treadle.compute.access import read, read_hinted, read_run, require, write, write_run
from treadle.compute.analysis import ask, type_and_effects
from treadle.compute.items import UNTYPED, Dtype, cast, each, tuple_dtype
from treadle.compute.operands import DataLike, Items, Iterator, Moved, as_iterator, lowered, whole
from treadle.compute.operators import OperatorLike, apply, function_of
from treadle.compute.values import host_value
from treadle.core.typing import Choice

_SHUFFLE_ROUNDS = 12
_LEAST_HALF_BITS = 4
"""Smaller Feistel networks favour some permutations."""


class CountingIterator(Iterator):
    """Item i is `start + i`, of the type of `start`."""

    def __init__(self, start: Any) -> None:
        self._first, self.dtype = host_value(start, "start")
        if self.dtype.kind not in "iuf":
            raise TypeError(f"start must be a real number, not {start!r}")

    def _read(self, i: int) -> Any:
        return cast(self._first + i, self.dtype)


class ConstantIterator(Iterator):
    """Every item is `value`: a number, a tuple or a struct."""

    def __init__(self, value: Any) -> None:
        self._value, self.dtype = host_value(value, "value")

    def _read(self, i: int) -> Any:
        return cast(self._value, self.dtype)


class DiscardIterator(Iterator):
    """Ignores what is written. Its items have the type of the reference's, if there is one."""

    _is_readable, _is_writable = False, True

    def __init__(self, reference_iterator: DataLike | None = None) -> None:
        if reference_iterator is None:
            self.dtype = None  # type: ignore[assignment]
        else:
            self.dtype = as_iterator(reference_iterator, "reference_iterator").dtype

    def _write(self, i: int, item: Any) -> None:
        pass


def _declared_type(given: Any, op: Callable[..., Any], of_result: bool) -> Dtype | None:
    """The type that is given, or else annotated on an operator's result or its one parameter."""
    function = getattr(op, "py_func", op)
    if given is not None or not getattr(function, "__annotations__", None):
        return _item_type(given)
    name = "return" if of_result else next(iter(inspect.signature(function).parameters), "")
    given = function.__annotations__.get(name)
    for _ in range(2):  # `from __future__ import annotations` quotes a quoted one again.
        given = _evaluated(given, function) if isinstance(given, str) else given
    try:
        return _item_type(given)
    except (TypeError, ValueError):  # A tuple, a union or a type variable leaves it to inference.
        return None


def _item_type(given: Any) -> Dtype | None:
    if given is None:
        return None
    dtype: Dtype = np.dtype(given)
    check_dtype(dtype)
    return dtype


def _evaluated(annotation: str, function: Any) -> Any:
    try:
        return eval(annotation, function.__globals__, inspect.getclosurevars(function).nonlocals)
    except NameError:  # It names a local class that the function's body does not.
        return None


class TransformIterator(Iterator):
    """Item i is `transform_op(underlying[i])`.

    Its type is given, annotated or inferred, and stays if a capture later changes its own.
    """

    def __init__(
        self, underlying: DataLike, transform_op: OperatorLike, value_type: Any = None
    ) -> None:
        self._follow(source := as_iterator(underlying, "underlying"))
        if not source._is_readable:
            raise TypeError("underlying is an iterator that cannot be read")
        self._items, self._op = lowered(source), function_of(transform_op, "transform_op")
        inferred, has_effects = ask(type_and_effects, self._op, source.dtype)
        declared = _declared_type(value_type, self._op, of_result=True)
        self.dtype = inferred if declared is None else declared
        self._is_writable = False
        self._has_effects |= has_effects

    def _read(self, i: int) -> Any:
        return apply(self._op, self.dtype, read(self._items, i))

    def _read_run(self, start: int, count: int) -> tuple[Any, ...]:
        return each(lambda x: apply(self._op, self.dtype, x), read_run(self._items, start, count))


class TransformOutputIterator(Iterator):
    """Writing x stores `transform_op(x)`.

    x is first converted to `output_value_type`, or to the annotated type of the parameter. With
    neither it stays as the algorithm made it.
    """

    def __init__(
        self, underlying: DataLike, transform_op: OperatorLike, output_value_type: Any = None
    ) -> None:
        self._follow(sink := as_iterator(underlying, "underlying"))
        self._items, self._op = lowered(sink), function_of(transform_op, "transform_op")
        self.dtype = _declared_type(output_value_type, self._op, of_result=False)  # type: ignore[assignment]
        self._is_readable = False

    def _written(self, item: Any) -> Any:
        return apply(self._op, self._items.dtype, cast(item, self.dtype))

    def _write(self, i: int, item: Any) -> None:
        write(self._items, i, self._written(item))

    def _write_run(self, start: int, items: tuple[Any, ...]) -> None:
        write_run(self._items, start, each(self._written, items))


class ZipIterator(Iterator):
    """Item i is the tuple of each argument's item i. It can be written if they all can."""

    def __init__(self, *args: DataLike) -> None:
        if len(args) == 1 and isinstance(args[0], list | tuple):
            args = tuple(args[0])
        if not args:
            raise ValueError("ZipIterator needs at least one array or iterator")
        parts = [as_iterator(arg, f"argument {n + 1}") for n, arg in enumerate(args)]
        self._follow(*parts)
        self._items = tuple(map(lowered, parts))
        self.dtype = tuple_dtype(UNTYPED if part.dtype is None else part.dtype for part in parts)

    def _read(self, i: int) -> Any:
        return read(self._items, i)

    def _write(self, i: int, item: Any) -> None:
        write(self._items, i, item)

    def _read_run(self, start: int, count: int) -> tuple[Any, ...]:
        return read_run(self._items, start, count)

    def _write_run(self, start: int, items: tuple[Any, ...]) -> None:
        write_run(self._items, start, items)


class PermutationIterator(Iterator):
    """Item i is `values[indices[i]]`: a gather when read, and a scatter when written.

    Each index is checked, and a negative one counts from the end of an array.
    """

    def __init__(self, values: DataLike, indices: DataLike) -> None:
        items, places = as_iterator(values, "values"), as_iterator(indices, "indices")
        if not places._is_readable or places.dtype.kind not in "iu":
            raise TypeError(f"indices must give integers, not {places.dtype}")
        self._follow(places)
        self._items, self._indices, self.dtype = lowered(items), lowered(places), items.dtype
        self._least, self._limit = items._start, items._stop
        self._turn = items._stop if isinstance(items, Items) else 0
        self._uses = (
            *(use._replace(first=None) for use in items._uses),
            *(use._replace(is_written=False) for use in places._uses),
        )
        self._is_readable, self._is_writable = items._is_readable, items._is_writable
        self._has_effects |= items._has_effects

    def _place(self, i: int) -> int:
        given = read(self._indices, i)
        is_inside = (self._least - self._turn <= given) & (given < self._limit)
        require(is_inside, IndexError, f"indices[{i}] is {given}, which is outside the values")
        return int(given) + (self._turn if given < 0 else 0)

    def _read(self, i: int) -> Any:
        return read(self._items, self._place(i))

    def _write(self, i: int, item: Any) -> None:
        write(self._items, self._place(i), item)


class ReverseIterator(Moved):
    """An array from its last item, or an iterator backwards from where it stands."""

    def __init__(self, underlying: DataLike) -> None:
        source = as_iterator(underlying, "underlying")
        super().__init__(source, source._stop - 1 if isinstance(source, Items) else 0, step=-1)


class ShuffleIterator(Iterator):
    """A permutation of `range(num_items)`, which `seed` fixes on every device."""

    def __init__(self, num_items: int, seed: int = 0) -> None:
        self._start, self._stop = 0, whole(num_items, "num_items", 1)
        self._half_bits = max(_LEAST_HALF_BITS, ((self._stop - 1).bit_length() + 1) // 2)
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed must be an integer, not {seed!r}")
        self._seed = np.uint64(int(seed) % 2**64)
        self.dtype = np.dtype(np.int64)

    def _read(self, i: int) -> Any:
        # A Feistel network permutes a range of 4**n. What lands outside ours goes round again.
        bits, mask = self._half_bits, uint32((1 << self._half_bits) - 1)
        while True:
            left, right, key = uint32(i >> bits), uint32(i) & mask, self._seed
            for _ in range(_SHUFFLE_ROUNDS):
                key = key * uint64(6364136223846793005) + uint64(1442695040888963407)
                left, right = right, (left ^ _mixed(right ^ uint32(key >> 32))) & mask
            i = int(left) << bits | int(right)
            if i < self._stop:
                return i


def _mixed(word: Any) -> Any:
    word = (word ^ word >> 16) * 0x7FEB352D
    word = (word ^ word >> 15) * 0x846CA68B
    return word ^ word >> 16


class CacheModifier(Choice):
    """How a GPU's caches should treat a load."""

    STREAM = auto()
    GLOBAL = auto()
    VOLATILE = auto()


CacheModifier.STREAM.__doc__ = "The item is unlikely to be read again: `ldcs`."
CacheModifier.GLOBAL.__doc__ = "Keep it only where all blocks see it: `ldcg`."
CacheModifier.VOLATILE.__doc__ = "Fetch it again each time: `ldcv`."
_LOADS = {CacheModifier.STREAM: "cs", CacheModifier.GLOBAL: "cg", CacheModifier.VOLATILE: "cv"}


class CacheModifiedInputIterator(Iterator):
    """Item i is `array[i]`, loaded with a hint for the cache."""

    def __init__(self, array: Any, modifier: CacheModifier | str = CacheModifier.STREAM) -> None:
        self._follow(items := Items(array, "array"))
        self._items, self.dtype = lowered(items), items.dtype
        self._hint, self._is_writable = _LOADS[CacheModifier(modifier)], False

    def _read(self, i: int) -> Any:
        return cast(read_hinted(self._items, i, self._hint), self.dtype)
