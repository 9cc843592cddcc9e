"""Streams, events, waits and host functions, on every device."""

import asyncio
import copy
import ctypes
import gc
import signal
import sys
import threading
import weakref
from functools import partial
from types import SimpleNamespace

import pytest

import treadle as td
from tests.runtime.holding import hold, hold_briefly, require_asynchrony
from treadle.core import LEGACY_DEFAULT_STREAM, PER_THREAD_DEFAULT_STREAM, Stream, host_launch
from treadle.core.typing import SyncMode

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

WAITS = {
    "stream": lambda stream, mode: stream.sync(mode),
    "event": lambda stream, mode: stream.record().sync(mode),
    "sleeper": lambda stream, mode: stream.record(options={"blocking_sync": True}).sync(mode),
    "device": lambda stream, mode: stream.device.sync(mode=mode),
}


class Foreign:
    """Another library's stream."""

    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


@pytest.fixture(params=["default", "blocking", "per thread"])
def stream(request, device):
    makers = {"default": td.default_stream, "blocking": td.stream}
    return makers.get(request.param, td.per_thread_default_stream)()


@pytest.fixture
def raw_stream(device, cu):
    """Make a stream with the driver alone."""

    def make(priority=0):
        device.set_current()
        return int(cu.cuStreamCreateWithPriority(1, priority)[1])

    return make


def log_slowly(stream):
    """A list that gets an item when the stream reaches this point, which takes a while."""
    log = []
    hold_briefly(stream)
    host_launch(stream, lambda: log.append("done"))
    return log


def test_work_runs_in_order_beside_the_host_and_other_streams(device):
    first, second, log = device.create_stream(), device.create_stream(), []
    with hold(first):
        for n in range(50):
            host_launch(first, partial(log.append, n))
        second.record().sync()
        assert log == []
    first.synchronize()
    assert log == list(range(50))


@pytest.mark.parametrize(
    "use_default_stream",
    [
        lambda: td.default_stream().sync(),
        lambda: td.default_stream().record().sync(),
        lambda: td.zeros(1).copy_to_host(),
        lambda: td.to_device([1]),
    ],
)
def test_the_default_stream_waits_for_blocking_streams_only(device, use_default_stream):
    blocking, free = td.stream(), device.create_stream()
    assert (blocking.is_nonblocking, free.is_nonblocking) == (False, True)
    log = log_slowly(blocking)
    use_default_stream()
    assert log == ["done"]
    with hold(free):
        end = free.record()
        use_default_stream()
        assert not end.is_done


@pytest.mark.parametrize(
    "mark", [lambda stream: stream, Stream.record, lambda stream: Foreign(stream.handle)]
)
def test_a_stream_waits_for_another(device, stream, mark):
    producer = device.create_stream()
    log = log_slowly(producer)
    stream.wait(mark(producer))
    stream.sync()
    assert log == ["done"]


def test_a_stream_waits_for_one_of_any_device(device):
    for other in td.get_devices():
        producer, consumer = other.create_stream(), device.create_stream()
        log = log_slowly(producer)
        consumer.wait(producer)
        consumer.sync()
        assert log == ["done"]
        if other is not device:
            with pytest.raises(ValueError, match="cannot run work for"):
                producer.record(td.event())


def test_a_wait_is_for_where_the_event_was(device):
    first, second, consumer = (device.create_stream() for _ in range(3))
    log, event = log_slowly(first), first.record()
    handle = event.handle
    consumer.wait(event)
    assert second.record(event).handle == handle != td.event().handle
    event.close()
    consumer.sync()
    assert log == ["done"]
    with pytest.raises(RuntimeError, match="the event is closed"):
        event.sync()


@pytest.mark.parametrize("mode", SyncMode)
@pytest.mark.parametrize("wait", WAITS)
def test_every_mode_waits(device, wait, mode):
    stream = device.create_stream()
    log = log_slowly(stream)
    WAITS[wait](stream, mode)
    assert log == ["done"]
    WAITS[wait](stream, mode.value)
    with pytest.raises(ValueError, match="'spin' is not a SyncMode.*'polling'"):
        WAITS[wait](stream, "spin")


