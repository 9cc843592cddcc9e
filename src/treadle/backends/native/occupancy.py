"""How many blocks the CPU says that it holds at once. It could hold any number, so the figures are
an H100's: what launches here must launch there."""

from __future__ import annotations

import math

from treadle.backends.code import Attributes
from treadle.backends.geometry import Geometry
from treadle.backends.native.device import CPU
from treadle.compiler import ir
from treadle.errors import LaunchError

# An H100 has this many multiprocessors, and each holds this much.
_MULTIPROCESSORS = 132
_THREADS, _BLOCKS, _SHARED_BYTES = 2048, 32, 228 << 10
_SHARED_UNIT, _RESERVED_SHARED_BYTES = 128, 1 << 10
"""A block's shared memory is rounded up to the first, and the driver adds the second."""


def attributes(program: ir.Program) -> Attributes:
    shared = ir.static_bytes(program, "shared")
    return Attributes(
        max_threads_per_block=CPU.limits.max_threads_per_block,
        shared_size_bytes=shared,
        local_size_bytes=ir.static_bytes(program, "local"),
        max_dynamic_shared_size_bytes=CPU.limits.max_shared_bytes - shared,
        non_portable_cluster_size_allowed=True,
    )


def _fitting(kernel: Attributes, threads: int, shared_bytes: int, most_threads: int) -> int:
    """The blocks that fit in one multiprocessor, if it holds `most_threads`."""
    if threads > kernel.max_threads_per_block:
        return 0
    warps = -(-threads // ir.WARP_SIZE)
    units = -(-(kernel.shared_size_bytes + shared_bytes + _RESERVED_SHARED_BYTES) // _SHARED_UNIT)
    by_threads, by_memory = (
        most_threads // ir.WARP_SIZE // warps,
        _SHARED_BYTES // _SHARED_UNIT // units,
    )
    return min(_BLOCKS, by_threads, by_memory)


def _capacity(kernel: Attributes, threads: int, shared_bytes: int) -> int:
    """The blocks that an H100 holds at best, or one for each core if those are more."""
    each = _fitting(kernel, threads, shared_bytes, _THREADS)
    return each and max(each * _MULTIPROCESSORS, CPU.hardware.multiprocessor_count)


def resident_blocks(kernel: Attributes, threads: int, shared_bytes: int) -> int:
    hardware = CPU.hardware
    each = _fitting(kernel, threads, shared_bytes, hardware.max_threads_per_multiprocessor)
    return min(each, _capacity(kernel, threads, shared_bytes) // hardware.multiprocessor_count)


def resident_clusters(kernel: Attributes, geometry: Geometry) -> int:
    each = resident_blocks(kernel, math.prod(geometry.block), geometry.shared_bytes)
    blocks = each * CPU.hardware.multiprocessor_count
    return blocks and max(1, blocks // math.prod(geometry.cluster))


def check_cooperative(kernel: Attributes, geometry: Geometry) -> None:
    blocks, threads = math.prod(geometry.grid), math.prod(geometry.block)
    if blocks > (limit := _capacity(kernel, threads, geometry.shared_bytes)):
        raise LaunchError(
            f"a cooperative grid of {blocks} blocks is over the limit of {limit}: no more such "
            "blocks can run at once on an H100; launch fewer, and loop over the work"
        )
