"""The pull of 4,096 bodies on each other, through tiles of shared memory."""

import math

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 4096
TILE = 256


def kernel(softening, bodies, pull):
    tile = td.shared.array((4, TILE), td.float32)
    i, t = td.grid(1), td.threadIdx.x
    x, y, z = bodies[0, i], bodies[1, i], bodies[2, i]
    ax = ay = az = 0.0
    for start in range(0, bodies.shape[1], TILE):
        for field in range(4):
            tile[field, t] = bodies[field, start + t]
        td.syncthreads()
        for j in range(TILE):
            dx, dy, dz = tile[0, j] - x, tile[1, j] - y, tile[2, j] - z
            inverse = 1.0 / math.sqrt(dx * dx + dy * dy + dz * dz + softening)
            weight = tile[3, j] * inverse * inverse * inverse
            ax += dx * weight
            ay += dy * weight
            az += dz * weight
        td.syncthreads()
    pull[0, i], pull[1, i], pull[2, i] = ax, ay, az


OPENCL = """
#define TILE 256
kernel void nbody(float softening, global const float *restrict bodies,
                  global float *restrict pull, int n) {
    local float tile[4][TILE];
    size_t i = get_global_id(0), t = get_local_id(0);
    float x = bodies[i], y = bodies[n + i], z = bodies[2 * n + i];
    float ax = 0.0f, ay = 0.0f, az = 0.0f;
    for (int start = 0; start < n; start += TILE) {
        for (int field = 0; field < 4; field++)
            tile[field][t] = bodies[field * n + start + t];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < TILE; j++) {
            float dx = tile[0][j] - x, dy = tile[1][j] - y, dz = tile[2][j] - z;
            float inverse = rsqrt(dx * dx + dy * dy + dz * dz + softening);
            float weight = tile[3][j] * inverse * inverse * inverse;
            ax += dx * weight;
            ay += dy * weight;
            az += dz * weight;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    pull[i] = ax, pull[n + i] = ay, pull[2 * n + i] = az;
}
"""

CUDA = """
constexpr int TILE = 256;
extern "C" __global__ void nbody(
    float softening, const float *__restrict__ bodies, float *__restrict__ pull, size_t n) {
    __shared__ float tile[4][TILE];
    unsigned t = threadIdx.x;
    size_t i = (size_t)blockIdx.x * TILE + t;
    float x = bodies[i], y = bodies[n + i], z = bodies[2 * n + i];
    float ax = 0.0f, ay = 0.0f, az = 0.0f;
    for (size_t start = 0; start < n; start += TILE) {
        for (int field = 0; field < 4; field++)
            tile[field][t] = bodies[field * n + start + t];
        __syncthreads();
        for (int j = 0; j < TILE; j++) {
            float dx = tile[0][j] - x, dy = tile[1][j] - y, dz = tile[2][j] - z;
            float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + softening);
            float weight = tile[3][j] * inverse * inverse * inverse;
            ax += dx * weight;
            ay += dy * weight;
            az += dz * weight;
        }
        __syncthreads();
    }
    pull[i] = ax, pull[n + i] = ay, pull[2 * n + i] = az;
}
"""


def loop(softening, bodies, pull):
    for i in prange(bodies.shape[1]):
        x, y, z = bodies[0, i], bodies[1, i], bodies[2, i]
        ax = ay = az = np.float32(0)
        for j in range(bodies.shape[1]):
            dx, dy, dz = bodies[0, j] - x, bodies[1, j] - y, bodies[2, j] - z
            inverse = np.float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + softening)
            weight = bodies[3, j] * inverse * inverse * inverse
            ax += dx * weight
            ay += dy * weight
            az += dz * weight
        pull[0, i], pull[1, i], pull[2, i] = ax, ay, az


def case(rng, n=N):
    softening = np.float32(0.01)
    distinct = min(n, N)
    bodies = rng.random((4, distinct), np.float32)  # rows of x, y, z and mass
    bodies[3] /= distinct
    expected = np.empty((3, distinct), np.float32)
    for i in range(distinct):
        offsets = bodies[:3] - bodies[:3, i, None]
        squares = (offsets * offsets).sum(axis=0) + softening
        expected[:, i] = (offsets * (bodies[3] / (squares * np.sqrt(squares)))).sum(axis=1)
    # More would take NumPy too long, so each is split into equal parts, which feel the same pull.
    parts = rng.permutation(n) % distinct
    bodies, expected = bodies.take(parts, axis=1), expected.take(parts, axis=1)
    bodies[3] *= distinct / n
    inputs, pull = [softening, bodies], np.zeros_like(expected)
    # Pulls reach 1, and Intel's relaxed rsqrt gets four digits of them right.
    return Case(
        n // TILE,
        TILE,
        inputs,
        [pull],
        [expected],
        sizes=[n],
        extents=[n],
        tolerance=1e-3,
        flops=20 * n * n,
    )
