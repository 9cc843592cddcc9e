"""Copies and frees keep their order across devices, and beside other libraries' work."""

import ctypes

import numpy as np
import pytest

import treadle as td
from tests.runtime.holding import hold, hold_briefly
from treadle.core import (
    Buffer,
    LegacyPinnedMemoryResource,
    ManagedMemoryResource,
    MemoryResource,
    PinnedMemoryResource,
    Stream,
)
from treadle.core.utils import StridedMemoryView


@td.jit
def increment(x):
    x[td.grid(1)] += 1


@pytest.fixture
def sibling(device):
    """Another device of the same back end."""
    others = [other for other in td.get_devices(device.backend) if other is not device]
    return others[0] if others else pytest.skip("the back end has one device")


@pytest.fixture
def raw_stream(device, cu):
    device.set_current()
    handle = cu.cuStreamCreate(1)[1]
    yield int(handle)
    cu.cuStreamDestroy(handle)


def delay_unseen(handle):
    """Delay a stream as another library would, with a call that needs no GIL."""
    launch = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc
    assert not launch(ctypes.c_void_p(handle), ctypes.CDLL(None).usleep, ctypes.c_void_p(200_000))


def test_a_copy_between_devices_follows_what_its_stream_waits_for(device):
    for other in set(td.get_devices()) - {device}:
        producer, consumer = device.create_stream(), other.create_stream()
        source, target = device.allocate(4, stream=producer), other.allocate(4, stream=consumer)
        source.fill(1, stream=producer)
        hold_briefly(producer)
        source.fill(7, stream=producer)
        consumer.wait(producer)
        target.copy_from(source, stream=consumer)
        assert td.from_dlpack(target).tolist() == [7] * 4


@pytest.mark.parametrize(
    "make",
    [
        LegacyPinnedMemoryResource,
        PinnedMemoryResource,
        ManagedMemoryResource,
        lambda: PinnedMemoryResource({"numa_id": 0}),
    ],
    ids=["legacy", "pinned", "managed", "numa"],
)
def test_host_buffers_serve_every_device_of_a_back_end(device, sibling, make):
    shared, stream = make().allocate(4, stream=None), sibling.create_stream()
    device.sync()
    target = sibling.allocate(4, stream=stream)
    hold_briefly(stream)
    shared.fill(7, stream=stream)
    twin = shared.copy_to(stream=stream)
    hold_briefly(stream)
    target.copy_from(twin, stream=stream)
    del shared, twin
    device.sync()
    stream.sync()
    assert td.from_dlpack(target).tolist() == [7] * 4


def test_a_managed_buffer_goes_to_a_kernel_on_any_device(device, sibling):
    buffer = ManagedMemoryResource().allocate(4, stream=None)
    buffer.fill(1, stream=None)
    assert td.from_dlpack(buffer).device is device
    for user in (device, sibling):
        increment[1, 4, user.default_stream](buffer)
        user.sync()
    assert np.from_dlpack(buffer).tolist() == [3] * 4


def test_a_numa_node_that_is_absent_is_named(device, cu):
    with pytest.raises(ValueError, match="NUMA node 7777"):
        PinnedMemoryResource({"numa_id": 7777}).allocate(4, stream=None)


def test_a_converting_copy_reads_a_pinned_array_in_stream_order(device):
    stream, pinned = device.create_stream(), td.pinned_array(4)
    sevens, target, pinned[:] = td.full(4, 7.0), td.zeros(4, np.float32), 1
    device.sync()
    with td.use_stream(stream):
        hold_briefly(stream)
        sevens.copy_to_host(pinned, stream)
        target[...] = pinned
        assert target.tolist() == [7] * 4


def test_a_large_fill_reads_a_pinned_item_in_stream_order(device):
    stream, pinned = device.create_stream(), td.pinned_array(1)
    seven, target, pinned[:] = td.full(1, 7.0), td.zeros(40_000)[::2], 1
    device.sync()
    with td.use_stream(stream):
        hold_briefly(stream)
        seven.copy_to_host(pinned, stream)
        target[...] = pinned
        assert (target.copy_to_host() == 7).all()


