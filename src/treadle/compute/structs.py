"""`gpu_struct`: records that operators can read and make."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, ClassVar, Self, get_type_hints

import numpy as np

from treadle.compiler.frontend.values import Value
from treadle.compiler.types import check_dtype
from treadle.compute.items import Dtype, converted
from treadle.errors import CompileError


class Struct(tuple[Any, ...]):
    """A value of a `gpu_struct` class: a named tuple whose items have their fields' types."""

    __slots__ = ()
    dtype: ClassVar[Dtype]
    _fields: ClassVar[tuple[str, ...]]
    _types: ClassVar[tuple[Callable[[Any], Any], ...]]

    def __new__(cls, /, *args: Any, **keywords: Any) -> Self:
        if len(args) == 1 and not keywords and isinstance(args[0], Mapping):
            keywords, args = dict(args[0]), args[1:]
        values = cls._in_order(args, keywords, TypeError)
        return super().__new__(cls, (make(v) for make, v in zip(cls._types, values, strict=True)))

    @classmethod
    def _in_kernel(cls, /, *args: Value, **keywords: Value) -> Value:
        return converted(cls._in_order(args, keywords, CompileError), cls.dtype)

    @classmethod
    def _in_order(
        cls, args: tuple[Any, ...], keywords: dict[str, Any], error: type[Exception]
    ) -> tuple[Any, ...]:
        rest = cls._fields[len(args) :]
        if len(args) > len(cls._fields) or keywords.keys() != set(rest):
            raise error(f"{cls.__name__}() takes one value for each of: {', '.join(cls._fields)}")
        return *args, *(keywords[name] for name in rest)

    @classmethod
    def _from_field(cls, value: Any) -> Self:
        return cls(value) if isinstance(value, Mapping) else cls(*value)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(_plain(self), type(self).dtype)

    def __repr__(self) -> str:
        fields = (f"{name}={value}" for name, value in zip(self._fields, self, strict=True))
        return f"{type(self).__name__}({', '.join(fields)})"


def _plain(value: Any) -> Any:
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def gpu_struct(field_dict: Any, name: str = "AnonymousStruct") -> Any:
    """A struct class, from an annotated class, a dict of field types, or a structured dtype.

    Its `dtype` makes arrays of it. Fields are numbers or other structs.
    """
    members: dict[str, Any] = {"__module__": sys._getframe(1).f_globals.get("__name__")}
    given = field_dict if isinstance(field_dict, np.dtype) else None
    if given is not None:
        field_dict = {field: given[field] for field in given.names or ()}
    elif isinstance(field_dict, type):
        name, caller = field_dict.__name__, sys._getframe(1)
        members |= {key: getattr(field_dict, key) for key in ("__doc__", "__qualname__")}
        field_dict = get_type_hints(field_dict, localns=dict(caller.f_locals))
    if not isinstance(field_dict, Mapping) or not field_dict:
        raise TypeError(
            "gpu_struct takes an annotated class, a dict or a structured dtype with fields"
        )
    for field in field_dict:
        if not isinstance(field, str) or not field.isidentifier():
            raise ValueError(f"gpu_struct field name {field!r} is not a valid Python identifier")
        if field == "dtype" or (
            field.startswith("_") and field in (*dir(Struct), "_fields", "_types")
        ):
            raise ValueError(f"gpu_struct field name {field!r} is taken by the class itself")
    types = {field: _field_type(field, type_) for field, type_ in field_dict.items()}
    dtype = np.dtype([(field, np.dtype(type_)) for field, type_ in types.items()], align=True)
    members |= {field: property(itemgetter(n)) for n, field in enumerate(types)}
    members |= {
        "__slots__": (),
        "dtype": dtype if given is None else given,
        "_fields": tuple(types),
        "_types": tuple(getattr(type_, "_from_field", type_) for type_ in types.values()),
    }
    return type(name, (Struct,), members)


def _field_type(name: str, type_: Any) -> Any:
    """A struct class, or a NumPy scalar type."""
    if isinstance(type_, type) and issubclass(type_, Struct):
        return type_
    if isinstance(type_, Mapping):
        return gpu_struct(type_, name)
    try:
        check_dtype(dtype := np.dtype(type_))
    except TypeError as error:
        raise TypeError(f"gpu_struct field {name!r}: {error}") from None
    return gpu_struct(dtype, name) if dtype.names else dtype.type
