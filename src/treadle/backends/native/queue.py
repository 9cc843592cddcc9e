"""The CPU's queues: the default one runs on the caller, and each other on a thread of its own."""

from __future__ import annotations

import atexit
import ctypes
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from treadle.backends import failures, host_functions, watching
from treadle.backends.interface import (
    DEFAULT_HANDLE,
    EXIT_SECONDS,
    HostArray,
    KernelFailure,
    Marker,
    Queue,
    Submit,
    View,
)
from treadle.backends.memory import copy_on_host
from treadle.backends.native import leftovers
from treadle.compiler.cache import at_fork
from treadle.compiler.interruptions import uninterrupted

if TYPE_CHECKING:
    from treadle.backends.code import Configured
    from treadle.backends.native.device import NativeDevice

MAX_PENDING_TASKS = 4096
"""A host that gets this far ahead of a queue waits for it, which bounds the memory held."""
MAX_STAGED_BYTES = 64 << 20
"""So does one that has had this much of its arrays copied aside since the queue was idle."""
IDLE_SECONDS = 0.1
"""A queue's thread ends after this long without work, so a dropped queue leaves nothing behind."""
POLL_SECONDS = 0.05
"""Waits wake this often, because not every system interrupts them for Ctrl-C."""

created: weakref.WeakValueDictionary[int, ThreadQueue] = weakref.WeakValueDictionary()
"""The live queues that have threads, by handle."""
_busy: set[ThreadQueue] = set()


class Task:
    """A piece of queued work."""

    def __init__(self, queue: ThreadQueue | None, action: Callable[[], object] | None) -> None:
        self.queue = queue
        self.action = action
        self.retained: list[object] = [action] if action else []
        self.author = threading.current_thread()
        self.end_time: float | None = None
        self._gate = threading.Lock()
        self._gate.acquire()

    def finish(self) -> None:
        self.action = None
        if self.retained:
            leftovers.pending.append(self.retained)
        self.end_time = time.perf_counter()
        self._gate.release()

    @property
    def is_done(self) -> bool:
        return self.end_time is not None

    def wait(self, seconds: float) -> bool:
        """Wait for at most so long, and say whether the task is done."""
        if not self.is_done and self._gate.acquire(timeout=max(seconds, 0)):
            self._gate.release()  # If Ctrl-C prevents this, the other waiters only wake later.
        return self.is_done


class NativeMarker(Marker):
    """The end of a task."""

    def __init__(self, queue: Queue) -> None:
        self.handle = id(self)
        self.place_now(queue)

    def place_now(self, queue: Queue) -> None:
        """Mark a queue that has no work."""
        task = Task(None, None)
        task.finish()
        self.queue, self.task = queue, task

    @property
    def is_done(self) -> bool:
        is_done = self.task.is_done
        leftovers.collect()
        return is_done

    @property
    def status(self) -> str:
        is_running = self.task.queue and self.task.queue.is_running
        return "complete" if self.is_done else "running" if is_running else "submitted"

    def synchronize(self, mode: str = "auto") -> None:
        host_functions.refuse_to_wait()
        _wait([self.task], mode)
        _conclude_wait(self.queue)

    def milliseconds_since(self, start: NativeMarker) -> float:
        assert self.task.end_time is not None and start.task.end_time is not None
        return 1000 * (self.task.end_time - start.task.end_time)


class InlineQueue(Queue):
    """The default queue. Its work is done when a call returns, so nothing has to wait for it."""

    def __init__(self, device: NativeDevice) -> None:
        super().__init__(device, DEFAULT_HANDLE, is_blocking=True, priority=0)
        self._ahead = device.busy_blocking

    def submitter(self, kernel: Configured, wait: bool) -> Submit:
        launch, code, shape, reader = kernel.config
        launch, ahead = watching.timed(self, kernel, launch), self._ahead

        def submit(arguments: tuple[Any, ...]) -> None:
            if ahead:
                _drain(ahead)
            try:
                launch(code, shape, arguments, 0, reader)
            except KernelFailure as failure:
                error = failure.error
            else:
                if wait and failures.pending:
                    failures.raise_after_launch(self)
                return None
            if not wait:
                return failures.post(threading.current_thread(), self, error)
            failures.raise_after_launch(self)  # An earlier error comes first.
            raise error

        return submit

    def copy(self, target: View, source: View, name: str = watching.ON_DEVICE) -> None:
        _drain(self._ahead)
        watching.timed(self, name, _copy)(target, source)

    def clear(self, target: View) -> None:
        _drain(self._ahead)
        watching.timed(self, watching.FILL, target.fill)(0)

    def upload(self, target: View, source: HostArray, wait: bool) -> None:
        self.copy(target, source, watching.upload_name(target, source))

    def download(self, target: HostArray, source: View, wait: bool) -> None:
        self.synchronize()
        watching.timed(self, watching.TO_HOST, _copy)(target, source)

    def fetch(self, target: HostArray, source: View) -> None:
        self.copy(target, source, watching.TO_HOST)

    def call(self, function: Callable[[], object]) -> None:
        _drain(self._ahead)
        host_functions.run(function)

    def retain(self, view: View) -> None:
        for queue in self._ahead.copy():
            queue.retain(view)

    def mark(self, marker: Any) -> None:
        _drain(self._ahead)
        marker.place_now(self)

    def wait_for(self, marker: Any) -> None:
        _wait([marker.task])

    def hold_until(self, is_due: Callable[[], bool]) -> None:
        """Hold later work back until something outside this process has happened."""
        with uninterrupted():
            from treadle.backends.signals import wait_until
        wait_until(is_due)

    def synchronize(self, mode: str = "auto") -> None:
        host_functions.refuse_to_wait()
        _drain(self._ahead, mode)
        _conclude_wait(self)


