"""Functions as kernels see them, and the binding of arguments to their parameters."""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple

from treadle.compiler.frontend.source import Definition
from treadle.compiler.frontend.values import Value
from treadle.compiler.types import Signature
from treadle.errors import CompileError

_LIBRARY = "treadle.lang.", "treadle.random."


class Options(NamedTuple):
    """What `jit` was told that changes a function's code. None inherits from the caller."""

    boundscheck: bool | None = None
    fastmath: bool = False
    signatures: tuple[Signature, ...] = ()


class Function:
    """`outer` gives the value of a name that is not local, and `default` that of a parameter.

    `origin` is the Python function that this is, or that it is written inside.
    """

    __slots__ = (
        "default",
        "definition",
        "holds_operations",
        "is_library",
        "options",
        "origin",
        "outer",
    )

    def __init__(
        self,
        origin: FunctionType,
        definition: Definition,
        outer: Callable[[str], Value],
        default: Callable[[str], Value],
        options: Options,
    ) -> None:
        self.origin = origin
        self.definition = definition
        self.outer = outer
        self.default = default
        self.options = options
        self.holds_operations = False
        """Whether its defaults, or the variables of a call that has ended, are run-time values."""
        self.is_library = str(origin.__globals__.get("__name__")).startswith(_LIBRARY)
        """Whether fast math leaves it alone, and its errors point at the line that called it."""


class Partial:
    """A callable with its first arguments given: a method, or a `functools.partial`."""

    __slots__ = ("args", "callee", "keywords")

    def __init__(self, callee: Value, args: tuple[Value, ...], keywords: dict[str, Value]) -> None:
        self.callee = callee
        self.args = args
        self.keywords = keywords


def py_func_of(obj: object) -> FunctionType | None:
    """The function under a decorator of treadle's or Numba's.

    `functools.wraps` copies that attribute to any wrapper, whose own code must not be skipped.
    """
    homes = {str(base.__module__).partition(".")[0] for base in type(obj).__mro__}
    inner = getattr(obj, "py_func", None) if homes & {"treadle", "numba"} else None
    return inner if isinstance(inner, FunctionType) else None


def positional_names(params: ast.arguments) -> list[str]:
    return [arg.arg for arg in (*params.posonlyargs, *params.args)]


def default_nodes(params: ast.arguments) -> dict[str, ast.expr]:
    """In the order in which Python evaluates them."""
    names = positional_names(params)
    positional = zip(names[len(names) - len(params.defaults) :], params.defaults, strict=True)
    keyword = zip(params.kwonlyargs, params.kw_defaults, strict=True)
    return dict(positional) | {arg.arg: node for arg, node in keyword if node}


def bind(
    function: Function, args: tuple[Value, ...], keywords: dict[str, Value]
) -> dict[str, Value]:
    name, params = function.definition.name, function.definition.node.args
    if params.kwarg:
        raise CompileError(f"{name}() takes **{params.kwarg.arg}, which kernels do not support")
    positional = positional_names(params)
    bound = dict(zip(positional, args, strict=False))
    if params.vararg:
        bound[params.vararg.arg] = args[len(positional) :]
    elif len(args) > len(positional):
        takes = f"{len(positional)} argument{'s' * (len(positional) != 1)}"
        raise CompileError(f"{name}() takes {takes}, but {len(args)} were given")
    keyword_only = [arg.arg for arg in params.kwonlyargs]
    for keyword, value in keywords.items():
        if keyword not in positional[len(params.posonlyargs) :] + keyword_only:
            raise CompileError(f"{name}() has no parameter `{keyword}`")
        if keyword in bound:
            raise CompileError(f"{name}() got two values for `{keyword}`")
        bound[keyword] = value
    for param in positional + keyword_only:
        if param not in bound:
            if param not in default_nodes(params):
                raise CompileError(f"{name}() is missing its argument `{param}`")
            bound[param] = function.default(param)
    return bound
