"""`treadle cache`: where compiled code is kept and how much there is, or remove it."""

import argparse

from treadle.compiler import disk_cache
from treadle.tools.terminal import format_bytes, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=["show", "clear"],
        default="show",
        help="clear removes treadle's entries, and no other file (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    is_clearing = arguments.action == "clear"
    entries = disk_cache.clear() if is_clearing else disk_cache.entries()
    size = format_bytes(sum(entry.size for entry in entries))
    print(f"folder:  {printable(disk_cache.folder())}")
    if is_clearing:
        print(f"removed: {len(entries)}\nfreed:   {size}")
    else:
        print(f"entries: {len(entries)}\nsize:    {size} of {format_bytes(disk_cache.MAX_BYTES)}")
    return 0
