"""Builds the driver's graph of a plan. The device's context must be current.

A Python kernel sets a condition by storing to its word. A relay kernel then hands that to the
driver before each test, and ends a loop if a kernel has failed, since that one set nothing.
Object code sets the driver's handle itself, so there the relay hands over only the default.
"""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from treadle.backends.cuda import lifetime
from treadle.backends.cuda.callbacks import Recurring
from treadle.backends.cuda.driver import check, cu
from treadle.backends.cuda.executable import CudaExecutable
from treadle.backends.cuda.function import CudaFunction, direct
from treadle.backends.geometry import Geometry
from treadle.backends.graphs import (
    Action,
    Branch,
    Call,
    Condition,
    Copy,
    Fill,
    Foreign,
    Launch,
    Plan,
    Record,
    Step,
    Wait,
    actions,
)
from treadle.backends.memory import Finalizer
from treadle.errors import GraphError, UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.cuda.graphs import CudaReplay

RELAY = """
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);
extern "C" __global__ void treadle_condition(
    unsigned long long handle, const unsigned* word, const unsigned long long* failed_launch) {
  if (failed_launch && *failed_launch) cudaGraphSetConditional(handle, 0);
  else if (word) cudaGraphSetConditional(handle, *word);
}
"""
_ONE_THREAD = Geometry((1, 1, 1), (1, 1, 1), 0)
_LAUNCH_NUMBER = 1
"""That of every kernel. Each run starts by clearing the mailbox's record of which has failed."""
_WORD = struct.Struct("Q")
_ATTRIBUTE = struct.Struct("3i52x")


class _Conditional(NamedTuple):
    node: Any
    handle: int
    bodies: list[tuple[Any, dict[int, _Conditional]]]
    """The driver's graph of each, and the conditionals in it."""


