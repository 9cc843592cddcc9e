"""How the algorithms' kernels reach their items, wherever those are.

A *source* or *sink* is an array of any rank, an iterator, a function, or a tuple of those. The host
has checked the counts, so none of these accesses checks its index. Users' own code still does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import members, memory, numbers
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.functions import Function
from treadle.compiler.frontend.values import ArrayView, Record, Scalar, Value, index, number
from treadle.compute.items import Dtype, as_dtype, assembled, converted, parts_of
from treadle.lang import atomic, wide
from treadle.lang.allocation import allocate
from treadle.lang.operations import truth

STREAMED_BYTES = 24 << 20


def _position(i: Value) -> ir.Value:
    return numbers.integer(context().out, i, "an index")


def _item(array: ArrayView, i: Value) -> ArrayView:
    """Items count in C's order. A tuple has an index for each axis."""
    if isinstance(i, tuple):
        offset = array.offset
        for along, stride in zip(i, array.strides, strict=True):
            offset = memory.advance(context().out, offset, _position(along), stride)
        return array.replace(offset=offset, shape=(), strides=())
    out, rest, offset = context().out, _position(i), array.offset
    for axis in reversed(range(len(array.shape))):
        along = out.apply("mod", rest, array.shape[axis]) if axis else rest
        offset = memory.advance(out, offset, along, array.strides[axis])
        rest = out.apply("floordiv", rest, array.shape[axis]) if axis else rest
    return array.replace(offset=offset, shape=(), strides=())


def _method(iterator: Value, name: str, *args: Value) -> Value:
    return context().call(members.attribute(context(), iterator, name), *args)


def _parts(group: tuple[Value, ...] | Record) -> tuple[Value, ...]:
    return memory.items_of(context().out, group)


def _like(group: tuple[Value, ...] | Record, items: tuple[Value, ...]) -> Value:
    return Record(dict(zip(group.fields, items, strict=True))) if type(group) is Record else items


def _run(start: Value, count: int) -> list[Scalar]:
    return [Scalar(context().out.apply("add", _position(start), index(n))) for n in range(count)]


def _read(source: Value, i: Value) -> Value:
    match source:
        case ArrayView():
            return converted(_item(source, i), source.dtype)
        case tuple() | Record():
            return _like(source, tuple(_read(part, i) for part in _parts(source)))
        case Function():
            return context().call(source, i)
    return _method(source, "_read", i)


def _write(sink: Value, i: Value, item: Value) -> None:
    match sink:
        case ArrayView():
            memory.store(context(), _item(sink, i), item)
        case tuple() | Record():
            for part, field in zip(_parts(sink), _parts(item), strict=True):
                _write(part, i, field)
        case Function():
            context().call(sink, i, item)
        case _:
            _method(sink, "_write", i, item)


def _read_run(source: Value, start: Value, count: int) -> tuple[Value, ...]:
    if count > 1 and isinstance(source, ArrayView) and len(source.shape) == 1:
        return tuple(
            converted(x, source.dtype) for x in wide.load_run(source, _position(start), count)
        )
    if count == 1 or isinstance(source, ArrayView | Function):
        return tuple(_read(source, i) for i in _run(start, count))
    if isinstance(source, tuple | Record):
        runs = [_read_run(part, start, count) for part in _parts(source)]
        return tuple(_like(source, tuple(run[n] for run in runs)) for n in range(count))
    return _method(source, "_read_run", start, number(count))  # type: ignore[no-any-return]


def _write_run(sink: Value, start: Value, items: tuple[Value, ...]) -> None:
    if len(items) > 1 and isinstance(sink, ArrayView) and len(sink.shape) == 1:
        wide.store_run(sink, _position(start), items)
    elif len(items) == 1 or isinstance(sink, ArrayView | Function):
        for i, item in zip(_run(start, len(items)), items, strict=True):
            _write(sink, i, item)
    elif isinstance(sink, tuple | Record):
        for n, part in enumerate(_parts(sink)):
            _write_run(part, start, tuple(_parts(item)[n] for item in items))
    else:
        _method(sink, "_write_run", start, items)


