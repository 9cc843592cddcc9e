"""The state of an event that processes share: which of its records are pending, and whose."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from treadle.backends import host_functions
from treadle.backends.interface import Marker, Queue
from treadle.backends.processes import SharedFile, is_alive, own_finalizer

SLOTS = 4095
"""A host that has so many records of one event pending waits for the oldest."""
LONGEST_NAP = 0.005
NAP_SHARE = 0.05
"""A nap lasts this share of the wait so far, which bounds how late a wait can end."""

_SIZE = 8 * (1 + SLOTS)
_numbers = itertools.count()


class Record:
    """One recording of an event. Its slot holds its token until it is done.

    A token is the recorder's process id and a number. Negated, it means that the work was dropped.
    """

    def __init__(self, words: memoryview, slot: int) -> None:
        self._words, self._slot = words, slot
        self._token = abs(words[slot])

    def poll(self) -> bool:
        """Whether the record is done. Raise RuntimeError if it never will be."""
        if not self._token or abs(self._words[self._slot]) != self._token:
            return True
        pid = self._token >> 32
        was_alive = is_alive(pid)  # First, since it may finish and then end.
        if (word := self._words[self._slot]) == -self._token:
            raise RuntimeError(f"process {pid} abandoned the work before an event that it recorded")
        if word == self._token and not was_alive:
            raise RuntimeError(f"process {pid} ended before it reached an event that it recorded")
        return word != self._token

    def wait(self, mode: str = "auto") -> None:
        """Wait on the host, or raise as `poll` does."""
        host_functions.refuse_to_wait()
        wait_until(self.poll, mode)

    def finish(self, keeper: object) -> None:
        """Count as done. `keeper` abandons the record if it is dropped before this."""
        self._replace(0)

    def abandon(self) -> None:
        """Count as lost, unless done."""
        self._replace(-self._token)

    def _replace(self, word: int) -> None:
        if self._words[self._slot] == self._token:
            self._words[self._slot] = word


class Signal:
    """A ring of slots, since records in different queues end in any order.

    The first word names the slot of the latest. There is no lock for a dying process to keep: of
    two records that race for a slot, one counts as the later, and the other is forgotten.
    """

    def __init__(self, file: SharedFile | None = None) -> None:
        if file is None:
            (file := SharedFile()).extend(_SIZE)
        self.file = file
        self._words = file.map(0, _SIZE).data.cast("q")

    @property
    def latest(self) -> Record:
        """The record that a wait would be for now."""
        return Record(self._words, 1 + self._words[0])

    def mark(self, queue: Queue, marker: Marker) -> None:
        """Record the event, whose marker in this process is done no sooner than the record."""
        slot = self._free_slot()
        self._words[slot] = os.getpid() << 32 | next(_numbers) & 0xFFFFFFFF
        record = Record(self._words, slot)
        queue.call(partial(record.finish, keeper=own_finalizer(record.abandon)))
        queue.mark(marker)
        self._words[0] = slot - 1

    def _free_slot(self) -> int:
        oldest = self._words[0] + 1
        for step in range(SLOTS):
            if not self._words[slot := 1 + (oldest + step) % SLOTS]:
                return slot
        with suppress(RuntimeError):
            Record(self._words, 1 + oldest % SLOTS).wait()
        return 1 + oldest % SLOTS


def wait_until(is_due: Callable[[], object], mode: str = "auto") -> None:
    """Ask between ever longer naps. No portable wait on another process ends with its death."""
    start = time.perf_counter()
    while not is_due():
        nap = min(NAP_SHARE * (time.perf_counter() - start), LONGEST_NAP)
        time.sleep(0 if mode == "polling" else nap)
