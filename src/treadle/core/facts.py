"""What a device tells about itself, under dpctl's names."""

from __future__ import annotations

from treadle.backends.interface import BackendDevice


class DeviceFacts:
    """The part of `Device` that describes it."""

    __slots__ = ()
    _backend: BackendDevice

    @property
    def is_cpu(self) -> bool:
        """Whether the device is a central processor."""
        return self._backend.device_type == "cpu"

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a graphics processor."""
        return self._backend.device_type == "gpu"

    @property
    def has_aspect_fp16(self) -> bool:
        """Whether kernels can use float16."""
        return "fp16" in self._backend.aspects

    @property
    def has_aspect_fp64(self) -> bool:
        """Whether kernels can use float64."""
        return "fp64" in self._backend.aspects

    @property
    def has_aspect_atomic64(self) -> bool:
        """Whether kernels can use atomics of 64 bits."""
        return "atomic64" in self._backend.aspects

    @property
    def max_work_group_size(self) -> int:
        """The most threads in a block."""
        return self._backend.limits.max_threads_per_block

    @property
    def local_mem_size(self) -> int:
        """The most bytes of shared memory for a block."""
        return self._backend.limits.max_shared_bytes
