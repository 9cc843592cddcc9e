"""A job is one call of an algorithm: it checks the arguments, lends memory and launches.

An algorithm is written once, against a job. Other kinds of job, in `rehearsals`, only add up its
memory, or only compile its kernels.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from treadle.backends.geometry import geometry
from treadle.backends.interface import BackendDevice, View
from treadle.compiler.frontend.functions import Options
from treadle.compiler.types import SCALAR_TYPES
from treadle.compute.items import Dtype
from treadle.compute.operands import (
    ENDLESS,
    Iterator,
    ProxyArray,
    ProxyValue,
    as_array,
    view_of,
    whole,
)
from treadle.compute.operators import blaming_the_user, function_of
from treadle.compute.overlap import collides
from treadle.compute.plans import Plan
from treadle.compute.values import host_value
from treadle.core.current import current, resolve_stream
from treadle.core.storage import Storage
from treadle.core.stream import Stream
from treadle.errors import CompileError
from treadle.kernel.launcher import launcher

Operand: TypeAlias = tuple[Any, View | None, int, str]
"""What a kernel takes, its memory unless it is an iterator, how many items count, and its name."""

OPTIONS = Options()
ALIGNMENT = 256
_KEPT_BYTES = 256 << 10
"""Each thread keeps so much temporary memory for its latest stream, so small calls allocate none."""
_MAX_REMEMBERED = 64
_may_share_memory = np.may_share_memory


class Job:
    is_real = True
    """Whether the kernels run. If not, the algorithm must change nothing on the host either."""

    def __init__(self, stream: Stream, own_stream: Stream | None) -> None:
        self.stream = stream
        self.own_stream = own_stream
        self.backend: BackendDevice = stream._queue.device
        self.is_cpu = self.backend.device_type == "cpu"
        """Whether the device wants a few large chunks, not many threads."""
        self.operands: list[Operand] = []
        self.operators = 0
        self.used_bytes = 0
        self._kept: View | None = None
        self._lent: dict[Hashable, Storage] = {}

    @property
    def processors(self) -> int:
        """The device's cores or multiprocessors."""
        return self.backend.hardware.multiprocessor_count

    # Arguments. Name the sources first, since each sink is compared with all before it.

    def count(self, number: Any, name: str) -> int:
        return number if type(number) is int and 0 <= number <= ENDLESS else whole(number, name)

    def operator(self, op: object, name: str) -> Any:
        function = op if type(op) is FunctionType else function_of(op, name)
        self.operators ^= id(getattr(function, "__code__", type(function)))
        return function

    def value(self, value: Any, name: str, *beside: Dtype | None) -> tuple[Any, Dtype]:
        """A host value and its type."""
        if type(value) is ProxyValue:
            if self.is_real:
                raise TypeError(f"{name} is a ProxyValue, which only a make_ function takes")
            value = np.zeros(1, value.dtype)
        return host_value(value, name, *beside)

    def source(self, obj: Any, name: str, count: int | None = None) -> Any:
        """An input of which `count` items are read, or any. Its `dtype` is theirs."""
        operand, view = self._operand(obj, name, count or 0)
        count = self.length(operand) if count is None else count
        if view is None and not operand._is_readable:
            raise TypeError(f"{name} is an iterator that cannot be read")
        self.operands.append((operand, view, count, name))
        return operand

    def sink(
        self,
        obj: Any,
        name: str,
        count: int,
        in_place: tuple[str, ...] = (),
        may_be_short: bool = False,
    ) -> Any:
        """An output. It may be the very items of the arguments named `in_place`, and no others."""
        operand, view = self._operand(obj, name, 0 if may_be_short else count)
        if not (operand._is_writable if view is None else view.flags.writeable):
            raise ValueError(f"{name} is read-only")
        self._refuse_overlap(entry := (operand, view, count, name), self.operands, in_place)
        self.operands.append(entry)
        return operand

    def _refuse_overlap(
        self, sink: Operand, others: list[Operand], in_place: tuple[str, ...]
    ) -> None:
        operand, view, count, name = sink
        for other, other_view, other_count, other_name in others:
            if view is None or other_view is None or _may_share_memory(view, other_view):
                may_be_in_place = other_name in in_place
                if collides(operand, count, other, other_count, may_be_in_place):
                    but = ", but is not the same items" if may_be_in_place else ""
                    raise ValueError(f"{name} overlaps {other_name}{but}")

    def forget_sources(self) -> None:
        """The sinks to come are written only once all that went before has been read."""
        self.operands.clear()

    def length(self, operand: Any) -> int:
        """How many items a source or sink has."""
        if isinstance(operand, Iterator):
            return operand._stop if operand._start <= 0 else 0
        return view_of(operand).size

    def _operand(self, obj: Any, name: str, count: int) -> tuple[Any, View | None]:
        if isinstance(obj, Storage) and obj._type.ndim == 1:
            view = obj._view
            if obj._backend is self.backend and count <= view.size:
                return obj, view
        elif type(obj) is np.ndarray and obj.ndim == 1 and obj.dtype in SCALAR_TYPES:
            if count <= obj.size:
                return obj, obj
        return self._unusual_operand(obj, name, count)

    def _unusual_operand(self, obj: Any, name: str, count: int) -> tuple[Any, View | None]:
        if isinstance(obj, Iterator):
            operand, view, places = obj, None, [(use.view, use.backend) for use in obj._uses]
        else:
            operand = as_array(obj, name, self.stream._queue)
            places = [(view := view_of(operand), getattr(operand, "_backend", None))]
        self._check_operand(name, count, self.length(operand), places)
        return operand, view

    def _check_operand(self, name: str, count: int, length: int, places: list[Any]) -> None:
        for view, backend in places:
            if isinstance(view, ProxyArray):
                raise TypeError(f"{name} is a ProxyArray, which only a make_ function takes")
            if backend not in (None, self.backend):
                raise ValueError(f"{name} is on another device than {self.stream.device!r}")
        if count > length:
            raise ValueError(f"{name} has {length} items, but {count} are asked for")

    # Temporary memory, which lasts until the next job on this stream.

    def take(self, dtype: Dtype, count: int) -> Storage:
        start, size = self.used_bytes, count * dtype.itemsize
        self.used_bytes += -(-size // ALIGNMENT) * ALIGNMENT
        return self._lent.get((start, dtype, count)) or self._memory(start, size, dtype, count)

    def take_zeros(self, dtype: Dtype, count: int) -> Storage:
        array = self.take(dtype, count)
        if count and self.is_real:
            self.stream._queue.clear(array._view.view(np.uint8))
        return array

    def _memory(self, start: int, size: int, dtype: Dtype, count: int) -> Storage:
        allocate, queue = self.backend.memory.allocate, self.stream._queue
        if start + size > _KEPT_BYTES:
            self.used_bytes = start
            return self._typed(allocate(size, queue), dtype, count)
        if self._kept is None:
            self._kept = allocate(_KEPT_BYTES, queue)
        if len(self._lent) >= _MAX_REMEMBERED:
            self._lent.clear()
        array = self._typed(self._kept[start : start + size], dtype, count)
        self._lent[start, dtype, count] = array
        return array

    def _typed(self, memory: View, dtype: Dtype, count: int) -> Storage:
        return Storage(memory.view(dtype)[:count], self.backend)

    def launch(self, kernel: Any, blocks: int, plan: Plan, *args: Any) -> None:
        key = kernel, blocks, self.own_stream, self.operators
        if (launch := plan.launchers.get(key)) is None:
            if not blocks:
                return
            launch = self._launcher(kernel, blocks, plan)
            if len(plan.launchers) >= _MAX_REMEMBERED:
                plan.launchers.clear()
            plan.launchers[key] = launch
        try:
            launch(plan, *args)
        except CompileError:
            with blaming_the_user():
                raise

    def _launcher(self, kernel: Any, blocks: int, plan: Plan) -> Callable[..., None]:
        shape = geometry(blocks, plan.threads, plan.shared_bytes, self.backend.limits)
        return launcher(kernel, OPTIONS, shape, self.own_stream, {}, False, (plan, self.operators))


class _Latest(threading.local):
    job: Job | None = None


_latest = _Latest()


def job_on(stream: Any) -> Job:
    """The job for an algorithm's `stream` argument, by which the objects also pass their own."""
    if stream is None:
        own_stream, stream = None, current.stream
    elif isinstance(stream, Job):
        return stream
    else:
        own_stream = stream = resolve_stream(stream)
    job = _latest.job
    if job is None or job.stream is not stream or job.own_stream is not own_stream:
        job = _latest.job = Job(stream, own_stream)
    job.operands, job.operators, job.used_bytes = [], 0, 0
    return job
