"""How a kernel's errors and printed lines reach the host.

Each Python thread has a mailbox in each queue. Kernels write records into its pinned memory, so a
wait that finds nothing there has cost one read. support.cuh holds the other half.
"""

from __future__ import annotations

import ctypes
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from treadle.backends import failures, records
from treadle.backends.cuda import copies, lifetime
from treadle.backends.memory import Finalizer
from treadle.backends.records import FAILURE_WORDS, LOG_WORDS, Reader
from treadle.compiler.cache import at_fork
from treadle.compiler.interruptions import uninterrupted

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.cuda.queue import CudaQueue
    from treadle.backends.interface import HostArray, Marker

_LOG_LENGTH, _FAILURE, _LOG, _LOG_CAPACITY, _STATE_WORDS = range(2, 7)
"""Where the fields of support.cuh's Mailbox are."""

_readers: weakref.WeakValueDictionary[int, Reader] = weakref.WeakValueDictionary()
_open: set[Mailbox] = set()
_lock = threading.RLock()


def enrol(reader: Reader, device: CudaDevice) -> Finalizer:
    """An owner for a kernel's reader, which stays known until the kernel's launches are done."""
    _readers[reader.number] = reader
    return Finalizer(partial(lifetime.release_later, partial(_retire, reader, device)))


def _retire(reader: Reader, device: CudaDevice) -> None:
    collect(device)  # While `reader` is still held.


class Mailbox:
    def __init__(self, queue: CudaQueue) -> None:
        self.device = queue.device
        self.serve(queue)
        self._failure = self._pinned_words(FAILURE_WORDS)
        self.has_failure = ctypes.c_uint64.from_buffer(self._failure.data)
        self._log: HostArray | None = None
        self.last_printer: Marker | None = None
        """The end of the latest launch that prints, until its lines are written."""
        self._printers: set[Reader] = set()
        self._state = self.device.memory.allocate(8 * _STATE_WORDS, queue).view(np.uint64)
        self.address = self._state.ctypes.data
        self._set(queue, 0, [0, 0, 0, self._device_address(self._failure), 0, 0])
        _open.add(self)

    def serve(self, queue: CudaQueue) -> None:
        """Errors now belong to this thread, in a queue."""
        self.author = threading.current_thread()
        self._queue = weakref.ref(queue)

    def _pinned_words(self, count: int) -> HostArray:
        words = self.device.memory.allocate_pinned(8 * count).view(np.uint64)
        words[:] = 0
        return words

    def _device_address(self, words: HostArray) -> int:
        view = self.device.memory.mapped(words)
        assert view is not None
        return view.ctypes.data

    def _set(self, queue: CudaQueue, first: int, words: list[int]) -> None:
        copies.upload(queue, self._state[first : first + len(words)], np.array(words, np.uint64))

    def launch_printing(
        self, queue: CudaQueue, readers: Iterable[Reader], start: Callable[[], None]
    ) -> None:
        """Call `start`, which launches kernels that print, with room in the log for their lines."""
        with _lock:
            self._write_lines()
            if self._log is None:
                self._log = self._pinned_words(LOG_WORDS)
                self._set(queue, _LOG, [self._device_address(self._log), self._log.size])
            if self.last_printer is None:
                self._set(queue, _LOG_LENGTH, [0])
            start()
            self._printers.update(readers)
            self.last_printer = queue.record()

    @uninterrupted()
    def empty(self) -> None:
        with _lock:
            self._write_lines()
            if self.has_failure.value:
                error = records.read_failure(self._failure, _readers)
                failures.post(self.author, self._queue() or self.device.default_queue, error)
                self.has_failure.value = 0  # Last, so that another wait does not pass meanwhile.

    def _write_lines(self) -> None:
        if self._log is None or self.last_printer is None or not self.last_printer.is_done:
            return
        log = self._log
        text, at = records.read_log(log, _readers)
        is_full, log[:at], log[-1] = log[-1], 0, 0
        try:
            if sys.stdout:
                sys.stdout.write(text)
        finally:
            self.last_printer = None
            self._printers.clear()
        if is_full:
            records.warn_of_lost_lines()

    def close(self) -> None:
        self.empty()
        _open.discard(self)


class Sender:
    """A graph's mailbox, or a thread's in one queue. The mailbox goes a little later than this."""

    def __init__(self, queue: CudaQueue) -> None:
        self.mailbox = Mailbox(queue)
        self.address = self.mailbox.address
        self.numbers = itertools.count(1)
        self._closer = Finalizer(partial(lifetime.release_later, self.mailbox.close))


def collect(device: CudaDevice) -> None:
    """Write what finished kernels have printed, and post their errors."""
    for mailbox in _open.copy():
        if (mailbox.has_failure or mailbox.last_printer) and mailbox.device is device:
            mailbox.empty()


at_fork(after_in_child=_open.clear)
