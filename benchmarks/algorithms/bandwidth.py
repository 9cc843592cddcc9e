"""The algorithms that stream through memory, beside the fastest plain read or copy.

Only the bytes of the input and of the result count, once each.
"""

import numpy as np

from benchmarks import peers
from benchmarks.algorithms.cases import STREAMING
from benchmarks.algorithms.cases.reductions import sum_loop
from benchmarks.algorithms.workload import Workload
from benchmarks.peers import prange
from benchmarks.report import ABSENT, Target, print_table
from benchmarks.timing import race

N = 1 << 24
GOAL = 0.8


def copy_loop(x, out):
    for i in prange(x.size):
        out[i] = x[i]


def ceilings(x, out):
    """Each installed peer's parallel copy of `x`, or its read if `out` is a single item."""
    is_read, runs = out.size == 1, {}
    if peers.numba:
        loop = peers.compile_loop(sum_loop if is_read else copy_loop)
        runs["Numba"] = lambda: loop(x, out)
    if torch := peers.torch():
        source, sink = torch.from_numpy(x), torch.from_numpy(out)
        runs["PyTorch"] = (
            (lambda: torch.sum(source, 0, keepdim=True, out=sink))
            if is_read
            else (lambda: sink.copy_(source))
        )
    for name, run in runs.items():
        out[:] = -1
        run()
        assert np.array_equal(out, x.sum(keepdims=True) if is_read else x), name
    return runs


def measure(name):
    """In bytes a second, the algorithm and its ceiling. That is None without a peer."""
    workload = Workload(name, N)
    x, out = workload.arrays[:2]
    seconds = race({"treadle": workload.checked("treadle"), **ceilings(x, out)})
    moved = x.nbytes + sum(result.nbytes for result in workload.case.expected)
    ours = moved / seconds.pop("treadle")
    return ours, (x.nbytes + out.nbytes) / min(seconds.values()) if seconds else None


def run(names):
    rows, targets = [], []
    for name in (name for name in names if name in STREAMING):
        ours, ceiling = measure(name)
        share = f"{ours / ceiling:.0%}" if ceiling else ABSENT
        rows.append(
            (name, f"{ours / 1e9:.1f}", f"{ceiling / 1e9:.1f}" if ceiling else ABSENT, share)
        )
        is_met = ceiling and ours >= GOAL * ceiling
        targets.append(Target(f"{name}, share of bandwidth", f"at least {GOAL:.0%}", share, is_met))
    print_table(f"Bandwidth on {N:,} items: GB/s", ["case", "treadle", "ceiling", "share"], rows)
    return targets
