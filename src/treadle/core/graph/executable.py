"""A graph that is ready to be launched, and the changes that it can still take."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from treadle.backends.graphs import Launch, Replay
from treadle.backends.interface import Marker, Queue
from treadle.core.event import Event
from treadle.core.graph import operations
from treadle.core.graph.capture import CaptureQueue
from treadle.core.graph.definition import GraphDefinition
from treadle.core.graph.model import Model, Operation, Turn
from treadle.core.graph.node import GraphNode, model_of
from treadle.core.graph.operations import Operand
from treadle.core.graph.planning import plan_of
from treadle.core.launching import Launchable, LaunchConfig
from treadle.core.options import Options, as_options
from treadle.core.resource import Resource
from treadle.core.stream import StreamLike
from treadle.core.typing import GraphNodeType
from treadle.errors import GraphError, UnsupportedError

if TYPE_CHECKING:
    from treadle.core.graph.builder import GraphBuilder


class GraphCompleteOptions(Options):
    """How a graph is made ready."""

    auto_free_on_launch: bool = False
    """It changes nothing: a graph can always be launched again, with the same memory."""
    upload_stream: StreamLike = None
    """A stream on which to `upload` the graph at once."""
    device_launch: bool = False
    """Launches from a kernel, which are not supported."""
    use_node_priority: bool = False
    """Whether a GPU heeds the priority of each kernel's `LaunchConfig`, and not the stream's."""


class Graph(Resource):
    """Recorded work that can be launched any number of times. It keeps alive all that it uses.

    Its launches run one after the other, in whichever streams they are. So do those of graphs
    that share its conditions or memory.
    """

    _factory = "GraphBuilder.complete() or GraphDefinition.instantiate()"
    _model: Model
    _homes: dict[int, tuple[Model, int]]
    """Where each node of the first definition is in `_model`."""
    _replay: Replay
    _events: list[Event]
    _turns: list[Turn]
    _is_stale: bool
    _preparation: Marker | None
    """The end of what the default queue was given for the graph, until a launch has followed it."""
    _end: Marker
    _last_queue: Queue | None = None
    _lock: threading.RLock

    @classmethod
    def _create(
        cls, model: Model, options: GraphCompleteOptions | Mapping[str, Any] | None
    ) -> Graph:
        given = as_options(GraphCompleteOptions, options)
        if given.device_launch:
            raise UnsupportedError("device_launch=True: a kernel cannot launch a graph")
        graph = cls._on(model.family.device)
        backend, graph._model = graph.device._backend, model.clone(keeps_numbers=True)
        graph._homes = {n: (inner, n) for inner in graph._model.nested() for n in inner.operations}
        graph._replay = backend.graphs.instantiate(plan_of(graph._model), given.use_node_priority)
        graph._end = backend.create_marker(is_timed=False, is_blocking=False)
        graph._lock = threading.RLock()
        graph._settle()
        if given.upload_stream is not None:
            graph.upload(given.upload_stream)
        return graph

    @property
    def handle(self) -> int:
        """On a GPU its `CUgraphExec`, which an update may replace. Elsewhere 0."""
        with self._lock:
            return self._current_replay().handle

    def launch(self, stream: StreamLike = None) -> None:
        """Queue one run. A stream that is being captured embeds the graph."""
        queue = self._device._queue_for(stream)
        with self._lock:
            replay = self._current_replay()
            if isinstance(queue, CaptureQueue):
                queue.add(operations.embed(queue.capture.model, self._model))
                return
            events = self._events  # A callback may close the graph.
            self._enter(queue)
            self._run(replay, queue, self._turns)
            for event in events:
                event._place, event._is_recorded = None, True

    def upload(self, stream: StreamLike = None) -> None:
        """Queue what a GPU needs before the first launch, so that this one is as quick as any."""
        if (queue := self._device._queue_for(stream)).is_capturing:
            raise GraphError("a graph cannot be uploaded during capture")
        with self._lock:
            replay = self._current_replay()
            self._enter(queue)
            replay.upload(queue)
            queue.mark(self._end)

    def update(self, source: GraphBuilder | GraphDefinition) -> None:
        """Make later launches do what another graph of the same topology does."""
        self._check_open()
        model = model_of(source).clone()
        if model.family.device is not self._device:
            raise GraphError(f"a graph of {self._device!r} cannot take another device's work")
        with self._lock:
            _check_alike(self._model, model)
            self._replay.update(plan_of(model))
            self._move(self._model, model)
            self._model = model
            self._settle()

    def __getitem__(self, node: GraphNode) -> Any:
        """The `ExecutableGraphNode` of a node of the definition that the graph was made from."""
        self._check_open()
        if not isinstance(node, GraphNode):
            raise TypeError(f"expected a GraphNode, not {type(node).__name__}")
        if node._number not in self._homes:
            raise GraphError(f"{node!r} belongs to another graph, or is newer than this one")
        model, number = self._homes[node._number]
        if (kind := _CLASSES.get(model.operations[number].type)) is None:
            raise TypeError(f"{node!r} has nothing to change once its graph is instantiated")
        view = object.__new__(kind)
        view._graph, view._key = self, node._number
        return view

    __iter__ = None  # Or Python would iterate by indexing.

    def close(self) -> None:
        """Let go of what the graph uses, once the launches that are queued have run."""
        self._is_closed = True
        self._events = []
        for name in ("_replay", "_model", "_homes"):
            vars(self).pop(name, None)

    def __repr__(self) -> str:
        return f"<Graph {id(self):#x} on {self._device._label}>"

    def _current_replay(self) -> Replay:
        self._check_open()
        if self._is_stale:
            self._replay.update(plan_of(self._model))
            self._settle()
        return self._replay

    def _settle(self) -> None:
        self._is_stale = False
        self._events = [
            operation.subject
            for model in self._model.nested()
            for operation in model.operations.values()
            if operation.type is GraphNodeType.EVENT_RECORD
        ]
        # In one order, so that no two graphs each hold a lock that the other needs.
        self._turns = sorted(self._model.turns(), key=id)
        backend = self._device._backend
        self._preparation = None if backend.shares_host_memory else backend.default_queue.record()

    def _enter(self, queue: Queue) -> None:
        if self._preparation:
            queue.wait_for(self._preparation)
            self._preparation = None
        if self._last_queue is not queue or queue.may_vanish:
            queue.wait_for(self._end)
            self._last_queue = queue

    def _run(self, replay: Replay, queue: Queue, turns: list[Turn]) -> None:
        held = 0
        try:
            for turn in turns:
                turn.lock.acquire()
                held += 1
                if turn.end is not None and turn.end is not self._end:
                    queue.wait_for(turn.end)
            replay.launch(queue)
            queue.mark(self._end)
            for turn in turns:
                turn.end = self._end
        finally:
            for turn in turns[:held]:
                turn.lock.release()

    def _move(self, old: Model, new: Model) -> None:
        """Let the user's nodes stand for their twins in a model of the same topology."""
        twins = {
            (a, number): (b, twin)
            for a, b in zip(old.nested(), new.nested(), strict=True)
            for number, twin in zip(a.operations, b.operations, strict=True)
        }
        self._homes = {key: twins.get(home, home) for key, home in self._homes.items()}


