"""Where paths meet: the common type of the values that arrive, and the phis that hold them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from enum import Enum
from itertools import chain

from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.frontend import memory, numbers
from treadle.compiler.frontend.builtin import Builtin
from treadle.compiler.frontend.functions import Function, Partial
from treadle.compiler.frontend.values import (
    ArrayView,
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
    settled,
)
from treadle.compiler.types import boolean, float32, int64, promote
from treadle.errors import CompileError

UNSET = object()
"""What a variable holds on a path that never assigned it. It joins as a zero of any type."""
Variables = dict[str, Value]


class Unsure:
    """A variable that refers to memory, which has no zero, and that some path never assigned."""

    __slots__ = ("is_set", "value")

    def __init__(self, value: Value, is_set: Scalar) -> None:
        self.value = value
        self.is_set = is_set


def merged(values: Sequence[Value], role: str) -> Value:
    """A value of new phis that can hold any of these."""
    known = [v.value if isinstance(v, Unsure) else v for v in values if v is not UNSET]
    if not known:
        return UNSET
    has_unsure = any(isinstance(value, Unsure) for value in values)  # It may have no item to read.
    result = _merged(known if has_unsure else _with_items(known), role)
    is_sure = not has_unsure and len(known) == len(values)
    if is_sure or all(leaf.type is not ir.address for leaf in leaves(result)):
        return result
    return Unsure(result, Scalar(ir.phi(boolean)))


def item_like(value: Value) -> Value:
    """For a 0-D array, a value of its item's type. Anything else as it is."""
    is_item = isinstance(value, ArrayView) and not value.shape
    return memory.load(Builder([]), value) if is_item else value


def _with_items(values: Sequence[Value]) -> Sequence[Value]:
    """A 0-D array that meets a number, or another type of array, stands for its item."""
    if all(isinstance(value, tuple | Record) for value in values):
        rows = [tuple(_children(value)) for value in values]
        if not rows[0] or len(set(map(len, rows))) > 1:
            return values
        rows = list(zip(*map(_with_items, zip(*rows, strict=True)), strict=True))
        pairs = zip(values, rows, strict=True)
        return [value.holding(row) if isinstance(value, Record) else row for value, row in pairs]
    has_number = any(isinstance(value, Scalar | Complex) for value in values)
    arrays = {(v.dtype, v.access.space) for v in values if isinstance(v, ArrayView)}
    return list(map(item_like, values)) if has_number or len(arrays) > 1 else values


def _merged(values: Sequence[Value], role: str) -> Value:
    first, kinds = values[0], set(map(type, values))
    if int in kinds:  # Literals of over 64 bits, which are an error.
        return _merged([settled(value) for value in values], role)
    if kinds == {Scalar}:
        if len({(value.type, value.is_weak) for value in values}) == 1 and not first.is_literal:
            enum = first.enum if all(value.enum is first.enum for value in values) else None
            return Scalar(ir.phi(first.type), first.is_weak, enum)
        type_, is_weak = numbers.common_type(values)
        return Scalar(ir.phi(type_), is_weak)
    if kinds <= {Scalar, Complex}:
        reals = [value.real if isinstance(value, Complex) else value for value in values]
        type_, is_weak = numbers.common_type(reals)
        return Complex(*(Scalar(ir.phi(promote(type_, float32)), is_weak) for _ in range(2)))
    if kinds == {RecordRef}:
        return RecordRef(_merged([value.view for value in values], role))
    if kinds <= {tuple, Record, RecordRef} and (items := _merged_items(values, role)) is not None:
        return items
    if kinds == {ArrayView} and len({(v.dtype, len(v.shape), v.access.space) for v in values}) == 1:
        return _merged_array(values)
    is_same = all(value is first or (isinstance(first, str) and value == first) for value in values)
    if is_same and not isinstance(first, Member):
        if _hides_operations(first):
            message = f"{role} is {describe(first)}, which cannot leave a branch"
            raise CompileError(message, hint="make it where it is used")
        return first
    if (class_ := enum_of(first)) and all(enum_of(value) is class_ for value in values):
        return Member(class_, Scalar(ir.phi(int64)))
    names = list(dict.fromkeys(map(describe, values)))
    other = names[1] if len(names) > 1 else "a different one"
    raise CompileError(f"{role} is {names[0]} on one path and {other} on another")


def enum_of(value: Value) -> type[Enum] | None:
    """The enum among whose members a value can be chosen at run time."""
    if isinstance(value, Member):
        return value.enum
    is_listed = isinstance(value, Enum) and value in list(type(value))  # Combined flags are not.
    return type(value) if is_listed else None


def _merged_items(values: Sequence[Value], role: str) -> Value:
    """Tuples of one length join item by item. With a record among them they become that record."""
    scratch = Builder([])  # Only the types of the copies matter here.
    if any(isinstance(value, RecordRef) for value in values):
        values = [memory.by_value(scratch, value) for value in values]
    layouts = {tuple(value.fields) for value in values if isinstance(value, Record)}
    classes = {value.class_ for value in values if isinstance(value, Record) and value.class_}
    rows = [memory.items_of(scratch, value) for value in values]
    if len(layouts) > 1 or len(classes) > 1 or len(set(map(len, rows))) > 1:
        return None
    items = tuple(_merged(column, role) for column in zip(*rows, strict=True))
    if not layouts:
        return items
    fields = dict(zip(layouts.pop(), items, strict=True))
    return Record(fields, class_=classes.pop() if classes else None)


def _hides_operations(value: Value) -> bool:
    """Whether a value may hold results of operations that no phi could carry out of their body."""
    match value:
        case Function():
            return value.holds_operations
        case Partial():
            return isinstance(value.callee, Builtin) and bool(leaves(value.args))
    return isinstance(value, Range | Walk | Text | slice)


