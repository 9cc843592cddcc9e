"""Attributes and subscripts of values, and the walking of them by `for`."""

from __future__ import annotations

from enum import EnumType
from types import NoneType
from typing import Any

import numpy as np

from treadle.compiler import ir
from treadle.compiler.frontend import advice, joins, memory, numbers
from treadle.compiler.frontend.builtin import Builtin, builtin_named
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.functions import Function, Partial
from treadle.compiler.frontend.inputs import RecordWritten
from treadle.compiler.frontend.values import (
    MAX_ITEMS,
    ArrayView,
    Captured,
    Complex,
    Member,
    Range,
    Record,
    RecordRef,
    Scalar,
    Text,
    Value,
    Walk,
    describe,
    index,
)
from treadle.compiler.types import SCALAR_TYPES, ScalarType, int64, uint64
from treadle.errors import CompileError

_WITHOUT_ATTRIBUTES = tuple, str, int, Text, Range, Walk, Function, Partial, Builtin, NoneType
_METHODS = {
    "array": {
        "all", "any", "argmax", "argmin", "fill", "max", "mean", "min", "prod", "ravel", "reshape",
        "sum", "transpose", "view",
    },
    "number": {"astype", "bit_count", "conjugate", "view"},
}  # fmt: skip


def attribute(context: Context, value: Value, name: str) -> Value:
    found = None
    if isinstance(value, ArrayView):
        found = _array_attribute(context, value, name)
        if found is None and name in (value.dtype.names or ()):
            return subscript(context, value, name)
        found = _method("array", value, name) if found is None else found
        if found is None and not value.shape:
            return attribute(context, memory.load(context.out, value), name)
    elif isinstance(value, Scalar | Complex):
        found = _number_attribute(value, name)
    elif isinstance(value, Record) and name not in value.fields and hasattr(value.class_, name):
        message = f"a kernel has only the fields of {describe(value)}, not `{name}`"
        raise CompileError(message, hint="write a function that takes it")
    elif isinstance(value, Record | RecordRef):
        return subscript(context, value, name)
    elif isinstance(value, Member):
        choices = tuple(attribute(context, member, name) for member in value.enum)
        return _chosen(context, choices, value.position.ir, f"`{name}`")
    elif not isinstance(value, _WITHOUT_ATTRIBUTES):
        return _of_object(context, value, "attribute", name)
    if found is None:
        raise CompileError(f"{describe(value)} has no attribute `{name}` in a kernel")
    return found


def _method(kind: str, value: Value, name: str) -> Partial | None:
    return (
        Partial(builtin_named(f"{kind}_{name}"), (value,), {}) if name in _METHODS[kind] else None
    )


def _array_attribute(context: Context, array: ArrayView, name: str) -> Value:
    out, itemsize = context.out, index(array.dtype.itemsize)
    match name:
        case "shape" | "strides":
            return tuple(map(Scalar, getattr(array, name)))
        case "size":
            return Scalar(memory.product(out, array.shape))
        case "nbytes":
            return Scalar(memory.product(out, (*array.shape, itemsize)))
        case "ndim":
            return Scalar(index(len(array.shape)))
        case "itemsize":
            return Scalar(itemsize)
        case "dtype":
            return SCALAR_TYPES.get(array.dtype, array.dtype)
        case "T":
            return array.replace(shape=array.shape[::-1], strides=array.strides[::-1])
        case "real" | "imag" if array.dtype.kind == "c":
            half = np.dtype(f"f{array.dtype.itemsize // 2}")
            offset = out.apply("add", array.offset, index(half.itemsize * (name == "imag")))
            return array.replace(dtype=half, offset=offset)
    return None


def _number_attribute(value: Scalar | Complex, name: str) -> Value:
    match name:
        case "dtype":
            return value.type
        case "real" | "imag" if isinstance(value, Complex):
            return getattr(value, name)
        case "real":
            return value
        case "imag" if isinstance(value, Scalar):
            return Scalar(ir.constant(value.type, 0), value.is_weak)
        case "value" if isinstance(value, Scalar) and value.enum:
            return Scalar(value.ir)
    return _method("number", value, name)


def _of_object(context: Context, value: Value, step: str, key: Any) -> Value:
    obj, path = (value.obj, value.path) if isinstance(value, Captured) else (value, None)
    if isinstance(obj, ScalarType):  # It stands for the dtype, as in `a.dtype.type(0)`.
        obj = obj.dtype
    elif isinstance(obj, type):
        path = context.inputs.classes.get(obj)
    elif key not in ("name", "value") and (enum := joins.enum_of(obj)):
        path = context.inputs.part_of_class(enum, "__members__", obj.name)  # It may read captures.
    try:
        found = getattr(obj, key) if step == "attribute" else obj[key]
    except (AttributeError, LookupError, TypeError):
        hint = advice.nearest_attribute(obj, key) if step == "attribute" else None
        raise CompileError(f"{describe(obj)} has no {step} {key!r}", hint=hint) from None
    return context.inputs.child(found, path, step, key)


