import math

import pytest

import treadle as td
from tests.kernel.conftest import load, python, write  # noqa: F401
from treadle.arrays import assignment


@pytest.fixture
def built(monkeypatch):
    """How many programs have come from the compiler or the disk cache since it was last asked."""
    # Otherwise a large upload of a test's own may compile a kernel.
    monkeypatch.setattr(assignment, "_WORTH_A_COMPILE", math.inf)
    last = 0

    def since():
        nonlocal last
        before, last = last, td.cache_info().compilations + td.cache_info().disk_hits
        return last - before

    since()
    return since
