"""The kinds of node. An `update` changes the definition, and so the graphs made from it later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from treadle.backends.geometry import Dims, Geometry
from treadle.backends.graphs import Branch, Call, Copy, Fill, Launch
from treadle.core.event import Event
from treadle.core.graph import operations
from treadle.core.graph.conditions import GraphCondition
from treadle.core.graph.definition import GraphDefinition, definition_of
from treadle.core.graph.model import Operation
from treadle.core.graph.node import GraphNode, model_of
from treadle.core.graph.operations import Operand
from treadle.core.launching import Launchable, LaunchConfig
from treadle.core.typing import GraphConditionalType, GraphMemoryType
from treadle.errors import GraphError

T = TypeVar("T")


class EmptyNode(GraphNode):
    """Does nothing, and so only orders other nodes."""


class KernelNode(GraphNode):
    """Launches a kernel with the arguments and captures that it had when the node was made."""

    @property
    def kernel(self) -> Launchable:
        """The kernel. One of treadle's own, from an algorithm or an array, is a bare function."""
        return cast(Launchable, self._operation.subject[0])

    @property
    def config(self) -> LaunchConfig:
        """The shape of the launch."""
        grid, block, shared_bytes, cluster, is_cooperative, hints = self._geometry
        clusters = [blocks // size for blocks, size in zip(grid, cluster, strict=True)]
        named = None if cluster == (1, 1, 1) else cluster
        return LaunchConfig(clusters, named, block, shared_bytes, is_cooperative, **dict(hints))

    @property
    def grid(self) -> Dims:
        """The size of the grid, in blocks."""
        return self._geometry.grid

    @property
    def block(self) -> Dims:
        """The size of a block."""
        return self._geometry.block

    @property
    def shmem_size(self) -> int:
        """The dynamic shared memory of a block, in bytes."""
        return self._geometry.shared_bytes

    def update(
        self,
        *,
        config: LaunchConfig | None = None,
        kernel: Launchable | None = None,
        args: Sequence[Any] | None = None,
    ) -> None:
        """Change the parts that are given. A new kernel needs `args`, as a captured node does."""
        if args is None and (kernel is not None or (args := self._operation.subject[1]) is None):
            raise GraphError("the update needs `args`, since the kernel is new or was captured")
        config, kernel = _given(config, self.config), _given(kernel, self.kernel)
        self._replace(operations.launch(self._model, config, kernel, args))

    @property
    def _geometry(self) -> Geometry:
        return cast(Launch, self._operation.action).kernel.geometry


class MemsetNode(GraphNode):
    """Fills rows of words."""

    @property
    def dptr(self) -> int:
        """The address of the first row."""
        return self._fill.target

    @property
    def value(self) -> int:
        """The word, as an unsigned integer."""
        return self._fill.word

    @property
    def element_size(self) -> int:
        """The bytes in a word."""
        return self._fill.word_size

    @property
    def width(self) -> int:
        """The words in a row."""
        return self._fill.width

    @property
    def height(self) -> int:
        """The number of rows."""
        return self._fill.height

    @property
    def pitch(self) -> int:
        """The bytes from one row to the next."""
        return self._fill.pitch

    def update(
        self,
        *,
        dst: Operand | None = None,
        value: Any = None,
        width: int | None = None,
        height: int | None = None,
        pitch: int | None = None,
        dst_owner: object = None,
    ) -> None:
        """Change the parts that are given."""
        old = self._fill
        dst, dst_owner = _operand(dst, dst_owner, old.target, self._operation.owners)
        value = _given(value, old.word.to_bytes(old.word_size, "little"))
        width, height, pitch = map(_given, (width, height, pitch), old[3:])
        self._replace(operations.memset(self._model, dst, value, width, height, pitch, dst_owner))

    @property
    def _fill(self) -> Fill:
        return cast(Fill, self._operation.action)


class MemcpyNode(GraphNode):
    """Copies bytes."""

    @property
    def dst(self) -> int:
        """The address that is written."""
        return self._copy.target

    @property
    def src(self) -> int:
        """The address that is read."""
        return self._copy.source

    @property
    def size(self) -> int:
        """The number of bytes."""
        return self._copy.size

    def update(
        self,
        *,
        dst: Operand | None = None,
        src: Operand | None = None,
        size: int | None = None,
        dst_owner: object = None,
        src_owner: object = None,
    ) -> None:
        """Change the parts that are given."""
        old, owners = self._copy, cast(Any, self._operation.owners)
        dst, dst_owner = _operand(dst, dst_owner, old.target, owners[0])
        src, src_owner = _operand(src, src_owner, old.source, owners[1])
        size = _given(size, old.size)
        self._replace(operations.memcpy(self._model, dst, src, size, dst_owner, src_owner))

    @property
    def _copy(self) -> Copy:
        return cast(Copy, self._operation.action)


class AllocNode(GraphNode):
    """Starts the life of some memory."""

    @property
    def dptr(self) -> int:
        """The address, which is the same in every launch."""
        return int(self._operation.subject[0].address)

    @property
    def bytesize(self) -> int:
        """The number of bytes."""
        return int(self._operation.subject[1])

    @property
    def device_id(self) -> int:
        """The number of the device that it was allocated for."""
        return int(self._operation.subject[0].use.device)

    @property
    def memory_type(self) -> GraphMemoryType:
        """The kind of memory."""
        return GraphMemoryType(self._operation.subject[0].use.memory_type)

    @property
    def peer_access(self) -> tuple[int, ...]:
        """The numbers of the other devices that may use it."""
        return tuple(map(int, self._operation.subject[0].use.peers))


class FreeNode(GraphNode):
    """Ends the life of some memory."""

    @property
    def dptr(self) -> int:
        """The address."""
        return int(self._operation.subject.address)


class ChildGraphNode(GraphNode):
    """Runs another graph."""

    @property
    def child_graph(self) -> GraphDefinition:
        """The node's own copy of the graph."""
        if not (bodies := self._operation.bodies):
            raise GraphError("the node holds another library's work, which treadle cannot see into")
        return definition_of(bodies[0])

    def update(self, child: GraphDefinition) -> None:
        """Run a copy of another graph instead."""
        self._replace(operations.embed(self._model, model_of(child)))


class EventRecordNode(GraphNode):
    """Records an event."""

    @property
    def event(self) -> Event:
        """The event."""
        return cast(Event, self._operation.subject)

    def update(self, event: Event) -> None:
        """Record another event instead."""
        self._replace(operations.record(self._model, event))


class EventWaitNode(GraphNode):
    """Waits for an event."""

    @property
    def event(self) -> Event:
        """The event."""
        return cast(Event, self._operation.subject)

    def update(self, event: Event) -> None:
        """Wait for another event instead."""
        self._replace(operations.wait(self._model, event))


class HostCallbackNode(GraphNode):
    """Calls a function on the host. Its `callback` is that function, and adds no node."""

    @property
    def callback(self) -> Callable[..., object]:  # type: ignore[override]
        """The function."""
        return self._operation.subject or cast(Call, self._operation.action).function

    def update(self, fn: Callable[..., object], *, user_data: Any = None) -> None:
        """Call another function instead."""
        self._replace(operations.callback(fn, user_data))


class ConditionalNode(GraphNode):
    """Runs other graphs, as a condition on the device says."""

    @property
    def condition(self) -> GraphCondition:
        """What decides."""
        return cast(GraphCondition, cast(Branch, self._operation.action).condition)

    @property
    def cond_type(self) -> GraphConditionalType:
        """How it decides."""
        return GraphConditionalType(cast(Branch, self._operation.action).kind)

    @property
    def branches(self) -> tuple[GraphDefinition, ...]:
        """The graphs that it chooses from, to which nodes can be added."""
        return tuple(map(definition_of, self._operation.bodies))


class IfNode(ConditionalNode):
    """Runs a graph unless its condition is 0."""

    @property
    def then(self) -> GraphDefinition:
        """What runs unless the condition is 0."""
        return self.branches[0]


class IfElseNode(ConditionalNode):
    """Runs one of two graphs."""

    @property
    def then(self) -> GraphDefinition:
        """What runs unless the condition is 0."""
        return self.branches[0]

    @property
    def else_(self) -> GraphDefinition:
        """What runs if the condition is 0."""
        return self.branches[1]


class WhileNode(ConditionalNode):
    """Runs a graph again and again, and tests its condition before each pass."""

    @property
    def body(self) -> GraphDefinition:
        """What runs in each pass."""
        return self.branches[0]


class SwitchNode(ConditionalNode):
    """Runs the branch that its condition numbers, if there is one."""


_CLASSES: dict[str, type[GraphNode]] = {
    "empty": EmptyNode,
    "kernel": KernelNode,
    "memset": MemsetNode,
    "memcpy": MemcpyNode,
    "mem_alloc": AllocNode,
    "mem_free": FreeNode,
    "graph": ChildGraphNode,
    "event_record": EventRecordNode,
    "wait_event": EventWaitNode,
    "host": HostCallbackNode,
    "if": IfNode,
    "while": WhileNode,
    "switch": SwitchNode,
}


def class_of(operation: Operation) -> type[GraphNode]:
    kind = getattr(operation.action, "kind", operation.type)
    return IfElseNode if kind == "if" and len(operation.bodies) == 2 else _CLASSES[kind]


def _given(new: T | None, old: T) -> T:
    return old if new is None else new


def _operand(new: Any, owner: object, address: int, old_owner: object) -> tuple[Any, object]:
    if new is None and owner is not None:
        raise ValueError("an owner goes only with the address that it keeps valid")
    return (address, old_owner) if new is None else (new, owner)
