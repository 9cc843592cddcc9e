import pytest

from treadle.core import system


def gpu_count():
    try:
        return system.get_num_devices()
    except system.NvmlError:
        return 0


@pytest.fixture
def pynvml():
    """nvidia-ml-py, started, on a machine where it sees a GPU."""
    if not gpu_count():
        pytest.skip("NVML sees no GPU")
    import pynvml

    return pynvml


@pytest.fixture
def handle(pynvml):
    """NVML's own handle of `gpu`. It is the last, so that a mix-up with the first shows."""
    return pynvml.nvmlDeviceGetHandleByIndex(gpu_count() - 1)


@pytest.fixture
def gpu(pynvml):
    return system.Device(index=gpu_count() - 1)


@pytest.fixture
def pretend(pynvml, monkeypatch):
    """Replace functions of the C library. Each gets its outputs as ctypes objects to fill."""
    find = pynvml._nvmlGetFunctionPointer
    replaced = {}

    def find_replaced(name):
        if name not in replaced:
            return find(name)
        if replaced[name] is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        return lambda *args: replaced[name](*(getattr(a, "_obj", a) for a in args)) or 0

    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", find_replaced)
    return replaced.update