@pytest.mark.parametrize(
    "wait",
    [
        *(partial(wait, mode=mode) for wait in WAITS.values() for mode in ("auto", "polling")),
        lambda stream: td.zeros(1).copy_to_host(),
        lambda stream: td.to_device([1]),
    ],
)
def test_ctrl_c_and_other_threads_get_through_a_wait(device, wait):
    def interrupt(*_):
        gate.set()
        raise KeyboardInterrupt

    require_asynchrony()
    stream, gate, was_opened = td.stream(), threading.Event(), []
    host_launch(stream, lambda: was_opened.append(gate.wait(20)))
    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            wait(stream)
    finally:
        signal.signal(signal.SIGINT, previous)
    stream.sync()
    assert was_opened == [True]


def test_events_time_the_work_between_them(stream):
    start, end = td.event(), td.event()
    start.record(stream)
    start.sync()
    hold_briefly(stream)
    end.record(stream)
    end.synchronize()
    assert end - start == start.elapsed_time(end) == td.event_elapsed_time(start, end) >= 40


def test_events_that_have_no_time(device):
    stream = device.create_stream()
    start = stream.record(options={"timing_enabled": True, "blocking_sync": True})
    start.sync()
    assert (start.is_blocking_sync, td.event().is_blocking_sync) == (True, False)
    with hold(stream):
        cases = {
            "not timed": td.event(timing=False),
            "never recorded": td.event(),
            "not done": stream.record(td.event()),
        }
        for message, end in cases.items():
            with pytest.raises(RuntimeError, match=message):
                end - start
        assert [end.query() for end in cases.values()] == [True, True, False]


def test_priorities(device):
    assert device.create_stream().priority == device.default_stream.priority == 0
    assert device.create_stream(options={"priority": -1}).priority == -1
    for priority in (1, -1000):
        with pytest.raises(ValueError, match=rf"from -\d+ to 0, not {priority}"):
            device.create_stream(options={"priority": priority})


def test_use_stream_holds_for_one_thread_and_one_with(device, in_threads):
    def current():
        with td.use_stream(0) as stream:
            return stream

    stream = device.create_stream()
    with pytest.raises(KeyError), td.use_stream(stream), device:
        assert current() is stream
        assert in_threads(1, lambda _: current() is td.default_stream()) == [True]
        raise KeyError
    assert current() is device.default_stream


def test_a_handle_gives_the_same_stream(device):
    stream = device.create_stream(options={"priority": -1})
    makers = [Stream.from_handle, td.external_stream, lambda h: device.create_stream(Foreign(h))]
    for make in makers:
        log = log_slowly(stream)
        with make(stream.handle) as same:
            same.sync()
            assert (log, same.handle, same.priority) == (["done"], stream.handle, -1)
    assert Stream.from_handle(0) is Stream.from_handle(1) is device.default_stream


def test_only_a_cuda_stream_is_given_to_other_libraries(device):
    stream = device.create_stream()
    if device.context.handle is None:
        with pytest.raises(td.UnsupportedError, match="not a CUDA stream"):
            stream.__cuda_stream__()
        with pytest.raises(ValueError, match="is not a stream"):
            Stream.from_handle(stream.handle + 1)
    else:
        assert stream.__cuda_stream__() == (0, stream.handle)
        assert LEGACY_DEFAULT_STREAM.__cuda_stream__() == (0, 1)
        assert PER_THREAD_DEFAULT_STREAM.__cuda_stream__() == (0, 2)


def test_another_librarys_stream_is_accepted_as_a_stream(device, cu, raw_stream):
    @td.jit
    def double(x):
        x[td.grid(1)] *= 2

    foreign, result = Foreign(raw_stream(priority=-1)), td.pinned_array(2, td.int64)
    x = td.to_device([1, 2], foreign)
    hold_briefly(foreign)
    double[1, 2, foreign](x)
    with td.use_stream(foreign) as stream:
        double[1, 2](x)
    x.copy_to_host(result, foreign)
    assert (stream.device, stream.priority, stream.is_nonblocking) == (device, -1, True)
    assert not cu.cuStreamSynchronize(foreign.handle)[0]
    assert result.tolist() == [4, 8]