class Assembly:
    def __init__(self, replay: CudaReplay, plan: Plan) -> None:
        self._device, self._graphs = replay.device, replay.graphs
        self._context = replay.device.context.handle
        self.graph = check(cu.cuGraphCreate(0))
        self._closer = lifetime.closing(self._device, cu.cuGraphDestroy, self.graph)
        self._hold(plan)
        launches = [action for action in actions(plan) if isinstance(action, Launch)]
        ours = [f for launch in launches if isinstance(f := launch.kernel.function, CudaExecutable)]
        self.printers = {function.reader for function in ours if function.prints}
        self.reports = any(function.has_mailbox for function in ours)
        self.callbacks: list[Recurring] = []
        self._mailbox = replay.sender.address if self.reports else 0
        self._handles: dict[Condition, list[int]] = {}
        self._set_by_handle = {each._address: each for each in _set_by_handle(launches)}
        # Every handle is made first, since a kernel may set one that lies deeper than itself.
        conditionals = self._make_conditionals(self.graph, plan)
        start = [self._fill(self.graph, [], Fill(self._mailbox, 0, 4, 2))] if self.reports else []
        self._nodes = self._add_plan(self.graph, plan, conditionals, start)

    def change_kernels(self, executable: int, plan: Plan) -> bool:
        """Update an executable graph in place, if only arguments and sizes of launches differ."""
        if len(plan) != len(self._plan):
            return False
        pairs = enumerate(zip(self._plan, plan, strict=True))
        changed = [n for n, (old, new) in pairs if not _is_same(old, new)]
        if not all(_is_relaunch(self._plan[n], plan[n]) for n in changed):
            return False
        for n in changed:
            parameters, _memory = self._parameters_of(cast(Launch, plan[n].action))
            if cu.cuGraphExecKernelNodeSetParams(executable, self._nodes[n], parameters)[0]:
                return False
        self._hold(plan)
        return True

    def _hold(self, plan: Plan) -> None:
        self._plan = plan
        self._keeper = Finalizer(partial(lifetime.release_later, [plan].clear))

    def _make_conditionals(self, graph: Any, plan: Plan) -> dict[int, _Conditional]:
        return {
            n: self._make_conditional(graph, step.action)
            for n, step in enumerate(plan)
            if isinstance(step.action, Branch)
        }

    def _make_conditional(self, graph: Any, branch: Branch) -> _Conditional:
        _check_supported(branch, self._device.memory.is_known)
        handle = check(cu.cuGraphConditionalHandleCreate(graph, self._context, 0, 0))
        self._handles.setdefault(branch.condition, []).append(int(handle))
        parameters = cu.CUgraphNodeParams()
        parameters.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        fields, kind = parameters.conditional, f"CU_GRAPH_COND_TYPE_{branch.kind.upper()}"
        fields.handle, fields.ctx, fields.size = handle, self._context, len(branch.bodies)
        fields.type = getattr(cu.CUgraphConditionalNodeType, kind)
        node = check(_add_node(graph, None, None, 0, parameters))
        graphs = [cu.CUgraph(int(body)) for body in parameters.conditional.phGraph_out]
        inner = map(self._make_conditionals, graphs, branch.bodies)
        return _Conditional(node, int(handle), list(zip(graphs, inner, strict=True)))

    def _add_plan(
        self, graph: Any, plan: Plan, conditionals: dict[int, _Conditional], start: list[Any]
    ) -> list[Any]:
        """Add the steps after some nodes, and give the node of each."""
        nodes: list[Any] = []
        last_cooperative: list[int] = []  # They share the mailbox's grid barrier, so take turns.
        for n, step in enumerate(plan):
            positions = dict.fromkeys(step.after)
            if any(map(_is_cooperative, actions((step,)))):
                positions.update(dict.fromkeys(last_cooperative))
                last_cooperative = [n]
            after = [nodes[position] for position in positions] or start
            if isinstance(step.action, Branch):
                nodes.append(self._connect(graph, after, step.action, conditionals[n]))
            else:
                nodes.append(self._add(graph, after, step.action))
        return nodes

    def _connect(self, graph: Any, after: list[Any], branch: Branch, made: _Conditional) -> Any:
        word = 0 if branch.condition._address in self._set_by_handle else branch.condition._address
        failure = self._mailbox if branch.kind == "while" else 0
        words = [_WORD.pack(number) for number in (made.handle, word, failure)]

        def relay(graph: Any, after: list[Any]) -> list[Any]:
            return [self._relay(graph, after, words)] if word or failure else after

        if after := relay(graph, after):
            check(_add_edges(graph, after, [made.node] * len(after), None, len(after)))
        for plan, (body, conditionals) in zip(branch.bodies, made.bodies, strict=True):
            nodes = self._add_plan(body, plan, conditionals, [])
            if branch.kind == "while":
                inner = {position for step in plan for position in step.after}
                relay(body, [node for n, node in enumerate(nodes) if n not in inner])
        return made.node

    def _relay(self, graph: Any, after: list[Any], words: list[bytes]) -> Any:
        parameters, _memory = _parameters(self._graphs.relay, _ONE_THREAD, words)
        return check(cu.cuGraphAddKernelNode(graph, after, len(after), parameters))

    def _add(self, graph: Any, after: list[Any], action: Action) -> Any:
        place = graph, after, len(after)
        match action:
            case Launch():
                return self._launch(place, action)
            case Copy():
                return check(cu.cuGraphAddMemcpyNode(*place, self._copy(action), self._context))
            case Fill(word) if condition := self._set_by_handle.get(word):
                words = [self._handle(condition), _WORD.pack(word), _WORD.pack(0)]
                return self._relay(graph, [self._fill(graph, after, action)], words)
            case Fill():
                return self._fill(graph, after, action)
            case Call():
                return check(cu.cuGraphAddHostNode(*place, self._call(action)))
            case Record(marker):
                return check(cu.cuGraphAddEventRecordNode(*place, marker.handle))
            case Wait(marker):
                return check(cu.cuGraphAddEventWaitNode(*place, marker.handle))
            case Foreign((child, _)):
                _check_embeddable(child)
                return check(cu.cuGraphAddChildGraphNode(*place, child))
        return check(cu.cuGraphAddEmptyNode(*place))

    def _launch(self, place: tuple[Any, ...], launch: Launch) -> Any:
        parameters, _memory = self._parameters_of(launch)
        node = check(cu.cuGraphAddKernelNode(*place, parameters))
        for name, words in launch.kernel.config.named_attributes.items():
            if name != "programmatic_stream_serialization":  # That is for streams alone.
                code = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name.upper()}")
                value = _ATTRIBUTE.pack(*(*words, 0, 0)[:3])
                set_attribute = direct("cuGraphKernelNodeSetAttribute")
                check((set_attribute(ctypes.c_void_p(int(node)), int(code), value),))
        return node

    def _parameters_of(self, launch: Launch) -> tuple[Any, object]:
        function: Any = launch.kernel.function
        if isinstance(function, CudaExecutable):
            values = function.words_of(launch.arguments, self._mailbox, _LAUNCH_NUMBER)
        else:
            values = [self._handle(x) if isinstance(x, Condition) else x for x in launch.arguments]
        return _parameters(function, launch.kernel.geometry, values)

    def _handle(self, condition: Condition) -> bytes:
        if len(handles := self._handles.get(condition, [])) != 1:
            raise GraphError(
                "a condition that is given to a kernel from object code must decide exactly one "
                f"node, and this one decides {len(handles)}"
            )
        return _WORD.pack(handles[0])

    def _copy(self, copy: Copy) -> Any:
        block = cu.CUDA_MEMCPY3D()
        for side, address in (("dst", copy.target), ("src", copy.source)):
            is_known = self._device.memory.is_known(address)
            kind, field = ("UNIFIED", "Device") if is_known else ("HOST", "Host")
            setattr(block, f"{side}MemoryType", getattr(cu.CUmemorytype, f"CU_MEMORYTYPE_{kind}"))
            setattr(block, side + field, address)
        block.WidthInBytes, block.Height, block.Depth = copy.size, 1, 1
        return block

    def _fill(self, graph: Any, after: list[Any], fill: Fill) -> Any:
        fields = cu.CUDA_MEMSET_NODE_PARAMS()
        fields.dst, fields.value, fields.elementSize = fill.target, fill.word, fill.word_size
        fields.width, fields.height, fields.pitch = fill.width, fill.height, fill.pitch
        return check(cu.cuGraphAddMemsetNode(graph, after, len(after), fields, self._context))

    def _call(self, call: Call) -> Any:
        if call.data is None:
            self.callbacks.append(callback := Recurring(call.function))
            call = Call(callback.host_function, callback.data)
        fields = cu.CUDA_HOST_NODE_PARAMS()
        fields.fn, fields.userData = call.function_address, call.data_address
        return fields


