"""Fair timing of contestants that share a few cores."""

import math
import multiprocessing
import os
import time
from unittest import mock

ROUNDS = 7
BURST_SECONDS = 0.05
# Idle workers of every runtime spin before they sleep, on the cores that the next one needs.
PAUSE_SECONDS = 0.04


def once(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def burst(run):
    """The shortest time of `run()` in a short series of calls, in seconds."""
    times = []
    deadline = time.perf_counter() + BURST_SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        times.append(once(run))
    return min(times)


def race(contestants, measure=burst, rounds=ROUNDS):
    """Each contestant's best `measure(contestant)`. They take turns, so noise meets them alike."""
    best = dict.fromkeys(contestants, math.inf)
    for _ in range(rounds):
        for name, contestant in contestants.items():
            time.sleep(PAUSE_SECONDS)
            best[name] = min(best[name], measure(contestant))
    return best


def fresh_process(**environment):
    """A pool of one new interpreter, for what treadle sets up once in a process."""
    with mock.patch.dict(os.environ, environment):
        return multiprocessing.get_context("spawn").Pool(1)
