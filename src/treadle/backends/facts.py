"""What every device tells about itself, under dpctl's names. `core.facts` documents each."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

DOMAINS = "numa", "L4_cache", "L3_cache", "L2_cache", "L1_cache"
"""What a device may be split along, the largest first."""
NEXT_DOMAIN = "next_partitionable"
NO_DOMAIN = "not_applicable"

ALL_ORDERS = frozenset({"relaxed", "acquire", "release", "acq_rel", "seq_cst"})
ALL_SCOPES = frozenset({"work_item", "sub_group", "work_group", "device", "system"})
IEEE_754 = frozenset({"denorm", "inf_nan", "round_to_nearest", "fma"})
"""What every type of float has on the CPU and on CUDA."""
ITEM_BYTES = {"char": 1, "short": 2, "int": 4, "long": 8, "half": 2, "float": 4, "double": 8}
"""The types that have vector widths."""


class Facts(NamedTuple):
    """An enum's members are given by their values. A number that nothing tells is 0."""

    vendor: str
    vendor_id: int
    version: str
    driver_version: str
    aspects: Set[str]
    """Those that the device has, apart from its type."""
    max_compute_units: int
    max_clock_frequency: int
    max_work_group_size: int
    max_work_item_sizes: tuple[int, ...]
    max_num_sub_groups: int
    sub_group_sizes: tuple[int, ...]
    max_parameter_size: int
    profiling_timer_resolution: int
    global_mem_size: int
    max_mem_alloc_size: int
    global_mem_cache_type: str
    global_mem_cache_size: int
    global_mem_cache_line_size: int
    local_mem_type: str
    local_mem_size: int
    address_bits: int
    mem_base_addr_align: int
    error_correction_support: bool
    half_fp_config: Set[str]
    single_fp_config: Set[str]
    double_fp_config: Set[str]
    preferred_vector_width: dict[str, int]
    native_vector_width: dict[str, int]
    atomic_memory_order_capabilities: Set[str]
    atomic_memory_scope_capabilities: Set[str]
    atomic_fence_order_capabilities: Set[str]
    atomic_fence_scope_capabilities: Set[str]
    is_available: bool = True
    partition_properties: Set[str] = frozenset()
    partition_affinity_domains: tuple[str, ...] = ()
    partition_max_sub_devices: int = 0
    partition_type_property: str = "no_partition"
    partition_type_affinity_domain: str = NO_DOMAIN
