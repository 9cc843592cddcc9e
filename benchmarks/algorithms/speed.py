"""Each algorithm beside NumPy, PyTorch and hand-written parallel Numba."""

from statistics import geometric_mean

from benchmarks.algorithms.cases import IN_MEANS, SIZES
from benchmarks.algorithms.workload import METHODS, Workload, is_installed
from benchmarks.report import ABSENT, at_least, print_table, times
from benchmarks.timing import once, race

RIVALS = ("NumPy", "PyTorch", "Numba")
ROUNDS = 5
# A call that takes this long, and this many times the fastest, is not timed again.
SLOW_SECONDS, SLOW_FACTOR = 0.5, 4


def measure(name, n):
    workload = Workload(name, n)
    runs = {contestant: run for contestant in METHODS if (run := workload.checked(contestant))}
    seconds = race(runs, once, rounds=1)
    limit = max(SLOW_SECONDS, SLOW_FACTOR * min(seconds.values()))
    return seconds | race({c: run for c, run in runs.items() if seconds[c] < limit}, rounds=ROUNDS)


def speedup(seconds, *rivals):
    """treadle's, beside the fastest of `rivals`."""
    return min(seconds[rival] for rival in rivals if rival in seconds) / seconds["treadle"]


def row(name, seconds):
    figures = [
        f"{seconds[c] * 1e3:.3f}" if c in seconds else "" if is_installed(c) else ABSENT
        for c in METHODS
    ]
    label = name if name in IN_MEANS else f"({name})"
    return label, *figures, times(speedup(seconds, *RIVALS)), times(speedup(seconds, "NumPy"))


def run(names):
    best, numpy = [], []
    for n in SIZES:
        results = {name: measure(name, n) for name in names}
        print_table(
            f"Algorithms on {n:,} items: ms, and treadle's speed-up; (not in the means)",
            ["case", *METHODS, "on best", "on NumPy"],
            [row(name, seconds) for name, seconds in results.items()],
        )
        counted = [seconds for name, seconds in results.items() if name in IN_MEANS]
        best += [speedup(seconds, *RIVALS) for seconds in counted]
        numpy += [speedup(seconds, "NumPy") for seconds in counted]
    if not IN_MEANS.keys() <= set(names):  # the targets are for the whole set
        return []
    has_all = all(map(is_installed, RIVALS))
    return [
        at_least(
            "algorithms beside the best, mean", 1.5, geometric_mean(best) if has_all else None
        ),
        at_least("algorithms beside the best, worst", 0.8, min(best) if has_all else None),
        at_least("algorithms beside NumPy, mean", 5, geometric_mean(numpy)),
    ]
