import threading
import time
from contextlib import contextmanager

from treadle.core import host_launch


@contextmanager
def hold(*streams):
    """Keep streams from starting the work that they are given inside a `with`."""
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
