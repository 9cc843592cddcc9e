"""A spawned process that runs what a test sends it, and the functions that tests send."""

import multiprocessing
import pickle
import threading
from multiprocessing.reduction import ForkingPickler

import treadle as td
from treadle.core import Buffer, DeviceMemoryResource, Event, host_launch

SPAWN = multiprocessing.get_context("spawn")
kept = {}
"""What the process remembers from one call to the next."""


class Guest:
    def __init__(self, device, **gifts):
        self._pipe, far = SPAWN.Pipe()
        self.process = SPAWN.Process(target=serve, args=(far, device, gifts), daemon=True)
        self.process.start()
        far.close()

    def __call__(self, function, *args):
        self._pipe.send((function, args))
        result = self._pipe.recv()
        if isinstance(result, Exception):
            raise result
        return result

    def end(self):
        self._pipe.close()
        self.process.join()


def serve(pipe, device, gifts):
    device.set_current()
    kept.update(gifts, stream=device.create_stream())
    gifts.clear()
    while True:
        try:
            function, args = pipe.recv()
            pipe.send(function(*args))
        except EOFError:
            return
        except Exception as error:
            pipe.send(error)
        args = None


@td.jit
def add(x, amount):
    x[td.grid(1)] += amount


def filled(pool, byte, size=8):
    buffer = pool.allocate(size, stream=0)
    buffer.fill(byte, stream=0)
    buffer.device.sync()
    return buffer


def read(buffer):
    buffer.device.sync()
    return set(td.from_dlpack(buffer).copy_to_host().tolist())


def increase(buffer, amount=1):
    items = td.from_dlpack(buffer)
    add[1, items.size](items, amount)
    td.synchronize()
    return buffer.is_mapped, buffer.memory_resource.is_mapped, buffer.memory_resource.uuid


def echo(value):
    return value


def put_and_end(pipe, *values):
    pipe.send(values)


def keep(name, value):
    kept[name] = value


def keep_unpickled(name, message):
    kept[name] = pickle.loads(message)


def forget(name):
    del kept[name]
    td.synchronize()


def on_kept(function, name):
    return function(kept[name])


def by_hand(cls, handle, descriptor, is_bare):
    source = int(handle) if is_bare else handle
    place = [td.Device()] if cls is DeviceMemoryResource else []
    with cls.from_allocation_handle(*place, source) as pool:
        handle.close()
        buffer = Buffer.from_ipc_descriptor(pool, pickle.loads(descriptor), stream=0)
    return increase(buffer)


def by_registry(handle, pickled):
    pool = DeviceMemoryResource.from_allocation_handle(td.Device(), int(handle))
    assert pool.register(handle.uuid) is pool is DeviceMemoryResource.from_registry(handle.uuid)
    return increase(pickle.loads(pickled))


def export(byte):
    return filled(DeviceMemoryResource(td.Device(), {"ipc_enabled": True}), byte, 1 << 14)


def pickled_export(byte):
    return bytes(ForkingPickler.dumps(export(byte)))


def fill_behind_gate(buffer, byte, event):
    gate = kept["gate"] = threading.Event()
    host_launch(kept["stream"], lambda: gate.wait(20))
    buffer.fill(byte, stream=kept["stream"])
    kept["stream"].record(event)


def open_gate():
    kept["gate"].set()


def copy_after(descriptor, source, target):
    event = kept["event"] = Event.from_ipc_descriptor(descriptor)
    was_done = event.is_done
    kept["stream"].wait(event)
    target.copy_from(source, stream=kept["stream"])
    kept["stream"].record(event)
    return was_done, event.is_ipc_enabled, event.is_timing_enabled, event.is_blocking_sync