def _merged_array(views: Sequence[ArrayView]) -> ArrayView:
    first = views[0]
    return first.replace(
        access=first.access._replace(is_aligned=all(view.access.is_aligned for view in views)),
        base=ir.phi(ir.address),
        offset=ir.phi(first.offset.type),
        shape=tuple(ir.phi(extent.type) for extent in first.shape),
        strides=tuple(ir.phi(stride.type) for stride in first.strides),
        owners=frozenset().union(*(view.owners for view in views)),
    )


def _children(value: Value) -> Iterable[Value]:
    match value:
        case Complex():
            return value.real, value.imag
        case Record():
            return value.fields.values()
        case RecordRef():
            return (value.view,)
        case Member():
            return (value.position,)
        case Unsure():
            return value.value, value.is_set
    return value if isinstance(value, tuple) else ()


def leaves(value: Value) -> list[ir.Value]:
    """The IR scalars that a value is made of."""
    if isinstance(value, Scalar):
        return [value.ir]
    if isinstance(value, ArrayView):
        return [value.base, value.offset, *value.shape, *value.strides]
    return [leaf for child in _children(value) for leaf in leaves(child)]


def type_key(value: Value) -> Hashable:
    """What two merged values share if code for one is right for the other."""
    if isinstance(value, Scalar):
        return value.type.name, value.is_weak, value.enum
    if isinstance(value, ArrayView):
        return value.access, value.owners
    kind = value.class_ if isinstance(value, Record) else type(value)
    return kind, *map(type_key, _children(value))


def conform(out: Builder, value: Value, like: Value) -> list[ir.Value]:
    """The leaves of `value`, converted to the type of a merged value."""
    if value is UNSET:
        return [ir.constant(leaf.type, 0) for leaf in leaves(like)]
    match like:
        case Scalar() | Complex() if isinstance(value, ArrayView):
            return conform(out, memory.load(out, value), like)
        case Scalar():
            return [out.convert(value.ir, like.type)]
        case Complex():
            return memory.complex_parts(out, value, like.real.type)
        case ArrayView() | RecordRef():
            return leaves(value)
        case Member() if isinstance(value, Enum):
            return [index(list(like.enum).index(value))]
        case Unsure() if not isinstance(value, Unsure):
            value = Unsure(value, Scalar(ir.TRUE))
        case tuple() if isinstance(value, ArrayView):  # A field of a record that is being copied.
            value = memory.by_value(out, value)
        case Record():
            value = memory.items_of(out, value)
    pairs = zip(_children(value), _children(like), strict=True)
    return [leaf for child, child_like in pairs for leaf in conform(out, child, child_like)]


def conformed(out: Builder, variables: Variables, like: Variables) -> list[ir.Value]:
    return conform(out, tuple(variables.get(name, UNSET) for name in like), tuple(like.values()))


def with_leaves(value: Value, new: Iterable[ir.Value]) -> Value:
    """A value of the same type, made of other IR scalars."""
    new = iter(new)
    match value:
        case Scalar():
            return Scalar(next(new), value.is_weak, value.enum)
        case ArrayView():
            base, offset = next(new), next(new)
            shape, strides = (tuple(next(new) for _ in value.shape) for _ in range(2))
            return value.replace(base=base, offset=offset, shape=shape, strides=strides)
    children = [with_leaves(child, new) for child in _children(value)]
    match value:
        case Complex() | RecordRef():
            return type(value)(*children)
        case Member():
            return Member(value.enum, *children)
        case Record():
            return value.holding(children)
    return tuple(children) if isinstance(value, tuple) else value


def select(out: Builder, test: ir.Value, a: Value, b: Value, role: str) -> Value:
    like = merged([a, b], role)
    pairs = zip(conform(out, a, like), conform(out, b, like), strict=True)
    return with_leaves(like, [out.apply("select", test, x, y) for x, y in pairs])


def role_of(name: str) -> str:
    return f"`{name}`" if name.isidentifier() else name


class Join:
    """The end of a construct. Paths `arrive`, and `close` ends each with a jump to it."""

    def __init__(self, out: Builder, construct: ir.Construct, before: Variables) -> None:
        self.out = out
        self.construct = construct
        self.before = before
        self.arrivals: list[tuple[ir.Body, Variables]] = []

    def arrive(self, variables: Variables) -> None:
        self.arrivals.append((self.out.body, variables))

    def close(self, live: frozenset[str]) -> Variables | None:
        """Emit the construct and give the variables after it, or None if it is never left."""
        out, construct = self.out, self.construct
        if isinstance(construct, ir.Scope) and len(self.arrivals) == 1:
            body, variables = self.arrivals[0]
            if body is construct.bodies[0]:  # Straight-line code keeps its constants.
                out.body += body
                return variables
        out.body.append(construct)
        if not self.arrivals:
            return None
        before, changed = self.before, set[str]()
        for _, variables in self.arrivals:
            changed.update(n for n in live if variables.get(n, UNSET) is not before.get(n, UNSET))
        phis = {
            name: merged([arrived.get(name, UNSET) for _, arrived in self.arrivals], role_of(name))
            for name in sorted(changed)
        }
        construct.results = tuple(leaves(tuple(phis.values())))
        for body, variables in self.arrivals:
            with out.inside(body):
                body.append(ir.Leave(construct, conformed(out, variables, phis)))
        names = live.intersection(chain.from_iterable(arrived for _, arrived in self.arrivals))
        return {name: before.get(name, UNSET) for name in names} | phis
