"""The CPU's answers to the questions that CUDA asks of a device."""

from __future__ import annotations

from collections.abc import Callable

from treadle.backends.interface import BackendDevice
from treadle.backends.native.topology import data_caches
from treadle.compiler.interruptions import uninterrupted


def attribute(cpu: BackendDevice, name: str) -> int:
    """A limit is an H100's, and a fact about the hardware is 0 where the system does not tell."""
    if name in _MEASURED:
        return _MEASURED[name]()
    limits, hardware = cpu.limits, cpu.hardware
    return {
        "MAX_THREADS_PER_BLOCK": limits.max_threads_per_block,
        **{f"MAX_BLOCK_DIM_{a}": n for a, n in zip("XYZ", limits.max_block_dim, strict=True)},
        **{f"MAX_GRID_DIM_{a}": n for a, n in zip("XYZ", limits.max_grid_dim, strict=True)},
        "MAX_SHARED_MEMORY_PER_BLOCK": limits.max_static_shared_bytes,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": limits.max_shared_bytes,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": limits.max_shared_bytes,
        "TOTAL_CONSTANT_MEMORY": 64 << 10,
        "WARP_SIZE": 32,
        "COMPUTE_CAPABILITY_MAJOR": hardware.compute_capability[0],
        "COMPUTE_CAPABILITY_MINOR": hardware.compute_capability[1],
        "MULTIPROCESSOR_COUNT": hardware.multiprocessor_count,
        "MAX_THREADS_PER_MULTIPROCESSOR": hardware.max_threads_per_multiprocessor,
        "INTEGRATED": True,
        "UNIFIED_ADDRESSING": True,
        "CAN_MAP_HOST_MEMORY": True,
        "MANAGED_MEMORY": True,
        "CONCURRENT_MANAGED_ACCESS": True,
        "MEMORY_POOLS_SUPPORTED": True,
        "CONCURRENT_KERNELS": True,
        "COOPERATIVE_LAUNCH": True,
        "CLUSTER_LAUNCH": True,
        "STREAM_PRIORITIES_SUPPORTED": False,
    }[name]


def _kilohertz() -> int:
    with uninterrupted():
        import psutil
    clock = psutil.cpu_freq() if hasattr(psutil, "cpu_freq") else None
    return round(1000 * (clock.max or clock.current)) if clock else 0


def _l2_bytes() -> int:
    return next((cache.size for cache in data_caches(0) if cache.level == 2), 0)


_MEASURED: dict[str, Callable[[], int]] = {"CLOCK_RATE": _kilohertz, "L2_CACHE_SIZE": _l2_bytes}
