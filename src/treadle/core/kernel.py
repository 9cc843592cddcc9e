"""Kernels from object code, and the attributes and occupancy of any compiled kernel."""

from __future__ import annotations

import bisect
import ctypes
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

from treadle.backends.code import Configured, Function
from treadle.backends.geometry import Geometry, whole_number
from treadle.backends.loading import Entry, ParamInfo
from treadle.compiler.cache import Cache
from treadle.core.arguments import launcher
from treadle.core.current import resolve_stream
from treadle.core.device import Device
from treadle.core.stream import Stream, StreamLike
from treadle.errors import LaunchError

if TYPE_CHECKING:
    from treadle.core.launching import LaunchConfig
    from treadle.core.object_code import ObjectCode

T = TypeVar("T")
FunctionFor: TypeAlias = Callable[[Device], Function]


class _Attribute(Generic[T]):
    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, view: KernelAttributes | None, owner: type) -> T:
        if view is None:
            return self  # type: ignore[return-value]
        value: T = getattr(view._function_for(Device(view._device)).attributes, self._name)
        return value


class KernelAttributes:
    """What a kernel takes and allows on the current device; `attributes[device]` names another."""

    __slots__ = ("_function_for", "_device")
    __iter__ = None  # Or Python would iterate by indexing.

    max_threads_per_block = _Attribute[int]("The largest block that can be launched.")
    shared_size_bytes = _Attribute[int]("The static shared memory of a block.")
    const_size_bytes = _Attribute[int]("The constant memory that the code declares.")
    local_size_bytes = _Attribute[int]("The local memory of a thread.")
    num_regs = _Attribute[int]("The registers of a thread.")
    ptx_version = _Attribute[int]("The virtual architecture of the code, such as 90.")
    binary_version = _Attribute[int]("The real architecture of the code, such as 90.")
    cache_mode_ca = _Attribute[bool]("Whether ptxas was given --dlcm=ca.")
    max_dynamic_shared_size_bytes = _Attribute[int]("The largest `shmem_size` of a launch.")
    preferred_shared_memory_carveout = _Attribute[int]("Shared memory's percentage of L1, or -1.")
    cluster_size_must_be_set = _Attribute[bool]("Whether the kernel runs only in clusters.")
    required_cluster_width = _Attribute[int]("The x size of cluster that the code fixes, or 0.")
    required_cluster_height = _Attribute[int]("The y size of cluster that the code fixes, or 0.")
    required_cluster_depth = _Attribute[int]("The z size of cluster that the code fixes, or 0.")
    non_portable_cluster_size_allowed = _Attribute[bool]("Whether a cluster may pass 8 blocks.")
    cluster_scheduling_policy_preference = _Attribute[int]("The driver's number for the policy.")

    def __init__(self, function_for: FunctionFor, device: Device | None = None) -> None:
        self._function_for = function_for
        self._device = device

    def __getitem__(self, device: Device | int | str) -> KernelAttributes:
        return KernelAttributes(self._function_for, Device(device))


class MaxPotentialBlockSizeOccupancyResult(NamedTuple):
    """The block that keeps most threads resident, and how many of them fill the device."""

    min_grid_size: int
    max_block_size: int


