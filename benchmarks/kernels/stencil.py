"""A five-point stencil on 2048 x 2048 floats, with a border of one around them."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 2048


def kernel(a, out):
    x, y = td.grid(2)
    if y < out.shape[0] and x < out.shape[1]:
        row = a[y + 1, x] + a[y + 1, x + 1] + a[y + 1, x + 2]
        out[y, x] = 0.2 * (row + a[y, x + 1] + a[y + 2, x + 1])


OPENCL = """
kernel void stencil(global const float *restrict a, global float *restrict out, int width) {
    size_t x = get_global_id(0), y = get_global_id(1);
    size_t pitch = width + 2, i = (y + 1) * pitch + x + 1;
    out[y * width + x] = 0.2f * (a[i - 1] + a[i] + a[i + 1] + a[i - pitch] + a[i + pitch]);
}
"""

CUDA = """
extern "C" __global__ void stencil(
    const float *__restrict__ a, float *__restrict__ out, size_t height, size_t width) {
    size_t x = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    size_t y = (size_t)blockIdx.y * blockDim.y + threadIdx.y;
    if (y >= height || x >= width)
        return;
    size_t pitch = width + 2;
    const float *above = a + y * pitch + x, *row = above + pitch, *below = row + pitch;
    out[y * width + x] = 0.2f * (row[0] + row[1] + row[2] + above[1] + below[1]);
}
"""


def loop(a, out):
    for y in prange(out.shape[0]):
        above, row, below = a[y], a[y + 1], a[y + 2]
        for x in range(out.shape[1]):
            total = row[x] + row[x + 1] + row[x + 2] + above[x + 1] + below[x + 1]
            out[y, x] = np.float32(0.2) * total


def on_arrays(xp, a, out):
    row = a[1:-1, :-2] + a[1:-1, 1:-1] + a[1:-1, 2:]
    xp.multiply(0.2, row + a[:-2, 1:-1] + a[2:, 1:-1], out=out)


def case(rng, n=N):
    a = rng.random((n + 2, n + 2), np.float32)
    expected = 0.2 * (a[1:-1, :-2] + a[1:-1, 1:-1] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1])
    grid, out = (n // 16, n // 16), np.zeros_like(expected)
    return Case(grid, (16, 16), [a], [out], [expected], sizes=[n], extents=[n, n], tolerance=1e-6)
