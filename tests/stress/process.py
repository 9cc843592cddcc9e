"""One process of a run. Its threads work in rounds, between which it is idle and measured."""

import faulthandler
import gc
import os
import sys
import threading
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np

import treadle as td
from treadle.backends.native import queue
from treadle.compiler import cache, disk_cache

from . import activities, children, growth, interrupts

ROUNDS = 20
WARM_UP = 1500
"""The activities after which the caches are full. A run whose first half has fewer cannot tell."""


def fail(error):
    """End at once, since other threads may be stuck."""
    traceback.print_exception(error)
    os._exit(1)


def shrink_caches():
    """Then they are soon full, so code is unloaded and entries are evicted all the time."""
    disk_cache.MAX_BYTES = 1 << 20
    for each in cache._caches():
        if isinstance(each, cache.Cache):
            each.capacity = min(each.capacity, 64)


class Process:
    @classmethod
    def main(cls, number, options):
        faulthandler.enable()
        threading.excepthook = lambda raised: fail(raised.exc_value)
        sys.unraisablehook = lambda raised: fail(raised.exc_value)
        sys.setswitchinterval(0.0005)
        warnings.filterwarnings("error", module="treadle")
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        # Ctrl-C can land between `open` and its `with`. Open files are counted anyway.
        warnings.filterwarnings("ignore", "unclosed file", ResourceWarning)
        children.fail_after(options.timeout)
        try:
            cls(number, options).run()
        except Exception as error:
            fail(error)

    def __init__(self, number, options):
        self.number, self.options, self.device = number, options, td.Device()
        self.rng = np.random.default_rng([options.seed, number])
        self.chosen = activities.weighted(options.only or activities.ACTIVITIES)
        self.is_interrupted = number % 2 == 0
        self.shared_stream = self.device.create_stream()
        self.done = Counter()

    def run(self):
        if self.is_interrupted:
            interrupts.start(self.rng.spawn(1)[0], fail)
        start, seconds, samples, totals = time.monotonic(), self.options.seconds, [], []
        limit = sys.getrecursionlimit()
        while (elapsed := time.monotonic() - start) < seconds:
            length = min(max(seconds / ROUNDS, 2), seconds - elapsed)
            children.fail_after(length + self.options.timeout)
            shrink_caches()  # Some come with modules that load on first use.
            self.round(time.monotonic() + length)
            assert (sys.getrecursionlimit(), gc.isenabled()) == (limit, True)
            assert not [rule for rule in warnings.filters if rule[:3] == ("ignore", None, Warning)]
            samples.append(growth.measure())
            totals.append(self.done.total())
            self.say(f"{time.monotonic() - start:4.0f} s, {totals[-1]:6} done, {samples[-1]}")
        self.say(", ".join(f"{count} {name}" for name, count in sorted(self.done.items())))
        if len(samples) < 8 or totals[len(totals) // 2 - 1] < WARM_UP:
            self.say("too short a run to judge growth")
        else:
            assert not (grown := growth.grown(samples)), grown

    def say(self, text):
        print(f"process {self.number}: {text}", flush=True)

    def round(self, end):
        own, forker, *others = self.rng.spawn(2 + self.options.threads)
        jobs = [partial(self.work, rng, end) for rng in others]
        if not self.options.only:
            jobs.append(partial(self.fork, forker, end))
        threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        (self.work_under_ctrl_c if self.is_interrupted else self.work)(own, end)
        for thread in threads:
            thread.join()
        self.device.sync()
        time.sleep(2 * queue.IDLE_SECONDS)

    def work(self, rng, end):
        # Ctrl-C in the default stream would drop the work of the blocking ones that it waits for.
        own = self.device.create_stream() if self.is_interrupted else td.stream()
        while time.monotonic() < end:
            with td.use_stream(rng.choice([self.device.default_stream, own, self.shared_stream])):
                (activity := rng.choice(self.chosen))(rng)
            self.done[activity.__name__] += 1

    def work_under_ctrl_c(self, rng, end):
        # A failed allocation waits for every stream, and only the CPU can stop a kernel.
        chosen = [each for each in self.chosen if each is not activities.absurd_allocations]
        if self.device == td.Device("cpu"):
            chosen.append(activities.endless_kernel)
        own = self.device.create_stream()
        while chosen and time.monotonic() < end:
            with td.use_stream(stream := rng.choice([self.device.default_stream, own])):
                activity = rng.choice(chosen)
                is_whole = interrupts.interruptibly(activity, rng)
                while not (is_whole or interrupts.interruptibly(self.settle, stream)):
                    pass
            self.done[activity.__name__ if is_whole else "interrupted"] += 1

    @staticmethod
    def settle(stream):
        """Ctrl-C may have come between a launch and its wait."""
        with suppress(IndexError):
            stream.sync()

    def fork(self, rng, end):
        while time.monotonic() + (pause := rng.uniform(0, 1)) < end:
            time.sleep(pause)
            children.fork(rng, self.options.timeout / 2)
            self.done["forks"] += 1
