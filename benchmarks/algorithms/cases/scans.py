"""Running sums."""

import numpy as np

from benchmarks.algorithms.cases.case import Case, small_steps
from benchmarks.peers import compile_loop, prange, threads


def scan_loop(x, out, totals):
    """All threads sum every part but the last. Then each scans its part, from the sum before it."""
    parts, n = len(totals), x.size
    for thread in prange(parts):
        total = totals[0, 0]
        for part in range(parts - 1):
            piece = part * parts + thread
            items = x[piece * n // (parts * parts) : (piece + 1) * n // (parts * parts)]
            for i in range(items.size):
                total += items[i]
            totals[part + 1, thread] = total
    for part in prange(parts):
        start, stop = part * n // parts, (part + 1) * n // parts
        items, sums, running = x[start:stop], out[start:stop], totals[0, 0]
        for thread in range(parts):
            running += totals[part, thread]
        for i in range(items.size):
            running += items[i]
            sums[i] = running


class InclusiveScan(Case):
    algorithm = "inclusive_scan"
    cub = "cub::DeviceScan::InclusiveSum(temp, bytes, in0, out0, n)"

    def generate(self, rng, n):
        x = small_steps(rng, n, np.float32)
        return [x], [x.cumsum()]

    def arguments(self, x, out):
        return {
            "d_in": x,
            "d_out": out,
            "op": lambda a, b: a + b,
            "init_value": None,
            "num_items": self.n,
        }

    def numpy(self, x, out):
        return lambda: np.cumsum(x, out=out)

    def torch(self, torch, x, out):
        return lambda: torch.cumsum(x, 0, out=out)

    def cupy(self, cupy, x, out):
        return lambda: cupy.cumsum(x, out=out)

    def numba(self, x, out):
        loop, totals = compile_loop(scan_loop), np.zeros((threads(), threads()), x.dtype)
        return lambda: loop(x, out, totals)


def shifted(inclusive):
    """An exclusive scan from a peer's inclusive one. Its leading zero is written for free."""

    def exclusive(self, *args):
        *library, x, out = args
        out[:1] = 0
        return inclusive(self, *library, x[:-1], out[1:])

    return exclusive


class ExclusiveScan(Case):
    algorithm = "exclusive_scan"
    cub = "cub::DeviceScan::ExclusiveSum(temp, bytes, in0, out0, n)"

    def generate(self, rng, n):
        x = small_steps(rng, n, np.int64)
        return [x], [x.cumsum() - x]

    def arguments(self, x, out):
        op, zero = lambda a, b: a + b, np.zeros(1, np.int64)
        return {"d_in": x, "d_out": out, "op": op, "init_value": zero, "num_items": self.n}

    numpy = shifted(InclusiveScan.numpy)
    torch = shifted(InclusiveScan.torch)
    cupy = shifted(InclusiveScan.cupy)
    numba = shifted(InclusiveScan.numba)
