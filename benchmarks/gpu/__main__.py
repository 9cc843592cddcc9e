"""The command line: `python -m benchmarks.gpu [NAME ...]`."""

import argparse
import sys

import treadle as td
from benchmarks import kernels
from benchmarks.algorithms.cases import CASES
from benchmarks.gpu import machine, parts
from benchmarks.gpu.report import paragraphs, table, verdicts
from benchmarks.gpu.worker import failed
from benchmarks.workloads import rows, saved


def save_and_compare(section, options):
    results = {
        name: {contestant: x for contestant, x in seconds.items() if not failed(x)}
        for name, seconds in section.results.items()
    }
    if options.save:
        device = td.Device("cuda").name + " with --small" * options.small
        saved.save(options.save, device, results)
    if options.compare:
        caption, cells = saved.comparison(results, options.compare)
        print(paragraphs("## Beside the saved run", caption, table(saved.HEADINGS, cells)) + "\n")


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description="Time treadle beside its peers on a GPU, and check every result.",
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"any of {', '.join(parts.PARTS)} (default: all); "
        f"the first two can be limited to some of {', '.join(kernels.NAMES)}, "
        f"`algorithms` to some of {', '.join(CASES)}, "
        "and `workloads` to the rows whose names start as given, such as array/sorting",
    )
    parts.add_options(parser)
    saved.add_options(parser)
    options = parser.parse_intermixed_args()
    known = [*parts.PARTS, *kernels.NAMES, *CASES]
    patterns = [name for name in options.names if name not in known]
    if unknown := [pattern for pattern in patterns if not rows.matching(pattern)]:
        parser.error(f"no benchmark or row is named {unknown[0]}; choose from {', '.join(known)}")
    options.rows = rows.matching(*patterns) or rows.NAMES
    options.kernels = [name for name in kernels.NAMES if name in options.names] or kernels.NAMES
    options.algorithms = [name for name in CASES if name in options.names] or list(CASES)
    implied = ["kernels", "code"] if set(options.names) & set(kernels.NAMES) else []
    implied += ["algorithms"] if set(options.names) & set(CASES) else []
    implied += ["workloads"] if patterns else []
    chosen = [name for name in parts.PARTS if name in options.names] or implied or list(parts.PARTS)
    if (options.save or options.compare) and "workloads" not in chosen:
        parser.error("--save and --compare are for the rows of `workloads`, and none was chosen")

    if chosen != ["code"]:
        description, has_gpu = machine.describe()
        print(description, end="\n\n", flush=True)
        if not has_gpu:
            sys.exit("Only `code` runs without a GPU.")
    sections = [parts.run(name, options) for name in chosen]
    if "workloads" in chosen:
        save_and_compare(sections[chosen.index("workloads")], options)
    if any(section.targets for section in sections):
        print(verdicts(sections))
    sys.exit(not all(section.is_right for section in sections))


if __name__ == "__main__":
    main()
