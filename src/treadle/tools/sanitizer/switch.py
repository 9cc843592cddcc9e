"""Turns the sanitizer on and off."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from treadle.backends import watching
from treadle.core.device import Device
from treadle.tools.sanitizer.running import Sanitizer, require_cpu

_lock = threading.Lock()
_users = 0


@contextmanager
def sanitize() -> Iterator[None]:
    """Check the kernels that any thread launches meanwhile, for races and other hidden faults.

    A fault is a `SanitizerError`, raised as a kernel's other errors are, and by the end of the
    `with` at the latest. The current device must be the CPU.
    """
    require_cpu((device := Device())._backend)
    start()
    try:
        yield
        device.sync()
    finally:
        stop()


def start() -> Sanitizer:
    """It stays on until each `start` has had its `stop`."""
    global _users
    with _lock:
        _users += 1
        if not isinstance(watching.sanitizer, Sanitizer):
            watching.sanitizer = Sanitizer()
            watching.begin_era()
        return watching.sanitizer


def start_for_all_processes() -> Sanitizer:
    """For good, and in child processes too. The CPU is the default, unless the user set another."""
    os.environ.setdefault("TREADLE_DEVICE", "cpu")
    os.environ["TREADLE_SANITIZE"] = "1"
    require_cpu(Device()._backend)
    return start()


def start_if_asked(setting: str) -> None:
    if setting not in ("0", "1"):
        raise ValueError(f"TREADLE_SANITIZE must be 0 or 1, not {setting!r}")
    if setting == "1":
        start()


def stop() -> None:
    global _users
    with _lock:
        _users -= 1
        if not _users:
            watching.sanitizer = None
            watching.begin_era()
