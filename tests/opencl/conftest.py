import pytest

from treadle.core import get_devices


@pytest.fixture(params=get_devices(backend="opencl"), ids=lambda device: device.filter_string)
def device(request):
    """Each OpenCL device in turn, made current."""
    with request.param as device:
        yield device
        device.sync()
