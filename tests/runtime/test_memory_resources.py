import ctypes
import gc
import threading

import numpy as np
import pytest

import treadle as td
from tests.runtime.holding import hold
from treadle.core import (
    Buffer,
    DeviceMemoryResource,
    DeviceMemoryResourceOptions,
    LegacyPinnedMemoryResource,
    ManagedMemoryResource,
    MemoryResource,
    PinnedMemoryResource,
)

MIB = 1 << 20
POOLS = {
    "device": lambda options=None: DeviceMemoryResource(td.Device(), options),
    "pinned": PinnedMemoryResource,
    "managed": ManagedMemoryResource,
}
each_pool = pytest.mark.parametrize("make", POOLS.values(), ids=POOLS)


class Tracking(MemoryResource):
    """A user's resource, which takes its memory from another."""

    def __init__(self, upstream):
        self.upstream = upstream
        self.live, self.frees = {}, []

    def allocate(self, size, *, stream):
        inner = self.upstream.allocate(size, stream=stream)
        self.live[inner.handle] = inner
        return Buffer.from_handle(inner.handle, size, mr=self, stream=stream)

    def deallocate(self, ptr, size, *, stream):
        stream.sync()
        self.upstream.deallocate(ptr, size, stream=stream)
        assert self.live.pop(ptr).is_closed
        self.frees.append((size, stream, threading.current_thread()))


@pytest.fixture
def tracking(device):
    before = device.memory_resource
    device.memory_resource = resource = Tracking(DeviceMemoryResource(device, {}))
    yield resource
    device.memory_resource = before


def host_bytes(buffer):
    return ctypes.string_at(buffer.handle, buffer.size)


@each_pool
def test_statistics_and_trim(device, make):
    stream = device.create_stream()
    with make({}) as pool:
        seen = pool.attributes
        assert (seen.used_mem_current, seen.used_mem_high) == (0, 0)
        first, second = (pool.allocate(size * MIB, stream=stream) for size in (2, 6))
        assert seen.reserved_mem_current >= seen.used_mem_current == 8 * MIB
        second.close()
        device.sync()
        assert (seen.used_mem_current, seen.used_mem_high) == (2 * MIB, 8 * MIB)
        seen.used_mem_high = 0
        assert seen.used_mem_high <= 2 * MIB
        first.close()
        device.sync()
        held = seen.reserved_mem_current
        pool.trim(held)
        assert seen.reserved_mem_current == held >= 8 * MIB
        pool.trim()
        assert (seen.reserved_mem_current, seen.reserved_mem_high) == (0, held)


@each_pool
def test_a_release_threshold_of_zero_keeps_nothing(device, make):
    pool = make({})
    pool.attributes.release_threshold = 0
    pool.allocate(MIB, stream=0).close()
    device.sync()
    assert (pool.attributes.release_threshold, pool.attributes.reserved_mem_current) == (0, 0)
    assert pool.attributes.reserved_mem_high >= MIB


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_max_size(device, kind):
    stream, pool = device.create_stream(), POOLS[kind]({"max_size": 64 * MIB})
    buffer = pool.allocate(40 * MIB, stream=stream)
    for size in (40 * MIB, 1 << 50):
        with pytest.raises(MemoryError, match=f"{size} bytes.*max_size"):
            pool.allocate(size, stream=stream)
    for _ in range(3):  # What queued work still holds is waited for.
        buffer.fill(1, stream=stream)
        buffer.close()
        buffer = pool.allocate(40 * MIB, stream=stream)
    device.sync()
    assert pool.attributes.used_mem_current == 40 * MIB


@each_pool
def test_buffers_outlive_their_closed_pool(device, make):
    pool = make({})
    buffer = pool.allocate(4, stream=0)
    pool.close()
    pool.close()
    assert pool.is_closed and pool.is_handle_owned and buffer.memory_resource is pool
    buffer.fill(5, stream=0)
    assert td.from_dlpack(buffer).tolist() == [5] * 4
    pool.deallocate(buffer.handle, 4, stream=0)
    assert buffer.is_closed
    for use in (pool.trim, lambda: pool.allocate(1, stream=0), lambda: pool.attributes):
        with pytest.raises(RuntimeError, match="the memory resource is closed"):
            use()


@pytest.mark.parametrize(
    ("kind", "make_array"),
    [("device", td.empty), ("pinned", td.pinned_array), ("managed", td.managed_array)],
)
def test_without_options_a_resource_is_the_pool_of_arrays(device, kind, make_array):
    pool = POOLS[kind]()
    pool.close()
    assert not (pool.is_closed or pool.is_handle_owned)
    gc.collect()
    device.sync()
    before = pool.attributes.used_mem_current
    array = make_array(MIB, np.uint8)
    assert pool.attributes.used_mem_current == before + array.nbytes


@pytest.mark.parametrize(
    "make",
    [
        LegacyPinnedMemoryResource,
        PinnedMemoryResource,
        lambda: PinnedMemoryResource({"numa_id": 0}),
        ManagedMemoryResource,
        lambda: ManagedMemoryResource({"preferred_location": -1}),
    ],
)
def test_the_host_and_the_device_share_pinned_and_managed_buffers(device, make):
    stream, resource = device.create_stream(), make()
    inbox, outbox = (resource.allocate(6, stream=stream) for _ in range(2))
    stream.sync()
    np.from_dlpack(inbox)[:] = range(6)
    inbox.copy_to(device.allocate(6, stream=stream), stream=stream).copy_to(outbox, stream=stream)
    inbox.fill(b"xy", stream=stream)
    stream.sync()
    assert (host_bytes(inbox), host_bytes(outbox)) == (b"xyxyxy", bytes(range(6)))
    for thing in (resource, inbox):
        assert thing.is_host_accessible and thing.is_device_accessible and thing.device_id == -1
        assert thing.is_managed == isinstance(resource, ManagedMemoryResource)


