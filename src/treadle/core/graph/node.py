"""What all nodes have: their edges, and the methods that add a node after them."""

# mypy: disable-error-code="no-any-return"

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, MutableSet
from typing import TYPE_CHECKING, Any, SupportsInt, TypeVar

from treadle.core.device import Device
from treadle.core.event import Event
from treadle.core.graph import memory, operations
from treadle.core.graph.conditions import GraphCondition
from treadle.core.graph.model import Model, Operation
from treadle.core.graph.operations import Operand
from treadle.core.launching import Launchable, LaunchConfig
from treadle.core.typing import GraphConditionalType, GraphMemoryType, GraphNodeType
from treadle.errors import GraphError

if TYPE_CHECKING:
    from treadle.core.graph import nodes
    from treadle.core.graph.definition import GraphDefinition

T = TypeVar("T")


class Anchor:
    """A place that nodes can be added after: a node, or the start of a graph."""

    _model: Model

    @property
    def _after(self) -> tuple[int, ...]:
        return ()

    def launch(self, config: LaunchConfig, kernel: Launchable, *args: Any) -> nodes.KernelNode:
        """Add a launch of a `@treadle.jit` kernel, or of a `Kernel` from object code."""
        return self._add(operations.launch(self._model, config, kernel, args))

    def memset(
        self,
        dst: Operand,
        value: Any,
        width: int,
        height: int = 1,
        pitch: int = 0,
        *,
        dst_owner: object = None,
    ) -> nodes.MemsetNode:
        """Add a fill of `height` rows, `pitch` bytes apart, of `width` words.

        A word is a byte from 0 to 255, or an object of 1, 2 or 4 bytes. `dst` is as for `memcpy`.
        """
        operation = operations.memset(self._model, dst, value, width, height, pitch, dst_owner)
        return self._add(operation)

    def memcpy(
        self,
        dst: Operand,
        src: Operand,
        size: int,
        *,
        dst_owner: object = None,
        src_owner: object = None,
    ) -> nodes.MemcpyNode:
        """Add a copy of `size` bytes.

        Each side is a buffer, a device's or a pinned array whose items are adjacent, or a bare
        address, which its owner keeps valid.
        """
        return self._add(operations.memcpy(self._model, dst, src, size, dst_owner, src_owner))

    def allocate(
        self,
        size: int,
        *,
        device: Device | int | None = None,
        memory_type: GraphMemoryType | str = GraphMemoryType.DEVICE,
        peer_access: Iterable[Device | int] | None = None,
    ) -> nodes.AllocNode:
        """Add an allocation, whose `dptr` the nodes after it may use."""
        model, after = self._model, self._after
        return self._add(memory.allocation(model, after, size, device, memory_type, peer_access))

    def deallocate(self, dptr: SupportsInt) -> nodes.FreeNode:
        """Add the end of an allocation, after which the graph may use its bytes again."""
        return node_of(self._model, memory.add_free(self._model, self._after, dptr))

    def record(self, event: Event) -> nodes.EventRecordNode:
        """Add a node that records an event in each launch."""
        return self._add(operations.record(self._model, event))

    def wait(self, event: Event) -> nodes.EventWaitNode:
        """Add a node that waits for an event, where that was last recorded."""
        return self._add(operations.wait(self._model, event))

    def callback(
        self, fn: Callable[..., object], *, user_data: Any = None
    ) -> nodes.HostCallbackNode:
        """Add a call of a function on the host, under the rules of `host_launch`."""
        return self._add(operations.callback(fn, user_data))

    def embed(self, child: GraphDefinition) -> nodes.ChildGraphNode:
        """Add a copy of another graph, as it is now."""
        return self._add(operations.embed(self._model, model_of(child)))

    def join(self, *nodes: GraphNode) -> nodes.EmptyNode:
        """Add a node that does nothing, after some other nodes too."""
        after = *self._after, *(number_in(self._model, node) for node in nodes)
        return node_of(self._model, self._model.add(Operation(GraphNodeType.EMPTY), after))

    def if_then(self, condition: GraphCondition) -> nodes.IfNode:
        """Add a node whose `then` runs unless the condition is 0."""
        return self._add(operations.conditional(self._model, GraphConditionalType.IF, condition, 1))

    def if_else(self, condition: GraphCondition) -> nodes.IfElseNode:
        """Add a node whose `else_` runs if the condition is 0, and otherwise its `then`."""
        return self._add(operations.conditional(self._model, GraphConditionalType.IF, condition, 2))

    def while_loop(self, condition: GraphCondition) -> nodes.WhileNode:
        """Add a node whose `body` runs for as long as the condition is not 0."""
        kind = GraphConditionalType.WHILE
        return self._add(operations.conditional(self._model, kind, condition, 1))

    def switch(self, condition: GraphCondition, count: int) -> nodes.SwitchNode:
        """Add a node with `count` branches. The one that the condition numbers runs, or none."""
        kind = GraphConditionalType.SWITCH
        return self._add(operations.conditional(self._model, kind, condition, count))

    def _add(self, operation: Operation) -> Any:
        return node_of(self._model, self._model.add(operation, self._after))


