"""How a builtin is declared. `treadle.lang` holds the declarations.

Each decorator takes the outside functions that mean the same in a kernel, such as `math.exp`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from treadle.compiler.frontend.values import Value, number
from treadle.compiler.interruptions import load, uninterrupted
from treadle.errors import TreadleError

if TYPE_CHECKING:
    from treadle.compiler.frontend.context import Context

F = TypeVar("F", bound=Callable[..., Any])


class Builtin:
    def __init__(
        self,
        kind: str,
        name: str,
        function: Any,
        has_floats: bool = False,
        complex: Any = None,
        has_arrays: bool = False,
    ) -> None:
        self.kind = kind
        self.name = name
        self.function: FunctionType = function
        self.has_floats = has_floats
        self.complex = complex
        self.has_arrays = has_arrays
        self.out_position: int | None = None
        """Where, among its arguments, a NumPy ufunc takes the array for its results."""

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


class Register:
    """A name whose value each thread reads for itself, such as `threadIdx.x`."""

    def __init__(self, name: str, read: Callable[[], Value]) -> None:
        self.name = name
        self.read = read

    def __repr__(self) -> str:
        return f"<{self.name}, which has a value only inside a kernel>"

    def __reduce__(self) -> tuple[Any, ...]:
        with uninterrupted():
            from pkgutil import resolve_name
        return resolve_name, (f"treadle:{self.name}",)


undeclared: list[str] = []
"""The modules of builtins that are imported when a kernel first names one that is not known."""
_ALIASED = frozenset({"builtins", "cmath", "math", "numpy", "_operator"})
_named: dict[str, Builtin] = {}
_by_identity: dict[int, tuple[object, Builtin]] = {}
_kernel_meanings: dict[object, object] = {}
compiling: list[Context] = []
"""The compilations under way, innermost last. The compile lock guards it."""


def builtin_for(obj: object) -> Builtin | None:
    obj = kernel_meaning(obj) or obj
    if undeclared and id(obj) not in _by_identity and _may_be_alias(obj):
        _declare_the_rest()
    entry = _by_identity.get(id(obj))
    return entry[1] if entry else None


def builtin_named(name: str) -> Builtin:
    """For the operators and methods that the front end leaves to builtins."""
    if name not in _named:
        _declare_the_rest()
    return _named[name]


def _may_be_alias(obj: object) -> bool:
    if not callable(obj) or isinstance(obj, type):
        return False
    is_function = isinstance(obj, FunctionType)
    home = obj.__module__ if is_function else type(obj).__module__
    return str(home).partition(".")[0] in _ALIASED


def _declare_the_rest() -> None:
    for module in undeclared.copy():
        load(module)
    undeclared.clear()


def context() -> Context:
    """The compilation that a macro is part of."""
    return compiling[-1]


def _declare(
    kind: str, aliases: tuple[object, ...], name: str = "", **details: Any
) -> Callable[[F], F]:
    def declare(function: F) -> F:
        @functools.wraps(function)
        def on_host(*args: object, **keywords: object) -> Any:
            raise TreadleError(f"{function.__name__}() can be called only inside a kernel")

        builtin = Builtin(kind, name or function.__name__, function, **details)
        if kind != "primitive" or not name:
            _named.setdefault(builtin.name, builtin)
        for alias in (on_host, *aliases):
            meaning = builtin
            if isinstance(alias, np.ufunc) and alias.nout == 1:
                meaning = Builtin(kind, builtin.name, function, **details)
                meaning.out_position = alias.nin
            _by_identity[id(alias)] = alias, meaning
        return cast(F, on_host)

    return declare


def portable(
    *aliases: object, floats: bool = False, complex: Any = None, arrays: bool = False
) -> Callable[[F], F]:
    """A builtin whose body is kernel code, inlined unless the target has its own.

    With `floats` the body sees arguments that are all float32 or all float64, and `complex` is the
    function for complex ones. It sees the item of a 0-D array, unless it works on `arrays`.
    """
    return _declare("portable", aliases, has_floats=floats, complex=complex, has_arrays=arrays)


def primitive(*aliases: object, name: str = "", complex: Any = None) -> Callable[[F], F]:
    """A function of floats that every target spells itself."""
    return _declare("primitive", aliases, name, has_floats=True, complex=complex)


def macro(*aliases: object) -> Callable[[F], F]:
    """A builtin whose body runs in the compiler, on front-end values, and builds IR.

    Its annotations describe it as a kernel sees it.
    """
    return _declare("macro", aliases)


def also_names(builtin: object) -> Callable[[F], F]:
    """For a function of the host: in a kernel it means a builtin, which need not be loaded yet."""

    def declare(function: F) -> F:
        _kernel_meanings[function] = builtin
        return function

    return declare


def kernel_meaning(obj: object) -> object:
    """What `also_names` was given for a function, or else None."""
    return _kernel_meanings.get(obj) if type(obj) is FunctionType else None


@macro()
def uses_fastmath() -> bool:
    """Whether the calling code allows fast math. It is known at compile time."""
    return cast(bool, number(context().options.fastmath))
