"""Each planted bug is found, and its corrected twin is left in peace."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

import treadle as td
from tests.sanitizer.planted import BUGS, PLAIN


@pytest.mark.parametrize("name", BUGS)
def test_bug_and_twin(sanitized, name):
    BUGS[name].run(is_fixed=True)
    with pytest.raises(td.SanitizerError) as caught:
        BUGS[name].run(is_fixed=False)
    assert re.search(BUGS[name].heading, str(caught.value).splitlines()[0])


ON_OCLGRIND = """
import os
from tests.sanitizer.planted import PLAIN
for name, bug in PLAIN.items():
    for is_fixed in False, True:
        os.write(2, f"@{name}, {is_fixed}\\n".encode())
        bug.run(is_fixed)
"""


def test_oclgrind_gives_the_same_verdicts(pytestconfig, monkeypatch):
    if not (shutil.which("oclgrind") and find_spec("pyopencl")):
        pytest.skip("needs Oclgrind and PyOpenCL")
    monkeypatch.setenv("TREADLE_DEVICE", "opencl")
    monkeypatch.setenv("TREADLE_SANITIZE", "0")
    options = "--data-races", "--max-errors", "100000", "--build-options", "-cl-opt-disable"
    command = "oclgrind", *options, sys.executable, "-c", ON_OCLGRIND
    log = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, check=True).stderr
    reports = (report.partition("\n") for report in re.split("(?m)^@", log.decode())[1:])
    verdicts = {run: "data race" in text for run, _, text in reports}
    assert verdicts == {f"{name}, {fixed}": not fixed for name in PLAIN for fixed in (False, True)}
