"""`treadle profile`: run a script, then print where the time of its kernels and copies went."""

import argparse
import os
import sys
from contextlib import suppress

from treadle.backends.interface import EXIT_SECONDS
from treadle.tools import scripts
from treadle.tools.profiler import Profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trace",
        type=os.path.abspath,  # The script may move to another folder.
        metavar="FILE",
        help="also write a timeline, as JSON that Perfetto opens",
    )
    scripts.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.trace:
        open(arguments.trace, "a").close()  # A bad path is best heard of before a long run.
    errors = sys.stderr  # The script may replace it.
    with Profile() as profile:
        status = scripts.run_script(arguments)
    with suppress(KeyboardInterrupt):
        profile._wait(EXIT_SECONDS) if status else profile._wait()
    note = "" if profile._wait(0) else "\n\nSome work had not ended, and is left out."
    with suppress(AttributeError, OSError, ValueError):  # The script's own output comes first.
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        print(f"\n{profile._table()}{note}", file=errors)
    if arguments.trace:
        try:
            profile._write_trace(arguments.trace)
        except OSError as error:
            print(f"treadle: error: {error}", file=errors)
            return status or 1
    return status
