"""Floats counted in even bins over [0, 1)."""

import numpy as np

from benchmarks.algorithms.cases.case import Case
from benchmarks.peers import compile_loop, prange, threads

BINS = 256


def histogram_loop(x, out, private):
    parts = len(private)
    for part in prange(parts):
        items, counts = x[part * x.size // parts : (part + 1) * x.size // parts], private[part]
        for index in range(BINS):
            counts[index] = 0
        for i in range(items.size):
            if np.float32(0) <= items[i] < np.float32(1):
                counts[np.uint32(items[i] * np.float32(BINS))] += 1
    for index in range(BINS):
        out[index] = 0
        for part in range(parts):
            out[index] += private[part, index]


class Histogram(Case):
    algorithm = "histogram_even"
    cub = f"cub::DeviceHistogram::HistogramEven(temp, bytes, in0, out0, {BINS + 1}, 0.f, 1.f, n)"

    def generate(self, rng, n):
        x = rng.random(n, np.float32)
        return [x], [np.bincount((x * BINS).astype(np.uint8), minlength=BINS).astype(np.int32)]

    def arguments(self, x, out):
        return {
            "d_samples": x,
            "d_histogram": out,
            "num_output_levels": BINS + 1,
            "lower_level": np.float32(0),
            "upper_level": np.float32(1),
            "num_samples": self.n,
        }

    def numpy(self, x, out):
        return lambda: [np.histogram(x, BINS, (0, 1))[0]]

    def torch(self, torch, x, out):
        counts = x.new_empty(BINS)
        return lambda: [torch.histc(x, BINS, 0, 1, out=counts)]

    def cupy(self, cupy, x, out):
        return lambda: [cupy.histogram(x, BINS, (0, 1))[0]]

    def numba(self, x, out):
        # Rows are padded, so that no two threads share a cache line.
        loop, private = compile_loop(histogram_loop), np.empty((threads(), BINS + 32), np.int32)
        return lambda: loop(x, out, private)
