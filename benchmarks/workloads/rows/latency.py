"""The rows that each time a fresh process."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import treadle as td
from benchmarks.workloads.rows.kernels import empty
from benchmarks.workloads.workload import MODULES

FIRST_KERNEL = """
import treadle as td

@td.jit
def empty():
    pass

print("empty" in empty.inspect(stage="asm", arch={arch!r}), flush=True)
"""


def until_true(folder, source):
    """Seconds until a script prints True, with an empty cache. Its exit is left out."""
    script = Path(folder, "script.py")
    script.write_text(source)
    environment = {**os.environ, "TREADLE_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE) as run:
        answer = run.stdout.readline()
        seconds = time.perf_counter() - start
    np.testing.assert_equal((answer.strip(), run.returncode), (b"True", 0))
    return seconds


def precompile(folder, _):
    package = Path(folder, "treadle")
    shutil.copytree(td.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    source = f"import compileall; print(compileall.compile_dir({str(package)!r}, quiet=1), flush=1)"
    return until_true(folder, source)


def importing(folder, contestant):
    source = f"import {MODULES[contestant]} as xp; print(hasattr(xp, 'float32'), flush=True)"
    return until_true(folder, source)


def ttfp(folder, _):
    return until_true(folder, FIRST_KERNEL.format(arch=ptx_architecture()))


@functools.cache
def ptx_architecture():
    """None without NVRTC."""
    try:
        empty.inspect(stage="asm", arch="sm_90")
    except td.CUDAError:
        return None
    return "sm_90"


NAMES = {"latency/precompile": precompile, "latency/import": importing, "latency/ttfp": ttfp}


def able(name, contestants):
    return contestants if NAMES[name] is importing else ["treadle"]


def seconds(name, contestant):
    with tempfile.TemporaryDirectory() as folder:
        return NAMES[name](folder, contestant)


def remark(name):
    is_native = NAMES[name] is ttfp and not ptx_architecture()
    return "Without NVRTC, ttfp compiles for the CPU and not to PTX." * is_native
