"""Graphs on a GPU: a plan becomes one of the driver's own, and other libraries' work a child."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from treadle.backends import watching
from treadle.backends.cuda import callbacks, compiler, lifetime
from treadle.backends.cuda.assembly import RELAY, Assembly
from treadle.backends.cuda.driver import check, cu
from treadle.backends.cuda.function import CudaFunction, Module
from treadle.backends.cuda.mailbox import Sender
from treadle.backends.cuda.queue import CudaQueue
from treadle.backends.graphs import Graphs, Plan, Recorder, Replay
from treadle.backends.memory import Finalizer
from treadle.compiler.interruptions import cached_property

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice


class CudaGraphs(Graphs):
    device: CudaDevice

    @cached_property
    def relay(self) -> CudaFunction:
        options = f"-arch={self.device.arch}", "-lineinfo"
        image = compiler.build_text(RELAY, "relay", options, "cubin")
        return CudaFunction(Module(self.device, image), "treadle_condition")

    def instantiate(self, plan: Plan, uses_priorities: bool) -> Replay:
        return CudaReplay(self, plan, uses_priorities)

    def create_recorder(self) -> Recorder:
        return CudaRecorder(self.device)


class CudaReplay(Replay):
    def __init__(self, graphs: CudaGraphs, plan: Plan, uses_priorities: bool) -> None:
        self.graphs = graphs
        self.device = graphs.device
        priorities = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY
        self._flags = int(priorities) if uses_priorities else 0
        self._instantiate(plan)

    @cached_property
    def sender(self) -> Sender:
        """All its kernels report to one mailbox, which is ready behind the default queue."""
        return Sender(self.device.default_queue)

    def launch(self, queue: Any) -> None:
        watching.timed(queue, watching.GRAPH, self._launch)(queue)

    def _launch(self, queue: Any) -> None:
        assembly = self._assembly
        if assembly.reports:
            self.sender.mailbox.serve(queue)
        if assembly.printers:
            self.sender.mailbox.launch_printing(
                queue, assembly.printers, partial(self._start, queue)
            )
        else:
            self._start(queue)

    def upload(self, queue: Any) -> None:
        queue.enqueue(cu.cuGraphUpload, self.handle)

    def update(self, plan: Plan) -> None:
        with self.device.context:
            if not self._assembly.change_kernels(self.handle, plan):
                self._instantiate(plan)

    def _start(self, queue: Any) -> None:
        if self._assembly.callbacks:
            callbacks.collect()
        for callback in self._assembly.callbacks:
            callback.expect()
        queue.enqueue(cu.cuGraphLaunch, self.handle)

    def _instantiate(self, plan: Plan) -> None:
        with self.device.context:
            assembly = Assembly(self, plan)
            handle = int(check(cu.cuGraphInstantiate(assembly.graph, self._flags)))
        self.handle, self._assembly = handle, assembly
        self._closer = lifetime.closing(self.device, cu.cuGraphExecDestroy, handle)


class _RecordedQueue(CudaQueue):
    """What an exchange of arrays finds by a recorder's handle. An event would spoil the capture."""

    may_have_work = False

    def mark(self, marker: Any) -> None:
        """Nothing has run yet, and the graph orders its own work."""

    def wait_for(self, marker: Any) -> None:
        marker.wait("auto")


class CudaRecorder(Recorder):
    """A stream that the driver captures."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        with device.context:
            self.handle = int(check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._queue = device._queues[self.handle] = _RecordedQueue(device, self.handle, False, 0)
        self._closer = Finalizer(partial(lifetime.attempt, partial(_destroy, device, self.handle)))

    def start(self) -> None:
        # A stricter mode would forbid our own allocations and clean-ups meanwhile.
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self._device.context:
            check(cu.cuStreamBeginCapture(self.handle, relaxed))

    def stop(self) -> tuple[Any, Finalizer] | None:
        with self._device.context:
            graph = check(cu.cuStreamEndCapture(self.handle))
            closer = lifetime.closing(self._device, cu.cuGraphDestroy, graph)
            _, count = check(cu.cuGraphGetNodes(graph))
        return (graph, closer) if count else None


def _destroy(device: CudaDevice, stream: int) -> None:
    with device.context:
        if any(cu.cuStreamIsCapturing(stream)) and (graph := cu.cuStreamEndCapture(stream)[1]):
            cu.cuGraphDestroy(graph)
        check(cu.cuStreamDestroy(stream))
