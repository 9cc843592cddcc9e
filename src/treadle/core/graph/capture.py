"""Capture: a queue that adds nodes to a model instead of running them.

It takes the place of a stream's own queue for a while, so whatever can queue work can be captured.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn
from weakref import ref

import numpy as np

from treadle.backends import copying
from treadle.backends.code import Configured
from treadle.backends.graphs import Call, Condition, Copy, Fill, Foreign, Launch, Recorder
from treadle.backends.interface import BackendDevice, HostArray, Marker, Queue, Submit, View
from treadle.backends.memory import Pool
from treadle.backends.strides import Walk, walk_bytes
from treadle.core.graph.model import Model, Operation
from treadle.core.storage import Storage
from treadle.core.typing import GraphNodeType
from treadle.errors import GraphError

if TYPE_CHECKING:
    from treadle.core.stream import Stream

_HOST_ARRAY = (
    "a host array cannot be used during capture, since the graph would run after it has changed "
    "or gone: pass td.to_device(array) from before the capture, or a pinned array"
)
_NO_HOST_ARRAYS = (
    "a host array cannot be used during capture, even a pinned one, since {} cannot reach the "
    "host's memory: copy to the device before a launch, and back after it"
)
_HOST_READ = (
    "the host cannot {} during capture, since nothing runs until the graph is launched: call "
    "end_building() first, or close() the builder"
)
_READ = _HOST_READ.format("read an array, or learn a shape that depends on its items,")
_WAIT = _HOST_READ.format("wait for the device")


class Capture:
    """One recording, which one or more queues take part in until it ends."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.queues: list[CaptureQueue] = []

    def attach(self, stream: Stream, frontier: set[int]) -> CaptureQueue:
        """Record what a stream is given from now on, after some nodes."""
        if stream is stream.device.default_stream:
            raise GraphError("the default stream cannot be captured: use create_graph_builder()")
        if stream._queue.is_capturing:
            raise GraphError("the stream is already being captured, for another graph")
        if stream.device is not self.model.family.device:
            raise GraphError(f"{stream!r} cannot join a graph of {self.model.family.device!r}")
        self.queues.append(queue := CaptureQueue(self, stream, frontier))
        stream._queue = queue
        return queue

    @property
    def is_joined(self) -> bool:
        """Whether the first queue follows the work of all the others."""
        frontiers = [queue.frontier for queue in self.queues]
        return len(frontiers) == 1 or (
            not any(queue.must_join for queue in self.queues)
            and set().union(*frontiers).issubset(self.model.ancestry(frontiers[0]))
        )

    def end(self) -> None:
        """Give every stream its own queue back."""
        while self.queues:
            self.queues.pop().detach()

    def lender_of(self, handle: int) -> Stream | None:
        """The captured stream that gave out a handle."""
        lenders = (q for q in self.queues if q._recorder and q._recorder.handle == handle)
        return next((queue._stream() for queue in lenders), None)

    def check_wait(self, backend: BackendDevice) -> None:
        if self.queues and backend is self.model.family.device._backend:
            raise GraphError(_WAIT)

    def check_read(self, view: View) -> None:
        """Refuse memory that the graph uses: it looks as if the work had been done."""
        if not self.queues:
            return
        used = list(self.model.family.kept.values())
        for model in self.model.nested():
            for operation in model.operations.values():
                if isinstance(operation.action, Launch):
                    used += (getattr(word, "owner", None) for word in operation.action.arguments)
        if any(
            isinstance(other, np.ndarray) and np.may_share_memory(view, other) for other in used
        ):
            raise GraphError(_READ)


class Place(NamedTuple):
    """A point in a capture, which an event marks."""

    capture: ref[Capture]
    frontier: set[int]

    def precede(self, stream: Stream) -> None:
        """Order a stream's later work after this. A stream that was not captured now is."""
        if (capture := self.capture()) is None or not capture.queues:
            raise GraphError("the event was recorded during a capture that has ended")
        if (queue := stream._queue) in capture.queues:
            assert isinstance(queue, CaptureQueue)
            queue.follow(self.frontier)
        else:
            capture.attach(stream, self.frontier)


