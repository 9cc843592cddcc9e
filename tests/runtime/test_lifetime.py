"""Memory is freed promptly, but never while queued work uses it."""

import ctypes
import gc
import sys
import threading
import time
import traceback
import warnings
import weakref

import numpy as np
import pytest

import treadle as td
from tests.runtime.holding import hold, hold_briefly
from tests.runtime.sharing import settle
from treadle.core import (
    Buffer,
    DeviceMemoryResource,
    LegacyPinnedMemoryResource,
    MemoryResource,
    host_launch,
)
from treadle.errors import CUDAWarning

MIB = 1 << 20


def test_a_dropped_pinned_source_still_arrives(device):
    stream = device.create_stream()
    array, threes = td.device_array(100, stream=stream), td.pinned_array(100)
    threes[:] = 3
    td.pinned_array(100)  # So that the pool need not ask the driver while the stream is held.
    with hold(stream):
        array.copy_to_device(threes, stream)
        del threes
        others = td.pinned_array(100)
        others[:] = 9
    assert array.copy_to_host(stream=stream).tolist() == [3] * 100


@pytest.mark.parametrize("readers", [1, 3])
def test_a_dropped_array_outlasts_the_streams_that_read_it(device, readers):
    streams = [device.create_stream() for _ in range(readers)]
    source, results = td.full(64, 3, np.int32), [td.zeros(64, np.int32) for _ in streams]
    device.sync()
    with hold(*streams):
        for stream, result in zip(streams, results, strict=True):
            result.copy_to_device(source, stream)
        del source, streams, stream
        others = [td.zeros(64, np.int32) for _ in range(4)]
    device.sync()
    assert [result.tolist() for result in results] == [[3] * 64] * readers
    assert [other.tolist() for other in others] == [[0] * 64] * 4


@pytest.mark.parametrize("how", ["allocate", "close", "set_deallocation_stream"])
def test_a_buffer_is_freed_behind_work_that_has_only_its_address(device, how):
    stream, resource, seen = device.create_stream(), LegacyPinnedMemoryResource(), []
    buffer = resource.allocate(4, stream=stream if how == "allocate" else None)
    resource.allocate(4)
    address = buffer.handle
    ctypes.memset(address, 3, 4)
    with hold(stream):
        host_launch(stream, lambda: seen.append(ctypes.string_at(address, 4)))
        if how != "allocate":
            getattr(buffer, how)(stream)
        del buffer
        other = resource.allocate(4)
        ctypes.memset(other.handle, 9, 4)
    stream.sync()
    assert seen == [b"\3" * 4]


def test_an_owner_is_kept_until_the_work_is_done(device):
    stream, inner = device.create_stream(), device.allocate(8)
    owner, buffer = weakref.ref(inner), Buffer.from_handle(inner.handle, 8, owner=inner)
    device.sync()
    del inner
    with hold(stream):
        buffer.fill(1, stream=stream)
        buffer.close()
        assert owner() is not None
    stream.sync()
    assert owner() is None


@pytest.mark.parametrize("count", [1, 2])
def test_allocating_and_dropping_in_a_loop_reuses_memory(device, count):
    pool = DeviceMemoryResource(device, {})
    streams = [device.create_stream() for _ in range(count)]
    for _ in range(10):
        for stream in streams * 2:
            head = Buffer.from_handle((big := pool.allocate(16 * MIB, stream=stream)).handle, 4)
            head.fill(1, stream=stream)
            del big
        device.sync()
    assert pool.attributes.used_mem_current == 0
    assert pool.attributes.reserved_mem_high <= 96 * MIB


def test_the_host_does_not_wait_to_allocate_or_to_drop(device):
    stream, statistics = device.create_stream(), DeviceMemoryResource(device).attributes
    td.device_array(16 * MIB, np.uint8, stream=stream)
    device.sync()
    reserved = statistics.reserved_mem_current
    with hold(stream):
        end = stream.record()
        for _ in range(50):
            td.device_array(16 * MIB, np.uint8, stream=stream)
        assert not end.is_done
        assert statistics.reserved_mem_current <= reserved + 64 * MIB


def test_reused_memory_is_zeroed_again(device):
    for _ in range(3):
        array = td.zeros(100, np.int32)
        assert not array.copy_to_host().any()
        array[...] = 1
        del array


def test_a_host_function_can_drop_memory(device):
    statistics, stream = DeviceMemoryResource(device).attributes, device.create_stream()
    gc.collect()
    device.sync()
    before = statistics.used_mem_current
    things = [td.empty(100), td.pinned_array(100), device.allocate(100, stream=stream)]
    host_launch(stream, things.clear)
    device.sync()
    assert (things, statistics.used_mem_current) == ([], before)


def test_threads_allocate_and_drop_at_once(device, in_threads, frequent_thread_switches):
    def work(number):
        with td.use_stream(device.create_stream()):
            copies = (td.full(50, number, np.int32).copy() for _ in range(40))
            return {item for array in copies for item in array.tolist()}

    assert in_threads(4, work) == [{0}, {1}, {2}, {3}]


