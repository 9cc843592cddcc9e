import os
import pickle
import threading

import numpy as np
import pytest

import treadle as td
from treadle.backends.native import topology
from treadle.backends.native.device import NativeDevice
from treadle.core import Buffer, Device, host_launch
from treadle.core.device import device_of

needs_pinning = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2,
    reason="threads cannot be kept off any core",
)


@td.jit
def add(x, amount):
    i = td.grid(1)
    if i < len(x):
        x[i] += amount


@pytest.fixture
def parts(device):
    """Two sub-devices of one compute unit each."""
    if device.partition_max_sub_devices < 2:
        pytest.skip("the device cannot be split")
    return device.create_sub_devices(partition=[1, 0, 1])


@pytest.fixture
def cpus():
    if Device("cpu").max_compute_units < 2:
        pytest.skip("there is one core")
    return Device("cpu").create_sub_devices(partition=[1, 1])


def test_a_sub_device_knows_how_it_was_made(device, parts):
    assert len(set(parts)) == 2 and not set(parts) & set(td.get_devices())
    for part in parts:
        assert (part.parent_device, part.max_compute_units) == (device, 1)
        assert (part.backend, part.uuid, int(part)) == (device.backend, device.uuid, int(device))
        assert part.partition_type_property == "partition_by_counts"
        assert part.partition_type_affinity_domain == "not_applicable"
        assert Device(part) is pickle.loads(pickle.dumps(part)) is part
        with pytest.raises(ValueError, match="is a sub-device"):
            _ = part.filter_string
    assert repr(parts[0].default_stream) != repr(parts[1].default_stream)
    assert device.create_sub_devices(partition=np.array([1, 1])) == parts
    singles = device.create_sub_devices(partition=1)
    assert len(singles) == device.max_compute_units
    assert singles[0].partition_type_property == "partition_equally"


def test_kernels_arrays_streams_and_graphs_run_on_a_sub_device(device, parts, rng):
    items = rng.integers(0, 99, 5000).astype(np.int32)
    with parts[1] as part, td.use_stream(td.stream()) as stream:
        x = td.to_device(items)
        add.forall(len(x))(x, 1)
        builder = part.create_graph_builder().begin_building()
        add.forall(len(x), stream=builder)(x, 10)
        builder.end_building().complete().launch(stream)
        assert (x.device, td.sum(x).item()) == (part, (items + 11).sum())
        assert td.from_dlpack(part.allocate(8)).device is part
        for other in (device, parts[0]):
            assert td.asarray(x, device=other).tolist() == (items + 11).tolist()
        with pytest.raises(ValueError, match=r"different devices, \S+:0/\d+ and \S+:0;"):
            x + td.zeros(1, device=device)


def test_a_kernels_error_stays_with_its_sub_device(device, parts):
    @td.jit
    def overrun(x):
        x[len(x)] = 1

    with parts[0]:
        overrun[1, 1](td.zeros(1, td.int32))
    parts[1].sync()
    device.sync()
    with pytest.raises(IndexError):
        parts[0].sync()


def test_sub_devices_wait_for_each_other_only_by_events(parts):
    may_end, order = threading.Event(), []
    held, free = (part.create_stream(options={"nonblocking": False}) for part in parts)
    host_launch(held, lambda: order.append(may_end.wait(20)))
    parts[1].sync()
    parts[1].default_stream.sync()
    free.wait(held)
    host_launch(free, lambda: order.append("second"))
    may_end.set()
    free.sync()
    assert order == [True, "second"]


@pytest.mark.parametrize(
    ("partition", "error", "message"),
    [
        (0, ValueError, "1 or more"),
        ([], ValueError, "1 or more"),
        ([2, -1], ValueError, "1 or more"),
        ("L9_cache", ValueError, "not an affinity domain: choose from 'numa'"),
        (1.0, TypeError, r"not 1\.0"),
        (True, TypeError, "not True"),
        (None, TypeError, "not None"),
        (["1"], TypeError, "a partition is"),
        (2**70, td.UnsupportedError, "cannot be split"),
        ([1] * 5000, td.UnsupportedError, "cannot be split"),
    ],
)
def test_a_bad_partition(device, partition, error, message):
    with pytest.raises(error, match=message):
        device.create_sub_devices(partition=partition)


def test_the_cpus_sub_devices_share_its_arrays(cpus):
    x = td.zeros(10_000, td.int32, device="cpu")
    streams = [part.create_stream() for part in cpus]
    for number, stream in enumerate(streams):
        assert stream.device.can_access_peer(x.device)
        add.forall(5000, stream=stream)(x[number::2], number + 1)
    for stream in streams:
        stream.sync()
    assert x.tolist() == [1, 2] * 5000
    with cpus[0]:
        host = np.zeros(8, np.uint8)
        assert Buffer.from_handle(host.ctypes.data, 8).device is cpus[0]


