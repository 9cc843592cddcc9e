"""The `treadle` command. To add a subcommand, write its module and list it in `COMMANDS`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import treadle
from treadle.compiler.interruptions import load

COMMANDS = {
    "demo": "run a few kernels beside NumPy, and draw a picture",
    "devices": "list the devices, or watch their use, clocks and temperatures",
    "doctor": "test each back end and device, and say what to install",
    "profile": "run a script, and show the time of its kernels, copies and compiles",
    "sanitize": "run a script on the CPU, and check its kernels for races and other faults",
    "cache": "show or clear the compiled code that is kept on disk",
}
"""Each is a module of this package, with `add_arguments(parser)` and `run(arguments) -> status`."""

INTERRUPTED = 130  # As a shell reports SIGINT.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that its encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(argv)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # The reader has gone, as `head` does. Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (treadle.TreadleError, OSError, ValueError) as error:  # ValueError: a bad setting
        print(f"treadle: error: {error}", file=sys.stderr)
        return 1


def _run(argv: Sequence[str] | None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        return int(arguments.run(arguments))
    finally:
        print(end="", flush=True)  # A closed pipe shows here, and not at exit.


class _Subcommand(argparse.ArgumentParser):
    """Imports its module only once it has been chosen, so that no command pays for another."""

    def __init__(self, module: str, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # A later option could make one ambiguous.
        self._module = module

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        command = load(self._module)
        command.add_arguments(self)
        self.set_defaults(run=command.run)
        return super().parse_known_args(*args, **kwargs)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="treadle",
        description="CUDA-style kernels in Python, for CPUs and GPUs.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"treadle {treadle.__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=_Subcommand
    )
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary, module=f"treadle.tools.{name}")
    return parser
