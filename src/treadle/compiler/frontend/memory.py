"""Arrays and records: indexing, slicing, loads and stores."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING

from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.frontend import numbers
from treadle.compiler.frontend.values import (
    MAX_ITEMS,
    ArrayView,
    Complex,
    Record,
    RecordRef,
    Scalar,
    Value,
    describe,
    index,
)
from treadle.compiler.types import ScalarType, boolean, int64, scalar_type, sized, uint8, uint64
from treadle.errors import CompileError

if TYPE_CHECKING:
    from treadle.compiler.frontend.context import Context


def product(out: Builder, factors: tuple[ir.Value, ...]) -> ir.Value:
    return reduce(lambda a, b: out.apply("mul", a, b), factors) if factors else ir.ONE


def dense_strides(out: Builder, shape: tuple[ir.Value, ...], itemsize: int) -> tuple[ir.Value, ...]:
    return tuple(product(out, (*shape[axis + 1 :], index(itemsize))) for axis in range(len(shape)))


def advance(out: Builder, offset: ir.Value, position: ir.Value, stride: ir.Value) -> ir.Value:
    return out.apply("add", offset, out.apply("mul", position, stride))


def subscript(context: Context, array: ArrayView, key: Value) -> ArrayView:
    """The part of an array that a key selects, which for one item has no axes."""
    if isinstance(key, str):
        return field(context.out, array, key)
    out, keys = context.out, _spelled_out(array, key)
    along_axes = enumerate(key for key in keys if key is not None)
    positions = {axis: key for axis, key in along_axes if not isinstance(key, slice)}
    starts = checked_indices(context, positions, array.shape)
    offset, shape, strides, axis = array.offset, [], [], 0
    for key in keys:
        if key is None:
            shape.append(ir.ONE)
            strides.append(ir.ZERO)
            continue
        extent, stride = array.shape[axis], array.strides[axis]
        if isinstance(key, slice):
            start, length, step = _slice(context, key, extent)
            shape.append(length)
            strides.append(out.apply("mul", stride, step))
        else:
            start = starts[axis]
        offset, axis = advance(out, offset, start, stride), axis + 1
    return array.replace(offset=offset, shape=tuple(shape), strides=tuple(strides))


def _spelled_out(array: ArrayView, key: Value) -> list[Value]:
    """The key with an entry for every axis."""
    keys = list(key) if isinstance(key, tuple) else [key]
    count = sum(key is not None and key is not ... for key in keys)
    if count > len(array.shape):
        raise CompileError(f"{count} indices are too many for {describe(array)}")
    at, *others = [at for at, key in enumerate(keys) if key is ...] or [len(keys)]
    if others:
        raise CompileError("an index can have only one ellipsis")
    keys[at : at + 1] = [slice(None)] * (len(array.shape) - count)
    return keys


def checked_indices(
    context: Context, keys: dict[int, Value], shape: tuple[ir.Value, ...], what: str = "an array"
) -> dict[int, ir.Value]:
    """The index of an access along each of some axes, counted from the start."""
    out = context.out
    positions = {axis: numbers.integer(out, key, "an index") for axis, key in keys.items()}
    if not context.checks_bounds:
        return {axis: out.apply("wrap", at, shape[axis]) for axis, at in positions.items()}
    # A uint64 has been cut down to int64, but the message shows it as it was.
    shown = [key.ir if key.type is uint64 else positions[axis] for axis, key in keys.items()]

    def checked(axis: int) -> ir.Value:
        args = [positions[axis], shape[axis]]
        args += dict.fromkeys(value for value in (*shown, *shape) if value not in args)
        where, extents = (
            [piece for value in values for piece in (", ", (args.index(value), ""))][1:]
            for values in (shown, shape)
        )
        pieces = (
            "index ", *(where if len(where) == 1 else ["(", *where, ")"]),
            f" is out of bounds for axis {axis} of {what} of shape (",
            *extents, ",)" if len(shape) == 1 else ")",
        )  # fmt: skip
        return out.emit("index", int64, *args, attr=ir.Report(IndexError, pieces))

    return {axis: checked(axis) for axis in keys}


def _slice(context: Context, key: slice, extent: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """A slice's start, length and step, clamped as Python clamps them."""
    out = context.out
    if key.start is key.stop is key.step is None:
        return ir.ZERO, extent, ir.ONE
    step = ir.ONE if key.step is None else numbers.integer(out, key.step, "a slice's step")
    context.check(out.apply("ne", step, ir.ZERO), ValueError, "slice step cannot be zero")
    is_backward = out.apply("lt", step, ir.ZERO)
    lowest = out.apply("select", is_backward, index(-1), ir.ZERO)
    highest = out.apply("add", extent, lowest)

    def bound(value: Value, backward: ir.Value, forward: ir.Value) -> ir.Value:
        if value is None:
            return out.apply("select", is_backward, backward, forward)
        position = out.apply("wrap", numbers.integer(out, value, "a slice's bound"), extent)
        return out.apply("min", out.apply("max", position, lowest), highest)

    start, stop = bound(key.start, highest, lowest), bound(key.stop, lowest, highest)
    steps = out.apply("floordiv", out.apply("sub", start, stop), step)
    return start, out.apply("max", out.apply("sub", ir.ZERO, steps), ir.ZERO), step


def field(out: Builder, array: ArrayView, name: str) -> ArrayView:
    fields = array.dtype.fields
    if not fields or name not in fields:
        known = ", ".join(array.dtype.names or ()) or "none"
        raise CompileError(f"there is no field {name!r}; the fields are: {known}")
    dtype, offset = fields[name][:2]
    inner = tuple(map(index, dtype.shape))
    is_aligned = math.gcd(offset, array.dtype.alignment) % dtype.alignment == 0
    return array.replace(
        dtype=dtype.base,
        access=array.access._replace(is_aligned=array.access.is_aligned and is_aligned),
        offset=out.apply("add", array.offset, index(offset)),
        shape=array.shape + inner,
        strides=array.strides + dense_strides(out, inner, dtype.base.itemsize),
    )


