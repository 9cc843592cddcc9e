"""What all calls into OpenCL share: a lock, errors, forks, and how the host waits."""

from __future__ import annotations

import _thread
import os
import threading
import time
from contextlib import suppress
from typing import Any

import pyopencl

from treadle.compiler.cache import at_fork
from treadle.errors import TreadleError

cl: Any = pyopencl

AFTER_FORK = (
    "OpenCL does not work in a process that was forked after its parent had listed the devices: "
    "use multiprocessing's 'spawn' or 'forkserver' method, or Device('cpu') in the child"
)
SPIN_SECONDS = 0.0001
"""Work this short is waited for without sleeping. Spinning takes a core from a CPU device."""
LONGEST_NAP = 0.005
NAP_SHARE = 0.01
"""A nap lasts this share of the wait so far, which bounds how late a wait can end."""

lock = threading.RLock()
"""Held from setting a kernel's arguments to noting the command's event, and never in a wait."""
is_forked = False

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_OUT_OF_MEMORY = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


def refuse_after_fork() -> None:
    """Raise in a forked child, which lacks the driver's threads and would wait for ever."""
    if is_forked:
        raise TreadleError(AFTER_FORK)


def error_of(error: Any) -> Exception:
    """PyOpenCL's error as ours."""
    kind = MemoryError if error.code in _OUT_OF_MEMORY else TreadleError
    return kind(f"the OpenCL driver refused: {error}")


def is_done(event: Any) -> bool:
    """Whether a command has ended, well or not. None stands for one that is long done."""
    try:
        return event is None or event.get_info(_STATUS) <= 0
    except cl.Error:  # After a kernel's fault some drivers fail every call, and so will the wait.
        return True


def wait(event: Any, mode: str = "auto") -> None:
    """Wait for a command, in a way that Ctrl-C can end."""
    refuse_after_fork()
    if event is None:
        return
    start = time.perf_counter()
    while not is_done(event):
        waited = time.perf_counter() - start
        if mode == "polling" or (mode == "auto" and waited < SPIN_SECONDS):
            _give_way()
        elif mode == "auto" and not threading.current_thread().daemon:
            _block_by_proxy(event)
        else:  # At exit, a thread that came back from the driver would abort the process.
            time.sleep(min(NAP_SHARE * waited, LONGEST_NAP))
    block_on(event)  # Only this makes the command's writes visible.


def _block_by_proxy(event: Any) -> None:
    """Intel's CPU runtime leaves one core to the thread that waits in it, so some thread must."""

    def block() -> None:
        with suppress(cl.Error):  # The caller's own wait reports it.
            event.wait()
        has_ended.release()

    (has_ended := threading.Lock()).acquire()
    _thread.start_new_thread(block, ())
    while not has_ended.acquire(timeout=0.05):  # Not every system interrupts this for Ctrl-C.
        pass


def block_on(event: Any) -> None:
    """The driver's own wait. It is the quickest, but nothing can interrupt it."""
    try:
        event.wait()
    except cl.Error as error:
        raise error_of(error) from None


def _leave_driver_to_parent() -> None:
    global is_forked
    is_forked = True
    lock._at_fork_reinit()  # type: ignore[attr-defined]


at_fork(after_in_child=_leave_driver_to_parent)
