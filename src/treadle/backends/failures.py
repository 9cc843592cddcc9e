"""Kernel errors that have not been raised yet, and the rules for who gets each.

An error belongs to the thread that launched the kernel, and to the device that ran it.
"""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Callable
from typing import Any

from treadle.backends.interface import BackendDevice, Queue, Submit
from treadle.compiler.cache import at_fork

pending: dict[tuple[threading.Thread, Queue], BaseException] = {}
"""The first error of each thread in each queue, oldest first."""
_answering: set[threading.Thread] = set()
"""The threads in a launch that waits. No other takes their errors, or it would seem to succeed."""


def post(author: threading.Thread, queue: Queue, error: BaseException) -> None:
    """Keep the error of a kernel that `author` launched, unless an earlier one is waiting."""
    pending.setdefault((author, queue), error)


def answering(queue: Queue, launch_and_wait: Submit) -> Submit:
    """A launch that also raises its own kernel's error."""

    def submit(arguments: tuple[Any, ...]) -> None:
        author = threading.current_thread()
        try:
            _answering.add(author)
            launch_and_wait(arguments)
            raise_after_launch(queue)
        finally:
            _answering.discard(author)

    return submit


def raise_after_launch(queue: Queue) -> None:
    """A launch that waited answers for its own thread alone."""
    if pending:
        _raise(queue.device, lambda author, _: author is threading.current_thread())


def raise_after_wait(waited: Queue) -> None:
    """A wait also answers for threads that have ended, and for all users of a created queue."""
    if pending:
        others = set(threading.enumerate()) - {threading.current_thread()}
        is_created = waited is not waited.device.default_queue
        _raise(
            waited.device,
            lambda author, queue: author not in others or (is_created and queue is waited),
        )


def raise_after_device_wait(device: BackendDevice) -> None:
    """On the main thread, a wait for the whole device answers for every thread."""
    if threading.current_thread() is threading.main_thread():
        _raise(device, lambda author, queue: True)
    else:
        raise_after_wait(device.default_queue)


def _raise(device: BackendDevice, is_due: Callable[[threading.Thread, Queue], bool]) -> None:
    """Raise the oldest of the errors that are due, and forget the rest of them."""
    keys = [key for key in pending.copy() if key[1].device is device]
    spoken_for = _answering - {threading.current_thread()}
    due = [key for key in keys if key[0] not in spoken_for and is_due(*key)]
    for error in [pending.pop(key, None) for key in due]:
        if error is not None:  # Or else another thread has just claimed it.
            raise error


@atexit.register  # Before the back ends register their last waits, so that it runs after them.
def _print_unraised() -> None:
    for error in pending.copy().values():
        message = f"{type(error).__name__}: {error}"
        print(f"treadle: a kernel failed, and nothing waited for it\n{message}", file=sys.stderr)


at_fork(after_in_child=pending.clear)
