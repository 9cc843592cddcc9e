"""The shortcuts that span vectors or blocks, at the edges where they must give way."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td


@pytest.mark.parametrize(("across", "down", "is_turned"), [(16, 16, 0), (12, 6, 0), (8, 8, 1)])
def test_rows_that_share_a_tile_with_some_threads_gone(device, rng, across, down, is_turned):
    @td.jit
    def product(a, b, c, gone):
        left, right = td.shared.array((down, 8), td.int32), td.shared.array((8, across), td.int32)
        (x, y), tx, ty = td.grid(2), td.threadIdx.x, td.threadIdx.y
        if is_turned:
            x, y, tx, ty = y, x, ty, tx
        if x == gone and ty == down - 1:
            return
        total, before = td.int32(0), td.int32(0)
        for start in range(0, a.shape[1], 8):
            if tx < 8:
                left[ty, tx] = a[y, start + tx]
            if ty == 0:
                for k in range(8):
                    right[k, tx] = b[start + k, x]
            td.syncthreads()
            before = total
            for k in range(8):
                total += left[ty, k] * right[k, tx] + td.int32(ty)
            td.syncthreads()
        c[0, y, x], c[1, y, x] = before, total

    a, b = rng.integers(-9, 9, (2 * down, 24), "i4"), rng.integers(-9, 9, (24, 2 * across), "i4")
    gone = 2 * across - 1 if across > 8 else -1
    c, rows = np.zeros((2, 2 * down, 2 * across), "i4"), np.arange(2 * down)[:, None] % down
    product[(2, 2), (across, down)](a, b, c, gone)
    expected = np.array([a[:, :n] @ b[:n] + n * rows for n in (16, 24)])
    expected[:, down - 1 :: down, gone] *= gone < 0
    assert_array_equal(c, expected)


def test_a_loops_old_variable_is_read_after_its_new_one_is_made(device):
    @td.jit
    def kernel(out, passes):
        cells, t = td.shared.array(64, td.int64), td.threadIdx.x
        value = t * t
        for _ in range(passes):
            following = value * 3 + t * t
            td.syncthreads()
            cells[t] = value
            td.syncthreads()
            value = following
        out[t] = cells[63 - t] + value

    kernel[1, 64](out := np.zeros(64, int), 3)
    squares = np.arange(64) ** 2
    assert_array_equal(out, 13 * squares[::-1] + 40 * squares)


@pytest.mark.parametrize("dtype", ["i4", "f4"])
@pytest.mark.parametrize("cells", [1, 200, 5000])
def test_final_adds_all_land_once(device, rng, dtype, cells):
    @td.jit
    def kernel(keys, sums, total):
        i = td.grid(1)
        if i < keys.size:
            key = keys[i]
            td.atomic.add(sums, key, 3)
            td.atomic.sub(sums, sums.size - 1 - key, 1)
            td.atomic.add(total, 0, 1)

    keys, sums, total = rng.integers(0, cells, 20_001), np.full(cells, 99, dtype), np.ones(1, "i4")
    kernel.forall(keys.size)(keys, sums, total)
    counts = np.bincount(keys, minlength=cells)
    assert_array_equal(sums, 99 + 3 * counts - counts[::-1])
    assert total[0] == 1 + keys.size


def test_final_adds_land_though_a_later_thread_fails():
    @td.jit
    def kernel(keys, sums):
        td.atomic.add(sums, keys[td.grid(1)], 1)

    keys, sums = np.append(np.arange(64) % 4, [4] * 32), np.zeros(4, "i4")
    with td.Device("cpu"), pytest.raises(IndexError):
        kernel[1, 96](keys, sums)
    assert_array_equal(sums, [16] * 4)


@pytest.mark.parametrize("view", [np.s_[:64], np.s_[63::-1], np.s_[63:], np.s_[:62:-1]])
def test_a_thread_sees_its_own_add_where_two_views_just_meet(device, view):
    @td.jit
    def kernel(counts, other, place, seen):
        for k in range(seen.size):
            td.atomic.add(counts, 63, 1)
            seen[k] = other[place]

    whole, seen = td.zeros(127, td.int32), np.zeros(3, int)
    kernel[1, 1](whole[:64], whole[view], np.arange(127)[view].tolist().index(63), seen)
    assert seen.tolist() == [1, 2, 3]


def test_adds_in_a_grid_stride_loop(device, rng):
    @td.jit
    def kernel(keys, counts):
        for i in range(td.grid(1), keys.size, td.gridsize(1)):
            td.atomic.add(counts, keys[i], 1)

    kernel[7, 64](keys := rng.integers(0, 99, 20_001), counts := np.zeros(99, "i4"))
    assert_array_equal(counts, np.bincount(keys))


def test_a_thread_sees_its_own_add_through_another_name(device):
    @td.jit
    def kernel(counts, alias, seen, passes):
        t = td.grid(1)
        for k in range(passes):
            seen[k, t] = alias[t]
            td.atomic.add(counts, t, 1)

    counts, seen = td.zeros(64, td.int32), np.zeros((3, 64), int)
    kernel[2, 32](counts, counts, seen, 3)
    assert_array_equal(seen.T, [[0, 1, 2]] * 64)


@pytest.mark.parametrize("threads", [33, 256])
def test_strands_run_every_thread_once(device, rng, threads):
    @td.jit
    def fused(x):
        if (i := td.grid(1)) < x.size:
            x[i] += i

    @td.jit
    def by_block(x, y):
        if (i := td.grid(1)) < x.size:
            y[i] += x[i] + td.blockIdx.x

    for n in 1, 4097, 70_001, 1_000_003:
        x, y, blocks = np.zeros(n, np.int32), np.zeros(n, np.int32), -(-n // threads)
        fused[blocks, threads](x)
        by_block[blocks, threads](x, y)
        assert_array_equal(y, np.arange(n) + np.arange(n) // threads)


@pytest.mark.parametrize("shape", [(1, 5000), (700, 50), (1001, 777)])
def test_chunks_of_whole_rows_cover_a_stencil_once(device, rng, shape):
    @td.jit
    def kernel(a, out):
        x, y = td.grid(2)
        if y < a.shape[0] and x < a.shape[1]:
            out[y, x] += a[y - 1, x] - a[(y + 1) % a.shape[0], x]

    a, out = rng.integers(0, 99, shape, np.int32), np.zeros(shape, np.int32)
    kernel[(-(-shape[1] // 16), -(-shape[0] // 4)), (16, 4)](a, out)
    assert_array_equal(out, np.roll(a, 1, 0) - np.roll(a, -1, 0))


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_the_first_few_lanes_touch_only_their_own_items(device, rng, dtype):
    @td.jit
    def kernel(x):
        cells, t = td.shared.array(96, dtype), td.threadIdx.x
        cells[t] = x[t]
        td.syncthreads()
        for count in 45, 32, 7, 3, 1, 0:
            if t < count:
                cells[t] += cells[t + count]
            td.syncthreads()
        if t < 5:
            x[t] += cells[t]
        elif t < 90:
            x[t] = cells[t]

    x = rng.integers(0, 5, 96).astype(dtype)
    cells = x.copy()
    for count in 45, 32, 7, 3, 1:
        cells[:count] += cells[count : 2 * count]
    expected = np.concatenate([x[:5] + cells[:5], cells[5:90], x[90:]])
    kernel[1, 96](x)
    assert_array_equal(x, expected)
