"""The keys and values of a sort, given as arrays or as double buffers."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.compute.jobs import Job
from treadle.compute.mapping import copy
from treadle.compute.operands import Iterator
from treadle.compute.overlap import collides


class DoubleBuffer:
    """Two arrays that a sort may overwrite, so it needs no third. Its result is `current()`."""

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
    buffers: tuple[DoubleBuffer, ...] = ()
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
    if isinstance(in_keys, DoubleBuffer) or isinstance(in_values, DoubleBuffer):
        buffers = (in_keys,) if in_values is None else (in_keys, in_values)
        are_all = all(isinstance(buffer, DoubleBuffer) for buffer in buffers)
        if not are_all or out_keys is not None or out_values is not None:
            raise TypeError(
                "with a DoubleBuffer, d_in_keys and d_in_values must both be one, "
                "and d_out_keys and d_out_values must be None"
            )
        return _halves(job, count, buffers)
    keys = job.source(in_keys, "d_in_keys", count)
    if in_values is None and out_values is None:
        return Columns((keys,), (output(job, out_keys, "keys", count, keys),))
    values = job.source(in_values, "d_in_values", count)
    sink = (
        output(job, out_keys, "keys", count, keys),
        output(job, out_values, "values", count, values),
    )
    return Columns((keys, values), sink)


def _halves(job: Job, count: int, buffers: tuple[DoubleBuffer, ...]) -> Columns:
    source, sink = [], []
    for buffer, name in zip(buffers, ("d_in_keys", "d_in_values"), strict=False):
        source.append(current := _array(job, buffer.current(), name, count))
        sink.append(other := _array(job, buffer.alternate(), f"the alternate of {name}", count))
        if other.dtype != current.dtype:
            raise TypeError(f"{name} has halves of {current.dtype} and of {other.dtype}")
    return Columns(tuple(source), tuple(sink), buffers)


def output(
    job: Job, given: Any, kind: str, count: int, source: Any, may_be_in_place: bool = True
) -> Any:
    """The array for the "keys" or the "values", which must be of its source's type."""
    name, source_name = f"d_out_{kind}", f"d_in_{kind}"
    array = _array(job, given, name, count, (source_name,) if may_be_in_place else ())
    if array.dtype != source.dtype:
        raise TypeError(f"{name} has items of {array.dtype}, but {source_name} of {source.dtype}")
    return array


def _array(job: Job, given: Any, name: str, count: int, in_place: tuple[str, ...] = ()) -> Any:
    if isinstance(given, Iterator):
        raise ValueError(f"{name} must be an array, not an iterator")
    return job.sink(given, name, count, in_place)


def arrays_of(job: Job, source: Any, room: Any, count: int, written: Any = None) -> Any:
    """The source, after a copy to `room` of its iterators and of what it shares with `written`.

    So no user's operator runs in a sort's kernels, where a failed thread would spoil the counts.
    """
    arrays = list(source)
    for n, column in enumerate(source):
        if isinstance(column, Iterator) or (
            written and (not job.is_real or collides(written[n], count, column, count, False))
        ):
            copy(job, column, room[n], count)
            arrays[n] = room[n]
    return tuple(arrays)
