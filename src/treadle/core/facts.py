"""What a device tells about itself, under dpctl's names. Each is read when first asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from treadle.backends.interface import BackendDevice
from treadle.core import typing as enums

if TYPE_CHECKING:
    from treadle.core.typing import (
        FpConfig,
        GlobalMemCacheType,
        LocalMemType,
        MemoryOrder,
        MemoryScope,
        PartitionProperty,
    )

ASPECT_PREFIX = "has_aspect_"


class _Fact:
    """A read-only attribute, which a function reads from the back end by the attribute's name."""

    def __init__(self, doc: str, read: Callable[[BackendDevice, str], object]) -> None:
        self.__doc__ = doc
        self._read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, device: DeviceFacts | None, owner: type) -> object:
        return self if device is None else self._read(device._backend, self._name)


def _stored(doc: str) -> Any:
    return _Fact(doc, lambda backend, name: getattr(backend.facts, name))


def _member(enum: str, doc: str) -> Any:
    return _Fact(doc, lambda backend, name: getattr(enums, enum)(getattr(backend.facts, name)))


def _members(enum: str, doc: str) -> Any:
    def read(backend: BackendDevice, name: str) -> object:
        return tuple(filter(getattr(backend.facts, name).__contains__, getattr(enums, enum)))

    return _Fact(doc, read)


def _width() -> Any:
    def read(backend: BackendDevice, name: str) -> object:
        field, _, item = name.rpartition("_")
        return getattr(backend.facts, field)[item]

    return _Fact("The items of that C type in a vector, or 0 if the device lacks the type.", read)


def _aspect(doc: str) -> Any:
    def read(backend: BackendDevice, name: str) -> bool:
        aspect = name.removeprefix(ASPECT_PREFIX)
        return aspect == backend.device_type or aspect in backend.facts.aspects

    return _Fact(doc, read)


