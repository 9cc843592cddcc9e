"""From starting Python to the first result, with the disk cache empty (cold) and filled (warm)."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.report import at_least, print_table
from benchmarks.timing import race

ROUNDS = 9
TOTAL = float(sum(range(1, 1025)))

TREADLE = """
import numpy as np
import treadle as td

@td.jit
def add(a, b, c):
    i = td.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]

a, b, c = np.arange(1024, dtype=np.float32), np.ones(1024, np.float32), np.zeros(1024, np.float32)
add[4, 256](a, b, c)
print(c.sum(), flush=True)
"""

NUMBA = """
import numba
import numpy as np

@numba.njit(parallel={parallel}, cache=True)
def add(a, b, c):
    for i in numba.prange(c.size):
        c[i] = a[i] + b[i]

a, b, c = np.arange(1024, dtype=np.float32), np.ones(1024, np.float32), np.zeros(1024, np.float32)
add(a, b, c)
print(c.sum(), flush=True)
"""


def first_result(script, cache, expected=(TOTAL,), tolerance=0):
    """Seconds until the script prints its answer. The time that it takes to exit is left out."""
    environment = {**os.environ, "TREADLE_CACHE_DIR": str(cache), "NUMBA_CACHE_DIR": str(cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, script], env=environment, stdout=subprocess.PIPE) as run:
        answer = run.stdout.readline()
        seconds = time.perf_counter() - start
    if run.returncode:
        raise AssertionError(f"{script.name} printed {answer} and exited with {run.returncode}")
    np.testing.assert_allclose([*map(float, answer.split())], expected, tolerance, strict=True)
    return seconds


def run():
    sources = {"treadle": TREADLE}
    if peers.numba:
        sources["Numba"] = NUMBA.format(parallel=False)
        sources["Numba prange"] = NUMBA.format(parallel=True)

    with tempfile.TemporaryDirectory() as folder:
        scripts = {name: Path(folder, f"with {name}.py") for name in sources}
        cache = Path(folder, "cache")
        for name, script in scripts.items():
            script.write_text(sources[name])
            first_result(script, cache)  # also writes the bytecode of all that it imports
        results = {
            "cold": race(scripts, lambda s: first_result(s, tempfile.mkdtemp(dir=folder)), ROUNDS),
            "warm": race(scripts, lambda s: first_result(s, cache), ROUNDS),
        }

    rows = [(name, *(f"{r[name] * 1e3:.0f}" for r in results.values())) for name in sources]
    print_table("Fresh process to first result: ms", ["", *results], rows)
    targets = []
    for state, seconds in results.items():
        ours = seconds.pop("treadle")
        speedup = min(seconds.values()) / ours if seconds else None
        targets.append(at_least(f"{state} start, beside the faster Numba", 2.5, speedup))
    return targets
