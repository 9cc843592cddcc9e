"""How a kernel's errors and printed lines reach the host. `source.py` has the layout.

OpenCL lets the host read a buffer only while no kernel writes it. So a thread's launches in a queue
share a mailbox only until the next wait or event there, and it is read once the last is done. Where
a mailbox is in the host's memory, a wait that finds it empty leaves it open.
"""

from __future__ import annotations

import itertools
import sys
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle.backends import records
from treadle.backends.interface import HostArray
from treadle.backends.opencl import driver
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.source import MAILBOX_BYTES
from treadle.backends.records import LOG_WORDS, Reader
from treadle.compiler.interruptions import cached_property, uninterrupted

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice
    from treadle.backends.opencl.queue import OpenCLQueue

KEPT = 8
"""So many emptied mailboxes wait to be used again."""
CROWD = 32
"""With more mailboxes in use than this, a launch empties those that it can."""

MAX_READERS = 256
"""A mailbox that has served so many kernels is emptied by the next wait, to let go of them."""

_EMPTY = memoryview(bytes(16)).cast("I")
_openings = itertools.count()


class Mailbox:
    __slots__ = ("__dict__", "last", "opening")  # Each launch uses these.
    queue: OpenCLQueue
    author: threading.Thread

    def __init__(self, device: OpenCLDevice) -> None:
        self._memory = memory = device.memory
        self.is_on_host = memory.has_svm and device.device_type == "cpu"
        """Whether `words` are the buffer itself, and not a copy of it."""
        self.words: HostArray
        if self.is_on_host:
            self.words = memory.allocate_pinned(MAILBOX_BYTES).view(np.uint64)
            self.words[:] = 0
            self.buffer = memory.addresses.locate(self.words.ctypes.data)[0]
        else:
            self.words = np.zeros(MAILBOX_BYTES // 8, np.uint64)
            self.buffer = memory.buffer(MAILBOX_BYTES, cl.mem_flags.COPY_HOST_PTR, self.words)
        self.header = self.words.data.cast("B")[:16].cast("I")
        self.readers: dict[int, Reader] = {}
        self.opening = 0
        """Counts the uses of all mailboxes, so that a kernel can tell a new one."""
        self.last: Any = None
        """The event of the latest launch."""

    @cached_property
    def log(self) -> Any:
        """The buffer for printed lines."""
        zeros = np.zeros(LOG_WORDS, np.uint64)
        return self._memory.buffer(zeros.nbytes, cl.mem_flags.COPY_HOST_PTR, zeros)


class Mailboxes:
    """All of one device's."""

    def __init__(self, device: OpenCLDevice) -> None:
        self._device = device
        self._in_use: list[Mailbox] = []
        self._spare: list[Mailbox] = []
        self._reading = threading.RLock()  # So that no wait passes while another holds its error.
        self._collectors = 0

    def are_quiet(self) -> bool:
        """Whether it is plain, with no call to the driver, that there is nothing to collect."""
        if len(self._in_use) > KEPT:
            return False
        for mailbox in self._in_use.copy():
            if (
                not mailbox.is_on_host
                or mailbox.header != _EMPTY
                or len(mailbox.readers) > MAX_READERS
            ):
                return False
        return not self._collectors

    def open(self, queue: OpenCLQueue) -> Mailbox:
        """An empty mailbox for this thread's launches in a queue. The caller has the lock."""
        mailbox = self._spare.pop() if self._spare else Mailbox(self._device)
        mailbox.queue, mailbox.author = queue, threading.current_thread()
        mailbox.opening = next(_openings)
        queue.mailboxes[mailbox.author] = mailbox
        self._in_use.append(mailbox)
        return mailbox

    def thin_out(self) -> None:
        """Keep a program that records events and never waits from piling mailboxes up."""
        if len(self._in_use) > CROWD and driver.is_done(self._in_use[0].last):
            self.collect()

    @uninterrupted()
    def collect(self) -> None:
        """Write what finished kernels have printed, and post their errors."""
        with self._reading:
            self._collectors += 1
            try:
                for mailbox in self._in_use.copy():
                    if self._claim(mailbox):
                        self._empty(mailbox)
            finally:
                self._collectors -= 1

    @cached_property
    def _cl_queue(self) -> Any:
        """Apart from the users' queues, which may be held up."""
        return cl.CommandQueue(self._device.cl_context)

    def _claim(self, mailbox: Mailbox) -> bool:
        with driver.lock:
            if not driver.is_done(mailbox.last) or mailbox not in self._in_use:
                return False
            if mailbox.queue.mailboxes.get(mailbox.author) is mailbox:
                del mailbox.queue.mailboxes[mailbox.author]
            self._in_use.remove(mailbox)
            return True

    def _empty(self, mailbox: Mailbox) -> None:
        driver.wait(mailbox.last)
        if not mailbox.is_on_host:
            cl.enqueue_copy(self._cl_queue, mailbox.words, mailbox.buffer)
        has_failed, _, logged, is_full = mailbox.header
        if has_failed:
            error = records.read_failure(mailbox.words[2:], mailbox.readers)
            mailbox.queue.post(mailbox.author, error)
        text = self._take_lines(mailbox, min(logged, LOG_WORDS)) if logged else ""
        if any(mailbox.header):
            mailbox.words[:] = 0
            if not mailbox.is_on_host:
                cl.enqueue_copy(self._cl_queue, mailbox.buffer, mailbox.words)
        mailbox.readers.clear()
        mailbox.last = None
        del mailbox.queue, mailbox.author
        if len(self._spare) < KEPT:
            self._spare.append(mailbox)
        if text and sys.stdout:
            sys.stdout.write(text)
        if is_full:
            records.warn_of_lost_lines()

    def _take_lines(self, mailbox: Mailbox, count: int) -> str:
        log = np.empty(count, np.uint64)
        cl.enqueue_copy(self._cl_queue, log, mailbox.log)
        cl.enqueue_copy(self._cl_queue, mailbox.log, np.zeros_like(log))
        return records.read_log(log, mailbox.readers)[0]
