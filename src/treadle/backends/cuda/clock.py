"""Times work between two CUDA events, which are used again and again."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from treadle.backends.clocks import Clock
from treadle.backends.cuda import lifetime
from treadle.backends.cuda.driver import cu
from treadle.backends.memory import Finalizer

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice

_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY
_NEAR_MILLISECONDS = 100
"""Times come as float32, which up to here is exact to 8 ns."""


class CudaClock(Clock):
    """The driver tells only the time between events, so a recent one is the *anchor* of the rest.

    Making the context current costs more than a call, so that is done only when a call fails.
    """

    def __init__(self, device: CudaDevice) -> None:
        self._context = device.context
        self._events: list[Any] = []
        self._spare: list[Any] = []
        self._anchor: Any = None
        self._anchor_time = 0
        destroy = partial(_destroy, device, self._events)
        self._closer = Finalizer(partial(lifetime.release_later, destroy))

    def start(self, queue: Any) -> Any:
        if queue.is_lent or queue.may_vanish:  # Our events must stay out of another's graph.
            with self._context:
                if any(cu.cuStreamIsCapturing(queue.handle)):
                    return None
        return self._record(queue.handle)

    def stop(self, queue: Any, start: Any) -> Any:
        end = self._record(queue.handle)
        return None if end is None else (start, end)

    def read(self, lap: Any) -> tuple[int, int] | tuple[()] | None:
        start, end = lap
        status, length = self._between(start, end)
        if status == _NOT_READY:
            return None
        failed, since = self._between(start if self._anchor is None else self._anchor, start)
        if status or failed:
            return ()
        time = self._anchor_time + round(since * 1e6)
        if self._anchor is None or since > _NEAR_MILLISECONDS:
            start, self._anchor, self._anchor_time = self._anchor, start, time
        self._spare += (end,) if start is None else (start, end)
        return time, time + round(length * 1e6)

    def _record(self, stream: int) -> Any:
        try:
            event = self._spare.pop()
        except IndexError:
            with self._context:
                status, event = cu.cuEventCreate(0)
            if status:
                return None
            self._events.append(event)
        if cu.cuEventRecord(event, stream)[0]:
            with self._context:
                if cu.cuEventRecord(event, stream)[0]:
                    return None
        return event

    def _between(self, start: Any, end: Any) -> Any:
        outcome = cu.cuEventElapsedTime(start, end)
        if outcome[0] and outcome[0] != _NOT_READY:
            with self._context:
                return cu.cuEventElapsedTime(start, end)
        return outcome


def _destroy(device: CudaDevice, events: list[Any]) -> None:
    with device.context:
        for event in events:
            cu.cuEventDestroy(event)
