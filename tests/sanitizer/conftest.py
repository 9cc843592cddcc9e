import pytest

import treadle as td
from tests.kernel.conftest import python, write  # noqa: F401


@pytest.fixture
def sanitized():
    with td.Device("cpu"), td.sanitize():
        yield
