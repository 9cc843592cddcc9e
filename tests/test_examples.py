"""Each example checks its own result, and prints only after that."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted(Path(__file__).parents[1].glob("examples/*.py"))
EXAMPLES = [path for path in EXAMPLES if path.stem != "edges"]  # It takes files, in its own tests.


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs(device, example):
    if example.stem == "dask_chunks":
        pytest.importorskip("distributed")
    environment = {**os.environ, "TREADLE_DEVICE": device.filter_string}
    run = subprocess.run([sys.executable, example], env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout
