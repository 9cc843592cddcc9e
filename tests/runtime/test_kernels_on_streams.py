"""Real kernels on streams: order, errors, lifetimes, Ctrl-C, threads and fork."""

import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.runtime.holding import hold, hold_briefly
from treadle.backends import failures
from treadle.core import LEGACY_DEFAULT_STREAM, PER_THREAD_DEFAULT_STREAM


@td.jit
def fill(x, value):
    i = td.grid(1)
    if i < x.size:
        x[i] = value


@td.jit
def add_up(x, total):
    i = td.grid(1)
    if i < x.size:
        td.atomic.add(total, 0, x[i])


@td.jit
def poke(x, index):
    x[index] = 1


@td.jit
def spin(flag):
    while td.atomic.add(flag, 0, 0) == 0:
        pass


def test_a_stream_runs_beside_the_host_and_the_default_stream(device):
    stream, x, y = device.create_stream(), td.zeros(1000), td.zeros(1000)
    for where in (0, stream):  # A GPU may be unable to load code while a stream is held.
        fill[4, 256, where](x, 0)
        device.sync()
    with hold(stream):
        fill[4, 256, stream](x, 1)
        end = stream.record()
        fill[4, 256](y, 2)
        assert_array_equal(y, 2)
        assert not end.is_done
    end.sync()
    assert_array_equal(x, 1)


def test_the_default_stream_and_a_blocking_stream_keep_one_order(device):
    stream, x, total = td.stream(), td.zeros(64), td.zeros(1)
    fill[1, 64](x, 1)
    add_up[1, 64, stream](x, total)
    hold_briefly(stream)
    fill[1, 64, stream](x, 2)
    add_up[1, 64](x, total)
    assert total[0] == 64 * 3


def test_a_launch_goes_to_the_stream_that_is_current_when_it_is_called(device):
    stream, x, launch = device.create_stream(), td.zeros(4), fill[1, 4]
    for where in (stream, 0):
        device.sync()
        with td.use_stream(where):
            launch(x, 1)
    with hold(stream):
        assert_array_equal(x, 1)
        with td.use_stream(stream):
            launch(x, 2)
        assert_array_equal(x, 1)
    stream.sync()
    assert_array_equal(x, 2)


def test_a_launch_with_a_host_array_returns_when_it_is_done(device):
    stream, host = device.create_stream(), np.zeros(4)
    fill[1, 4, stream](host, 1)
    hold_briefly(stream)
    fill[1, 4, stream](host, 2)
    assert_array_equal(host, 2)


@pytest.mark.parametrize("token", [LEGACY_DEFAULT_STREAM, PER_THREAD_DEFAULT_STREAM], ids=repr)
def test_one_launch_on_a_default_stream_follows_the_current_device(token):
    launch = fill[1, 4, token]
    for number, device in enumerate(td.get_devices() * 2, 1):
        with device:
            x = td.zeros(4)
            launch(x, number)
            assert_array_equal(x, number)


def test_a_closed_stream_refuses_a_launch(device):
    with td.stream() as stream:
        launch = fill[1, 1, stream]
    with pytest.raises(RuntimeError, match="closed"):
        launch(td.zeros(1), 1)


def test_a_queued_launch_outlives_its_array_and_its_stream(device):
    stream, x, total = device.create_stream(), td.ones(100), td.zeros(1)
    device.sync()
    add_up[1, 128, stream](x[::-1], total)
    with hold(stream):
        add_up[1, 128, stream](x[::-1], total)
        del x, stream
        gc.collect()
        td.full(100, 9.0)
    device.sync()
    assert total[0] == 200


def test_an_export_needs_no_synchronisation(device):
    stream, x = device.create_stream(), td.zeros(1000)
    fill[4, 256](x, 0)
    device.sync()
    hold_briefly(stream)
    fill[4, 256, stream](x, 8)
    assert_array_equal(np.from_dlpack(x, device="cpu"), 8)


def test_kernels_take_views_and_dlpack_arrays(device):
    x, host = td.arange(6), np.zeros(6)
    fill[1, 32](x[::-2], 9)
    assert x.tolist() == [0, 9, 2, 9, 4, 9]
    part = host[1::2]
    foreign = SimpleNamespace(__dlpack__=part.__dlpack__, __dlpack_device__=part.__dlpack_device__)
    fill[1, 32, td.stream()](foreign, 7)
    assert host.tolist() == [0, 7] * 3


def test_a_kernel_may_only_read_a_read_only_array():
    with td.Device("cpu"):
        ones, total = td.from_dlpack(np.broadcast_to(1.0, 5)), td.zeros(1)
        with pytest.raises(ValueError, match="read-only"):
            fill[1, 32](ones, 2)
        add_up[1, 32](ones, total)
        assert total[0] == 5


