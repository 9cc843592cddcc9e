"""Numba's `vectorize`, and what `guvectorize` shares with it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, overload

import numpy as np

import treadle as td
from treadle.arrays.array import Array
from treadle.arrays.assignment import as_source, assign
from treadle.arrays.interop import as_input
from treadle.arrays.mapping import returned_type
from treadle.arrays.placement import SCALARS, placed
from treadle.arrays.recipes import Kind, Types, identity_of, kind_of, run
from treadle.arrays.ufuncs import check_result, kind_names
from treadle.compiler.frontend.functions import Options, py_func_of
from treadle.compiler.frontend.source import remember_source
from treadle.compiler.signatures import signatures as read_signatures
from treadle.compiler.types import Signature
from treadle.compute.items import Dtype
from treadle.core.current import current, means_current, resolve_stream
from treadle.core.stream import Stream, StreamLike
from treadle.kernel.kernel import DeviceFunction

_TARGETS = "cpu", "parallel", "cuda"
_IGNORED = {"nopython", "cache"}
"""Numba's options that change no result here."""


def options_of(signatures: Any, target: str, fastmath: bool, others: dict[str, Any]) -> Options:
    if target not in _TARGETS:
        raise ValueError(f"target must be one of {_TARGETS}, not {target!r}")
    if unknown := others.keys() - _IGNORED:
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    is_given = signatures is not None and signatures != ()
    return Options(None, bool(fastmath), read_signatures(signatures) if is_given else ())


def _fits(kind: Kind, dtype: Dtype, casting: Any) -> bool:
    if isinstance(kind, type):
        return np.result_type(kind(), dtype) == dtype
    return np.can_cast(kind, dtype, casting)


def choose(name: str, declared: Sequence[Signature], kinds: tuple[Kind, ...]) -> Signature:
    """The first signature that starts with these types, or else with ones that hold them."""
    strong = tuple(map(np.dtype, kinds))
    for tried, casting in (strong, "no"), (kinds, "no"), (kinds, "safe"):
        for signature in declared:
            pairs = zip(tried, signature.arguments, strict=False)
            if all(_fits(kind, type_.dtype, casting) for kind, type_ in pairs):
                return signature
    listed = " or ".join(map(repr, declared))
    raise TypeError(f"{name} is declared as {listed}, but got {kind_names(kinds)}")


def _loosened(name: str, declared: Sequence[Signature], operands: Sequence[Any]) -> Sequence[Any]:
    """As in numba.cuda, NumPy's scalars that suit no signature count as Python's numbers."""
    if declared and any(isinstance(x, np.number) for x in operands):
        try:
            choose(name, declared, tuple(map(kind_of, operands)))
        except TypeError:
            return [x.item() if isinstance(x, np.number) else x for x in operands]
    return operands


def stream_for(stream: StreamLike) -> Stream | None:
    return None if means_current(stream) else resolve_stream(stream)


def are_on_host(args: Sequence[Any]) -> bool:
    """Then the results are NumPy's too, as in numba.cuda."""
    return all(isinstance(arg, (np.ndarray, list, tuple, *SCALARS)) for arg in args)


class _Rule(NamedTuple):
    name: str
    signatures: tuple[Signature, ...]
    inferred: Dtype | None

    def types(self, kinds: tuple[Kind, ...], out: Dtype | None) -> Types:
        inputs: tuple[Dtype | None, ...] = (None,) * len(kinds)
        result = self.inferred
        if self.signatures:
            signature = choose(self.name, self.signatures, kinds)
            inputs = tuple(type_.dtype for type_ in signature.arguments)
            result = signature.result.dtype if signature.result else result
        assert result is not None
        check_result(self.name, result, out)
        return Types(inputs, result)


