"""Choosing among OpenCL devices that are not here: made-up platforms around a real device."""

import sys
from functools import cache

import pytest

import treadle as td
from treadle import core
from treadle.backends import Census
from treadle.backends.cuda import discovery as cuda_discovery
from treadle.backends.opencl import discovery
from treadle.core import Device

cl = pytest.importorskip("pyopencl")
pytestmark = pytest.mark.skipif(not td.get_devices("opencl"), reason="there is no OpenCL device")


class Impostor:
    """Answers as another object does, but for some queries. An exception among those is raised."""

    def __init__(self, real, **answers):
        self.real, self.answers = real, answers

    def __getattr__(self, name):
        answer = self.answers[name] if name in self.answers else getattr(self.real, name)
        if isinstance(answer, Exception):
            raise answer
        return answer


def driver_error():
    with pytest.raises(cl.Error) as caught:
        cl.Context([])
    return caught.value


def fake(name, kind, **answers):
    return Impostor(REAL, name=name, type=getattr(cl.device_type, kind.upper()), **answers)


def platform(*devices, **answers):
    return Impostor(REAL.platform, **{"get_devices": lambda: list(devices)} | answers)


REAL = next((device._backend.cl_device for device in td.get_devices("opencl")), None)


@pytest.fixture
def install(monkeypatch):
    """Make some platforms the only ones, on a machine without CUDA."""

    def install(*platforms):
        monkeypatch.setattr(cl, "get_platforms", lambda: list(platforms))
        for name in ("census", "_census", "_survey"):
            monkeypatch.setattr(discovery, name, cache(getattr(discovery, name).__wrapped__))
        monkeypatch.setattr(cuda_discovery, "census", lambda: Census(reason="no CUDA"))
        monkeypatch.delenv("TREADLE_DEVICE", raising=False)

    return install


@pytest.fixture
def crowd(install):
    single = {"extensions": "", "double_fp_config": driver_error()}
    install(
        platform(fake("fpga", "accelerator"), fake("xeon", "cpu")),
        platform(fake("small", "gpu", **single), fake("large", "gpu", extensions="cl_khr_fp64")),
    )


def names(devices):
    return [device.name if device.backend == "opencl" else "native" for device in devices]


def test_a_cpu_listed_ahead_of_a_gpu_does_not_shift_its_number(install):
    install(platform(fake("xeon", "cpu"), fake("radeon", "gpu")))
    assert Device("opencl:gpu:0").name == "radeon"
    present = r"present are opencl:gpu:0 \(radeon\), native:cpu:0 .*, opencl:cpu:0 \(xeon\)$"
    with pytest.raises(td.UnsupportedError, match=f"no device matches 'opencl:gpu:1'.*{present}"):
        Device("opencl:gpu:1")
    assert [Device(d.filter_string) for d in td.get_devices()] == list(td.get_devices())


def test_the_order_is_gpus_then_the_native_cpu_then_the_rest(crowd, in_threads):
    devices = td.get_devices()
    assert names(devices) == ["small", "large", "native", "xeon", "fpga"]
    assert [device.default_selector_score for device in devices] == [500, 500, 350, 300, 75]
    assert in_threads(1, lambda _: Device()) == [devices[0]] == [core.select_default_device()]
    for number, device in enumerate(devices):
        assert Device(number) is device and device.device_id == number
        for parts in [(True, True), (True, False), (False, True), (False, False)]:
            assert Device(device.get_filter_string(*parts)) is device


@pytest.mark.parametrize(
    ("selector", "name"),
    [
        ("opencl", "small"),
        ("opencl:2", "xeon"),
        ("gpu:1", "large"),
        ("cpu:1", "xeon"),
        ("automatic:1", "large"),
        ("cpu,gpu", "small"),
        ("gpu:1,gpu:1", "large"),
        ("gpu:2, accelerator", "fpga"),
        ("accelerator,opencl:cpu,cuda", "xeon"),
        ("4,cpu:1,gpu:1", "large"),
    ],
)
def test_the_best_match_of_any_filter_wins(crowd, monkeypatch, selector, name):
    monkeypatch.setenv("TREADLE_DEVICE", selector)
    assert Device(selector).name == core.select_default_device().name == name


def test_counting_and_selecting_by_type(crowd):
    chosen = core.select_gpu_device(), core.select_cpu_device(), core.select_accelerator_device()
    assert names(chosen) == ["small", "native", "fpga"]
    assert [(d.is_gpu, d.is_cpu, d.is_accelerator).index(True) for d in chosen] == [0, 1, 2]
    assert core.has_gpu_devices() and core.has_accelerator_devices()
    assert (core.get_num_devices(), core.get_num_devices("opencl", "cpu")) == (5, 1)


def test_types_that_are_absent(install):
    install(platform(fake("xeon", "cpu")))
    assert not core.has_gpu_devices() and not core.has_accelerator_devices()
    with pytest.raises(td.UnsupportedError, match=r"no CUDA.*present are native:cpu:0"):
        core.select_gpu_device()


