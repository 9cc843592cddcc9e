"""Spares a function of one array the planning that it has already done for the same layout.

Its second such call runs on a job that notes each launch. Later calls only make a result, and
submit the same words, but for those of their own arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from treadle.arrays.allocation import maker
from treadle.arrays.array import Array
from treadle.arrays.work import job_and_array
from treadle.backends import watching
from treadle.backends.interface import Queue, Submit
from treadle.compiler.cache import Cache
from treadle.compute.items import Dtype
from treadle.compute.jobs import Job, job_on
from treadle.compute.plans import Plan
from treadle.core.current import current
from treadle.core.storage import ADDRESS, Descriptor, Storage

_ADDRESS = ADDRESS.size
_UNSEEN, _SEEN, _UNFIT = None, "seen", "unfit"
_replays: Cache[Hashable, Any] = Cache("replays", 1024)


def replayed(work: Callable[..., Array], x: Any, *options: Hashable) -> Array:
    """`work(job, array, *options)`, which is a new Array.

    What it does must follow from the array's layout and the options. It runs none of the user's
    code, and only the job's launches write its result.
    """
    if type(x) is not Array or x._backend is not (queue := current.stream._queue).device:
        return work(*job_and_array(x), *options)
    key = work, x._descriptor[_ADDRESS:], x._type, x._backend, options, watching.era
    replay = _replays.get(key)
    if type(replay) is _Replay:
        return replay.run(x, queue)
    if replay is _SEEN:
        result = work(job := _Recording(), x, *options)
        _replays.put(key, job.replay(x, result) or _UNFIT)
        return result
    if replay is _UNSEEN:  # Many shapes come only once.
        _replays.put(key, _SEEN)
    return work(job_on(None), x, *options)


class _Slot(NamedTuple):
    """A word that differs from call to call."""

    position: int
    array: int
    """Counted through the source, the result and the temporaries."""
    layout: bytes | None
    """That in which the kernel takes the array, if it is another."""


class _Launch(NamedTuple):
    submitter_on: Callable[[Queue], Submit]
    words: list[Any]
    slots: list[_Slot]


class _Replay:
    def __init__(
        self, result: Array, loans: list[tuple[Any, Dtype, int]], launches: list[_Launch]
    ) -> None:
        self.make = maker(result.shape, result.dtype, result.device, result.strides)
        self.is_item = hasattr(result, "_is_item")
        self.loans, self.launches = loans, launches
        self.recent: tuple[Queue | None, list[tuple[Submit, list[Any], list[_Slot]]]] = None, []

    def run(self, x: Array, queue: Queue) -> Array:
        last_queue, steps = self.recent
        if queue is not last_queue:
            steps = [(submitter_on(queue), words, at) for submitter_on, words, at in self.launches]
            self.recent = queue, steps
        result = self.make(None)
        if self.is_item:
            result._is_item = True
        arrays: list[Storage] = [x, result]
        if self.loans:
            job = job_on(None)
            for take, dtype, count in self.loans:
                arrays.append(take(job, dtype, count))
        for submit, template, slots in steps:
            words = template.copy()
            for position, n, layout in slots:
                array = arrays[n]
                words[position] = array._descriptor if layout is None else _laid_out(array, layout)
            submit(tuple(words))
        return result


def _laid_out(array: Storage, layout: bytes) -> Descriptor:
    descriptor = Descriptor(array._descriptor[:_ADDRESS] + layout)
    descriptor.owner = array._view
    return descriptor


class _Recording(Job):
    def __init__(self) -> None:
        super().__init__(current.stream, None)
        self.loans: dict[int, tuple[Storage, Any]] = {}
        self.launches: list[_Launch] = []

    def take(self, dtype: Dtype, count: int) -> Storage:
        return self._noted(super().take(dtype, count), Job.take)

    def take_zeros(self, dtype: Dtype, count: int) -> Storage:
        return self._noted(super().take_zeros(dtype, count), Job.take_zeros)

    def _noted(self, array: Storage, take: Any) -> Storage:
        if array._view.size:
            self.loans[id(array)] = array, take
        return array

    def launch(self, kernel: Any, blocks: int, plan: Plan, *args: Any) -> None:
        super().launch(kernel, blocks, plan, *args)
        if blocks:
            _, words, submitter_on = self.prepared(kernel, blocks, plan, *args)
            self.launches.append(_Launch(submitter_on, list(words), []))

    def replay(self, x: Array, result: Array) -> _Replay | None:
        """None if a launch has any other array, such as a copy of `x`."""
        arrays = [x, result, *(array for array, _ in self.loans.values())]
        addresses = [array._descriptor[:_ADDRESS] for array in arrays]
        for _, words, slots in self.launches:
            for position, word in enumerate(words):
                if isinstance(word, int | float):
                    continue
                if isinstance(word, Descriptor) and not word.owner.size:
                    # It would keep this job's memory alive.
                    words[position] = _laid_out(self.nothing, word[_ADDRESS:])
                elif isinstance(word, Descriptor) and word[:_ADDRESS] in addresses:
                    n = addresses.index(word[:_ADDRESS])
                    is_same = word == arrays[n]._descriptor
                    slots.append(_Slot(position, n, None if is_same else word[_ADDRESS:]))
                    words[position] = None
                else:
                    return None
        loans = [(take, array.dtype, array._view.size) for array, take in self.loans.values()]
        return _Replay(result, loans, self.launches) if self.launches else None
