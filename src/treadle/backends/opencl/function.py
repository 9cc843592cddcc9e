"""A built kernel, and the launches that it allows."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.backends.code import Attributes, Function
from treadle.backends.geometry import Geometry, check_priority
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.inheritance import inherited
from treadle.backends.opencl.source import NO_COOPERATION
from treadle.compiler.interruptions import uninterrupted
from treadle.errors import LaunchError, UnsupportedError

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice


class Config(NamedTuple):
    """A launch as the driver takes it."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    shared_bytes: int


class OpenCLFunction(Function):
    def __init__(self, device: OpenCLDevice, program: Any, symbol: str) -> None:
        inherited(self)
        self.device = device
        self.program = program
        with uninterrupted():  # PyOpenCL imports modules here.
            self.kernel = cl.Kernel(program, symbol)
        # Before any argument is set, since local ones count once they are.
        shared, limits = self._info("LOCAL_MEM_SIZE"), device.limits
        self._attributes = Attributes(
            max_threads_per_block=min(self._info("WORK_GROUP_SIZE"), limits.max_threads_per_block),
            shared_size_bytes=shared,
            local_size_bytes=self._info("PRIVATE_MEM_SIZE"),
            max_dynamic_shared_size_bytes=max(0, limits.max_shared_bytes - shared),
        )
        self._required_block = tuple(self._info("COMPILE_WORK_GROUP_SIZE"))

    @property
    def attributes(self) -> Attributes:
        return self._attributes

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """An estimate from threads and local memory, since OpenCL does not tell."""
        if threads > self._attributes.max_threads_per_block:
            return 0
        shared = max(1, self._attributes.shared_size_bytes + shared_bytes)
        by_threads = self.device.hardware.max_threads_per_multiprocessor // threads
        return min(by_threads, self.device.limits.max_shared_bytes // shared)

    def resident_clusters(self, geometry: Geometry) -> int:
        raise UnsupportedError("OpenCL has no clusters")

    def configure(self, geometry: Geometry) -> Config:
        if geometry.is_cooperative:
            raise UnsupportedError(NO_COOPERATION)
        threads, allowed = math.prod(geometry.block), self._attributes
        if any(self._required_block) and geometry.block != self._required_block:
            raise LaunchError(
                f"the kernel requires blocks of {self._required_block}, not {geometry.block}"
            )
        if threads > allowed.max_threads_per_block:
            raise LaunchError(
                f"a block of {threads} threads is over the limit of "
                f"{allowed.max_threads_per_block} "
                f"that {self.device.hardware.name} has for this kernel"
            )
        shared, limit = allowed.shared_size_bytes, self.device.limits.max_shared_bytes
        if shared + geometry.shared_bytes > limit:
            raise LaunchError(
                f"{shared + geometry.shared_bytes} bytes of shared memory, of which the built "
                f"kernel takes {shared}, are over the limit of {limit}"
            )
        check_priority(dict(geometry.hints).get("priority", 0), self.device.priorities)
        size = tuple(map(operator.mul, geometry.grid, geometry.block))
        return Config(size, geometry.block, geometry.shared_bytes)

    def _info(self, name: str) -> Any:
        query = getattr(cl.kernel_work_group_info, name)
        return self.kernel.get_work_group_info(query, self.device.cl_device)