@macro()
def read(source: Any, i: int) -> Any:
    """Item `i`, by value."""
    return _read(source, i)


@macro()
def read_hinted(array: Any, i: int, hint: str) -> Any:
    """Item `i` of an array, by a load such as "cv"."""
    return memory.by_value(context().out, memory.load(context().out, _item(array, i), hint))


@macro()
def write(sink: Any, i: int, item: Any) -> None:
    _write(sink, i, item)


@macro()
def write_hinted(array: Any, i: int, item: Any, hint: str) -> None:
    memory.store(context(), _item(array, i), item, hint)


@macro()
def _holds_numbers(sink: Any) -> Any:
    """The fields of records are stored one by one, and so never past the caches."""
    return number(isinstance(sink, ArrayView) and sink.dtype.names is None)


def stream(sink: Any, i: int, item: Any, is_large: bool) -> None:
    """`write`, but past a CPU's caches if the output is too large to stay in them."""
    if _holds_numbers(sink) and is_large:
        write_hinted(sink, i, item, "cs")
    else:
        write(sink, i, item)


def outgrows_cache(count: int, sink: Any) -> bool:
    return isinstance(sink, np.ndarray) and count * sink.itemsize >= STREAMED_BYTES


@macro()
def _cell(array: Any, i: int) -> Any:
    return _item(array, i)


def fetch_add(array: Any, i: int, amount: Any) -> Any:
    """Add to item `i` of an array atomically, and give the old item."""
    return atomic.add(_cell(array, i), (), amount)


@macro()
def read_run(source: Any, start: int, count: int) -> tuple[Any, ...]:
    """A constant number of adjacent items, by wide loads where there are any."""
    return _read_run(source, start, context().constant(count, "the count"))


@macro()
def write_run(sink: Any, start: int, items: tuple[Any, ...]) -> None:
    _write_run(sink, start, items)


@macro()
def prefetch(source: Any, i: int) -> None:
    """Start to fetch item `i` of the arrays in a source. On a CPU `i` may be past their end."""
    for part in _parts(source) if isinstance(source, tuple) else [source]:
        if isinstance(part, ArrayView) and len(part.shape) == 1:
            wide.prefetch_item(part, _position(i))


@macro()
def require(test: Any, exception: type[Exception], message: str) -> None:
    """Fail for a bad argument, which has no line of the user's to point at."""
    out = context().out
    holds, span, out.span = truth(test), out.span, None
    context().check(holds, exception, message)
    out.span = span


def _leaves(dtype: Dtype) -> Iterator[Dtype]:
    parts = parts_of(dtype)
    return iter([dtype]) if parts is None else (leaf for part in parts for leaf in _leaves(part))


def _columns(dtype: Dtype, column: Callable[[Dtype], Value]) -> Value:
    """An array for each number in an item, so that a vector of items is contiguous in each."""
    parts = parts_of(dtype)
    return (
        column(dtype) if parts is None else assembled(dtype, [_columns(p, column) for p in parts])
    )


@macro()
def shared_items(count: int, dtype: Any) -> Any:
    """Room for a constant number of items, for each block and each call."""
    return _columns(as_dtype(dtype), lambda leaf: allocate("shared", count, leaf, None, object()))


def _column_sizes(count: int, dtype: Dtype) -> list[int]:
    """With a gap after each, or columns would fall on the same sets of the cache."""
    return [(-(-count * leaf.itemsize // 64) + 1) * 64 for leaf in _leaves(dtype)]


def staging_bytes(count: int, dtype: Dtype) -> int:
    """The dynamic shared memory that `staging` needs."""
    return sum(_column_sizes(count, dtype))


@macro()
def staging(count: int, dtype: Any) -> Any:
    """Like `shared_items`, but in the dynamic shared memory, which is larger. A kernel has one."""
    length = context().constant(count, "the count")
    starts = accumulate(_column_sizes(length, as_dtype(dtype)), initial=0)

    def column(leaf: Dtype) -> Value:
        array = allocate("shared", number(0), leaf, None, "staging")
        return array.replace(offset=index(next(starts)), shape=(index(length),))

    return _columns(as_dtype(dtype), column)