# CUDA 13 dropped the suffixes.
_add_node = getattr(cu, "cuGraphAddNode_v2", cu.cuGraphAddNode)
_add_edges = getattr(cu, "cuGraphAddDependencies_v2", cu.cuGraphAddDependencies)


def _parameters(
    function: CudaFunction, geometry: Geometry, values: Sequence[bytes]
) -> tuple[Any, object]:
    """The driver's description of a launch, and the memory that it points to."""
    packed = ctypes.create_string_buffer(b"".join(values))  # A parameter may span several words.
    starts = itertools.accumulate(map(len, values), initial=ctypes.addressof(packed))
    table = (ctypes.c_void_p * (len(values) + 1))(*starts)
    fields = cu.CUDA_KERNEL_NODE_PARAMS()
    fields.func, fields.kernelParams = function.handle, ctypes.addressof(table)
    fields.gridDimX, fields.gridDimY, fields.gridDimZ = geometry.grid
    fields.blockDimX, fields.blockDimY, fields.blockDimZ = geometry.block
    fields.sharedMemBytes = geometry.shared_bytes
    return fields, (table, packed)


def _set_by_handle(launches: list[Launch]) -> set[Condition]:
    """The conditions that object code sets, of which only the driver knows the value."""
    ours, theirs = set[Condition](), set[Condition]()
    for kernel, _, conditions in launches:
        (ours if isinstance(kernel.function, CudaExecutable) else theirs).update(conditions)
    if ours & theirs:
        raise UnsupportedError("one condition cannot be set both by Python and by object code")
    return theirs


def _check_embeddable(graph: Any) -> None:
    nodes, _ = check(cu.cuGraphGetNodes(graph, check(cu.cuGraphGetNodes(graph))[1]))
    kinds = {check(cu.cuGraphNodeGetType(node)).name for node in nodes}
    if any(kind.endswith(("MEM_ALLOC", "MEM_FREE", "CONDITIONAL")) for kind in kinds):
        raise UnsupportedError(
            "another library allocated, freed or branched in the captured stream, and CUDA cannot "
            "embed such work: let it allocate before the capture"
        )


def _check_supported(branch: Branch, is_known: Callable[[int], bool]) -> None:
    for action, *_ in itertools.chain(*branch.bodies):
        if isinstance(action, Call):
            raise UnsupportedError("CUDA cannot run a callback in the body of a conditional node")
        if isinstance(action, Copy) and not (is_known(action.target) and is_known(action.source)):
            raise UnsupportedError("in a conditional node, CUDA copies host memory only if pinned")
    needed = 12080 if branch.kind == "switch" or len(branch.bodies) > 1 else 12040
    if check(cu.cuDriverGetVersion()) < needed:
        version = f"12.{needed % 1000 // 10}"
        raise UnsupportedError(f"this conditional node needs a driver for CUDA {version} or later")


def _is_cooperative(action: Action) -> bool:
    return isinstance(action, Launch) and "cooperative" in action.kernel.config.named_attributes


def _is_same(old: Step, new: Step) -> bool:
    """Launches are compared by identity, since 0.0 and -0.0 are equal arguments."""
    a, b = old.action, new.action
    if old.after != new.after or type(a) is not type(b):
        return False
    if isinstance(a, Branch) and isinstance(b, Branch):
        shapes = [(x.kind, x.condition, *map(len, x.bodies)) for x in (a, b)]
        pairs = zip(a.bodies, b.bodies, strict=False)
        return shapes[0] == shapes[1] and all(all(map(_is_same, *pair)) for pair in pairs)
    return a is b or (isinstance(a, Copy | Fill) and a == b)


def _is_relaunch(old: Step, new: Step) -> bool:
    a, b = old.action, new.action
    return (
        isinstance(a, Launch)
        and isinstance(b, Launch)
        and (old.after, a.conditions) == (new.after, b.conditions)
        and a.kernel.function is b.kernel.function
        and a.kernel.config.named_attributes == b.kernel.config.named_attributes
    )
