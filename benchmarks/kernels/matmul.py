"""The product of 512 x 512 matrices, through 16 x 16 tiles of shared memory."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 512
TILE = 16


def kernel(a, b, c):
    tile_a = td.shared.array((TILE, TILE), td.float32)
    tile_b = td.shared.array((TILE, TILE), td.float32)
    x, y = td.grid(2)
    tx, ty = td.threadIdx.x, td.threadIdx.y
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        tile_a[ty, tx] = a[y, start + tx]
        tile_b[ty, tx] = b[start + ty, x]
        td.syncthreads()
        for k in range(TILE):
            total += tile_a[ty, k] * tile_b[k, tx]
        td.syncthreads()
    c[y, x] = total


OPENCL = """
#define TILE 16
kernel void matmul(global const float *restrict a, global const float *restrict b,
                   global float *restrict c, int n) {
    local float tile_a[TILE][TILE], tile_b[TILE][TILE];
    size_t x = get_global_id(0), y = get_global_id(1);
    size_t tx = get_local_id(0), ty = get_local_id(1);
    float total = 0.0f;
    for (int start = 0; start < n; start += TILE) {
        tile_a[ty][tx] = a[y * n + start + tx];
        tile_b[ty][tx] = b[(start + ty) * n + x];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            total += tile_a[ty][k] * tile_b[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[y * n + x] = total;
}
"""

CUDA = """
constexpr int TILE = 16;
extern "C" __global__ void matmul(
    const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c,
    size_t depth, size_t width) {
    __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
    unsigned tx = threadIdx.x, ty = threadIdx.y;
    size_t x = (size_t)blockIdx.x * TILE + tx, y = (size_t)blockIdx.y * TILE + ty;
    float total = 0.0f;
    for (size_t start = 0; start < depth; start += TILE) {
        tile_a[ty][tx] = a[y * depth + start + tx];
        tile_b[ty][tx] = b[(start + ty) * width + x];
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            total += tile_a[ty][k] * tile_b[k][tx];
        __syncthreads();
    }
    c[y * width + x] = total;
}
"""


def loop(a, b, c):
    for y in prange(a.shape[0]):
        row = c[y]
        row[:] = 0
        for k in range(a.shape[1]):
            factor = a[y, k]
            for x in range(b.shape[1]):
                row[x] += factor * b[k, x]


def on_arrays(xp, a, b, c):
    xp.matmul(a, b, out=c)


def case(rng, n=N):
    a, b = rng.standard_normal((2, n, n), np.float32)
    grid, block, c = (n // TILE, n // TILE), (TILE, TILE), np.zeros_like(a)
    return Case(
        grid,
        block,
        [a, b],
        [c],
        [a @ b],
        sizes=[n],
        extents=[n, n],
        tolerance=2e-6 * n,
        flops=2 * n**3,
    )
