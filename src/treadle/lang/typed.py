"""Builtins whose names fix the types of their arguments, as C's do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.compiler.frontend.builtin import portable

Function = Callable[..., Any]


def summary(function: Function) -> str:
    """A sentence for a docstring: a private helper's own, or else the function's name."""
    name = function.__name__
    return str(function.__doc__) if name.startswith("_") else f"Computes `{name}`."


def typed(function: Function, *types: Function) -> Function:
    """A builtin that calls `function` with its arguments converted to `types`."""

    def unary(x: Any) -> Any:
        return function(types[0](x))

    def binary(x: Any, y: Any) -> Any:
        return function(types[0](x), types[1](y))

    def ternary(x: Any, y: Any, z: Any) -> Any:
        return function(types[0](x), types[1](y), types[2](z))

    result = (unary, binary, ternary)[len(types) - 1]
    names = ", ".join(type_.__name__ for type_ in types)
    result.__doc__ = f"{summary(function)} It takes ({names})."
    return portable()(result)
