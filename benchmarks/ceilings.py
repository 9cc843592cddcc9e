"""What the machine can do at best, as calls that race beside a kernel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import treadle as td
from benchmarks import peers
from benchmarks.algorithms.cases.reductions import sum_loop

THREADS, PASSES = 1 << 14, 2048


class Ceiling(NamedTuple):
    run: Callable[[], object]
    work: int  # in bytes or in floating-point operations


def reads(size):
    """Parallel sums of so many bytes, which fit the caches as well as a kernel's would."""
    x, out = td.zeros(size // 4, td.float32), np.ones(1, np.float32)
    x[::512] = 1  # Pages that were never written would all be the system's one page of zeros.
    items, found = np.from_dlpack(x), {"td.sum": Ceiling(lambda: td.sum(x), x.nbytes)}
    assert td.sum(x) == np.count_nonzero(items)
    if peers.numba:
        loop = peers.compile_loop(sum_loop)
        loop(items, out)
        assert out[0] == np.count_nonzero(items)
        found["Numba's sum"] = Ceiling(lambda: loop(items, out), x.nbytes)
    return found


def multiply_adds():
    """Loops of nothing else. How many chains fill the multipliers depends on the registers."""
    return {f"{chains} chains": _chains(chains) for chains in (3, 6)}


def _chains(chains):
    @td.jit
    def kernel(one, passes, out):
        i = td.grid(1)
        a, b, c, d, e, f = out[0, i], out[1, i], out[2, i], out[3, i], out[4, i], out[5, i]
        for _ in range(passes):
            for _ in range(4):
                a, b, c = a * one + one, b * one + one, c * one + one
                if chains == 6:
                    d, e, f = d * one + one, e * one + one, f * one + one
        out[0, i], out[1, i], out[2, i], out[3, i], out[4, i], out[5, i] = a, b, c, d, e, f

    out = np.zeros((6, THREADS), np.float32)
    run = lambda: kernel.forall(THREADS)(np.float32(1), PASSES // 4, out)
    run()
    assert (out[:chains] == PASSES).all()
    return Ceiling(run, 2 * chains * PASSES * THREADS)
