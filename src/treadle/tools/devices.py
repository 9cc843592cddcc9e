"""`treadle devices`: what there is to run on, and what it is doing."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from rich import box
from rich.live import Live
from rich.table import Table

from treadle.tools import isolation, probes, readings
from treadle.tools.terminal import add_timeout, format_bytes, make_console, printable, seconds

Row = Mapping[str, Any]


class Column(NamedTuple):
    title: str
    key: str
    show: Callable[[Any], str] = str
    justify: Literal["left", "right"] = "right"


DEVICE = Column("device", "filter_string", justify="left")
FACTS = (
    DEVICE,
    Column("name", "name", justify="left"),
    Column("units", "max_compute_units"),
    Column("memory", "global_mem_size", format_bytes),
    Column("float64", "has_aspect_fp64", lambda has: "yes" if has else "no", "left"),
    Column("driver", "driver_version", justify="left"),
)
READINGS = (
    DEVICE,
    Column("use", "use_percent", "{:.0f}%".format),
    Column("memory used", "memory_used", format_bytes),
    Column("MHz", "clock_mhz"),
    Column("memory MHz", "memory_clock_mhz"),
    Column("temp", "temperature_c", "{:.0f} C".format),
    Column("fan", "fan_percent", "{}%".format),
    Column("state", "performance_state", "P{}".format),
    Column("slowed by", "clock_event_reasons", lambda each: " ".join(each) or "none", "left"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the facts and readings as JSON")
    parser.add_argument(
        "--watch",
        nargs="?",
        type=seconds,
        const=1.0,
        metavar="SECONDS",
        help="show use, clocks and temperatures every so often, until Ctrl-C (default: 1)",
    )
    add_timeout(parser)


def run(arguments: argparse.Namespace) -> int:
    surveys = _survey(arguments.timeout)
    devices = [device for survey in surveys.values() for device in survey["devices"]]
    devices.sort(key=lambda device: -device["default_selector_score"])
    if arguments.watch:
        with suppress(KeyboardInterrupt):
            _watch(_samples(devices, arguments.watch), arguments.json)
    elif arguments.json:
        print(json.dumps(_sample(devices), indent=2))
    else:
        console = make_console()
        console.print(_table(devices, FACTS))
        for backend, survey in surveys.items():
            if reason := survey["reason"]:
                console.print(f"\n{backend}: {printable(reason)}", style="dim", soft_wrap=True)
    return 0 if len(surveys) == len(probes.BACKENDS) else 1


def _survey(timeout: float) -> dict[str, probes.Survey]:
    """What each back end has found, but for those that failed to answer."""
    surveys = {}
    for backend in probes.BACKENDS:
        try:
            surveys[backend] = isolation.call(probes.survey, backend, timeout=timeout)
        except isolation.Failure as failure:
            summary = printable(str(failure).partition("\n")[0])
            print(f"treadle: {backend}: {summary}: run `treadle doctor`", file=sys.stderr)
    return surveys


def _sample(devices: Sequence[probes.Facts]) -> list[Row]:
    pairs = zip(devices, readings.read(devices), strict=True)
    return [{**facts, **state._asdict()} for facts, state in pairs]


def _samples(devices: Sequence[probes.Facts], interval: float) -> Iterator[list[Row]]:
    while True:
        due = time.monotonic() + interval
        yield _sample(devices)
        time.sleep(max(0, due - time.monotonic()))


def _watch(samples: Iterator[list[Row]], as_json: bool) -> None:
    console = make_console()
    tables = (_table(rows, READINGS) for rows in samples)
    if as_json:
        for rows in samples:
            print(json.dumps(rows), flush=True)
    elif console.is_interactive:
        with Live(console=console, auto_refresh=False) as live:
            for table in tables:
                live.update(table, refresh=True)
    else:
        for table in tables:
            console.print(table, "")


def _table(rows: Sequence[Row], columns: Sequence[Column]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for column in columns:
        is_whole = column is DEVICE  # A filter string is there to be copied.
        table.add_column(column.title, justify=column.justify, overflow="fold", no_wrap=is_whole)
    for row in rows:
        table.add_row(*(_cell(column, row[column.key]) for column in columns))
    return table


def _cell(column: Column, value: object) -> str:
    return "-" if value is None else printable(column.show(value))
