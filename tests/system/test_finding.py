"""Starting NVML, naming a GPU, and going between NVML's devices and CUDA's."""

import json
import os
import pickle
import subprocess
import sys
import textwrap

import pytest

import treadle as td
from treadle.core import system
from treadle.core.system import nvml


def run(source, **settings):
    """What a new interpreter prints."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_importing_loads_no_driver():
    assert not run("""
        import sys, treadle
        treadle.core.system.Device
        for name in {"pynvml", "cuda", "pyopencl", "llvmlite"} & set(sys.modules):
            print(name)
    """)


FIRST_CALLS = [
    system.get_num_devices,
    system.get_user_mode_driver_version,
    system.get_kernel_mode_driver_version,
    system.Device.get_all_devices,
    lambda: system.Device(index=0),
    lambda: system.Device(uuid="GPU-0"),
    lambda: system.Device(pci_bus_id="0000:01:00.0"),
]


@pytest.fixture
def unstarted(monkeypatch):
    monkeypatch.setattr(nvml, "library", nvml.library.__wrapped__)


@pytest.mark.parametrize("call", FIRST_CALLS)
def test_without_the_package(unstarted, monkeypatch, call):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(system.LibraryNotFoundError, match=r'pip install "\.\[cuda\]"'):
        call()


@pytest.mark.parametrize(
    ("status", "error", "advice"),
    [
        ("LIBRARY_NOT_FOUND", system.LibraryNotFoundError, "needs an NVIDIA GPU and its driver"),
        ("DRIVER_NOT_LOADED", system.DriverNotLoadedError, "check with nvidia-smi"),
        ("LIB_RM_VERSION_MISMATCH", system.LibRmVersionMismatchError, "restart, or reinstall"),
    ],
)
def test_without_a_working_driver(unstarted, monkeypatch, status, error, advice):
    pynvml = pytest.importorskip("pynvml")

    def refuse():
        raise pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{status}"))

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    for call in FIRST_CALLS:
        with pytest.raises(error, match=advice):
            call()


def test_an_old_package_is_named(gpu, pynvml, monkeypatch):
    monkeypatch.delattr(pynvml, "nvmlDeviceGetMarginTemperature")
    with pytest.raises(system.FunctionNotFoundError, match="--upgrade nvidia-ml-py"):
        gpu.temperature.margin


def test_other_code_may_start_and_stop_nvml(gpu, pynvml):
    name = gpu.name
    pynvml.nvmlInit()
    pynvml.nvmlShutdown()
    assert gpu.name == name


def test_every_name_of_a_gpu_finds_it(pynvml):
    gpus = system.Device.get_all_devices()
    assert [gpu.index for gpu in gpus] == list(range(pynvml.nvmlDeviceGetCount()))
    assert len(set(gpus)) == len(gpus)
    for gpu in gpus:
        assert {gpu} == {
            system.Device(uuid=gpu.uuid),
            system.Device(uuid=gpu.uuid.encode()),
            system.Device(uuid=gpu.uuid_without_prefix),
            system.Device(pci_bus_id=gpu.pci_bus_id),
            system.Device(pci_bus_id=gpu.pci_info.bus_id),
            pickle.loads(pickle.dumps(gpu)),
        }
        assert gpu != gpu.uuid and gpu.uuid in repr(gpu)


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        ({}, ValueError, "exactly one of"),
        ({"index": 0, "uuid": "GPU-0"}, ValueError, "exactly one of"),
        ({"index": -1}, ValueError, "index must be from 0 to"),
        ({"index": 2**32}, ValueError, "index must be from 0 to"),
        ({"index": "0"}, TypeError, "index must be an integer"),
        ({"uuid": 7}, TypeError, "uuid must be a string"),
        ({"uuid": "GPU-\0"}, ValueError, "printable ASCII"),
        ({"uuid": "nonsense"}, system.NotFoundError, "has the UUID 'nonsense'"),
        ({"pci_bus_id": "nonsense"}, system.NotFoundError, "has the PCI address 'nonsense'"),
        ({"pci_bus_id": "7fff:ff:1f.0"}, system.NotFoundError, "has the PCI address"),
    ],
)
def test_a_bad_name_is_explained(pynvml, key, error, message):
    with pytest.raises(error, match=message):
        system.Device(**key)


@pytest.fixture
def gpus(pynvml):
    """Two GPUs that both NVML and CUDA see, in the order of the PCI bus."""
    if len(gpus := system.Device.get_all_devices()) < 2 or len(td.get_devices("cuda")) < len(gpus):
        pytest.skip("this needs two GPUs, and none hidden")
    return gpus[:2]


def test_swapped_gpus_are_matched_by_uuid(gpus):
    printed = run(
        """
        import json, treadle as td
        for device in td.get_devices("cuda"):
            gpu = device.to_system_device()
            assert gpu.to_cuda_device() is device
            assert gpu.uuid == f"GPU-{device.uuid}"
            assert gpu.pci_bus_id == device.pci_bus_id.upper()
            print(json.dumps([device.id, gpu.index, gpu.uuid]))
        """,
        CUDA_VISIBLE_DEVICES="1,0",
        CUDA_DEVICE_ORDER="PCI_BUS_ID",
    )
    found = list(map(json.loads, printed.splitlines()))
    assert found == [[0, 1, gpus[1].uuid], [1, 0, gpus[0].uuid]]


def test_a_gpu_that_cuda_cannot_see_is_still_monitored(gpus):
    printed = run(
        """
        from treadle.core import system
        print(system.Device(index=1).to_cuda_device().filter_string, system.Device(index=0).uuid)
        try:
            system.Device(index=0).to_cuda_device()
        except system.NotFoundError as error:
            print(error)
        """,
        CUDA_VISIBLE_DEVICES="1",
        CUDA_DEVICE_ORDER="PCI_BUS_ID",
    )
    assert printed.startswith(f"cuda:gpu:0 {gpus[0].uuid}\nCUDA has no device for {gpus[0].uuid}")
    assert "CUDA_VISIBLE_DEVICES hides it" in printed


def test_monitoring_starts_no_cuda_and_survives_a_fork(gpu):
    if not hasattr(os, "fork"):
        pytest.skip("this system does not fork")
    printed = run(f"""
        import os, sys, warnings
        from treadle.core import system
        system.get_num_devices()
        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork():
            os.wait()
        print(system.Device(index={gpu.index}).uuid, "cuda" in sys.modules)
    """)
    assert printed == f"{gpu.uuid} False\n" * 2


def test_the_cpu_has_no_system_device():
    with pytest.raises(td.UnsupportedError, match="NVIDIA"):
        td.Device("cpu").to_system_device()
