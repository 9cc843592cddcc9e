"""In-order command queues and their events, with the rules of CUDA's streams."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from treadle.backends import failures, host_functions, watching
from treadle.backends.driver_queue import DriverQueue
from treadle.backends.interface import HostArray, Marker, View
from treadle.backends.opencl import copies, driver
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.errands import Errands
from treadle.backends.opencl.inheritance import inherited
from treadle.compiler.interruptions import cached_property

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice
    from treadle.backends.opencl.mailbox import Mailbox

KEPT_QUEUES = 16
"""With more busy queues than this, another first looks for those that have become idle."""

created: weakref.WeakValueDictionary[int, OpenCLQueue] = weakref.WeakValueDictionary()


class OpenCLMarker(Marker):
    """Holds the event of a command, or None."""

    def __init__(self, queue: OpenCLQueue, is_timed: bool, is_blocking: bool) -> None:
        inherited(self)
        self.queue = queue
        self.is_timed = is_timed
        self.is_blocking = is_blocking
        self.event: Any = None
        self.handle = id(self)

    @property
    def is_done(self) -> bool:
        driver.refuse_after_fork()
        return driver.is_done(self.event)

    @property
    def status(self) -> str:
        driver.refuse_after_fork()
        code = 0 if self.event is None else self.event.command_execution_status
        return (
            "unknown_status" if code < 0 else {0: "complete", 1: "running"}.get(code, "submitted")
        )

    def synchronize(self, mode: str = "auto") -> None:
        sleeps = self.is_blocking and mode == "auto"
        self.queue.device.wait({self.queue: self.event}, "blocking" if sleeps else mode)
        failures.raise_after_wait(self.queue)

    def milliseconds_since(self, start: OpenCLMarker) -> float:
        return float(self.event.profile.end - start.event.profile.end) / 1e6


class OpenCLQueue(DriverQueue):
    """Every command is flushed at once, so that it starts and other queues can follow it."""

    __slots__ = ("awaited", "brief", "last")  # Which each launch uses.
    device: OpenCLDevice

    def __init__(
        self, device: OpenCLDevice, is_blocking: bool, priority: int, handle: int = 0
    ) -> None:
        super().__init__(device, handle, is_blocking, priority)
        inherited(self)
        self.last: Any = None
        """The event of the newest command, until that is seen to be done."""
        self.awaited: Any = None
        """The event that the latest wait was for."""
        self.brief: Any = None
        """The event of a launch that must end at once, and had nothing before it."""
        self.mailboxes: dict[threading.Thread, Mailbox] = {}
        """Where each thread's next launch reports."""
        self.interruptions = 0
        """A graph's loops in this queue stop when it changes."""
        self._untimed: Any = None
        """The first of PyOpenCL's queues, whose address is the handle, once it is replaced."""
        if not handle:
            self.handle = self.cl_queue.int_ptr
            created[self.handle] = self

    @cached_property
    def cl_queue(self) -> Any:
        """PyOpenCL's queue. Profiling slows every command, so the first timed event changes it."""
        return self._new_cl_queue(0)

    def take_turn(self) -> None:
        """Under the lock and before a command, unless the device's `turn` is already this queue."""
        driver.refuse_after_fork()
        device = self.device
        if len(device.busy) > KEPT_QUEUES and self not in device.busy:
            device.notice_idleness()
        device.busy.add(self)
        if self is device.default_queue:
            self._bar(q.last for q in device.busy.copy() if q.is_blocking and q is not self)
        elif self.is_blocking:
            self._bar([device.default_queue.last])
        device.turn = self

    def enqueue(self, command: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a function of PyOpenCL's that takes a queue and does not wait. Return the event."""
        with driver.lock:
            try:
                if self.device.turn is not self:
                    self.take_turn()
                self.last = event = command(self.cl_queue, *arguments, **keywords)
                self.cl_queue.flush()
            except cl.Error as error:
                raise driver.error_of(error) from None
            except KeyboardInterrupt:  # The command may be queued, and its event lost.
                self.enqueue(cl.enqueue_marker)
                raise
        return event

    def end(self) -> Any:
        """The event that the next command would have to wait for, or None."""
        with driver.lock:
            if self.device.turn is not self:
                self.take_turn()
            return self.last

    def seal(self) -> Any:
        """`end`, for a wait. Later launches report elsewhere, so that the reports can be read."""
        with driver.lock:
            self.mailboxes.clear()
            return self.end()

    def follow(self, events: Iterable[Any]) -> None:
        """Hold later work back until commands of this device are done."""
        with driver.lock:
            self.end()
            self._bar(events)

    def copy(self, target: View, source: View) -> None:
        watching.timed(self, watching.ON_DEVICE, copies.copy)(self, target, source)

    def upload(self, target: View, source: HostArray, wait: bool) -> None:
        is_default = self is self.device.default_queue
        if wait and is_default:
            self.wait()  # An idle queue takes the source with one copy fewer.
        upload = watching.timed(self, watching.upload_name(target, source), copies.upload)
        if (upload(self, target, source) or is_default) and wait:
            self.wait()

    def download(self, target: HostArray, source: View, wait: bool) -> None:
        if wait or (view := self.device.memory.mapped(target)) is None:
            self.fetch(target, source)
            failures.raise_after_wait(self)
        else:
            watching.timed(self, watching.TO_HOST, copies.copy_fields)(self, view, source)

    def fetch(self, target: HostArray, source: View) -> None:
        self.wait()  # Or the copy would wait in the driver, where Ctrl-C cannot reach it.
        watching.timed(self, watching.TO_HOST, copies.download)(self, target, source)

    def call(self, function: Callable[[], object]) -> None:
        self.errands.add(self, partial(host_functions.run, function))

    def retain(self, view: View) -> None:
        """Whatever is dropped already counts as used by all the work queued until then."""

    def mark(self, marker: Any) -> None:
        self.device.mailboxes.thin_out()
        with driver.lock:
            if marker.is_timed:
                self.start_timing()
                self.enqueue(cl.enqueue_marker)
            marker.queue, marker.event = self, self.seal()

    def start_timing(self) -> None:
        """Under the lock: make the events of later commands tell their times."""
        if self._untimed is None:
            last = self.end()
            timed = self._new_cl_queue(cl.command_queue_properties.PROFILING_ENABLE)
            self._untimed, self.cl_queue = self.cl_queue, timed
            self._bar([last])

    def wait_for(self, marker: Any) -> None:
        if marker.queue.device is self.device:
            self.follow([marker.event])
        elif not marker.is_done:  # An event means nothing in another context.
            self.errands.add(self, partial(driver.wait, marker.event))

    def wait(self, mode: str = "auto") -> None:
        device = self.device
        if device.turn is self:  # Most waits have nothing to tidy, and then need no lock.
            host_functions.refuse_to_wait()
            if (event := self.last) and event is self.brief:
                driver.block_on(event)
            else:
                try:
                    driver.wait(event, mode)
                except KeyboardInterrupt:
                    self.interrupt()
                    raise
            self.awaited = event
            if device.mailboxes.are_quiet():
                device.releases.collect()
                return
        device.wait({self: self.seal()}, mode)
        self.awaited = None

    def interrupt(self) -> None:
        """Ctrl-C has ended a wait. Stop the loops here, and in the queues that this one follows."""
        default = self.device.default_queue
        for queue in self.device.busy.copy():
            is_followed = self.is_blocking and queue.is_blocking and default in (self, queue)
            queue.interruptions += queue is self or is_followed

    def post(self, author: threading.Thread, error: BaseException) -> None:
        """Keep the error of a kernel that ran here."""
        failures.post(author, self, error)

    @cached_property
    def errands(self) -> Errands:
        """What the host does in this queue's order."""
        return Errands()

    def _new_cl_queue(self, properties: int) -> Any:
        driver.refuse_after_fork()
        try:
            return cl.CommandQueue(self.device.cl_context, properties=properties)
        except cl.Error as error:
            raise driver.error_of(error) from None

    def _bar(self, events: Iterable[Any]) -> None:
        if unfinished := [event for event in events if not driver.is_done(event)]:
            self.last = cl.enqueue_barrier(self.cl_queue, wait_for=unfinished)
            self.cl_queue.flush()
