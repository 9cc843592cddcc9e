"""Lets go of things only once the GPUs are done with them, without making the host wait.

A launch records nothing about what it uses. Instead, whatever is dropped is taken to be in use by
all the work queued until then. All this runs in finalizers: it takes no lock and raises nothing.
"""

from __future__ import annotations

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.backends import host_functions
from treadle.backends.cuda.driver import check, cu
from treadle.backends.memory import Finalizer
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


is_forked = False
_PROCESS = os.getpid()
"""A child drops the other threads' variables before any hook can tell it of the fork."""
_devices: list[CudaDevice] = []
_joining_streams: dict[CudaDevice, Any] = {}
# Each release waits for all that the one before it does, so they fall due in order.
_waiting: deque[_Release] = deque()
_postponed: deque[Callable[[], object]] = deque()
_agendas: dict[int, deque[Callable[[], object]]] = {}
"""The steps that are left to each thread that is inside `attempt`."""


def watch(device: CudaDevice) -> None:
    """Count a device's queues among those that releases wait for."""
    _devices.append(device)


def release_later(action: Callable[[], object]) -> None:
    """Run `action` once the work queued so far on every GPU is done: at once if there is none."""
    attempt(partial(_release, action))


def closing(device: CudaDevice, close: Callable[[Any], Any], handle: Any) -> Finalizer:
    """An owner for a handle, which is closed once that is dropped and the queued work is done."""

    def action() -> None:
        with device.context:
            check(close(handle))

    return Finalizer(partial(release_later, action))


def free(device: CudaDevice, address: int, is_shared: bool) -> None:
    """Free a pool's memory in stream order, behind the work so far of each GPU that can use it."""
    attempt(partial(_free, device, address, _devices if is_shared else [device]))


def collect() -> None:
    """Run the releases that have fallen due."""
    if (_waiting or _postponed) and not is_forked:
        attempt(_collect)


def wait_for_all() -> None:
    """Wait for the work queued so far on every GPU, and run the releases. Kernel errors stay."""
    for queue in _busy_queues(_devices):
        queue.wait()
    collect()


def wait_for(device: CudaDevice) -> None:
    """Wait for the work queued so far on one GPU. Kernel errors stay."""
    for queue in _busy_queues([device]):
        queue.wait()


def attempt(step: Callable[[], object]) -> None:
    """Call the driver from a finalizer: now if this thread may, and else after a later wait.

    A step that another sets off runs after that one, not inside it, so the stack stays shallow.
    """
    if os.getpid() != _PROCESS or host_functions.is_running():  # Neither may call the driver.
        _postponed.append(step)
    elif (thread := threading.get_ident()) in _agendas:
        _agendas[thread].append(step)
    else:
        try:
            agenda = _agendas[thread] = deque([step])
            del step  # What it holds may have a finalizer too.
            while agenda:
                try:
                    agenda.popleft()()
                except CUDAError as error:
                    warnings.warn(f"a clean-up failed: {error}", CUDAWarning, stacklevel=1)
        finally:
            _postponed.extend(_agendas.pop(thread, ()))


def _release(action: Callable[[], object]) -> None:
    events = [(queue.device, _end_of(queue)) for queue in _unfinished(_busy_queues(_devices))]
    _collect()
    if events:
        _waiting.append(_Release(events, action))
    else:
        attempt(action)


def _free(device: CudaDevice, address: int, users: list[CudaDevice]) -> None:
    # Freeing in the one stream that has work lets its next allocation reuse the memory.
    if len(busy := _busy_queues(users)) > 1:
        busy = _unfinished(busy) or busy[-1:]
    with device.context:
        if len(busy) > 1 or (busy and busy[0].device is not device):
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


def _busy_queues(devices: list[CudaDevice]) -> list[CudaQueue]:
    return [queue for device in devices for queue in device.queues if queue.may_have_work]


def _unfinished(queues: list[CudaQueue]) -> list[CudaQueue]:
    def is_running(queue: CudaQueue) -> bool:
        with queue.device.context:
            return bool(cu.cuStreamQuery(queue.handle)[0] == _NOT_READY)

    return list(filter(is_running, queues))


def _end_of(queue: CudaQueue) -> Any:
    with queue.device.context:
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
    global is_forked
    is_forked = True


at_fork(after_in_child=_leave_all_to_parent)
