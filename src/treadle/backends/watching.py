"""Where the sanitizer and the profiler attach. If neither is on, a launch only compares `era`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

if TYPE_CHECKING:
    from treadle.backends.code import Configured, Executable
    from treadle.backends.geometry import Geometry
    from treadle.backends.interface import BackendDevice, Queue, View

F = TypeVar("F", bound=Callable[..., Any])

TO_DEVICE, TO_HOST, ON_DEVICE = "host to device", "device to host", "within the device"
FROM_PEER, FILL, GRAPH = "from another device", "fill", "graph launch"
"""What a queue does besides launching kernels."""


class Sanitizer(Protocol):
    def executable(self, variant: Any, geometry: Geometry) -> Executable:
        """What runs in the place of a variant's own code."""

    def note_empty(self, device: BackendDevice, memory: View) -> None:
        """Take note of bytes that were allocated and not cleared."""

    def note_copy(self, target: View) -> None:
        """Take note of the CPU's memory that a copy has written."""


class Profiler(Protocol):
    """See `timed` and `compiling`."""

    def timed(
        self, queue: Queue, what: Configured | str, work: Callable[..., Any], is_deferred: bool
    ) -> Callable[..., Any]: ...

    def compiling(self, name: str, file: str, is_counted: bool) -> AbstractContextManager[None]: ...

    def note_range(self, name: str, start: int) -> None:
        """A named range ends now. It began at a `time.perf_counter_ns`."""


profiler: Profiler | None = None
sanitizer: Sanitizer | None = None
era = object()
"""Whatever keeps a `Submit` makes it again when this is another object."""


def begin_era() -> None:
    """A tool calls this once it has started or stopped."""
    global era
    era = object()


def timed(queue: Queue, what: Configured | str, work: F, is_deferred: bool = False) -> F:
    """`work`, timed if a profiler is on. With a `Clock` it queues the work, and otherwise does it.

    `is_deferred` says that the queue's own thread will call it, once.
    """
    return cast(F, tool.timed(queue, what, work, is_deferred)) if (tool := profiler) else work


def upload_name(target: View, source: View) -> str:
    return FILL if source.size == 1 < target.size else TO_DEVICE


def compiling(name: str, file: str = "", is_counted: bool = True) -> AbstractContextManager[None]:
    """Times a step in compiling a program, or a function of a file. One step of each is counted."""
    return tool.compiling(name, file, is_counted) if (tool := profiler) else nullcontext()
