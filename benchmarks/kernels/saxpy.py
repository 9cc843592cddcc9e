"""y += a * x on 2^24 floats: bound by memory."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 1 << 24


def kernel(a, x, y):
    i = td.grid(1)
    if i < x.size:
        y[i] += a * x[i]


OPENCL = """
kernel void saxpy(float a, global const float *restrict x, global float *restrict y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i];
}
"""

CUDA = """
extern "C" __global__ void saxpy(
    float a, const float *__restrict__ x, float *__restrict__ y, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}
"""


def loop(a, x, y):
    for i in prange(x.size):
        y[i] += a * x[i]


def on_arrays(xp, a, x, y):
    y += a * x


def case(rng, n=N):
    a = np.float32(1.5)
    x, y = rng.random((2, n), np.float32)
    return Case(
        n // 256, 256, [a, x], [y], [y + a * x], extents=[n], tolerance=1e-6, reads_outputs=True
    )
