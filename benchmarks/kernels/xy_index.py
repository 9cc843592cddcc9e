"""A blend of 2048 x 2048 floats indexed `a[x, y]`: neighbouring threads are a row apart."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 2048


def kernel(share, a, b, out):
    x, y = td.grid(2)
    if x < out.shape[0] and y < out.shape[1]:
        out[x, y] = a[x, y] + share * (b[x, y] - a[x, y])


OPENCL = """
kernel void blend(float share, global const float *restrict a, global const float *restrict b,
                  global float *restrict out, int columns) {
    size_t x = get_global_id(0), y = get_global_id(1);
    size_t i = x * columns + y;
    out[i] = a[i] + share * (b[i] - a[i]);
}
"""

CUDA = """
extern "C" __global__ void xy_index(
    float share, const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ out,
    size_t rows, size_t columns) {
    size_t x = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    size_t y = (size_t)blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= rows || y >= columns)
        return;
    size_t i = x * columns + y;
    out[i] = a[i] + share * (b[i] - a[i]);
}
"""


def loop(share, a, b, out):
    for x in prange(out.shape[0]):
        for y in range(out.shape[1]):
            out[x, y] = a[x, y] + share * (b[x, y] - a[x, y])


def on_arrays(xp, share, a, b, out):
    xp.add(a, share * (b - a), out=out)


def case(rng, n=N):
    share = np.float32(0.25)
    a, b = rng.random((2, n, n), np.float32)
    expected = a + share * (b - a)
    grid, out = (n // 16, n // 16), np.zeros_like(a)
    return Case(
        grid, (16, 16), [share, a, b], [out], [expected], sizes=[n], extents=[n, n], tolerance=1e-6
    )
