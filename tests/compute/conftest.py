import pytest

import treadle as td
from tests.kernel.conftest import load, python, write  # noqa: F401


@pytest.fixture
def built():
    """How many programs have come from the compiler or the disk cache since it was last asked."""
    last = 0

    def since():
        nonlocal last
        before, last = last, td.cache_info().compilations + td.cache_info().disk_hits
        return last - before

    since()
    return since
