"""Answers for a Python kernel with any block, though its code is compiled for one at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from treadle.backends.code import Attributes, Executable, Function
from treadle.backends.geometry import Geometry
from treadle.core.device import Device
from treadle.core.kernel import KernelOccupancy
from treadle.kernel.variants import Variant


class AnyBlock(Function):
    """A variant as it was last launched. Asked about another block, it compiles for that."""

    def __init__(self, variant: Variant, shape: Geometry, max_threads: int | None) -> None:
        self._variant = variant
        self._shape = shape
        most = variant.backend.limits.max_threads_per_block
        self._max_threads = min(max_threads or most, most)

    def compiled_for(self, threads: int) -> Executable:
        block = self._shape.block if math.prod(self._shape.block) == threads else (threads, 1, 1)
        return self._variant.executable(self._shape._replace(block=block))

    @property
    def attributes(self) -> Attributes:
        own = self._variant.executable(self._shape).attributes
        return own._replace(max_threads_per_block=self._max_threads)

    def configure(self, geometry: Geometry) -> Any:
        return self._variant.executable(geometry).configure(geometry)

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        if threads > self._max_threads:
            return 0
        return self.compiled_for(threads).resident_blocks(threads, shared_bytes)

    def resident_clusters(self, geometry: Geometry) -> int:
        shape = self._shape._replace(block=geometry.block)
        return self._variant.executable(shape).resident_clusters(geometry)


class AnyBlockOccupancy(KernelOccupancy):
    _function_for: Callable[[Device], AnyBlock]

    def _for_comparing_blocks(self, largest: int) -> Function:
        """One compilation, where each size's own code would take dozens."""
        return self._function_for(Device()).compiled_for(largest)
