"""Algorithms as objects, which are compiled when they are made and are lent their memory."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Hashable
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from treadle import compute
from treadle.compiler.cache import Cache
from treadle.compute.enums import Determinism, SortOrder
from treadle.compute.jobs import KEPT_BYTES
from treadle.compute.rehearsals import (
    Borrowing,
    Compiling,
    CrossCompiling,
    Measuring,
    TooSmall,
    needed_bytes,
)
from treadle.core.current import current, resolve_stream
from treadle.core.stream import Stream, StreamLike

ComputeCapability: TypeAlias = (
    int | str | tuple[int, int] | list[int | str | tuple[int, int]] | None
)
_REHEARSED_COUNTS = 1, 300, 5000, 1 << 17, 1 << 22
"""Between them, these reach every kernel of every algorithm."""
_NEED_NO_STORAGE = {"unary_transform", "binary_transform", "lower_bound", "upper_bound"}
_ENUMS = {"order": SortOrder, "determinism": Determinism}
_UNSET: Any = object()
_latest = threading.local()
_algorithms: Cache[Hashable, Algorithm] = Cache("algorithms", 256)


class Algorithm:
    """What a `make_` function gives. Call it with the arguments of the plain function.

    With `temp_storage=None` it only returns how many bytes it needs. Given an array of at least
    that many, it runs. Transforms and searches take no `temp_storage`, and just run.
    """

    def __init__(self, name: str, fixed: dict[str, str], cache_keys: frozenset[str]) -> None:
        self._name, self._fixed, self._cache_keys = name, fixed, cache_keys
        self._function: Callable[..., None] = getattr(compute, name)

    def __repr__(self) -> str:
        return f"<treadle.compute algorithm {self._name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return compute.deserialize, (compute.serialize(self),)

    def __call__(
        self, *, temp_storage: Any = _UNSET, stream: StreamLike = None, **arguments: Any
    ) -> Any:
        if self._name in _NEED_NO_STORAGE and temp_storage is _UNSET:
            return self._function(**arguments, stream=stream)
        if temp_storage is _UNSET:
            raise TypeError(
                f"{self._name} needs temp_storage: None to ask for its size, or an array"
            )
        for name, value in self._fixed.items():
            if _ENUMS[name](arguments.setdefault(name, value)) != value:
                raise TypeError(f"{name} was fixed by make_{self._name}")
        if self._name == "histogram_even":
            _respell(arguments)
        own_stream = None if stream is None else resolve_stream(stream)
        streams = own_stream or current.stream, own_stream
        if temp_storage is not None:
            job = _borrowing(*streams, temp_storage)
            try:
                if job.size:
                    self._function(**arguments, stream=job)
                    job.finish()
                    return needed_bytes(job)
            except TooSmall:
                job.restart()
        self._function(**arguments, stream=(rehearsal := Measuring(*streams)))
        needed = needed_bytes(rehearsal)
        if temp_storage is not None:
            raise ValueError(f"temp_storage has {job.size} bytes, but {needed} are needed")
        return needed


def _borrowing(stream: Stream, own_stream: Stream | None, temp_storage: Any) -> Borrowing:
    """The thread's last such job is used again, unless its storage is too large to keep alive."""
    job: Borrowing | None = getattr(_latest, "job", None)
    is_same = job and job.stream is stream and job.own_stream is own_stream
    if job is None or not is_same or job.array is not temp_storage:
        job = Borrowing(stream, own_stream, temp_storage)
        _latest.job = job if job.size <= KEPT_BYTES else None
    job.restart()
    return job


def _respell(arguments: dict[str, Any]) -> None:
    """The even histogram's object takes its three numbers in host arrays, under other names."""
    for name in ("num_output_levels", "lower_level", "upper_level"):
        if (given := arguments.pop(f"h_{name}", None)) is not None:
            if np.size(given) != 1:
                raise ValueError(f"h_{name} must hold one item, not {np.size(given)}")
            arguments[name] = given.flat[0] if isinstance(given, np.ndarray) else given


def make(
    name: str,
    given: dict[str, Any],
    counts: str = "num_items",
    **fixed: str,
) -> Algorithm:
    """Compile an algorithm for a `make_` function's arguments, which lack the `counts`."""
    _respell(arguments := given | fixed)
    archs = _architectures(arguments.pop("compute_capability"))
    jobs: list[Compiling] = [CrossCompiling(current.stream, arch) for arch in archs]
    keys: set[str] = set()
    first: tuple[str, ...] = ()
    for job, case in product(jobs or [Compiling(current.stream)], _cases(counts.split())):
        job.restart()
        getattr(compute, name)(**arguments | case, stream=job)
        keys |= job.cache_keys
        first = first or (name, *fixed.values(), *archs, *sorted(keys))
        if found := _algorithms.get(first):  # The first kernels have told all the types.
            return found
    _algorithms.put(first, made := Algorithm(name, fixed, frozenset(keys)))
    return made


def _cases(names: list[str]) -> list[dict[str, int]]:
    cases = [dict.fromkeys(names, count) for count in _REHEARSED_COUNTS]
    if "k" in names:  # top_k's schedule also depends on the share that is wanted.
        cases += [case | {"k": case["k"] // share} for case in cases for share in (4, 1000)]
    if names == ["num_items", "num_segments"]:  # A sort has other kernels for long segments.
        cases.append(cases[-1] | {"num_segments": 1})
    return cases


def _architectures(given: ComputeCapability) -> list[str]:
    archs = []
    for each in [] if given is None else given if isinstance(given, list) and given else [given]:
        text = ".".join(map(str, each)) if isinstance(each, tuple) else str(each)
        if not (match := re.fullmatch(r"([0-9]{1,2})\.?([0-9])", text)):
            raise ValueError(
                f"compute_capability is written like 90, (9, 0) or '9.0', not {each!r}"
            )
        archs.append(f"sm_{match[1]}{match[2]}")
    return archs
