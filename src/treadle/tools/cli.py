"""The `treadle` command."""

import argparse
import sys
from collections.abc import Sequence

import treadle


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    arguments = _parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except (treadle.TreadleError, OSError, ValueError) as error:  # ValueError: a bad setting
        print(f"treadle: error: {error}", file=sys.stderr)
        return 1
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="treadle", description="CUDA-style kernels in Python, for CPUs and NVIDIA GPUs."
    )
    parser.add_argument("--version", action="version", version=f"treadle {treadle.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    summary = "run a few kernels beside NumPy, and draw a picture"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument(
        "-o",
        "--output",
        default="treadle-demo.png",
        metavar="FILE",
        help="where to write the picture (default: %(default)s)",
    )
    demo.set_defaults(run=_demo)
    return parser


def _demo(arguments: argparse.Namespace) -> int:
    from treadle.tools import demo

    return 0 if demo.run(arguments.output) else 1
