"""A profile in Chrome's Trace Event Format. A device is a process there, and a stream a thread."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TextIO

import numpy as np

from treadle.tools.profiler.labels import Label
from treadle.tools.profiler.recording import HOST, Recording, Row, Table

_CHUNK = 1 << 14


def write_trace(recordings: Sequence[Recording], file: TextIO) -> None:
    file.write('{"displayTimeUnit":"ns","traceEvents":[')
    for number, event in enumerate(_events(recordings)):
        file.write(f",\n{event}" if number else f"\n{event}")
    file.write("\n]}\n")


def _events(recordings: Sequence[Recording]) -> Iterator[str]:
    devices: defaultdict[str, defaultdict[Row, list[tuple[Label, Table]]]]
    devices = defaultdict(lambda: defaultdict(list))
    for recording in recordings:
        for row, label, times in recording.series():
            times -= recordings[0].start
            devices[row.device][row].append((label, times))
    ids = itertools.count(1)  # Perfetto takes a thread with its process's number for the main one.
    for device in sorted(devices, key=lambda name: (name != HOST, name)):
        yield _naming("process", device, process := next(ids), process)
        for row, series in sorted(devices[device].items()):
            yield from _row_events(row, series, process, ids)


def _row_events(
    row: Row, series: list[tuple[Label, Table]], process: int, ids: Iterator[int]
) -> Iterator[str]:
    """Slices of one thread must nest. Any that would not go in further lanes, below the first."""
    heads = [f'"name":{_text(label.name)},"cat":"{label.kind}"' for label, _ in series]
    lanes: list[tuple[int, list[int]]] = []  # Each with the ends of the slices that are open.
    may_nest = row.device == HOST
    for index, start, end in _in_order([times for _, times in series]):
        for thread, ends in lanes:  # noqa: B007
            while ends and ends[-1] <= start:
                ends.pop()
            if not ends or (may_nest and end <= ends[-1]):
                break
        else:
            name = f"{row.name} ({len(lanes) + 1})" if lanes else row.name
            lanes.append((thread := next(ids), ends := []))
            yield _naming("thread", name, process, thread)
        ends.append(end)
        place = f'"pid":{process},"tid":{thread},"ts":{start / 1e3},"dur":{(end - start) / 1e3}'
        yield f'{{"ph":"X",{heads[index]},{place}}}'


def _in_order(tables: list[Table]) -> Iterator[list[int]]:
    """The number of a table, a start and an end, by start, and of equals the longest first."""
    numbers = np.repeat(np.arange(len(tables), dtype=np.int32), [len(t) for t in tables])
    times = np.concatenate(tables)
    order = np.lexsort((-times[:, 1], times[:, 0]))
    for first in range(0, len(order), _CHUNK):
        part = order[first : first + _CHUNK]
        yield from np.column_stack((numbers[part], times[part])).tolist()


def _naming(what: str, name: str, process: int, thread: int) -> str:
    place = f'"pid":{process},"tid":{thread}'
    return f'{{"ph":"M","name":"{what}_name",{place},"args":{{"name":{_text(name)}}}}}'


def _text(name: str) -> str:
    """Half of a surrogate pair is spelled out, since strict parsers refuse it."""
    return json.dumps(name.encode(errors="backslashreplace").decode())
