"""Prefetches, discards and advice for managed memory."""

import mmap
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from treadle.core import Device, GraphError, Host, ManagedBuffer, ManagedMemoryResource
from treadle.core.utils import (
    StridedMemoryView,
    discard_batch,
    discard_prefetch_batch,
    prefetch_batch,
)

PAGE = mmap.PAGESIZE


@pytest.fixture
def stream(device):
    if not ManagedBuffer.can_prefetch(device):
        pytest.skip("the device takes no hints")
    return device.create_stream()


@pytest.fixture
def buffer(stream):
    return ManagedMemoryResource({}).allocate(4 * PAGE, stream=stream)


@pytest.fixture
def needs_discards(device):
    if not ManagedBuffer.can_discard(device):
        pytest.skip("the device takes no discards")


def sync_all():
    for device in td.list_devices():
        device.sync()


def advice_for(buffer):
    return buffer.read_mostly, buffer.preferred_location, set(buffer.accessed_by)


def test_there_is_one_host_for_each_place():
    hosts = Host(), Host(numa_id=0), Host(1), Host.numa_current()
    assert [host.numa_id for host in hosts] == [None, 0, 1, None]
    assert [host.is_numa_current for host in hosts] == [False, False, False, True]
    assert all(pickle.loads(pickle.dumps(host)) is eval(repr(host)) is host for host in hosts)
    for number in -1, True, 2**31:
        with pytest.raises(ValueError, match="numbered from 0"):
            Host(number)
    with pytest.raises(ValueError, match="not both"):
        Host(0, is_numa_current=True)


def test_a_device_without_hints_says_so(device):
    if ManagedBuffer.can_prefetch():
        pytest.skip("the device takes hints")
    buffer = ManagedMemoryResource().allocate(64, stream=None)
    for use in (
        lambda: buffer.prefetch(device, stream=None),
        lambda: buffer.discard(stream=None),
        lambda: advice_for(buffer),
        lambda: setattr(buffer, "read_mostly", True),
        lambda: prefetch_batch(None, [td.managed_array(8)], Host()),
    ):
        with pytest.raises(td.UnsupportedError, match="has no managed-memory hints"):
            use()


def test_prefetching(buffer, stream):
    assert buffer.last_prefetch_location is None
    buffer.fill(3, stream=stream)
    for place in *Device.get_all_devices(), Host(numa_id=0), Host():
        buffer.prefetch(place, stream=stream)
        stream.sync()
        assert buffer.last_prefetch_location is place
    buffer.prefetch(Host.numa_current(), stream=stream)
    stream.sync()
    assert buffer.last_prefetch_location.numa_id is not None
    assert_array_equal(np.from_dlpack(buffer), 3)


def test_advice_is_given_and_withdrawn(device, buffer):
    assert advice_for(buffer) == (False, None, set())
    buffer.read_mostly = True
    buffer.accessed_by.add(device)
    for place in device, Host(), Host(numa_id=0):
        buffer.preferred_location = place
        assert advice_for(buffer) == (True, place, {device})
    buffer.read_mostly, buffer.preferred_location, buffer.accessed_by = False, None, ()
    assert advice_for(buffer) == (False, None, set())


def test_accessed_by_is_a_live_set(device, buffer):
    live, everyone = buffer.accessed_by, {Host(), *Device.get_all_devices()}
    buffer.accessed_by = everyone
    assert live == everyone
    live.discard(Host(numa_id=0))
    live.remove(Device("cpu"))
    assert live | set() == everyone - {Host()}
    buffer.accessed_by &= {device}
    with pytest.raises(ValueError, match="not a NUMA node"):
        buffer.accessed_by = [Host(), Host(numa_id=0)]
    assert live == {device}


def test_arrays_take_hints_in_parts(device, stream):
    x = td.managed_array((2, 4 * PAGE), np.uint8)
    first, second = x[0, :PAGE], x[1, PAGE:]
    prefetch_batch(stream, [first, second], [device, Device("cpu")])
    stream.sync()
    places = [ManagedBuffer.from_array(part).last_prefetch_location for part in (first, second, x)]
    assert places == [device, Host(), None]
    ManagedBuffer.from_array(first).read_mostly = True
    assert [ManagedBuffer.from_array(part).read_mostly for part in (first, x.T)] == [True, False]


