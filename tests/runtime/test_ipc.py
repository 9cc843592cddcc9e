"""Pools, buffers and events in other processes."""

import errno
import gc
import multiprocessing
import os
import pickle
import sys
import uuid
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import psutil
import pytest

import treadle as td
from tests.runtime import guest as there
from tests.runtime.guest import SPAWN, Guest, filled, increase, read
from tests.runtime.holding import hold
from treadle.backends import signals
from treadle.core import Buffer, DeviceMemoryResource, Event, PinnedMemoryResource

IPC = {"ipc_enabled": True}


def new_pool(cls=DeviceMemoryResource, **options):
    place = [td.Device()] if cls is DeviceMemoryResource else []
    try:
        return cls(*place, IPC | options)
    except td.UnsupportedError as error:
        pytest.skip(str(error))


def used(pool):
    pool.device.sync()
    pool.trim()
    pool.device.sync()
    return pool.attributes.used_mem_current


def open_handles(pid):
    return psutil.Process(pid).num_fds() if psutil.POSIX else psutil.Process(pid).num_handles()


@pytest.fixture
def pool(device):
    return new_pool()


@pytest.fixture(scope="module")
def guests():
    started = {}
    yield started
    for guest in started.values():
        guest.end()


@pytest.fixture
def guest(device, guests):
    if device not in guests:
        guests[device] = Guest(device)
    return guests[device]


@pytest.mark.parametrize("cls", [DeviceMemoryResource, PinnedMemoryResource])
def test_a_buffer_travels_in_every_form(device, guest, cls):
    pool = new_pool(cls)
    neighbour, buffer = filled(pool, 9), filled(pool, 1)
    assert (pool.is_ipc_enabled, pool.is_mapped, buffer.is_mapped) == (True, False, False)
    assert pool.allocation_handle is pool.allocation_handle
    assert (pool.allocation_handle.uuid, buffer.ipc_descriptor.size) == (pool.uuid, 8)
    by_hand = there.by_hand, cls, pool.allocation_handle, pickle.dumps(buffer.ipc_descriptor)
    assert guest(increase, buffer) == guest(*by_hand, False) == (True, True, pool.uuid)
    assert guest(*by_hand, True) == (True, True, None)
    assert (read(buffer), read(neighbour)) == ({4}, {9})
    home = guest(there.echo, buffer)
    assert (home, home.is_mapped, home.memory_resource) == (buffer, False, pool)


def test_plain_pickle_goes_through_the_registry(pool, guest):
    buffer = filled(pool, 1)
    pickled = pickle.dumps(buffer)
    with pytest.raises(RuntimeError, match="no memory resource is registered"):
        guest(pickle.loads, pickled)
    guest(there.by_registry, pool.allocation_handle, pickled)
    assert read(buffer) == {2}
    assert pickle.loads(pickle.dumps(pool)) is pool is pool.register(pool.uuid)


def test_process_pools_and_queues_carry_buffers(device, pool):
    buffers = [filled(pool, byte) for byte in range(3)]
    with SPAWN.Pool(1, td.Device.set_current, [device]) as workers:
        assert workers.map(increase, buffers, 1) == [(True, True, pool.uuid)] * 3
        theirs = workers.apply(there.export, [7])
    assert [read(buffer) for buffer in (*buffers, theirs)] == [{1}, {2}, {3}, {7}]
    queue = SPAWN.SimpleQueue()
    queue.put(filled(pool, 5))
    assert (read(filled(pool, 6)), read(queue.get())) == ({6}, {5})


def test_memory_is_reused_only_once_every_process_has_dropped_it(pool, guest):
    buffer = filled(pool, 1)
    descriptor = buffer.ipc_descriptor
    guest(there.keep, "buffer", buffer)
    buffer.close()
    assert used(pool) and read(filled(pool, 2)) == {2}
    assert guest(there.on_kept, read, "buffer") == {1}
    guest(there.forget, "buffer")
    assert not used(pool)
    with pytest.raises(RuntimeError, match="freed by the process that exported it"):
        guest(Buffer.from_ipc_descriptor, pool, descriptor)


