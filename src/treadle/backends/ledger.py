"""Who uses a pool's shared buffers, so that none is reused while another process has it."""

from __future__ import annotations

import itertools
import os
import secrets
from typing import NamedTuple

import numpy as np

from treadle.backends.interface import HostArray
from treadle.backends.processes import SharedFile, is_alive

_ROW_BYTES = 4096


class Entry(NamedTuple):
    """A buffer's place in the ledger. Rows are reused, and serial numbers are not."""

    offset: int
    serial: int


class Hold(NamedTuple):
    """A process's claim on a buffer."""

    entry: Entry
    cell: int
    pid: int


class Ledger:
    """A row for each buffer: its serial number, and then cells for the ids of its holders.

    There is no lock for a dying process to keep. A holder signs and then reads the serial number,
    and the exporter erases that and then reads the cells, so one of them sees the other.
    """

    def __init__(self, file: SharedFile | None = None) -> None:
        self.file = file or SharedFile()
        self._serials = itertools.count(1)
        self._idle_rows: list[int] = []

    def open(self) -> Entry:
        """In the exporter, enter a buffer."""
        try:
            offset = self._idle_rows.pop()
        except IndexError:
            offset = self.file.extend(_ROW_BYTES)
        entry = Entry(offset, next(self._serials))
        self._row(entry)[0] = entry.serial
        return entry

    def try_close(self, entry: Entry) -> bool:
        """In the exporter, strike a buffer out, unless a living process holds it."""
        row = self._row(entry)
        if _is_held(row):
            return False
        row[0] = 0
        if _is_held(row):
            return False
        row.fill(0)
        self._idle_rows.append(entry.offset)
        return True

    def hold(self, entry: Entry) -> Hold:
        """Keep a buffer until `release` is given the result, or this process ends."""
        row = self._row(entry)
        cells = row[1:]
        if np.count_nonzero(cells) > cells.size // 2:  # A process that ends releases nothing.
            cells[np.isin(cells, [pid for pid in _holders(row) if not is_alive(pid)])] = 0
        if not (free := np.flatnonzero(cells == 0)).size:
            raise RuntimeError(f"a buffer can be held or on its way at most {cells.size} times")
        cell = 1 + int(free[secrets.randbelow(free.size)])  # So that racing holders do not meet.
        row[cell] = os.getpid()
        if self._row(entry)[0] != entry.serial:
            row[cell] = 0
            raise RuntimeError("the buffer or event was freed by the process that exported it")
        return Hold(entry, cell, os.getpid())

    def take_over(self, hold: Hold) -> Hold:
        """Make a parent's hold this process's, with no moment in which the buffer is free."""
        self._row(hold.entry)[hold.cell] = os.getpid()
        return hold._replace(pid=os.getpid())

    def release(self, hold: Hold) -> None:
        """End a hold, which may be that of another process, even of one that has ended."""
        row = self._row(hold.entry)
        if row[0] in (hold.entry.serial, 0) and row[hold.cell] == hold.pid:
            row[hold.cell] = 0

    def _row(self, entry: Entry) -> HostArray:
        return self.file.map(entry.offset, _ROW_BYTES).view(np.int64)


def _holders(row: HostArray) -> set[int]:
    cells = row[1:]
    return set(cells[cells != 0].tolist()) - {0}  # One may leave between the two readings.


def _is_held(row: HostArray) -> bool:
    return any(map(is_alive, _holders(row)))
