"""A short run of the stress program, and its test for growth."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stress.growth import Holdings, grown


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
def test_everything_at_once(device):
    done = subprocess.run(
        [sys.executable, "-m", "tests.stress", "--seconds", "6"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TREADLE_DEVICE": device.filter_string},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_a_leak_is_growth_and_a_warm_up_or_a_peak_is_not():
    def history(megabytes):
        return [Holdings(each, 1000, 8, 3) for each in megabytes]

    assert grown(history(range(100, 180, 10))) == ["megabytes grew from 130 to 160"]
    assert not grown(history([50, 100, 140, 150, 150, 150, 190, 150]))
