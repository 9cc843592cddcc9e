"""What an expression of a kernel stands for while it is compiled.

A value is a `Scalar`, `Complex`, `ArrayView`, `Record`, `RecordRef`, `Member` or tuple of values,
all made of IR scalars, or else something known at compile time: a function, a type, a string, None.
A Python `int` is a literal too large for 64 bits, which can still become a float or a smaller one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from treadle.compiler import ir
from treadle.compiler.types import ScalarType, boolean, float64, int64, sized, uint64
from treadle.errors import CompileError

Value: TypeAlias = Any
Path: TypeAlias = tuple[tuple[str, Any], ...]
"""The steps from a launch to a Python object, as in (("argument", 0), ("attribute", "size"))."""

MAX_ITEMS = 4096
"""The longest tuple that a kernel may take, capture or make."""
MAX_NESTED_ITEMS = 1 << 17
"""The same of a tuple that it makes, with those inside. Doubling would otherwise never end."""
_NOUNS = {
    "Text": "str",
    "Range": "range",
    "Walk": "iterator",
    "Dim3": "group of .x, .y and .z",
    **dict.fromkeys(("Function", "Builtin", "Partial"), "function"),
}


class Scalar:
    """A real number. A weak one, a Python float or an integer literal, adopts the type it meets.

    `enum` is the IntEnum, if any, of which it is a member.
    """

    __slots__ = ("enum", "ir", "is_weak", "type")

    def __init__(self, value: ir.Value, is_weak: bool = False, enum: type | None = None) -> None:
        self.enum = enum
        self.ir = value
        self.type = value.type
        self.is_weak = is_weak

    @property
    def is_literal(self) -> bool:
        return self.is_weak and self.type.kind != "f"


class Complex:
    __slots__ = ("imag", "real", "type")

    def __init__(self, real: Scalar, imag: Scalar) -> None:
        self.real = real
        self.imag = imag
        self.type = sized("c", 2 * real.type.bits)


class ArrayView:
    """Strided memory. `owners` are the launch's arrays that it may be part of."""

    __slots__ = ("access", "base", "dtype", "offset", "owners", "shape", "strides")

    def __init__(
        self,
        dtype: np.dtype[Any],
        access: ir.Access,
        base: ir.Value,
        shape: tuple[ir.Value, ...],
        strides: tuple[ir.Value, ...],
        offset: ir.Value = ir.ZERO,
        owners: frozenset[Path] = frozenset(),
    ) -> None:
        self.dtype = dtype
        self.access = access
        self.base = base
        self.shape = shape
        self.strides = strides
        self.offset = offset
        self.owners = owners

    def replace(self, **changes: Any) -> ArrayView:
        return ArrayView(**{name: getattr(self, name) for name in self.__slots__} | changes)


class Record:
    """A record, or a named tuple of `class_`, held by value.

    `origin` leads to the NumPy record that it was.
    """

    __slots__ = ("class_", "fields", "origin")

    def __init__(
        self, fields: dict[str, Value], origin: Path | None = None, class_: type | None = None
    ) -> None:
        self.fields = fields
        self.origin = origin
        self.class_ = class_

    def holding(self, items: Iterable[Value]) -> Record:
        """One of the same kind, with other items."""
        return Record(dict(zip(self.fields, items, strict=True)), class_=self.class_)


class RecordRef:
    """An item of a record array. Its fields are read and written in place."""

    __slots__ = ("view",)

    def __init__(self, view: ArrayView) -> None:
        self.view = view


class Member:
    """One of an enum's members, chosen at run time by its position among them."""

    __slots__ = ("enum", "position")

    def __init__(self, enum: type[Enum], position: Scalar) -> None:
        self.enum = enum
        self.position = position


class Range:
    __slots__ = ("start", "step", "stop")

    def __init__(self, start: ir.Value, stop: ir.Value, step: ir.Value) -> None:
        self.start = start
        self.stop = stop
        self.step = step


class Walk:
    """What a `for` can walk: a length, and a way to the item at a position within it."""

    __slots__ = ("item", "length")

    def __init__(self, length: ir.Value, item: Callable[[ir.Value], Value]) -> None:
        self.length = length
        self.item = item


