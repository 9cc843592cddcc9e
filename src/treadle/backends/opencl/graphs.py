"""Graphs that the host replays: each step is queued in turn, and a thread decides the branches."""

from __future__ import annotations

import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from treadle.backends import failures, host_functions, watching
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
from treadle.compiler.interruptions import cached_property

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice

_Command: TypeAlias = Callable[[], object]
"""An action that is bound to a queue."""


class OpenCLGraphs(Graphs):
    def instantiate(self, plan: Plan, uses_priorities: bool) -> Replay:
        return OpenCLReplay(cast("OpenCLDevice", self.device), plan)


class OpenCLReplay(Replay):
    """The plan is cut at events. A stretch with branches is an errand, which no caller awaits."""

    _plan: Plan
    _bound: tuple[Plan, OpenCLQueue | None, list[_Command]]
    """The commands of the latest launch, which suit the next in the same queue."""

    def __init__(self, device: OpenCLDevice, plan: Plan) -> None:
        self._device = device
        self.update(plan)

    def launch(self, queue: Any) -> None:
        watching.timed(queue, watching.GRAPH, self._launch)(queue)

    def _launch(self, queue: Any) -> None:
        plan, last_queue, commands = self._bound
        if queue is not last_queue or plan is not self._plan:
            plan = self._plan
            self._bound = plan, queue, (commands := self._commands_for(plan, queue))
        _perform(commands)

    def update(self, plan: Plan) -> None:
        self._plan, self._bound = plan, (plan, None, [])

    @cached_property
    def _stand_in(self) -> _StandIn:
        return _StandIn(self._device, is_blocking=False, priority=0)

    def _commands_for(self, plan: Plan, queue: OpenCLQueue) -> list[_Command]:
        commands: list[_Command] = []
        actions = (step.action for step in plan if step.action)
        for _, group in itertools.groupby(actions, lambda a: isinstance(a, Record | Wait)):
            stretch = list(group)
            if any(isinstance(action, Branch) for action in stretch):
                inner = [_bind(self._stand_in, action) for action in stretch]
                commands.append(partial(self._stand_in.take_over, queue, inner, plan))
            else:
                commands += (_bind(queue, action) for action in stretch)
        return commands


class _Run:
    """One launch of a stretch with branches. It keeps the plan, and so all that this uses."""

    def __init__(self, queue: OpenCLQueue, plan: Plan) -> None:
        self._queue, self._plan = queue, plan
        self._author = threading.current_thread()
        self._interruptions = queue.interruptions
        self._has_failed = False

    @property
    def may_go_on(self) -> bool:
        return not self._has_failed and self._interruptions == self._queue.interruptions

    def fail(self, error: BaseException) -> None:
        self._has_failed = True
        failures.post(self._author, self._queue, error)


class _StandIn(OpenCLQueue):
    """Does a run's work, while the queue that it was launched in is held."""

    is_watched = False
    _run: _Run

    def take_over(self, queue: OpenCLQueue, commands: Sequence[_Command], plan: Plan) -> None:
        queue.errands.add(queue, partial(self._serve, _Run(queue, plan), commands))

    def branch(self, kind: str, condition: Condition, bodies: list[list[_Command]]) -> None:
        if kind == "while":
            while self._read(condition) and self._run.may_go_on:
                _perform(bodies[0])
            return
        value = self._read(condition)
        if (case := int(not value) if kind == "if" else value) < len(bodies):
            _perform(bodies[case])

    def call(self, function: Callable[[], object]) -> None:
        self.wait()
        host_functions.run(function)

    def wait(self, mode: str = "auto") -> None:
        driver.wait(self.seal(), mode)
        self.device.mailboxes.collect()

    def post(self, author: threading.Thread, error: BaseException) -> None:
        self._run.fail(error)

    def _serve(self, run: _Run, commands: Sequence[_Command]) -> None:
        self._run = run
        try:
            _perform(commands)
        finally:
            self.wait()
            del self._run

    def _read(self, condition: Condition) -> int:
        word = np.empty(1, np.uint32)
        buffer, offset = self.device.memory.addresses.locate(condition._address)
        # A driver may make a read wait for what is before it, and the lock would be held.
        self.wait()
        self.enqueue(cl.enqueue_copy, word, buffer, src_offset=offset, is_blocking=False).wait()
        return int(word[0])


def _perform(commands: Sequence[_Command]) -> None:
    for command in commands:
        command()


def _bind(queue: OpenCLQueue, action: Action) -> _Command:
    match action:
        case Launch(kernel, arguments):
            words = (
                struct.pack("P", word._address) if isinstance(word, Condition) else word
                for word in arguments
            )
            return partial(queue.submitter(kernel, wait=False), tuple(words))
        case Copy(target, source, size):
            return partial(queue.copy, _bytes(target, size), _bytes(source, size))
        case Fill(target, word, size, width, height, pitch):
            memory = _bytes(target, (height - 1) * pitch + width * size)
            rows = Opaque((height, width), f"u{size}", memory, 0, (pitch, size))
            return partial(queue.upload, rows, np.array(word, rows.dtype), wait=False)
        case Call(function, None):
            return partial(queue.call, function)
        case Call(function, data):
            return partial(queue.call_compiled, function, data)
        case Record(marker):
            return partial(queue.mark, marker)
        case Wait(marker):
            return partial(queue.wait_for, marker)
        case Branch(kind, condition, plans):
            bodies = [[_bind(queue, s.action) for s in plan if s.action] for plan in plans]
            return partial(cast(_StandIn, queue).branch, kind, condition, bodies)
    raise AssertionError(f"OpenCL cannot have recorded {action}")


def _bytes(address: int, size: int) -> View:
    return bytes_at(address, size, None).view(Opaque)
