"""What sharing needs from the operating system: handles that travel, and files with no name.

A file without a name goes when its last user does, however that one ends, so nothing is left over.
"""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any, NoReturn

import numpy as np
import psutil

from treadle.backends.interface import HostArray
from treadle.backends.memory import Finalizer

PAGE = mmap.PAGESIZE


class Handle:
    """Owns a file descriptor. `multiprocessing` gives the receiver a duplicate."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        os.set_inheritable(descriptor, False)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.descriptor)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "this holds a handle of the operating system, which only multiprocessing can send"
        )


class SharedFile:
    """A file in memory, which its creator extends and any process maps."""

    def __init__(self, handle: Handle | None = None) -> None:
        self.handle = handle or Handle(_create_nameless())
        self._end = 0
        self._mapping: mmap.mmap | None = None
        self._lock = threading.RLock()

    def extend(self, size: int) -> int:
        """Add whole pages of zeros, and return their offset."""
        with self._lock:
            start = self._end
            self._end += -(-size // PAGE) * PAGE
            if self._end > self._size:  # By doubling, since each mapping holds a descriptor.
                os.ftruncate(self.handle.descriptor, 2 * self._end)
            return start

    def map(self, offset: int, size: int) -> HostArray:
        """Bytes of the file. They stay where they are when it grows and is mapped again."""
        with self._lock:
            if self._mapping is None or offset + size > len(self._mapping):
                if offset + size > self._size:
                    raise ValueError(f"the shared memory has no {size} bytes at offset {offset}")
                self._mapping = mmap.mmap(self.handle.descriptor, self._size)
            return np.frombuffer(self._mapping, np.uint8, size, offset)

    def discard(self, offset: int, size: int) -> None:
        """Give mapped pages back to the system, if it can take them from the middle of a file."""
        if self._mapping and hasattr(mmap, "MADV_REMOVE"):
            self._mapping.madvise(mmap.MADV_REMOVE, offset, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (self.handle,)

    @property
    def _size(self) -> int:
        return os.fstat(self.handle.descriptor).st_size


def is_alive(pid: int) -> bool:
    """Whether a process still runs. One that its parent has yet to join does not."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


def own_finalizer(action: Callable[[], object]) -> Finalizer:
    """A finalizer that a forked child leaves alone, since what it changes is shared."""
    pid = os.getpid()
    return Finalizer(lambda: os.getpid() == pid and action())


def _create_nameless() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("treadle")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _send(handle: Handle) -> tuple[Any, ...]:
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        access = _winapi.FILE_GENERIC_READ | _winapi.FILE_GENERIC_WRITE
        parcel = reduction.DupHandle(msvcrt.get_osfhandle(handle.descriptor), access)
    else:
        parcel = reduction.DupFd(handle.descriptor)
    return _receive, (parcel, os.getpid())


def _receive(parcel: Any, sender: int) -> Handle:
    try:
        descriptor = parcel.detach()
    except (ConnectionError, EOFError, FileNotFoundError) as error:
        raise RuntimeError(f"process {sender} ended before what it shared was received") from error
    if sys.platform == "win32":
        import msvcrt

        descriptor = msvcrt.open_osfhandle(descriptor, os.O_RDWR)
    return Handle(descriptor)


reduction.ForkingPickler.register(Handle, _send)
