"""Finding NVIDIA's GPUs, what a user is told when there are none, and which drivers start."""

import ctypes
import os
import sys
from types import SimpleNamespace

import pytest

import treadle as td
from treadle.backends.cuda import discovery


@pytest.fixture
def machine(monkeypatch):
    """Pretend to have a driver for a version of CUDA, or None, and the same for cuda-bindings."""

    def install(driver, bindings, status=0):
        def report_version(reference):
            reference._obj.value = driver
            return 0

        def load(name):
            if driver is None:
                raise OSError(name)
            return SimpleNamespace(cuDriverGetVersion=report_version, cuInit=lambda flags: status)

        package = bindings and SimpleNamespace(__version__=bindings)
        monkeypatch.setitem(sys.modules, "cuda.bindings", package)
        # The real module stays as it is, since LLVM may be yet to load.
        monkeypatch.setattr(discovery, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))
        monkeypatch.setattr(discovery, "census", discovery._census.__wrapped__)
        monkeypatch.delenv("TREADLE_DEVICE", raising=False)

    return install


@pytest.mark.parametrize(
    ("state", "advice"),
    [
        ((None, "13.0.1"), "was not found: install it"),
        ((11080, "12.9.0"), r"CUDA 11\.8, which is too old: update"),
        ((13000, None), r'not installed.*pip install "\.\[cuda\]"'),
        ((12040, None), r'not installed.*pip install "\.\[cuda12\]"'),
        ((12080, "13.0.1"), r"CUDA 12\.8, too old for cuda-bindings 13\.0\.1.*cuda12"),
        ((12080, "12.8.0"), r"cuda-bindings 12\.8\.0 is too old.*cuda12"),
        ((13000, "12.9.0", 100), "no GPU: check CUDA_VISIBLE_DEVICES"),
        ((13000, "13.5.1", 3), "forked.*spawn"),
        ((13000, "13.5.1", 999), "error 999"),
    ],
)
def test_without_cuda_the_default_is_the_next_best_and_asking_says_why(
    machine, in_threads, state, advice
):
    machine(*state)
    assert in_threads(1, lambda _: td.Device()) == [td.Device("opencl:gpu,cpu")]
    assert td.get_devices("cuda") == ()
    assert discovery.census().is_broken == (999 in state)
    for name in ("cuda", "gpu:99", "cuda:gpu:0", 99):
        with pytest.raises(td.UnsupportedError, match=advice):
            td.Device(name)


def test_a_driver_that_fails_after_starting_hides_no_other_device(machine, monkeypatch):
    def fail():
        raise td.CUDAError("the GPU has fallen off the bus")

    machine(13000, "13.0.1")
    module = SimpleNamespace(all_devices=fail)
    monkeypatch.setitem(sys.modules, "treadle.backends.cuda.device", module)
    assert td.Device("cpu") in td.get_devices()
    with pytest.raises(td.UnsupportedError, match="fallen off the bus"):
        td.Device("cuda")
    monkeypatch.setitem(sys.modules, "treadle.backends.cuda.device", None)
    with pytest.raises(td.UnsupportedError, match="cuda-bindings does not load"):
        td.Device("cuda")
    monkeypatch.setattr(discovery.ctypes, "CDLL", lambda name: object())
    with pytest.raises(td.UnsupportedError, match="is not NVIDIA's driver"):
        td.Device("cuda")


USE_A_DEVICE = """
@td.jit
def double(x):
    x[td.grid(1)] *= 2

with {choice}, td.use_stream(td.stream()):
    x = td.from_dlpack(np.ones(2))
    double[1, 2](x)
    print(td.Device().filter_string, x.tolist(), len(td.gpus), td.Device().WARP_SIZE)
"""


@pytest.mark.parametrize(
    ("variable", "choice"),
    [
        ("cpu", "td.Device()"),
        ("native", "td.core.select_default_device()"),
        ("", "td.Device('opencl:cpu,cpu')"),
        ("", "td.core.select_device_with_aspects(['fp64', 'cpu'])"),
    ],
)
def test_choosing_the_cpu_looks_for_no_driver(run_script, monkeypatch, variable, choice):
    monkeypatch.setenv("TREADLE_DEVICE", variable)
    result = run_script(
        "import sys, numpy as np, treadle as td"
        + USE_A_DEVICE.format(choice=choice)
        + "assert td.core.has_cpu_devices() and td.core.select_cpu_device().global_mem_size\n"
        + "print([name for name in sys.modules if 'opencl' in name or 'cuda' in name])"
    )
    assert (result.stdout, result.stderr) == ("native:cpu:0 [2.0, 2.0] 1 32\n[]\n", "")


def test_a_machine_without_gpus_imports_no_bindings(run_script, monkeypatch):
    monkeypatch.delenv("TREADLE_DEVICE", raising=False)
    result = run_script("""
        import sys, treadle as td
        from treadle.backends.cuda import discovery
        discovery.LIBRARY = "no such library"
        is_opencl = td.Device().backend == "opencl"
        print("cuda" in sys.modules, is_opencl == ("treadle.backends.opencl.device" in sys.modules))
    """)
    assert (result.stdout, result.stderr) == ("False True\n", "")


FORK_AFTER_LISTING = """
import os, sys, warnings
import numpy as np
import treadle as td

@td.jit
def double(x):
    x[td.grid(1)] *= 2

def work():
    x = np.ones(1 << 20)
    with td.Device("cpu"):
        double[1 << 12, 256](x)
    assert (x == 2).all()

{parent}
work()
warnings.simplefilter("ignore", DeprecationWarning)
if not os.fork():
    work()
    assert td.Device() in td.get_devices()
    for device in td.get_devices("opencl"):
        assert device.max_compute_units
        try:
            td.zeros(1, device=device).tolist()
        except td.TreadleError as error:
            print(error)
    sys.exit()
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
@pytest.mark.parametrize("parent", ["td.core.has_accelerator_devices()", "td.get_devices()"])
def test_a_forked_child_works_on_the_cpu_and_is_refused_opencl(run_script, parent):
    result = run_script(FORK_AFTER_LISTING.format(parent=parent))
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("'spawn'") == len(td.get_devices("opencl"))


def test_hidden_gpus(run_script, monkeypatch, cu):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TREADLE_DEVICE", "cuda")
    result = run_script("import treadle as td; td.zeros(1)")
    assert "TREADLE_DEVICE='cuda': NVIDIA's driver sees no GPU" in result.stderr
