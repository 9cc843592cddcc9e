"""`td.profile`, `td.annotate`, `treadle profile`, and the names that `perf` is given."""

import asyncio
import gc
import json
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
import weakref
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import treadle as td
from treadle.core import LaunchConfig, Program, ProgramOptions, launch
from treadle.tools.profiler import ranges

N = 64


@td.jit
def bump(x):
    x[td.grid(1)] += 1


@td.jit
def churn(x, passes):
    v = x[0]
    for _ in range(passes):
        v = v * v * 3 + 1
    x[0] = v


@pytest.fixture
def x(device):
    array = td.to_device(np.zeros(N, np.int32))
    bump.specialize(array, block=N)
    return array


@pytest.fixture
def slices(tmp_path):
    """The slices of a profile's trace, once that is seen to be what Perfetto expects."""

    def export(profile):
        profile.export_chrome_trace(tmp_path / "trace.json")
        return read_trace(tmp_path / "trace.json")

    return export


def read_trace(path):
    events = json.loads(path.read_text("ascii"))["traceEvents"]
    names = {(e["name"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    found, open_ends = [], defaultdict(list)
    for event in (e for e in events if e["ph"] != "M"):
        start, length = round(1000 * event["ts"]), round(1000 * event["dur"])
        assert event["ph"] == "X" and start >= 0 and length >= 0
        ends = open_ends[event["tid"]] = [end for end in open_ends[event["tid"]] if end > start]
        assert all(start + length <= end for end in ends), "the slices of a row must nest"
        ends.append(start + length)
        device, row = names["process_name", event["pid"]], names["thread_name", event["tid"]]
        found.append(SimpleNamespace(**event, device=device, row=row, start=start, end=ends[-1]))
    return found


def calls(slices, kind):
    return Counter(each.name for each in slices if each.cat == kind)


def table(profile):
    """For each section, the cells of each row."""
    sections = {}
    for text in str(profile).split("\n\n")[1:]:
        (title, *headings), *rows = (re.split(r"  +", line.strip()) for line in text.splitlines())
        assert headings == ["calls", "total", "mean", "share"]
        sections[title] = {name: cells for name, *cells in rows}
    return sections


def nanoseconds(text):
    number, unit = text.split()
    return float(number) * {"s": 1e9, "ms": 1e6, "us": 1e3}[unit]


def test_the_table_adds_up_the_timeline(device, x, slices):
    with td.profile() as profile:
        for _ in range(600):  # More than a batch of events.
            bump[1, N](x)
        churn[1, 1](x[1:], 10)
    rows = table(profile)[f"kernels on {device.filter_string}"]
    count, total, mean, share = rows["bump"]
    lengths = Counter()
    for each in slices(profile):
        lengths[each.cat, each.name] += each.end - each.start
    own, other = lengths["kernel", "bump"], lengths["kernel", "churn"]
    assert count == "600" and own > 0
    assert nanoseconds(total) == pytest.approx(own, rel=0.01)
    assert nanoseconds(mean) == pytest.approx(own / 600, rel=0.01, abs=10)
    assert share == f"{own / (own + other):.1%}"
    assert x.copy_to_host()[0] == 600


def test_only_launches_within_the_block_count(x, slices):
    configured = bump[1, N]
    configured(x)
    with td.profile() as outer:
        configured(x)
        with td.profile() as inner:
            configured(x)
        configured(x)
    configured(x)
    assert calls(slices(outer), "kernel") == {"bump": 3}
    assert calls(slices(inner), "kernel") == {"bump": 1}
    with inner, pytest.raises(RuntimeError, match="already recording"), inner:
        pass
    assert str(td.profile()).endswith("nothing ran")


def test_times_are_the_devices_and_not_those_of_queueing(device, x, slices):
    if device.backend == "opencl" and device._backend.runs_at_flush:
        pytest.skip("this driver does work as it is queued")
    stream, gate = device.create_stream(), threading.Event()
    bump[1, N, stream](x)
    with td.profile() as profile:
        bump[1, N, stream](x)
        stream.sync()
        stream.add_callback(lambda *_: gate.wait(60) and time.sleep(0.1))
        bump[1, N, stream](x)
    assert not stream.record().is_done  # The end of the block has not waited.
    gate.set()
    first, second = slices(profile)
    assert second.start - first.end >= 0.099e9


def test_each_stream_has_a_row_and_every_thread_is_seen(device, x, slices):
    def work(stream):
        with device:
            mine = td.to_device(np.zeros(N, np.int32), stream=stream)
            for _ in range(20):
                bump[1, N, stream](mine)
            device.sync()

    streams = [0, 0, device.create_stream(), device.create_stream()]
    threads = [threading.Thread(target=work, args=(stream,)) for stream in streams]
    with td.profile() as profile:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    kernels = [each for each in slices(profile) if each.cat == "kernel"]
    rows = Counter(each.row.partition(" (")[0] for each in kernels)
    assert {each.device for each in kernels} == {device.filter_string}
    assert rows.pop("default stream") == 40 and list(rows.values()) == [20, 20]


@pytest.mark.parametrize("is_default", [True, False])
def test_copies_and_fills_are_told_apart(device, x, slices, is_default):
    stream = device.default_stream if is_default else device.create_stream()
    other, buffer = td.empty_like(x), device.allocate(N, stream=device.default_stream)
    device.sync()
    with td.profile() as profile, td.use_stream(stream):
        x.copy_to_device(np.arange(N, dtype=np.int32))
        other.copy_to_device(x)
        buffer.fill(7, stream=stream)
        assert other.copy_to_host().tolist() == list(range(N))
    names = ["host to device", "within the device", "fill", "device to host"]
    assert [each.name for each in slices(profile)] == names
    assert list(table(profile)) == [f"copies on {device.filter_string}"]


def test_a_launch_with_a_host_array_shows_its_copies(device, slices):
    with td.profile() as profile:
        bump[1, N](np.zeros(N, np.int32))
    copies = {} if device.backend == "native" else {"host to device": 1, "device to host": 1}
    assert calls(slices(profile), "kernel") == {"bump": 1}
    assert calls(slices(profile), "copy") == copies


def test_the_librarys_kernels_go_by_the_function_that_was_called(device, x, slices):
    out = td.empty_like(x)
    device.sync()
    with td.profile() as profile, td.use_stream(device.create_stream()):
        x + x
        td.add(x, x)
        x.sum()
        td.compute.unary_transform(d_in=x, d_out=out, op=lambda v: v + 1, num_items=N)
    names = [each.name.split()[0] for each in slices(profile) if each.cat == "kernel"]
    assert names.count("td.add") == 2
    assert set(names) == {"td.add", "td.sum", "compute.unary_transform"}
    assert "compute.unary_transform" in table(profile)["compiles"]


def test_a_copy_that_takes_a_kernel_is_a_copy(device, slices):
    source, target = td.zeros((300, 300), td.int32), td.zeros((300, 300), td.float32)
    with td.profile() as profile:
        target[...] = source.T
    assert {each.cat for each in slices(profile)} - {"compile"} == {"copy"}


def test_a_compile_counts_once_and_is_not_the_kernels_time(x, slices):
    @td.jit
    def fresh(x):
        x[td.grid(1)] += 1

    with td.profile() as profile:
        fresh[1, N](x)
        fresh[1, N](x)
    found = slices(profile)
    assert table(profile)["compiles"]["fresh"][0] == "1"
    compiled = max(each.end for each in found if each.cat == "compile")
    assert compiled <= min(each.start for each in found if each.cat == "kernel")


def test_a_programs_kernel(device, x, slices):
    if device.can_load("opencl"):
        source = "kernel void twice(global int* x) { *x += 2; }"
        language, target, options = "opencl", "opencl", ProgramOptions(name="mine")
    elif device.can_load("cubin"):
        source = 'extern "C" __global__ void twice(int* x) { *x += 2; }'
        language, target, options = "c++", "cubin", ProgramOptions(name="mine", lineinfo=True)
    else:
        pytest.skip("this device loads no object code")
    with td.profile() as building:
        code = Program(source, language, options).compile(target)
    arguments = device.default_stream, LaunchConfig(grid=1, block=1), code.get_kernel("twice"), x
    launch(*arguments)
    with td.profile() as profile:
        launch(*arguments)
    launch(*arguments)
    assert calls(slices(building), "compile") == {"mine": 1}
    assert calls(slices(profile), "kernel") == {"twice": 1}
    assert x.copy_to_host()[0] == 6


def test_capture_is_undisturbed_and_a_replay_is_one_slice(device, x, slices):
    other = td.empty_like(x)
    with td.profile() as profile:
        builder = device.create_graph_builder().begin_building()
        with td.use_stream(builder):
            bump[1, N](x)
            bump[1, N](x)
            other.copy_to_device(x)
        assert str(profile).endswith("nothing ran")
        graph = builder.end_building().complete()
        for _ in range(3):
            graph.launch()
    graph.launch()
    found = slices(profile)
    assert calls(found, "graph") == {"graph launch": 3}
    assert not calls(found, "kernel") and not calls(found, "copy")
    assert other.copy_to_host()[0] == 8


def test_a_kernels_error_stays_pending(device, x, slices):
    with td.profile() as profile:
        bump[2, N](x)
    assert "bump" in str(profile) and calls(slices(profile), "kernel") == {"bump": 1}
    with pytest.raises(IndexError):
        device.sync()


def test_a_profile_keeps_no_kernel_or_array_alive(device):
    def make(captured):
        @td.jit
        def closure():
            captured[0] = 1

        return closure

    with td.profile() as profile:
        kernel = make(td.zeros(1, np.int32))
        kernel[1, 1]()
        device.sync()
        watched = weakref.ref(kernel.py_func)
        del kernel
        gc.collect()
        assert watched() is None
    assert "closure" in str(profile)


@pytest.mark.heavy
def test_a_launch_keeps_few_bytes(device, x):
    launches = 4000
    with td.profile() as profile:
        bump[1, N](x)
        tracemalloc.start()
        try:
            for _ in range(launches // 100):
                for _ in range(100):
                    bump[1, N](x)
                device.sync()
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert kept < 20 * launches + 100_000  # The rest is a batch of events.
    assert "4,001" in str(profile)


def test_odd_names_stay_text(x, slices):
    name = '"}],\\u0041\n\x1b[31m[red]{0}%s</script>漢\udc80'
    kernel = td.jit(bump.py_func)
    kernel.__name__ = name
    with td.profile() as profile, td.annotate(name):
        kernel[1, N](x)
    assert [each.name for each in slices(profile)] == [name.replace("\udc80", "\\udc80")] * 2
    shown = '"}],\\u0041\\n\\x1b[31m[red]{0}%s</script>漢\\udc80'
    assert [list(rows) for rows in table(profile).values()] == [[shown]] * 2


# Ranges


def test_ranges_nest_recurse_and_survive_errors(slices):
    @td.annotate("descend")
    def descend(depth):
        """Down."""
        return descend(depth - 1) if depth else 1 / 0

    with td.profile() as profile, td.annotate("all"), pytest.raises(ZeroDivisionError):
        descend(2)
    found = slices(profile)
    assert [each.name for each in found] == ["all", "descend", "descend", "descend"]
    assert {(each.device, each.row) for each in found} == {("host", "MainThread")}
    assert [each.end for each in found] == sorted((each.end for each in found), reverse=True)
    assert descend.__doc__ == "Down."


def test_ranges_that_cross_get_lanes_of_their_own(slices):
    @td.annotate("task")
    async def task():
        await asyncio.sleep(0)
        return 1

    async def both():
        return await asyncio.gather(task(), task())

    with td.profile() as profile:
        assert asyncio.run(both()) == [1, 1]
    assert [each.row for each in slices(profile)] == ["MainThread", "MainThread (2)"]


def test_ranges_reach_nvtx_without_a_profile(monkeypatch):
    log = []
    nvtx = SimpleNamespace(push_range=log.append, pop_range=lambda: log.append(None))
    monkeypatch.setattr(ranges, "_nvtx", lambda: nvtx)
    with td.annotate("outer"), td.annotate("inner"):
        pass
    assert log == ["outer", "inner", None, None]


def test_annotate_refuses_what_it_cannot_time():
    with pytest.raises(TypeError, match="takes a name"):
        td.annotate(len)
    for lazy in (bump, lambda: (yield)):
        with pytest.raises(TypeError, match="use `with`"):
            td.annotate("name")(lazy)


# The command, and perf

SCRIPT = """
import os, sys
import numpy as np
import treadle as td

@td.jit
def größe(x):
    x[0] += 1

größe[1, 1](np.zeros(1))
"""


def run(folder, ending, *arguments, **environment):
    (folder / "script.py").write_text(SCRIPT + textwrap.dedent(ending), "utf-8")
    inherited = {k: v for k, v in os.environ.items() if "PERF" not in k}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=inherited | {"TREADLE_DEVICE": "cpu", "PYTHONUTF8": "1"} | environment,
        capture_output=True,
        encoding="utf-8",
    )


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 0), ("sys.exit(7)", 7), ("1 / 0", 1), ("raise KeyboardInterrupt", 130)],
)
def test_the_command_reports_however_the_script_ends(tmp_path, ending, status):
    ending = f"print(sys.argv); os.chdir('..')\n{ending}"
    command = "-m treadle profile --trace t.json script.py --trace -h".split()
    done = run(tmp_path, ending, *command)
    assert (done.returncode, done.stdout) == (status, "['script.py', '--trace', '-h']\n")
    assert re.search(r"kernels on native:cpu:0 .*\n  größe +1 ", done.stderr)
    assert ("Traceback" in done.stderr) == (status in (1, 130))
    assert calls(read_trace(tmp_path / "t.json"), "kernel") == {"größe": 1}


