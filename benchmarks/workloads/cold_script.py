"""A script of 30 different array operations, beside one in which Numba compiles ten simple loops.

Each runs in a fresh process with an empty cache, and is timed from its start to its answer.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.report import at_least, print_table
from benchmarks.startup import first_result
from benchmarks.timing import race

ROUNDS = 3

DATA = """
import numpy as np
v, w = (np.arange(2400, dtype=np.float32).reshape(2, -1) * 37 % 1009 + 1) / 1009
"""

OPERATIONS = """
a, b = xp.asarray(v), xp.asarray(w)
m, mask = xp.reshape(a, (30, 40)), a > b
results = [
    mask, a + b, m - 1, a * b, m / m[0], -a, a**2, xp.abs(m), xp.sqrt(a), xp.exp(m),
    xp.log(a), xp.sin(b), xp.maximum(a, b), xp.where(mask, a, b), xp.clip(m, 0.2, 0.8),
    xp.astype(a, xp.float64), xp.sum(a), xp.sum(m, axis=0), xp.max(m, axis=1), xp.mean(b),
    xp.argmin(a), xp.any(mask), xp.cumulative_sum(a), xp.sort(a), a[mask], a[xp.arange(0, 90, 3)],
    xp.nonzero(mask)[0], xp.concat([a, b]), m.T.copy(), m @ m.T,
]
"""

MAP = """
@jit
def loop(a, b):
    out = np.empty(a.size, a.dtype)
    for i in range(a.size):
        out[i] = {}
    return out
results.append(loop(v, w))
"""

FOLD = """
@jit
def loop(a, b):
    total = 0.0
    for i in range(a.size):
        total = {}
    return total
results.append(loop(v, w))
"""

ITEMS = "a[i] + b[i]", "a[i] * b[i]", "a[i] - 1", "-a[i]", "np.sqrt(a[i])", "np.sin(b[i])", "b[-i]"
TOTALS = "total + a[i]", "total + a[i] * b[i]", "max(total, a[i])"
LOOPS = "".join(["results = []", *map(MAP.format, ITEMS), *map(FOLD.format, TOTALS)])

# Weighted by position, so that the order of a result's items counts.
ANSWER = """
results = [np.asarray(result, np.float64).ravel() for result in results]
answer = [(result * np.arange(1, result.size + 1)).sum() for result in results]
"""

OURS, THEIRS = "treadle, 30 operations", "Numba, 10 loops"
SCRIPTS = {
    OURS: ("import treadle as xp", OPERATIONS),
    THEIRS: ("from numba import njit as jit", LOOPS),
}


def prepare(script, header, body):
    """A function that times the script once. NumPy and Python itself give the right answer."""
    source, plain = f"{DATA}{body}{ANSWER}", {"xp": np, "jit": lambda function: function}
    exec(source, plain)
    script.write_text(f"{header}{source}print(*answer, flush=True)")
    return lambda: first_result(script, tempfile.mkdtemp(dir=script.parent), plain["answer"], 1e-4)


def run():
    names = list(SCRIPTS) if peers.numba else [OURS]
    with tempfile.TemporaryDirectory() as folder:
        runs = {name: prepare(Path(folder, f"{name}.py"), *SCRIPTS[name]) for name in names}
        seconds = race(runs, lambda run: run(), ROUNDS)
    rows = [(name, f"{total * 1e3:.0f}") for name, total in seconds.items()]
    print_table("A cold script", ["", "ms"], rows)
    speedup = seconds[THEIRS] / seconds[OURS] if peers.numba else None
    return [at_least("30 cold operations, beside Numba's ten loops", 1, speedup)]
