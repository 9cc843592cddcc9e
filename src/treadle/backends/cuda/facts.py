"""A GPU's facts: the driver's attributes, and what NVIDIA documents for every GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.backends.cuda.driver import check, cu
from treadle.backends.facts import ALL_ORDERS, ALL_SCOPES, IEEE_754, ITEM_BYTES, Facts

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice

_ASPECTS = {
    "image": "MAXIMUM_TEXTURE2D_WIDTH",
    "usm_host_allocations": "CAN_MAP_HOST_MEMORY",
    "usm_shared_allocations": "MANAGED_MEMORY",
    "usm_system_allocations": "PAGEABLE_MEMORY_ACCESS",
    "usm_atomic_host_allocations": "HOST_NATIVE_ATOMIC_SUPPORTED",
    "usm_atomic_shared_allocations": "CONCURRENT_MANAGED_ACCESS",
}
"""The attribute that decides each."""


def facts_of(gpu: CudaDevice) -> Facts:
    """None of these needs the GPU's context."""
    ask, limits, capability = gpu.attribute, gpu.limits, gpu.hardware.compute_capability
    driver, total = check(cu.cuDriverGetVersion()), check(cu.cuDeviceTotalMem(gpu.handle))
    aspects = {"fp16", "fp64", "atomic64", "queue_profiling", "usm_device_allocations"}
    aspects |= {aspect for aspect, attribute in _ASPECTS.items() if ask(attribute)}
    reaches_host = ask("HOST_NATIVE_ATOMIC_SUPPORTED") or ask("CONCURRENT_MANAGED_ACCESS")
    is_volta_or_later = capability >= (7, 0)
    full_floats = IEEE_754 | {"round_to_zero", "round_to_inf", "correctly_rounded_divide_sqrt"}
    widths = dict.fromkeys(ITEM_BYTES, 1) | {"half": 2}
    return Facts(
        vendor="NVIDIA Corporation",
        vendor_id=0x10DE,
        version="{}.{}".format(*capability),
        driver_version=f"CUDA {driver // 1000}.{driver % 1000 // 10}",
        aspects=aspects,
        max_compute_units=gpu.hardware.multiprocessor_count,
        max_clock_frequency=ask("CLOCK_RATE") // 1000,
        max_work_group_size=limits.max_threads_per_block,
        max_work_item_sizes=limits.max_block_dim,
        max_num_sub_groups=limits.max_threads_per_block // ask("WARP_SIZE"),
        sub_group_sizes=(ask("WARP_SIZE"),),
        max_parameter_size=32764 if is_volta_or_later and driver >= 12010 else 4096,
        profiling_timer_resolution=500,  # cuEventElapsedTime's "around 0.5 microseconds".
        global_mem_size=total,
        max_mem_alloc_size=total,
        global_mem_cache_type="read_write",
        global_mem_cache_size=ask("L2_CACHE_SIZE"),
        global_mem_cache_line_size=128,
        local_mem_type="local",
        local_mem_size=limits.max_shared_bytes,
        address_bits=64,
        mem_base_addr_align=8 * 256,
        error_correction_support=bool(ask("ECC_ENABLED")),
        half_fp_config=IEEE_754,
        single_fp_config=full_floats,
        double_fp_config=full_floats,
        preferred_vector_width=widths,
        native_vector_width=widths,
        atomic_memory_order_capabilities=ALL_ORDERS if is_volta_or_later else {"relaxed"},
        atomic_memory_scope_capabilities=ALL_SCOPES if reaches_host else ALL_SCOPES - {"system"},
        atomic_fence_order_capabilities=ALL_ORDERS,
        atomic_fence_scope_capabilities=ALL_SCOPES,
    )
