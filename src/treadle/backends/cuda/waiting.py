"""How the host waits for a GPU. Every step releases the GIL.

The driver's own waits cannot be interrupted, so these ask until the work is done and call one only
then, for what else it does: it flushes `printf` and lets pools give memory back.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from treadle.backends.cuda.driver import cu, error_of

SPIN_SECONDS = 0.002
"""Work this short is waited for without sleeping, as the driver does."""
LONGEST_NAP = 0.005
NAP_SHARE = 0.01
"""A nap lasts this share of the wait so far, which bounds how late a wait can end."""

Query = Callable[[Any], tuple[int]]

_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY


def is_done(query: Query, handle: Any) -> bool:
    """Ask about a stream or an event."""
    (status,) = query(handle)
    if status and status != _NOT_READY:
        raise error_of(status)
    return not status


def spin(query: Query, handle: Any, seconds: float = SPIN_SECONDS) -> bool:
    """Ask without a pause for at most so long, and say whether the work is done."""
    deadline = time.perf_counter() + seconds
    while not is_done(query, handle):
        if time.perf_counter() > deadline:
            return False
    return True


def doze(query: Query, handle: Any) -> None:
    """Ask between ever longer naps, until the work is done."""
    start = time.perf_counter()
    while not is_done(query, handle):
        time.sleep(min(NAP_SHARE * (time.perf_counter() - start), LONGEST_NAP))
