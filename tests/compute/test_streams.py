import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as td
from tests.compute.calls import NAMES, Call
from tests.runtime.holding import hold
from treadle import compute as tc


@pytest.mark.parametrize("name", NAMES)
def test_a_call_only_queues_its_work(device, name):
    stream, call = device.create_stream(), Call(name)
    Call(name).run(stream=stream)  # Loading code may wait for the device.
    device.sync()
    with hold(stream):
        assert call.run(stream=stream) is None
        call.check_nothing_is_written()
    stream.sync()
    call.check()


def test_the_threads_stream_and_another_librarys(device):
    class Foreign:
        def __cuda_stream__(self):
            return stream.__cuda_stream__()

    stream, calls = device.create_stream(), [Call("select", seed=seed) for seed in range(3)]
    calls.pop().run(stream=stream)
    device.sync()
    with hold(stream):
        with td.use_stream(stream):
            calls[0].run()
        calls[1].run(stream=stream if device.context.handle is None else Foreign())
        for call in calls:
            call.check_nothing_is_written()
    stream.sync()
    for call in calls:
        call.check()


def test_queued_calls_do_not_spoil_each_others_temporary_memory(device):
    streams, names = [device.create_stream() for _ in range(2)], ["inclusive_scan", "select"]
    calls = [Call(names[n // 3 % 2], 33_000, seed=n) for n in range(6)]
    device.sync()
    for n, call in enumerate(calls):
        call.run(stream=streams[n // 2 % 2])
    device.sync()
    for call in calls:
        call.check()


def test_arguments_live_until_the_work_is_done(device):
    stream, out = device.create_stream(), td.zeros(100, "i4")
    arguments = {"d_out": out, "op": "plus", "num_items": 100, "stream": stream}
    ones, init = td.to_device(np.ones(100, "i4")), np.array([5], "i4")
    tc.exclusive_scan(d_in=ones, init_value=0, **arguments)
    device.sync()
    with hold(stream):
        tc.exclusive_scan(d_in=ones, init_value=init, **arguments)
        init[0] = ones = 0
        others = [td.device_array(100, "i4") for _ in range(3)]
    stream.sync()
    assert out.copy_to_host().tolist() == list(range(5, 105))


def test_a_finished_call_keeps_no_argument_alive(device):
    x, out = np.ones(100, "i4"), np.zeros(100, "i4")
    references = weakref.ref(x), weakref.ref(out)
    tc.exclusive_scan(d_in=x, d_out=out, op="plus", init_value=0, num_items=100)
    del x, out
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("has_own_streams", [False, True])
@pytest.mark.parametrize("count", [500, pytest.param(70_000, marks=pytest.mark.heavy)])
def test_threads(device, has_own_streams, count):
    def work(seed):
        with device:
            stream = device.create_stream() if has_own_streams else None
            for name in ["reduce_into", "inclusive_scan", "select"] * 2:
                call = Call(name, count, seed)
                td.default_stream().sync()
                call.run(stream=stream)
                (stream or td.default_stream()).sync()
                call.check()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
