import pickle
import re
import uuid

import pytest

import treadle as td
from treadle.core import Buffer, Device, Event, MemoryResource, Stream
from treadle.core.typing import BackendType, DeviceType
from treadle.errors import UnsupportedError


def test_every_name_of_a_device_gives_the_one_object(device):
    names = [None, device, device.device_id, device.filter_string, device.filter_string.upper()]
    assert all(Device(name) is device for name in names)
    assert pickle.loads(pickle.dumps(device)) is device
    assert device in td.get_devices(device.backend, device.device_type)
    assert Device(device.get_filter_string(include_backend=False)) is device
    assert Device(device.get_filter_string(include_device_type=False)) is device
    assert device.get_filter_string(False, False) == str(device.device_id)


@pytest.mark.parametrize("name", ["cpu", "native", "native:cpu", "cpu:0", "native:0", "hip, cpu"])
def test_filters_for_the_cpu(name):
    assert (Device(name).backend, Device(name).device_type) == ("native", "cpu")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("hip", "no hip back end"),
        ("level_zero:gpu", "no level_zero back end"),
        ("native:1", "present are .*native:cpu:0"),
        (99, "matches '99'"),
    ],
)
def test_a_missing_device_says_why(name, reason):
    with pytest.raises(UnsupportedError, match=reason):
        Device(name)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("", "a part is empty"),
        ("cpu:", "a part is empty"),
        ("cpu,", "a part is empty"),
        ("opencl::0", "a part is empty"),
        ("tpu", "'tpu' is not a back end"),
        ("cpu,opencl:gup:0", "'gup' is not a back end"),
        ("cpu:-1", "'-1' is not"),
        ("cpu:\N{SUPERSCRIPT TWO}", "'\N{SUPERSCRIPT TWO}' is not"),
        pytest.param("9" * 5000, "9' is not", id="huge"),
        ("cpu:native", "'native' is out of place"),
        ("native:cpu:0:1", "'1' is out of place"),
        (-1, "'-1' is not"),
        (True, "'true' is not"),
    ],
)
def test_a_malformed_name_is_shown_its_bad_part(name, fault):
    with pytest.raises(ValueError, match=f"{fault}.*backend:type:number"):
        Device(name)


def test_a_name_of_the_wrong_type():
    with pytest.raises(TypeError, match=r"not 0\.0"):
        Device(0.0)


def test_enums_and_strings_are_interchangeable():
    assert td.get_devices(BackendType.NATIVE) == td.get_devices("native") == (Device("cpu"),)
    assert td.get_devices(device_type="custom") == ()
    assert td.get_devices(device_type=DeviceType.AUTOMATIC)[0] is Device(0)
    assert str(Device("cpu").device_type) == "cpu"
    with pytest.raises(ValueError, match=r"'gpus' is not a DeviceType.*'gpu'"):
        td.get_devices(device_type="gpus")
    assert td.get_devices("NATIVE", "Cpu") == (Device("cpu"),)
    assert td.get_devices("hip") == td.get_devices("level_zero") == ()
    with pytest.raises(TypeError, match="backend must be"):
        td.get_devices(backend=1)


def test_the_environment_names_each_threads_first_device(monkeypatch, in_threads):
    monkeypatch.setenv("TREADLE_DEVICE", "cpu")
    assert in_threads(1, lambda _: Device()) == [Device("cpu")]
    monkeypatch.setenv("TREADLE_DEVICE", "hip")
    with pytest.raises(UnsupportedError, match="TREADLE_DEVICE='hip'"):
        in_threads(1, lambda _: td.zeros(1))
    assert in_threads(1, lambda _: Device("cpu").set_current() or Device()) == [Device("cpu")]


def test_import_looks_for_no_device(run_script, monkeypatch):
    monkeypatch.setenv("TREADLE_DEVICE", "hip")
    result = run_script("""
        import sys, treadle
        treadle.zeros
        unwanted = {"psutil", "platformdirs", "cuda", "treadle.backends.native.device"}
        print(unwanted & set(sys.modules))
    """)
    assert (result.stdout, result.stderr) == ("set()\n", "")


def test_the_cpu_has_the_limits_of_an_h100():
    cpu = Device("cpu")
    assert cpu.compute_capability == (9, 0)
    assert (cpu.MAX_THREADS_PER_BLOCK, cpu.WARP_SIZE, cpu.MAX_BLOCK_DIM_Z) == (1024, 32, 64)
    assert (cpu.MAX_GRID_DIM_X, cpu.MAX_GRID_DIM_Y) == (2**31 - 1, 65535)
    assert cpu.MAX_SHARED_MEMORY_PER_BLOCK == 49152
    assert cpu.properties.max_shared_memory_per_block_optin == 232448
    assert cpu.MAX_THREADS_PER_MULTI_PROCESSOR == cpu.properties.max_threads_per_multiprocessor
    assert cpu.MULTIPROCESSOR_COUNT >= 1
    assert not hasattr(cpu, "NO_SUCH_THING")


