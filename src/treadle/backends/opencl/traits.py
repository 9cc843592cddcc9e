"""What the compiler and the runtime need to know of a device, read from its driver."""

from __future__ import annotations

import ctypes
import os
from typing import TYPE_CHECKING, Any

from treadle.backends.interface import Hardware, Limits
from treadle.backends.opencl.discovery import type_of, version_in
from treadle.backends.opencl.driver import cl
from treadle.backends.opencl.source import Target
from treadle.compiler.ir import WARP_SIZE

if TYPE_CHECKING:
    from treadle.backends.opencl.device import OpenCLDevice

_POCL = "Portable Computing Language"
_INTEL = "Intel(R) OpenCL"
_INTEL_SUB_GROUP_SIZES = 0x4108


def identity_of(device: Any) -> str:
    """All that decides whether a binary suits a device."""
    platform = device.platform
    parts = platform.name, platform.version, device.name, device.version, device.driver_version
    return ", ".join(part.strip() for part in parts)


def svm_of(device: Any) -> int:
    """The device's bits of `cl.device_svm_capabilities`."""
    if min(version_in(device.version), version_in(device.platform.version)) < (2, 0):
        return 0
    try:
        return int(device.svm_capabilities)
    except (cl.Error, AttributeError):  # PyOpenCL may be built for 1.2.
        return 0


def prepare_driver(device: Any) -> None:
    """PoCL's default way of running a work-group loses threads' values after a loop with barriers.
    From version 4 it has a sound one, which only this variable chooses."""
    if device.platform.name == _POCL and version_in(device.driver_version) >= (4, 0):
        os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")


def target_of(device: Any) -> Target:
    extensions = set(device.extensions.split())
    has_intel = {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= extensions
    has_khr = {"cl_khr_subgroups", "cl_khr_subgroup_shuffle"} <= extensions
    exact = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    is_intel = has_intel and WARP_SIZE in intel_sub_group_sizes(device)
    is_old_pocl = device.platform.name == _POCL and version_in(device.driver_version) < (7, 0)
    is_intel_cpu = device.platform.name == _INTEL and type_of(device) == "cpu"
    return Target(
        name=device.name.strip(),
        is_gpu=type_of(device) != "cpu",
        has_float64="cl_khr_fp64" in extensions,
        has_int64_atomics="cl_khr_int64_base_atomics" in extensions,
        has_exact_division=bool(device.single_fp_config & exact),
        max_parameter_bytes=device.max_parameter_size,
        sub_groups="intel" if is_intel else "khr" if has_khr else "",
        loses_flags=is_old_pocl,
        reorders_sums=is_intel_cpu,
        loses_negations=is_intel_cpu,
        hoists_addresses=is_old_pocl and type_of(device) == "cpu",
        newer_standard="CL3.0" if version_in(device.version) >= (3, 0) else "CL2.0",
    )


def intel_sub_group_sizes(device: Any) -> list[int]:
    """The sub-group sizes that a kernel may require. PyOpenCL has no name for the query."""
    sizes, length = (ctypes.c_size_t * 16)(), ctypes.c_size_t()
    try:  # Through PyOpenCL's module, to reach the loader that it is linked with.
        ask = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
    except (OSError, AttributeError):
        return []
    room = ctypes.c_size_t(ctypes.sizeof(sizes))
    handle = ctypes.c_void_p(device.int_ptr)
    status = ask(handle, _INTEL_SUB_GROUP_SIZES, room, sizes, ctypes.byref(length))
    return [] if status else list(sizes[: length.value // ctypes.sizeof(ctypes.c_size_t)])


def limits_of(device: Any) -> Limits:
    usual = Limits()
    threads = min(device.max_work_group_size, usual.max_threads_per_block)
    sizes = (*device.max_work_item_sizes, 1, 1)
    x, y, z = (min(*pair, threads) for pair in zip(sizes, usual.max_block_dim, strict=False))
    return Limits(
        max_threads_per_block=threads,
        max_block_dim=(x, y, z),
        max_static_shared_bytes=device.local_mem_size,
        max_shared_bytes=device.local_mem_size,
        max_cluster_blocks=0,
        may_blocks_wait=False,
        has_short_arrays=True,
    )


def hardware_of(device: Any) -> Hardware:
    """OpenCL has no compute capability, and promises a compute unit only one work-group."""
    lanes = device.native_vector_width_float if type_of(device) == "cpu" else 0
    threads = limits_of(device).max_threads_per_block
    return Hardware(device.name.strip(), (0, 0), device.max_compute_units, threads, 4 * lanes)


def attributes_of(device: OpenCLDevice) -> dict[str, int]:
    """The answers to the questions that CUDA asks of a device."""
    raw, limits, hardware = device.cl_device, device.limits, device.hardware
    return {
        "MAX_THREADS_PER_BLOCK": limits.max_threads_per_block,
        **{f"MAX_BLOCK_DIM_{a}": n for a, n in zip("XYZ", limits.max_block_dim, strict=True)},
        **{f"MAX_GRID_DIM_{a}": n for a, n in zip("XYZ", limits.max_grid_dim, strict=True)},
        "MAX_SHARED_MEMORY_PER_BLOCK": limits.max_static_shared_bytes,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": limits.max_shared_bytes,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": limits.max_shared_bytes,
        "TOTAL_CONSTANT_MEMORY": raw.max_constant_buffer_size,
        "WARP_SIZE": WARP_SIZE,
        "COMPUTE_CAPABILITY_MAJOR": hardware.compute_capability[0],
        "COMPUTE_CAPABILITY_MINOR": hardware.compute_capability[1],
        "MULTIPROCESSOR_COUNT": hardware.multiprocessor_count,
        "MAX_THREADS_PER_MULTIPROCESSOR": hardware.max_threads_per_multiprocessor,
        "CLOCK_RATE": 1000 * raw.max_clock_frequency,
        "L2_CACHE_SIZE": raw.global_mem_cache_size,
        "INTEGRATED": raw.host_unified_memory,
        "UNIFIED_ADDRESSING": False,
        "CAN_MAP_HOST_MEMORY": device.memory.has_svm,
        "MANAGED_MEMORY": device.memory.has_svm,
        "CONCURRENT_MANAGED_ACCESS": device.memory.has_svm,
        "MEMORY_POOLS_SUPPORTED": True,
        "CONCURRENT_KERNELS": not device.runs_at_flush,
        "COOPERATIVE_LAUNCH": False,
        "CLUSTER_LAUNCH": False,
        "STREAM_PRIORITIES_SUPPORTED": False,
    }
