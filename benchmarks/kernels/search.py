"""2^19 binary searches among 2^16 keys, half of them in vain. Each stops when it finds its key."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 1 << 19
KEYS = 1 << 16


def kernel(keys, queries, places):
    i = td.grid(1)
    if i < queries.size:
        query = queries[i]
        low, high, place = 0, keys.size, -1
        while low < high:
            middle = (low + high) // 2
            key = keys[middle]
            if key == query:
                place = middle
                break
            if key < query:
                low = middle + 1
            else:
                high = middle
        places[i] = place


OPENCL = """
kernel void search(global const int *restrict keys, global const int *restrict queries,
                   global int *restrict places, int n) {
    size_t i = get_global_id(0);
    int query = queries[i];
    int low = 0, high = n, place = -1;
    while (low < high) {
        int middle = (low + high) / 2;
        int key = keys[middle];
        if (key == query) {
            place = middle;
            break;
        }
        if (key < query)
            low = middle + 1;
        else
            high = middle;
    }
    places[i] = place;
}
"""

CUDA = """
extern "C" __global__ void search(
    const int *__restrict__ keys, const int *__restrict__ queries, int *__restrict__ places,
    size_t key_count, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;
    int query = queries[i];
    size_t low = 0, high = key_count;
    long long place = -1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int key = keys[middle];
        if (key == query) {
            place = middle;
            break;
        }
        if (key < query)
            low = middle + 1;
        else
            high = middle;
    }
    places[i] = place;
}
"""


def loop(keys, queries, places):
    for i in prange(queries.size):
        query = queries[i]
        low, high, place = 0, keys.size, -1
        while low < high:
            middle = (low + high) >> 1
            key = keys[np.uint64(middle)]  # unsigned, to spare Numba the test for negatives
            if key == query:
                place = middle
                break
            if key < query:
                low = middle + 1
            else:
                high = middle
        places[i] = place


def on_arrays(xp, keys, queries, places):
    nearest = xp.searchsorted(keys[:-1], queries)
    places[...] = xp.where(keys[nearest] == queries, nearest, -1)


def case(rng, n=N):
    keys = np.sort(rng.choice(2 * KEYS, KEYS, replace=False)).astype(np.int32)
    queries = rng.integers(0, 2 * KEYS, n, np.int32)
    expected = np.where(np.isin(queries, keys), np.searchsorted(keys, queries), -1)
    inputs, places = [keys, queries], np.zeros(n, np.int32)
    return Case(n // 256, 256, inputs, [places], [expected], sizes=[KEYS], extents=[KEYS, n])
