"""Exit, fork, and what a new process sees."""

import os

import pytest

import treadle as td
from treadle.core import CUDAError

SCRIPT = """
import threading, time
import treadle as td
from treadle.core import host_launch

@td.jit
def walk(x, start):
    print("from", start)
    while td.atomic.add(x, start, 0) == 0:
        pass

td.Device().set_current()
stream, buffer, event = td.stream(), td.Device().allocate(64), td.event()
"""


@pytest.fixture
def run(device, run_script, monkeypatch):
    """Run some last lines of a script on the device."""
    monkeypatch.setenv("TREADLE_DEVICE", device.filter_string)
    return lambda *lines: run_script(SCRIPT + "\n".join(lines))


def test_exit_lets_short_work_finish_and_is_silent(run):
    result = run(
        "walk[1, 1, stream](td.ones(1, td.int32), 0)",
        "host_launch(stream, lambda: time.sleep(0.05) or print('called'))",
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(result.stdout.splitlines()) == ["called", "from 0"]


@pytest.mark.parametrize(
    "work",
    [
        "walk[1, 1, stream](td.zeros(1, td.int32), 0)",
        "for _ in range(3): host_launch(stream, threading.Event().wait)",
        "for _ in range(300): host_launch(stream, lambda: time.sleep(0.3))",
    ],
    ids=["endless kernel", "endless host function", "many host functions"],
)
def test_exit_abandons_long_work_and_is_silent(run, work):
    result = run(work)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("stream", ["0", "stream"])
def test_an_error_that_nothing_waited_for_is_printed_at_exit(run, stream):
    result = run(f"walk[1, 1, {stream}](td.ones(1, td.int32), 77)")
    assert result.stderr.count("IndexError") == 1
    assert "77" in result.stderr
    assert "td.atomic.add(x, start, 0)" in result.stderr


def test_a_forked_child_is_told_to_spawn_and_may_use_the_cpu(device, in_child):
    if device._backend.shares_host_memory:
        pytest.skip("the device works in a forked child")
    refusal = td.TreadleError if device.context.handle is None else CUDAError

    @td.jit
    def double(x):
        x[td.grid(1)] *= 2

    things = [td.to_device([1, 2]), td.stream(), td.event()]
    double[1, 2](things[0])

    def child():
        launch = lambda: double[1, 2](things[0])
        for use in (launch, things[0].tolist, things[1].sync, td.stream, lambda: td.zeros(1)):
            with pytest.raises(refusal, match="forked.*spawn"):
                use()
        things.clear()
        with td.Device("cpu"):
            double[1, 2](x := td.to_device([3, 4]))
            assert x.tolist() == [6, 8]

    in_child(child)
    assert things[0].tolist() == [2, 4]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_exits_silently(run):
    result = run(
        "import os, sys, warnings",
        "warnings.simplefilter('ignore', DeprecationWarning)",
        "walk[1, 1, stream](td.ones(1, td.int32), 77)",
        "if os.fork() == 0: sys.exit()",
        "print('status', os.wait()[1])",
        "try: stream.sync()",
        "except IndexError: print('caught')",
    )
    assert result.stderr == ""
    assert sorted(result.stdout.splitlines()) == ["caught", "from 77", "status 0"]


def test_reordered_gpus_keep_their_identities(run_script, monkeypatch):
    gpus = td.get_devices("cuda")
    if len(gpus) < 2 or "CUDA_VISIBLE_DEVICES" in os.environ:
        pytest.skip("this needs two GPUs in the driver's own order")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    result = run_script("import treadle as td; print(td.Device(0).uuid, td.Device(0).pci_bus_id)")
    assert result.stdout.split() == [gpus[1].uuid, gpus[1].pci_bus_id]
