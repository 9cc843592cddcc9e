"""An OpenCL device's facts, which are its driver's answers, and how it is split."""

from __future__ import annotations

from typing import Any

from treadle.backends.facts import DOMAINS, ITEM_BYTES, NEXT_DOMAIN, NO_DOMAIN, Facts
from treadle.backends.interface import Partition
from treadle.backends.opencl import driver, traits
from treadle.backends.opencl.discovery import version_in
from treadle.backends.opencl.driver import cl
from treadle.errors import PartitionError

# What each bit of a mask stands for, from the lowest.
_FLOAT_BITS = (
    "denorm", "inf_nan", "round_to_nearest", "round_to_zero", "round_to_inf", "fma", "soft_float",
    "correctly_rounded_divide_sqrt",
)  # fmt: skip
_ORDER_BITS = "relaxed", "acquire release acq_rel", "seq_cst"
_SCOPE_BITS = "", "", "", "work_item", "work_group", "device", "system"
_DOMAIN_BITS = *DOMAINS, NEXT_DOMAIN
_SVM_BITS = (
    "",
    "usm_host_allocations usm_shared_allocations",
    "usm_system_allocations",
    "usm_atomic_host_allocations usm_atomic_shared_allocations",
)

_EQUALLY, _BY_COUNTS, _BY_DOMAIN = range(0x1086, 0x1089)
_PARTITIONS = {
    _EQUALLY: "partition_equally",
    _BY_COUNTS: "partition_by_counts",
    _BY_DOMAIN: "partition_by_affinity_domain",
}
_CACHE_TYPES = {0: "none", 1: "read_only", 2: "read_write"}
_LOCAL_TYPES = {1: "local", 2: "global_mem"}
_IMPLIED_ATOMICS = {1: (0b010001, 0b010011), 2: (0b110111, 0b111111)}
"""Before 3.0 there is no query, and the major version settles the masks of atomics and fences."""


def facts_of(device: Any) -> Facts:
    extensions = set(device.extensions.split())
    has = {
        "fp16": "cl_khr_fp16" in extensions,
        "fp64": "cl_khr_fp64" in extensions,
        "atomic64": "cl_khr_int64_base_atomics" in extensions,
        "image": device.image_support,
        "queue_profiling": device.queue_properties & cl.command_queue_properties.PROFILING_ENABLE,
        "usm_device_allocations": True,
    }
    aspects = [name for name in has if has[name]] + _names(traits.svm_of(device), _SVM_BITS)
    atomics, fences = _atomic_masks(device)
    kind, *details = _optional(device, "partition_type") or [0]
    domains = _names(details[0], _DOMAIN_BITS) if kind == _BY_DOMAIN and details else []

    def float_config(precision: str, is_present: object = True) -> set[str]:
        mask = _optional(device, f"{precision}_fp_config") if is_present else 0
        return set(_names(mask, _FLOAT_BITS))

    def widths(kind: str) -> dict[str, int]:
        return {item: getattr(device, f"{kind}_vector_width_{item}") for item in ITEM_BYTES}

    return Facts(
        vendor=device.vendor.strip(),
        vendor_id=device.vendor_id,
        version=device.version.strip(),
        driver_version=device.driver_version.strip(),
        aspects=set(aspects),
        max_compute_units=device.max_compute_units,
        max_clock_frequency=device.max_clock_frequency,
        max_work_group_size=device.max_work_group_size,
        max_work_item_sizes=tuple(device.max_work_item_sizes),
        max_num_sub_groups=_optional(device, "max_num_sub_groups"),
        sub_group_sizes=_sub_group_sizes(device, extensions),
        max_parameter_size=device.max_parameter_size,
        profiling_timer_resolution=device.profiling_timer_resolution,
        global_mem_size=device.global_mem_size,
        max_mem_alloc_size=device.max_mem_alloc_size,
        global_mem_cache_type=_CACHE_TYPES.get(device.global_mem_cache_type, "indeterminate"),
        global_mem_cache_size=device.global_mem_cache_size,
        global_mem_cache_line_size=device.global_mem_cacheline_size,
        local_mem_type=_LOCAL_TYPES.get(device.local_mem_type, "none"),
        local_mem_size=device.local_mem_size,
        address_bits=device.address_bits,
        mem_base_addr_align=device.mem_base_addr_align,
        error_correction_support=bool(device.error_correction_support),
        half_fp_config=float_config("half", has["fp16"]),
        single_fp_config=float_config("single"),
        double_fp_config=float_config("double", has["fp64"]),
        preferred_vector_width=widths("preferred"),
        native_vector_width=widths("native"),
        atomic_memory_order_capabilities=set(_names(atomics, _ORDER_BITS)),
        atomic_memory_scope_capabilities=set(_names(atomics, _SCOPE_BITS)),
        atomic_fence_order_capabilities=set(_names(fences, _ORDER_BITS)),
        atomic_fence_scope_capabilities=set(_names(fences, _SCOPE_BITS)),
        is_available=bool(device.available),
        partition_properties={
            _PARTITIONS[code]
            for code in _optional(device, "partition_properties") or ()
            if code in _PARTITIONS
        },
        partition_affinity_domains=tuple(
            _names(sum(_optional(device, "partition_affinity_domain") or ()), _DOMAIN_BITS)
        ),
        partition_max_sub_devices=_optional(device, "partition_max_sub_devices"),
        partition_type_property=_PARTITIONS.get(kind, "no_partition"),
        partition_type_affinity_domain=domains[0] if domains else NO_DOMAIN,
    )


def split(device: Any, partition: Partition) -> list[Any]:
    """PyOpenCL's sub-devices."""
    driver.refuse_after_fork()
    if isinstance(partition, str):
        request = [_BY_DOMAIN, 1 << _DOMAIN_BITS.index(partition)]
    elif isinstance(partition, int):
        request = [_EQUALLY, partition]
    else:
        request = [_BY_COUNTS, *partition, 0]
    try:
        return list(device.create_sub_devices(request))
    except cl.Error as error:
        raise PartitionError(
            f"the driver of {device.name.strip()} refused the partition {partition!r}: {error}"
        ) from None


def _names(mask: int, bits: tuple[str, ...]) -> list[str]:
    return [name for bit, names in enumerate(bits) if mask >> bit & 1 for name in names.split()]


def _optional(device: Any, query: str) -> Any:
    """0 for a query that the driver, or this build of PyOpenCL, does not know."""
    try:
        return getattr(device, query)
    except (cl.Error, AttributeError):
        return 0


def _atomic_masks(device: Any) -> tuple[int, int]:
    major, _ = version_in(device.version)
    implied = _IMPLIED_ATOMICS.get(major, _IMPLIED_ATOMICS[1])
    if major < 3:
        return implied
    atomics, fences = (_optional(device, f"atomic_{k}_capabilities") for k in ("memory", "fence"))
    return atomics or implied[0], fences or implied[1]


def _sub_group_sizes(device: Any, extensions: set[str]) -> tuple[int, ...]:
    """Only vendors' extensions tell."""
    if "cl_intel_required_subgroup_size" in extensions:
        return tuple(traits.intel_sub_group_sizes(device))
    queries = {"nv": "warp_size_nv", "amd": "wavefront_width_amd"}
    known = (queries[v] for v in queries if f"cl_{v}_device_attribute_query" in extensions)
    return tuple(filter(None, (_optional(device, query) for query in known)))
