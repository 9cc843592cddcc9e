"""Finding GPUs, and what a user is told when there are none."""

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
        monkeypatch.setattr(discovery.ctypes, "CDLL", load)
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
def test_without_cuda_the_default_is_the_cpu_and_asking_says_why(
    machine, in_threads, state, advice
):
    machine(*state)
    assert in_threads(1, lambda _: td.Device()) == [td.Device("cpu")]
    assert td.get_devices("cuda") == ()
    for name in ("cuda", "gpu", "cuda:gpu:0", 99):
        with pytest.raises(td.UnsupportedError, match=advice):
            td.Device(name)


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
    [("cpu", "td.Device()"), ("native", "td.Device()"), ("", "td.Device('cpu')")],
)
def test_choosing_the_cpu_looks_for_no_driver(run_script, monkeypatch, variable, choice):
    monkeypatch.setenv("TREADLE_DEVICE", variable)
    result = run_script(
        "import sys, numpy as np, treadle as td"
        + USE_A_DEVICE.format(choice=choice)
        + "print({'cuda', 'treadle.backends.cuda.discovery'} & set(sys.modules))"
    )
    assert (result.stdout, result.stderr) == ("native:cpu:0 [2.0, 2.0] 1 32\nset()\n", "")


def test_a_machine_without_gpus_imports_no_bindings(run_script, monkeypatch):
    monkeypatch.delenv("TREADLE_DEVICE", raising=False)
    result = run_script("""
        import sys, treadle as td
        from treadle.backends.cuda import discovery
        discovery.LIBRARY = "no such library"
        print(td.Device().backend, "cuda" in sys.modules)
    """)
    assert (result.stdout, result.stderr) == ("native False\n", "")


def test_hidden_gpus(run_script, monkeypatch, cu):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TREADLE_DEVICE", "cuda")
    result = run_script("import treadle as td; td.zeros(1)")
    assert "TREADLE_DEVICE='cuda': NVIDIA's driver sees no GPU" in result.stderr