def test_memory_and_handles_stay_flat(device, pool, guest):
    def footprint(rounds):
        for byte in range(rounds):
            assert guest(read, filled(pool, byte, 1 << 12)) == {byte}
            assert guest(Event.query, device.create_event(IPC))
        gc.collect()
        device.sync()
        handles = open_handles(os.getpid()) + open_handles(guest.process.pid)
        return pool.attributes.reserved_mem_high, handles

    (memory, handles), (later_memory, later_handles) = footprint(5), footprint(40)
    assert later_memory <= 2 * memory and later_handles <= handles + 8


def test_many_buffers_share_a_few_mappings(pool):
    if not pool.is_host_accessible:
        pytest.skip("the driver does the mapping")
    before = open_handles(os.getpid())
    buffers = [filled(pool, number % 256) for number in range(600)]
    mapped = DeviceMemoryResource.from_allocation_handle(pool.device, pool.allocation_handle)
    twins = [Buffer.from_ipc_descriptor(mapped, buffer.ipc_descriptor) for buffer in buffers]
    assert [read(twin) for twin in twins] == [{number % 256} for number in range(600)]
    assert open_handles(os.getpid()) < before + 40


def test_an_event_orders_streams_both_ways(device, pool, guest):
    event, stream = device.create_event(IPC | {"blocking_sync": True}), device.create_stream()
    source, middle, target = (filled(pool, 0) for _ in range(3))
    assert event.is_done and guest(Event.query, event)
    with hold(stream):
        source.fill(3, stream=stream)
        stream.record(event)
        assert guest(there.copy_after, event.ipc_descriptor, source, middle) == (
            (False, True, False, True)
        )
        assert not event.is_done
    event.sync()
    assert read(middle) == {3}

    guest(there.fill_behind_gate, middle, 4, event)
    stream.wait(event)
    target.copy_from(middle, stream=stream)
    assert not event.is_done and not stream.record().is_done
    guest(there.open_gate)
    stream.sync()
    assert read(target) == {4}
    assert guest(there.echo, event.ipc_descriptor) == event.ipc_descriptor
    guest(there.forget, "event")


def test_an_event_lives_while_another_process_has_it(device, pool, guest):
    message = bytes(ForkingPickler.dumps(device.create_event(IPC)))
    device.sync()
    guest(there.keep_unpickled, "event", message)
    device.create_event(IPC).sync()
    guest(there.on_kept, Event.record, "event")
    home = guest(there.on_kept, there.echo, "event")
    guest(there.forget, "event")
    device.default_stream.record(home).sync()


def test_a_wait_is_for_the_record_that_was_the_latest(device, pool):
    event, slow, quick, waiter = device.create_event(IPC), *(device.create_stream() for _ in "abc")
    source, target = filled(pool, 0), filled(pool, 0)
    with hold(slow):
        source.fill(1, stream=slow)
        slow.record(event)
        waiter.wait(event)
        target.copy_from(source, stream=waiter)
        quick.record(event)
        assert not waiter.record().is_done
    waiter.sync()
    assert read(target) == {1}


def test_records_can_outnumber_the_slots(device, pool, monkeypatch):
    monkeypatch.setattr(signals, "SLOTS", 3)
    event, stream, buffer = device.create_event(IPC), device.create_stream(), filled(pool, 0)
    for byte in range(8):
        buffer.fill(byte, stream=stream)
        stream.record(event)
    event.sync()
    assert event.is_done and read(buffer) == {7}


def test_the_survivor_keeps_its_data_and_does_not_hang(device, pool):
    ours, event, stream = filled(pool, 1), device.create_event(IPC), device.create_stream()
    victim = Guest(device, pool=pool, buffer=ours, event=event, held=filled(pool, 2))
    theirs = victim(there.export, 7)
    victim(there.on_kept, increase, "buffer")
    victim(there.fill_behind_gate, ours, 9, event)
    before = used(pool)
    stream.wait(event)
    victim.process.kill()
    for wait in stream.sync, event.sync, event.query, lambda: device.default_stream.wait(event):
        with pytest.raises(RuntimeError, match=r"process \d+ ended before it reached an event"):
            wait()
    victim.end()
    assert (read(ours), read(theirs)) == ({2}, {7})
    assert 0 < used(pool) < before
    stream.record(event).sync()


