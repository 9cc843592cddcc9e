"""The `treadle` command. `demo` has its own tests."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from types import SimpleNamespace

import psutil
import pytest

import treadle as td
from treadle.compiler import disk_cache
from treadle.core import system
from treadle.tools import cli, isolation, probes, readings, terminal

TREADLE = [sys.executable, "-m", "treadle"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="this needs signals and terminals")


@pytest.fixture
def treadle(capsys):
    """Run the command in this process."""

    def run(*arguments):
        status = cli.main(arguments)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Put a module first on the path of the processes that the command starts."""

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return write


@pytest.fixture
def only(monkeypatch):
    """Leave out the other back ends, each of which costs a process or more."""
    monkeypatch.setenv("TREADLE_DEVICE", "native")
    return lambda *backends: monkeypatch.setattr(probes, "BACKENDS", backends)


def cells(line):
    return re.split(r"\s{2,}", line.strip())


@pytest.mark.parametrize(
    "arguments", ["--version", "--help", "cache", *(f"{name} --help" for name in cli.COMMANDS)]
)
def test_help_loads_no_driver_and_no_compiler(arguments):
    command = [sys.executable, "-X", "importtime", *TREADLE[1:], *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "treadle.tools.cli" in loaded
    assert ("entries" if arguments == "cache" else "treadle") in result.stdout
    assert not loaded & {"llvmlite", "pyopencl", "pynvml", "cuda", "treadle.backends.cuda"}
    if arguments == "--help":
        assert all(name in result.stdout for name in cli.COMMANDS) and "rich" not in loaded


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("devices --watch 0", "must be above 0"),
        ("devices --watch nan", "must be above 0"),
        ("devices --watch soon", "invalid seconds value: 'soon'"),
        ("doctor --timeout inf", "at most 86400 seconds"),
        ("doctor --require metal", "invalid choice: 'metal'"),
        ("devices --js", "unrecognized arguments: --js"),
        ("cache purge", "invalid choice: 'purge'"),
    ],
)
def test_a_bad_option_is_named(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments.split())
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("arguments", ["--help", "cache", "doctor"])
def test_a_closed_pipe_ends_it_quietly(arguments, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*TREADLE, arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_sizes():
    sizes = [0, 1023, 1024, 5 << 29, 3 << 50]
    expected = ["0 B", "1023 B", "1.0 KiB", "2.5 GiB", "3072.0 TiB"]
    assert list(map(terminal.format_bytes, sizes)) == expected


# devices


def test_json_has_every_device_in_order(treadle):
    result = treadle("devices", "--json")
    assert (result.status, result.err) == (0, "")
    rows, devices = json.loads(result.out), td.get_devices()
    for row, device in zip(rows, devices, strict=True):
        assert list(row) == [*probes.Facts.__annotations__, *readings.Readings._fields]
        assert td.Device(row["filter_string"]) is device
        assert (row["name"], row["uuid"]) == (device.name, device.uuid)
        assert row["max_compute_units"] == device.max_compute_units
    cpu = rows[devices.index(td.Device("native"))]
    assert 0 <= cpu["use_percent"] <= 100 and 0 < cpu["memory_used"] < psutil.virtual_memory().total
    assert cpu["performance_state"] is None


GPU = {
    "filter_string": "opencl:gpu:0",
    "backend": "opencl",
    "device_type": "gpu",
    "name": "[bold]Loom[/] :smile: [/x] {0} \x1b[2J\n" + "long " * 20 + "®",
    "uuid": "00000000-0000-0000-0000-000000000000",
    "driver_version": "1.2",
    "max_compute_units": 24,
    "global_mem_size": 3 << 29,
    "has_aspect_fp64": False,
    "default_selector_score": 500,
}
SHOWN_NAME = r"[bold]Loom[/] :smile: [/x] {0} \x1b[2J\n" + "long " * 20 + "®"


@pytest.fixture
def odd_gpu(monkeypatch):
    """A machine whose one device has an awkward name, and no readings."""

    def call(function, backend=None, *, timeout):
        if function is not probes.survey:
            return []
        is_found = backend == "opencl"
        reason = None if is_found else "[red]absent"
        return {"devices": [GPU] * is_found, "reason": reason, "is_broken": False}

    monkeypatch.setattr(isolation, "call", call)


def test_names_stay_text(treadle, odd_gpu):
    lines = treadle("devices").out.splitlines()
    assert cells(lines[0]) == ["device", "name", "units", "memory", "float64", "driver"]
    assert cells(lines[2]) == ["opencl:gpu:0", SHOWN_NAME, "24", "1.5 GiB", "no", "1.2"]
    assert "cuda: [red]absent" in lines
    assert f"opencl:gpu:0  {SHOWN_NAME}, driver 1.2" in treadle("doctor").out
    assert json.loads(treadle("devices", "--json").out)[0]["name"] == GPU["name"]


def test_an_output_that_takes_only_ascii(tmp_path):
    settings = {"PYTHONIOENCODING": "ascii", "TREADLE_CACHE_DIR": str(tmp_path / "métier")}
    assert rb"m\xe9tier" in subprocess.check_output([*TREADLE, "cache"], env=os.environ | settings)


@pytest.fixture
def two_samples(monkeypatch):
    """Press Ctrl-C during the third sample."""
    read, calls = readings.read, []

    def read_twice(devices):
        calls.append(devices)
        if len(calls) % 3 == 0:
            raise KeyboardInterrupt
        return read(devices)

    monkeypatch.setattr(readings, "read", read_twice)


def test_what_a_device_cannot_tell_is_a_dash_or_null(treadle, odd_gpu, two_samples):
    result = treadle("devices", "--watch", "0.01")
    rows = [cells(line) for line in result.out.splitlines() if "opencl" in line]
    assert (result.status, rows) == (0, [["opencl:gpu:0", *"--------"]] * 2)
    lines = treadle("devices", "--watch", "0.01", "--json").out.splitlines()
    assert list(map(json.loads, lines)) == [[GPU | dict.fromkeys(readings.Readings._fields)]] * 2


def test_each_gpu_shows_its_own_readings(treadle, only, two_samples, monkeypatch):
    if len(td.get_devices("cuda")) < 2:
        pytest.skip("this needs two GPUs")
    pynvml = pytest.importorskip("pynvml")

    def refuse(*arguments):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    index = pynvml.nvmlDeviceGetIndex
    for name, answer in {
        "UtilizationRates": lambda handle: SimpleNamespace(gpu=0, memory=7),
        "MemoryInfo": lambda handle, version: SimpleNamespace(free=1, total=2, used=3, reserved=4),
        "Clock": lambda handle, kind, which: 1000 * kind + index(handle),
        "TemperatureV": lambda handle, sensor: 50 + index(handle),
        "NumFans": refuse,
        "PerformanceState": lambda handle: 0,
        "CurrentClocksEventReasons": lambda handle: 4 * index(handle),
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    only("cuda")
    lines = treadle("devices", "--watch", "0.01").out.splitlines()
    assert list(map(cells, lines[2:4])) == [
        ["cuda:gpu:0", "0%", "3 B", "1001", "2001", "51 C", "-", "P0", "sw_power_cap"],
        ["cuda:gpu:1", "0%", "3 B", "1000", "2000", "50 C", "-", "P0", "none"],
    ]


def test_the_cpus_temperature_is_that_of_its_warmest_core(monkeypatch):
    sensors = {"nvme": [90], "coretemp": [41, 47]}
    sensors = {name: [SimpleNamespace(current=t) for t in each] for name, each in sensors.items()}
    monkeypatch.setattr(psutil, "sensors_temperatures", lambda: sensors, raising=False)
    monkeypatch.delattr(psutil, "cpu_freq", raising=False)
    (cpu,) = readings.read([GPU | {"device_type": "cpu"}])
    assert (cpu.temperature_c, cpu.clock_mhz) == (47, None)


def interruptible():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A job in the background inherits SIG_IGN.


@posix_only
def test_ctrl_c_ends_a_watch_and_restores_the_terminal(plant):
    plant("pyopencl", "raise ImportError")
    ours, its = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(
        [*TREADLE, "devices", "--watch", "0.01"],
        env=environment,
        stdout=its,
        stderr=subprocess.PIPE,
        preexec_fn=interruptible,
    ) as process:
        os.close(its)
        shown = b""
        try:
            while shown.count(b"native:cpu:0") < 2:
                shown += os.read(ours, 4096)
        finally:
            process.send_signal(signal.SIGINT)
        while b"\x1b[?25h" not in shown:  # The cursor is shown again.
            shown += os.read(ours, 4096)
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    os.close(ours)
    assert b"\x1b[1A" in shown  # It goes up a line, to draw over the last table.


# doctor


def verdicts(report):
    """The verdicts under each heading."""
    sections = (section.splitlines() for section in report.split("\n\n")[1:-1])
    return {
        heading: [line[:10].strip() for line in lines if line[:10].strip()]
        for heading, *lines in sections
    }


@pytest.fixture
def vendors(tmp_path, monkeypatch):
    """The folder in which OpenCL's drivers are registered, with none."""
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    return tmp_path


def test_doctor_tests_every_device(treadle):
    result = treadle("doctor", "--timeout", "100")
    assert (result.status, result.err) == (0, ""), result.out
    tested = re.findall(r"ok +(\S+) .*: the test kernel is right", result.out)
    assert sorted(tested) == sorted(device.filter_string for device in td.get_devices())
    assert f"programs start on {td.Device().filter_string}" in result.out
    if td.get_devices("cuda"):
        assert f"NVML monitors driver {system.get_kernel_mode_driver_version()[0]}." in result.out


def test_an_absent_back_end_fails_only_if_it_is_required(treadle, plant, only, vendors):
    plant("pyopencl", "raise ModuleNotFoundError(name='pyopencl')")
    only("opencl")
    for options, status, verdict in [([], 0, "absent"), (["--require", "opencl"], 1, "FAILED")]:
        result = treadle("doctor", *options)
        assert (result.status, verdicts(result.out)["opencl"]) == (status, [verdict])
        assert 'pip install ".[opencl]"' in result.out


def test_a_broken_back_end_fails_and_a_driver_that_does_not_load_is_named(
    treadle, plant, only, vendors
):
    plant("pyopencl", "raise RuntimeError('another ABI')")
    (vendors / "lost.icd").write_text("libno_such_driver.so\n")
    only("opencl")
    result = treadle("doctor")
    assert (result.status, verdicts(result.out)["opencl"]) == (1, ["FAILED", "note"])
    assert re.search(r"another ABI.*\n.*lost\.icd does not load .*libno_such_driver", result.out)


CRASH = """
import os, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def crash(*arguments):
    print("last [words]", flush=True)
    os.abort()
"""


@posix_only
def test_a_driver_that_crashes_hides_no_other(treadle, plant, only):
    plant("pyopencl", CRASH + "crash()")
    only("opencl", "native")
    result = treadle("doctor")
    assert result.status == 1
    assert verdicts(result.out) == {"opencl": ["FAILED"], "native": ["ok"], "settings": ["ok"] * 2}
    assert re.search(r"crashed with signal 6 .*\n +last \[words\]\n +update, reinstall", result.out)

    result = treadle("devices", "--json")
    assert [row["backend"] for row in json.loads(result.out)] == ["native"]
    assert result.status == 1 and re.match("treadle: opencl: .*crashed.*doctor", result.err)


def test_a_driver_that_hangs_is_stopped(treadle, plant, only, monkeypatch):
    def impatient(function, *arguments, timeout, call=isolation.call):
        return call(function, *arguments, timeout=timeout if "opencl" in arguments else 100)

    plant("pyopencl", "import time; time.sleep(600)")
    only("opencl", "native")
    monkeypatch.setattr(isolation, "call", impatient)
    before = set(psutil.Process().children())
    result = treadle("doctor", "--timeout", "1")
    assert (result.status, verdicts(result.out)["native"]) == (1, ["ok"])
    assert "looking for devices: the process gave no answer in 1 s" in result.out
    assert set(psutil.Process().children()) <= before


@posix_only
def test_ctrl_c_ends_the_wait_for_a_driver(plant, tmp_path):
    note = tmp_path / "pid"
    plant("pyopencl", f"import os, time; os.symlink(str(os.getpid()), '{note}'); time.sleep(600)")
    with subprocess.Popen(
        [*TREADLE, "devices"], stderr=subprocess.PIPE, preexec_fn=interruptible
    ) as process:
        while not note.is_symlink() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", cli.INTERRUPTED)
    assert not psutil.pid_exists(int(os.readlink(note)))


@pytest.mark.parametrize(
    ("fault", "explanation"),
    [
        ("probes.reverse_and_sum = idle", "its results are wrong"),
        ("td.jit = lambda function: 1 / 0", "ZeroDivisionError: division by zero"),
        ("td.jit = lambda function: os._exit(0)", "ended early, with status 0"),
    ],
)
def test_a_device_that_fails_the_test_kernel(treadle, plant, only, fault, explanation):
    source = f"""
        import os, treadle as td
        from treadle.tools import probes
        def idle(values, reversed_values, total):
            total[0] = 0
        {fault}
    """
    plant("sitecustomize", source)
    only("native")
    result = treadle("doctor")
    assert (result.status, verdicts(result.out)["native"]) == (1, ["FAILED"])
    assert re.search(f"native:cpu:0 .*{explanation}", result.out)


def test_doctor_checks_the_settings(treadle, only, monkeypatch, tmp_path):
    only()
    (tmp_path / "file").touch()
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setenv("TREADLE_DEVICE", "abacus")
    result = treadle("doctor")
    assert (result.status, verdicts(result.out)) == (1, {"settings": ["FAILED", "note"]})
    assert "TREADLE_DEVICE='abacus'" in result.out and "cannot keep compiled code" in result.out


# cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_cache_that_does_not_exist_is_empty(treadle, folder):
    assert treadle("cache").out == f"folder:  {folder}\nentries: 0\nsize:    0 B of 256.0 MiB\n"
    assert "removed: 0\n" in treadle("cache", "clear").out
    assert not folder.exists()


def test_clear_removes_only_treadles_entries(treadle, folder):
    keys = ["a1" * 32, "a2" * 32, "0f" * 32]
    for key in keys:
        disk_cache.store(key, bytes(992))
    (folder / "a" / f"{keys[0]}.treadle.9f").write_bytes(bytes(1024))  # A killed process's draft.
    for name in ["notes", "b", "a1.treadle", "a/my.treadle", "a/a3.treadle/a3", "ab/ab.treadle"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    assert "entries: 4\nsize:    4.0 KiB" in treadle("cache").out
    assert "removed: 4\nfreed:   4.0 KiB" in treadle("cache", "clear").out
    assert [path.read_text() for path in folder.rglob("*") if path.is_file()] == ["mine"] * 6
    disk_cache.store(keys[0], b"again")
    assert [disk_cache.load(key) for key in keys] == [b"again", None, None]


def test_a_cache_that_cannot_be_read_or_cleared_is_an_error(treadle, folder, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    folder.touch()
    result = treadle("cache")
    assert result.status == 1 and "cache" in result.err and not result.out
    folder.unlink()
    disk_cache.store("a1", b"code")
    monkeypatch.setattr(os, "remove", refuse)
    result = treadle("cache", "clear")
    assert result.status == 1 and re.search(r"Permission denied: .*a1\.treadle", result.err)
