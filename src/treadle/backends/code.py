"""What a back end makes of a kernel: code that a queue can launch, and facts about it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from treadle.backends.geometry import Geometry


class Attributes(NamedTuple):
    """What a kernel takes and allows on one device. Sizes are in bytes."""

    max_threads_per_block: int
    shared_size_bytes: int
    local_size_bytes: int
    max_dynamic_shared_size_bytes: int
    const_size_bytes: int = 0
    num_regs: int = 0
    ptx_version: int = 0
    binary_version: int = 0
    cache_mode_ca: bool = False
    preferred_shared_memory_carveout: int = -1
    cluster_size_must_be_set: bool = False
    required_cluster_width: int = 0
    required_cluster_height: int = 0
    required_cluster_depth: int = 0
    non_portable_cluster_size_allowed: bool = False
    cluster_scheduling_policy_preference: int = 0


class Configured(NamedTuple):
    """A kernel that is ready to be launched in one shape."""

    function: Function
    config: Any
    """What the function's `configure` gave."""
    geometry: Geometry
    origin: Callable[[], object]
    """Gives what the user knows the kernel as, without keeping that alive."""


class Function(ABC):
    """A kernel's code, loaded on one device."""

    @property
    @abstractmethod
    def attributes(self) -> Attributes:
        """What the kernel takes and allows."""

    @abstractmethod
    def configure(self, geometry: Geometry) -> Any:
        """What launches need for a geometry, which this refuses if it cannot run."""

    @abstractmethod
    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """How many such blocks one multiprocessor holds at once."""

    @abstractmethod
    def resident_clusters(self, geometry: Geometry) -> int:
        """How many clusters of a geometry the whole device holds at once."""


class Executable(Function):
    """A Python kernel's program, compiled for one device."""

    cache_key: str
    """Its name in the disk cache."""

    @property
    @abstractmethod
    def source(self) -> str:
        """The code that was given to the target's compiler."""

    @property
    @abstractmethod
    def assembly(self) -> str:
        """The code that the target's compiler made."""
