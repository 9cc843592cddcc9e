"""Run random programs, and print each one that fails, shrunk, as a script."""

import argparse
import os
import sys
import tempfile
import textwrap
from contextlib import closing

from .generator import generate
from .shrinker import shrink
from .worker import X86_LEVELS, Worker


def run(seeds, worker, shrink_seconds):
    """The seeds that fail."""
    failed = []
    for seed in seeds:
        source, expected = generate(seed)
        if failure := worker.check(source, expected):
            failed.append(seed)
            print(f"# seed {seed}: {failure.kind}", flush=True)
            source, failure = shrink(source, failure, worker.check, shrink_seconds)
            print(textwrap.indent(failure.details, "# "), source, sep="\n", flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="the number of programs")
    parser.add_argument("--timeout", type=float, default=30, help="seconds that make a hang")
    parser.add_argument("--shrink", type=float, default=60, help="seconds to shrink each failure")
    parser.add_argument("--cpu", choices=X86_LEVELS, help="use no later instructions than these")
    parser.add_argument("--show", action="store_true", help="print the first program, and stop")
    options = parser.parse_args()
    if options.show:
        print(generate(options.start)[0])
        return 0
    seeds = range(options.start, options.start + options.count)
    worker = Worker(options.timeout, options.cpu)
    with tempfile.TemporaryDirectory() as cache, closing(worker):
        os.environ["TREADLE_CACHE_DIR"] = cache  # Keep these kernels out of the user's cache.
        failed = run(seeds, worker, options.shrink)
    print(f"# {len(failed)} of {len(seeds)} programs failed", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