def _cells(out: Builder, item: ArrayView) -> tuple[ScalarType, list[ir.Value]]:
    """The machine type that an item is stored as, and the offset of each of its parts."""
    type_ = scalar_type(item.dtype)
    if type_.kind != "c":
        return uint8 if type_ is boolean else type_, [item.offset]
    half = sized("f", type_.bits // 2)
    return half, [item.offset, out.apply("add", item.offset, index(half.itemsize))]


def load(out: Builder, part: ArrayView, hint: str = "") -> Value:
    """What a subscript gives: an item, or the view itself if it has axes left."""
    if part.shape:
        return part
    if part.dtype.names:
        return RecordRef(part)
    type_, offsets = _cells(out, part)
    access = part.access._replace(kind=hint)
    parts = [out.emit("load", type_, part.base, offset, attr=access) for offset in offsets]
    if len(parts) == 2:
        return Complex(*map(Scalar, parts))
    return Scalar(out.convert(parts[0], scalar_type(part.dtype)))


def complex_parts(out: Builder, value: Value, type_: ScalarType) -> list[ir.Value]:
    if isinstance(value, Complex):
        return [out.convert(part.ir, type_) for part in (value.real, value.imag)]
    return [numbers.cast(out, value, type_), ir.constant(type_, 0)]


def by_value(out: Builder, value: Value) -> Value:
    """A value that refers to no memory. Records are copied, and small arrays become tuples."""
    match value:
        case RecordRef(view=view):
            fields = {name: load(out, field(out, view, name)) for name in view.dtype.names or ()}
            return by_value(out, Record(fields))
        case Record():
            return value.holding(by_value(out, item) for item in value.fields.values())
        case tuple():
            return tuple(by_value(out, item) for item in value)
        case ArrayView(shape=()):
            return by_value(out, load(out, value))
        case ArrayView():
            lengths = [n.attr if n.is_constant else math.inf for n in value.shape]
            if math.prod(max(length, 1) for length in lengths) > MAX_ITEMS:
                hint = "copy its items in a loop"
                raise CompileError(f"cannot copy {describe(value)} as a whole", hint=hint)
            rows = (row(out, value, index(n)) for n in range(value.shape[0].attr))
            return by_value(out, tuple(rows))
    return value


def items_of(out: Builder, value: Value) -> tuple[Value, ...]:
    """The items of a tuple, or the fields of a record."""
    if isinstance(value, RecordRef):
        value = by_value(out, value)
    return tuple(value.fields.values()) if isinstance(value, Record) else value


def row_view(out: Builder, array: ArrayView, position: ir.Value) -> ArrayView:
    offset = advance(out, array.offset, position, array.strides[0])
    return array.replace(offset=offset, shape=array.shape[1:], strides=array.strides[1:])


def row(out: Builder, array: ArrayView, position: ir.Value) -> Value:
    """`array[position]`, for a position known to be in bounds."""
    return load(out, row_view(out, array, position))


def store(context: Context, part: ArrayView, value: Value, hint: str = "") -> None:
    out = context.out
    context.inputs.note_write(part, out.span)
    if isinstance(value, ArrayView) and 0 < len(value.shape) <= len(part.shape):
        value = _with_lengths_of(context, value, part)
    value = by_value(out, value)
    if part.shape:
        _store_many(context, part, value)
    elif part.dtype.names:
        _store_record(context, part, value)
    else:
        type_, offsets = _cells(out, part)
        if len(offsets) == 2:
            parts = complex_parts(out, value, type_)
        else:
            parts = [out.convert(numbers.cast(out, value, scalar_type(part.dtype)), type_)]
        access = part.access._replace(kind=hint)
        for offset, cell in zip(offsets, parts, strict=True):
            out.emit("store", ir.void, part.base, offset, cell, attr=access)


def _with_lengths_of(context: Context, source: ArrayView, target: ArrayView) -> ArrayView:
    """The source of a copy, with the target's lengths where its own are not constants."""
    pairs = list(zip(source.shape, target.shape[-len(source.shape) :], strict=True))
    for own, wanted in pairs:
        if not own.is_constant:
            _check_length(context, own, wanted)
    return source.replace(shape=tuple(own if own.is_constant else wanted for own, wanted in pairs))


def _check_length(context: Context, given: ir.Value, wanted: ir.Value) -> None:
    message = "cannot assign ", Scalar(given), " items to an axis of length ", Scalar(wanted)
    context.check(context.out.apply("eq", given, wanted), ValueError, *message)


def _store_many(context: Context, part: ArrayView, value: Value) -> None:
    """As in NumPy, a value with fewer axes than the target is repeated along the first ones."""
    out, rank, item = context.out, 0, value
    while isinstance(item, tuple):
        rank, item = rank + 1, item[0] if item else None
    if part.dtype.names and not isinstance(item, Record):
        rank -= 1  # The innermost tuples are the records.
    if rank < len(part.shape):
        context.call_builtin("fill", part, value)
        return
    _check_length(context, index(len(value)), part.shape[0])
    for position, item in enumerate(value):
        store(context, row_view(out, part, index(position)), item)


def _store_record(context: Context, part: ArrayView, value: Value) -> None:
    items, names = items_of(context.out, value), part.dtype.names or ()
    if not isinstance(items, tuple) or len(items) != len(names):
        raise CompileError(f"cannot store {describe(value)} in {describe(RecordRef(part))}")
    for name, item in zip(names, items, strict=True):
        store(context, field(context.out, part, name), item)
