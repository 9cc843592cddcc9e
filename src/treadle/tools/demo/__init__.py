"""`treadle demo`: run a few kernels, check and time them beside NumPy, and draw a picture."""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.table import Column, Table

import treadle as td
from treadle.tools.demo import picture
from treadle.tools.demo.exhibits import Exhibit, make_exhibits
from treadle.tools.terminal import make_console, printable

T = TypeVar("T")

TIMING_SECONDS = 0.25


class Outcome(NamedTuple):
    results: list[NDArray[Any]]
    is_right: bool
    seconds: float
    numpy_seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        default="treadle-demo.png",
        metavar="FILE",
        help="where to write the picture, as a PNG (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    """Print the table and write the picture. The status is 0 if every result was right."""
    console = make_console()
    device = td.Device()
    console.print(f"treadle {td.__version__} on {printable(device.name)} ({device.filter_string})")

    figures = [Column(name, justify="right") for name in ("treadle", "NumPy", "speed-up")]
    table = Table("kernel", "uses", *figures, "result", box=box.SIMPLE_HEAD)
    outcomes = {}
    for name, exhibit in make_exhibits().items():
        with console.status(name):
            outcomes[name] = outcome = measure(exhibit)
        table.add_row(
            name,
            exhibit.uses,
            f"{outcome.seconds * 1e3:.1f} ms",
            f"{outcome.numpy_seconds * 1e3:.1f} ms",
            f"{outcome.numpy_seconds / outcome.seconds:.1f}x",
            "matches" if outcome.is_right else "WRONG",
            style=None if outcome.is_right else "bold red",
        )
    console.print(table)

    picture.write_png(arguments.output, picture.paint(outcomes["Julia set"].results[0]))
    console.print(f"The Julia set is in {printable(arguments.output)}", soft_wrap=True)
    return 0 if all(outcome.is_right for outcome in outcomes.values()) else 1


def measure(exhibit: Exhibit) -> Outcome:
    """Check the first launch, which compiles, then take the best time of each side."""
    expected, numpy_seconds = best_time(lambda: exhibit.reference(*exhibit.inputs))
    inputs = [td.to_device(array) for array in exhibit.inputs]
    expected = expected if isinstance(expected, list) else [expected]
    outputs = [td.to_device(np.zeros_like(array)) for array in expected]

    def launch() -> None:
        exhibit.run(*inputs, *outputs)
        td.synchronize()

    launch()
    results = [output.copy_to_host() for output in outputs]
    is_right = all(
        np.allclose(found, wanted, rtol=1e-4 if wanted.dtype.kind == "f" else 0, atol=0)
        for found, wanted in zip(results, expected, strict=True)
    )
    _, seconds = best_time(launch)
    return Outcome(results, is_right, seconds, numpy_seconds)


def best_time(call: Callable[[], T]) -> tuple[T, float]:
    """What `call` returns, and its shortest time in as many calls as there is time for."""
    times: list[float] = []
    while sum(times) < TIMING_SECONDS:
        start = time.perf_counter()
        value = call()
        times.append(time.perf_counter() - start)
    return value, min(times)