class CaptureQueue(Queue):
    is_capturing = True

    def __init__(self, capture: Capture, stream: Stream, frontier: set[int]) -> None:
        live = stream._queue
        # What must happen now, such as an allocation or an import, happens in the default queue.
        super().__init__(live.device, live.device.default_queue.handle, False, live.priority)
        self.must_join = False
        self._capture = ref(capture)
        self._stream, self._live = ref(stream), live
        self._frontier = frontier
        self._recorder: Recorder | None = None

    @property
    def capture(self) -> Capture:
        if (capture := self._capture()) is None or self not in capture.queues:
            raise GraphError("the capture has ended")
        return capture

    @property
    def frontier(self) -> set[int]:
        """The nodes that the next one follows."""
        if recorder := self._recorder:
            self._recorder = None
            if work := recorder.stop():
                self.add(Operation(GraphNodeType.GRAPH, Foreign(work)))
            recorder.start()
            self._recorder = recorder
        return self._frontier

    def add(self, operation: Operation) -> None:
        self._frontier = {self.capture.model.add(operation, self.frontier)}

    def follow(self, frontier: set[int]) -> None:
        self._frontier = self.frontier | frontier

    def place(self) -> Place:
        return Place(self._capture, self.frontier)

    def lend(self) -> int:
        """A handle by which another library's work is captured too, as an embedded graph."""
        if self._recorder is None:
            recorder = self.device.graphs.create_recorder()
            recorder.start()
            self._recorder = recorder
        return self._recorder.handle

    def detach(self) -> None:
        self._recorder = None
        if (stream := self._stream()) is not None and stream._queue is self:
            stream._queue = self._live

    def allocate(self, pool: Pool, size: int, is_zeroed: bool) -> View:
        view = pool.take(size, self.device.default_queue, False)
        self.retain(view)
        if is_zeroed:
            self.clear(view)
        return view

    def submitter(self, kernel: Configured, wait: bool) -> Submit:
        def submit(arguments: tuple[Any, ...]) -> None:
            words = tuple(self._pinned(x) if isinstance(x, np.ndarray) else x for x in arguments)
            conditions = tuple(filter(None, map(_condition_in, words)))
            launch = Launch(kernel, words, conditions)
            self.add(Operation(GraphNodeType.KERNEL, launch, subject=(kernel.origin(), None)))

        return submit

    def copy(self, target: View, source: View) -> None:
        self.retain(target)
        self.retain(source)
        copying.copy(self, target, source, lambda _, walk: self._copy_run(walk, (target, source)))

    def clear(self, target: View) -> None:
        self.upload(target, np.zeros((), target.dtype), wait=False)

    def upload(self, target: View, source: HostArray, wait: bool) -> None:
        if not target.size:
            return
        if source.ndim or self.device.memory.is_pinned(source):
            self.copy(target, self._mapped(source))
        elif not self._fill(target, source.astype(target.dtype).tobytes()):
            live = self.device.default_queue
            memory = self.device.memory.allocate(target.itemsize, live)
            live.upload(constant := type(memory)((), target.dtype, memory), source, wait=False)
            self.copy(target, constant)

    def download(self, target: HostArray, source: View, wait: bool) -> None:
        if not wait:
            self._check_host_is_in_reach(target)
        if wait or not self.device.memory.is_pinned(target):
            raise GraphError(_READ)
        self.copy(self._mapped(target), source)

    def fetch(self, target: HostArray, source: View) -> NoReturn:
        raise GraphError(_READ)

    def call(self, function: Callable[[], object]) -> None:
        self.add(Operation(GraphNodeType.HOST, Call(function)))

    def call_compiled(self, function: Any, data: Any) -> None:
        self.add(Operation(GraphNodeType.HOST, Call(function, data)))

    def retain(self, view: View) -> None:
        if (capture := self._capture()) and capture.queues:
            capture.model.family.kept[id(view)] = view

    def mark(self, marker: Marker) -> NoReturn:
        raise GraphError("work outside a graph cannot be ordered after a stream during its capture")

    def wait_for(self, marker: Marker) -> None:
        marker.synchronize()  # It is outside the graph, so every launch comes after it.

    def synchronize(self, mode: str = "auto") -> NoReturn:
        raise GraphError(_HOST_READ.format("read an array or wait for its stream"))

    def _mapped(self, array: HostArray) -> View:
        memory = self.device.memory
        self._check_host_is_in_reach(array)
        if (view := memory.mapped(array)) is None or (array.size and not memory.is_pinned(array)):
            raise GraphError(_HOST_ARRAY)
        return view

    def _check_host_is_in_reach(self, array: HostArray) -> None:
        if array.size and not self.device.attribute("CAN_MAP_HOST_MEMORY"):
            raise GraphError(_NO_HOST_ARRAYS.format(self.device.hardware.name))

    def _pinned(self, array: HostArray) -> bytes:
        return Storage(self._mapped(array), self.device)._descriptor

    def _copy_run(self, walk: Walk, owners: tuple[View, View]) -> bool:
        if len(walk.loops) == 1:
            copy = Copy(walk.target, walk.source, walk.loops[0].length)
            self.add(Operation(GraphNodeType.MEMCPY, copy, owners))
        return len(walk.loops) == 1

    def _fill(self, target: View, item: bytes) -> bool:
        size = next((n for n in (1, 2, 4) if item == item[:n] * (len(item) // n)), 0)
        address, _, (run, *outer) = walk_bytes(target, target)
        if not size or outer or address % size:
            return False
        self.retain(target)
        fill = Fill(address, int.from_bytes(item[:size], "little"), size, run.length // size)
        self.add(Operation(GraphNodeType.MEMSET, fill, target))
        return True


def _condition_in(word: object) -> Condition | None:
    if isinstance(word, Condition):
        return word
    reference = getattr(word, "condition", None)
    return reference() if reference else None
