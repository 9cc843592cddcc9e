"""Numba's `guvectorize`: a function of whole rows or matrices, run by a thread for each."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

import treadle as td
from treadle.arrays.array import Array
from treadle.arrays.recipes import broadcast_shape, kind_of
from treadle.arrays.ufuncs import check_result, common_type
from treadle.arrays.vectorizing import are_on_host, choose, deliver, on_host, options_of
from treadle.arrays.work import gather, new
from treadle.compiler.frontend.functions import Options, py_func_of
from treadle.compiler.frontend.source import remember_source
from treadle.compiler.types import ArrayType
from treadle.compute.items import Dtype, each
from treadle.compute.jobs import Job
from treadle.compute.operators import apply
from treadle.compute.plans import Plan, ceil_div
from treadle.core.current import use_stream
from treadle.core.stream import StreamLike
from treadle.kernel.kernel import DeviceFunction
from treadle.lang.indices import grid

Core: TypeAlias = tuple[str, ...]
"""The names of the axes of an argument that the function sees."""

_GROUP = r"\((?:\w+(?:,\w+)*,?)?\)"
_LAYOUT = re.compile(rf"{_GROUP}(?:,{_GROUP})*(?:->(?:{_GROUP}(?:,{_GROUP})*)?)?")


def _cores(layout: str) -> tuple[list[Core], list[Core]]:
    """Those of the inputs, and of the outputs."""
    text = "".join(layout.split())
    if not _LAYOUT.fullmatch(text):
        raise ValueError(f"cannot read the layout {layout!r}; one looks like '(m,n),(n)->(m)'")
    inputs, outputs = (
        [tuple(re.findall(r"\w+", group)) for group in re.findall(_GROUP, side)]
        for side in text.partition("->")[::2]
    )
    if unknown := set[str]().union(*outputs).difference(*inputs):
        raise ValueError(f"no input in the layout {layout!r} has the axis {min(unknown)}")
    return inputs, outputs


class _ThreadPlan(Plan):
    threads = 64


def _each_core(plan: _ThreadPlan, function: Any, arrays: Any, count: int) -> None:
    if (i := grid(1)) < count:
        apply(function, None, *each(lambda x: x[i], arrays))


class Generalized:
    """A function that fills its last arguments, over as many more axes as its arrays have."""

    def __init__(
        self, function: Callable[..., Any], options: Options, layout: str, written: Sequence[Any]
    ) -> None:
        self.py_func: Any = py_func_of(function) or function
        """The function as it was written."""
        if not isinstance(self.py_func, FunctionType):
            raise TypeError(f"guvectorize takes a Python function, not {function!r}")
        functools.update_wrapper(self, self.py_func, updated=())
        remember_source(self.py_func)
        self._layout, (self._inputs, self._outputs) = layout, _cores(layout)
        self._declared, self._options = options.signatures, options._replace(signatures=())
        code, count = self.py_func.__code__, len(self._inputs) + len(self._outputs)
        if {code.co_argcount, *(len(each.arguments) for each in self._declared)} != {count}:
            raise TypeError(
                f"the layout {layout!r} needs a function and signatures of {count} arguments"
            )
        names = code.co_varnames[:count]
        if unknown := [n for n in written if n not in (*names, *range(count))]:
            raise ValueError(
                f"writable_args has {unknown[0]!r}, which is none of the arguments {names}"
            )
        positions = (names.index(n) if isinstance(n, str) else n for n in written)
        self._written = {n for n in positions if n < len(self._inputs)}

    def __reduce__(self) -> tuple[Any, ...]:
        function = DeviceFunction(self.py_func, self._options._replace(signatures=self._declared))
        return _unpickle, (function, self._layout, sorted(self._written))

    def __call__(self, *args: Any, out: Any = None, stream: StreamLike = 0) -> Any:
        """Outputs follow the inputs, or are `out`, or are made. Host arrays give NumPy arrays."""
        name, count = self.py_func.__name__, len(self._inputs)
        given = [*args[count:], *([] if out is None else out if isinstance(out, tuple) else [out])]
        if len(args) < count or len(given) not in (0, len(self._outputs)):
            raise TypeError(
                f"{name} takes {count} inputs, and {len(self._outputs)} outputs or none, "
                f"not {len(args[:count]) + len(given)} arguments"
            )
        with use_stream(stream):
            job, operands = gather(*args[:count], *given)
            results = self._run(job, operands[:count], operands[count:])
            originals = [*args[:count], *given]
            for n in (*self._written, *range(count, len(originals))):
                if originals[n] is not operands[n]:
                    deliver(operands[n], originals[n], job.stream)
            if not given and are_on_host(args):
                results = [on_host(result, job.stream) for result in results]
        results = given or results
        return results[0] if len(results) == 1 else tuple(results) or None

    def _run(self, job: Job, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Array]:
        name, device = self.py_func.__name__, job.stream.device
        changed = [*outputs, *(inputs[n] for n in self._written)]
        if not all(isinstance(out, Array) and out._is_writable for out in changed):
            raise ValueError(f"the outputs of {name} must be arrays that can be written")
        dtypes, are_arrays = self._types(inputs, outputs)
        arrays = [td.asarray(x, t, device=device) for x, t in zip(inputs, dtypes, strict=False)]
        loop, lengths = self._shapes([*arrays, *outputs])
        results = list(outputs) or [
            new(job, (*loop, *map(lengths.__getitem__, core)), dtype)
            for core, dtype in zip(self._outputs, dtypes[len(inputs) :], strict=True)
        ]
        arguments, copies = [], []
        for n, (x, core) in enumerate(
            zip(arrays + results, self._inputs + self._outputs, strict=True)
        ):
            shape = tuple(lengths[axis] for axis in core)
            original = inputs[n] if n in self._written else x
            if is_written := n >= len(inputs) or n in self._written:
                check_result(name, dtypes[n], original.dtype)
                if x.shape != loop + shape:
                    raise ValueError(
                        f"{name} fills an array of shape {loop + shape}, not {x.shape}"
                    )
            elif any(np.may_share_memory(x._view, out._view) for out in changed):
                x = x.copy()
            flat = math.prod(loop), *(shape or (1,) * are_arrays[n])
            arguments.append(_flattened(x, loop + shape, flat, dtypes[n]))
            if is_written and not np.may_share_memory(arguments[-1]._view, original._view):
                copies.append((original, arguments[-1]))
        plan, count = _ThreadPlan.of(), math.prod(loop)
        job.restart()
        job.operator(self.py_func, "the function")
        job.launch(_each_core, ceil_div(count, plan.threads), plan, self, tuple(arguments), count)
        for target, source in copies:
            target[...] = source.reshape(target.shape)
        return results

    def _types(
        self, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> tuple[list[Dtype], list[bool]]:
        """Each argument's dtype, and whether the function takes an array even for one item."""
        kinds = tuple(map(kind_of, inputs))
        if self._declared:
            types = choose(self.py_func.__name__, self._declared, kinds).arguments
            return [t.dtype for t in types], [isinstance(t, ArrayType) for t in types]
        results = [out.dtype for out in outputs] or [common_type(kinds)] * len(self._outputs)
        return [*map(np.dtype, kinds), *results], [False] * len(kinds) + [True] * len(results)

    def _shapes(self, arrays: list[Array]) -> tuple[tuple[int, ...], dict[str, int]]:
        """The shape that the threads cover, and the lengths of the named axes."""
        name, loops, lengths = self.py_func.__name__, [], dict[str, int]()
        for n, (x, core) in enumerate(zip(arrays, self._inputs + self._outputs, strict=False)):
            if (rank := x.ndim - len(core)) < 0:
                raise ValueError(
                    f"argument {n + 1} of {name} has shape {x.shape}, but needs axes {core}"
                )
            loops.append(x.shape[:rank])
            for axis, length in zip(core, x.shape[rank:], strict=True):
                if lengths.setdefault(axis, length) != length:
                    raise ValueError(
                        f"axis {axis} has length {lengths[axis]}, but {length} in argument "
                        f"{n + 1} of {name}"
                    )
        return broadcast_shape(loops), lengths