def test_work_dropped_at_exit_does_not_count_as_done(device, pool):
    if not pool.is_host_accessible:
        pytest.skip("a GPU may still run the work")
    event, quitter = device.create_event(IPC), Guest(device)
    quitter(there.fill_behind_gate, filled(pool, 1), 2, event)
    quitter.end()
    with pytest.raises(RuntimeError, match=r"process \d+ (abandoned|ended)"):
        event.sync()


def test_an_exporter_that_returns_leaves_its_data(device, pool, capfd):
    exporter = Guest(device)
    buffer = exporter(there.export, 7)
    exporter.end()
    assert (read(buffer), exporter.process.exitcode, capfd.readouterr().err) == ({7}, 0, "")


def test_killing_both_leaves_nothing(device, pool, run_script, tmp_path, monkeypatch):
    def segments():
        shared = {path for path in Path("/dev/shm").glob("*") if not path.match("sem.*")}
        return shared | set(scratch.rglob("*"))  # Semaphores are other programs'.

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    before = segments()
    run = run_script(f"""
        import os, sys
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        import psutil
        import treadle as td
        from tests.runtime import guest as there

        if __name__ == "__main__":
            vars(os).pop("memfd_create", None)  # The path of other systems, through a real file.
            with td.Device({device.filter_string!r}) as device:
                event = device.create_event({IPC})
                guest = there.Guest(device, buffer=(buffer := there.export(7)), event=event)
            if psutil.LINUX:
                guest(there.echo, buffer)
            print(guest(there.on_kept, there.read, "buffer"), flush=True)
            guest.process.kill()
            psutil.Process().kill()
    """)
    assert (run.stdout, run.stderr, segments() - before) == ("{7}\n", "", set())


def test_a_forked_child_leaves_the_pool_alone(pool, in_child):
    if not pool.is_host_accessible:
        pytest.skip("a forked child cannot use the device")
    buffer = filled(pool, 1)

    def child():
        with pytest.raises(TypeError, match="another process's"):
            pool.allocate(8, stream=0)
        buffer.close()
        pool.trim()

    in_child(child)
    assert read(buffer) == {1}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("is_imported", [False, True])
