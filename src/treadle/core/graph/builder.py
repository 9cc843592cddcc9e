"""Builds a graph by capture: what its stream is given is recorded, and does not run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, Self

from treadle.core.current import current
from treadle.core.graph import operations
from treadle.core.graph.capture import Capture, CaptureQueue
from treadle.core.graph.conditions import GraphCondition
from treadle.core.graph.definition import GraphDefinition, definition_of
from treadle.core.graph.dot import GraphDebugPrintOptions
from treadle.core.graph.executable import Graph, GraphCompleteOptions
from treadle.core.graph.model import Family, Model
from treadle.core.graph.node import model_of
from treadle.core.resource import Resource
from treadle.core.stream import Stream
from treadle.core.typing import GraphCaptureModeType, GraphConditionalType
from treadle.errors import GraphError


class GraphBuilder(Resource):
    """Stands in for a stream between `begin_building` and `end_building`, and records its work.

    Give it to a launch, a copy or an algorithm as their stream, or to `use_stream`.
    """

    _factory = "Device.create_graph_builder() or Stream.create_graph_builder()"
    _is_closed = True  # Until it has a model.
    _model: Model
    _stream: Stream | None
    _capture: Capture | None = None
    _queue: CaptureQueue | None = None
    _is_fork = False
    _has_ended = False

    @classmethod
    def _create(cls, stream: Stream) -> GraphBuilder:
        return cls._of(Model(Family(stream.device)), stream)

    @classmethod
    def _of(cls, model: Model, stream: Stream | None = None) -> GraphBuilder:
        builder = cls._on(model.family.device)
        builder._model, builder._stream, builder._is_closed = model, stream, False
        return builder

    @property
    def stream(self) -> Stream:
        """The stream that is captured."""
        self._check_open()
        self._stream = self._stream or self.device.create_stream()
        return self._stream

    @property
    def is_building(self) -> bool:
        """Whether work is being recorded."""
        return self._capture is not None and self._queue in self._capture.queues

    @property
    def is_join_required(self) -> bool:
        """Whether this came from `split`, and must be joined before building ends."""
        return self._is_fork

    @property
    def graph_definition(self) -> GraphDefinition:
        """The graph, to be read or edited, once building has ended. A branch's, also before."""
        self._check_open()
        if self._is_fork:
            raise GraphError("a builder from split() has no graph of its own: join it")
        if self.is_building or not (self._has_ended or self._model.is_body):
            raise GraphError("the graph has not finished building: call end_building()")
        return definition_of(self._model)

    def begin_building(
        self, mode: GraphCaptureModeType | str | None = GraphCaptureModeType.RELAXED
    ) -> Self:
        """Start to record. Every `mode` acts as "relaxed", since capture itself allocates."""
        self._check_open()
        if self._capture is not None:
            raise GraphError("a builder begins building only once: create another")
        GraphCaptureModeType(mode or GraphCaptureModeType.RELAXED)
        capture = Capture(self._model)
        last = {number for number, later in self._model.succ.items() if not later}
        self._queue, self._capture = capture.attach(self.stream, last), capture
        self._model.fault = "a branch has not finished building: call its end_building()"
        current.captures.add(capture)
        return self

    def end_building(self) -> Self:
        """Stop recording. The stream runs its work again, even if this raises."""
        capture = self._recording.capture
        if self._is_fork:
            raise GraphError("a builder from split() is ended by joining it")
        try:
            is_joined = capture.is_joined
        finally:
            self._stop()
        if not is_joined:
            self._model.fault = (
                "the graph was split, and a branch was not joined: call GraphBuilder.join() "
                "before end_building(). The capture is given up"
            )
            raise GraphError(self._model.fault)
        self._has_ended = True
        return self

    def complete(self, options: GraphCompleteOptions | Mapping[str, Any] | None = None) -> Graph:
        """A graph that can be launched."""
        return self.graph_definition.instantiate(options)

    def debug_dot_print(
        self,
        path: str | bytes | PathLike[str],
        options: GraphDebugPrintOptions | Mapping[str, Any] | None = None,
    ) -> None:
        """Write the graph so far to a file, in the DOT language that Graphviz draws."""
        self._check_open()
        definition_of(self._model).debug_dot_print(path, options)

    def split(self, count: int) -> tuple[GraphBuilder, ...]:
        """This builder and `count - 1` more, whose work may run side by side until `join`."""
        if operator.index(count) < 2:
            raise ValueError(f"a split gives at least 2 builders, not {count}")
        queue = self._recording
        forks = [GraphBuilder._of(self._model) for _ in range(count - 1)]
        for fork in forks:
            fork._capture, fork._is_fork = queue.capture, True
            fork._queue = queue.capture.attach(fork.stream, queue.frontier)
            fork._queue.must_join = True
        return self, *forks

    @staticmethod
    def join(*graph_builders: GraphBuilder) -> GraphBuilder:
        """One of the builders, whose later work follows that of all. The others are closed."""
        if not all(isinstance(builder, GraphBuilder) for builder in graph_builders):
            raise TypeError("join takes GraphBuilders, as separate arguments")
        if len(builders := list(dict.fromkeys(graph_builders))) < 2:
            raise ValueError("a join takes at least two builders")
        if len({builder._recording.capture for builder in builders}) > 1:
            raise GraphError("the builders belong to different graphs")
        survivor, *others = sorted(builders, key=lambda builder: builder._is_fork)
        for other in others:
            survivor._recording.follow(other._recording.frontier)
            other._recording.must_join = False
            other.close()
        return survivor

    def embed(self, child: GraphBuilder | GraphDefinition) -> None:
        """Record a copy of another graph, as it is now."""
        self._recording.add(operations.embed(self._model, model_of(child)))

    def callback(self, fn: Callable[..., object], *, user_data: Any = None) -> None:
        """Record a call of a function on the host, under the rules of `host_launch`."""
        self._recording.add(operations.callback(fn, user_data))

    def create_condition(self, default_value: int | None = None) -> GraphCondition:
        """A condition for this graph and the branches in it. None starts it at 0."""
        self._check_open()
        return GraphCondition._create(self._model.family, default_value)

    def if_then(self, condition: GraphCondition) -> GraphBuilder:
        """A builder for work that runs unless the condition is 0."""
        return self._branch(GraphConditionalType.IF, condition, 1)[0]

    def if_else(self, condition: GraphCondition) -> tuple[GraphBuilder, GraphBuilder]:
        """Builders for the work that runs unless the condition is 0, and if it is."""
        then, otherwise = self._branch(GraphConditionalType.IF, condition, 2)
        return then, otherwise

    def switch(self, condition: GraphCondition, count: int) -> tuple[GraphBuilder, ...]:
        """`count` builders. The work of the one that the condition numbers runs, or none."""
        return self._branch(GraphConditionalType.SWITCH, condition, count)

    def while_loop(self, condition: GraphCondition) -> GraphBuilder:
        """A builder for work that runs again and again, for as long as the condition is not 0."""
        return self._branch(GraphConditionalType.WHILE, condition, 1)[0]

    def close(self) -> None:
        """Give up a capture that has not ended. Graphs that were completed stay valid."""
        if self._is_closed:
            return
        if self._is_fork:
            self.stream.close()
        else:
            self._stop()
        self._is_closed = True
        self._capture = self._queue = self._stream = None
        del self._model

    def __del__(self) -> None:
        if not self._is_fork:
            self._stop()

    def __cuda_stream__(self) -> tuple[int, int]:
        return self.stream.__cuda_stream__()

    def __repr__(self) -> str:
        return f"<GraphBuilder {id(self):#x} on {self.device._label}>"

    @property
    def _recording(self) -> CaptureQueue:
        self._check_open()
        if self._queue is None or not self.is_building:
            state = "has not begun: call begin_building()" if self._queue is None else "has ended"
            raise GraphError(f"the builder is not building, since its capture {state}")
        return self._queue

    def _capturing_stream(self) -> Stream:
        """What the builder means as a stream. Work that is meant for a graph must never run."""
        _ = self._recording
        return self.stream

    def _branch(
        self, kind: GraphConditionalType, condition: GraphCondition, count: int
    ) -> tuple[GraphBuilder, ...]:
        queue = self._recording
        queue.add(operation := operations.conditional(self._model, kind, condition, count))
        return tuple(map(GraphBuilder._of, operation.bodies))

    def _stop(self) -> None:
        if self._capture is not None and self._capture.queues:
            self._capture.end()
            self._model.fault = None
            current.captures.discard(self._capture)

    def _check_open(self) -> None:
        if self._is_closed:
            raise GraphError("the graph builder is closed")
