"""Builtins whose names fix the types of their arguments, as C's do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.compiler.frontend.builtin import portable

Function = Callable[..., Any]


def typed(function: Function, *types: Function) -> Function:
    """A builtin that calls `function` with its arguments converted to `types`."""

    def unary(x: Any) -> Any:
        return function(types[0](x))

    def binary(x: Any, y: Any) -> Any:
        return function(types[0](x), types[1](y))

    def ternary(x: Any, y: Any, z: Any) -> Any:
        return function(types[0](x), types[1](y), types[2](z))

    return portable()((unary, binary, ternary)[len(types) - 1])
