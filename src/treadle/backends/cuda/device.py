"""An NVIDIA GPU, behind the back-end interface."""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, MutableMapping, Set
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from treadle.backends import failures, host_functions
from treadle.backends.cuda import callbacks, discovery, lifetime, mailbox
from treadle.backends.cuda.driver import Context, check, cu
from treadle.backends.cuda.memory import CudaMemory
from treadle.backends.cuda.queue import BorrowedQueue, CudaMarker, CudaQueue
from treadle.backends.interface import (
    CUDA,
    DEFAULT_HANDLE,
    EXIT_SECONDS,
    PER_THREAD_HANDLE,
    BackendDevice,
    Feature,
    Hardware,
    Limits,
    Queue,
)
from treadle.compiler.cache import at_fork
from treadle.compiler.interruptions import cached_property, uninterrupted
from treadle.errors import CUDAError

if TYPE_CHECKING:
    from treadle.backends.clocks import Clock
    from treadle.backends.code import Executable
    from treadle.backends.facts import Facts
    from treadle.backends.graphics import Registration
    from treadle.backends.graphs import Graphs
    from treadle.backends.loading import Library
    from treadle.backends.paging import Paging
    from treadle.backends.sharing import Sharing
    from treadle.backends.tensor_maps import Tiling
    from treadle.compiler import ir

KEPT_QUEUES = 16
"""With more busy queues than this, a new one first looks for those that have become idle."""
KEPT_BORROWED = 32
"""So many borrowed queues outlive their use, since each has a mailbox that is costly to make."""

_started: set[CudaDevice] = set()
"""The devices whose context this process has made."""


