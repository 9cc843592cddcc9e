"""The Sobel edge filter on an image of 4096 x 4096 bytes, with a border of one around it."""

import numpy as np

import treadle as td
from benchmarks.kernels import Case
from benchmarks.peers import prange

N = 4096


def kernel(image, edges):
    x, y = td.grid(2)
    if y < edges.shape[0] and x < edges.shape[1]:
        left = image[y, x] + 2 * image[y + 1, x] + image[y + 2, x]
        right = image[y, x + 2] + 2 * image[y + 1, x + 2] + image[y + 2, x + 2]
        above = image[y, x] + 2 * image[y, x + 1] + image[y, x + 2]
        below = image[y + 2, x] + 2 * image[y + 2, x + 1] + image[y + 2, x + 2]
        edges[y, x] = min(abs(right - left) + abs(below - above), 255)


OPENCL = """
kernel void sobel(global const uchar *restrict image, global uchar *restrict edges, int width) {
    size_t x = get_global_id(0), y = get_global_id(1), pitch = width + 2;
    global const uchar *top = image + y * pitch, *middle = top + pitch, *bottom = middle + pitch;
    int left = top[x] + 2 * middle[x] + bottom[x];
    int right = top[x + 2] + 2 * middle[x + 2] + bottom[x + 2];
    int above = top[x] + 2 * top[x + 1] + top[x + 2];
    int below = bottom[x] + 2 * bottom[x + 1] + bottom[x + 2];
    edges[y * width + x] = min(abs(right - left) + abs(below - above), 255u);
}
"""

CUDA = """
extern "C" __global__ void sobel(
    const unsigned char *__restrict__ image, unsigned char *__restrict__ edges,
    size_t height, size_t width) {
    size_t x = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    size_t y = (size_t)blockIdx.y * blockDim.y + threadIdx.y;
    if (y >= height || x >= width)
        return;
    size_t pitch = width + 2;
    const unsigned char *top = image + y * pitch + x, *mid = top + pitch, *bottom = mid + pitch;
    int left = top[0] + 2 * mid[0] + bottom[0];
    int right = top[2] + 2 * mid[2] + bottom[2];
    int above = top[0] + 2 * top[1] + top[2];
    int below = bottom[0] + 2 * bottom[1] + bottom[2];
    edges[y * width + x] = min(abs(right - left) + abs(below - above), 255);
}
"""


def loop(image, edges):
    # Numba widens integers to 64 bits; the casts let LLVM keep them in 16-bit lanes.
    for y in prange(edges.shape[0]):
        top, middle, bottom = image[y], image[y + 1], image[y + 2]
        for x in range(edges.shape[1]):
            left = top[x] + 2 * middle[x] + bottom[x]
            right = top[x + 2] + 2 * middle[x + 2] + bottom[x + 2]
            above = top[x] + 2 * top[x + 1] + top[x + 2]
            below = bottom[x] + 2 * bottom[x + 1] + bottom[x + 2]
            strength = np.int16(abs(np.int16(right - left)) + abs(np.int16(below - above)))
            edges[y, x] = min(strength, np.int16(255))


def case(rng, n=N):
    image = rng.integers(100, 164, (n + 2, n + 2), np.uint8)  # only the strongest edges saturate
    wide = image.astype(np.int16)
    columns = wide[:-2] + 2 * wide[1:-1] + wide[2:]
    rows = wide[:, :-2] + 2 * wide[:, 1:-1] + wide[:, 2:]
    strength = abs(columns[:, 2:] - columns[:, :-2]) + abs(rows[2:] - rows[:-2])
    expected = np.minimum(strength, 255)
    grid, edges = (n // 16, n // 16), np.zeros((n, n), np.uint8)
    return Case(grid, (16, 16), [image], [edges], [expected], sizes=[n], extents=[n, n])