def test_the_command_does_not_wait_for_a_failed_scripts_work(tmp_path):
    ending = """
        import threading
        stream = td.Device().create_stream()
        stream.add_callback(lambda *_: threading.Event().wait())
        größe[1, 1, stream](td.zeros(1))
        import atexit
        atexit.register(os._exit, 5)  # It spares the test the wait at exit.
        sys.exit(1)
    """
    done = run(tmp_path, ending, "-m", "treadle", "profile", "script.py")
    assert done.returncode == 5 and "had not ended" in done.stderr


def test_the_command_refuses_a_bad_trace_path_before_it_runs(tmp_path):
    done = run(tmp_path, "print('ran')", *"-m treadle profile --trace no/t.json script.py".split())
    assert (done.returncode, done.stdout) == (1, "")
    assert "t.json" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="perf is Linux's")
@pytest.mark.parametrize("variable", ["PERF_BUILDID_DIR", "PYTHONPERFSUPPORT", "UNRELATED"])
def test_perf_is_told_the_names_only_when_it_is_there(tmp_path, variable):
    ending = """
        variant, shape = größe._latest[td.Device()._backend]
        print(os.getpid(), variant.executable(shape)._library.addresses["kernel"])
    """
    process, address = run(tmp_path, ending, "script.py", **{variable: "1"}).stdout.split()
    path = Path(f"/tmp/perf-{process}.map")
    assert path.exists() == (variable != "UNRELATED")
    if path.exists():
        text = path.read_text("utf-8")
        path.unlink()
        assert re.search(rf"^{int(address):x} [0-9a-f]+ treadle::größe$", text, re.MULTILINE)
        assert "treadle::runtime::launch" in text
