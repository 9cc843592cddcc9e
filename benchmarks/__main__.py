"""The command line: `python -m benchmarks [NAME ...]`."""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

import llvmlite.binding as llvm
import psutil

import treadle as td
from benchmarks import kernels, peers, throughput
from benchmarks.algorithms.cases import CASES
from benchmarks.report import ABSENT, print_table, print_targets
from benchmarks.workloads import rows, saved, speed

SUITES = ("scaling", "launch", "startup", "memory", "graphs", "profiling", "sanitizing")
SUITES += ("long_kernels",)
ALGORITHM_SUITES = ("speed", "bandwidth", "predicates", "small_calls", "storage", "growth")
OPENCL_SUITES = ("opencl_kernels", "opencl_launch", "opencl_algorithms")
WORKLOAD_SUITES = ("rows", "fusion", "small_arrays", "temporaries", "cold_script")


def print_machine():
    features = llvm.get_host_cpu_features()
    simd = [name for name in ("avx2", "avx512f", "neon", "sve") if features.get(name)]
    context = peers.intel_context()
    print(
        f"{td.Device().name}, {' '.join(simd)}, "
        f"{psutil.cpu_count()} logical cores, load {psutil.getloadavg()[0]:.1f}\n"
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}, "
        f"NumPy {version('numpy')}, llvmlite {version('llvmlite')}\n"
        f"treadle {td.__version__}, Numba {version('numba') if peers.numba else ABSENT}, "
        f"PyTorch {version('torch') if find_spec('torch') else ABSENT}, "
        f"Intel OpenCL {context.devices[0].driver_version if context else ABSENT}\n"
    )


def run_rows(names, options):
    results = speed.run(names)
    if options.save:
        saved.save(options.save, td.Device().name, results)
    if options.compare:
        caption, table = saved.comparison(results, options.compare)
        print_table("Beside the saved run", saved.HEADINGS, table)
        print(caption, end="\n\n")
    return speed.targets(results)


def main():
    known = ["kernels", *kernels.NAMES, *SUITES, "algorithms", *ALGORITHM_SUITES, *CASES]
    known += ["workloads", *WORKLOAD_SUITES, *OPENCL_SUITES]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time treadle beside its peers, and check every result.",
        epilog=f"`algorithms` stands for {', '.join(ALGORITHM_SUITES)}. The names after those "
        "limit them to some cases, and alone they run `speed`. "
        f"`workloads` stands for {', '.join(WORKLOAD_SUITES)}. The start of a row's name, such as "
        "array/sorting or '*/Int64/dims', runs those rows in their place.",
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)} (default: all)"
    )
    parser.add_argument("--chart", metavar="FILE", help="draw the kernels' speed-ups as a picture")
    saved.add_options(parser)
    options = parser.parse_intermixed_args()
    names = options.names or known
    patterns = [name for name in names if name not in known]
    if unknown := [pattern for pattern in patterns if not rows.matching(pattern)]:
        parser.error(f"no benchmark or row is named {unknown[0]}; choose from {', '.join(known)}")
    if "workloads" in names and not patterns:
        names = [*names, *WORKLOAD_SUITES]
    row_names = rows.matching(*patterns) or (rows.NAMES if "rows" in names else [])
    if (options.save or options.compare) and not row_names:
        parser.error("--save and --compare are for the rows of `workloads`, and none was chosen")
    chosen = [name for name in kernels.NAMES if name in names or "kernels" in names]
    if options.chart and not chosen:
        parser.error("--chart is for the kernels, and none was chosen")

    os.environ["TREADLE_DEVICE"] = "cpu"  # also for the processes that the benchmarks start
    print_machine()
    targets = []
    if chosen:
        results = throughput.run(chosen, options.chart)
        if len(chosen) == len(kernels.NAMES):  # the targets are for the whole set
            targets += results
    for name in SUITES:
        if name in names:
            targets += import_module(f"benchmarks.{name}").run()
    cases = [name for name in CASES if name in names]
    suites = [name for name in ALGORITHM_SUITES if name in names or "algorithms" in names]
    for name in suites or (["speed"] if cases else []):
        targets += import_module(f"benchmarks.algorithms.{name}").run(cases or list(CASES))
    if row_names:
        targets += run_rows(row_names, options)
    for name in WORKLOAD_SUITES[1:]:
        if name in names:
            targets += import_module(f"benchmarks.workloads.{name}").run()
    for name in OPENCL_SUITES:
        if name in names:
            targets += import_module(f"benchmarks.{name.replace('_', '.', 1)}").run()
    if targets:
        print_targets(targets)


if __name__ == "__main__":
    main()
