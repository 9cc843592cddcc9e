"""Each shortcut of the vectoriser, at the edges where it must give way."""

import contextlib
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td


@pytest.mark.parametrize("n", [0, 1, 95, 96, 97, 10_000, 100_003])
@pytest.mark.parametrize(("blocks", "threads"), [(3, 32), (7, 33), (100, 64)])
def test_grid_stride_loops_with_state_and_early_returns(device, rng, n, blocks, threads):
    @td.jit
    def kernel(x, doubled, sums, n):
        t, total, passes = td.grid(1), 0, 0
        if t % 7 == 3:
            return
        for i in range(t, n, td.gridsize(1)):
            doubled[i] = 2 * x[i]
            total += x[i]
        i = t
        while i < x.size:
            passes += 1
            i += td.gridsize(1)
        sums[t] = total * 10_000 + passes

    size = blocks * threads
    x, doubled, sums = rng.integers(-9, 9, n), np.zeros(n, int), np.zeros(size, int)
    kernel[blocks, threads](x, doubled, sums, n)
    assert_array_equal(doubled, np.where(np.arange(n) % size % 7 == 3, 0, 2 * x))
    expected = [(x[t::size].sum() * 10_000 + len(x[t::size])) * (t % 7 != 3) for t in range(size)]
    assert_array_equal(sums, expected)


def test_a_grid_stride_loop_along_either_axis_of_a_2d_grid(device):
    @td.jit
    def kernel(a):
        x, y = td.grid(2)
        for row in range(y, a.shape[0], td.gridsize(2)[1]):
            for column in range(x, a.shape[1], td.gridsize(2)[0]):
                a[row, column] += row * 1000 + column

    for order in "CF":
        a = np.zeros((301, 203), int, order)
        kernel[(3, 5), (16, 8)](a)
        assert_array_equal(a, np.arange(301)[:, None] * 1000 + np.arange(203))


def test_powers_of_a_fast_reciprocal_root_stay_accurate(device, rng):
    @td.jit(fastmath=True)
    def kernel(x, mass, scale, out):
        i = td.grid(1)
        r = 1 / math.sqrt(x[i])
        out[0, i], out[1, i], out[2, i] = r, scale * r * r, mass[i] * r * r * r * scale

    x, mass = np.exp(rng.uniform(-20, 20, (2, 4096))).astype(np.float32)
    out, root = np.empty((3, 4096), np.float32), x.astype(float) ** -0.5
    kernel[16, 256](x, mass, np.float32(3), out)
    assert_allclose(out, [root, 3 * root**2, 3 * mass * root**3], rtol=2e-6)


def test_a_wrong_guess_never_repeats_a_store(device):
    @td.jit
    def kernel(counts, x, out):
        i = td.grid(1)
        if i < out.size:
            counts[i] += 1
            out[i] = x[i - 40] + x[min(i + 9, x.size - 1)]

    x, counts, out = np.arange(100), np.zeros(100, int), np.zeros(100, int)
    kernel[1, 128](counts, x, out)
    assert_array_equal(counts, 1)
    assert_array_equal(out, x[np.arange(100) - 40] + x[np.minimum(np.arange(100) + 9, 99)])


def test_indices_and_guards_that_wrap_within_a_vector(device):
    @td.jit
    def kernel(start, out):
        i = td.grid(1)
        if start + i > 0:
            out[0, i] = 1
        out[1, i] = td.int32(start + i)

    for start in 2**63 - 10, 2**31 - 10:
        out, values = np.zeros((2, 64), int), np.int64(start) + np.arange(64)
        kernel[1, 64](start, out)
        assert_array_equal(out, [values > 0, values.astype(np.int32)])


@pytest.mark.heavy
def test_thread_indices_past_32_bits(device):
    @td.jit
    def kernel(out):
        i = td.grid(1)
        if i >= 2**32 + 1000:
            out[i - 2**32 - 1000] = i

    out = np.zeros(24, int)
    kernel[2**22 + 1, 1024](out)
    assert_array_equal(out, 2**32 + 1000 + np.arange(24))


def test_a_racing_load_cannot_carry_an_index_past_its_check(device):
    @td.jit
    def kernel(cursor, a):
        i = cursor[0] - td.threadIdx.x * 100
        td.atomic.add(cursor, 0, 100)
        if i < 0 or i >= a.size:
            return
        td.syncthreads()
        a[i] = 1

    around = np.zeros(10_000)
    kernel[1, 64](np.zeros(1, int), around[:4])
    assert not around[4:].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_reduction_that_trusts_lockstep(dtype):
    @td.jit
    def kernel(out):
        cells, t = td.shared.array(64, dtype), td.threadIdx.x
        cells[t] = t
        td.syncthreads()
        if t < 32:
            for distance in (32, 16, 8, 4, 2, 1):
                cells[t] += cells[t + distance]
        if t == 0:
            out[0] = cells[0]

    out = np.zeros(1)
    with td.Device("cpu"):
        kernel[1, 64](out)
    assert out[0] == sum(range(64))


def test_lanes_meet_at_different_syncwarps(device):
    @td.jit
    def kernel(out):
        cell, t = td.shared.array(1, td.int64), td.threadIdx.x
        if t > 0:
            td.syncwarp()
            out[t] = cell[0]
            return
        cell[0] = out[0] = 7
        td.syncwarp()

    out = np.zeros(32)
    kernel[1, 32](out)
    assert_array_equal(out, 7)


def test_kernels_that_share_machine_code_keep_their_own_lines(device):
    def kernel(x):
        for k in range(1, 3):
            x[k] = 1

    looped = kernel

    def kernel(x):
        x[1] = 1
        x[2] = 1

    written_out = kernel

    def kernel(x):
        x[1] = 1
        x[1 + 1] = 1

    for function, line in (looped, "x[k] = 1"), (written_out, "x[2] = 1"), (kernel, "x[1 + 1] = 1"):
        with pytest.raises(IndexError) as caught:
            td.jit(function)[1, 1](np.zeros(2))
        assert line in str(caught.value)


def test_a_racing_test_around_a_barrier_drops_no_check(device):
    @td.jit
    def kernel(cursor, a):
        i = cursor[0]
        td.atomic.add(cursor, 0, -100)
        if i >= 0 and i < a.size:
            td.syncthreads()
            a[i] = 1
        cursor[1] = 1

    around = np.zeros(10_000)
    with contextlib.suppress(IndexError):
        kernel[1, 64](np.array([3200, 0]), around[:4])
    assert not around[4:].any()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
def test_a_lone_lane_stores_no_more_than_its_narrow_item(device, dtype):
    @td.jit
    def kernel(x, n):
        i = td.blockIdx.x + td.threadIdx.x
        x[td.grid(1)] = min(td.grid(1), n) + i

    memory = np.full(16, 99, dtype)
    kernel[5, 1](memory[:5], 3)
    assert_array_equal(memory, [0, 2, 4, 6, 7] + [99] * 11)
