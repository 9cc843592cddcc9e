"""What is particular to OpenCL's runtime. The device-generic suites cover the rest."""

import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.runtime.holding import hold
from treadle.core import (
    DeviceMemoryResource,
    LegacyPinnedMemoryResource,
    ManagedMemoryResource,
)
from treadle.core.device import device_of
from treadle.core.utils import StridedMemoryView

SCRIPT = """
import treadle as td

@td.jit
def count(x):
    x[td.grid(1)] += td.grid(1)

x = td.to_device([5, 5, 5])
"""


@td.jit
def add(x, amount):
    x[td.grid(1)] += amount


@td.jit
def show(x):
    print("saw", x[0])


@pytest.fixture
def discrete(device, monkeypatch):
    """The same driver, taken for a GPU of OpenCL 1.2: it shares no memory with the host."""
    from treadle.backends.opencl import traits
    from treadle.backends.opencl.device import OpenCLDevice

    monkeypatch.setattr(traits, "svm_of", lambda _: 0)
    monkeypatch.setattr(traits, "type_of", lambda _: "gpu")
    with device_of(OpenCLDevice(device._backend.cl_device)) as twin:
        yield twin
        twin.sync()


@pytest.fixture
def run(device, tmp_path):
    """What some last lines of a script print. It has a cache of its own, and must end well."""

    def run(lines):
        (path := tmp_path / "script.py").write_text(SCRIPT + textwrap.dedent(lines))
        chosen = {"TREADLE_DEVICE": device.filter_string, "TREADLE_CACHE_DIR": str(tmp_path / "c")}
        done = subprocess.run(
            [sys.executable, path],
            env=os.environ | chosen,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


def test_a_new_process_finds_the_binary_on_disk(run):
    lines = "count[1, 3](x); print(x.tolist(), td.cache_info()[:2])"
    assert [run(lines), run(lines)] == ["[5, 6, 7] (1, 0)", "[5, 6, 7] (0, 1)"]


def test_a_binary_that_the_driver_refuses_is_rebuilt(device, tmp_path, monkeypatch):
    from treadle.backends.opencl import building
    from treadle.compiler import disk_cache

    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    backend, text = device._backend, "kernel void f(global int* x) { *x = 1; }"
    disk_cache.store(building.cache_key(backend, text, ()), b"from some other driver" * 9)
    counts = [td.cache_info()[:2]]
    for _ in range(2):
        assert building.binary_of(building.build(backend, text, ()))
        counts.append(td.cache_info()[:2])
    assert np.diff(counts, axis=0).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_eight_threads_share_one_kernel(device, has_own_stream):
    def work(number):
        with device, td.use_stream(device.create_stream() if has_own_stream else 0):
            x = td.to_device(np.zeros(4 + number, np.int64))[number:]
            for _ in range(50):
                add[1, 4](x, number)
            result = x.tolist()
            add[1, 4](x[: 4 - number % 2], 0)
            try:
                x.tolist()
            except IndexError:
                return result, True
            return result, False

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert results == [([50 * n] * 4, n % 2 == 1) for n in range(8)]


def test_a_kernel_is_given_each_new_argument(device):
    """It remembers the last launch's, so these differ from it in one way at a time."""
    first, second = td.zeros(8, td.float32), td.zeros(8, td.float32)
    for x, amount in [(first, 1.0), (second, 1.0), (second[4:], 1.0), (second[4:], 2.0)]:
        add[1, 4](x, amount)
    assert (first.tolist(), second.tolist()) == ([1] * 4 + [0] * 4, [1] * 4 + [3] * 4)
    add[1, 4](second[4:7], 2.0)
    with pytest.raises(IndexError):
        device.sync()


def test_a_kernel_does_not_hold_its_last_arguments(device):
    with DeviceMemoryResource(device, {}) as pool:
        x = td.from_dlpack(pool.allocate(64, stream=0))
        add[1, 4](x, 1)
        buffer, _ = device._backend.memory.addresses.locate(x._view.ctypes.data)
        del x
        device.sync()
        pool.trim()
        alone = object()
        assert sys.getrefcount(buffer) == sys.getrefcount(alone)


def test_a_pool_reuses_a_block_at_once_only_in_its_stream(device):
    busy, other = device.create_stream(), device.create_stream()
    with DeviceMemoryResource(device, {}) as pool, hold(busy):
        with pool.allocate(4096, stream=busy) as buffer:
            buffer.fill(1, stream=busy)
            address = buffer.handle
        elsewhere, again = pool.allocate(4096, stream=other), pool.allocate(4096, stream=busy)
        assert elsewhere.handle != address == again.handle


def test_the_first_timed_event_keeps_the_streams_order(device):
    stream, x = device.create_stream(), td.to_device(np.zeros(4, np.int64))
    start, end = (device.create_event({"timing_enabled": True}) for _ in range(2))
    launch, handle = add[1, 4, stream], stream.handle
    device.sync()
    with hold(stream):
        launch(x, 1)
        stream.record(start)
        launch(x, 2)
        stream.record(end)
        time.sleep(0.05)
        assert not start.is_done and not end.is_done
    end.sync()
    assert (x.tolist(), stream.handle) == ([3] * 4, handle) and end - start >= 0


def test_an_allocation_over_the_largest_names_the_limit(device):
    largest = device._backend.cl_device.max_mem_alloc_size
    with pytest.raises(MemoryError, match=f"allows {largest} in one piece"):
        device.allocate(largest + 1)


def test_the_largest_allocation_is_not_rounded_past_the_limit(device, monkeypatch):
    monkeypatch.setattr(device._backend.memory, "largest", 1_000_001)
    with DeviceMemoryResource(device, {}) as pool:
        x = td.from_dlpack(pool.allocate(1_000_001, stream=0))
        x[-1] = 7
        assert x[-1].item() == 7


def test_other_libraries_get_a_copy_or_a_clear_refusal(device):
    x = td.to_device([1, 2, 3])
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2, 3]
    with pytest.raises(BufferError, match="copy_to_host"):
        np.from_dlpack(x)
    with pytest.raises(BufferError, match="without a copy"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    assert not hasattr(x, "__cuda_array_interface__")
    add[1, 3](StridedMemoryView(x), 1)
    assert x.tolist() == [2, 3, 4]


def test_nothing_is_shared_between_processes(device):
    with pytest.raises(td.UnsupportedError, match="between processes"):
        DeviceMemoryResource(device, {"ipc_enabled": True})
    with pytest.raises(td.UnsupportedError, match="between processes"):
        device.create_event({"ipc_enabled": True})


# Without shared virtual memory


def test_errors_and_lines_are_read_back(discrete, capsys):
    x = td.to_device([7, 7])
    for _ in range(2):  # The second time with a mailbox that was emptied.
        show[1, 1](x)
        add[1, 4](x, 0)
        with pytest.raises(IndexError, match=r"x\[td.grid\(1\)\]"):
            discrete.sync()
        discrete.sync()
        assert capsys.readouterr().out == "saw 7\n"


def test_host_arrays_of_every_kind_are_copied(discrete):
    assert not discrete.properties.can_map_host_memory
    for make in (np.empty, td.pinned_array, td.mapped_array, td.managed_array):
        (host := make(4, np.int64))[:] = range(4)
        add[1, 4](host, 10)
        assert host.tolist() == [10, 11, 12, 13]
        stream = discrete.create_stream()
        td.to_device(host[::-1], stream).copy_to_host(host, stream)
        stream.sync()
        assert host.tolist() == [13, 12, 11, 10]


def test_pinning_changes_nothing_and_mapping_is_refused(discrete):
    with td.pinned(host := np.arange(4)):
        host[0] = 7
        add[1, 4](host, 1)
    assert host.tolist() == [8, 2, 3, 4]
    with pytest.raises(td.UnsupportedError, match="cannot map"), td.mapped(host):
        pass


@pytest.mark.parametrize("resource", [LegacyPinnedMemoryResource, ManagedMemoryResource])
def test_buffers_on_the_host_are_copied_in_order(discrete, resource):
    stream = discrete.create_stream()
    host, there = resource().allocate(4, stream=stream), discrete.allocate(4, stream=stream)
    host.fill(3, stream=stream)
    there.copy_from(host, stream=stream)
    add[1, 4, stream](there, 1)
    there.copy_to(host, stream=stream)
    add[1, 4, stream](host, 1)
    stream.sync()
    assert_array_equal(np.from_dlpack(host), 5)


def test_a_graph_says_why_it_takes_no_pinned_array(discrete):
    pinned, x = td.pinned_array(4), td.zeros(4)
    with discrete.create_graph_builder().begin_building() as builder:
        for use in (add[1, 4, builder], lambda host, _: x.copy_to_host(host, builder)):
            with pytest.raises(td.GraphError, match="even a pinned one"):
                use(pinned, 1)


# Processes


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_child_forked_with_work_queued_is_refused_and_disturbs_nothing(run):
    lines = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        for _ in range(100):
            count[1, 3](x)
        if os.fork() == 0:
            try:
                x.tolist()
            except td.TreadleError as error:
                print("spawn" in str(error))
            sys.exit()
        print(os.wait()[1], x.tolist())
    """
    assert run(lines).split("\n") == ["True", "0 [5, 105, 205]"]


def test_a_forked_child_releases_nothing_of_the_drivers(run):
    """That could wait for a lock which one of the driver's threads held at the fork."""
    lines = """
        import gc, os, warnings
        from treadle.backends.opencl.function import OpenCLFunction
        from treadle.backends.opencl.queue import OpenCLMarker, OpenCLQueue
        from treadle.compiler.cache import clear_all_caches

        def census():
            gc.collect()
            kinds, found = (OpenCLFunction, OpenCLMarker, OpenCLQueue), gc.get_objects()
            counts = [sum(issubclass(type(each), kind) for each in found) for kind in kinds]
            return [*counts, len(memory.addresses._made_up)]

        def what_goes():
            global count, things
            before, count, things = census(), None, None
            clear_all_caches()
            return [old > new for old, new in zip(before, census())]

        warnings.simplefilter("ignore", DeprecationWarning)
        memory = td.Device()._backend.memory
        count[1, 3](x)
        pool = td.core.DeviceMemoryResource(td.Device(), td.core.DeviceMemoryResourceOptions())
        things = td.stream(), td.default_stream().record(), pool, pool.allocate(1 << 20, stream=0)
        del pool
        td.synchronize()
        if os.fork() == 0:
            print(what_goes(), flush=True)
            os._exit(0)
        os.wait()
        print(what_goes())
    """
    assert run(lines).split("\n") == [str([False] * 4), str([True] * 4)]


def test_exit_with_work_queued_in_many_streams(run):
    lines = """
        from treadle.core import host_launch
        count[1, 3](x)
        td.synchronize()
        streams = [td.stream() for _ in range(4)]
        for stream in streams:
            y = td.to_device([1, 2, 3], stream)
            for _ in range(200):
                count[1, 3, stream](y)
            host_launch(stream, lambda: print(end="."))
    """
    assert run(lines) == "...."
