"""What the subcommands share in talking to a user."""

import argparse
import sys

from rich.console import Console

_UNWRAPPED = 10_000
_DAY = 86_400


def make_console() -> Console:
    """A console for which text is only text. In a pipe or a file it wraps no lines."""
    width = None if sys.stdout and sys.stdout.isatty() else _UNWRAPPED
    return Console(markup=False, emoji=False, highlight=False, width=width)


def printable(text: str) -> str:
    """`text` on one line, with the characters that would steer a terminal spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def format_bytes(size: float) -> str:
    """A size such as "512 B" or "79.6 GiB"."""
    if size < 1024:
        return f"{size} B"
    for unit in ("KiB", "MiB", "GiB", "TiB"):  # noqa: B007
        size /= 1024
        if size < 1024:
            break
    return f"{size:.1f} {unit}"


def seconds(text: str) -> float:
    """The type of an option that is a length of time."""
    if not 0 < (value := float(text)) <= _DAY:
        raise argparse.ArgumentTypeError(f"must be above 0 and at most {_DAY} seconds, not {text}")
    return value


def add_timeout(parser: argparse.ArgumentParser) -> None:
    """The option of the commands that wait for drivers."""
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=30.0,
        metavar="SECONDS",
        help="how long a driver may take before it counts as hung (default: %(default)g)",
    )