class Text:
    """An f-string: strings, and values with their format specifications."""

    __slots__ = ("parts",)

    def __init__(self, parts: list[str | tuple[Value, str]]) -> None:
        self.parts = parts


class Constant:
    """The base of treadle's own objects that never change, whose attributes are constants."""

    __slots__ = ()


class Inlined:
    """The base of treadle's own objects that a launch may pass, whose methods kernels call."""

    __slots__ = ()


class Captured:
    """A Python object whose attributes and items are read again at each launch."""

    __slots__ = ("obj", "path")

    def __init__(self, obj: Any, path: Path) -> None:
        self.obj = obj
        self.path = path


def number(constant: complex) -> Scalar | Complex:
    """A Python number as written in source."""
    if isinstance(constant, bool):
        return Scalar(ir.constant(boolean, constant))
    if isinstance(constant, int):
        return Scalar(ir.constant(integer_type(constant), constant), is_weak=True)
    if isinstance(constant, float):
        return Scalar(ir.constant(float64, constant), is_weak=True)
    parts = (Scalar(ir.constant(float64, part), True) for part in (constant.real, constant.imag))
    return Complex(*parts)


def literal(constant: complex) -> Value:
    """Like `number`, but an integer may be of any size."""
    is_huge = isinstance(constant, int) and not int64.min <= constant <= uint64.max
    return constant if is_huge else number(constant)


def integer_type(constant: int) -> ScalarType:
    if not int64.min <= constant <= uint64.max:
        bits = constant.bit_length() if constant > 0 else (~constant).bit_length() + 1
        raise CompileError(f"an integer of {bits} bits does not fit in 64")
    return int64 if constant <= int64.max else uint64


def index(constant: int) -> ir.Value:
    return ir.constant(int64, constant)


def settled(value: Value) -> Value:
    """A value as a variable holds it: a literal has become int64."""
    if type(value) is int:
        value = number(value)
    if isinstance(value, Scalar) and value.is_literal:
        return Scalar(value.ir)
    return tuple(map(settled, value)) if isinstance(value, tuple) else value


def tuple_of(items: Sequence[Value], times: int = 1) -> tuple[Value, ...]:
    """The items so many times over, if that is within the limits."""
    if (length := len(items) * times) > MAX_ITEMS:
        raise CompileError(f"a tuple of {length} items is over the limit of {MAX_ITEMS}")
    found = list(result := tuple(items) * times)
    for item in found:  # It grows on the way.
        if isinstance(item, tuple | Record):
            found += item if isinstance(item, tuple) else item.fields.values()
            if len(found) > MAX_NESTED_ITEMS:
                raise CompileError(f"nested tuples hold over {MAX_NESTED_ITEMS:,} items")
    return result


@contextmanager
def refusing_types() -> Iterator[None]:
    """What NumPy or the type objects refuse in the block is the kernel's error."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise CompileError(str(error)) from None


def describe(value: Value) -> str:
    """The type of a value, for messages."""
    match value:
        case Scalar():
            return "float" if value.is_weak and not value.is_literal else value.type.name
        case Complex():
            return value.type.name
        case ArrayView():
            space = "" if value.access.space == "global" else f"{value.access.space} "
            return f"a {len(value.shape)}-D {space}array of {value.dtype}"
        case tuple():
            return f"({', '.join(map(describe, value))}{',' * (len(value) == 1)})"
        case Record(class_=type() as class_):
            return f"a named tuple {class_.__name__}({', '.join(value.fields)})"
        case Record():
            return f"a record of ({', '.join(value.fields)})"
        case RecordRef():
            return f"a record of ({', '.join(value.view.dtype.names or ())})"
        case Member():
            return f"a member of {value.enum.__name__}"
        case Captured():
            return describe(value.obj)
        case int():
            return f"an integer of {value.bit_length()} bits"
        case None | Enum():
            return str(value)
        case ModuleType():
            return f"module {value.__name__}"
        case type() | ScalarType() | np.dtype():
            return f"the type {getattr(value, '__name__', value)}"
    name = type(value).__name__
    noun = _NOUNS.get(name, name)
    return f"{'an' if noun[0].lower() in 'aeiou' else 'a'} {noun}"
