"""The CPU, behind the back-end interface."""

from __future__ import annotations

import os
import threading
from functools import cached_property
from typing import TYPE_CHECKING

from treadle.backends import Census, failures
from treadle.backends.interface import (
    DEFAULT_HANDLE,
    DLPACK_HOST,
    PER_THREAD_HANDLE,
    BackendDevice,
    Hardware,
    Limits,
    Marker,
    Queue,
)
from treadle.backends.native import queue as queues
from treadle.backends.native.memory import NativeMemory

if TYPE_CHECKING:
    from treadle.backends.code import Executable
    from treadle.backends.graphs import Graphs
    from treadle.backends.sharing import Sharing
    from treadle.compiler import ir


MAX_THREADS = 4096


def thread_count() -> int:
    """How many threads run a launch: TREADLE_NUM_THREADS, or one for each core that we may use."""
    if not (text := os.environ.get("TREADLE_NUM_THREADS", "").strip()):
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise ValueError(f"TREADLE_NUM_THREADS must be from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)


class NativeDevice(BackendDevice):
    """All the cores that the process may use. It has an H100's limits and compute capability."""

    backend = "native"
    device_type = "cpu"
    dlpack_device = DLPACK_HOST
    memory: NativeMemory
    limits = Limits()
    priorities = range(-5, 1)  # They are advice, and the system's scheduler takes none.

    def __init__(self) -> None:
        self.default_queue = queues.InlineQueue(self)
        self.memory = NativeMemory()
        self._per_thread = threading.local()

    @property
    def hardware(self) -> Hardware:
        from treadle.backends.native.target import host

        return Hardware(
            name=f"CPU ({host().cpu})",
            compute_capability=(9, 0),
            multiprocessor_count=thread_count(),
            max_threads_per_multiprocessor=self.limits.max_threads_per_block,
            vector_bytes=host().register_bits // 8,
        )

    @property
    def uuid(self) -> bytes:
        import platform
        import uuid

        return uuid.uuid5(uuid.NAMESPACE_DNS, f"cpu.{platform.node()}").bytes

    @property
    def primitives(self) -> frozenset[str]:
        from treadle.backends.native.target import PRIMITIVES

        return PRIMITIVES

    @cached_property
    def graphs(self) -> Graphs:
        from treadle.backends.native.graphs import NativeGraphs

        return NativeGraphs(self)

    @cached_property
    def sharing(self) -> Sharing:
        from treadle.backends.native.sharing import NativeSharing

        return NativeSharing(self)

    def attribute(self, name: str) -> int:
        from treadle.backends.native.attributes import attribute

        return attribute(self, name)

    def make_current(self) -> None:
        """Other libraries have no such state for the CPU."""

    def compile(self, program: ir.Program) -> Executable:
        from treadle.backends.native.compiler import compile_program

        return compile_program(program)

    def create_queue(self, is_blocking: bool, priority: int = 0) -> Queue:
        return queues.ThreadQueue(self, is_blocking, priority)

    def borrow_queue(self, handle: int) -> Queue:
        if handle in (0, DEFAULT_HANDLE):
            return self.default_queue
        if handle == PER_THREAD_HANDLE:
            own: dict[str, Queue] = vars(self._per_thread)
            return own.get("queue") or own.setdefault("queue", self.create_queue(is_blocking=True))
        if queue := queues.created.get(handle):
            return queue
        raise ValueError(f"{handle:#x} is not a stream of the CPU: make its device current first")

    def create_marker(self, is_timed: bool, is_blocking: bool) -> Marker:
        return queues.NativeMarker(self.default_queue)

    def order_after_all(self, queue: Queue) -> None:
        for other in queues.busy_queues() - {queue}:
            queue.wait_for(other.record())

    def synchronize(self, mode: str = "auto") -> None:
        queues.drain_all(mode)
        failures.raise_after_device_wait(self)

    def set_profiling(self, is_on: bool) -> None:
        """The CPU has no vendor's profiler to tell."""


CPU = NativeDevice()


def census() -> Census:
    """The CPU is always there."""
    return Census((CPU,))


def is_running() -> bool:
    """The CPU has no driver to start."""
    return True
