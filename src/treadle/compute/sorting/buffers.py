"""The keys and values of a sort, given as arrays or as double buffers."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.compute.jobs import Job
from treadle.compute.operands import Iterator


class DoubleBuffer:
    """Two arrays that a sort may both overwrite, and so need no third. Its result is `current()`."""

    def __init__(self, d_current: Any, d_alternate: Any) -> None:
        self.d_buffers = [d_current, d_alternate]
        """The two arrays."""
        self.selector = 0
        """The position of the current one."""

    def current(self) -> Any:
        """The array that holds the items."""
        return self.d_buffers[self.selector]

    def alternate(self) -> Any:
        """The other array."""
        return self.d_buffers[1 - self.selector]


class Columns(NamedTuple):
    """Each is a tuple of the keys, and of the values if there are any."""

    source: tuple[Any, ...]
    sink: tuple[Any, ...]
    """Arrays of the source's types. Any of them may be the very items of its source."""
    buffers: tuple[DoubleBuffer, ...]
    """If there are any, the source is their current halves and the sink their others."""

    @property
    def spare(self) -> tuple[Any, ...] | None:
        """Arrays that the sort may overwrite."""
        return self.source if self.buffers else None

    def swap(self, job: Job) -> None:
        """Tell the double buffers that the result is in the sink."""
        for buffer in self.buffers if job.is_real else ():
            buffer.selector ^= 1


def columns(
    job: Job, count: int, in_keys: Any, out_keys: Any, in_values: Any, out_values: Any
) -> Columns:
    """Check the four arguments that every sort has."""
    given = {"keys": (in_keys, out_keys)}
    if in_values is not None or out_values is not None:
        given["values"] = in_values, out_values
    buffers = tuple(pair[0] for pair in given.values() if isinstance(pair[0], DoubleBuffer))
    if buffers:
        if len(buffers) < len(given) or any(pair[1] is not None for pair in given.values()):
            raise TypeError(
                "with a DoubleBuffer, d_in_keys and d_in_values must both be one, "
                "and d_out_keys and d_out_values must be None"
            )
        source = tuple(
            _array(job, b.current(), f"d_in_{k}", count)
            for k, b in zip(given, buffers, strict=True)
        )
        names = [f"the alternate of d_in_{kind}" for kind in given]
        outputs = [buffer.alternate() for buffer in buffers]
    else:
        source = tuple(job.source(pair[0], f"d_in_{kind}", count) for kind, pair in given.items())
        names, outputs = [f"d_out_{kind}" for kind in given], [pair[1] for pair in given.values()]
    sink = []
    for kind, items, name, output in zip(given, source, names, outputs, strict=True):
        sink.append(array := _array(job, output, name, count, () if buffers else (f"d_in_{kind}",)))
        if array.dtype != items.dtype:
            raise TypeError(f"{name} has items of {array.dtype}, but d_in_{kind} of {items.dtype}")
    return Columns(source, tuple(sink), buffers)


def _array(job: Job, given: Any, name: str, count: int, in_place: tuple[str, ...] = ()) -> Any:
    if isinstance(given, Iterator):
        raise ValueError(f"{name} must be an array, not an iterator")
    return job.sink(given, name, count, in_place)
