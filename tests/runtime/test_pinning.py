import numpy as np
import pytest

import treadle as td
from tests.runtime.holding import hold, hold_briefly
from tests.runtime.sharing import require_mapped_memory


@td.jit
def double(x):
    x[td.grid(1)] *= 2


@pytest.fixture
def mapping(device):
    """For a device that uses any host array in place, once that is pinned."""
    with device._backend.memory.pin(np.zeros(1)) as view:
        if view is None:
            pytest.skip("the device cannot map the host's memory")


@pytest.mark.parametrize("make", [td.pinned_array, td.mapped_array, td.managed_array])
def test_kernels_use_the_array_in_place(device, make):
    require_mapped_memory()
    host = make(6, np.int32)
    host[:] = range(6)
    double[1, 3](host[::-2])
    assert (type(host), host.tolist()) == (np.ndarray, [0, 2, 2, 6, 4, 10])
    assert device._backend.memory.mapped(host[1:]).ctypes.data == host[1:].ctypes.data


def test_mapping_gives_arrays_over_the_hosts_memory(mapping):
    first, second = np.arange(4), np.arange(6).reshape(2, 3).T
    with td.mapped(first, second) as (x, y), td.mapped(first[1:]) as inner:
        double[1, 4](x)
        y[0] = inner[:2]
        td.synchronize()
    assert (first.tolist(), second.tolist()) == ([0, 2, 4, 6], [[2, 4], [1, 4], [2, 5]])


def test_a_mapped_array_outlives_its_with(mapping):
    host = np.arange(4)
    with td.mapped(host) as first:
        pass
    with td.mapped(host) as second:
        del first
    double[1, 4](second)
    assert second.tolist() == host.tolist() == [0, 2, 4, 6]


def test_pinning_lasts_for_its_with(device, mapping):
    stream, host = device.create_stream(), np.zeros(1000, np.int64)
    array = td.to_device(np.ones_like(host), stream)
    device.sync()  # So that no queued work keeps the array pinned.
    with td.pinned(host, np.zeros(0)):
        assert device._backend.memory.is_pinned(host)
        with hold(stream):
            array.copy_to_host(host, stream)
            assert not host.any()
        stream.sync()
    assert host.all() and not device._backend.memory.is_pinned(host)
    array.copy_to_device(np.arange(1000), stream)
    assert array.copy_to_host(host, stream)[-1] == 999


def test_only_numpy_arrays_are_pinned(device):
    with pytest.raises(TypeError, match="not list"), td.pinned([1, 2]):
        pass


@pytest.mark.parametrize("make", [np.zeros, td.pinned_array])
@pytest.mark.parametrize("pin", [td.pinned, td.mapped])
def test_the_end_of_pinning_waits(device, mapping, pin, make):
    stream, host, sevens = device.create_stream(), make(4), td.full(4, 7.0)
    host[:] = 0
    device.sync()
    with pin(host):
        hold_briefly(stream)
        sevens.copy_to_host(host, stream)
    assert host.tolist() == [7] * 4