@needs_pinning
def test_each_group_has_workers_of_its_own_on_its_cores(run_script, monkeypatch):
    monkeypatch.setenv("TREADLE_NUM_THREADS", "4")
    result = run_script("""
        import os, sys, types
        os.sched_setaffinity(0, cores := sorted(os.sched_getaffinity(0))[:2])
        import treadle as td

        @td.jit
        def fill(x):
            x[td.grid(1)] = 1
            if td.grid(1) == 0:
                print("where?")

        def places(threads):
            return [[cores.index(c) for c in os.sched_getaffinity(int(t))] for t in threads]

        sys.stdout = types.SimpleNamespace(write=lambda _: seen.append(places([0])))
        seen = []
        for part in td.Device("cpu").create_sub_devices(partition=2):
            with part:
                x, before = td.empty(1 << 22), set(os.listdir("/proc/self/task"))
                fill[1 << 14, 256](x)
                seen.append(places(set(os.listdir("/proc/self/task")) - before))
                stream = td.stream()
                stream.add_callback(lambda *_: seen.append(places([0])))
                stream.sync()
                assert x.copy_to_host().all()
        sys.stdout = sys.__stdout__
        print(seen, os.sched_getaffinity(0) == set(cores))
    """)
    caller_worker_and_stream = [[[0]]] * 3 + [[[1]]] * 3
    assert (result.stdout, result.stderr) == (f"{caller_worker_and_stream} True\n", "")


def test_a_forked_child_can_use_a_sub_device(in_child):
    cpu = Device("cpu")
    [whole] = cpu.create_sub_devices(partition=cpu.max_compute_units)

    def work():
        x = np.zeros(1 << 22, np.int32)
        add.forall(len(x), stream=whole.create_stream())(x, 1)
        assert x.all()

    work()
    in_child(work)


@pytest.fixture
def two_sockets(tmp_path, monkeypatch):
    """A CPU of 2 nodes with 2 cores of 2 threads each, which Linux numbers across the nodes."""
    for cpu in range(8):
        node, core = cpu % 2, f"{cpu % 4},{cpu % 4 + 4}"
        (tmp_path / f"cpu/cpu{cpu}/node{node}").mkdir(parents=True)
        socket = ",".join(map(str, range(node, 8, 2)))
        caches = [(1, "Data", core), (1, "Instruction", cpu), (2, "Unified", core)]
        for index, (level, kind, sharers) in enumerate([*caches, (3, "Unified", socket)]):
            (folder := tmp_path / f"cpu/cpu{cpu}/cache/index{index}").mkdir(parents=True)
            files = {"level": level, "type": kind, "shared_cpu_list": sharers, "size": f"{level}K"}
            for name, value in files.items():
                (folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(topology, "ROOT", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.delenv("TREADLE_NUM_THREADS", raising=False)
    monkeypatch.setattr("treadle.backends.native.device.CPU", cpu := NativeDevice())
    return device_of(cpu)


@pytest.mark.parametrize(
    ("partition", "cores", "domain"),
    [
        ("numa", "0426 1537", "numa"),
        ("next_partitionable", "0426 1537", "numa"),
        ("L1_cache", "04 26 15 37", "L1_cache"),
        (3, "042 615", "not_applicable"),
        ([2, 5], "04 26153", "not_applicable"),
    ],
)
def test_groups_follow_the_topology(two_sockets, partition, cores, domain):
    parts = two_sockets.create_sub_devices(partition=partition)
    assert ["".join(map(str, part._backend.cores)) for part in parts] == cores.split()
    assert {part.partition_type_affinity_domain for part in parts} == {domain}


def test_a_group_splits_again(two_sockets):
    node = two_sockets.create_sub_devices(partition="numa")[1]
    core, _ = node.create_sub_devices(partition="next_partitionable")
    assert (core.parent_device, core.partition_type_affinity_domain) == (node, "L2_cache")
    assert (core._backend.cores, core.global_mem_cache_size) == ((1, 5), 3 << 10)
    assert repr(core).startswith("<Device native:cpu:0/1/0,")
    for domain in ("next_partitionable", "L4_cache"):
        with pytest.raises(td.UnsupportedError, match="are numa, L3_cache, L2_cache, L1_cache$"):
            core.create_sub_devices(partition=domain)


def test_without_a_topology_the_cpu_splits_only_by_numbers(two_sockets, monkeypatch, tmp_path):
    monkeypatch.setattr(topology, "ROOT", str(tmp_path / "nothing"))
    assert (two_sockets.partition_affinity_domains, two_sockets.global_mem_cache_size) == ((), 0)
    assert len(two_sockets.create_sub_devices(partition=4)) == 2
    with pytest.raises(td.UnsupportedError, match="but not partition_by_affinity_domain"):
        two_sockets.create_sub_devices(partition="numa")
