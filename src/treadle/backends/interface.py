"""What a back end provides: a device that compiles and allocates, and queues that run work.

Strided memory is always described by a NumPy array, which also keeps it alive. A `View` is such an
array over device memory: NumPy works out its slices and reshapes, but only the back end that owns
it may touch its items, since the host may be unable to.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from treadle.backends import watching
from treadle.compiler.interruptions import uninterrupted
from treadle.errors import UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.clocks import Clock
    from treadle.backends.code import Configured, Executable
    from treadle.backends.costs import Costs
    from treadle.backends.facts import Facts
    from treadle.backends.graphics import Registration
    from treadle.backends.graphs import Graphs
    from treadle.backends.loading import Library
    from treadle.backends.memory import Memory, Pool
    from treadle.backends.paging import Paging
    from treadle.backends.sharing import Sharing
    from treadle.backends.tensor_maps import Tiling
    from treadle.compiler import ir

HostArray: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[Any]]
View: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[Any]]
Submit: TypeAlias = Callable[[tuple[Any, ...]], None]
"""Queues one launch, given its arguments."""
Feature: TypeAlias = Literal[
    "tensor maps", "OpenGL interop", "managed-memory hints", "managed-memory discards",
    "NVML readings",
]  # fmt: skip
"""What only some devices have, as an error names it."""
Partition: TypeAlias = int | tuple[int, ...] | str
"""The compute units of every sub-device, those of each, or the affinity domain of each."""

HOST, CUDA, OPENCL, CUDA_HOST, CUDA_MANAGED = 1, 2, 4, 3, 13
"""DLPack's device types. The last two are pinned and managed memory."""
DLPACK_HOST = (HOST, 0)
"""DLPack's device type and number for ordinary host memory."""
DEFAULT_HANDLE = 1
PER_THREAD_HANDLE = 2
"""CUDA's names for its two default streams, which every back end uses. 0 is the first as well."""
EXIT_SECONDS = 1.0
"""At exit, queued work has this long to finish."""


def partition_property(partition: Partition) -> str:
    """The value of `core.typing.PartitionProperty` for a partition."""
    if isinstance(partition, str):
        return "partition_by_affinity_domain"
    return "partition_equally" if isinstance(partition, int) else "partition_by_counts"


class Limits(NamedTuple):
    """The largest launch that a device takes. The defaults are an H100's."""

    max_threads_per_block: int = 1024
    max_block_dim: tuple[int, int, int] = (1024, 1024, 64)
    max_grid_dim: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    max_static_shared_bytes: int = 48 << 10
    max_shared_bytes: int = 227 << 10
    max_local_bytes: int = 512 << 10
    max_cluster_blocks: int = 16
    """0 where there are no clusters."""
    has_short_arrays: bool = False
    """Whether lengths and strides that fit in 32 bits are worth code of their own."""
    may_blocks_wait: bool = True
    """Whether blocks start in order and all make progress, so one may wait for an earlier one."""


class Hardware(NamedTuple):
    """What a device tells about itself."""

    name: str
    compute_capability: tuple[int, int]
    multiprocessor_count: int
    max_threads_per_multiprocessor: int
    vector_bytes: int = 0
    """The size of a register, where threads run as the lanes of one."""


class MemoryInfo(NamedTuple):
    """A device's memory, in bytes."""

    free: int
    total: int


class KernelFailure(Exception):
    """Carries a kernel's error to its queue, which tells it from a signal handler's by this."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


class Marker(ABC):
    """A point in a queue, which `Queue.mark` moves. Until then it counts as done."""

    handle: int

    @property
    @abstractmethod
    def is_done(self) -> bool:
        """Whether the work before this point has finished."""

    @property
    def status(self) -> str:
        """A value of `core.typing.EventStatusType`."""
        return "complete" if self.is_done else "submitted"

    @abstractmethod
    def synchronize(self, mode: str = "auto") -> None:
        """Wait for the work before this point, then raise a kernel's pending error."""

    @abstractmethod
    def milliseconds_since(self, start: Any) -> float:
        """The time from another marker of the same device. Both are timed and done."""


