"""Each row on the CPU, beside NumPy and PyTorch."""

import functools
from statistics import geometric_mean

from benchmarks import peers
from benchmarks.report import ABSENT, at_least, microseconds, print_table, times
from benchmarks.timing import once, race
from benchmarks.workloads.rows import COMPUTING, ONLY_MOVING, ROWS, latency, remarks
from benchmarks.workloads.workload import Workload, function_of

RIVALS = ("NumPy", "PyTorch")
ROUNDS = 4
LATENCY_ROUNDS = 3
SLOW_SECONDS = 0.5  # A call that takes this long is timed once.
SHORT_SECONDS = 10e-6  # A row that takes NumPy less is not held to the worst ratio.


def contestants():
    return ["treadle", *(c for c in RIVALS if c != "PyTorch" or peers.torch())]


def measure(name, row):
    """The seconds of one call, by contestant."""
    workload, runs = Workload(row), {}
    for contestant in contestants():
        if function_of(row, contestant):
            try:
                runs[contestant] = workload.checked(contestant)
            except Exception as error:
                error.add_note(f"in {name}, by {contestant}")
                raise
    first = {contestant: once(run) for contestant, run in runs.items()}
    quick = {
        contestant: run for contestant, run in runs.items() if first[contestant] < SLOW_SECONDS
    }
    return {c: total / row.calls for c, total in (first | race(quick, rounds=ROUNDS)).items()}


def measure_latency(name):
    able = {contestant: contestant for contestant in latency.able(name, contestants())}
    return race(able, functools.partial(latency.seconds, name), LATENCY_ROUNDS)


def speedup(seconds, *rivals):
    """treadle's, beside the fastest of `rivals`. None unless they were all measured."""
    if all(rival in seconds for rival in rivals):
        return min(seconds[rival] for rival in rivals) / seconds["treadle"]
    return None


def print_results(title, results):
    def cells(seconds):
        blank = lambda contestant: "" if contestant in contestants() else ABSENT
        figures = [microseconds(seconds[c]) if c in seconds else blank(c) for c in everyone]
        return *figures, *(times(speedup(seconds, c)) if c in seconds else "" for c in RIVALS)

    everyone = ["treadle", *RIVALS]
    print_table(
        f"{title}: µs, and treadle's speed-up",
        ["row", *everyone, *(f"on {rival}" for rival in RIVALS)],
        [(name, *cells(seconds)) for name, seconds in results.items()],
    )


def run(names):
    """By row, each contestant's seconds."""
    results = {n: measure(n, ROWS[n]) if n in ROWS else measure_latency(n) for n in names}
    print_results("CUDA.jl's workloads", results)
    print(*remarks(names), "", sep="\n")
    return results


def targets(results):
    if not results.keys() >= set(COMPUTING):  # the targets are for the whole set
        return []
    others = ", ".join(name.removeprefix("array/") for name in ONLY_MOVING)
    print(f"The {len(COMPUTING)} array/ rows that compute are all but {others}.\n")

    def mean(rival, goal):
        speedups = [speedup(results[name], rival) for name in COMPUTING]
        value = geometric_mean(speedups) if all(speedups) else None
        return at_least(f"array/ rows that compute, beside {rival}, mean", goal, value)

    held = [name for name in COMPUTING if results[name]["NumPy"] >= SHORT_SECONDS]
    least, worst = min((speedup(results[name], "NumPy"), name) for name in held)
    measure = f"the worst of those that take NumPy {SHORT_SECONDS * 1e6:.0f} µs or more: {worst}"
    return [mean("NumPy", 3), mean("PyTorch", 1.5), at_least(measure, 0.8, least)]
