"""The types of items, which are dtypes, and the macros that work on an item of any of them.

A tuple's dtype is a record whose fields are named "0", "1" and so on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from treadle.compiler import ir
from treadle.compiler.cache import memoized
from treadle.compiler.frontend import joins, members, memory, operators
from treadle.compiler.frontend.builtin import context, macro
from treadle.compiler.frontend.values import Complex, Record, Scalar, Value, describe, number
from treadle.compiler.types import ScalarType, scalar_type, sized, uint32, uint64
from treadle.errors import CompileError

Dtype: TypeAlias = np.dtype[Any]
UNTYPED = np.dtype([("any item", np.uint8)])
"""Stands in a zipped output's type for a part that takes items as they come."""


def tuple_dtype(parts: Iterable[Dtype]) -> Dtype:
    return _tuple_dtype(*parts)


@memoized(256)
def _tuple_dtype(*parts: Dtype) -> Dtype:
    return np.dtype([(str(n), part) for n, part in enumerate(parts)], align=True)


def is_tuple(dtype: Dtype) -> bool:
    return dtype.names is not None and dtype.names[:1] in ((), ("0",))


def record_dtype(names: Iterable[str] | None, parts: Iterable[Dtype]) -> Dtype:
    """Without names, a tuple's."""
    if names is None:
        return tuple_dtype(parts)
    return np.dtype(list(zip(names, parts, strict=True)), align=True)


def parts_of(dtype: Dtype) -> list[Dtype] | None:
    """The types of a record's fields, or of the rows of a field that is an array."""
    if dtype.shape:
        return [np.dtype((dtype.base, dtype.shape[1:]))] * dtype.shape[0]
    return None if dtype.names is None else [dtype[name] for name in dtype.names]


def is_convertible(source: Dtype, target: Dtype) -> bool:
    """Numbers convert, but for complex to real. So do tuples, and structs of the same names."""
    if target == UNTYPED:
        return True
    ours, theirs = parts_of(source), parts_of(target)
    if ours is None or theirs is None:
        return ours is theirs and (source.kind != "c" or target.kind in "cb")
    are_structs = source.names and target.names and not (is_tuple(source) or is_tuple(target))
    if are_structs and source.names != target.names:
        return False
    return len(ours) == len(theirs) and all(map(is_convertible, ours, theirs))


def spelled(dtype: Dtype) -> str:
    """For a message. NumPy's own text for a tuple is mostly its offsets."""
    if dtype.names is None or dtype == UNTYPED:
        return "any" if dtype.names else str(dtype)
    labels = {name: "" if is_tuple(dtype) else f"{name}: " for name in dtype.names}
    return f"({', '.join(label + spelled(dtype[name]) for name, label in labels.items())})"


def field_by_field(choose: Callable[[Dtype, Dtype], Dtype], ours: Dtype, theirs: Dtype) -> Dtype:
    """Our type, with a choice between each of its numbers and the other's in that place."""
    if theirs == UNTYPED:
        return ours
    parts, others = parts_of(ours), parts_of(theirs)
    if parts is None and others is None:
        return choose(ours, theirs)
    if parts is None or others is None or len(parts) != len(others):
        return ours  # The conversion to it is refused, at the operator's line.
    chosen = [field_by_field(choose, *pair) for pair in zip(parts, others, strict=True)]
    return ours if chosen == parts else record_dtype(ours.names, chosen)


def dtype_of_value(value: Value) -> Dtype:
    if isinstance(value, Scalar | Complex):
        return value.type.dtype
    if isinstance(value, Record):
        return record_dtype(value.fields, map(dtype_of_value, value.fields.values()))
    if isinstance(value, tuple):
        return tuple_dtype(map(dtype_of_value, value))
    raise CompileError(f"an item is a number, a tuple or a struct, not {describe(value)}")


def as_dtype(dtype: Value) -> Dtype:
    """A kernel sees an array's dtype as a type object."""
    return dtype.dtype if isinstance(dtype, ScalarType) else dtype


def assembled(dtype: Dtype, parts: Iterable[Value]) -> Value:
    if dtype.names and not is_tuple(dtype):
        return Record(dict(zip(dtype.names, parts, strict=True)))
    return tuple(parts)


def converted(value: Value, dtype: Dtype) -> Value:
    out, parts = context().out, parts_of(dtype)
    value = memory.by_value(out, value)
    if dtype == UNTYPED:
        return value
    items = memory.items_of(out, value)
    if parts is None and isinstance(value, Scalar | Complex | int):
        return operators.convert(context(), value, scalar_type(dtype))
    if parts is None or not isinstance(items, tuple) or len(items) != len(parts):
        raise CompileError(f"cannot convert {describe(value)} to {describe(zero_of(dtype))}")
    return assembled(dtype, map(converted, items, parts))


def zero_of(dtype: Dtype) -> Value:
    parts = parts_of(dtype)
    return converted(number(0), dtype) if parts is None else assembled(dtype, map(zero_of, parts))


@macro()
def cast(value: Any, dtype: Any) -> Any:
    """A value as an item of a type. With None for either, it stays as it is."""
    return value if value is None or dtype is None else converted(value, as_dtype(dtype))


@macro()
def zero(dtype: Any) -> Any:
    """What a variable holds until it has an item. No operator ever sees it."""
    return zero_of(as_dtype(dtype))


@macro()
def each(function: Any, *sequences: Any) -> tuple[Any, ...]:
    """Python's `map`, over tuples and constant ranges."""
    columns = (members.unpacked(context(), sequence) for sequence in sequences)
    return tuple(context().call(function, *args) for args in zip(*columns, strict=True))


def word_count(dtype: Dtype) -> int:
    """How many words `to_words` gives."""
    parts = parts_of(dtype)
    return -(-dtype.itemsize // 4) if parts is None else sum(map(word_count, parts))


@macro()
def to_words(value: Any) -> tuple[Any, ...]:
    """An item's bits, as a tuple of uint32."""
    out, words = context().out, list[ir.Value]()
    for leaf in joins.leaves(value):
        if leaf.type.kind == "f":
            leaf = out.emit("bitcast", sized("u", leaf.type.bits), leaf)
        words.append(out.convert(leaf, uint32))
        if leaf.type.bits == 64:
            words.append(out.convert(out.apply("shr", leaf, ir.constant(leaf.type, 32)), uint32))
    return tuple(map(Scalar, words))


@macro()
def from_words(words: Any, dtype: Any) -> Any:
    """The item whose bits are in the low halves of these words."""
    out, like = context().out, zero_of(as_dtype(dtype))
    remaining = (out.convert(word.ir, uint32) for word in words)

    def leaf(type_: ScalarType) -> ir.Value:
        bits = next(remaining)
        if type_.bits == 64:
            high = out.apply("shl", out.convert(next(remaining), uint64), ir.constant(uint64, 32))
            bits = out.apply("or", out.convert(bits, uint64), high)
        if type_.kind != "f":
            return out.convert(bits, type_)
        return out.emit("bitcast", type_, out.convert(bits, sized("u", type_.bits)))

    return joins.with_leaves(like, [leaf(old.type) for old in joins.leaves(like)])