class DeviceFacts:
    """The part of `Device` that describes it. A number that nothing tells is 0."""

    __slots__ = ()
    _backend: BackendDevice

    # Identity
    vendor: str = _stored("Who made the hardware, or empty if the system does not tell.")
    vendor_id: int = _stored("The vendor's number, which is usually its PCI one.")
    version: str = _stored(
        "The OpenCL version, the compute capability, or the CPU's model and triple."
    )
    driver_version: str = _stored("The version of the driver, or on the CPU of LLVM.")
    is_available: bool = _stored("Whether the driver offers the device for use.")

    # Launches
    max_compute_units: int = _stored("The multiprocessors or cores.")
    max_clock_frequency: int = _stored("In megahertz.")
    max_work_group_size: int = _stored(
        "The most threads in a block. treadle's kernels take at most 1,024."
    )
    max_num_sub_groups: int = _stored("The most warps, or OpenCL's sub-groups, in a block.")
    sub_group_sizes: tuple[int, ...] = _stored("The widths of the device's own warps.")
    max_parameter_size: int = _stored("The most bytes of arguments to a kernel.")
    profiling_timer_resolution: int = _stored("The nanoseconds that a timed event can tell apart.")

    # Memory, in bytes
    global_mem_size: int = _stored("The size of the device's memory.")
    max_mem_alloc_size: int = _stored("The size of the largest allocation.")
    global_mem_cache_type: GlobalMemCacheType = _member(
        "GlobalMemCacheType", "How global memory is cached."
    )
    global_mem_cache_size: int = _stored("The size of that cache: on the CPU, of the last level.")
    global_mem_cache_line_size: int = _stored("The size of one of its lines.")
    local_mem_type: LocalMemType = _member("LocalMemType", "Where shared memory is kept.")
    local_mem_size: int = _stored("The most shared memory for a block.")
    address_bits: int = _stored("The bits in an address.")
    mem_base_addr_align: int = _stored("The alignment of an allocation, in bits.")
    error_correction_support: bool = _stored("Whether memory is known to correct its errors.")

    # Arithmetic
    half_fp_config: tuple[FpConfig, ...] = _members(
        "FpConfig", "How the device computes in float16, if it does."
    )
    single_fp_config: tuple[FpConfig, ...] = _members(
        "FpConfig", "How the device computes in float32, if it does."
    )
    double_fp_config: tuple[FpConfig, ...] = _members(
        "FpConfig", "How the device computes in float64, if it does."
    )
    atomic_memory_order_capabilities: tuple[MemoryOrder, ...] = _members(
        "MemoryOrder", "Those of atomics."
    )
    atomic_memory_scope_capabilities: tuple[MemoryScope, ...] = _members(
        "MemoryScope", "Those of atomics."
    )
    atomic_fence_order_capabilities: tuple[MemoryOrder, ...] = _members(
        "MemoryOrder", "Those of fences."
    )
    atomic_fence_scope_capabilities: tuple[MemoryScope, ...] = _members(
        "MemoryScope", "Those of fences."
    )

    # Sub-devices
    partition_properties: tuple[PartitionProperty, ...] = _members(
        "PartitionProperty", "The ways to split it."
    )
    partition_affinity_domains: tuple[str, ...] = _stored("The domains that it can be split along.")
    partition_max_sub_devices: int = _stored("The most sub-devices that a split gives.")
    partition_type_property: PartitionProperty = _member(
        "PartitionProperty", "How it was split from its parent."
    )
    partition_type_affinity_domain: str = _stored("Along which domain, or else not_applicable.")

    # Vectors
    preferred_vector_width_char: int = _width()
    preferred_vector_width_short: int = _width()
    preferred_vector_width_int: int = _width()
    preferred_vector_width_long: int = _width()
    preferred_vector_width_half: int = _width()
    preferred_vector_width_float: int = _width()
    preferred_vector_width_double: int = _width()
    native_vector_width_char: int = _width()
    native_vector_width_short: int = _width()
    native_vector_width_int: int = _width()
    native_vector_width_long: int = _width()
    native_vector_width_half: int = _width()
    native_vector_width_float: int = _width()
    native_vector_width_double: int = _width()

    # Aspects
    has_aspect_cpu: bool = _aspect("It is a central processor.")
    has_aspect_gpu: bool = _aspect("It is a graphics processor.")
    has_aspect_accelerator: bool = _aspect("It is another programmable device.")
    has_aspect_custom: bool = _aspect("It has fixed functions.")
    has_aspect_fp16: bool = _aspect("It computes in float16. treadle's float16 works without this.")
    has_aspect_fp64: bool = _aspect("Kernels can use float64.")
    has_aspect_atomic64: bool = _aspect("Kernels can use atomics of 64 bits.")
    has_aspect_image: bool = _aspect("Its driver has images or textures.")
    has_aspect_queue_profiling: bool = _aspect("Events can be timed.")
    has_aspect_usm_device_allocations: bool = _aspect("It has device memory.")
    has_aspect_usm_host_allocations: bool = _aspect("Kernels can use pinned memory in place.")
    has_aspect_usm_shared_allocations: bool = _aspect("Kernels can use managed memory in place.")
    has_aspect_usm_system_allocations: bool = _aspect("It can address any memory of the host.")
    has_aspect_usm_atomic_host_allocations: bool = _aspect(
        "Atomics on pinned memory hold for the host too."
    )
    has_aspect_usm_atomic_shared_allocations: bool = _aspect(
        "Atomics on managed memory hold for the host too."
    )

    @property
    def is_cpu(self) -> bool:
        """Whether the device is a central processor."""
        return self._backend.device_type == "cpu"

    @property
    def is_gpu(self) -> bool:
        """Whether the device is a graphics processor."""
        return self._backend.device_type == "gpu"

    @property
    def is_accelerator(self) -> bool:
        """Whether the device is a programmable one of another kind, such as an FPGA."""
        return self._backend.device_type == "accelerator"

    @property
    def max_work_item_dims(self) -> int:
        """The axes of a block."""
        return len(self._backend.facts.max_work_item_sizes)

    @property
    def max_work_item_sizes1d(self) -> tuple[int, ...]:
        """The most threads along x."""
        return self._backend.facts.max_work_item_sizes[:1]

    @property
    def max_work_item_sizes2d(self) -> tuple[int, ...]:
        """The most threads along x and y. SYCL lists the axes the other way round."""
        return self._backend.facts.max_work_item_sizes[:2]

    @property
    def max_work_item_sizes3d(self) -> tuple[int, ...]:
        """The most threads along x, y and z. SYCL lists the axes the other way round."""
        return self._backend.facts.max_work_item_sizes[:3]