def test_no_bytes_take_any_hint(device, stream):
    buffer = ManagedBuffer.from_array(td.managed_array(0))
    buffer.read_mostly = True
    prefetch_batch(stream, [buffer, ManagedMemoryResource().allocate(0, stream=stream)], device)
    prefetch_batch(stream, [], device)
    assert advice_for(buffer) == (False, None, set())


def test_reused_memory_has_only_its_pools_advice(device, stream):
    pool = ManagedMemoryResource({"preferred_location": device.device_id})
    with pool.allocate(PAGE, stream=stream) as old:
        address = old.handle
        old.read_mostly, old.preferred_location, old.accessed_by = True, Host(), [device]
    sync_all()
    new = pool.allocate(PAGE, stream=stream)
    assert (new.handle, *advice_for(new)) == (address, False, device, set())


def test_a_new_array_has_no_advice(stream):
    old = ManagedBuffer.from_array(td.managed_array(12345))
    address, old.read_mostly = old.handle, True
    del old
    sync_all()
    new = ManagedBuffer.from_array(td.managed_array(12345))
    assert (new.handle, new.read_mostly) == (address, False)


def test_a_borrowed_address_keeps_its_advice(buffer):
    with ManagedBuffer.from_handle(buffer.handle, buffer.size) as borrowed:
        borrowed.read_mostly = True
    assert buffer.read_mostly


@pytest.mark.parametrize("is_default", [False, True])
def test_a_discard_spares_the_bytes_around_it(device, stream, needs_discards, is_default):
    x = td.managed_array(4 * PAGE, np.uint8)
    whole, queue = ManagedBuffer.from_array(x), device.default_stream if is_default else stream
    whole.fill(1, stream=queue)
    discard_batch(queue, [x[10:-10], x[3:5]])
    queue.sync()
    assert_array_equal([x[:10], x[-10:]], 1)
    whole.discard(stream=queue)
    whole.discard_prefetch(device, stream=queue)
    whole.fill(2, stream=queue)
    device.sync()
    assert_array_equal(x, 2)
    assert whole.last_prefetch_location is device


def test_a_bad_batch_queues_nothing(device, buffer, stream, needs_discards):
    x = td.managed_array(8)
    frozen = np.broadcast_to(x, 8)
    for buffers, places, error, message in [
        (buffer, device, TypeError, "a list of buffers or arrays, not ManagedBuffer"),
        ([buffer, x], [device], ValueError, "1 locations for 2 buffers"),
        ([buffer, x], [device, 0], TypeError, "a Device or a Host, not int"),
        ([buffer, device.allocate(8)], device, ValueError, "is not managed"),
        ([buffer, np.zeros(8)], device, ValueError, "is not managed"),
        ([buffer, td.pinned_array(8)], device, ValueError, "is not managed"),
        ([buffer, td.zeros(8)], device, TypeError, "managed NumPy array, not Array"),
        ([buffer, x[::2]], device, ValueError, "not contiguous"),
        ([buffer, frozen], device, ValueError, "read-only"),
    ]:
        with pytest.raises(error, match=message):
            discard_prefetch_batch(stream, buffers, places)
    assert buffer.last_prefetch_location is None


def test_misuse(device, buffer, stream):
    with pytest.raises(ValueError, match="NUMA node 4000"):
        buffer.prefetch(Host(numa_id=4000), stream=stream)
    with pytest.raises(ValueError, match="cannot run work"):
        buffer.prefetch(device, stream=Device("cpu").default_stream)
    buffer.close()
    for use in lambda: buffer.prefetch(device, stream=stream), lambda: buffer.read_mostly:
        with pytest.raises(RuntimeError, match="closed"):
            use()


def test_the_buffer_of_a_read_only_array_cannot_be_written(device, stream):
    array = td.managed_array(4, np.uint8)
    array[:], array.flags.writeable = 7, False
    buffer, source = ManagedBuffer.from_array(array), device.allocate(4, stream=stream)
    with pytest.raises(ValueError, match="read-only"):
        buffer.fill(1, stream=stream)
    with pytest.raises(ValueError, match="read-only"):
        source.copy_to(buffer, stream=stream)
    assert StridedMemoryView.from_buffer(buffer, (4,), itemsize=1).readonly
    stream.sync()
    assert array.tolist() == [7] * 4


def test_a_graph_cannot_prefetch(device, buffer):
    builder = device.create_graph_builder().begin_building()
    with pytest.raises(GraphError, match="a graph cannot prefetch"):
        buffer.prefetch(device, stream=builder)
    builder.end_building()
