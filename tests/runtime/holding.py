import threading
import time
from contextlib import contextmanager

import pytest

from treadle.core import Device, host_launch


def require_asynchrony():
    if not Device().properties.concurrent_kernels:
        pytest.skip("the driver runs work as soon as it is queued")


@contextmanager
def hold(*streams):
    """Keep streams from starting the work that they are given inside a `with`."""
    require_asynchrony()
    gate = threading.Event()
    try:
        for stream in streams:
            host_launch(stream, lambda: gate.wait(20))
        stream = streams = None  # So that a test can drop them.
        yield
    finally:
        gate.set()


def hold_briefly(stream):
    """Delay a stream, so that whatever fails to wait for it goes first."""
    host_launch(stream, lambda: time.sleep(0.05))
