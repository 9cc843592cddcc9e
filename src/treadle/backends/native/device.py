"""The CPU, behind the back-end interface."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from treadle.backends.interface import (
    DLPACK_HOST,
    BackendDevice,
    Hardware,
    HostArray,
    Limits,
    MemoryInfo,
    Queue,
    View,
)
from treadle.backends.native import memory
from treadle.backends.native.queue import InlineQueue, ThreadQueue, synchronize_all

if TYPE_CHECKING:
    from treadle.backends.code import Executable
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
    limits = Limits()
    default_queue = InlineQueue()

    @property
    def hardware(self) -> Hardware:
        from llvmlite.binding import get_host_cpu_name

        return Hardware(
            name=f"CPU ({get_host_cpu_name()})",
            compute_capability=(9, 0),
            multiprocessor_count=thread_count(),
            max_threads_per_multiprocessor=self.limits.max_threads_per_block,
        )

    @property
    def primitives(self) -> frozenset[str]:
        from treadle.backends.native.target import PRIMITIVES

        return PRIMITIVES

    def compile(self, program: ir.Program) -> Executable:
        from treadle.backends.native.compiler import compile_program

        return compile_program(program)

    def create_queue(self, is_blocking: bool) -> Queue:
        return ThreadQueue(is_blocking)

    def synchronize(self) -> None:
        synchronize_all()

    def allocate(self, size: int, queue: Queue, is_zeroed: bool = False) -> View:
        return memory.allocate(size, is_zeroed)

    def allocate_pinned(self, size: int) -> HostArray:
        return memory.allocate_pinned(size)

    def pin(self, array: HostArray) -> AbstractContextManager[View]:
        return memory.pin(array)

    def memory_info(self) -> MemoryInfo:
        import psutil

        host = psutil.virtual_memory()
        return MemoryInfo(host.available, host.total)

    def set_profiling(self, is_on: bool) -> None:
        """The CPU has no vendor's profiler to tell."""

    def from_dlpack(self, exporter: Any, queue: Queue) -> View:
        return memory.from_dlpack(exporter)

    def to_dlpack(self, view: View, stream: Any, max_version: tuple[int, int] | None) -> Any:
        # The consumer has no stream to order on the CPU, so the host does the waiting.
        self.synchronize()
        return view.__dlpack__(stream=stream, max_version=max_version)


CPU = NativeDevice()