def test_selecting_by_aspects(crowd):
    select = core.select_device_with_aspects
    chosen = [
        select([]),
        select("fp64"),
        select(["fp64"], "gpu"),
        select(("cpu",), []),
        select([], ["gpu", "cpu"]),
    ]
    assert names(chosen) == ["small", "large", "native", "native", "fpga"]
    with pytest.raises(td.UnsupportedError, match="no device has gpu and has fp16 and lacks image"):
        select(["gpu", "fp16"], "image")
    for kind in (AttributeError, ValueError):
        with pytest.raises(kind, match=r"'fp65' is not an aspect.*'fp64'"):
            select("cpu", ["fp65"])
    for wrong in (None, 64, [64]):
        with pytest.raises(TypeError, match="an aspect is a string"):
            select(wrong)


def test_the_facts_of_a_gpu_of_opencl_1_2(install):
    unknown = "max_num_sub_groups atomic_memory_capabilities half_fp_config double_fp_config"
    answers = dict.fromkeys(unknown.split(), driver_error())
    old = {"version": "OpenCL 1.2", "partition_properties": [0], "local_mem_type": 1}
    amd = {"extensions": "cl_amd_device_attribute_query", "wavefront_width_amd": 64}
    install(platform(fake("old", "gpu", single_fp_config=0b1000110, **answers, **old, **amd)))
    gpu = Device("gpu")
    assert not (gpu.has_aspect_fp64 or gpu.has_aspect_atomic64 or gpu.double_fp_config)
    assert not gpu.has_aspect_usm_shared_allocations
    assert gpu.single_fp_config == ("inf_nan", "round_to_nearest", "soft_float")
    assert (gpu.max_num_sub_groups, gpu.sub_group_sizes, gpu.local_mem_type) == (0, (64,), "local")
    assert gpu.atomic_memory_order_capabilities == ("relaxed",)
    assert gpu.atomic_fence_scope_capabilities == ("work_group",)
    with pytest.raises(td.UnsupportedError, match="it has no sub-devices"):
        gpu.create_sub_devices(partition=1)


def test_affinity_domains_are_asked_of_the_driver(install):
    def split(request):
        assert request == [by_domain, cl.device_affinity_domain.NEXT_PARTITIONABLE]
        return [fake("half", "cpu", partition_type=[by_domain, l3, 0])] * 2

    by_domain = cl.device_partition_property.BY_AFFINITY_DOMAIN
    l3 = cl.device_affinity_domain.L3_CACHE
    offered = {"partition_properties": [by_domain], "partition_affinity_domain": [l3 | 32]}
    install(platform(fake("epyc", "cpu", create_sub_devices=split, **offered)))
    epyc = Device("opencl")
    assert epyc.partition_affinity_domains == ("L3_cache", "next_partitionable")
    halves = epyc.create_sub_devices(partition="next_partitionable")
    assert [half.partition_type_affinity_domain for half in halves] == ["L3_cache"] * 2
    with pytest.raises(td.UnsupportedError, match="its domains are L3_cache"):
        epyc.create_sub_devices(partition="numa")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: platform(name="Dud", get_devices=driver_error()), "platform 'Dud' is broken"),
        (lambda: platform(name=driver_error()), "an OpenCL platform is broken"),
        (lambda: platform(name="Bare"), "'Bare' has no devices"),
        (lambda: platform(fake("x", "gpu", version=driver_error())), "a device of .* is broken"),
        (lambda: platform(fake("x", "gpu", local_mem_size=driver_error())), "x is broken"),
        (lambda: platform(fake("x", "gpu", available=0)), "x is not available"),
        (lambda: platform(fake("x", "gpu", compiler_available=0)), "x has no OpenCL compiler"),
        (lambda: platform(fake("x", "gpu", version="OpenCL 1.1 Mesa")), r"x has OpenCL 1\.1"),
        (lambda: platform(fake("x", "custom")), "x has only fixed functions"),
    ],
)
def test_a_broken_driver_hides_no_other(install, make, reason):
    install(make(), platform(fake("xeon", "cpu")))
    assert names([core.select_default_device()]) == ["native"]
    assert names(td.get_devices()) == ["native", "xeon"]
    assert discovery.census().is_broken == ("broken" in reason)
    with pytest.raises(td.UnsupportedError, match=reason):
        Device("opencl:gpu")


@pytest.mark.skipif(sys.platform != "linux", reason="the loader's variable is Linux's")
@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("lost.icd", "libno_such_driver.so", "no OpenCL driver was found"),
        ("pyopencl.py", "raise ModuleNotFoundError(name='pyopencl')", "PyOpenCL is not installed"),
        ("pyopencl.py", "raise RuntimeError('another ABI')", "does not load (another ABI)"),
    ],
)
def test_without_opencl_the_cpu_is_still_there(
    run_script, monkeypatch, tmp_path, file, text, reason
):
    (tmp_path / file).write_text(text)  # The script is in this folder too.
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # Oclgrind takes the loader's place by it.
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    result = run_script("""
        import treadle as td
        print(td.get_devices()[-1].filter_string)
        td.Device("opencl")
    """)
    assert result.stdout == "native:cpu:0\n"
    assert reason in result.stderr
