"""Lets go of host memory and other owners once the work that could use them is done.

A launch records nothing about what it uses. Whatever is dropped is taken to be in use by all the
work queued until then. This runs in finalizers, so it takes no lock.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from treadle.backends import host_functions
from treadle.backends.opencl import driver

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice


class Releases:
    def __init__(self, device: OpenCLDevice) -> None:
        self._device = device
        # Each owner waits for all that the one before it does, so they fall due in order.
        self._waiting: deque[tuple[list[Any], object]] = deque()

    def keep(self, owner: object) -> None:
        """Hold `owner` until the work queued so far is done."""
        self._waiting.append(([queue.last for queue in self._device.busy.copy()], owner))
        self.collect()

    def collect(self) -> None:
        """Drop the owners that are due, unless their finalizers could not use the device."""
        if not self._waiting or driver.is_forked or host_functions.is_running():
            return
        due = []  # Dropped after the loop, since their finalizers may come back here.
        with suppress(IndexError):
            while all(map(driver.is_done, (entry := self._waiting.popleft())[0])):
                due.append(entry)
            self._waiting.appendleft(entry)