@pytest.mark.parametrize("make_stream", [td.default_stream, td.stream])
@pytest.mark.parametrize(
    "wait",
    [
        lambda stream, x: stream.sync(),
        lambda stream, x: stream.sync("blocking"),
        lambda stream, x: stream.record().sync(),
        lambda stream, x: fill[1, 1, stream](np.zeros(1), 1),
        lambda stream, x: td.synchronize(),
        lambda stream, x: x.copy_to_host(),
        lambda stream, x: float(x[0]),
        lambda stream, x: str(x),
    ],
)
def test_the_first_error_comes_once_at_the_next_wait(device, make_stream, wait):
    stream, x = make_stream(), td.zeros(3)
    poke[1, 1, stream](x, 41)
    poke[1, 1, stream](x, 42)
    td.to_device([1])
    with pytest.raises(IndexError, match="41"):
        wait(stream, x)
    wait(stream, x)
    poke[1, 1, stream](x, 2)
    assert x.tolist() == [0, 0, 1]


def fail(stream, index):
    with td.use_stream(stream):
        poke[1, 1](td.zeros(1), index)


@pytest.mark.parametrize("make_stream", [td.default_stream, td.stream])
def test_an_error_waits_for_the_thread_that_caused_it(device, make_stream):
    stream = make_stream()
    with ThreadPoolExecutor(1) as culprit:
        culprit.submit(fail, stream, 41).result()
        fill[1, 1, stream](np.zeros(1), 1)
        td.zeros(1).copy_to_host()
        with pytest.raises(IndexError, match="41"):
            culprit.submit(device.sync).result()


def test_who_else_hears_of_a_threads_error(device, in_threads):
    in_threads(1, lambda _: fail(device.default_stream, 41))
    fill[1, 1](np.zeros(1), 1)
    with pytest.raises(IndexError, match="41"):
        td.zeros(1).copy_to_host()
    shared = td.stream()
    with ThreadPoolExecutor(1) as culprit:
        for stream, wait in [(shared, shared.sync), (device.default_stream, device.sync)]:
            culprit.submit(fail, stream, 42).result()
            with pytest.raises(IndexError, match="42"):
                wait()


def test_no_other_thread_takes_the_error_of_a_launch_that_waits(device, monkeypatch):
    def let_another_wait_first(queue, raise_after_launch=failures.raise_after_launch):
        with ThreadPoolExecutor() as pool:
            assert pool.submit(stream.sync).exception() is None
        raise_after_launch(queue)

    stream = td.stream()
    monkeypatch.setattr(failures, "raise_after_launch", let_another_wait_first)
    with pytest.raises(IndexError, match="index 5"):
        poke[1, 1, stream](np.zeros(1, np.int32), 5)


def test_an_error_stays_with_its_device(device):
    fail(device.default_stream, 41)
    for other in set(td.get_devices()) - {device}:
        other.sync()
    with pytest.raises(IndexError, match="41"):
        device.sync()


def test_threads_get_their_own_results_and_errors(device, in_threads):
    def work(number):
        with device, td.use_stream(td.stream() if number % 2 else 0):
            x = td.zeros(30, td.int32)
            if number == 0:
                poke[1, 1](x, 30)
            for _ in range(500):
                fill[1, 32](x, number)
            try:
                return set(x.tolist())
            except IndexError:
                return "failed"

    assert in_threads(8, work) == ["failed", *({number} for number in range(1, 8))]


def test_ctrl_c_stops_a_kernel_that_never_ends():
    with td.Device("cpu"):
        stream, x = td.stream(), td.zeros(1, td.int32)
        fill[1, 1](x, 0)
        spin[4, 64, stream](x)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            stream.synchronize()
        fill[1, 1, stream](x, 5)
        assert x[0] == 5


@pytest.mark.parametrize("forks_from_thread", [False, True])
def test_a_child_launches_while_its_parent_has_a_kernel_running(
    device, in_child, in_threads, forks_from_thread
):
    if device.backend != "native":
        pytest.skip("no driver works in a forked child")
    stream, ones = device.create_stream(), td.ones(100_000)

    def add_up_ones():
        for where in (device.default_stream, stream):
            with td.use_stream(where):
                total = td.zeros(1)
                add_up[400, 256](ones, total)
                assert total[0] == 100_000

    add_up_ones()
    flag = td.zeros(1, td.int32)
    spin[1, 1, stream](flag)
    try:
        if forks_from_thread:
            in_threads(1, lambda _: in_child(add_up_ones))
        else:
            in_child(add_up_ones)
    finally:
        flag[0] = 1
    add_up_ones()
