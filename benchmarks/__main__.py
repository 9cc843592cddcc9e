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
from benchmarks.report import ABSENT, print_targets

SUITES = ("scaling", "launch", "startup", "memory")
ALGORITHM_SUITES = ("speed", "bandwidth", "predicates", "small_calls", "storage", "growth")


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


def main():
    known = ["kernels", *kernels.NAMES, *SUITES, "algorithms", *ALGORITHM_SUITES, *CASES]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time treadle beside its peers, and check every result.",
        epilog=f"`algorithms` stands for {', '.join(ALGORITHM_SUITES)}. The names after those "
        "limit them to some cases, and alone they run `speed`.",
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)} (default: all)"
    )
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {', '.join(known)}")

    os.environ["TREADLE_DEVICE"] = "cpu"  # also for the processes that the benchmarks start
    print_machine()
    targets = []
    if chosen := [name for name in kernels.NAMES if name in names or "kernels" in names]:
        results = throughput.run(chosen)
        if len(chosen) == len(kernels.NAMES):  # the targets are for the whole set
            targets += results
    for name in SUITES:
        if name in names:
            targets += import_module(f"benchmarks.{name}").run()
    cases = [name for name in CASES if name in names]
    suites = [name for name in ALGORITHM_SUITES if name in names or "algorithms" in names]
    for name in suites or (["speed"] if cases else []):
        targets += import_module(f"benchmarks.algorithms.{name}").run(cases or list(CASES))
    if targets:
        print_targets(targets)


if __name__ == "__main__":
    main()