class KernelOccupancy:
    """How much of a kernel fits at once on the current device, or on a given stream's."""

    def __init__(self, function_for: FunctionFor) -> None:
        self._function_for = function_for

    def max_active_blocks_per_multiprocessor(
        self, block_size: int, dynamic_shared_memory_size: int
    ) -> int:
        """How many such blocks a multiprocessor holds, which is 0 if they cannot be launched."""
        return self._function_for(Device()).resident_blocks(
            whole_number(block_size, "block_size", 1),
            whole_number(dynamic_shared_memory_size, "the size of dynamic shared memory", 0),
        )

    def max_potential_block_size(
        self, dynamic_shared_memory_needed: int | Callable[[int], int], block_size_limit: int
    ) -> MaxPotentialBlockSizeOccupancyResult:
        """The largest of the blocks that keep most threads resident.

        The shared memory may be a function of the block's size. A limit of 0 means none.
        """
        device, needed = Device(), dynamic_shared_memory_needed
        if hasattr(needed, "getPtr"):  # A C function, as cuda.bindings wraps it.
            needed = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(int(cast(int, needed)))
        largest = self._function_for(device).attributes.max_threads_per_block
        largest = min(largest, whole_number(block_size_limit, "block_size_limit", 0) or largest)
        warp = device.properties.warp_size
        sizes = (*range(warp, largest, warp), largest)
        role = "the size of dynamic shared memory"
        shared = {
            n: whole_number(needed(n) if callable(needed) else needed, role, 0) for n in sizes
        }
        count = self._for_comparing_blocks(largest).resident_blocks
        best = max(sizes, key=lambda size: (size * count(size, shared[size]), size))
        if not (blocks := self.max_active_blocks_per_multiprocessor(best, shared[best])):
            raise LaunchError("no block can have that much shared memory")
        grid = blocks * device.properties.multiprocessor_count
        return MaxPotentialBlockSizeOccupancyResult(grid, best)

    def available_dynamic_shared_memory_per_block(
        self, num_blocks_per_multiprocessor: int, block_size: int
    ) -> int:
        """The most dynamic shared memory with which a multiprocessor holds that many blocks."""
        blocks = whole_number(num_blocks_per_multiprocessor, "the number of blocks", 1)

        def is_too_much(size: int) -> bool:
            return self.max_active_blocks_per_multiprocessor(block_size, size) < blocks

        if is_too_much(0):
            raise LaunchError(f"{blocks} blocks of {block_size} threads overfill a multiprocessor")
        most = self._function_for(Device()).attributes.max_dynamic_shared_size_bytes
        return bisect.bisect_left(range(most + 1), True, key=is_too_much) - 1

    def max_potential_cluster_size(self, config: LaunchConfig, *, stream: StreamLike) -> int:
        """The most such blocks that a cluster can have. The config's own cluster is ignored."""
        device = resolve_stream(stream).device
        function, geometry = self._function_for(device), config._geometry(device)
        fixed = function.attributes
        required = (
            fixed.required_cluster_width,
            fixed.required_cluster_height,
            fixed.required_cluster_depth,
        )
        sizes = range(device._backend.limits.max_cluster_blocks, 0, -1)
        for shape in [required] if all(required) else [(size, 1, 1) for size in sizes]:
            if function.resident_clusters(geometry._replace(grid=shape, cluster=shape)):
                return math.prod(shape)
        return 0

    def max_active_clusters(self, config: LaunchConfig, *, stream: StreamLike) -> int:
        """How many of the config's clusters the device holds at once."""
        device = resolve_stream(stream).device
        return self._function_for(device).resident_clusters(config._geometry(device))

    def _for_comparing_blocks(self, largest: int) -> Function:
        return self._function_for(Device())


class Kernel:
    """A kernel of an `ObjectCode`, for `launch` on any device that can load the code."""

    _code: ObjectCode
    _symbol: str
    _entries: dict[Device, Entry]
    _configs: Cache[tuple[Device, Geometry], Any]

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError("Kernel is not made directly: use ObjectCode.get_kernel()")

    @classmethod
    def _create(cls, code: ObjectCode, symbol: str) -> Kernel:
        kernel = cls.__new__(cls)
        kernel._code, kernel._symbol, kernel._entries = code, symbol, {}
        kernel._configs = Cache(f"launches of {symbol}", 64)
        kernel._entry(Device())
        return kernel

    @property
    def attributes(self) -> KernelAttributes:
        """What the kernel takes and allows."""
        return KernelAttributes(self._entry)

    @property
    def occupancy(self) -> KernelOccupancy:
        """How much of the kernel fits on a device at once."""
        return KernelOccupancy(self._entry)

    @property
    def num_arguments(self) -> int:
        """How many arguments the kernel takes."""
        return len(self.arguments_info)

    @property
    def arguments_info(self) -> list[ParamInfo]:
        """The offset and size of each argument, in bytes."""
        return list(next(iter(self._entries.values())).parameters)

    @property
    def handle(self) -> int:
        """The driver's handle of the kernel on the current device."""
        return self._entry(Device()).handle

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel):
            return NotImplemented
        return self._code is other._code and self._symbol == other._symbol

    def __hash__(self) -> int:
        return hash((self._code, self._symbol))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._code.get_kernel, (self._symbol,)

    def __repr__(self) -> str:
        return f"<Kernel {self._symbol}>"

    def _entry(self, device: Device) -> Entry:
        if device not in self._entries:
            self._entries[device] = self._code._library(device).entry(self._symbol)
        return self._entries[device]

    def _launcher(self, geometry: Geometry, stream: Stream) -> Callable[..., None]:
        device = stream.device
        entry = self._entry(device)
        if (config := self._configs.get((device, geometry))) is None:
            config = entry.configure(geometry)
            self._configs.put((device, geometry), config)
        return launcher(self._symbol, Configured(entry, config, geometry, lambda: self), stream)
