"""Runs kept as JSON, and the table that compares one with another."""

import argparse
import json
import math
import os
from pathlib import Path

from benchmarks.report import microseconds
from benchmarks.workloads.rows import NAMES

FORMAT = 1
HEADINGS = ["row", "current", "previous", "ratio"]


def add_options(parser):
    """A file that will not do is refused with the other arguments, before anything is timed."""
    parser.add_argument(
        "--save", type=writable, metavar="FILE", help="write the times of the rows as JSON"
    )
    parser.add_argument(
        "--compare", type=load, metavar="FILE", help="print the rows beside those of a saved run"
    )


def writable(name):
    path = Path(name)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{name} is a folder")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{name} cannot be written")
    return path


def save(path, device, results):
    """`results` has each contestant's seconds, by row."""
    run = {"format": FORMAT, "device": device, "seconds": results}
    path.write_text(json.dumps(run, indent=1) + "\n", "utf-8")


def load(name):
    try:
        run = json.loads(Path(name).read_bytes())
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {name}: {error.strerror}") from None
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{name} is not JSON: {error}") from None
    match run:
        case {"format": version, "device": str(), "seconds": dict(rows)} if version == FORMAT:
            for row, seconds in rows.items():
                if not (isinstance(seconds, dict) and all(map(is_time, seconds.values()))):
                    raise argparse.ArgumentTypeError(f"{name} has no valid times for {row}")
            return run
    raise argparse.ArgumentTypeError(f"{name} is not a run that --save wrote, in format {FORMAT}")


def is_time(value):
    return type(value) in (int, float) and 0 < value < math.inf


def comparison(results, previous):
    """A caption and the rows of a table. Rows that were not asked for this time are counted."""
    earlier = previous["seconds"]
    left_out = [name for name in earlier if name in NAMES and name not in results]

    def cells(name):
        now, then = (run.get(name, {}).get("treadle") for run in (results, earlier))
        figures = [microseconds(seconds) if seconds else "" for seconds in (now, then)]
        if now and then:
            return *figures, f"{now / then:.2f}"
        return *figures, "current only" if now else "previous only" if then else "neither"

    caption = f"treadle's µs; under 1 is faster than before, on {previous['device']}."
    if left_out:
        caption += f" Rows of the previous run that were not chosen now: {len(left_out)}."
    return caption, [(name, *cells(name)) for name in results | earlier if name not in left_out]
