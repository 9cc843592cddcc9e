"""The command, the environment variable, and the plug-in for pytest."""

import os
import subprocess
import sys

import pytest

RACY = """
import sys
import numpy as np
import treadle as td

@td.jit
def shift(x, y):
    y[td.grid(1)] = x[td.grid(1) + 1]

def launch(is_in_place):
    x = td.arange(65)
    shift[2, 32](x, x if is_in_place else td.empty_like(x))
"""


@pytest.fixture
def run(tmp_path):
    def run(ending, *arguments, **settings):
        (tmp_path / "test_script.py").write_text(RACY + ending)
        environment = {k: v for k, v in os.environ.items() if k != "TREADLE_SANITIZE"} | settings
        command = sys.executable, *arguments
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize(
    ("ending", "status", "faults", "shown"),
    [
        ("launch(False)", 0, 0, ""),
        ("launch(True)", 1, 1, "SanitizerError: race on y[1]"),
        ("launch(True); td.synchronize()", 1, 1, "Traceback"),
        ("launch(True); sys.exit(7)", 7, 1, "SanitizerError: race on y[1]"),
        ("try: launch(True); td.synchronize()\nexcept Exception: pass", 1, 1, "1 x race in shift"),
    ],
)
def test_the_command_keeps_the_scripts_arguments_and_status(run, ending, status, faults, shown):
    command = "-m", "treadle", "sanitize", "test_script.py", "--help", "a b"
    done = run(f"print(sys.argv)\n{ending}", *command)
    assert (done.returncode, done.stdout) == (status, "['test_script.py', '--help', 'a b']\n")
    assert f"launches checked: 2, faults: {faults}" in done.stderr
    assert shown in done.stderr and done.stderr.count("hint:") <= 1


@pytest.mark.parametrize(
    ("setting", "shown"), [("1", "SanitizerError"), ("0", ""), ("yes", "must be 0 or 1, not 'yes'")]
)
def test_the_environment_variable(run, setting, shown):
    settings = {"TREADLE_SANITIZE": setting, "TREADLE_DEVICE": "cpu"}
    done = run("launch(True); td.synchronize()", "test_script.py", **settings)
    assert shown in done.stderr and bool(done.returncode) == bool(shown)


TESTS = """
def test_racy(device):
    launch(device.backend == "native")

def test_sound(device):
    assert td.Device() == device
    launch(False)
"""
PYTEST = "-m", "pytest", "-v", "-pno:treadle", "-ptreadle.tools.pytest_plugin"


def test_the_plug_in_runs_a_test_on_every_device_or_under_the_sanitizer(run):
    import treadle as td

    plain = run(TESTS, *PYTEST).stdout
    assert all(f"test_sound[{d.filter_string}] PASSED" in plain for d in td.get_devices())
    assert "failed" not in plain
    sanitized = run(TESTS, *PYTEST, "--treadle-sanitize").stdout
    assert "test_racy[native:cpu:0] FAILED" in sanitized and "1 failed, 1 passed" in sanitized


def test_the_plug_in_leaves_anothers_device_fixture_alone(run):
    tests = """
import pytest

@pytest.fixture
def device():
    return "mine"

def test_mine(device):
    assert device == "mine" and "pyopencl" not in sys.modules
"""
    assert "test_mine PASSED" in run(tests, *PYTEST).stdout
