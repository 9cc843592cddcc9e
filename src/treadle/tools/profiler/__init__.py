"""`profile`: where the time of kernels, copies and compiles goes."""

from __future__ import annotations

import math
import os
import threading
import time
from typing import Self

from treadle.backends import watching
from treadle.compiler.cache import at_fork
from treadle.compiler.interruptions import uninterrupted
from treadle.tools.profiler.recording import Recording

_open: list[Profile] = []
_lock = threading.RLock()


class Profile:
    """Times the work that any thread queues during a `with`. `str` gives a table.

    The `with` does not wait for that work: the table and the trace do.
    """

    def __init__(self) -> None:
        self._recordings: list[Recording] = []

    def __enter__(self) -> Self:
        with _lock:
            if self in _open:
                raise RuntimeError("this profile is already recording")
            _open.append(self)
            _begin_recording()
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            if self in _open:  # A forked child has forgotten it.
                _open.remove(self)
                _begin_recording()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a timeline with a row for each stream, as JSON for Perfetto or chrome://tracing."""
        self._wait()
        self._write_trace(path)

    def __repr__(self) -> str:
        self._wait()
        return self._table()

    def _wait(self, seconds: float = math.inf) -> bool:
        """Wait at most so long for the work that was timed, and say whether all has ended."""
        deadline = time.monotonic() + seconds
        return all([recording.wait(deadline) for recording in self._recordings.copy()])  # noqa: C419

    def _table(self) -> str:
        with uninterrupted():
            from treadle.tools.profiler.table import format_table
        return format_table(self._recordings.copy())

    def _write_trace(self, path: str | os.PathLike[str]) -> None:
        with uninterrupted():
            from treadle.tools.profiler.trace import write_trace
        with open(os.fspath(path), "w", encoding="utf-8") as file:
            write_trace(self._recordings.copy(), file)


def profile() -> Profile:
    """Time kernels, copies and compiles on any device: `with profile() as p:`, then `print(p)`."""
    return Profile()


def _begin_recording() -> None:
    """Profiles may overlap, so each stretch with the same ones open is a recording of its own."""
    if isinstance(watching.profiler, Recording):
        watching.profiler.stop()
    watching.profiler = recording = Recording() if _open else None
    for each in _open:
        assert recording
        each._recordings.append(recording)
    watching.begin_era()


def _leave_profiles_to_parent() -> None:
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    for each in _open:
        each._recordings.clear()
    _open.clear()
    _begin_recording()


at_fork(after_in_child=_leave_profiles_to_parent)