class GraphNode(Anchor):
    """A node of a `GraphDefinition`. The methods that add a node make it a successor."""

    _number: int

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError(f"{type(self).__name__} is not made directly: use a GraphDefinition")

    @property
    def graph(self) -> GraphDefinition:
        """The graph that the node is in."""
        from treadle.core.graph.definition import definition_of

        return definition_of(self._model)

    @property
    def type(self) -> GraphNodeType:
        """What the node does."""
        return self._operation.type

    @property
    def is_valid(self) -> bool:
        """False once the node has been destroyed."""
        return self._number in self._model.operations

    @property
    def pred(self) -> Neighbours:
        """The nodes that this one directly follows. Changing the set changes the edges."""
        return Neighbours(self, is_forward=False)

    @pred.setter
    def pred(self, nodes: Iterable[GraphNode]) -> None:
        self.pred._become(nodes)

    @property
    def succ(self) -> Neighbours:
        """The nodes that directly follow this one. Changing the set changes the edges."""
        return Neighbours(self, is_forward=True)

    @succ.setter
    def succ(self, nodes: Iterable[GraphNode]) -> None:
        self.succ._become(nodes)

    def destroy(self) -> None:
        """Take the node and its edges out of its graph, if it is still there."""
        if self.is_valid:
            self._model.remove(self._number)

    def __repr__(self) -> str:
        from treadle.core.graph.dot import summary

        facts = summary(self._operation) if self.is_valid else "destroyed"
        return f"<{type(self).__name__}: {facts}>"

    @property
    def _after(self) -> tuple[int, ...]:
        return (number_in(self._model, self),)

    @property
    def _operation(self) -> Operation:
        return self._model.operations[number_in(self._model, self)]

    def _replace(self, operation: Operation) -> None:
        self._model.operations[number_in(self._model, self)] = operation


class Neighbours(MutableSet[GraphNode]):
    """The nodes at the other ends of a node's edges, in one direction."""

    def __init__(self, node: GraphNode, is_forward: bool) -> None:
        self._node = node
        self._is_forward = is_forward

    def add(self, value: GraphNode) -> None:
        """Add an edge."""
        self.update([value])

    def update(self, *others: Iterable[GraphNode]) -> None:
        """Add several edges, or none if one is refused."""
        self._change(self._numbers_of(itertools.chain(*others)), set())

    def discard(self, value: GraphNode) -> None:
        """Remove an edge, if it is there."""
        if value in self:
            self._change(set(), {value._number})

    def clear(self) -> None:
        """Remove every edge."""
        self._change(set(), set(self._numbers))

    def __contains__(self, node: object) -> bool:
        return isinstance(node, GraphNode) and node._number in self._numbers

    def __iter__(self) -> Iterator[GraphNode]:
        return iter([node_of(self._node._model, number) for number in sorted(self._numbers)])

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        return "{" + ", ".join(map(repr, self)) + "}"

    @classmethod
    def _from_iterable(cls, items: Iterable[T]) -> set[T]:
        return set(items)

    @property
    def _numbers(self) -> set[int]:
        model = self._node._model
        return (model.succ if self._is_forward else model.pred).get(self._node._number, set())

    def _become(self, nodes: Iterable[GraphNode]) -> None:
        numbers = self._numbers_of(nodes)
        self._change(numbers - self._numbers, self._numbers - numbers)

    def _numbers_of(self, nodes: Iterable[GraphNode]) -> set[int]:
        return {number_in(self._node._model, node) for node in nodes}

    def _change(self, added: set[int], removed: set[int]) -> None:
        model = self._node._model
        model.rewire(number_in(model, self._node), added, removed, self._is_forward)


def node_of(model: Model, number: int) -> Any:
    """The one object that stands for a node."""
    from treadle.core.graph.nodes import class_of

    if (node := model.views.get(number)) is None:
        node = model.views[number] = object.__new__(class_of(model.operations[number]))
        node._model, node._number = model, number
    return node


def number_in(model: Model, node: GraphNode) -> int:
    if not isinstance(node, GraphNode):
        raise TypeError(f"expected a GraphNode, not {type(node).__name__}")
    if node._model is not model:
        raise GraphError(f"{node!r} belongs to another graph")
    if not node.is_valid:
        raise GraphError("the node has been destroyed")
    return node._number


def model_of(source: object) -> Model:
    """The model of a `GraphDefinition`, or of a `GraphBuilder` that has ended building."""
    from treadle.core.graph.definition import GraphDefinition

    definition = getattr(source, "graph_definition", source)
    if not isinstance(definition, GraphDefinition):
        raise TypeError(
            f"expected a GraphDefinition or a GraphBuilder, not {type(source).__name__}"
        )
    return definition._model