class ThreadQueue(Queue):
    """A created queue. It has a thread for as long as it has work.

    That thread works without the lock, since a finalizer may wait for it while the lock is held.
    Nothing here uses a `Condition`, whose lock Ctrl-C can leave held.
    """

    device: NativeDevice

    def __init__(self, device: NativeDevice, is_blocking: bool, priority: int) -> None:
        super().__init__(device, id(self), is_blocking, priority)
        self._memberships = (_busy, device.busy_blocking) if is_blocking else (_busy,)
        self._tasks: deque[Task] = deque()  # The first is the one that runs.
        self._cancel = ctypes.c_int64()
        self.reset()
        created[self.handle] = self

    def submitter(self, kernel: Configured, wait: bool) -> Submit:
        launch, code, shape, reader = kernel.config
        cancel = ctypes.addressof(self._cancel)

        def submit(arguments: tuple[Any, ...]) -> None:
            timed = watching.timed(self, kernel, launch, is_deferred=True)
            task = self._submit(partial(timed, code, shape, arguments, cancel, reader))
            if wait:
                _wait([task])

        return failures.answering(self, submit) if wait else submit

    def copy(self, target: View, source: View) -> None:
        self._submit_timed(watching.ON_DEVICE, _copy, target, source)

    def clear(self, target: View) -> None:
        self._submit_timed(watching.FILL, target.fill, 0)

    def upload(self, target: View, source: HostArray, wait: bool) -> None:
        name = watching.upload_name(target, source)
        if self.device.memory.is_pinned(source):
            task = self._submit_timed(name, _copy, target, source)
            if wait:
                _wait([task])
        elif self._tasks and self._staged_bytes + source.nbytes <= MAX_STAGED_BYTES:
            self._staged_bytes += source.nbytes
            self._submit_timed(name, _copy, target, source.copy(order="K"))
        else:
            _drain({self})
            watching.timed(self, name, _copy)(target, source)
            leftovers.collect()

    def download(self, target: HostArray, source: View, wait: bool) -> None:
        self._submit_timed(watching.TO_HOST, _copy, target, source)
        if wait or not self.device.memory.is_pinned(target):
            self.synchronize()

    def fetch(self, target: HostArray, source: View) -> None:
        _wait([self._submit_timed(watching.TO_HOST, _copy, target, source)])

    def call(self, function: Callable[[], object]) -> None:
        self._submit(partial(host_functions.run, function))

    def retain(self, view: View) -> None:
        if task := self.last_task():
            task.retained.append(view)

    def mark(self, marker: Any) -> None:
        marker.queue, marker.task = self, self._submit(None)

    def wait_for(self, marker: Any) -> None:
        self._submit(partial(self._hold, marker.task))

    def hold_until(self, is_due: Callable[[], bool]) -> None:
        """Hold later work back until something outside this process has happened."""
        with uninterrupted():
            from treadle.backends.signals import wait_until
        self._submit(partial(wait_until, lambda: self._cancel.value or is_due()))

    def synchronize(self, mode: str = "auto") -> None:
        host_functions.refuse_to_wait()
        _drain({self}, mode)
        _conclude_wait(self)

    def last_task(self) -> Task | None:
        """The task that will finish last, if any is pending."""
        try:
            return self._tasks[-1]
        except IndexError:
            return None

    def cancel(self) -> None:
        """Stop the task that runs, and turn those behind it into mere markers."""
        with self._lock:
            for task in self._tasks.copy():
                task.action = None
            self._cancel.value = 1

    def reset(self) -> None:
        """Start with no thread and no work, as a new queue and one in a forked child do."""
        self._lock = threading.RLock()
        """Held to add a task, and to conclude that there is none."""
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._post = threading.Lock()
        """Held by the thread that serves."""
        self._thread: threading.Thread | None = None
        self._staged_bytes = 0
        self.is_running = False
        """Whether a task is under way, other than a wait for another queue."""
        while self._tasks:
            if not (task := self._tasks.pop()).is_done:
                task.finish()

    def _hold(self, task: Task) -> None:
        self.is_running = False
        while not (task.wait(POLL_SECONDS) or self._cancel.value):
            pass

    def _submit_timed(self, name: str, work: Callable[..., object], *arguments: object) -> Task:
        return self._submit(partial(watching.timed(self, name, work, is_deferred=True), *arguments))

    def _submit(self, action: Callable[[], object] | None) -> Task:
        leftovers.collect()
        task = Task(self, action)
        with self._lock:
            if not self._post.locked():
                self._start_thread()
            for members in self._memberships:
                members.add(self)
            self._tasks.append(task)
            if self._bell.empty():
                self._bell.put(None)
        if len(self._tasks) > MAX_PENDING_TASKS:
            _wait(list(self._tasks)[MAX_PENDING_TASKS // 2 :][:1])
        return task

    @uninterrupted()
    def _start_thread(self) -> None:
        threading.Thread(target=self._serve, name="treadle stream", daemon=True).start()

    @leftovers.barred()
    def _serve(self) -> None:
        if not self._post.acquire(blocking=False):
            return  # Two were started before either got here.
        self._thread = threading.current_thread()
        self.device.adopt_thread()
        while self._thread is threading.current_thread():
            try:
                self._bell.get(timeout=IDLE_SECONDS)
            except Empty:
                is_tired = True
            else:
                is_tired = False
            while self._tasks:
                self._run(self._tasks[0])
                self._tasks[0].finish()  # While it is listed, so that a forked child finishes it.
                self._tasks.popleft()
            self._rest(is_tired)

    def _run(self, task: Task) -> None:
        self._cancel.value, self.is_running = 0, True
        try:
            if action := task.action:
                action()
        except BaseException as raised:
            if not self._cancel.value:
                error = raised.error if isinstance(raised, KernelFailure) else raised
                failures.post(task.author, self, error)

    def _rest(self, is_tired: bool) -> None:
        self._staged_bytes, self.is_running = 0, False
        if not self._lock.acquire(timeout=POLL_SECONDS):
            return
        if not self._tasks:
            for members in self._memberships:
                members.discard(self)
            if is_tired:
                self._thread = None
                self._post.release()
        self._lock.release()


def busy_queues(device: NativeDevice) -> set[ThreadQueue]:
    """A device's queues that have work now."""
    return {queue for queue in _busy.copy() if queue.device is device}


def drain_all(mode: str, device: NativeDevice | None = None) -> None:
    """Wait for the work in every queue of a device, or of the CPU and all its sub-devices."""
    host_functions.refuse_to_wait()
    if _busy:
        _drain(busy_queues(device) if device else _busy, mode)
    leftovers.collect()


def _conclude_wait(waited: Queue) -> None:
    leftovers.collect()
    failures.raise_after_wait(waited)


def _copy(target: View, source: View) -> None:
    copy_on_host(target, source)
    if sanitizer := watching.sanitizer:
        sanitizer.note_copy(target)


def _last_tasks(queues: set[ThreadQueue]) -> list[Task]:
    return [task for queue in queues.copy() if (task := queue.last_task())]


def _drain(queues: set[ThreadQueue], mode: str = "auto") -> None:
    if queues:
        _wait(_last_tasks(queues), mode)


def _wait(tasks: list[Task], mode: str = "auto") -> None:
    """Wait for tasks. Ctrl-C abandons the work of the queues that hold them.

    Only polling spins, since that takes a core from the work.
    """
    try:
        for task in tasks:
            while not task.is_done:
                host_functions.refuse_to_wait()
                if task.queue and task.queue._thread is threading.current_thread():
                    raise RuntimeError("a finalizer cannot wait for the stream that it interrupts")
                if mode == "polling":
                    time.sleep(0)  # The queue's thread needs the GIL.
                else:
                    task.wait(POLL_SECONDS)
    except KeyboardInterrupt:
        _cancel(task.queue for task in tasks if task.queue and not task.is_done)
        leftovers.collect()  # Which tells other processes of the records that were dropped.
        raise


def _cancel(queues: Iterable[ThreadQueue]) -> None:
    cancelled = set(queues)
    for queue in cancelled:
        queue.cancel()
    _linger(cancelled)


def _linger(queues: set[ThreadQueue]) -> None:
    """Give queues a bounded time to become idle."""
    deadline = time.monotonic() + EXIT_SECONDS
    for task in _last_tasks(queues):
        task.wait(deadline - time.monotonic())


@atexit.register
def _shut_down() -> None:
    with suppress(KeyboardInterrupt):
        _linger(_busy)
    _cancel(_busy.copy())


def _leave_work_to_parent() -> None:
    for queue in created.values():
        queue.reset()
        queue.device.busy_blocking.clear()
    _busy.clear()


at_fork(after_in_child=_leave_work_to_parent)
