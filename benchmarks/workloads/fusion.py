"""Where one kernel does the work of several passes: a formula through `map`, and random floats."""

from benchmarks.report import at_least
from benchmarks.workloads.rows.randoms import uniform
from benchmarks.workloads.rows.row import Row, items
from benchmarks.workloads.speed import RIVALS, measure, print_results, speedup
from treadle import sin

SIZES = (512_000, 1 << 24)


def formula(a, b, c):
    return a * sin(b) + c


def in_one_temporary(np, a, b, c):
    result = np.sin(b)
    result *= a
    result += c
    return result


def by_addcmul(torch, a, b, c):
    sine = b.sin()
    return torch.addcmul(c, a, sine, out=sine)


def mapped(x):
    fused = lambda td, *arrays: td.map(formula, *arrays)
    return Row([x] * 3, fused, in_one_temporary, by_addcmul, tolerance=1e-6)


def run():
    jobs = {"a * sin(b) + c": mapped, "uniform float32": uniform}
    rows = {f"{job} on {n:,}": row(items(n)) for job, row in jobs.items() for n in SIZES}
    results = {name: measure(name, row) for name, row in rows.items()}
    print_results("One pass", results)
    return [
        at_least(f"{name}, beside the better peer", 2, speedup(seconds, *RIVALS))
        for name, seconds in results.items()
    ]
