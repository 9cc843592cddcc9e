"""Use one device from several processes and threads in every way at once, and check each result.

It fails on a wrong result, an exception, a crash, a hang, or growth after warm-up.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

from treadle.compiler import disk_cache

from .activities import ACTIVITIES
from .process import Process


def vandalize(chance):
    """Damage or remove an entry of the disk cache, or now and then all of them."""
    if chance.random() < 0.02:
        disk_cache.clear()
    elif entries := disk_cache.entries():
        with suppress(FileNotFoundError):
            data = (path := Path(chance.choice(entries).path)).read_bytes()
            cut = chance.randrange(len(data) + 1)
            path.write_bytes(data[:cut] + chance.choice([b"", b"?" + data[cut + 1 :]]))


def run(options):
    """The exit status of each process."""
    context, chance = multiprocessing.get_context("spawn"), random.Random(options.seed)
    processes = [
        context.Process(target=Process.main, args=(number, options), daemon=True)
        for number in range(options.processes)
    ]
    for process in processes:
        process.start()
    while running := [process.sentinel for process in processes if process.is_alive()]:
        wait(running, timeout=0.1)
        vandalize(chance)
    return [process.exitcode for process in processes]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress", description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="how long to go on")
    parser.add_argument("--seed", type=int, default=0, help="decides the work, not its timing")
    parser.add_argument(
        "--processes", type=int, default=2, help="they share a cache; every other gets Ctrl-C"
    )
    parser.add_argument("--threads", type=int, default=3, help="in each, besides the main one")
    parser.add_argument("--timeout", type=float, default=120, help="seconds that make a hang")
    parser.add_argument("--only", nargs="+", choices=ACTIVITIES, help="to find which one leaks")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TREADLE_CACHE_DIR"] = cache
        statuses = run(options)
    print(f"failed, with statuses {statuses}" if any(statuses) else "passed")
    return 1 if any(statuses) else 0


if __name__ == "__main__":
    sys.exit(main())
