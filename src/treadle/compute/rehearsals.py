"""The other kinds of job, which measure an algorithm, compile it, or use the caller's memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.backends.geometry import Geometry, geometry
from treadle.backends.interface import Limits, View
from treadle.backends.memory import address_of, bytes_at
from treadle.compiler.interruptions import compiling, uninterrupted
from treadle.compute.items import Dtype
from treadle.compute.jobs import ALIGNMENT, OPTIONS, Job
from treadle.compute.operands import ProxyArray, as_array, view_of
from treadle.compute.operators import blaming_the_user
from treadle.compute.overlap import Operand, refuse_overlap
from treadle.compute.plans import Plan
from treadle.compute.styles import GPU
from treadle.core.storage import Storage
from treadle.core.stream import Stream
from treadle.kernel.variants import find_variant

_NOWHERE = 1 << 60
_H100_PROCESSORS = 132


def needed_bytes(job: Job) -> int:
    """With room to align the start. It is never 0, which allocators treat specially."""
    return job.used_bytes + ALIGNMENT if job.used_bytes else 1


class Measuring(Job):
    """Checks the arguments, and adds up the temporary memory."""

    is_real = False

    def _memory(self, start: int, size: int, dtype: Dtype, count: int) -> Storage:
        return self._typed(bytes_at(_NOWHERE + start, size, None), dtype, count)

    def launch(self, kernel: Any, blocks: int, plan: Plan, *args: Any) -> None:
        pass


class Compiling(Measuring):
    """Compiles each kernel for the stream's device. Only the arguments' types count."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream, None)
        self.cache_keys: set[str] = set()

    def sink(self, *args: Any, **keywords: Any) -> Any:
        self.forget_sources()
        return super().sink(*args, **keywords)

    def _operand(self, obj: Any, name: str, count: int) -> Any:
        if isinstance(obj, ProxyArray):  # So the real call finds the code without translating.
            return Storage(np.empty(0, obj.dtype), self.backend)
        return super()._operand(obj, name, count)

    def _check_operand(self, name: str, count: int, length: int, places: list[Any]) -> None:
        pass

    def launch(self, kernel: Any, blocks: int, plan: Plan, *args: Any) -> None:
        shape = geometry(max(1, blocks), plan.threads, plan.shared_bytes, Limits())
        with blaming_the_user():
            self.cache_keys.add(self._compile(kernel, shape, (plan, *args)))

    def _compile(self, kernel: Any, shape: Geometry, args: tuple[Any, ...]) -> str:
        use = args[0], self.operators
        variant, _ = find_variant(kernel, OPTIONS, args, self.stream._queue, use)
        return variant.executable(shape).cache_key


class CrossCompiling(Compiling):
    """Compiles for an NVIDIA architecture, with or without such a GPU."""

    processors = _H100_PROCESSORS

    def __init__(self, stream: Stream, arch: str) -> None:
        super().__init__(stream)
        self.style, self.is_cpu, self.arch = GPU, False, arch
        self.has_roomy_blocks = int(arch.removeprefix("sm_")) >= 80

    @compiling
    def _compile(self, kernel: Any, shape: Geometry, args: tuple[Any, ...]) -> str:
        with uninterrupted():
            from treadle.kernel.cross import CrossCompilation
        return CrossCompilation(kernel, OPTIONS, args, shape, self.arch).cache()


class TooSmall(Exception):
    """The caller's temporary storage has run out."""


class Borrowing(Job):
    """Runs in the temporary storage that the caller gave.

    Its launches wait for `finish`, so that nothing has run if the storage turns out too small.
    """

    def __init__(self, stream: Stream, own_stream: Stream | None, temp_storage: Any) -> None:
        self._storage: list[Operand] = []
        super().__init__(stream, own_stream)
        array = as_array(temp_storage, "temp_storage", stream._queue)
        if not view_of(array).flags.c_contiguous:
            raise ValueError("temp_storage must be contiguous")
        if not (isinstance(array, Storage) or self.backend.shares_host_memory):
            raise ValueError(f"temp_storage must be on {stream.device!r}, not on the host")
        self.array = self.sink(array, "temp_storage", view_of(array).size)
        self._storage = self.operands.copy()
        self._bytes: View = view_of(array).view(np.uint8)
        self.size = self._bytes.size

    def restart(self) -> None:
        super().restart()
        self.forget_sources()
        self._launches: list[tuple[int, tuple[Any, ...]]] = []

    def launch(self, *args: Any) -> None:
        self._launches.append((self.operators, args))

    def finish(self) -> None:
        launches, self._launches = self._launches, []
        for operators, args in launches:
            self.operators = operators
            super().launch(*args)

    def forget_sources(self) -> None:
        self.operands = self._storage.copy()

    def source(self, obj: Any, name: str, count: int | None = None) -> Any:
        operand = super().source(obj, name, count)
        refuse_overlap(self._storage[0], self.operands[-1], may_be_in_place=False)
        return operand

    def _memory(self, start: int, size: int, dtype: Dtype, count: int) -> Storage:
        if needed_bytes(self) > self.size:
            raise TooSmall
        first = start + -address_of(self._bytes) % ALIGNMENT
        return self._lend(self._bytes[first : first + size], start, dtype, count)
