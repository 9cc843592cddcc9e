"""From defining a small kernel to its result, in a new process that has a context and no cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.gpu import peers
from benchmarks.gpu.report import Section, cell, ratio
from benchmarks.gpu.worker import TIMEOUT_SECONDS, Failure, WrongResult, failed, take_turns
from benchmarks.report import UNKNOWN, at_least

ROUNDS = 3
KERNELS = 8

IMPORTS = {
    "treadle": "import treadle as cuda",
    "numba-cuda": "from benchmarks.gpu.peers import numba_cuda; cuda = numba_cuda()",
}

SETUP = """
import time
import numpy as np
{imports}

a, b, c = (cuda.to_device(np.arange(1024, dtype=np.float32)) for _ in range(3))
cuda.synchronize()
"""

KERNEL = """
start = time.perf_counter()

@cuda.jit(lineinfo=True)  # which treadle always has
def add_{factor}(a, b, c):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + {factor} * b[i]

add_{factor}[4, 256](a, b, c)
cuda.synchronize()
print(time.perf_counter() - start, c.copy_to_host().sum(dtype=float))
"""


def compile_times(contestant):
    """The seconds of a process's first kernel and of its median later one, or a `Failure`."""
    factors = np.arange(3, 3 + KERNELS)
    kernels = [KERNEL.format(factor=factor) for factor in factors]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "kernels.py")
        script.write_text("".join([SETUP.format(imports=IMPORTS[contestant]), *kernels]))
        # NVRTC and nvJitLink keep what they make in the driver's cache.
        caches = dict.fromkeys(["TREADLE_CACHE_DIR", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH"], folder)
        paths = os.pathsep.join(sys.path)
        environment = {**os.environ, **caches, "TREADLE_DEVICE": "cuda", "PYTHONPATH": paths}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        try:
            output = subprocess.check_output(
                [sys.executable, script],
                env=environment,
                stderr=subprocess.PIPE,
                text=True,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.CalledProcessError as error:
            return Failure(f"status {error.returncode}: {error.stderr[-250:]}")
        except subprocess.TimeoutExpired:
            return Failure(f"no answer in {TIMEOUT_SECONDS} seconds")
    seconds, sums = np.loadtxt(output.splitlines(), unpack=True)
    if not np.array_equal(sums, (1 + factors) * sum(range(1024))):
        return WrongResult(f"its results add up to {sums}")
    return seconds[0], median(seconds[1:])


def run(options):
    rounds, best = 1 if options.small else ROUNDS, lambda samples: np.min(samples, axis=0).tolist()
    pairs = take_turns(peers.present(IMPORTS), compile_times, rounds, best)
    results = {
        subject: {name: pair if failed(pair) else pair[i] for name, pair in pairs.items()}
        for i, subject in enumerate(["first kernel", "later kernels"])
    }

    def target(subject, goal):
        speedup = ratio(results[subject].get("numba-cuda"), results[subject]["treadle"])
        target = at_least(f"compiling, {subject}, speed beside numba-cuda", goal, speedup)
        return target if speedup else target._replace(measured=UNKNOWN)

    return Section(
        "Compile time",
        "Milliseconds from defining a small kernel to its result, and the multiple of treadle's.",
        ["library", *results],
        [(name, *(cell(r, name, 1e3, "treadle") for r in results.values())) for name in IMPORTS],
        [target("first kernel", 4), target("later kernels", 1)],
        results,
    )