class ExecutableGraphNode:
    """A node of a `Graph`. A change reaches its later launches, and not its definition."""

    _graph: Graph
    _key: int

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError(f"{type(self).__name__} is not made directly: use graph[node]")

    @property
    def _model(self) -> Model:
        self._graph._check_open()
        return self._graph._homes[self._key][0]

    @property
    def _operation(self) -> Operation:
        return self._model.operations[self._graph._homes[self._key][1]]

    def _replace(self, operation: Operation, is_enabled: bool | None = None) -> None:
        with self._graph._lock:
            is_enabled = self._operation.is_enabled if is_enabled is None else is_enabled
            model, number = self._graph._homes[self._key]
            model.operations[number] = operation._replace(is_enabled=is_enabled)
            self._graph._is_stale = True


class _Switchable(ExecutableGraphNode):
    @property
    def is_enabled(self) -> bool:
        """Whether launches run the node."""
        return self._operation.is_enabled

    def enable(self) -> None:
        """Run the node again."""
        self._replace(self._operation, is_enabled=True)

    def disable(self) -> None:
        """Skip the node. Its edges still order the others."""
        self._replace(self._operation, is_enabled=False)


class ExecutableKernelNode(_Switchable):
    """A launch in a `Graph`."""

    def update(self, *, config: LaunchConfig, kernel: Launchable, args: Sequence[Any]) -> None:
        """Launch this instead."""
        operation = operations.launch(self._model, config, kernel, args)
        for condition in cast(Launch, operation.action).conditions:
            if not any(condition in m.family.conditions for m in self._graph._model.nested()):
                raise GraphError("the kernel is given a condition of another graph")
        self._replace(operation)


class ExecutableMemsetNode(_Switchable):
    """A fill in a `Graph`."""

    def update(
        self, *, dst: Operand, value: Any, width: int, height: int = 1, pitch: int = 0
    ) -> None:
        """Fill this instead."""
        self._replace(operations.memset(self._model, dst, value, width, height, pitch, None))


class ExecutableMemcpyNode(_Switchable):
    """A copy in a `Graph`."""

    def update(self, *, dst: Operand, src: Operand, size: int) -> None:
        """Copy this instead."""
        self._replace(operations.memcpy(self._model, dst, src, size, None, None))


class ExecutableChildGraphNode(ExecutableGraphNode):
    """An embedded graph in a `Graph`."""

    def update(self, child: GraphDefinition) -> None:
        """Run another graph of the same topology instead."""
        operation = operations.embed(self._model, model_of(child))
        for old in self._operation.bodies:
            _check_alike(old, operation.bodies[0])
            self._graph._move(old, operation.bodies[0])
        self._replace(operation)


class ExecutableEventRecordNode(ExecutableGraphNode):
    """The recording of an event in a `Graph`."""

    def update(self, event: Event) -> None:
        """Record another event instead."""
        self._replace(operations.record(self._model, event))


class ExecutableEventWaitNode(ExecutableGraphNode):
    """A wait for an event in a `Graph`."""

    def update(self, event: Event) -> None:
        """Wait for another event instead."""
        self._replace(operations.wait(self._model, event))


class ExecutableHostCallbackNode(ExecutableGraphNode):
    """A call of a host function in a `Graph`."""

    def update(self, fn: Callable[..., object], *, user_data: Any = None) -> None:
        """Call another function instead."""
        self._replace(operations.callback(fn, user_data))


_CLASSES: dict[str, type[ExecutableGraphNode]] = {
    "kernel": ExecutableKernelNode,
    "memset": ExecutableMemsetNode,
    "memcpy": ExecutableMemcpyNode,
    "graph": ExecutableChildGraphNode,
    "event_record": ExecutableEventRecordNode,
    "wait_event": ExecutableEventWaitNode,
    "host": ExecutableHostCallbackNode,
}


def _check_alike(old: Model, new: Model) -> None:
    if difference := old.difference(new):
        raise GraphError(
            f"an update must keep the graph's topology, but {difference}; instantiate a new graph"
        )
