"""The hardware and the versions that the figures belong to."""

import os
import platform
import re
from importlib.metadata import distributions

import llvmlite.binding as llvm

import treadle as td
from benchmarks.gpu import peers
from benchmarks.gpu.worker import Worker, failed
from benchmarks.report import ABSENT

PACKAGES = r"numpy|llvmlite|numba(-cuda)?|cuda-(bindings|core)|cupy.*|torch|jax"


def describe_gpu():
    device = td.Device()
    from cuda.bindings import driver, nvrtc

    major, minor = divmod(driver.cuDriverGetVersion()[1] // 10, 100)
    return (
        f"{device.name}, sm_{device.arch}, {device.properties.multiprocessor_count} "
        f"multiprocessors, driver for CUDA {major}.{minor}, "
        "NVRTC {}.{}".format(*nvrtc.nvrtcVersion()[1:])
    )


def describe():
    """A list in Markdown, and whether there is a GPU."""
    worker = Worker()
    gpu = worker.call(describe_gpu)
    worker.close()
    versions = {str(d.name).replace("_", "-"): d for d in reversed(list(distributions()))}
    packages = [f"{n} {d.version}" for n, d in versions.items() if re.fullmatch(PACKAGES, n)]
    absent = [f"{name} {ABSENT}" for name in peers.NAMES if not peers.present([name])]
    lines = [
        f"No GPU. {gpu}" if failed(gpu) else gpu,
        f"{os.cpu_count()} logical cores ({llvm.get_host_cpu_name()}), "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        ", ".join([f"treadle {td.__version__}", *sorted(packages), *absent]),
    ]
    return "\n".join(f"- {line}" for line in lines), not failed(gpu)
