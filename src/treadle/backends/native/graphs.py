"""Graphs on the CPU: a plan becomes steps that `replay.ll` runs in turn, each on all the cores."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

import numpy as np

from treadle.backends import host_functions
from treadle.backends.code import Configured
from treadle.backends.graphs import (
    Action,
    Branch,
    Call,
    Copy,
    Fill,
    Graphs,
    Launch,
    Plan,
    Record,
    Replay,
    Wait,
)
from treadle.backends.interface import Queue
from treadle.backends.memory import address_of
from treadle.backends.native import runtime
from treadle.backends.native.compiler import NativeExecutable
from treadle.backends.native.device import NativeDevice
from treadle.compiler.cache import compile_lock

_END, _LAUNCH, _COPY, _FILL, _CALL_C, _CALL_PYTHON, _JUMP = range(7)
_STEP = struct.Struct("7q")
_ZERO = ctypes.c_uint32()


class NativeGraphs(Graphs):
    def instantiate(self, plan: Plan, uses_priorities: bool) -> Replay:
        with compile_lock:
            return NativeReplay(plan, runtime.entries(cast(NativeDevice, self.device)).replay)


class NativeReplay(Replay):
    """Events belong to queues, so the plan is cut at them, and each stretch is one launch."""

    def __init__(self, plan: Plan, replay: Callable[..., None]) -> None:
        self._replay = replay
        self.update(plan)

    def launch(self, queue: Queue) -> None:
        for part in self._parts:
            if isinstance(part, Record):
                queue.mark(part.marker)
            elif isinstance(part, Wait):
                queue.wait_for(part.marker)
            else:
                queue.submitter(part, wait=False)(())

    def update(self, plan: Plan) -> None:
        parts: list[Any] = []
        actions = (step.action for step in plan if step.action)
        for is_event, group in itertools.groupby(actions, lambda a: isinstance(a, Record | Wait)):
            stretch = list(group)
            parts += stretch if is_event else [_Assembler(plan).launchable(stretch, self._replay)]
        self._parts = parts


class _Assembler:
    """Writes steps, and keeps all that they point to."""

    def __init__(self, plan: Plan) -> None:
        self._kept: list[object] = [plan]
        self._most_words = 0

    def launchable(self, actions: Iterable[Action], replay: Callable[..., None]) -> Configured:
        """What a queue takes for a kernel. In the place of its reader, this keeps itself alive."""
        steps = b"".join((*self._steps(actions), _step(_END)))
        config = replay, steps, self._most_words, self
        return Configured(cast(Any, None), config, cast(Any, None), lambda: None)

    def _steps(self, actions: Iterable[Action]) -> list[bytes]:
        return [step for action in actions for step in self._steps_of(action)]

    def _steps_of(self, action: Action) -> list[bytes]:
        match action:
            case Launch():
                return self._launch(action)
            case Copy():
                return [_step(_COPY, *action)]
            case Fill():
                return [_fill(action)]
            case Call(function, None):
                return [_step(_CALL_PYTHON, self._id(partial(host_functions.run, function)))]
            case Call():
                return [_step(_CALL_C, action.function_address, action.data_address)]
            case Branch():
                return self._branch(action)
        return []

    def _launch(self, launch: Launch) -> list[bytes]:
        start, kernel, shape, reader = config = launch.kernel.config
        if not isinstance(function := launch.kernel.function, NativeExecutable):  # It is a tool's.
            call = partial(start, kernel, shape, launch.arguments, 0, reader)
            return [_step(_CALL_PYTHON, self._id(call))]
        shape, scratch = function.spelled_out(config)
        words = b"".join((shape, *map(_packed, launch.arguments)))
        self._most_words = max(self._most_words, len(words) // 8)
        self._kept.append(scratch)
        run = _step(_LAUNCH, self._address(kernel), self._address(words), self._id(reader))
        if scratch is None:
            return [run]
        return [_fill(Fill(address_of(scratch), 0, 1, scratch.size)), run]

    def _branch(self, branch: Branch) -> list[bytes]:
        def jump_if(value: int, distance: int) -> bytes:
            return _step(_JUMP, distance, branch.condition._address, value)

        bodies = [self._steps(step.action for step in body) for body in branch.bodies]
        first, *others = bodies
        if branch.kind == "while":
            return [jump_if(0, len(first) + 2), *first, _jump(-len(first) - 1)]
        if branch.kind == "if":
            rest = others[0] if others else []
            return [jump_if(0, len(first) + 2), *first, _jump(len(rest) + 1), *rest]
        # A test for each case, a way out, and then the cases, each with its own way out.
        *starts, end = itertools.accumulate((len(b) + 1 for b in bodies), initial=len(bodies) + 1)
        steps = [jump_if(value, start - value) for value, start in enumerate(starts)]
        for body in ([], *bodies):
            steps += body
            steps.append(_jump(end - len(steps)))
        return steps

    def _address(self, data: bytes) -> int:
        self._kept.append(data)
        return address_of(np.frombuffer(data, np.uint8))

    def _id(self, function: Callable[..., object]) -> int:
        self._kept.append(function)
        return id(function)


def _step(*words: int) -> bytes:
    return _STEP.pack(*words, *[0] * (7 - len(words)))


def _jump(distance: int) -> bytes:
    return _step(_JUMP, distance, ctypes.addressof(_ZERO), 0)


def _fill(fill: Fill) -> bytes:
    target, word, size, width, height, pitch = fill
    is_byte = len(set(word.to_bytes(size, "little"))) == 1
    return _step(_FILL, target, word, 1 if is_byte else size, width * size, height, pitch)


def _packed(argument: bytes | float) -> bytes:
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, int):
        return struct.pack("Q", argument % 2**64)
    return struct.pack("d", argument)
