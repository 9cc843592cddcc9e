"""The CPU, behind the back-end interface."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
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
    Partition,
    Queue,
)
from treadle.backends.native import queue as queues
from treadle.backends.native.memory import NativeMemory
from treadle.compiler.interruptions import cached_property, load, uninterrupted

if TYPE_CHECKING:
    from treadle.backends.code import Executable
    from treadle.backends.costs import Costs
    from treadle.backends.facts import Facts
    from treadle.backends.graphs import Graphs
    from treadle.backends.native.topology import Cores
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
        self.busy_blocking: set[queues.ThreadQueue] = set()
        """The queues with work that the default queue waits for."""
        self.default_queue = queues.InlineQueue(self)
        self.memory = NativeMemory()
        self._per_thread = threading.local()

    @property
    def threads(self) -> int:
        """How many run a launch, its caller among them."""
        return thread_count()

    @cached_property
    def cores(self) -> Cores:
        """Those that sub-devices share out."""
        with uninterrupted():
            from treadle.backends.native.topology import usable_cores
        return usable_cores(self.threads)

    @cached_property
    def facts(self) -> Facts:
        with uninterrupted():
            from treadle.backends.native.facts import facts_of
        return facts_of(self)

    @cached_property
    def hardware(self) -> Hardware:
        with uninterrupted():
            from treadle.backends.native.target import host
        return Hardware(
            name=f"CPU ({host().cpu})",
            compute_capability=(9, 0),
            multiprocessor_count=self.threads,
            max_threads_per_multiprocessor=self.limits.max_threads_per_block,
            vector_bytes=host().register_bits // 8,
        )

    @property
    def uuid(self) -> bytes:
        with uninterrupted():
            import platform
            import uuid
        return uuid.uuid5(uuid.NAMESPACE_DNS, f"cpu.{platform.node()}").bytes

    @property
    def primitives(self) -> frozenset[str]:
        with uninterrupted():
            from treadle.backends.native.target import PRIMITIVES
        return PRIMITIVES

    @cached_property
    def graphs(self) -> Graphs:
        with uninterrupted():
            from treadle.backends.native.graphs import NativeGraphs
        return NativeGraphs(self)

    @cached_property
    def sharing(self) -> Sharing:
        with uninterrupted():
            from treadle.backends.native.sharing import NativeSharing
        return NativeSharing(self)

    def attribute(self, name: str) -> int:
        value: int = load("treadle.backends.native.attributes").attribute(self, name)
        return value

    def can_access(self, peer: BackendDevice) -> bool:
        return isinstance(peer, NativeDevice)

    def split(self, partition: Partition) -> Sequence[NativeDevice]:
        with uninterrupted():
            from treadle.backends.native.groups import split
        return split(self, partition)

    def on_own_cores(self, function: Callable[..., None]) -> Callable[..., None]:
        """An entry of the runtime, made to run on this device's cores."""
        return function

    def adopt_thread(self) -> None:
        """Keep the calling thread, which is a queue's, on this device's cores."""

    def make_current(self) -> None:
        """Other libraries have no such state for the CPU."""

    def compile(self, program: ir.Program) -> Executable:
        with uninterrupted():
            from treadle.backends.native.compiler import compile_program
        return compile_program(program, self)

    def costs(self, program: ir.Program) -> Costs:
        with uninterrupted():
            from treadle.backends.native.costs import NativeCosts
        return NativeCosts(program)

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
        for other in queues.busy_queues(self) - {queue}:
            queue.wait_for(other.record())

    def synchronize(self, mode: str = "auto") -> None:
        queues.drain_all(mode, self)
        failures.raise_after_device_wait(self)

    def set_profiling(self, is_on: bool) -> None:
        """The CPU has no vendor's profiler to tell."""


CPU = NativeDevice()


def census() -> Census:
    """The CPU is always there."""
    return Census((CPU,))


def may_have(device_type: str) -> bool:
    """Whether the census could hold such a device."""
    return device_type == CPU.device_type


def is_running() -> bool:
    """The CPU has no driver to start."""
    return True
