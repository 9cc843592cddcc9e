"""The parts of the benchmark, and the options that they share."""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks import kernels
from benchmarks.algorithms.cases import CASES
from benchmarks.gpu import algorithms, compilation, generated, launch, throughput, workloads
from benchmarks.workloads import rows

PARTS = {
    "kernels": throughput,
    "code": generated,
    "launch": launch,
    "compile": compilation,
    "algorithms": algorithms,
    "workloads": workloads,
}


def add_options(parser):
    parser.set_defaults(kernels=kernels.NAMES, algorithms=list(CASES), rows=rows.NAMES)
    parser.add_argument(
        "--small", action="store_true", help="tiny sizes and one round, to see that it all runs"
    )
    parser.add_argument(
        "--no-check",
        action="store_true",
        help="do not check the results of `launch`, for a driver that skips the kernels",
    )
    parser.add_argument(
        "--dump",
        type=Path,
        metavar="FOLDER",
        help="where `code` writes each source and cubin, and the SASS if nvdisasm is on the path",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=os.cpu_count(),
        help="cases that get ready at once, each in a few GB of the GPU (default: cores)",
    )


def run(name, options):
    """Run a part, away from the user's cache, and print its `Section` as well."""
    start = time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, TREADLE_CACHE_DIR=cache),
    ):
        section = PARTS[name].run(options)
    notes = [section.caption, f"This part took {time.perf_counter() - start:.0f} s."]
    if options.small and name != "code":
        notes.append("**With --small the times mean little.**")
    section = section._replace(caption=" ".join(notes))
    print(section.markdown(), end="\n\n", flush=True)
    return section
