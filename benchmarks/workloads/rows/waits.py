"""Waiting for a stream, or a whole device, that has nothing left to do."""

import functools
import time

import numpy as np

import treadle as td
from benchmarks.workloads.rows.row import Row

MODES = {"blocking": "blocking", "auto": "auto", "nonblocking": "polling"}


@functools.cache
def stream():
    return td.Device().create_stream()


def waiting(target, mode):
    wait = lambda _: target().sync(mode)

    def check(_):
        done = []
        stream().add_callback(lambda *_: (time.sleep(0.01), done.append(True)))
        wait(td)
        np.testing.assert_equal(done, [True], "the wait ended before the stream's work")

    remark = "The nonblocking waits are treadle's mode `polling`." * (mode == "polling")
    return Row([], wait, check=check, waits=False, calls=100, remark=remark)


ROWS = {
    f"cuda/synchronization/{scope}/{name}": waiting(target, mode)
    for scope, target in {"stream": stream, "context": functools.cache(td.Device)}.items()
    for name, mode in MODES.items()
}