class Queue(ABC):
    """Runs work in order, and keeps alive whatever the work uses.

    A kernel's error is kept, and raised once by the next call that is documented to raise it.
    In every copy the source broadcasts to the target's shape, and the two may overlap.
    A wait's `mode` is a value of `core.typing.SyncMode`.
    """

    is_capturing = False
    """Whether the work is recorded in a graph instead of being run."""
    is_lent = False
    """Whether another library may have the handle, and so queue work that we cannot see."""
    may_vanish = False
    """Whether the handle is another library's, which may destroy it."""
    is_watched = True
    """Whether a profiler should show its work, which it need not if that is part of another's."""

    def __init__(
        self, device: BackendDevice, handle: int, is_blocking: bool, priority: int
    ) -> None:
        self.device = device
        self.handle = handle
        self.is_blocking = is_blocking
        self.priority = priority

    def note_work(self) -> None:  # noqa: B027
        """Whoever queues work by the handle calls this afterwards."""

    def allocate(self, pool: Pool, size: int, is_zeroed: bool) -> View:
        """Bytes of a pool, ready for the next work."""
        memory = pool.take(size, self, is_zeroed)
        if watching.sanitizer and not is_zeroed:
            watching.sanitizer.note_empty(self.device, memory)
        return memory

    @abstractmethod
    def submitter(self, kernel: Configured, wait: bool) -> Submit:
        """What launches a kernel as it was configured, with all that can be worked out once.

        With `wait`, each launch waits and raises a pending error.
        """

    @abstractmethod
    def copy(self, target: View, source: View) -> None:
        """Copy within the device, converting the items as NumPy's `astype` does."""

    @abstractmethod
    def clear(self, target: View) -> None:
        """Zero adjacent bytes."""

    @abstractmethod
    def upload(self, target: View, source: HostArray, wait: bool) -> None:
        """Copy from the host. Only a pinned source, without `wait`, is read after the return."""

    @abstractmethod
    def download(self, target: HostArray, source: View, wait: bool) -> None:
        """Copy to the host, wait, and raise a pending error.

        Without `wait`, a copy to a pinned target may be only queued.
        """

    @abstractmethod
    def fetch(self, target: HostArray, source: View) -> None:
        """Copy to the host and wait, but leave a pending error pending."""

    @abstractmethod
    def call(self, function: Callable[[], object]) -> None:
        """Run a Python function on the host, through `host_functions.run`."""

    def call_compiled(self, function: Any, data: Any) -> None:
        """Run compiled code, a `host_functions.HostFunction`, on a ctypes pointer or array."""
        self.call(lambda: function(data))

    @abstractmethod
    def retain(self, view: View) -> None:
        """Count memory as used by the work queued so far. This is safe in any finalizer."""

    @abstractmethod
    def mark(self, marker: Marker) -> None:
        """Move a marker of this device to the end of the work queued so far."""

    def record(self) -> Marker:
        """A new marker at the end of the work queued so far."""
        marker = self.device.create_marker(is_timed=False, is_blocking=False)
        self.mark(marker)
        return marker

    @abstractmethod
    def wait_for(self, marker: Marker) -> None:
        """Hold later work back until the point where `marker`, of this back end, is now."""

    @abstractmethod
    def synchronize(self, mode: str = "auto") -> None:
        """Wait for the work queued so far, then raise a pending error."""


