"""What sharing needs from the operating system: handles that travel, and files with no name.

A file without a name goes when its last user does, however that one ends, so nothing is left over.
"""

from __future__ import annotations

import mmap
import os
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing import AuthenticationError, connection, context, current_process, reduction
from typing import Any, NamedTuple, NoReturn

import numpy as np
import psutil

from treadle.backends.interface import HostArray
from treadle.backends.memory import Finalizer
from treadle.compiler.cache import at_fork
from treadle.compiler.interruptions import uninterrupted

PAGE = mmap.PAGESIZE


class Handle:
    """Owns a file descriptor. `multiprocessing` gives the receiver a duplicate."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        os.set_inheritable(descriptor, False)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "descriptor"):  # Ctrl-C may have stopped `__init__`.
            close(self.descriptor)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "this holds a handle of the operating system, which only multiprocessing can send"
        )


class _LostHandle(Handle):
    """One whose sender has ended. That is no error if the receiver already has what it names."""

    def __init__(self, sender: int) -> None:
        self._sender = sender

    def __getattr__(self, name: str) -> NoReturn:
        if name != "descriptor":
            raise AttributeError(name)
        raise RuntimeError(f"process {self._sender} ended before what it shared was received")

    def __del__(self, close: object = None) -> None:
        pass


class _Courier:
    """Hands descriptors to running processes, on Linux.

    That of `multiprocessing` opens one more for each message on its way, leaves its socket's folder
    behind if it is killed, and prints a traceback if a receiver is.
    """

    def __init__(self) -> None:
        address = f"\0treadle-{secrets.token_hex(16)}"
        self.listener = connection.Listener(address, backlog=128, authkey=current_process().authkey)
        self._handles: dict[bytes, Handle] = {}
        threading.Thread(target=self._serve, name="treadle courier", daemon=True).start()

    def post(self, handle: Handle) -> _Parcel:
        self._handles[key := secrets.token_bytes(16)] = handle
        return _Parcel(self.listener.address, key)

    def _serve(self) -> None:
        while True:
            try:
                with self.listener.accept() as line:
                    handle = self._handles.pop(line.recv_bytes())
                    reduction.send_handle(line, handle.descriptor, 0)
                    del handle
            except (OSError, EOFError, KeyError, AuthenticationError):
                time.sleep(0.01)  # In case it is `accept` that keeps failing.


class _Parcel(NamedTuple):
    address: Any
    key: bytes

    def detach(self) -> int:
        with connection.Client(self.address, authkey=current_process().authkey) as line:
            line.send_bytes(self.key)
            return reduction.recv_handle(line)


_couriers: list[_Courier] = []


class SharedFile:
    """A file in memory, which its creator extends and any process maps."""

    def __init__(self, handle: Handle | None = None) -> None:
        self.handle = handle or Handle(_create_nameless())
        self._end = 0
        self._mapping: mmap.mmap | None = None
        self._growing = threading.RLock()

    def extend(self, size: int) -> int:
        """Add whole pages of zeros, and return their offset."""
        with self._growing:
            start = self._end
            self._end += (size := -(-size // PAGE) * PAGE)
            try:
                self.commit(start, size)
            except MemoryError:
                if self._end == start + size:
                    self._end = start
                raise
            return start

    def commit(self, offset: int, size: int) -> None:
        """Take pages from the system now. A lack of them at the first touch would be a SIGBUS."""
        if size > psutil.virtual_memory().available:  # It would agree, and then kill a process.
            raise MemoryError(f"cannot allocate {size} bytes of shared host memory")
        try:
            if offset + size > self._size:  # By doubling, since each mapping holds a descriptor.
                os.ftruncate(self.handle.descriptor, 2 * (offset + size))
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self.handle.descriptor, offset, size)
        except OSError as error:
            raise MemoryError(
                f"cannot allocate {size} bytes of shared host memory: {error.strerror}"
            ) from None

    def map(self, offset: int, size: int) -> HostArray:
        """Bytes of the file. They stay where they are when it grows and is mapped again."""
        return np.frombuffer(self._covering(offset, size), np.uint8, size, offset)

    def discard(self, offset: int, size: int) -> None:
        """Give pages back to the system, if it can take them from the middle of a file."""
        if hasattr(mmap, "MADV_REMOVE"):
            self._covering(offset, size).madvise(mmap.MADV_REMOVE, offset, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (self.handle,)

    @property
    def _size(self) -> int:
        return os.fstat(self.handle.descriptor).st_size

    def _covering(self, offset: int, size: int) -> mmap.mmap:
        """Threads that race get a mapping each, so there is no lock for a fork to inherit."""
        if (mapping := self._mapping) is None or offset + size > len(mapping):
            if offset + size > (length := self._size):
                raise ValueError(f"the shared memory has no {size} bytes at offset {offset}")
            mapping = self._mapping = mmap.mmap(self.handle.descriptor, length)
        return mapping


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
    parcel: object
    if sys.platform == "win32":
        with uninterrupted():
            import _winapi
            import msvcrt
        access = _winapi.FILE_GENERIC_READ | _winapi.FILE_GENERIC_WRITE
        parcel = reduction.DupHandle(msvcrt.get_osfhandle(handle.descriptor), access)
    elif sys.platform == "linux" and context.get_spawning_popen() is None:
        if not _couriers:
            _couriers.append(_Courier())
        parcel = _couriers[0].post(handle)
    else:
        parcel = reduction.DupFd(handle.descriptor)
    return _receive, (parcel, os.getpid())


def _receive(parcel: Any, sender: int) -> Handle:
    try:
        descriptor = parcel.detach()
    except (ConnectionError, EOFError, FileNotFoundError):
        return _LostHandle(sender)
    if sys.platform == "win32":
        with uninterrupted():
            import msvcrt
        descriptor = msvcrt.open_osfhandle(descriptor, os.O_RDWR)
    return Handle(descriptor)


def _dismiss_couriers() -> None:
    """A socket that a child kept open would hang those who call it after the parent's end."""
    while _couriers:
        _couriers.pop().listener.close()


reduction.ForkingPickler.register(Handle, _send)
reduction.ForkingPickler.register(_LostHandle, _send)
at_fork(after_in_child=_dismiss_couriers)