def test_a_device_pool_describes_itself(device):
    pool = DeviceMemoryResource(device.device_id, DeviceMemoryResourceOptions())
    for thing in (pool, pool.allocate(1, stream=0), device.memory_resource):
        assert thing.is_device_accessible and not thing.is_managed
        assert thing.is_host_accessible == device._backend.shares_host_memory
        assert thing.device_id == device.device_id


def test_a_gpu_whose_driver_has_no_pools(device, monkeypatch):
    if not device.memory_resource.handle:
        pytest.skip("the device never uses a driver's pools")
    monkeypatch.setitem(device._backend._attributes, "MEMORY_POOLS_SUPPORTED", 0)
    pool = DeviceMemoryResource(device, {})
    with pool.allocate(4, stream=0) as buffer:
        buffer.fill(3, stream=0)
        assert (td.from_dlpack(buffer).tolist(), pool.handle) == ([3] * 4, 0)
        address = buffer.handle
    device.sync()
    assert pool.allocate(4, stream=0).handle == address


def test_legacy_pinned_memory_needs_no_stream(device):
    buffer = LegacyPinnedMemoryResource().allocate(3)
    ctypes.memmove(buffer.handle, b"abc", 3)
    assert host_bytes(buffer) == b"abc"
    buffer.memory_resource.deallocate(buffer.handle, 3)
    assert buffer.is_closed


def test_preferred_locations(device):
    here = device.device_id
    for options, location, device_id in [
        ((None, None), None, -1),
        ((here, None), ("device", here), here),
        ((here, "device"), ("device", here), here),
        ((-1, None), ("host", None), -1),
        ((None, "host"), ("host", None), -1),
        ((0, "host_numa"), ("host_numa", 0), -1),
    ]:
        pool = ManagedMemoryResource(td.core.ManagedMemoryResourceOptions(*options))
        assert (pool.preferred_location, pool.device_id) == (location, device_id)
        assert pool.allocate(8, stream=0).device_id == device_id


@pytest.mark.parametrize(
    ("kind", "options", "error", "message"),
    [
        ("device", {"max_size": -1}, ValueError, "-1 bytes"),
        ("device", {"size": 1}, TypeError, "size"),
        ("device", 5, TypeError, "DeviceMemoryResourceOptions"),
        ("pinned", {"numa_id": -2}, ValueError, "NUMA"),
        ("managed", {"preferred_location": 99}, ValueError, "one of the devices"),
        ("managed", {"preferred_location_type": "device"}, ValueError, "not None"),
        ("managed", {"preferred_location_type": "moon"}, ValueError, "'host_numa'"),
        (
            "managed",
            {"preferred_location": 0, "preferred_location_type": "host"},
            ValueError,
            "no number",
        ),
    ],
)
def test_bad_options(device, kind, options, error, message):
    with pytest.raises(error, match=message):
        POOLS[kind](options)


def test_bad_requests_to_a_pool(device):
    pool = DeviceMemoryResource(device, {})
    buffer = pool.allocate(8, stream=0)
    for address, size in ((buffer.handle + 1, 7), (buffer.handle, 7)):
        with pytest.raises(ValueError, match="no open buffer of 7 bytes"):
            pool.deallocate(address, size, stream=0)
    with pytest.raises(ValueError, match="only be set to 0"):
        pool.attributes.used_mem_high = 1
    with pytest.raises(ValueError, match="-1 bytes"):
        pool.trim(-1)
    with pytest.raises(NotImplementedError, match="MemoryResource does not define allocate"):
        MemoryResource().allocate(1, stream=device.default_stream)


def test_a_users_resource_serves_buffers_and_arrays(device, tracking):
    buffer, array = device.allocate(5), td.full(3, 7, np.int32)
    twin = buffer.copy_to(stream=0)
    assert buffer.memory_resource is twin.memory_resource is tracking
    assert (twin.device, twin.device_id) == (device, device.device_id)
    view = array[1:]
    del buffer, twin, array
    device.sync()
    assert [size for size, _, _ in tracking.frees] == [5, 5]
    assert view.tolist() == [7, 7]
    del view
    device.sync()
    assert not tracking.live
    assert (td.zeros(3, np.int32).tolist(), td.zeros(0).tolist()) == ([0, 0, 0], [])


def test_a_users_resource_frees_after_queued_work_on_a_thread_that_may_wait(device, tracking):
    home, busy = device.create_stream(), device.create_stream()
    buffer = device.allocate(8)
    buffer.set_deallocation_stream(home)
    device.sync()
    with hold(busy):
        buffer.fill(1, stream=busy)
        buffer.close()
        assert not tracking.frees
    busy.sync()
    assert tracking.frees == [(8, home, threading.current_thread())]


def test_a_resource_that_gives_the_wrong_thing_is_refused(device, tracking):
    tracking.allocate = lambda size, stream: tracking.upstream.allocate(size - 1, stream=stream)
    with pytest.raises(ValueError, match=r"asked for 8 bytes.* gave <Buffer of 7"):
        td.empty(1)