def test_properties_agree_with_the_rest_of_the_device(device):
    properties = device.properties
    for name, kind in type(properties).__annotations__.items():
        assert type(getattr(properties, name)).__name__ == kind
        assert getattr(device, name.upper()) == getattr(properties, name) >= 0
    major, minor = properties.compute_capability_major, properties.compute_capability_minor
    assert (device.compute_capability, device.arch) == ((major, minor), f"{major}{minor}")
    assert properties.cluster_launch == (major >= 9)
    assert "warp_size=32" in repr(properties)
    assert not hasattr(properties, "no_such_thing")
    with pytest.raises(AttributeError):
        properties.warp_size = 64


def test_a_gpu_has_every_attribute_of_its_driver(device, cu):
    code = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
    expected = cu.cuDeviceGetAttribute(code, device.id)[1]
    assert device.properties.max_registers_per_block == expected
    assert uuid.UUID(device.uuid).bytes == cu.cuDeviceGetUuid(device.id)[1].bytes
    assert re.fullmatch(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", device.pci_bus_id.lower())


def test_devices_are_told_apart():
    devices, cpu = td.get_devices(), Device("cpu")
    assert len({uuid.UUID(device.uuid) for device in devices}) == len(devices)
    assert [int(device) for device in devices] == list(range(len(devices)))
    assert cpu.pci_bus_id == ""
    for device in devices:
        assert device.can_access_peer(device.device_id)
        assert device.can_access_peer(cpu) == cpu.can_access_peer(device) == (device is cpu)


def test_a_context_leads_back_to_its_device(device):
    context = device.context
    assert context == td.current_context() == td.stream().context == td.event().context
    assert context in {device.context} and context != (device,)
    with Device("cpu") as cpu:
        assert cpu.set_current(context) == cpu.context
        assert Device() is device
    with pytest.raises(TypeError, match="expected a Context"):
        device.set_current(device)


def test_only_set_current_changes_the_threads_context(device, cu, in_threads):
    @td.jit
    def double(x):
        x[td.grid(1)] *= 2

    def work(_):
        flags = (0, device.id) if cu.CUDA_VERSION < 13000 else (None, 0, device.id)
        theirs = cu.cuCtxCreate(*flags)[1]
        with device, td.use_stream(td.stream()) as stream:
            x = td.to_device([1, 2])
            double[1, 2](x)
            stream.record().sync()
            assert x.tolist() == [2, 4]
            del x
            device.sync("blocking")
        before = int(cu.cuCtxGetCurrent()[1])
        device.set_current()
        after = int(cu.cuCtxGetCurrent()[1])
        cu.cuCtxDestroy(theirs)
        return before == int(theirs), after

    assert in_threads(1, work) == [(True, device.context.handle)]


def test_each_thread_has_its_own_device(in_threads):
    devices = td.get_devices()

    def work(number):
        devices[number % len(devices)].set_current()
        x = td.to_device([number], td.stream())
        return x.device, x.tolist()

    assert in_threads(6, work) == [(devices[n % len(devices)], [n]) for n in range(6)]


def test_allocate_asks_the_memory_resource(device):
    class Recording(MemoryResource):
        def allocate(self, size, *, stream):
            calls.append((size, stream))
            return default.allocate(size, stream=stream)

        def deallocate(self, ptr, size, *, stream):
            raise AssertionError("its buffers are the default pool's")

    calls, default, stream = [], device.memory_resource, device.create_stream()
    assert device.allocate(8, stream=stream).memory_resource is default
    with pytest.raises(TypeError, match="expected a MemoryResource"):
        device.memory_resource = None
    device.memory_resource = Recording()
    try:
        device.allocate(24, stream=stream)
    finally:
        device.memory_resource = default
    device.allocate(8)
    assert calls == [(24, stream)]


def test_numba_device_calls(device, capsys):
    assert td.is_available()
    assert td.get_current_device() is td.gpus.current is td.select_device(device.id) is device
    assert tuple(td.list_devices()) == tuple(td.gpus) == Device.get_all_devices()
    with td.gpus[0] as first, td.defer_cleanup():
        td.profile_start()
        assert Device() is first
        td.profile_stop()
    with pytest.raises(IndexError, match="no device 99"):
        td.select_device(99)
    assert td.detect()
    assert f"{device.name} (current)" in capsys.readouterr().out
    free, total = td.current_context().get_memory_info()
    assert 0 < free <= total


def test_arrays_outlive_close(device):
    x = td.arange(3)
    td.close()
    assert x.tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", [Stream, Event, Buffer])
def test_resources_come_only_from_factories(kind):
    with pytest.raises(RuntimeError, match=r"use Device\."):
        kind()