def test_a_generator_reads_a_pinned_parameter_in_stream_order(device):
    stream, pinned = device.create_stream(), td.pinned_array(1, np.float32)
    seven, rng, pinned[:] = td.full(1, 7, td.float32), td.random.default_rng(0), 1
    rng.normal(seven, 0, 3)  # So that the hold is not spent compiling.
    device.sync()
    with td.use_stream(stream):
        hold_briefly(stream)
        seven.copy_to_host(pinned, stream)
        assert rng.normal(pinned, 0, 3).tolist() == [7] * 3


@pytest.mark.parametrize("how", ["close", "with"])
def test_closing_a_buffer_orders_it_behind_a_borrowed_handle(device, cu, raw_stream, how):
    stream = Stream.from_handle(raw_stream)
    buffer = LegacyPinnedMemoryResource().allocate(4, stream=stream if how == "with" else None)
    LegacyPinnedMemoryResource().allocate(4)
    device.sync()
    delay_unseen(raw_stream)
    assert not cu.cuMemsetD8Async(address := buffer.handle, 1, 4, raw_stream)[0]
    buffer.close(stream if how == "close" else None)
    assert LegacyPinnedMemoryResource().allocate(4).handle != address


def test_a_dropped_buffer_leaves_a_borrowed_handle_alone(device, cu):
    class Resource(MemoryResource):
        def deallocate(self, ptr, size, *, stream):
            streams.append(stream)

    device.set_current()
    handle, streams, memory = cu.cuStreamCreate(1)[1], [], device.allocate(4)
    stream = Stream.from_handle(int(handle))
    buffer = Buffer.from_handle(memory.handle, 4, Resource(), stream=stream)
    cu.cuStreamDestroy(handle)
    del buffer
    device.sync()
    assert streams == [device.default_stream]


def test_an_export_follows_unseen_work_in_a_lent_stream(device, cu):
    device.set_current()
    lent, reader, x = device.create_stream(), device.create_stream(), td.zeros(4, np.uint8)
    address = x.__cuda_array_interface__["data"][0]
    device.sync()
    delay_unseen(lent.handle)
    assert not cu.cuMemsetD8Async(address, 7, 4, lent.handle)[0]
    StridedMemoryView.from_dlpack(x, reader.handle)
    assert x.copy_to_host(stream=reader).tolist() == [7] * 4


def test_a_free_follows_unseen_work_in_a_lent_stream(device, cu):
    device.set_current()
    lent, array = device.create_stream(), td.pinned_array(4)
    td.pinned_array(4)
    device.sync()
    delay_unseen(lent.handle)
    assert not cu.cuMemsetD8Async(address := array.ctypes.data, 7, 4, lent.handle)[0]
    del array
    assert td.pinned_array(4).ctypes.data != address


def test_streams_that_are_borrowed_again_and_again_share_one_log(device, raw_stream, capsys):
    @td.jit
    def say(x):
        print(x[0])

    x, statistics = td.zeros(1, np.int32), PinnedMemoryResource().attributes
    config = td.core.LaunchConfig(grid=1, block=1)
    device.sync()
    for borrow in (td.per_thread_default_stream, lambda: Stream.from_handle(raw_stream)):
        td.core.launch(borrow(), config, say, x)
        device.sync()
        before = statistics.used_mem_current
        streams = [borrow() for _ in range(3)]
        for stream in streams:
            td.core.launch(stream, config, say, x)
        assert statistics.used_mem_current <= before
    device.sync()
    assert capsys.readouterr().out == "0\n" * 8


def test_uploads_that_run_ahead_of_a_stream_hold_bounded_memory(monkeypatch):
    monkeypatch.setattr("treadle.backends.native.queue.MAX_STAGED_BYTES", 2000)
    stream = td.Device("cpu").create_stream()
    with hold(stream):
        arrays = [td.to_device(np.full(100, n), stream) for n in range(2)]
        hold_briefly(stream)
        ahead = stream.record()
        assert not ahead.is_done
    arrays.append(td.to_device(np.full(100, 2), stream))
    assert ahead.is_done
    assert [array.copy_to_host(stream=stream)[-1] for array in arrays] == [0, 1, 2]
