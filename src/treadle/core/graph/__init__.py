"""Graphs: work that is recorded once and replayed, with loops and branches on the device."""

from treadle.core.graph.builder import GraphBuilder
from treadle.core.graph.conditions import GraphCondition
from treadle.core.graph.definition import GraphDefinition
from treadle.core.graph.dot import GraphDebugPrintOptions
from treadle.core.graph.executable import (
    ExecutableChildGraphNode,
    ExecutableEventRecordNode,
    ExecutableEventWaitNode,
    ExecutableGraphNode,
    ExecutableHostCallbackNode,
    ExecutableKernelNode,
    ExecutableMemcpyNode,
    ExecutableMemsetNode,
    Graph,
    GraphCompleteOptions,
)
from treadle.core.graph.node import GraphNode
from treadle.core.graph.nodes import (
    AllocNode,
    ChildGraphNode,
    ConditionalNode,
    EmptyNode,
    EventRecordNode,
    EventWaitNode,
    FreeNode,
    HostCallbackNode,
    IfElseNode,
    IfNode,
    KernelNode,
    MemcpyNode,
    MemsetNode,
    SwitchNode,
    WhileNode,
)

__all__ = [
    "AllocNode", "ChildGraphNode", "ConditionalNode", "EmptyNode", "EventRecordNode",
    "EventWaitNode", "ExecutableChildGraphNode", "ExecutableEventRecordNode",
    "ExecutableEventWaitNode", "ExecutableGraphNode", "ExecutableHostCallbackNode",
    "ExecutableKernelNode", "ExecutableMemcpyNode", "ExecutableMemsetNode", "FreeNode", "Graph",
    "GraphBuilder", "GraphCompleteOptions", "GraphCondition", "GraphDebugPrintOptions",
    "GraphDefinition", "GraphNode", "HostCallbackNode", "IfElseNode", "IfNode", "KernelNode",
    "MemcpyNode", "MemsetNode", "SwitchNode", "WhileNode",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
