"""2^22 reads from random places in a table of 2^18 floats."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 1 << 22
TABLE = 1 << 18


def kernel(table, index, out):
    i = td.grid(1)
    if i < out.size:
        out[i] = table[index[i]]


OPENCL = """
kernel void gather(global const float *restrict table, global const int *restrict index,
                   global float *restrict out) {
    size_t i = get_global_id(0);
    out[i] = table[index[i]];
}
"""

CUDA = """
extern "C" __global__ void gather(
    const float *__restrict__ table, const int *__restrict__ index, float *__restrict__ out,
    size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = table[index[i]];
}
"""


def loop(table, index, out):
    for i in prange(out.size):
        out[i] = table[np.uint32(index[i])]  # unsigned, to spare Numba the test for negatives


def on_arrays(xp, table, index, out):
    table.take(index, out=out)


def case(rng, n=N):
    table = rng.random(TABLE, np.float32)
    index = rng.integers(0, TABLE, n, np.int32)
    return Case(
        n // 256, 256, [table, index], [np.zeros(n, np.float32)], [table[index]], extents=[n]
    )