class CudaDevice(BackendDevice):
    """One GPU. Its context takes time and memory to make, so describing it needs none."""

    backend = "cuda"
    device_type = "gpu"
    code_formats = frozenset({"cubin", "fatbin", "ptx"})
    default_queue: CudaQueue
    memory: CudaMemory

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.handle = check(cu.cuDeviceGet(ordinal))
        self.dlpack_device = (CUDA, ordinal)
        self._attributes: dict[str, int] = {}
        self.limits = self._read_limits()
        self._hardware = self._read_hardware()
        self.arch = "sm_{}{}".format(*self.hardware.compute_capability)
        self.kept_queues: set[CudaQueue] = set()
        """Holds the busy queues, so that dropping one hides no work from those who free memory."""
        self.default_queue = CudaQueue(self, DEFAULT_HANDLE, is_blocking=True, priority=0)
        self._queues = weakref.WeakValueDictionary({DEFAULT_HANDLE: self.default_queue})
        self._borrowed: MutableMapping[tuple[int, ...], CudaQueue] = weakref.WeakValueDictionary()
        self._last_borrowed: deque[CudaQueue] = deque(maxlen=KEPT_BORROWED)
        self._watched: dict[weakref.ref[Any], tuple[Callable[[int], Any], int]] = {}
        self._dropped: deque[weakref.ref[Any]] = deque()
        self.memory = CudaMemory(self)

    @cached_property
    def context(self) -> Context:
        """The primary context."""
        if lifetime.is_forked:
            raise CUDAError(discovery.AFTER_FORK)
        context = Context(self.handle)
        _started.add(self)
        return context

    @property
    def hardware(self) -> Hardware:
        return self._hardware

    @cached_property
    def facts(self) -> Facts:
        with uninterrupted():
            from treadle.backends.cuda.facts import facts_of
        return facts_of(self)

    @property
    def context_handle(self) -> int:
        return int(self.context.handle)

    @property
    def queues(self) -> list[CudaQueue]:
        """The queues of our own that are in use or busy."""
        return [queue for reference in self._queues.valuerefs() if (queue := reference())]

    @cached_property
    def follower(self) -> CudaQueue:
        """The queue that waits behind the work that we put in borrowed streams."""
        return self.create_queue(is_blocking=False)

    @cached_property
    def uuid(self) -> bytes:
        return bytes(check(cu.cuDeviceGetUuid(self.handle)).bytes)

    @cached_property
    def pci_bus_id(self) -> str:
        return _text(check(cu.cuDeviceGetPCIBusId(32, self.handle)))

    @cached_property
    def priorities(self) -> range:
        with self.context:
            least, greatest = check(cu.cuCtxGetStreamPriorityRange())
        return range(greatest, least + 1)

    @property
    def primitives(self) -> frozenset[str]:
        with uninterrupted():
            from treadle.backends.cuda.emitter import PRIMITIVES
        return PRIMITIVES

    @cached_property
    def graphs(self) -> Graphs:
        with uninterrupted():
            from treadle.backends.cuda.graphs import CudaGraphs
        return CudaGraphs(self)

    @cached_property
    def sharing(self) -> Sharing:
        with uninterrupted():
            from treadle.backends.cuda.sharing import CudaSharing
        return CudaSharing(self)

    @cached_property
    def paging(self) -> Paging:
        with uninterrupted():
            from treadle.backends.cuda.paging import CudaPaging
        self.require("managed-memory hints")
        return CudaPaging(self)

    def attribute(self, name: str) -> int:
        if name not in self._attributes:
            code = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}", None)
            if code is None:
                raise KeyError(name)
            self._attributes[name] = check(cu.cuDeviceGetAttribute(code, self.handle))
        return self._attributes[name]

    def can_access(self, peer: BackendDevice) -> bool:
        if peer is self or not isinstance(peer, CudaDevice):
            return peer is self
        return bool(check(cu.cuDeviceCanAccessPeer(self.handle, peer.handle)))

    def make_current(self) -> None:
        check(cu.cuCtxSetCurrent(self.context.handle))

    def compile(self, program: ir.Program) -> Executable:
        with uninterrupted():
            from treadle.backends.cuda.executable import CudaExecutable
        return CudaExecutable(program, self)

    def load(self, image: bytes) -> Library:
        with uninterrupted():
            from treadle.backends.cuda.library import CudaLibrary
        return CudaLibrary(self, image)

    def encode_tensor_map(self, tiling: Tiling) -> bytes:
        with uninterrupted():
            from treadle.backends.cuda.tensor_maps import encode
        return encode(self, tiling)

    def register_gl(self, name: int, target: int | None, flags: Set[str]) -> Registration:
        with uninterrupted():
            from treadle.backends.cuda.graphics import CudaRegistration
        self.require("OpenGL interop")
        return CudaRegistration(self, name, target, flags)

    def create_queue(self, is_blocking: bool, priority: int = 0) -> CudaQueue:
        if len(self.kept_queues) > KEPT_QUEUES:
            for queue in self.kept_queues.copy():
                queue.notice_idleness()
        flags = 0 if is_blocking else int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        with self.context:
            handle = int(check(cu.cuStreamCreateWithPriority(flags, priority)))
        queue = self._queues[handle] = CudaQueue(self, handle, is_blocking, priority)
        self.destroy_after(queue, cu.cuStreamDestroy, handle)
        return queue

    def borrow_queue(self, handle: int) -> CudaQueue:
        if queue := self._queues.get(handle or DEFAULT_HANDLE):
            return queue
        if handle == PER_THREAD_HANDLE:
            return self._borrow(handle)
        with self.context:
            context = check(cu.cuStreamGetCtx(handle))
        check(cu.cuCtxPushCurrent(context))
        try:
            home = discovery.gpus()[int(check(cu.cuCtxGetDevice()))]
        finally:
            cu.cuCtxPopCurrent()
        if int(context) != home.context_handle:
            raise ValueError(f"the stream {handle:#x} is not in its GPU's primary context")
        return home._queues.get(handle) or home._borrow(handle)

    def create_marker(self, is_timed: bool, is_blocking: bool) -> CudaMarker:
        return CudaMarker(self, is_timed, is_blocking)

    def create_clock(self) -> Clock:
        with uninterrupted():
            from treadle.backends.cuda.clock import CudaClock
        return CudaClock(self)

    def order_after_all(self, queue: Queue) -> None:
        for other in self._working_queues():
            if other is not queue:
                queue.wait_for(other.record())

    def synchronize(self, mode: str = "auto") -> None:
        host_functions.refuse_to_wait()
        for queue in self._working_queues():
            queue.drain(mode)
        with self.context:
            check(cu.cuCtxSynchronize())  # Other libraries' streams.
        self.collect()
        failures.raise_after_device_wait(self)

    def set_profiling(self, is_on: bool) -> None:
        with self.context:
            check(cu.cuProfilerStart() if is_on else cu.cuProfilerStop())

    def collect(self) -> None:
        """After a wait, take what kernels reported and free what their work was holding."""
        mailbox.collect(self)
        callbacks.collect()
        lifetime.collect()
        self._destroy_dropped()

    def destroy_after(self, owner: object, destroy: Callable[[int], Any], handle: int) -> None:
        """Destroy a stream or an event some time after its owner has been dropped.

        Not at once, since that may be in a host function, in a forked child or at exit.
        """
        self._watched[weakref.ref(owner, self._dropped.append)] = destroy, handle
        self._destroy_dropped()

    def _missing_for(self, feature: Feature) -> str | None:
        if feature == "NVML readings":
            return None
        if feature == "OpenGL interop":
            status, address, _ = cu.cuGetProcAddress(b"cuGraphicsGLRegisterBuffer", 12000, 0)
            return None if not status and address else "a driver with OpenGL's calls"
        if feature == "tensor maps":
            return None if self.attribute("TENSOR_MAP_ACCESS_SUPPORTED") else "sm_90 or later"
        is_discard = feature == "managed-memory discards"
        gpus = discovery.gpus() if is_discard else (self,)
        if not all(gpu.attribute("CONCURRENT_MANAGED_ACCESS") for gpu in gpus):
            return "GPUs that can fault pages in, which they cannot on Windows or WSL"
        driver = check(cu.cuDriverGetVersion())
        if is_discard and (driver < 13000 or not hasattr(cu, "cuMemDiscardBatchAsync")):
            return "a driver and cuda-bindings for CUDA 13"
        return None if driver >= 12020 else "a driver for CUDA 12.2 or later"

    def _borrow(self, handle: int) -> CudaQueue:
        """The one queue of a stream of this GPU. A handle may be reused for a different stream."""
        with self.context:
            is_blocking = not check(cu.cuStreamGetFlags(handle))
            priority = check(cu.cuStreamGetPriority(handle))
        thread = threading.get_ident() if handle == PER_THREAD_HANDLE else 0
        key = handle, is_blocking, priority, thread
        if (queue := self._borrowed.get(key)) is None:
            queue = self._borrowed.setdefault(
                key, BorrowedQueue(self, handle, is_blocking, priority)
            )
            self._last_borrowed.append(queue)
        return queue

    def _destroy_dropped(self) -> None:
        while self._dropped:
            with suppress(IndexError), self.context:  # Another thread may take the last.
                destroy, handle = self._watched.pop(self._dropped.pop())
                check(destroy(handle))

    def _working_queues(self) -> list[CudaQueue]:
        """The queues that may have work, and the default one, which other libraries use too."""
        return [
            queue for queue in self.queues if queue is self.default_queue or queue.may_have_work
        ]

    def _read_limits(self) -> Limits:
        def dims(kind: str) -> tuple[int, int, int]:
            x, y, z = (self.attribute(f"MAX_{kind}_DIM_{axis}") for axis in "XYZ")
            return x, y, z

        limits = Limits(
            self.attribute("MAX_THREADS_PER_BLOCK"),
            dims("BLOCK"),
            dims("GRID"),
            self.attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            has_short_arrays=True,
        )
        return limits if self.attribute("CLUSTER_LAUNCH") else limits._replace(max_cluster_blocks=0)

    def _read_hardware(self) -> Hardware:
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        return Hardware(
            _text(check(cu.cuDeviceGetName(256, self.handle))),
            (major, minor),
            self.attribute("MULTIPROCESSOR_COUNT"),
            self.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        )


def all_devices() -> tuple[CudaDevice, ...]:
    """A new object for each GPU that the driver shows."""
    return tuple(map(CudaDevice, range(check(cu.cuDeviceGetCount()))))


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode()


def _is_working() -> bool:
    queues = [queue for device in _started.copy() for queue in device.kept_queues.copy()]
    for queue in queues:
        queue.notice_idleness()
    return any(queue.is_busy for queue in queues)


@atexit.register
def _shut_down() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    with suppress(KeyboardInterrupt, CUDAError):  # Another library may have reset the context.
        while _is_working() and time.monotonic() < deadline:
            time.sleep(0.001)
        callbacks.abandon(_is_working)
        for device in _started.copy():
            mailbox.collect(device)


def _leave_driver_to_parent() -> None:
    while _started:
        del _started.pop().context


at_fork(after_in_child=_leave_driver_to_parent)
