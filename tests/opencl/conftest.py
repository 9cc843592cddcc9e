import pytest

from treadle.core import get_devices


@pytest.fixture
def opencl_without_disk_cache():
    """Here programs go through it, as users' do."""


@pytest.fixture(params=get_devices(backend="opencl"), ids=lambda device: device.filter_string)
def device(request):
    """Each OpenCL device in turn, made current."""
    with request.param as device:
        yield device
        device.sync()
