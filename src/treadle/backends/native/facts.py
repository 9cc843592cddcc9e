"""The CPU's facts: the system's for the hardware, and treadle's own where a driver would answer."""

from __future__ import annotations

import glob
import math
import platform
import re
import struct
import time
from typing import TYPE_CHECKING

import psutil

from treadle.backends.facts import (
    ALL_ORDERS,
    ALL_SCOPES,
    IEEE_754,
    ITEM_BYTES,
    NEXT_DOMAIN,
    Facts,
)
from treadle.backends.native import target, topology
from treadle.backends.native.memory import ALIGNMENT
from treadle.compiler.ir import WARP_SIZE

if TYPE_CHECKING:
    from treadle.backends.native.device import NativeDevice

_ASPECTS = frozenset({
    "fp16", "fp64", "atomic64", "queue_profiling", "usm_device_allocations",
    "usm_host_allocations", "usm_shared_allocations", "usm_system_allocations",
    "usm_atomic_host_allocations", "usm_atomic_shared_allocations",
})  # fmt: skip
_PCI_VENDORS = {"GenuineIntel": 0x8086, "AuthenticAMD": 0x1022, "Apple": 0x106B, "Arm": 0x13B5}
_ARM_IMPLEMENTERS = {"0x41": "Arm", "0x61": "Apple"}


def facts_of(cpu: NativeDevice) -> Facts:
    limits, host, cores, vendor = cpu.limits, target.host(), cpu.cores, _vendor()
    caches, domains = topology.data_caches(cores[0]), topology.groups(cores)
    can_split = any(len(groups) > 1 for groups in domains.values())
    total = psutil.virtual_memory().total
    exact = IEEE_754 | {"correctly_rounded_divide_sqrt"}
    return Facts(
        vendor=vendor,
        vendor_id=_PCI_VENDORS.get(vendor, 0),
        version=f"{host.cpu}, {host.triple}",
        driver_version=target.VERSIONS,
        aspects=_ASPECTS,
        max_compute_units=len(cores),
        max_clock_frequency=cpu.attribute("CLOCK_RATE") // 1000,
        max_work_group_size=limits.max_threads_per_block,
        max_work_item_sizes=limits.max_block_dim,
        max_num_sub_groups=limits.max_threads_per_block // WARP_SIZE,
        sub_group_sizes=(WARP_SIZE,),
        max_parameter_size=32764,  # An H100's, like the other limits.
        profiling_timer_resolution=math.ceil(1e9 * time.get_clock_info("perf_counter").resolution),
        global_mem_size=total,
        max_mem_alloc_size=total,
        global_mem_cache_type="read_write",
        global_mem_cache_size=caches[-1].size if caches else 0,
        global_mem_cache_line_size=caches[-1].line_size if caches else 0,
        local_mem_type="global_mem",
        local_mem_size=limits.max_shared_bytes,
        address_bits=8 * struct.calcsize("P"),
        mem_base_addr_align=8 * ALIGNMENT,
        error_correction_support=bool(glob.glob(f"{topology.ROOT}/edac/mc/mc[0-9]*")),
        half_fp_config=IEEE_754 | {"soft_float"},  # It is computed in float32.
        single_fp_config=exact,
        double_fp_config=exact,
        preferred_vector_width=dict.fromkeys(ITEM_BYTES, 1),  # The lanes are threads.
        native_vector_width={item: _lanes(host, item) for item in ITEM_BYTES},
        atomic_memory_order_capabilities=ALL_ORDERS,
        atomic_memory_scope_capabilities=ALL_SCOPES,
        atomic_fence_order_capabilities=ALL_ORDERS,
        atomic_fence_scope_capabilities=ALL_SCOPES,
        partition_properties={"partition_equally", "partition_by_counts"}
        | ({"partition_by_affinity_domain"} if domains else set()),
        partition_affinity_domains=(*domains, *[NEXT_DOMAIN] * can_split),
        partition_max_sub_devices=len(cores),
    )


def _vendor() -> str:
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            description = file.read(4096)
    except OSError:
        description = platform.processor()  # On Windows it ends with the vendor.
    if found := re.search(r"^(?:vendor_id|CPU implementer)\s*: (.+)", description, re.MULTILINE):
        return _ARM_IMPLEMENTERS.get(found[1], found[1])
    if "-apple-" in target.host().triple and not target.host().is_x86:
        return "Apple"
    return next((vendor for vendor in _PCI_VENDORS if vendor in description), "")


def _lanes(host: target.Target, item: str) -> int:
    """Integers came to each width of x86's registers later than floats did."""
    bits = host.register_bits
    if item in ("char", "short") and not host.has("avx512bw"):
        bits = min(bits, 256)
    if item in ("char", "short", "int", "long") and not host.has("avx2"):
        bits = 128
    return bits // 8 // ITEM_BYTES["float" if item == "half" else item]
