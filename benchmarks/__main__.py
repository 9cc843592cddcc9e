"""The command line: `python -m benchmarks [NAME ...]`."""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version

import llvmlite.binding as llvm
import psutil

import treadle as td
from benchmarks import kernels, peers, throughput
from benchmarks.report import ABSENT, print_targets

SUITES = ("scaling", "launch", "startup", "memory")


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
        f"Intel OpenCL {context.devices[0].driver_version if context else ABSENT}\n"
    )


def main():
    known = ["kernels", *kernels.NAMES, *SUITES]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time treadle beside its peers, and check every result.",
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
    if targets:
        print_targets(targets)


if __name__ == "__main__":
    main()