def test_out_of_memory_leaves_the_device_usable(device):
    kept = td.arange(3)
    with pytest.raises(MemoryError, match=f"cannot allocate {1 << 58} bytes"):
        td.empty(1 << 58, np.uint8)
    assert kept.copy().tolist() == [0, 1, 2]


def test_out_of_memory_first_takes_back_what_pools_keep(device):
    if device.device_type == "cpu":
        pytest.skip("the host's memory has no sharp limit")
    size = td.current_context().get_memory_info().free * 3 // 5
    first, second = (DeviceMemoryResource(device, {}) for _ in range(2))
    first.allocate(size, stream=0).close()
    try:
        assert first.attributes.reserved_mem_current >= size
        with second.allocate(size, stream=0):
            assert first.attributes.reserved_mem_current < size
            with pytest.raises(MemoryError, match=r"GPU \d has \d+ of \d+ free"):
                first.allocate(size, stream=0)
    finally:
        device.sync()
        first.trim()
        second.trim()


def test_a_forked_child_drops_memory_quietly(device, in_child):
    things = [td.ones(3), td.pinned_array(3), device.allocate(3)]
    in_child(things.clear)
    assert things[0].tolist() == [1, 1, 1]


def test_a_forked_child_drops_another_threads_memory_quietly(device, in_child, monkeypatch):
    def keep():
        with device:
            own.array = td.ones(3)
        turns.wait(), turns.wait()

    def check():
        assert not complaints

    own, turns, complaints = threading.local(), threading.Barrier(2), []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    threading.Thread(target=keep, daemon=True).start()
    turns.wait()
    with warnings.catch_warnings(action="error", category=CUDAWarning):
        in_child(check)
    turns.wait()


def test_memory_that_is_left_in_globals_ends_in_silence(device, run_script):
    result = run_script(f"""
        import treadle as td
        from treadle import core

        device = td.Device({device.filter_string!r})
        device.set_current()
        stream = device.create_stream()
        pools = core.DeviceMemoryResource(device, {{}}), core.PinnedMemoryResource({{}})
        buffers = [pool.allocate(64, stream=stream) for pool in pools]
        alias = core.Buffer.from_handle(buffers[0].handle, 64, mr=pools[0])
        array, managed = td.device_array(8, stream=stream), td.managed_array(8)
        array.copy_to_host(td.pinned_array(8), stream)
        buffers[0].copy_to(buffers[1], stream=stream)
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_releases_that_fall_due_together_do_not_nest(device):
    class Owner:
        def __init__(self):
            self.array = td.pinned_array(1)
            self.view = Buffer.from_handle(memory.handle, 1)  # Its end is a release of its own.

        def __del__(self):
            depths.append(len(traceback.extract_stack()))

    stream, memory, depths = device.create_stream(), device.allocate(1), []
    buffers = [Buffer.from_handle(memory.handle, 1, owner=Owner()) for _ in range(50)]
    device.sync()
    with hold(stream):
        while buffers:
            buffers.pop().fill(1, stream=stream)
    settle()
    assert len(depths) == 50 and max(depths) - min(depths) < 10


def test_an_owner_may_wait_for_its_stream_when_it_is_dropped(device):
    class Owner:
        def __del__(self):
            stream.sync()
            log.append("waited")

    stream, memory, log = device.create_stream(), device.allocate(4), []
    device.sync()
    hold_briefly(stream)
    Buffer.from_handle(memory.handle, 4, owner=Owner()).fill(1, stream=stream)
    memory.fill(2, stream=stream)
    settle()
    assert log == ["waited"]


def test_a_resource_gets_its_memory_back_from_a_host_that_only_polls(device):
    class Resource(MemoryResource):
        def deallocate(self, ptr, size, *, stream):
            freed.append(ptr)

    stream, memory, freed = device.create_stream(), device.allocate(4), []
    settle()
    for _ in range(4):
        with hold(stream):
            Buffer.from_handle(memory.handle, 4, Resource(), stream=stream).fill(1, stream=stream)
        end = stream.record()
        while not end.is_done:
            time.sleep(0)
    assert len(freed) >= 3


def test_a_size_beyond_any_address_is_out_of_memory(device):
    for resource in (device.memory_resource, LegacyPinnedMemoryResource()):
        with pytest.raises(MemoryError, match=f"cannot allocate {1 << 70} bytes"):
            resource.allocate(1 << 70, stream=None)


def test_a_stream_in_a_dropped_cycle_outlasts_the_finalizers_there(device, cu, monkeypatch):
    class Holder:
        def __del__(self):
            device.sync()
            log.append("finalized")

    def destroy(stream, real=cu.cuStreamDestroy):
        log.append(stream)
        return real(stream)

    gc.collect()
    settle()
    monkeypatch.setattr(cu, "cuStreamDestroy", destroy)
    holder, log = Holder(), []
    holder.cycle, holder.stream = holder, device.create_stream()
    holder.buffer, handle = device.allocate(4, stream=holder.stream), holder.stream.handle
    device.sync()  # A busy stream is kept anyway.
    del holder
    gc.collect()
    settle()
    assert log == ["finalized", handle]
