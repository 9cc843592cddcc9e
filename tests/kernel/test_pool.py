"""The CPU's workers: threads, forks, Ctrl-C, the GIL and exit."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
linux = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")

PRELUDE = """
        import os, signal, sys, threading, time, warnings
        import numpy as np, treadle as td

        os.environ["TREADLE_DEVICE"] = "cpu"  # For every thread.

        @td.jit
        def count(total):
            td.atomic.add(total, 0, 1)

        def total():
            count[1000, 100](total := np.zeros(1, int))
            return total[0]

        @td.jit
        def stick(arrived, stuck, prints):
            '''Each block waits for the other, so they are on two threads. Then one loops.'''
            td.atomic.add(arrived, 0, 1)
            while td.atomic.add(arrived, 0, 0) < 2:
                pass
            while stuck[td.blockIdx.x]:
                td.atomic.add(arrived, 1, 1)
                if prints:
                    print("still here")

        def await_loop(arrived):
            while arrived[1] < 1000:
                time.sleep(0.001)
"""


@pytest.mark.heavy
def test_eight_threads_share_a_kernel(device):
    @td.jit
    def add(x, number):
        i = td.grid(1)
        if i < x.size:
            x[i] += number

    def work(number):
        x = np.zeros(100 if number % 2 else 200_000, np.int32)  # Alone, or with the workers.
        with device:
            start.wait()
            for _ in range(500):
                add.forall(x.size)(x, number)
        return x

    start = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        for number, x in enumerate(pool.map(work, range(8))):
            assert_array_equal(x, 500 * number)


def test_python_runs_during_a_launch():
    @td.jit
    def handshake(flags):
        td.atomic.exch(flags, 0, 1)
        while td.atomic.add(flags, 1, 0) == 0:
            pass

    def answer():
        while not flags[0]:
            pass
        flags[1] = 1

    flags = np.zeros(2, np.int32)
    threading.Thread(target=answer, daemon=True).start()
    with td.Device("cpu"):
        handshake[1, 1](flags)
    assert flags.all()


@posix
def test_ctrl_c_stops_every_kind_of_launch(python):
    script = """
        def interrupt(launch, wait):
            def send():
                wait()
                os.kill(os.getpid(), signal.SIGINT)

            try:
                threading.Thread(target=send).start()
                launch()
            except KeyboardInterrupt:
                print(total(), file=sys.__stdout__)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.stdout = open(os.devnull, "w")
        for stream in (0, td.stream()):
            for prints in (False, True):
                for stuck in ([1, 0], [0, 1], [1, 1]):
                    arrived = np.zeros(2, int)
                    launch = lambda: stick[2, 1, stream](arrived, np.array(stuck), prints)
                    interrupt(launch, lambda: await_loop(arrived))
        arrived = np.zeros(2, int)
        launch = lambda: count[(2**31 - 1, 65535), 100](arrived[1:])
        interrupt(launch, lambda: await_loop(arrived))
    """
    assert python(PRELUDE + script, TREADLE_NUM_THREADS="2").split() == ["100000"] * 13


def test_an_error_stops_a_block_that_is_stuck_on_another_thread(python):
    script = """
        for stuck in ([1], [1, 1]):
            try:
                stick[3, 1](np.zeros(2, int), np.array(stuck), False)
            except IndexError:
                print(total())
    """
    assert python(PRELUDE + script, TREADLE_NUM_THREADS="3").split() == ["100000"] * 2


@posix
def test_a_child_has_workers_of_its_own(python):
    script = """
        def fork():
            if not (child := os.fork()):
                stick[2, 1](np.zeros(2, int), np.zeros(2, int), False)
                print(total(), flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        warnings.simplefilter("ignore", DeprecationWarning)
        print(total(), flush=True)
        fork()
        (thread := threading.Thread(target=fork)).start()
        thread.join()

        args = np.zeros(2, int), np.ones(2, int), False
        threading.Thread(target=stick[2, 1], args=args, daemon=True).start()
        await_loop(args[0])
        fork()
        print(total())
    """
    assert python(PRELUDE + script, TREADLE_NUM_THREADS="2").split() == ["100000"] * 5


def test_exit_is_silent_while_a_daemon_thread_is_in_a_kernel(python):
    script = """
        sys.stdout = open(os.devnull, "w")
        for prints in (True, False):
            args = np.zeros(2, int), np.ones(2, int), prints
            threading.Thread(target=stick[2, 1], args=args, daemon=True).start()
            await_loop(args[0])
    """
    assert python(PRELUDE + script, TREADLE_NUM_THREADS="3") == ""


@linux
@pytest.mark.parametrize(("setting", "workers"), [("", 0), ("1", 0), ("5", 4)])
def test_the_number_of_workers_on_one_core(python, setting, workers):
    script = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        before = set(os.listdir("/proc/self/task"))
        assert total() == 100_000
        started = set(os.listdir("/proc/self/task")) - before
        assert all(os.sched_getaffinity(int(n)) == os.sched_getaffinity(0) for n in started)
        print(len(started))
    """
    assert python(PRELUDE + script, TREADLE_NUM_THREADS=setting) == str(workers)


@linux
def test_a_worker_that_the_system_refuses_is_started_later(python):
    script = """
        threading.stack_size(1 << 60)
        print(total())
        threading.stack_size(0)
        stick[2, 1](np.zeros(2, int), np.zeros(2, int), False)
    """
    assert python(PRELUDE + script, TREADLE_NUM_THREADS="2") == "100000"


def test_a_bad_number_of_threads(python):
    script = """
        for os.environ["TREADLE_NUM_THREADS"] in ("0", "-1", "two", "1.5", "2"):
            try:
                print(total())
            except ValueError as error:
                print(str(error).split()[0])
    """
    assert python(PRELUDE + script).split() == ["TREADLE_NUM_THREADS"] * 4 + ["100000"]
