"""What devices say of themselves, held against their drivers, the system and their kernels."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import treadle as td
from treadle.core import Device, host_launch, typing
from treadle.core.facts import DeviceFacts
from treadle.core.typing import EventStatusType

DPCTL_ENUMS = {
    "DeviceType": "all accelerator automatic cpu custom gpu",
    "BackendType": "all cuda hip level_zero opencl native",
    "EventStatusType": "unknown_status submitted running complete",
    "GlobalMemCacheType": "indeterminate none read_only read_write",
    "LocalMemType": "none local global_mem",
    "PartitionProperty": "no_partition partition_equally partition_by_counts "
    "partition_by_affinity_domain",
    "FpConfig": "denorm inf_nan round_to_nearest round_to_zero round_to_inf fma "
    "correctly_rounded_divide_sqrt soft_float",
    "MemoryOrder": "relaxed acquire release acq_rel seq_cst",
    "MemoryScope": "work_item sub_group work_group device system",
}


@pytest.mark.parametrize("name", DPCTL_ENUMS)
def test_an_enum_has_dpctls_members(name):
    enum, members = getattr(typing, name), DPCTL_ENUMS[name].split()
    assert [(member.name.lower(), member) for member in enum] == [(m, m) for m in members]
    assert len({member.__doc__ for member in enum} - {enum.__doc__}) == len(enum)


def test_every_fact_has_its_type_and_is_read_only(device):
    for name, annotation in DeviceFacts.__annotations__.items():
        if not name.startswith("_"):
            value, kind = getattr(device, name), annotation.removeprefix("tuple[")
            assert (type(value) is tuple) == (kind != annotation), name
            for item in value if type(value) is tuple else [value]:
                assert type(item).__name__ == kind.removesuffix(", ...]"), name
            with pytest.raises(AttributeError):
                setattr(device, name, value)


def test_facts_agree_with_each_other(device, capsys):
    properties, sizes = device.properties, device.max_work_item_sizes3d
    assert device.max_compute_units == properties.multiprocessor_count
    assert min(device.max_work_group_size, 1024) == properties.max_threads_per_block
    assert device.local_mem_size >= properties.max_shared_memory_per_block_optin
    assert (device.max_work_item_sizes1d, device.max_work_item_sizes2d) == (sizes[:1], sizes[:2])
    assert min(sizes[0], 1024) == properties.max_block_dim_x
    assert device.max_mem_alloc_size <= device.global_mem_size
    assert device.global_mem_size == device.context.get_memory_info().total
    assert device.has_aspect_usm_shared_allocations == properties.managed_memory
    assert (device.has_aspect_cpu, device.has_aspect_gpu) == (device.is_cpu, device.is_gpu)
    assert bool(device.half_fp_config) == device.has_aspect_fp16
    assert bool(device.double_fp_config) == device.has_aspect_fp64
    assert (device.parent_device, device.partition_type_property) == (None, "no_partition")
    assert int(device.allocate(1000).handle) * 8 % device.mem_base_addr_align == 0
    device.print_device_info()
    printed = capsys.readouterr().out
    for part in (device.name, device.vendor, device.driver_version, device.filter_string):
        assert part in printed


@pytest.mark.parametrize(("precision", "dtype"), [("single", np.float32), ("double", np.float64)])
def test_kernels_compute_as_the_fp_config_says(device, rng, precision, dtype):
    @td.jit
    def compute(a, b, c, out):
        i = td.grid(1)
        out[0, i], out[1, i] = a[i] * b[i], td.fma(a[i], b[i], c[i])
        out[2, i], out[3, i] = a[i] / b[i], td.sqrt(a[i])

    if not (config := getattr(device, f"{precision}_fp_config")):
        pytest.skip("the device lacks the type")
    info, out = np.finfo(dtype), np.zeros((4, 64), dtype)
    a, b, c = (1 + rng.random((3, 64))).astype(dtype)
    a[:3], b[:3], c[1] = (info.tiny, 1 + info.eps, info.max), (0.25, 1 - info.eps, 2), -1
    compute[1, 64](a, b, c, out)
    holds = {
        "denorm": out[0, 0] == info.tiny / 4,
        "inf_nan": out[0, 2] == np.inf,
        "round_to_nearest": (out[0, 3:] == a[3:] * b[3:]).all(),
        "fma": out[1, 1] == -(info.eps**2),
        "correctly_rounded_divide_sqrt": (out[2:] == [a / b, np.sqrt(a)]).all(),
    }
    assert "round_to_nearest" in config
    assert [claim for claim in config if not holds.get(claim, True)] == []


def test_opencl_facts_are_the_drivers(device):
    if device.backend != "opencl":
        pytest.skip("the device is not OpenCL's")
    import pyopencl as cl

    def named(mask, constants):
        return {n.lower() for n in dir(constants) if n.isupper() and mask & getattr(constants, n)}

    raw = device._backend.cl_device
    same = """vendor_id max_compute_units max_work_group_size max_clock_frequency global_mem_size
        global_mem_cache_size local_mem_size max_mem_alloc_size max_parameter_size address_bits
        mem_base_addr_align error_correction_support profiling_timer_resolution
        partition_max_sub_devices"""
    for name in [*same.split(), *(name for name in dir(device) if "_vector_width_" in name)]:
        assert getattr(device, name) == getattr(raw, name), name
    for name in ("name", "vendor", "version", "driver_version"):
        assert getattr(device, name) == getattr(raw, name).strip()
    assert device.device_type in named(raw.type, cl.device_type)
    assert device.global_mem_cache_line_size == raw.global_mem_cacheline_size
    assert device.max_work_item_dims == raw.max_work_item_dimensions
    assert list(device.max_work_item_sizes3d) == raw.max_work_item_sizes
    assert (device.is_available, device.has_aspect_image) == (raw.available, raw.image_support)
    cache = cl.device_mem_cache_type.to_string(raw.global_mem_cache_type)
    assert device.global_mem_cache_type.name == cache.removesuffix("_CACHE")
    local = cl.device_local_mem_type.to_string(raw.local_mem_type)
    assert device.local_mem_type.name.removesuffix("_MEM") == local
    extensions = raw.extensions.split()
    assert device.has_aspect_fp16 == ("cl_khr_fp16" in extensions)
    assert device.has_aspect_fp64 == ("cl_khr_fp64" in extensions)
    assert device.has_aspect_atomic64 == ("cl_khr_int64_base_atomics" in extensions)
    for precision in ["single"] + ["half"] * device.has_aspect_fp16:
        name = f"{precision}_fp_config"
        assert set(getattr(device, name)) == named(getattr(raw, name), cl.device_fp_config)
    assert set(device.double_fp_config) == named(raw.double_fp_config, cl.device_fp_config)
    for kind in list(typing.PartitionProperty)[1:]:
        code = getattr(cl.device_partition_property, kind.name.removeprefix("PARTITION_"))
        assert (kind in device.partition_properties) == (code in raw.partition_properties)
    if raw.version >= "OpenCL 3":
        assert device.max_num_sub_groups == raw.max_num_sub_groups
        for use in ("memory", "fence"):
            bits = named(getattr(raw, f"atomic_{use}_capabilities"), cl.device_atomic_capabilities)
            orders = set(getattr(device, f"atomic_{use}_order_capabilities"))
            scopes = getattr(device, f"atomic_{use}_scope_capabilities")
            assert ({"acquire", "release"} <= orders) == ("acq_rel" in orders)
            ours = {f"order_{order}" for order in orders - {"acquire", "release"}}
            assert ours | {f"scope_{s.replace('system', 'all_devices')}" for s in scopes} == bits


def test_cuda_facts_are_the_drivers(device):
    if device.backend != "cuda":
        pytest.skip("the device is not CUDA's")
    from cuda.bindings import driver as cu

    def ask(name):
        code = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return cu.cuDeviceGetAttribute(code, device.id)[1]

    assert device.global_mem_size == cu.cuDeviceTotalMem(device.id)[1]
    assert device.global_mem_cache_size == ask("L2_CACHE_SIZE")
    assert device.max_clock_frequency == ask("CLOCK_RATE") // 1000
    assert device.error_correction_support == ask("ECC_ENABLED")
    assert device.has_aspect_usm_system_allocations == ask("PAGEABLE_MEMORY_ACCESS")
    assert device.max_work_item_sizes3d == tuple(ask(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ")
    major, minor = map(int, device.driver_version.removeprefix("CUDA ").split("."))
    assert 1000 * major + 10 * minor == cu.cuDriverGetVersion()[1]
    assert (device.sub_group_sizes, device.local_mem_type) == ((32,), "local")
    assert device.partition_properties == ()


def test_the_cpus_facts_are_the_systems():
    cpu = Device("cpu")
    assert cpu.global_mem_size == psutil.virtual_memory().total
    assert cpu.local_mem_type == "global_mem"
    assert cpu.native_vector_width_float == 2 * cpu.native_vector_width_double >= 4
    if not (sizes := list(Path("/sys/devices/system/cpu").glob("cpu*/cache/index*/size"))):
        pytest.skip("the system does not tell of its caches")
    assert f"{cpu.global_mem_cache_size >> 10}K\n" in {size.read_text() for size in sizes}
    assert cpu.global_mem_cache_size >= cpu.properties.l2_cache_size
    if os.uname().machine == "x86_64":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        assert f"vendor_id\t: {cpu.vendor}" in lines
        assert f"clflush size\t: {cpu.global_mem_cache_line_size}" in lines


def test_an_events_status_follows_its_work(device):
    if not device.properties.concurrent_kernels:
        pytest.skip("the device runs work as it is queued")
    stream, follower = device.create_stream(), device.create_stream()
    has_begun, may_end = threading.Event(), threading.Event()
    assert device.create_event().execution_status is EventStatusType.COMPLETE
    host_launch(stream, lambda: (has_begun.set(), may_end.wait(20)))
    first = stream.record()
    follower.wait(first)
    second = follower.record()
    try:
        assert has_begun.wait(20)
        assert first.execution_status in ("submitted", "running")
        if device.backend == "native":
            assert first.execution_status is EventStatusType.RUNNING
        deadline = time.monotonic() + 10
        while second.execution_status != "submitted":
            assert time.monotonic() < deadline
    finally:
        may_end.set()
    second.sync()
    assert first.execution_status == second.execution_status == "complete"
    first.close()
    with pytest.raises(RuntimeError, match="closed"):
        _ = first.execution_status


def test_the_status_of_an_event_in_a_capture_is_unknown(device):
    builder, event = device.create_graph_builder().begin_building(), device.create_event()
    event.record(builder)
    assert event.execution_status is EventStatusType.UNKNOWN_STATUS
    builder.end_building()