def test_a_wrapped_stream_keeps_its_owner_and_its_device(device, raw_stream):
    foreign = Foreign(raw_stream())
    stream, owner = device.create_stream(foreign), weakref.ref(foreign)
    for other in td.get_devices(device.backend):
        with other:
            assert Stream.from_handle(foreign.handle).device is device
    del foreign
    assert owner().handle == stream.handle
    stream.close()
    assert owner() is None


def test_a_borrowed_stream_may_be_destroyed_with_work_in_it(device, cu, raw_stream):
    handle, x, y = raw_stream(), td.to_device([1, 2]), td.to_device([0, 0])
    borrowed = Stream.from_handle(handle)
    with hold(borrowed):
        y.copy_to_device(x, borrowed)
        assert not cu.cuStreamDestroy(handle)[0]
        del x
        td.full(2, 9)
    device.sync()
    assert y.tolist() == [1, 2]


def test_dropped_streams_and_events_are_destroyed(device, cu, monkeypatch):
    def destroy(real, handle):
        destroyed.append(handle)
        return real(handle)

    device.sync()
    made, destroyed = [], []
    for name in ("cuStreamDestroy", "cuEventDestroy"):
        monkeypatch.setattr(cu, name, partial(destroy, getattr(cu, name)))
    for _ in range(40):
        stream = device.create_stream()
        stream.wait(event := stream.record())
        event.sync()
        made += stream.handle, event.handle
    assert len(destroyed) > 40  # With no wait for the device, and though they count as busy.
    del stream, event
    device.sync()
    device.sync()
    assert all(destroyed.count(handle) >= made.count(handle) for handle in made)


def test_the_default_streams(device, in_threads):
    assert LEGACY_DEFAULT_STREAM.device is PER_THREAD_DEFAULT_STREAM.device is device
    assert LEGACY_DEFAULT_STREAM.handle == device.default_stream.handle
    assert not PER_THREAD_DEFAULT_STREAM.is_nonblocking
    PER_THREAD_DEFAULT_STREAM.close()

    def wait_for_own_stream(_):
        with device, td.use_stream(PER_THREAD_DEFAULT_STREAM) as stream:
            stream.sync()

    with hold(PER_THREAD_DEFAULT_STREAM):
        end = PER_THREAD_DEFAULT_STREAM.record()
        in_threads(1, wait_for_own_stream)
        assert not end.is_done
    log = log_slowly(PER_THREAD_DEFAULT_STREAM)
    LEGACY_DEFAULT_STREAM.sync()
    assert log == ["done"]


def test_numbas_callbacks(stream):
    async def finish():
        stream.add_callback(lambda *args: log.append(args), "argument")
        return await asyncio.wait_for(stream.async_done(), 20)

    log = log_slowly(stream)
    assert asyncio.run(finish()) is stream
    assert log == ["done", (stream, 0, "argument")]