class Vectorized:
    """A function of numbers that takes arrays. In a kernel it takes numbers."""

    def __init__(self, function: Callable[..., Any], options: Options, identity: Any) -> None:
        self.py_func: Any = py_func_of(function) or function
        """The function as it was written."""
        if not isinstance(self.py_func, FunctionType):
            raise TypeError(f"vectorize takes a Python function, not {function!r}")
        functools.update_wrapper(self, self.py_func, updated=())
        remember_source(self.py_func)
        self._options, self._identity = options, identity
        declared = options.signatures
        self._counts = {len(signature.arguments) for signature in declared}
        self._is_inferred = not declared or any(each.result is None for each in declared)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (DeviceFunction(self.py_func, self._options), self._identity)

    def __call__(self, *args: Any, out: Any = None, stream: StreamLike = 0) -> Any:
        """The function of the items, which broadcast. Host arrays alone give a NumPy array."""
        name, declared = self.py_func.__name__, self._options.signatures
        if declared and self._counts != {len(args)}:
            raise TypeError(f"{name} takes {max(self._counts)} arguments, not {len(args)}")
        own_stream, is_foreign = stream_for(stream), not (out is None or isinstance(out, Array))
        chosen, operands = placed(args if out is None or is_foreign else (*args, out), own_stream)
        operands = _loosened(name, declared, operands[: len(args)])
        inferred = None
        if self._is_inferred:
            typed = operands
            if declared:
                arguments = choose(name, declared, tuple(map(kind_of, operands))).arguments
                typed = [type_.dtype.type() for type_ in arguments]
            inferred = returned_type(self, typed)
        rule, use = _Rule(name, declared, inferred), identity_of(self)
        own_stream = own_stream or (None if chosen is current.stream else chosen)
        result = run(rule, self, operands, None if is_foreign else out, own_stream, use)
        if is_foreign:
            check_result(name, result.dtype, as_source(out).dtype)
            deliver(result, out, chosen)
            return out
        return on_host(result, chosen) if out is None and are_on_host(args) else result

    def reduce(self, arg: Any, /, axis: int | None = 0, *, stream: StreamLike = 0) -> Any:
        """The items along an axis, combined by the function, which must be associative."""
        with td.use_stream(stream):
            items = as_input(arg)
            if declared := self._options.signatures:
                first = choose(self.py_func.__name__, declared, (items.dtype,) * 2).arguments[0]
                items = items.astype(first.dtype, copy=False)
            identity = None if self._identity in (None, "reorderable") else self._identity
            init = None if identity is None else items.dtype.type(identity)
            result = td.reduce(self, items, init, axis=axis)
            return result.copy_to_host()[()] if are_on_host([arg]) or not result.ndim else result


def _unpickle(function: DeviceFunction, identity: Any) -> Vectorized:
    """Pickles refer to this function by name, so it must never move."""
    return Vectorized(function, function._options, identity)


def on_host(result: Array, stream: Stream) -> Any:
    """A NumPy array or scalar, for a new array that nothing else has."""
    stream.synchronize()
    return (result._view if result._backend.shares_host_memory else result.copy_to_host())[()]


def deliver(result: Array, out: Any, stream: Stream) -> None:
    """Copy into an output that is another library's."""
    if isinstance(target := as_source(out), np.ndarray):
        target[...] = on_host(result, stream)
    else:
        assign(td.as_cuda_array(out), result, stream)


@overload
def vectorize(signatures: FunctionType, /) -> Vectorized: ...
@overload
def vectorize(
    signatures: Any = (),
    /,
    *,
    identity: Any = None,
    target: str = "cpu",
    fastmath: bool = False,
    **options: Any,
) -> Callable[[Callable[..., Any]], Vectorized]: ...
def vectorize(
    signatures: Any = (),
    /,
    *,
    identity: Any = None,
    target: str = "cpu",
    fastmath: bool = False,
    **options: Any,
) -> Any:
    """Numba's decorator, which makes a function of numbers one of arrays.

    Without signatures it compiles for the types that it is given. Whatever `target` says, it runs
    on the device of its arrays, or else on the current one.
    """
    is_bare = isinstance(py_func_of(signatures) or signatures, FunctionType)
    settings = options_of(() if is_bare else signatures, target, fastmath, options)
    decorate = functools.partial(Vectorized, options=settings, identity=identity)
    return decorate(signatures) if is_bare else decorate
