"""The sum of each 256 of 2^24 floats, by a tree in shared memory: nine barriers a block."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 1 << 24
BLOCK = 256


def kernel(x, sums):
    partial = td.shared.array(BLOCK, td.float32)
    i, t = td.grid(1), td.threadIdx.x
    partial[t] = x[i] if i < x.size else 0.0
    td.syncthreads()
    half = BLOCK // 2
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        td.syncthreads()
        half //= 2
    if t == 0:
        sums[td.blockIdx.x] = partial[0]


OPENCL = """
#define BLOCK 256
kernel void block_sum(global const float *restrict x, global float *restrict sums) {
    local float partial[BLOCK];
    size_t i = get_global_id(0), t = get_local_id(0);
    partial[t] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        if (t < step)
            partial[t] += partial[t + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0)
        sums[get_group_id(0)] = partial[0];
}
"""

CUDA = """
constexpr unsigned BLOCK = 256;
extern "C" __global__ void block_sum(
    const float *__restrict__ x, float *__restrict__ sums, size_t n) {
    __shared__ float partial[BLOCK];
    unsigned t = threadIdx.x;
    size_t i = (size_t)blockIdx.x * BLOCK + t;
    partial[t] = i < n ? x[i] : 0.0f;
    __syncthreads();
    #pragma unroll
    for (unsigned half = BLOCK / 2; half > 0; half /= 2) {
        if (t < half)
            partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0)
        sums[blockIdx.x] = partial[0];
}
"""


def loop(x, sums):
    for block in prange(sums.size):
        items = x[block * BLOCK : (block + 1) * BLOCK]
        total = np.float32(0)
        for i in range(BLOCK):
            total += items[i]
        sums[block] = total


def on_arrays(xp, x, sums):
    x.reshape(-1, BLOCK).sum(axis=1, out=sums)


def case(rng, n=N):
    x = rng.random(n, np.float32)
    expected = x.reshape(-1, BLOCK).sum(axis=1)
    sums = np.zeros_like(expected)
    return Case(n // BLOCK, BLOCK, [x], [sums], [expected], extents=[n], tolerance=1e-3)
