"""Graphs that the host replays: each step is queued in turn, and a thread decides the branches."""

from __future__ import annotations

import itertools
import struct
import threading
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from treadle.backends import failures, host_functions
from treadle.backends.graphs import (
    Action,
    Branch,
    Call,
    Condition,
    Copy,
    Fill,
    Graphs,
    Launch,
    Plan,
    Record,
    Replay,
    Wait,
)
from treadle.backends.interface import View
from treadle.backends.memory import Opaque, bytes_at
from treadle.backends.opencl import driver
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.queue import OpenCLQueue

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice


class OpenCLGraphs(Graphs):
    def instantiate(self, plan: Plan, uses_priorities: bool) -> Replay:
        return OpenCLReplay(cast("OpenCLDevice", self.device), plan)


class OpenCLReplay(Replay):
    """The plan is cut at events. A stretch with branches is an errand, which no caller awaits."""

    def __init__(self, device: OpenCLDevice, plan: Plan) -> None:
        self._device = device
        self.update(plan)

    def launch(self, queue: Any) -> None:
        plan, stretches = self._state
        for stretch in stretches:
            if any(isinstance(action, Branch) for action in stretch):
                run = _Run(self._stand_in, queue, plan)
                queue.errands.add(queue, partial(run.perform_all, stretch))
            else:
                for action in stretch:
                    _enqueue(queue, action)

    def update(self, plan: Plan) -> None:
        actions = (step.action for step in plan if step.action)
        groups = itertools.groupby(actions, lambda action: isinstance(action, Record | Wait))
        self._state = plan, [list(group) for _, group in groups]

    @cached_property
    def _stand_in(self) -> _StandIn:
        return _StandIn(self._device, is_blocking=False, priority=0)


class _StandIn(OpenCLQueue):
    """Does a run's work, while the queue that it was launched in is held."""

    run: _Run | None = None

    def call(self, function: Callable[[], object]) -> None:
        self.wait()
        host_functions.run(function)

    def wait(self, mode: str = "auto") -> None:
        driver.wait(self.seal(), mode)
        self.device.mailboxes.collect()

    def post(self, author: threading.Thread, error: BaseException) -> None:
        if self.run:
            self.run.fail(error)


class _Run:
    """One launch of a stretch with branches."""

    def __init__(self, stand_in: _StandIn, queue: OpenCLQueue, plan: Plan) -> None:
        self._stand_in, self._queue, self._plan = stand_in, queue, plan
        self._author = threading.current_thread()
        self._interruptions = queue.interruptions
        self._has_failed = False

    def perform_all(self, actions: Iterable[Action]) -> None:
        self._stand_in.run = self
        try:
            self._perform(actions)
        finally:
            self._stand_in.wait()
            self._stand_in.run = None

    def fail(self, error: BaseException) -> None:
        self._has_failed = True
        failures.post(self._author, self._queue, error)

    def _perform(self, actions: Iterable[Action]) -> None:
        for action in actions:
            if not isinstance(action, Branch):
                _enqueue(self._stand_in, action)
                continue
            kind, condition, plans = action
            bodies = [[step.action for step in plan] for plan in plans]
            if kind == "while":
                while self._read(condition) and self._may_go_on():
                    self._perform(bodies[0])
                continue
            value = self._read(condition)
            if (case := int(not value) if kind == "if" else value) < len(bodies):
                self._perform(bodies[case])

    def _may_go_on(self) -> bool:
        return not self._has_failed and self._interruptions == self._queue.interruptions

    def _read(self, condition: Condition) -> int:
        queue, word = self._stand_in, np.empty(1, np.uint32)
        buffer, offset = queue.device.memory.addresses.locate(condition._address)
        # The event's destructor would wait with the GIL, so it is held until after our own wait.
        _read = queue.enqueue(cl.enqueue_copy, word, buffer, src_offset=offset, is_blocking=False)
        queue.wait()
        return int(word[0])


def _enqueue(queue: OpenCLQueue, action: Action) -> None:
    match action:
        case Launch(kernel, arguments):
            words = (
                struct.pack("P", word._address) if isinstance(word, Condition) else word
                for word in arguments
            )
            queue.submitter(kernel, wait=False)(tuple(words))
        case Copy(target, source, size):
            queue.copy(_bytes(target, size), _bytes(source, size))
        case Fill(target, word, size, width, height, pitch):
            memory = _bytes(target, (height - 1) * pitch + width * size)
            rows = Opaque((height, width), f"u{size}", memory, 0, (pitch, size))
            queue.upload(rows, np.array(word, rows.dtype), wait=False)
        case Call(function, None):
            queue.call(function)
        case Call(function, data):
            queue.call_compiled(function, data)
        case Record(marker):
            queue.mark(marker)
        case Wait(marker):
            queue.wait_for(marker)


def _bytes(address: int, size: int) -> View:
    return bytes_at(address, size, None).view(Opaque)