def _unpickle(function: DeviceFunction, layout: str, written: Sequence[int]) -> Generalized:
    """Pickles refer to this function by name, so it must never move."""
    return Generalized(function, function._options, layout, written)


def _flattened(x: Array, whole: tuple[int, ...], flat: tuple[int, ...], dtype: Dtype) -> Array:
    """Broadcast, and with one axis for the threads. It is a copy if no view will do."""
    if x.shape != whole:
        x = x._sibling(np.broadcast_to(x._view, whole, subok=True))
    return x.astype(dtype, copy=False).reshape(flat)


def guvectorize(
    *args: Any, target: str = "cpu", fastmath: bool = False, **options: Any
) -> Callable[[Callable[..., Any]], Generalized]:
    """Numba's decorator: `guvectorize(signatures, layout)`, or `guvectorize(layout)`.

    A layout such as "(m,n),(n)->(m)" names the last axes of each argument, which the function
    sees; the others broadcast. An output with no axes is written as `out[0]`. Without signatures,
    outputs that are not passed have the inputs' common type. `writable_args` lists the inputs that
    the function changes, by name or position.
    """
    if len(args) not in (1, 2) or not isinstance(args[-1], str):
        raise TypeError(f"guvectorize takes signatures and a layout, or a layout, not {args!r}")
    written = options.pop("writable_args", ())
    settings = options_of(args[0] if len(args) == 2 else (), target, fastmath, options)
    return functools.partial(Generalized, options=settings, layout=args[-1], written=written)
