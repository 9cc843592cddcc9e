"""A warm operation on a few items, beside the launch of a small kernel on three arrays."""

import operator

import numpy as np

from benchmarks.launch import add
from benchmarks.report import at_most, print_table, times
from benchmarks.timing import race
from benchmarks.workloads.fusion import mapped
from benchmarks.workloads.rows.randoms import uniform
from benchmarks.workloads.rows.row import alike, items
from benchmarks.workloads.workload import Workload

N = 100
CALLS = 200
ROUNDS = 5
X, MASK = items(N), items(N, bool)

ROWS = {
    "a kernel": alike(
        [X, X, X],
        lambda xp, a, b, c: np.add(a, b, c),
        treadle=lambda _, a, b, c: add[1, N](a, b, c),
    )._replace(is_in_place=True),
    "a + b": alike([X, X], lambda xp, a, b: a + b),
    "a * 2": alike([X], lambda xp, a: a * 2),
    "a += b": alike([X, X], lambda xp, a, b: operator.iadd(a, b)),
    "sin": alike([X], lambda xp, a: xp.sin(a)),
    "where": alike([MASK, X, X], lambda xp, mask, a, b: xp.where(mask, a, b)),
    "astype": alike([X], lambda xp, a: a.astype(xp.float64)),
    "copy": alike([X], lambda xp, a: a.copy()),
    "map": mapped(X),
    "sum": alike([X], lambda xp, a: xp.sum(a)),
    "argmin": alike([X], lambda xp, a: xp.argmin(a)),
    "cumulative_sum": alike([X], lambda xp, a: xp.cumulative_sum(a)),
    "by a mask": alike([X, MASK], lambda xp, a, mask: a[mask]),
    "sort": alike([X], lambda xp, a: xp.sort(a)),
    "random": uniform(X),
}


def run():
    as_timed = lambda row: Workload(row._replace(calls=CALLS, waits=False, tolerance=1e-6))
    calls = {name: as_timed(row).checked("treadle") for name, row in ROWS.items()}
    seconds = race(calls, rounds=ROUNDS)
    multiples = {name: total / seconds["a kernel"] for name, total in seconds.items()}
    rows = [(name, f"{seconds[name] / CALLS * 1e6:.2f}", times(multiples[name])) for name in ROWS]
    print_table(f"A warm operation on {N} items", ["", "µs", "launches"], rows)
    worst = max(multiples, key=multiples.get)
    return [at_most(f"operation on {N} items beside a launch, worst: {worst}", 5, multiples[worst])]
