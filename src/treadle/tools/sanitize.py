"""`treadle sanitize`: runs a script on the CPU, under the sanitizer."""

from __future__ import annotations

import argparse
import sys

from treadle.backends import failures
from treadle.compiler.interruptions import uninterrupted
from treadle.core.device import Device
from treadle.errors import SanitizerError
from treadle.tools import scripts

add_arguments = scripts.add_arguments


def run(arguments: argparse.Namespace) -> int:
    """The script's status, or 1 if that is 0 and there was a fault."""
    with uninterrupted():
        from treadle.tools.sanitizer import switch  # `--help` needs no compiler.
    sanitizer = switch.start_for_all_processes()
    status = scripts.run_script(arguments)
    if status == 0:  # Otherwise it may have been interrupted, with work that never ends.
        try:
            Device("cpu").sync()
        except Exception as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr)
            status = 1
    for key, pending in failures.pending.copy().items():
        if isinstance(pending, SanitizerError):
            print(f"SanitizerError: {failures.pending.pop(key)}", file=sys.stderr)
    launches, faults = sanitizer.launches, sum(sanitizer.faults.values())
    lines = [f"treadle sanitize: launches checked: {launches}, faults: {faults}"]
    lines += (f"  {count} x {summary}" for summary, count in sanitizer.faults.items())
    print(*lines, sep="\n", file=sys.stderr)
    return status or int(faults > 0)
