"""Named ranges of the host's time, for the profiler and for NVIDIA's tools."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from threading import get_ident
from time import perf_counter_ns as now
from typing import Any, TypeVar, cast

from treadle.backends import watching
from treadle.compiler.interruptions import uninterrupted

F = TypeVar("F", bound=Callable[..., Any])


@functools.cache
def _nvtx() -> Any:
    with uninterrupted():
        return find_spec("nvtx") and import_module("nvtx")


class Range:
    """What `annotate` gives. It may be entered again, from within and by other threads too."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._entered: dict[int, list[tuple[watching.Profiler | None, int]]] = {}

    def __enter__(self) -> None:
        if nvtx := _nvtx():
            nvtx.push_range(self._name.encode(errors="backslashreplace").decode())
        self._entered.setdefault(get_ident(), []).append((watching.profiler, now()))

    def __exit__(self, *exception: object) -> None:
        # A generator may be finished by another thread than the one that began it.
        thread = get_ident() if get_ident() in self._entered else next(iter(self._entered))
        profiler, start = self._entered[thread].pop()
        if not self._entered[thread]:
            del self._entered[thread]
        if profiler:
            profiler.note_range(self._name, start)
        if nvtx := _nvtx():
            nvtx.pop_range()

    def __call__(self, function: F) -> F:
        is_lazy = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if is_lazy or hasattr(function, "py_func") or not callable(function):
            raise TypeError(f"annotate cannot time {function!r}: use `with` where the work is done")

        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            with self:
                return function(*args, **keywords)

        @functools.wraps(function)
        async def await_(*args: Any, **keywords: Any) -> Any:
            with Range(self._name):  # Tasks share a thread, and end in any order.
                return await function(*args, **keywords)

        return cast(F, await_ if inspect.iscoroutinefunction(function) else call)


def annotate(name: str) -> Range:
    """Name a stretch of the host's time: `with annotate("step"):`, or `@annotate("step")`.

    `profile` shows it, and so does Nsight if the `nvtx` package is installed.
    """
    if not isinstance(name, str):
        raise TypeError(f'annotate takes a name, as in annotate("step"), not {name!r}')
    return Range(name)
