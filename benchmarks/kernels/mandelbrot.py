"""The Mandelbrot set on 1024 x 1024 points, up to 256 steps each: a divergent loop."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 1024
STEPS = 256


def kernel(left, top, pitch, counts):
    x, y = td.grid(2)
    if y < counts.shape[0] and x < counts.shape[1]:
        cr, ci = left + td.float32(x) * pitch, top + td.float32(y) * pitch
        zr, zi = cr, ci
        n = 0
        while n < STEPS and zr * zr + zi * zi <= 4.0:
            zr, zi = zr * zr - zi * zi + cr, 2.0 * zr * zi + ci
            n += 1
        counts[y, x] = n


OPENCL = """
#define STEPS 256
kernel void mandelbrot(float left, float top, float pitch, global int *restrict counts, int width) {
    size_t x = get_global_id(0), y = get_global_id(1);
    float cr = left + (int)x * pitch, ci = top + (int)y * pitch;
    float zr = cr, zi = ci;
    int n = 0;
    while (n < STEPS && zr * zr + zi * zi <= 4.0f) {
        float next = zr * zr - zi * zi + cr;
        zi = 2.0f * zr * zi + ci;
        zr = next;
        n++;
    }
    counts[y * width + x] = n;
}
"""

CUDA = """
constexpr int STEPS = 256;
extern "C" __global__ void mandelbrot(
    float left, float top, float pitch, int *__restrict__ counts, size_t height, size_t width) {
    size_t x = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    size_t y = (size_t)blockIdx.y * blockDim.y + threadIdx.y;
    if (y >= height || x >= width)
        return;
    float cr = left + x * pitch, ci = top + y * pitch;
    float zr = cr, zi = ci;
    int n = 0;
    while (n < STEPS && zr * zr + zi * zi <= 4.0f) {
        float next = zr * zr - zi * zi + cr;
        zi = 2.0f * zr * zi + ci;
        zr = next;
        n++;
    }
    counts[y * width + x] = n;
}
"""


def loop(left, top, pitch, counts):
    for y in prange(counts.shape[0]):
        for x in range(counts.shape[1]):
            cr, ci = left + np.float32(x) * pitch, top + np.float32(y) * pitch
            zr, zi = cr, ci
            n = 0
            while n < STEPS and zr * zr + zi * zi <= np.float32(4):
                zr, zi = zr * zr - zi * zi + cr, np.float32(2) * zr * zi + ci
                n += 1
            counts[y, x] = n


def case(rng, n=N):
    left, top, pitch = np.float32([-2, -1.5, 3 / n])
    offsets = np.arange(n, dtype=np.float32) * pitch
    z = c = (left + offsets + 1j * (top + offsets[:, None])).ravel()
    live = np.arange(n * n)
    expected = np.zeros(n * n, np.int32)
    for _ in range(STEPS):
        is_inside = abs(z) <= 2
        z, c, live = z[is_inside], c[is_inside], live[is_inside]
        expected[live] += 1
        z = z * z + c
    counts = np.full((n, n), -1, np.int32)
    grid = (n // 16, n // 16)
    # Orbits at the edge of the set are chaotic: their length depends on the last bit.
    return Case(
        grid,
        (16, 16),
        [left, top, pitch],
        [counts],
        [expected.reshape(n, n)],
        sizes=[n],
        extents=[n, n],
        outliers=0.005,
        flops=8 * int(expected.sum()),
    )
