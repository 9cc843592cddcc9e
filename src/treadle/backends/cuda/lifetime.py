"""Lets go of things only once the GPUs are done with them, without making the host wait.

A launch records nothing about what it uses. Instead, whatever is dropped is taken to be in use by
all the work queued until then. All this runs in finalizers: it takes no lock and raises nothing.
"""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.backends import host_functions
from treadle.backends.cuda.driver import check, cu
from treadle.compiler.cache import at_fork
from treadle.errors import CUDAError, CUDAWarning

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice
    from treadle.backends.cuda.queue import CudaQueue

_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY
_UNTIMED = int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
_NON_BLOCKING = int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)


class _Release(NamedTuple):
    events: list[tuple[CudaDevice, Any]]
    action: Callable[[], object]


_is_forked = False
_devices: list[CudaDevice] = []
_joining_streams: dict[CudaDevice, Any] = {}
# Each release waits for all that the one before it does, so they fall due in order.
_waiting: deque[_Release] = deque()
_postponed: deque[Callable[[], object]] = deque()


def watch(device: CudaDevice) -> None:
    """Count a device's queues among those that releases wait for."""
    _devices.append(device)


def release_later(action: Callable[[], object]) -> None:
    """Run `action` once the work queued so far on every GPU is done: at once if there is none."""
    attempt(partial(_release, action))


def free(device: CudaDevice, address: int) -> None:
    """Free a pool's memory in stream order, behind the work queued so far on its device."""
    attempt(partial(_free, device, address))


def collect() -> None:
    """Run the releases that have fallen due."""
    if (_waiting or _postponed) and not _is_forked:
        attempt(_collect)


def wait_for_all() -> None:
    """Wait for the work queued so far on every GPU, and run the releases. Kernel errors stay."""
    for device in _devices:
        for queue in _busy_queues(device):
            queue.wait()
    collect()


def attempt(step: Callable[[], object]) -> None:
    """Call the driver from a finalizer: now if this thread may, and else after a later wait."""
    if _is_forked or host_functions.is_running():  # Neither may call the driver.
        _postponed.append(step)
        return
    try:
        step()
    except CUDAError as error:
        warnings.warn(f"a clean-up failed: {error}", CUDAWarning, stacklevel=1)


def _release(action: Callable[[], object]) -> None:
    events = []
    for device in _devices:
        if busy := _busy_queues(device):
            with device.context:
                events += [(device, _end_of(queue)) for queue in _unfinished(busy)]
    collect()
    if events:
        _waiting.append(_Release(events, action))
    else:
        action()


def _free(device: CudaDevice, address: int) -> None:
    busy = _busy_queues(device)
    with device.context:
        # Freeing in the one stream that has work lets its next allocation reuse the memory.
        if len(busy) > 1:
            busy = _unfinished(busy) or busy[-1:]
        if len(busy) > 1:
            stream = _stream_behind(device, busy)
        else:
            stream = (busy[0] if busy else device.default_queue).handle
        check(cu.cuMemFreeAsync(address, stream))


def _collect() -> None:
    while step := _take_first(_postponed):
        attempt(step)
    while release := _take_first(_waiting):
        if not _is_due(release):
            _waiting.appendleft(release)
            return
        attempt(release.action)


def _take_first(items: deque[Any]) -> Any:
    try:
        return items.popleft()
    except IndexError:
        return None


def _is_due(release: _Release) -> bool:
    while release.events:
        device, event = release.events[-1]
        with device.context:
            if cu.cuEventQuery(event)[0] == _NOT_READY:
                return False
            cu.cuEventDestroy(release.events.pop()[1])
    return True


def _busy_queues(device: CudaDevice) -> list[CudaQueue]:
    # Other libraries use the default stream. To count it always would serialise blocking streams.
    unseen = device.default_queue if device.memory.is_shared else None
    return [queue for queue in device.queues if queue.is_busy or queue is unseen]


def _unfinished(queues: list[CudaQueue]) -> list[CudaQueue]:
    return [queue for queue in queues if cu.cuStreamQuery(queue.handle)[0] == _NOT_READY]


def _end_of(queue: CudaQueue) -> Any:
    event = check(cu.cuEventCreate(_UNTIMED))
    check(cu.cuEventRecord(event, queue.handle))
    return event


def _stream_behind(device: CudaDevice, queues: list[CudaQueue]) -> Any:
    """A private stream that waits for all of `queues`, so that none waits for another."""
    if device not in _joining_streams:
        _joining_streams.setdefault(device, check(cu.cuStreamCreate(_NON_BLOCKING)))
    stream = _joining_streams[device]
    for event in map(_end_of, queues):
        check(cu.cuStreamWaitEvent(stream, event, 0))
        check(cu.cuEventDestroy(event))
    return stream


def _leave_all_to_parent() -> None:
    global _is_forked
    _is_forked = True


at_fork(after_in_child=_leave_all_to_parent)
