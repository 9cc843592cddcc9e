"""What a back end provides: a device that compiles and allocates, and queues that run work.

Strided memory is always described by a NumPy array, which also keeps it alive. A `View` is such an
array over device memory: NumPy works out its slices and reshapes, but only the back end that owns
it may touch its items, since the host may be unable to.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from treadle.backends.code import Executable, Function
    from treadle.compiler import ir

HostArray: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[Any]]
View: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[Any]]

DLPACK_HOST = (1, 0)
"""DLPack's device type and number for ordinary host memory."""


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


class Hardware(NamedTuple):
    """What a device tells about itself."""

    name: str
    compute_capability: tuple[int, int]
    multiprocessor_count: int
    max_threads_per_multiprocessor: int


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
    """A point in a queue."""

    @property
    @abstractmethod
    def is_done(self) -> bool:
        """Whether the work before this point has finished."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work before this point, then raise a kernel's pending error."""

    @abstractmethod
    def milliseconds_since(self, start: Any) -> float:
        """The time from another marker of the same device. Both are timed and done."""


class Queue(ABC):
    """Runs work in order, and keeps alive whatever the work uses.

    A kernel's error is kept, and raised once by the next call that is documented to raise it.
    In every copy the source broadcasts to the target's shape, and the two may overlap.
    """

    @abstractmethod
    def launch(
        self, function: Function, config: Any, arguments: tuple[Any, ...], wait: bool
    ) -> None:
        """Run a kernel as it was configured. With `wait`, wait and raise a pending error."""

    @abstractmethod
    def copy(self, target: View, source: View) -> None:
        """Copy within the device, converting the items as NumPy's `astype` does."""

    @abstractmethod
    def upload(self, target: View, source: HostArray, wait: bool) -> None:
        """Copy from the host. Only a pinned source, without `wait`, is read after the return."""

    @abstractmethod
    def download(self, target: HostArray, source: View, wait: bool) -> None:
        """Copy to the host, wait, and raise a pending error.

        Without `wait`, a copy to a pinned target may be only queued.
        """

    @abstractmethod
    def record(self, is_timed: bool) -> Marker:
        """Mark the end of the work queued so far."""

    @abstractmethod
    def wait_for(self, marker: Marker) -> None:
        """Hold later work back until `marker` is done."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work queued so far, then raise a pending error."""


class BackendDevice(ABC):
    """One device of a back end."""

    backend: str
    device_type: str
    dlpack_device: tuple[int, int]
    limits: Limits
    default_queue: Queue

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
    def primitives(self) -> frozenset[str]:
        """The names of the math builtins that the target spells itself."""

    @abstractmethod
    def compile(self, program: ir.Program) -> Executable:
        """Compile a program, or fetch it from the disk cache."""

    @abstractmethod
    def create_queue(self, is_blocking: bool) -> Queue:
        """A new queue. A blocking one and the default queue wait for each other."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work in every queue, then raise a pending error."""

    @abstractmethod
    def allocate(self, size: int, queue: Queue, is_zeroed: bool = False) -> View:
        """Bytes of device memory, ready for the work that `queue` is given next."""

    @abstractmethod
    def allocate_pinned(self, size: int) -> HostArray:
        """Bytes of host memory that kernels can use and copies need not wait for."""

    @abstractmethod
    def pin(self, array: HostArray) -> AbstractContextManager[View]:
        """Pin a host array for the length of a `with`, which gives the device's view of it."""

    @abstractmethod
    def memory_info(self) -> MemoryInfo:
        """How much memory the device has."""

    @abstractmethod
    def set_profiling(self, is_on: bool) -> None:
        """Tell the vendor's profiler, if one is attached, to start or to stop collecting."""

    @abstractmethod
    def from_dlpack(self, exporter: Any, queue: Queue) -> View:
        """View another library's array on this device, ready for the next work of `queue`."""

    @abstractmethod
    def to_dlpack(self, view: View, stream: Any, max_version: tuple[int, int] | None) -> Any:
        """A capsule of `view`, in which the consumer's `stream` sees all work queued so far."""
