"""A histogram of 2^24 bytes, with atomics on shared memory."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 1 << 24
BINS = 256
ITEMS = 64  # the bytes that one thread counts


def kernel(data, counts):
    bins = td.shared.array(BINS, td.int32)
    t = td.threadIdx.x
    bins[t] = 0
    td.syncthreads()
    for k in range(ITEMS):
        i = (td.blockIdx.x * ITEMS + k) * td.blockDim.x + t
        if i < data.size:
            td.atomic.add(bins, data[i], 1)
    td.syncthreads()
    td.atomic.add(counts, t, bins[t])


OPENCL = """
#define BINS 256
#define ITEMS 64
kernel void histogram(global const uchar *restrict data, global int *restrict counts) {
    local int bins[BINS];
    size_t t = get_local_id(0);
    bins[t] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t k = 0; k < ITEMS; k++) {
        size_t i = (get_group_id(0) * ITEMS + k) * get_local_size(0) + t;
        atomic_add(&bins[data[i]], 1);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&counts[t], bins[t]);
}
"""

CUDA = """
constexpr int BINS = 256, ITEMS = 64;
extern "C" __global__ void histogram(
    const unsigned char *__restrict__ data, int *__restrict__ counts, size_t n) {
    __shared__ int bins[BINS];
    unsigned t = threadIdx.x;
    bins[t] = 0;
    __syncthreads();
    for (int k = 0; k < ITEMS; k++) {
        size_t i = ((size_t)blockIdx.x * ITEMS + k) * BINS + t;
        if (i < n)
            atomicAdd(&bins[data[i]], 1);
    }
    __syncthreads();
    atomicAdd(&counts[t], bins[t]);
}
"""


def loop(data, counts):
    parts = 64
    size = -(-data.size // parts)
    bins = np.empty((parts, BINS), np.int32)
    for part in prange(parts):
        own, items = bins[part], data[part * size : (part + 1) * size]
        own[:] = 0
        for i in range(items.size):
            own[items[i]] += 1
    for part in range(parts):
        for i in range(BINS):
            counts[i] += bins[part, i]


def on_arrays(xp, data, counts):
    counts += xp.bincount(data, minlength=BINS)


def case(rng, n=N):
    data = rng.integers(0, BINS, n, np.uint8)
    counts = np.zeros(BINS, np.int32)
    return Case(n // (BINS * ITEMS), BINS, [data], [counts], [np.bincount(data)], extents=[n])