def test_a_compiled_host_function(stream):
    def python_api(name, *types):
        return ctypes.CFUNCTYPE(*types)((f"PyThread_{name}_lock", ctypes.pythonapi))

    lock = python_api("allocate", ctypes.c_void_p)()
    acquire = python_api("acquire", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    assert [acquire(lock, 0), acquire(lock, 0)] == [1, 0]
    host_launch(stream, python_api("release", None, ctypes.c_void_p), user_data=lock)
    stream.sync()
    assert acquire(lock, 0) == 1


def test_a_ctypes_host_function_is_kept_with_a_copy_of_its_data(device):
    stream, data, seen = device.create_stream(), bytearray(b"first"), []
    with hold(stream):
        read = HostFunction(lambda address: seen.append(ctypes.string_at(address, 5)))
        host_launch(stream, read, user_data=data)
        host_launch(stream, HostFunction(seen.append), user_data=1234)
        host_launch(stream, HostFunction(seen.append))
        data[:] = b"later"
        del read
        gc.collect()
    stream.sync()
    assert seen == [b"first", 1234, None]


@pytest.mark.parametrize(
    ("function", "kind"),
    [(lambda stream: 1 / 0, ZeroDivisionError), (Stream.sync, RuntimeError)],
    ids=["raises", "waits for itself"],
)
def test_a_host_functions_error_is_unraisable(device, monkeypatch, function, kind):
    for stream in (device.default_stream, device.create_stream()):
        log = []
        monkeypatch.setattr(sys, "unraisablehook", lambda report: log.append(report.exc_type))
        host_launch(stream, partial(function, stream))
        host_launch(stream, lambda: log.append("next"))
        stream.sync()
        assert log == [kind, "next"]


def test_a_host_function_is_dropped_and_may_drop_arrays(stream):
    arrays = [td.zeros(10), td.pinned_array(10), td.stream(), td.event()]
    function = partial(arrays.clear)
    remains = weakref.ref(function)
    host_launch(stream, function)
    del function
    stream.sync()
    assert (arrays, remains()) == ([], None)


def test_threads_share_a_stream(device, in_threads, frequent_thread_switches):
    stream, logs = td.stream(), [[] for _ in range(4)]

    def submit(number):
        for n in range(30):
            host_launch(stream, partial(logs[number].append, n))
            if n % 3 == 2:
                stream.sync()
                assert logs[number] == list(range(n + 1))

    in_threads(4, submit)


def test_a_closed_stream_finishes_its_work_and_takes_no_more(device):
    with device.create_stream() as stream:
        log = log_slowly(stream)
    device.default_stream.close()
    for use in (stream.sync, stream.record, lambda: td.to_device([1], stream)):
        with pytest.raises(RuntimeError, match="the stream is closed"):
            use()
    device.sync()
    assert (log, stream.is_closed, device.default_stream.is_closed) == (["done"], True, False)


def test_options_can_be_assigned_to(device):
    options = td.core.StreamOptions(False)
    options.priority = -1
    assert options == td.core.StreamOptions(nonblocking=False, priority=-1) == copy.copy(options)
    assert repr(options) == "StreamOptions(nonblocking=False, priority=-1)"
    assert device.create_stream(options=options).priority == -1


def test_an_event_keeps_the_options_that_it_was_made_with(device):
    options = td.core.EventOptions(ipc_enabled=False)
    event = device.create_event(options)
    options.timing_enabled = options.ipc_enabled = True
    assert (event.is_ipc_enabled, event.is_timing_enabled) == (False, False)
    with pytest.raises(ValueError, match="ipc_enabled.*timing_enabled"):
        device.create_event(options)


def test_streams_with_one_handle_are_equal(device):
    stream = td.stream()
    alias = Stream.from_handle(stream.handle)
    assert {stream, td.per_thread_default_stream()} == {alias, td.per_thread_default_stream()}
    alias.close()
    assert alias == alias != stream
    assert len({other.default_stream for other in td.get_devices()}) == len(td.get_devices())
    default = td.default_stream()
    assert not any(default == other for other in (0, None, "default", td.stream()))
    assert len({default: 1, 0: 2, td.legacy_default_stream(): 3}) == 2


def test_bad_arguments(device):
    stream, newer = td.stream(), SimpleNamespace(__cuda_stream__=lambda: (1, 0))
    for call, kind, message in [
        (lambda: stream.wait(0), TypeError, "Event or a Stream"),
        (lambda: stream.wait(newer), TypeError, r"must return \(0, handle\)"),
        (lambda: stream.record(stream), TypeError, "expected an Event"),
        (lambda: stream.add_callback(None), TypeError, "must be callable"),
        (lambda: td.event().record("s"), TypeError, "expected a treadle Stream"),
        (lambda: Stream.from_handle(-1), ValueError, "not the handle"),
        (lambda: Stream.from_handle(1.0), TypeError, "integer"),
        (lambda: device.create_stream(options={"fast": True}), TypeError, "fast"),
        (lambda: device.create_stream({"priority": 0}), TypeError, r"options=\.\.\."),
        (lambda: device.create_stream(Foreign(0), {}), ValueError, "takes no options"),
        (lambda: device.create_event(True), TypeError, "EventOptions or a dict"),
        (lambda: host_launch(stream, 3), TypeError, "must be callable"),
        (lambda: host_launch(stream, print, user_data=3), ValueError, "only for a ctypes"),
        (lambda: host_launch(stream, ctypes.CFUNCTYPE(None)(print)), TypeError, "CFUNCTYPE"),
        (lambda: host_launch(stream, HostFunction()), ValueError, "null pointer"),
    ]:
        with pytest.raises(kind, match=message):
            call()
