"""An OpenCL device, behind the back-end interface."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import platform
import threading
import time
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from treadle.backends import failures, host_functions
from treadle.backends.interface import (
    DEFAULT_HANDLE,
    EXIT_SECONDS,
    OPENCL,
    PER_THREAD_HANDLE,
    BackendDevice,
    Feature,
    Hardware,
    Partition,
    Queue,
)
from treadle.backends.opencl import discovery, driver, traits
from treadle.backends.opencl import queue as queues
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.inheritance import keep_for_ever
from treadle.backends.opencl.lifetime import Releases
from treadle.backends.opencl.mailbox import Mailboxes
from treadle.backends.opencl.memory import OpenCLMemory
from treadle.backends.opencl.queue import OpenCLMarker, OpenCLQueue
from treadle.compiler.cache import at_fork
from treadle.compiler.interruptions import cached_property, uninterrupted
from treadle.errors import TreadleError, UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.clocks import Clock
    from treadle.backends.code import Executable
    from treadle.backends.facts import Facts
    from treadle.backends.graphs import Graphs
    from treadle.backends.loading import Library
    from treadle.backends.sharing import Sharing
    from treadle.compiler import ir

_ordinals = itertools.count()
_started: set[OpenCLDevice] = set()
"""The devices whose context this process has made."""


class OpenCLDevice(BackendDevice):
    """A device or a sub-device, with a context of its own. Describing it needs none."""

    backend = "opencl"
    code_formats = frozenset({"opencl"})
    priorities = range(-5, 1)  # They are advice, which OpenCL's queues do not take.
    default_queue: OpenCLQueue
    memory: OpenCLMemory

    def __init__(self, cl_device: Any, parent: OpenCLDevice | None = None) -> None:
        self.cl_device = cl_device
        self.parent = parent
        self.device_type = discovery.type_of(cl_device)
        self.dlpack_device = (OPENCL, next(_ordinals))
        self.identity = traits.identity_of(cl_device)
        self.limits = traits.limits_of(cl_device)
        traits.prepare_driver(cl_device)
        self.target = traits.target_of(cl_device)
        self._hardware = traits.hardware_of(cl_device)
        self.runs_at_flush = cl_device.platform.name == "Oclgrind"
        """Whether the caller of a flush runs the commands, so that none may wait for the host."""
        self.busy: set[OpenCLQueue] = set()
        """The queues that may have work."""
        self.turn: OpenCLQueue | None = None
        """The busy queue that was last given work, and so can take more with no ado."""
        self.releases = Releases(self)
        self.mailboxes = Mailboxes(self)
        self.memory = OpenCLMemory(self)
        self.default_queue = OpenCLQueue(self, is_blocking=True, priority=0, handle=DEFAULT_HANDLE)
        self._per_thread = threading.local()

    @cached_property
    def cl_context(self) -> Any:
        """PyOpenCL's context."""
        driver.refuse_after_fork()
        try:
            context = cl.Context([self.cl_device])
        except cl.Error as error:
            raise driver.error_of(error) from None
        _started.add(self)
        return context

    @property
    def hardware(self) -> Hardware:
        return self._hardware

    @cached_property
    def facts(self) -> Facts:
        with uninterrupted():
            from treadle.backends.opencl.facts import facts_of
        return facts_of(self.cl_device)

    @cached_property
    def uuid(self) -> bytes:
        """Made from the device's place among its platform's. A sub-device has its parent's."""
        if self.parent:
            return self.parent.uuid
        raw = self.cl_device
        position = raw.platform.get_devices().index(raw)
        name = f"{position}.{raw.name}.{raw.platform.name}.{platform.node()}"
        return uuid.uuid5(uuid.NAMESPACE_DNS, name).bytes

    @cached_property
    def primitives(self) -> frozenset[str]:
        with uninterrupted():
            from treadle.backends.opencl import dialect
        return dialect.primitives(self.target)

    @cached_property
    def graphs(self) -> Graphs:
        with uninterrupted():
            from treadle.backends.opencl.graphs import OpenCLGraphs
        return OpenCLGraphs(self)

    @property
    def sharing(self) -> Sharing:
        raise UnsupportedError("OpenCL cannot share memory or events between processes")

    def attribute(self, name: str) -> int:
        return self._attributes[name]

    def split(self, partition: Partition) -> list[OpenCLDevice]:
        with uninterrupted():
            from treadle.backends.opencl.facts import split
        return [OpenCLDevice(part, self) for part in split(self.cl_device, partition)]

    def make_current(self) -> None:
        """OpenCL has no such state."""

    def compile(self, program: ir.Program) -> Executable:
        with uninterrupted():
            from treadle.backends.opencl.executable import OpenCLExecutable
        return OpenCLExecutable(program, self)

    def load(self, image: bytes) -> Library:
        with uninterrupted():
            from treadle.backends.opencl.library import OpenCLLibrary
        return OpenCLLibrary(self, image)

    def create_queue(self, is_blocking: bool, priority: int = 0) -> OpenCLQueue:
        return OpenCLQueue(self, is_blocking, priority)

    def borrow_queue(self, handle: int) -> Queue:
        if handle in (0, DEFAULT_HANDLE):
            return self.default_queue
        if handle == PER_THREAD_HANDLE:
            own: dict[str, Queue] = vars(self._per_thread)
            return own.get("queue") or own.setdefault("queue", self.create_queue(is_blocking=True))
        if queue := queues.created.get(handle):
            return queue
        raise ValueError(f"{handle:#x} is not a stream that treadle made on an OpenCL device")

    def create_marker(self, is_timed: bool, is_blocking: bool) -> OpenCLMarker:
        return OpenCLMarker(self.default_queue, is_timed, is_blocking)

    def create_clock(self) -> Clock:
        with uninterrupted():
            from treadle.backends.opencl.clock import OpenCLClock
        return OpenCLClock()

    def order_after_all(self, queue: Any) -> None:
        queue.follow([other.seal() for other in self.busy.copy() if other is not queue])

    def synchronize(self, mode: str = "auto") -> None:
        self.wait_for_all(mode)
        failures.raise_after_device_wait(self)

    def set_profiling(self, is_on: bool) -> None:
        """OpenCL has no such switch."""

    def wait_for_all(self, mode: str = "auto") -> None:
        """Wait for the work now in every queue, and raise no kernel's error."""
        if (busy := self.busy.copy()) == {self.default_queue}:
            self.default_queue.wait(mode)
        else:
            self.wait({queue: queue.seal() for queue in busy}, mode)

    def wait(self, events: dict[OpenCLQueue, Any], mode: str = "auto") -> None:
        """Wait for commands, take what kernels reported, and free what their work was holding."""
        host_functions.refuse_to_wait()
        driver.refuse_after_fork()
        try:
            for event in events.values():
                driver.wait(event, mode)
        except KeyboardInterrupt:
            for queue in events:
                queue.interrupt()
            raise
        finally:
            self.notice_idleness()
        self.mailboxes.collect()
        self.releases.collect()

    def notice_idleness(self) -> None:
        """Stop counting as busy the queues whose work is done."""
        with driver.lock:
            for queue in self.busy.copy():
                if driver.is_done(queue.last):
                    self.busy.discard(queue)
                    queue.last = self.turn = None

    def _missing_for(self, feature: Feature) -> str:
        return "an NVIDIA GPU, through the CUDA back end"

    @cached_property
    def _attributes(self) -> dict[str, int]:
        return traits.attributes_of(self)


def _is_working(device: OpenCLDevice) -> bool:
    return not all(driver.is_done(queue.last) for queue in device.busy.copy())


@atexit.register
def _shut_down() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    for device in _started.copy():
        with suppress(KeyboardInterrupt, TreadleError):
            while _is_working(device) and time.monotonic() < deadline:
                time.sleep(0.001)
            for queue in device.busy.copy():
                queue.interrupt()
            device.mailboxes.collect()
        if _is_working(device):
            _leave_unreleased(device)
            _skip_the_drivers_shutdown()


def _skip_the_drivers_shutdown() -> None:
    """Intel's waits for its kernels. glibc calls this last handler first, with the exit status."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)


def _leave_unreleased(device: OpenCLDevice) -> None:
    """Releasing its queues and memory could wait for work that never ends, or pull them from it."""
    keep_for_ever((device, device.busy.copy()))


def _leave_devices_to_parent() -> None:
    while _started:
        _leave_unreleased(device := _started.pop())
        device.turn = None
        device.busy.clear()


at_fork(after_in_child=_leave_devices_to_parent)