def subscript(context: Context, value: Value, key: Value) -> Value:
    out = context.out
    if isinstance(value, RecordRef):
        return memory.load(out, place(context, value, key))
    if isinstance(value, ArrayView):
        return memory.load(out, memory.subscript(context, value, key))
    if isinstance(value, Record):
        if not isinstance(key, str):
            return subscript(context, tuple(value.fields.values()), key)
        if key not in value.fields:
            raise CompileError(
                f"there is no field {key!r}; the fields are: {', '.join(value.fields)}"
            )
        return value.fields[key]
    if isinstance(value, tuple):
        return _tuple_item(context, value, key)
    if isinstance(value, Captured | EnumType):
        key = key if isinstance(key, str) else context.constant(key, "this key")
        return _of_object(context, value, "item", key)
    hint = "a kernel cannot launch one: call it as a function" if type(value) is Function else None
    raise CompileError(f"{describe(value)} cannot be indexed", hint=hint)


def place(context: Context, value: Value, key: Value) -> ArrayView:
    """The memory that `value[key] = ...` writes."""
    if isinstance(value, ArrayView):
        return memory.subscript(context, value, key)
    if isinstance(value, Record) and value.origin:
        raise RecordWritten(value.origin)
    if not isinstance(value, RecordRef):
        hint = "only arrays, and the records in them, can be changed"
        raise CompileError(f"cannot assign to a part of {describe(value)}", hint=hint)
    if not isinstance(key, str):
        key = _tuple_item(context, value.view.dtype.names or (), key)
    return memory.field(context.out, value.view, key)


def _tuple_item(context: Context, items: tuple[Value, ...], key: Value) -> Value:
    out = context.out
    if isinstance(key, slice):
        parts = (key.start, key.stop, key.step)
        bounds = [
            None if part is None else context.constant(part, "a tuple's slice") for part in parts
        ]
        if bounds[2] == 0:
            raise CompileError("slice step cannot be zero")
        return items[slice(*bounds)]
    if isinstance(key, Scalar) and key.type.kind == "b":
        key = Scalar(out.convert(key.ir, int64))
    position = numbers.integer(out, key, "an index")
    if context.known(position) or not _are_of_one_type(items):
        at = context.constant(key, "an index into a tuple of mixed types")
        if not -len(items) <= at < len(items):
            raise CompileError(f"index {at} is out of range for a tuple of {len(items)}")
        return items[at]
    position = memory.checked_indices(context, {0: key}, (index(len(items)),), "a tuple")[0]
    return _chosen(context, items, position, "the item")


def _chosen(context: Context, items: tuple[Value, ...], position: ir.Value, role: str) -> Value:
    """The item at a position that is known to be in bounds."""
    out, like = context.out, joins.merged(items, role)
    leaves = joins.conform(out, items[0], like)
    for at, item in enumerate(items[1:], 1):
        is_it = out.apply("eq", position, index(at))
        pairs = zip(joins.conform(out, item, like), leaves, strict=True)
        leaves = [out.apply("select", is_it, *pair) for pair in pairs]
    return joins.with_leaves(like, leaves)


def _are_of_one_type(items: tuple[Value, ...]) -> bool:
    """Weak numbers count as being of the type that they would adopt."""
    if len(enums := set(map(joins.enum_of, items))) == 1 and None not in enums:
        return True
    items = tuple(map(joins.item_like, items))
    if not all(isinstance(item, Scalar) for item in items):
        return len(set(map(describe, items))) == 1 and bool(joins.leaves(items))
    strong = {item.type for item in items if not item.is_weak}
    return len(strong) <= 1 and len({item.type.kind == "f" for item in items}) == 1


def unpacked(context: Context, value: Value, count: int | None = None) -> tuple[Value, ...]:
    """The items of a value whose length is known, or is checked to be `count`."""
    out = context.out
    if isinstance(value, ArrayView | Range | Walk):
        walk = walk_of(context, value)
        length = Scalar(walk.length)
        if count is None:
            count = context.constant(length, f"the length of {describe(value)}", MAX_ITEMS)
        matches = out.apply("eq", walk.length, index(count))
        context.check(matches, ValueError, "cannot unpack ", length, f" values into {count}")
        return tuple(walk.item(index(n)) for n in range(count))
    items = memory.items_of(out, value)
    if not isinstance(items, tuple):
        raise CompileError(f"cannot unpack {describe(value)}")
    if count is not None and count != len(items):
        raise CompileError(f"cannot unpack {len(items)} values into {count}")
    return items


def walk_of(context: Context, value: Value) -> Walk:
    out = context.out
    match value:
        case Walk():
            return value
        case Range(start=start, step=step):
            length = _length(context, value)
            return Walk(length, lambda at: Scalar(memory.advance(out, start, at, step)))
        case ArrayView() if value.shape:
            return Walk(value.shape[0], lambda at: memory.row(out, value, at))
        case tuple() | Record() | RecordRef():
            items = memory.items_of(out, value)
            return Walk(index(len(items)), lambda at: _tuple_item(context, items, Scalar(at)))
    raise CompileError(f"{describe(value)} is not a sequence")


def _length(context: Context, range_: Range) -> ir.Value:
    """The ends of a range may be further apart than int64 can say, so this works in uint64."""
    out, start, stop, step = context.out, range_.start, range_.stop, range_.step
    is_forward, one = out.apply("lt", ir.ZERO, step), ir.constant(uint64, 1)
    low, high, stride = (
        out.apply("select", is_forward, *pair)
        for pair in ((start, stop), (stop, start), (step, out.apply("sub", ir.ZERO, step)))
    )
    distance, stride = (out.convert(x, uint64) for x in (out.apply("sub", high, low), stride))
    count = out.apply("add", out.apply("floordiv", out.apply("sub", distance, one), stride), one)
    count = numbers.integer(out, Scalar(count), "a length")
    return out.apply("select", out.apply("lt", low, high), count, ir.ZERO)
