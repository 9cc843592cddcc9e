"""The command line: `python -m benchmarks.gpu [NAME ...]`."""

import argparse
import sys

from benchmarks import kernels
from benchmarks.algorithms.cases import CASES
from benchmarks.gpu import machine, parts
from benchmarks.gpu.report import verdicts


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
        f"and the last to some of {', '.join(CASES)}",
    )
    parts.add_options(parser)
    options = parser.parse_intermixed_args()
    known = [*parts.PARTS, *kernels.NAMES, *CASES]
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {', '.join(known)}")
    options.kernels = [name for name in kernels.NAMES if name in options.names] or kernels.NAMES
    options.algorithms = [name for name in CASES if name in options.names] or list(CASES)
    implied = ["kernels", "code"] if set(options.names) & set(kernels.NAMES) else []
    implied += ["algorithms"] if set(options.names) & set(CASES) else []
    chosen = [name for name in parts.PARTS if name in options.names] or implied or list(parts.PARTS)

    if chosen != ["code"]:
        description, has_gpu = machine.describe()
        print(description, end="\n\n", flush=True)
        if not has_gpu:
            sys.exit("Only `code` runs without a GPU.")
    sections = [parts.run(name, options) for name in chosen]
    print(verdicts(sections))
    sys.exit(not all(section.is_right for section in sections))


if __name__ == "__main__":
    main()
