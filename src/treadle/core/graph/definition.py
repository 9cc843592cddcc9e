"""A graph as nodes and edges that can be read and edited."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from treadle.core.device import Device
from treadle.core.graph import dot
from treadle.core.graph.conditions import GraphCondition
from treadle.core.graph.dot import GraphDebugPrintOptions
from treadle.core.graph.model import Family, Model
from treadle.core.graph.node import Anchor, GraphNode, node_of

if TYPE_CHECKING:
    from treadle.core.graph.executable import Graph, GraphCompleteOptions
    from treadle.core.graph.nodes import EmptyNode


class GraphDefinition(Anchor):
    """A graph for the current device. The methods that add a node give it no predecessors."""

    def __init__(self) -> None:
        self._model = Model(Family(Device()))
        self._model.views[None] = self

    @property
    def device(self) -> Device:
        """The device that the graph runs on."""
        return self._model.family.device

    def empty(self) -> EmptyNode:
        """Add a node that does nothing."""
        return self.join()

    def create_condition(self, default_value: int | None = None) -> GraphCondition:
        """A condition for this graph and the branches in it. None starts it at 0."""
        return GraphCondition._create(self._model.family, default_value)

    def nodes(self) -> set[GraphNode]:
        """The nodes, without those in branches and embedded graphs."""
        return {node_of(self._model, number) for number in self._model.operations}

    def edges(self) -> set[tuple[GraphNode, GraphNode]]:
        """Each pair of a node and one that directly follows it."""
        return {(node, later) for node in self.nodes() for later in node.succ}

    def instantiate(self, options: GraphCompleteOptions | Mapping[str, Any] | None = None) -> Graph:
        """A graph that can be launched. Later changes to the definition do not reach it."""
        from treadle.core.graph.executable import Graph

        return Graph._create(self._model, options)

    def debug_dot_print(
        self,
        path: str | bytes | PathLike[str],
        options: GraphDebugPrintOptions | Mapping[str, Any] | None = None,
    ) -> None:
        """Write the graph to a file, in the DOT language that Graphviz draws."""
        dot.write(self._model, path, options)

    def __repr__(self) -> str:
        count = len(self._model.operations)
        return f"<GraphDefinition of {count} node{'s' * (count != 1)} on {self.device._label}>"


def definition_of(model: Model) -> GraphDefinition:
    """The one object that stands for a model."""
    definition: GraphDefinition | None = model.views.get(None)
    if definition is None:
        definition = model.views[None] = object.__new__(GraphDefinition)
        definition._model = model
    return definition