class BackendDevice(ABC):
    """One device of a back end."""

    backend: str
    device_type: str
    dlpack_device: tuple[int, int]
    limits: Limits
    default_queue: Queue
    memory: Memory
    code_formats: frozenset[str] = frozenset()
    """The formats of object code that `load` takes."""
    parent: BackendDevice | None = None
    """The device that a sub-device was split from."""

    @property
    def shares_host_memory(self) -> bool:
        """Whether every host array is a `View` of this device, and the reverse."""
        return self.dlpack_device == DLPACK_HOST

    @property
    @abstractmethod
    def hardware(self) -> Hardware:
        """The device's name and size."""

    @property
    @abstractmethod
    def facts(self) -> Facts:
        """All else that the device tells about itself, which may take a while to read."""

    @property
    @abstractmethod
    def uuid(self) -> bytes:
        """Sixteen bytes that name the device in every process."""

    @property
    def pci_bus_id(self) -> str:
        """The device's address on the PCI bus, if it has one."""
        return ""

    @property
    def context_handle(self) -> int | None:
        """The driver's context, if there is such a thing."""
        return None

    @property
    @abstractmethod
    def priorities(self) -> range:
        """The priorities that a queue may have. The lowest runs first."""

    @property
    @abstractmethod
    def primitives(self) -> frozenset[str]:
        """The names of the math builtins that the target spells itself."""

    @property
    @abstractmethod
    def graphs(self) -> Graphs:
        """How the device replays recorded work."""

    @property
    @abstractmethod
    def sharing(self) -> Sharing:
        """How the device shares memory and events with other processes."""

    @property
    def paging(self) -> Paging:
        """How the device takes hints about managed memory."""
        raise self._lack_of("managed-memory hints")

    def has(self, feature: Feature) -> bool:
        """Whether the device has a feature."""
        return self._missing_for(feature) is None

    def require(self, feature: Feature) -> None:
        """Raise UnsupportedError, with the reason, unless the device has a feature."""
        if not self.has(feature):
            raise self._lack_of(feature)

    @abstractmethod
    def attribute(self, name: str) -> int:
        """A fact by CUDA's name for it, such as "WARP_SIZE". An unknown one is a KeyError."""

    def can_access(self, peer: BackendDevice) -> bool:
        """Whether kernels here can be given the use of another device's memory."""
        return peer is self

    def split(self, partition: Partition) -> Sequence[BackendDevice]:
        """New sub-devices, by a partition that `facts` allows."""
        raise UnsupportedError(f"{self.hardware.name} has no sub-devices")

    @abstractmethod
    def make_current(self) -> None:
        """Make this the thread's device for other libraries too."""

    @abstractmethod
    def compile(self, program: ir.Program) -> Executable:
        """Compile a program, or fetch it from the disk cache."""

    def costs(self, program: ir.Program) -> Costs:
        """What costs time in a program, which this takes apart, as `compile` would make it."""
        with uninterrupted():
            from treadle.backends.costs import Costs
        return Costs(program, is_gpu=self.device_type == "gpu")

    def load(self, image: bytes) -> Library:
        """Load object code in one of `code_formats`."""
        raise UnsupportedError(f"the {self.backend} back end cannot load object code")

    def encode_tensor_map(self, tiling: Tiling) -> bytes:
        """A tensor map as a kernel takes it. One that breaks a limit is a ValueError."""
        raise self._lack_of("tensor maps")

    def register_gl(self, name: int, target: int | None, flags: Set[str]) -> Registration:
        """Register OpenGL's image of a target, or without one its buffer."""
        raise self._lack_of("OpenGL interop")

    @abstractmethod
    def create_queue(self, is_blocking: bool, priority: int = 0) -> Queue:
        """A new queue. A blocking one and the default queue wait for each other."""

    @abstractmethod
    def borrow_queue(self, handle: int) -> Queue:
        """The queue that a handle names, which may be another device's of this back end.

        Another library's handle is used only during calls on the queue.
        """

    @abstractmethod
    def create_marker(self, is_timed: bool, is_blocking: bool) -> Marker:
        """A new marker. A thread that waits for a blocking one sleeps from the start."""

    def create_clock(self) -> Clock | None:
        """What times the device's work. None if the host does the work, and so can time it."""
        return None

    @abstractmethod
    def order_after_all(self, queue: Queue) -> None:
        """Hold a queue's later work back until the work now in every queue is done."""

    @abstractmethod
    def synchronize(self, mode: str = "auto") -> None:
        """Wait for the work in every queue, then raise a pending error."""

    @abstractmethod
    def set_profiling(self, is_on: bool) -> None:
        """Tell the vendor's profiler, if one is attached, to start or to stop collecting."""

    def _missing_for(self, feature: Feature) -> str | None:
        """What a feature needs and the device lacks, if anything."""
        return "an NVIDIA GPU"

    def _lack_of(self, feature: Feature) -> UnsupportedError:
        return UnsupportedError(
            f"{self.hardware.name} has no {feature}: that needs {self._missing_for(feature)}"
        )
