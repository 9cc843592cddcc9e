"""Classes of options, which behave as dataclasses do. Importing that module takes too long."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Mapping
from functools import wraps
from types import SimpleNamespace
from typing import Any, TypeVar, dataclass_transform

_Kind = TypeVar("_Kind")


@dataclass_transform()
class Options(SimpleNamespace):
    """A subclass annotates its fields, and gives each a default."""

    def __init_subclass__(cls) -> None:
        if Options not in cls.__bases__:
            return
        names = list(cls.__annotations__)
        fields: Any = namedtuple(cls.__name__, names, defaults=map(vars(cls).get, names))  # type: ignore[misc]

        @wraps(fields.__new__)
        def initialise(self: Options, *args: Any, **keywords: Any) -> None:
            vars(self).update(fields(*args, **keywords)._asdict())

        cls.__init__ = initialise  # type: ignore[assignment]


def as_options(kind: type[_Kind], options: _Kind | Mapping[str, Any] | None) -> _Kind:
    """Options given as their class, as a dict, or not at all."""
    if isinstance(options, kind):
        return options
    if options is None or isinstance(options, Mapping):
        return kind(**options or {})
    raise TypeError(f"options must be {kind.__name__} or a dict, not {type(options).__name__}")
