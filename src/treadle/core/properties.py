"""What a device tells about its sizes, limits and features."""

from __future__ import annotations

from typing import Any

from treadle.backends.interface import BackendDevice


class DeviceProperties:
    """A device's sizes, limits and features, read when asked for. Memory is in bytes.

    Every device has those listed here. A CUDA device also has each other attribute of its driver,
    in lower case and without `CU_DEVICE_ATTRIBUTE_`, as an integer.
    """

    max_threads_per_block: int
    max_threads_per_multiprocessor: int
    max_block_dim_x: int
    max_block_dim_y: int
    max_block_dim_z: int
    max_grid_dim_x: int
    max_grid_dim_y: int
    max_grid_dim_z: int
    max_shared_memory_per_block: int
    max_shared_memory_per_block_optin: int
    max_shared_memory_per_multiprocessor: int
    total_constant_memory: int
    warp_size: int
    multiprocessor_count: int
    compute_capability_major: int
    compute_capability_minor: int
    clock_rate: int
    """In kilohertz."""
    l2_cache_size: int
    """On the CPU, one core's."""
    integrated: bool
    unified_addressing: bool
    can_map_host_memory: bool
    managed_memory: bool
    concurrent_managed_access: bool
    memory_pools_supported: bool
    concurrent_kernels: bool
    stream_priorities_supported: bool
    cooperative_launch: bool
    cluster_launch: bool

    __slots__ = ("_backend",)

    def __init__(self, backend: BackendDevice) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        try:
            if name.islower() and not name.startswith("_"):
                value = self._backend.attribute(name.upper())
                return bool(value) if _LISTED.get(name) == "bool" else value
        except KeyError:
            pass
        raise AttributeError(f"the device has no property {name!r}", name=name, obj=self)

    def __dir__(self) -> list[str]:
        return list(_LISTED)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={getattr(self, name)}" for name in _LISTED)
        return f"DeviceProperties({values})"


_LISTED = DeviceProperties.__annotations__
