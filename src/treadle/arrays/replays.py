"""Spares a function of one array the planning that it has already done for the same layout.

Its second such call runs on a job that notes each launch. Later calls only make a result, and
repeat those launches with their own arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from treadle.arrays.allocation import maker
from treadle.arrays.array import Array
from treadle.arrays.work import job_and_array
from treadle.backends.interface import View
from treadle.compiler.cache import Cache
from treadle.compute.items import Dtype
from treadle.compute.jobs import Job, job_on
from treadle.compute.operands import Iterator
from treadle.compute.plans import Plan
from treadle.core.current import current
from treadle.core.storage import ADDRESS, Storage

_ADDRESS = ADDRESS.size
_UNSEEN, _SEEN, _UNFIT = None, "seen", "unfit"
_replays: Cache[Hashable, Any] = Cache("replays", 1024)


def replayed(work: Callable[..., Array], x: Any, *options: Hashable) -> Array:
    """`work(job, array, *options)`, which is a new Array.

    What it does must follow from the array's layout and the options. It runs none of the user's
    code, and only the job's launches write its result.
    """
    if type(x) is not Array or x._backend is not current.stream._queue.device:
        return work(*job_and_array(x), *options)
    replay = _replays.get(key := (work, x._descriptor[_ADDRESS:], x._type, x._backend, options))
    if type(replay) is _Replay:
        return replay.run(x)
    if replay is _SEEN:
        result = work(job := _Recording(), x, *options)
        _replays.put(key, job.replay(x, result) or _UNFIT)
        return result
    if replay is _UNSEEN:  # Many shapes come only once.
        _replays.put(key, _SEEN)
    return work(job_on(None), x, *options)


class _Slot(NamedTuple):
    """An argument that differs from call to call."""

    position: int
    array: int
    """Counted through the source, the result and the temporaries."""
    twin: Callable[[View, int], Storage] | None
    """Gives that array the layout in which the kernel takes it, if that is another."""


class _Replay:
    def __init__(self, result: Array, loans: list[tuple[Any, Dtype, int]]) -> None:
        self.make = maker(result.shape, result.dtype, result.device, result.strides)
        self.is_item = hasattr(result, "_is_item")
        self.loans = loans
        self.launches: list[tuple[Callable[..., None], list[Any], list[_Slot]]] = []

    def run(self, x: Array) -> Array:
        result = self.make(None)
        if self.is_item:
            result._is_item = True
        arrays: list[Storage] = [x, result]
        if self.loans:
            job = job_on(None)
            for take, dtype, count in self.loans:
                arrays.append(take(job, dtype, count))
        for launch, template, slots in self.launches:
            args = template.copy()
            for position, n, twin in slots:
                array = arrays[n]
                args[position] = twin(array._view, _address(array)) if twin else array
            launch(*args)
        return result


class _Recording(Job):
    def __init__(self) -> None:
        super().__init__(current.stream, None)
        self.loans: dict[int, tuple[Storage, Any]] = {}
        self.launches: list[tuple[Callable[..., None], list[Any]]] = []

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
            self.launches.append((self.launcher_for(kernel, blocks, plan), [plan, *args]))

    def replay(self, x: Array, result: Array) -> _Replay | None:
        """None if a launch has any other array, such as a copy of `x`."""
        loans = self.loans.values()
        replay = _Replay(result, [(take, array.dtype, array._view.size) for array, take in loans])
        arrays = [x, result, *(array for array, _ in loans)]
        addresses = list(map(_address, arrays))
        for launch, args in self.launches:
            slots = []
            for position, arg in enumerate(args):
                if not isinstance(arg, Storage):
                    if _may_hold_arrays(arg):
                        return None
                elif not arg._view.size:  # It would keep this job's memory alive.
                    args[position] = arg._twins()(self.nothing._view, _address(self.nothing))
                elif _address(arg) in addresses:
                    own = arrays[n := addresses.index(_address(arg))]
                    is_same = (arg._descriptor, arg._type) == (own._descriptor, own._type)
                    slots.append(_Slot(position, n, None if is_same else arg._twins()))
                    args[position] = None
                else:
                    return None
            replay.launches.append((launch, args, slots))
        return replay if self.launches else None


def _address(array: Storage) -> Any:
    return ADDRESS.unpack_from(array._descriptor)[0]


def _may_hold_arrays(arg: Any) -> bool:
    if isinstance(arg, tuple | list):
        return any(map(_may_hold_arrays, arg))
    return isinstance(arg, Storage | Iterator)
