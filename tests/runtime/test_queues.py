"""What only the CPU's queues do, driven by Python functions in place of kernels."""

import ctypes
import gc
import signal
import threading
import weakref
from types import SimpleNamespace

import pytest

import treadle as td
from treadle.backends.interface import KernelFailure
from treadle.backends.native import queue


@pytest.fixture(autouse=True)
def cpu():
    with td.Device("cpu") as device:
        yield device
        device.sync()


def launch(stream, function, wait=False):
    """Launch a function of the cancellation flag's address."""
    call = lambda kernel, shape, arguments, cancel, reader: function(cancel)
    stream._queue.submitter(SimpleNamespace(config=(call, b"", b"", None)), wait)(())


def hold(stream):
    """Keep a stream busy until the gate that this returns is set, or the work is cancelled."""
    gate = threading.Event()

    def block(cancel):
        while not (gate.wait(0.002) or ctypes.c_int64.from_address(cancel).value):
            pass

    launch(stream, block)
    return gate


def hold_briefly(stream):
    threading.Timer(0.03, hold(stream).set).start()


def fail(stream, message, wait=False):
    def run(cancel):
        raise KernelFailure(IndexError(message))

    launch(stream, run, wait)


def interrupt_soon():
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()


def test_work_runs_in_order_beside_the_host_and_other_streams():
    first, second, log = td.stream(), td.stream(), []
    gate = hold(first)
    for n in range(50):
        launch(first, lambda _, n=n: log.append(n))
    launch(second, lambda _: log.append("second"), wait=True)
    gate.set()
    first.synchronize()
    assert log == ["second", *range(50)]


def test_work_waits_in_its_queue_while_the_host_reads(cpu, in_threads):
    def read(_):
        with cpu:
            return array.tolist()

    array, stream = td.zeros(2), cpu.create_stream()
    gate = hold(stream)
    with td.use_stream(stream):
        array[:] = 1
        assert in_threads(1, read) == [[0, 0]]
    gate.set()
    stream.sync()
    assert array.tolist() == [1, 1]


def test_other_exceptions_of_an_inline_launch_are_not_deferred():
    with pytest.raises(ZeroDivisionError):
        launch(td.default_stream(), lambda _: 1 / 0)


@pytest.mark.parametrize("wait", [td.Stream.sync, lambda _: td.synchronize(), lambda _: td.ones(1)])
def test_ctrl_c_abandons_the_work_that_was_waited_for(wait):
    stream, log = td.stream(), []
    hold(stream)
    launch(stream, lambda _: log.append("abandoned"))
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        wait(stream)
    launch(stream, lambda cancel: log.append(ctypes.c_int64.from_address(cancel).value), wait=True)
    assert log == [0]


def test_ctrl_c_leaves_other_streams_running(cpu):
    producer, consumer = cpu.create_stream(), cpu.create_stream()
    gate = hold(producer)
    end = producer.record()
    consumer.wait(end)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        consumer.sync()
    consumer.sync()
    assert not end.is_done
    gate.set()


def test_the_host_cannot_get_far_ahead(monkeypatch):
    monkeypatch.setattr(queue, "MAX_PENDING_TASKS", 10)
    stream, log = td.stream(), []
    hold_briefly(stream)
    for n in range(100):
        launch(stream, log.append)
        assert n - len(log) <= 10


def test_a_dropped_stream_finishes_its_work_and_frees_its_thread():
    stream, threads = td.stream(), []
    gate = hold(stream)
    launch(stream, lambda _: threads.append(threading.current_thread()))
    remains = weakref.ref(stream._queue)
    del stream
    gate.set()
    td.synchronize()
    threads[0].join(10)
    gc.collect()
    assert not threads[0].is_alive()
    assert remains() is None


def test_threads_share_a_stream(monkeypatch, in_threads, frequent_thread_switches):
    monkeypatch.setattr(queue, "IDLE_SECONDS", 0)  # Its thread comes and goes all the time.
    stream, logs = td.stream(), [[] for _ in range(4)]

    def submit(number):
        for n in range(100):
            launch(stream, lambda _, n=n: logs[number].append(n), wait=n % 3 == 0)

    in_threads(4, submit)
    stream.sync()
    assert logs == [list(range(100))] * 4


def test_a_child_leaves_queued_work_and_errors_to_its_parent(in_child):
    stream = td.stream()
    fail(td.default_stream(), "the parent's")
    gate = hold(stream)
    end = stream.record()

    def child():
        end.sync()
        td.synchronize()
        hold_briefly(stream)
        assert td.to_device([5], stream).tolist() == [5]

    in_child(child)
    assert not end.is_done
    gate.set()
    with pytest.raises(IndexError, match="the parent's"):
        stream.sync()