def test_a_forked_child_holds_what_it_inherits(pool, in_child, is_imported):
    if not pool.is_host_accessible:
        pytest.skip("a forked child cannot use the device")
    buffer = filled(pool, 1)
    if is_imported:
        mapped = DeviceMemoryResource.from_allocation_handle(pool.device, pool.allocation_handle)
        buffer = Buffer.from_ipc_descriptor(mapped, buffer.ipc_descriptor)
    near, far = SPAWN.Pipe()

    def work():
        near.close()
        far.recv()
        far.send(buffer)
        far.recv()
        buffer.close()
        far.send(None)
        far.recv()

    (child := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
    far.close()
    buffer.close()
    assert used(pool) and read(filled(pool, 2)) == {2}
    near.send(None)
    assert read(near.recv()) == {1}
    near.send(None)
    near.recv()
    assert not used(pool)
    near.send(None)
    child.join()


def test_what_comes_home_needs_no_living_sender(device, pool):
    buffer, event, (near, far) = filled(pool, 1), device.create_event(IPC), SPAWN.Pipe()
    (child := SPAWN.Process(target=there.put_and_end, args=(far, buffer, event))).start()
    child.join()
    home, same = near.recv()
    assert (home, same.ipc_descriptor) == (buffer, event.ipc_descriptor)


def test_a_stranger_needs_its_sender(device, pool):
    sender = Guest(device)
    message = sender(there.pickled_export, 7)
    sender.end()
    with pytest.raises(RuntimeError, match="ended before what it shared was received"):
        pickle.loads(message)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere multiprocessing carries them")
def test_messages_on_their_way_hold_no_descriptors(pool):
    buffer, before = filled(pool, 1), open_handles(os.getpid())
    messages = [ForkingPickler.dumps(buffer) for _ in range(20)]
    assert open_handles(os.getpid()) < before + 8
    assert all(pickle.loads(message) == buffer for message in messages)


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="pages cannot be taken in advance")
def test_a_lack_of_shared_memory_is_found_by_the_allocation(pool, monkeypatch):
    def refuse(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    if not pool.is_host_accessible:
        pytest.skip("the driver does the allocation")
    for _ in "new", "reused":
        with monkeypatch.context() as patch, pytest.raises(MemoryError, match="No space left"):
            patch.setattr(os, "posix_fallocate", refuse)
            pool.allocate(1 << 20, stream=0)
        with pool.allocate(1 << 20, stream=0):
            assert os.fstat(int(pool.allocation_handle)).st_blocks * 512 > 1 << 20
        assert not used(pool)


def test_bad_input(device, pool, guest):
    buffer, other, plain = filled(pool, 1), new_pool(), DeviceMemoryResource(device, {})
    descriptor, handle = buffer.ipc_descriptor, pool.allocation_handle
    mapper, importer = DeviceMemoryResource.from_allocation_handle, Buffer.from_ipc_descriptor
    closed = new_pool()
    orphan, stale, shut = filled(closed, 1), closed.allocation_handle, filled(pool, 1)
    event = device.create_event(IPC)
    for resource in closed, shut, event:
        resource.close()
    bare = mapper(device, int(other.allocation_handle))
    assert (plain.is_ipc_enabled, plain.is_mapped, plain.uuid) == (False, False, None)
    with open(os.devnull) as null:
        for action, error, message in [
            (lambda: importer(other, descriptor), ValueError, "another pool"),
            (lambda: importer(bare, descriptor), ValueError, "another pool"),
            (lambda: importer(plain, descriptor), RuntimeError, "ipc_enabled=True"),
            (lambda: importer(closed, descriptor), RuntimeError, "resource is closed"),
            (lambda: importer(None, descriptor), TypeError, "not NoneType"),
            (lambda: importer(pool, handle), TypeError, "expected an IPCBufferDescriptor"),
            (lambda: Event.from_ipc_descriptor(descriptor), TypeError, "an IPCEventDescriptor"),
            (lambda: bare.allocate(8, stream=0), TypeError, "cannot allocate"),
            (lambda: plain.allocation_handle, RuntimeError, "ipc_enabled=True"),
            (lambda: device.allocate(8).ipc_descriptor, RuntimeError, "ipc_enabled=True"),
            (lambda: device.create_event().ipc_descriptor, RuntimeError, "ipc_enabled=True"),
            (lambda: guest(id, plain), TypeError, "ipc_enabled=True"),
            (lambda: guest(id, device.allocate(8)), TypeError, "ipc_enabled=True"),
            (lambda: guest(id, device.create_event()), TypeError, "ipc_enabled=True"),
            (lambda: guest(id, shut), RuntimeError, "buffer is closed"),
            (lambda: guest(id, event), RuntimeError, "event is closed"),
            (lambda: guest(id, orphan), RuntimeError, "resource is closed"),
            (lambda: guest(id, stale), RuntimeError, "handle is closed"),
            (lambda: mapper(device, stale), RuntimeError, "handle is closed"),
            (lambda: mapper(device, -1), ValueError, "not an open file descriptor"),
            (lambda: mapper(device, null.fileno()), ValueError, "not that of"),
            (lambda: PinnedMemoryResource.from_allocation_handle(handle), ValueError, "device mem"),
            (lambda: pickle.dumps(handle), TypeError, "only multiprocessing"),
            (lambda: pickle.dumps(device.create_event(IPC)), TypeError, "only multiprocessing"),
            (lambda: pool.register(uuid.uuid4()), ValueError, "UUID is"),
            (lambda: pool.from_registry(closed.uuid), RuntimeError, "no memory resource"),
            (lambda: pool.allocate(1 << 50, stream=0), MemoryError, "cannot allocate"),
        ]:
            with pytest.raises(error, match=message):
                action()


def test_another_device_is_refused(device, pool):
    descriptor = (buffer := filled(pool, 1)).ipc_descriptor
    if not (others := set(td.get_devices()) - {device}):
        pytest.skip("there is only one device")
    for other in others:
        if other.can_load("opencl"):
            with pytest.raises(td.UnsupportedError, match="between processes"):
                DeviceMemoryResource.from_allocation_handle(other, pool.allocation_handle)
            continue
        with pytest.raises(ValueError, match=r"back end|pool on"):
            DeviceMemoryResource.from_allocation_handle(other, pool.allocation_handle)
        with other, pytest.raises(ValueError, match=r"back end|another pool"):
            Buffer.from_ipc_descriptor(new_pool(), descriptor)
    assert read(buffer) == {1}
