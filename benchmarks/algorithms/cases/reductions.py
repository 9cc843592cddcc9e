"""The sum of an array, and of each of its segments."""

import numpy as np

from benchmarks.algorithms.cases.case import Case, small_steps
from benchmarks.peers import compile_loop, prange

MEAN_SEGMENT = 100


def sum_loop(x, out):
    total = np.float32(0)
    for i in prange(x.size):
        total += x[i]
    out[0] = total


class Sum(Case):
    algorithm = "reduce_into"
    cub = "cub::DeviceReduce::Sum(temp, bytes, in0, out0, n)"

    def generate(self, rng, n):
        x = small_steps(rng, n, np.float32)
        return [x], [x.sum(keepdims=True)]

    def arguments(self, x, out):
        op, zero = lambda a, b: a + b, np.zeros(1, np.float32)
        return {"d_in": x, "d_out": out, "num_items": self.n, "op": op, "h_init": zero}

    def numpy(self, x, out):
        return lambda: np.add.reduce(x, keepdims=True, out=out)

    def torch(self, torch, x, out):
        return lambda: torch.sum(x, 0, keepdim=True, out=out)

    def cupy(self, cupy, x, out):
        return lambda: [x.sum()]

    def numba(self, x, out):
        loop = compile_loop(sum_loop)
        return lambda: loop(x, out)


def segments_loop(x, offsets, out):
    for segment in prange(out.size):
        total = np.float32(0)
        items = x[offsets[segment] : offsets[segment + 1]]
        for i in range(items.size):
            total += items[i]
        out[segment] = total


class SegmentedSum(Case):
    algorithm = "segmented_reduce"
    cub = (
        f"cub::DeviceSegmentedReduce::Sum(temp, bytes, in0, out0, n / {MEAN_SEGMENT}, in1, in1 + 1)"
    )

    def generate(self, rng, n):
        x = small_steps(rng, n, np.float32)
        cuts = np.sort(rng.choice(n - 1, n // MEAN_SEGMENT - 1, replace=False)) + 1
        offsets = np.r_[0, cuts, n].astype(np.int64)
        return [x, offsets], [np.add.reduceat(x, offsets[:-1])]

    def arguments(self, x, offsets, out):
        return {
            "d_in": x,
            "d_out": out,
            "num_segments": len(out),
            "start_offsets_in": offsets[:-1],
            "end_offsets_in": offsets[1:],
            "op": lambda a, b: a + b,
            "h_init": np.zeros(1, np.float32),
        }

    def numpy(self, x, offsets, out):
        return lambda: np.add.reduceat(x, offsets[:-1], out=out)

    def torch(self, torch, x, offsets, out):
        return lambda: [torch.segment_reduce(x, "sum", offsets=offsets, unsafe=True)]

    def numba(self, x, offsets, out):
        loop = compile_loop(segments_loop)
        return lambda: loop(x, offsets, out)
