"""CUDA's streams and events, behind the back-end interface."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from treadle.backends import failures, host_functions, watching
from treadle.backends.cuda import callbacks, copies, lifetime, waiting
from treadle.backends.cuda.driver import check, cu
from treadle.backends.driver_queue import DriverQueue
from treadle.backends.interface import PER_THREAD_HANDLE, HostArray, Marker, Queue, View

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice

_EVENT = cu.CUevent_flags


class CudaMarker(Marker):
    """A CUDA event: a new one, or else it takes `handle` over."""

    def __init__(
        self, device: CudaDevice, is_timed: bool, is_blocking: bool, handle: int = 0
    ) -> None:
        self.device = device
        self.queue: Queue = device.default_queue
        self.is_blocking = is_blocking
        flags = 0 if is_timed else int(_EVENT.CU_EVENT_DISABLE_TIMING)
        flags |= int(_EVENT.CU_EVENT_BLOCKING_SYNC) if is_blocking else 0
        with device.context:
            self.handle = handle or int(check(cu.cuEventCreate(flags)))
        device.destroy_after(self, cu.cuEventDestroy, self.handle)

    @property
    def is_done(self) -> bool:
        with self.device.context:
            return waiting.is_done(cu.cuEventQuery, self.handle)

    def wait(self, mode: str) -> None:
        """Wait, and do nothing else."""
        if mode == "blocking" and not self.is_blocking:  # The driver would spin on this event.
            relay = self.device.create_queue(is_blocking=False)
            relay.wait_for(self)
            relay.wait(mode)
            return
        with self.device.context:
            if mode == "polling":
                waiting.spin(cu.cuEventQuery, self.handle, math.inf)
            elif mode == "auto" and (
                self.is_blocking or not waiting.spin(cu.cuEventQuery, self.handle)
            ):
                waiting.doze(cu.cuEventQuery, self.handle)
            check(cu.cuEventSynchronize(self.handle))

    def synchronize(self, mode: str = "auto") -> None:
        host_functions.refuse_to_wait()
        self.wait(mode)
        self.device.collect()
        failures.raise_after_wait(self.queue)

    def milliseconds_since(self, start: CudaMarker) -> float:
        with self.device.context:
            return float(check(cu.cuEventElapsedTime(start.handle, self.handle)))


class CudaQueue(DriverQueue):
    """A CUDA stream of our own, or the legacy default stream."""

    device: CudaDevice

    def __init__(self, device: CudaDevice, handle: int, is_blocking: bool, priority: int) -> None:
        super().__init__(device, handle, is_blocking, priority)
        # Each piece of work leaves a new token, and a wait settles the one that it saw at its
        # start. So no lock is needed to notice work that another thread queued meanwhile.
        self.newest = self._settled = object()
        self.keep: Callable[[Any], None] = device.kept_queues.add
        """Whoever queues work calls this with the queue, after it has set `newest`."""
        self.per_thread = threading.local()

    @property
    def is_busy(self) -> bool:
        return self.newest is not self._settled

    @property
    def may_have_work(self) -> bool:
        """Whether what is freed or exported must follow this queue."""
        return self.is_busy or (self.is_lent and not self._is_capturing())

    def note_work(self) -> None:
        self.newest = object()
        self.keep(self)

    def enqueue(self, function: Callable[..., Any], *arguments: object) -> None:
        """Call a function of the driver's whose last argument is the stream."""
        try:
            with self.device.context:
                check(function(*arguments, self.handle))
        finally:  # After Ctrl-C too, or memory would be freed under the work.
            self.note_work()

    def copy(self, target: View, source: View) -> None:
        watching.timed(self, watching.ON_DEVICE, copies.copy)(self, target, source)

    def upload(self, target: View, source: HostArray, wait: bool) -> None:
        is_default = self is self.device.default_queue
        if wait and is_default:
            self.drain("auto")  # As in `fetch`.
        upload = watching.timed(self, watching.upload_name(target, source), copies.upload)
        if (upload(self, target, source) or is_default) and wait:
            self.wait()

    def download(self, target: HostArray, source: View, wait: bool) -> None:
        if wait or self.device.memory.mapped(target) is None:
            self.fetch(target, source)
            failures.raise_after_wait(self)
        else:
            watching.timed(self, watching.TO_HOST, copies.download)(self, target, source)

    def fetch(self, target: HostArray, source: View) -> None:
        self.drain("auto")  # Or the copy would wait in the driver, where Ctrl-C cannot reach it.
        watching.timed(self, watching.TO_HOST, copies.download)(self, target, source)
        self.wait()

    def call(self, function: Callable[[], object]) -> None:
        callbacks.call(self, function)
        self.note_work()

    def call_compiled(self, function: Any, data: Any) -> None:
        callbacks.call_compiled(self, function, data)

    def retain(self, view: View) -> None:
        self.note_work()  # Other libraries may have used the handle.

    def mark(self, marker: Any) -> None:
        with self.device.context:
            check(cu.cuEventRecord(marker.handle, self.handle))
        marker.queue = self

    def wait_for(self, marker: Any) -> None:
        with self.device.context:
            check(cu.cuStreamWaitEvent(self.handle, marker.handle, 0))
        self.note_work()

    def wait(self, mode: str = "auto") -> None:
        self.drain(mode)
        self.device.collect()

    def drain(self, mode: str) -> None:
        """Wait for the work queued so far, and do nothing else."""
        host_functions.refuse_to_wait()
        newest = self.newest
        with self.device.context:
            if mode != "blocking" and waiting.spin(cu.cuStreamQuery, self.handle):
                check(cu.cuStreamSynchronize(self.handle))
            else:  # An event, so that other threads cannot prolong the wait by adding work.
                end = CudaMarker(self.device, is_timed=False, is_blocking=mode != "polling")
                self.mark(end)
                end.wait(mode)
        self._settle(newest)

    def notice_idleness(self) -> None:
        """Stop counting as busy if the work is done, without waiting for it."""
        newest = self.newest
        with self.device.context:
            if waiting.is_done(cu.cuStreamQuery, self.handle):
                self._settle(newest)

    def _is_capturing(self) -> bool:
        """Whether another library is recording a graph, which any other question would spoil."""
        with self.device.context:
            return any(cu.cuStreamIsCapturing(self.handle))

    def _settle(self, token: object) -> None:
        self._settled = token
        self.device.kept_queues.discard(self)
        if self.is_busy:
            self.keep(self)


class BorrowedQueue(CudaQueue):
    """A stream whose handle may be useless later: another library's, or a thread's own.

    It is never busy. Instead, a queue of ours waits behind each piece of its work, and whatever is
    freed is freed behind that one.
    """

    def __init__(self, device: CudaDevice, handle: int, is_blocking: bool, priority: int) -> None:
        super().__init__(device, handle, is_blocking, priority)
        self.may_vanish = handle != PER_THREAD_HANDLE
        self.keep = BorrowedQueue._be_followed

    def retain(self, view: View) -> None:
        lifetime.attempt(self.note_work)

    def _be_followed(self) -> None:
        self._settled = self.newest
        if not self._is_capturing():  # Or else nothing has been queued.
            self.device.follower.wait_for(self.record())
