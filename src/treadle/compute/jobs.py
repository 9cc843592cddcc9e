"""A job is one call of an algorithm: it checks the arguments, lends memory and launches.

An algorithm is written once, against a job. Other kinds of job, in `rehearsals`, only add up its
memory, or only compile its kernels.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import numpy as np

from treadle.backends.geometry import Geometry, geometry
from treadle.backends.interface import BackendDevice, Queue, Submit, View
from treadle.compiler.cache import Cache, memoized
from treadle.compiler.frontend.functions import Options
from treadle.compiler.interruptions import cached_property
from treadle.compiler.types import SCALAR_TYPES, check_dtype
from treadle.compute.analysis import Trial, ask
from treadle.compute.items import Dtype
from treadle.compute.operands import (
    ENDLESS,
    Iterator,
    ProxyValue,
    ProxyView,
    as_array,
    view_of,
    whole,
)
from treadle.compute.operators import blaming_the_user, function_of
from treadle.compute.overlap import Operand, overlaps_itself, refuse_overlap
from treadle.compute.plans import Plan
from treadle.compute.styles import has_aspect, style_of
from treadle.compute.values import host_value
from treadle.core.current import current, resolve_stream
from treadle.core.storage import Storage
from treadle.core.stream import Stream
from treadle.errors import CompileError, UnsupportedError
from treadle.kernel.launcher import launcher, prepare
from treadle.kernel.variants import Variant

OPTIONS = Options()
ALIGNMENT = 256
KEPT_BYTES = 256 << 10
"""A thread keeps so much temporary memory for its latest stream, so small calls allocate none."""
_MAX_REMEMBERED = 64
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
_ndarray = np.ndarray
may_share_memory = inspect.unwrap(np.may_share_memory)
"""Without the search for overrides, which takes longer than the test."""


@memoized(256)
def _is_item(dtype: Dtype) -> bool:
    try:
        check_dtype(dtype)
    except TypeError:
        return False
    return True


def fresh(queue: Queue, dtype: Dtype, count: int) -> Storage:
    """Temporary memory that is not kept."""
    memory = queue.device.memory.allocate(count * dtype.itemsize, queue)
    return Storage(memory.view(dtype)[:count], queue.device)


class Job:
    is_real = True
    """Whether the kernels run. If not, the algorithm must change nothing on the host either."""

    def __init__(self, stream: Stream, own_stream: Stream | None) -> None:
        self.stream = stream
        self.own_stream = own_stream
        self.queue = stream._queue
        self.backend: BackendDevice = stream._queue.device
        self.style = style_of(self.backend)
        self.is_cpu = self.style.is_cpu
        self.has_roomy_blocks = self.backend.limits.max_shared_bytes >= 96 << 10
        """Whether a block may have 96 KiB of shared memory, and not only 64."""
        # A graph may run beside the stream that it was captured from, so its calls share nothing.
        self._most_kept = 0 if self.queue.is_capturing else KEPT_BYTES
        self._kept: View | None = None
        self._lent: dict[Hashable, Storage] = {}
        self.restart()

    def restart(self) -> None:
        self.operands: list[Operand] = []
        self.operators = 0
        """A hash of their code."""
        self.used_bytes = 0
        self.may_be_in_place = False

    @cached_property
    def processors(self) -> int:
        """The device's cores or multiprocessors."""
        return self.backend.hardware.multiprocessor_count

    @cached_property
    def histories(self) -> Cache[Hashable, Any]:
        """What `replays` knows of the calls so far."""
        return Cache("histories of algorithms", _MAX_REMEMBERED)

    def has(self, aspect: str) -> bool:
        """The style decides first, since a job may compile for another device than its own."""
        return self.style.may_wait or has_aspect(self.backend, aspect)

    def atomic_type(self, most: int) -> Dtype:
        """For numbers up to `most` that many blocks update."""
        if self.has("atomic64"):
            return _INT64
        if most >= 1 << 31:
            name = self.backend.hardware.name
            raise UnsupportedError(f"{name} has no 64-bit atomics, so it cannot count to {most}")
        return _INT32

    # Arguments. Name the sources first, since each sink is compared with all before it.

    def count(self, number: Any, name: str) -> int:
        return number if type(number) is int and 0 <= number <= ENDLESS else whole(number, name)

    def operator(self, op: object, name: str) -> Any:
        function = op if type(op) is FunctionType else function_of(op, name)
        self.operators ^= id(getattr(function, "__code__", type(function)))
        return function

    def ask(self, judge: Callable[[Trial], Any], op: Any, *dtypes: Dtype) -> Any:
        """The only way in which an operator may guide the choice of launches."""
        return ask(judge, op, *dtypes)

    def value(self, value: Any, name: str, *beside: Dtype | None) -> tuple[Any, Dtype]:
        """A host value and its type."""
        if type(value) is _ndarray and value.shape == (1,) and value.dtype in SCALAR_TYPES:
            return value[0], value.dtype
        if type(value) is ProxyValue:
            if self.is_real:
                raise TypeError(f"{name} is a ProxyValue, which only a make_ function takes")
            value = np.zeros(1, value.dtype)
        return host_value(value, name, *beside)

    def source(self, obj: Any, name: str, count: int | None = None) -> Any:
        """An input of which `count` items are read, or any. Its `dtype` is theirs."""
        if type(obj) is _ndarray:  # The two usual cases come first.
            is_typed = obj.dtype in SCALAR_TYPES or _is_item(obj.dtype)
            if is_typed and obj.ndim == 1 and (count or 0) <= obj.size:
                self.operands.append((obj, None, obj.size if count is None else count, name, False))
                return obj
        elif isinstance(obj, Storage) and obj._bounds and obj._backend is self.backend:  # noqa: SIM102
            if (count or 0) <= (size := obj._view.size):
                self.operands.append(
                    (obj, obj._bounds, size if count is None else count, name, False)
                )
                return obj
        operand = self._operand(obj, name, count or 0)
        if isinstance(operand, Iterator) and not operand._is_readable:
            raise TypeError(f"{name} is an iterator that cannot be read")
        count = self.length(operand) if count is None else count
        self.operands.append((operand, None, count, name, False))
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
        bounds, least = None, 0 if may_be_short else count
        if type(obj) is _ndarray:
            is_plain: Any = obj.dtype in SCALAR_TYPES or _is_item(obj.dtype)
            is_plain = is_plain and obj.flags.carray and obj.ndim == 1 and least <= obj.size
        elif is_plain := isinstance(obj, Storage) and obj._backend is self.backend:
            bounds = obj._bounds
            is_plain = bounds and obj._is_writable and least <= obj._view.size
        if not is_plain:
            obj, bounds = self._operand(obj, name, least), None
            if not (obj.flags.writeable if isinstance(obj, _ndarray) else obj._is_writable):
                raise ValueError(f"{name} is read-only")
            if overlaps_itself(obj, count):
                raise ValueError(f"{name} overlaps itself")
        for other in self.operands:
            if bounds and other[1]:
                may_overlap = other[1][0] < bounds[1] and bounds[0] < other[1][1]
            else:
                are_numpy = type(obj) is _ndarray is type(other[0])
                may_overlap = not are_numpy or may_share_memory(obj, other[0])
            if may_overlap:
                self.may_be_in_place = True
                refuse_overlap((obj, bounds, count, name, True), other, other[3] in in_place)
        self.operands.append((obj, bounds, count, name, True))
        return obj

    def forget_sources(self) -> None:
        """The sinks to come are written only once all that went before has been read."""
        self.operands.clear()

    def length(self, operand: Any) -> int:
        """How many items a source or sink has."""
        if isinstance(operand, _ndarray):
            return operand.size
        if isinstance(operand, Storage):
            return operand._view.size
        return operand._stop if operand._start <= 0 else 0

    def _operand(self, obj: Any, name: str, count: int) -> Any:
        if isinstance(obj, Iterator):
            places = [(use.view, use.backend) for use in obj._uses]
        else:
            obj = as_array(obj, name, self.stream._queue)
            places = [(view_of(obj), getattr(obj, "_backend", None))]
        self._check_operand(name, count, self.length(obj), places)
        return obj

    def _check_operand(self, name: str, count: int, length: int, places: list[Any]) -> None:
        for view, backend in places:
            if isinstance(view, ProxyView):
                raise TypeError(f"{name} is a ProxyArray, which only a make_ function takes")
            if backend not in (None, self.backend):
                raise ValueError(f"{name} is on another device than {self.stream.device!r}")
        if count > length:
            raise ValueError(f"{name} has {length} items, but {count} are asked for")

    # Temporary memory, which lasts until the next job on this stream.

    @cached_property
    def nothing(self) -> Storage:
        """Words for a kernel that will use none."""
        return Storage(np.empty(0, np.uint64), self.backend)

    def take(self, dtype: Dtype, count: int) -> Storage:
        start, size = self.used_bytes, count * dtype.itemsize
        self.used_bytes += -(-size // ALIGNMENT) * ALIGNMENT
        return self._lent.get((start, dtype, count)) or self._memory(start, size, dtype, count)

    def take_zeros(self, dtype: Dtype, count: int) -> Storage:
        array = self.take(dtype, count)
        if self.is_real and count:
            self.stream._queue.clear(array._view.view(np.uint8))
        return array

    def _memory(self, start: int, size: int, dtype: Dtype, count: int) -> Storage:
        if start + size > self._most_kept:
            self.used_bytes = start
            return fresh(self.queue, dtype, count)
        if self._kept is None:
            self._kept = self.backend.memory.allocate(self._most_kept, self.queue)
        return self._lend(self._kept[start : start + size], start, dtype, count)

    def _lend(self, memory: View, start: int, dtype: Dtype, count: int) -> Storage:
        if len(self._lent) >= _MAX_REMEMBERED:
            self._lent.clear()
        array = self._lent[start, dtype, count] = self._typed(memory, dtype, count)
        return array

    def _typed(self, memory: View, dtype: Dtype, count: int) -> Storage:
        return Storage(memory.view(dtype)[:count], self.backend)

    def launch(self, kernel: Any, blocks: int, plan: Plan, *args: Any) -> None:
        self.operands.clear()  # All are named by now, and the job outlives the call.
        key = kernel, blocks, self.own_stream, self.operators
        if (launch := plan.launchers.get(key)) is None:
            if not blocks:
                return
            launch = self.launcher_for(kernel, blocks, plan)
            if len(plan.launchers) >= _MAX_REMEMBERED:
                plan.launchers.clear()
            plan.launchers[key] = launch
        try:
            launch(plan, *args)
        except CompileError:
            with blaming_the_user():
                raise

    def launcher_for(self, kernel: Any, blocks: int, plan: Plan) -> Callable[..., None]:
        """What `launch` calls, for those who keep it. It takes the plan and the arguments."""
        shape = self._shape(blocks, plan)
        return launcher(kernel, OPTIONS, shape, self.own_stream, {}, False, (plan, self.operators))

    def prepared(
        self, kernel: Any, blocks: int, plan: Plan, *args: Any
    ) -> tuple[Variant, tuple[Any, ...], Callable[[Queue], Submit]]:
        """What `launch` would submit, for those who will repeat it."""
        shape, use = self._shape(blocks, plan), (plan, self.operators)
        return prepare(
            kernel, OPTIONS, shape, (plan, *args), self.queue, use, False, lambda: kernel
        )

    def _shape(self, blocks: int, plan: Plan) -> Geometry:
        return geometry(blocks, plan.threads, plan.shared_bytes, self.backend.limits)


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
    if (
        job is None
        or job.stream is not stream
        or job.own_stream is not own_stream
        or job.queue is not stream._queue
    ):
        job = _latest.job = Job(stream, own_stream)
    job.restart()
    return job
