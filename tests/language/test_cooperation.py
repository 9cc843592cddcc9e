"""Indices, barriers, atomics, and threads that wait for each other."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.language.support import kernel_of

pytestmark = pytest.mark.usefixtures("device")


def test_indices():
    @td.jit
    def where(out):
        x, y, z = td.grid(3)
        for row, dim in enumerate((td.threadIdx, td.blockIdx, td.blockDim, td.gridDim)):
            out[x, y, z, row] = dim.x, dim.y, dim.z
        out[x, y, z, 4] = td.gridsize(3)
        out[x, y, z, 5] = td.laneid, td.warpsize, td.lanemask_lt()
        out[x, y, z, 6] = td.grid(1), td.grid(2)[1], td.gridsize(1)

    grid, block, size = (2, 3, 2), (5, 3, 4), (10, 9, 8)
    where[grid, block](out := np.zeros((*size, 7, 3), int))
    for position in np.ndindex(size):
        in_grid, in_block = np.divmod(position, block)
        lane = np.ravel_multi_index(in_block, block, order="F") % 32
        rest = [lane, 32, 2**lane - 1], [*position[:2], 10]
        assert_array_equal(out[position], [in_block, in_grid, block, grid, size, *rest])


def test_threads_that_returned_count_as_arrived():
    @td.jit
    def mirror(out):
        i, cells = td.threadIdx.x, td.shared.array(64, td.int32)
        if i >= 50:
            return
        cells[i] = i
        td.syncthreads()
        out[i] = cells[49 - i]

    mirror[1, 64](out := np.zeros(50))
    assert out.tolist() == list(range(49, -1, -1))


def test_threads_that_returned_before_a_barrier_of_some_blocks_stay_gone():
    @td.jit
    def kernel(n, out):
        cells, t = td.shared.array(4, td.int32), td.threadIdx.x
        for k in range(t, 4, 32):
            cells[k] = k
        if (i := td.grid(1)) >= n:
            return
        if td.blockIdx.x > 0:
            td.syncthreads()
            out[i] = cells[t % 4]

    kernel[2, 32](38, out := np.zeros(38, np.int32))
    assert out.tolist() == [0] * 32 + [0, 1, 2, 3, 0, 1]


def test_threads_that_returned_in_a_loop_with_barriers_stay_gone():
    @td.jit
    def row_sums(a, out, is_wanted, is_inner):
        tile, x, y = td.shared.array((16, 8), td.float32), td.threadIdx.x, td.threadIdx.y
        total = td.float32(0)
        if is_wanted:
            for start in range(0, a.shape[1], 8):
                for k in range(x, 8, 16):
                    tile[y, k] = a[y, start + k] if start + k < a.shape[1] else 0
                if start + 8 >= a.shape[1] and y == 3:
                    return
                td.syncthreads()
                for k in range(8):
                    total += tile[y, k]
                td.syncthreads()
            if is_inner:
                out[y, x] = total
        if not is_inner and y < out.shape[0] and x < out.shape[1]:
            out[y, x] = total

    a = np.arange(16 * 21, dtype=np.float32).reshape(16, 21)
    for is_inner in 0, 1:
        row_sums[1, (16, 16)](a, out := np.full((16, 16), -1, np.float32), 1, is_inner)
        assert (out.T == np.where(np.arange(16) == 3, -1, a.sum(axis=1))).all()


@pytest.mark.unsanitized
def test_barriers_in_divergent_flow():
    def rotate(cells, i):
        value = cells[(i + 1) % len(cells)]
        td.syncthreads()
        cells[i] = value
        td.syncthreads()

    @td.jit
    def turn(out):
        i, cells = td.threadIdx.x, td.shared.array(70, td.int64)
        cells[i] = i
        td.syncthreads()
        for _ in range(td.blockIdx.x + 1):
            if i % 3:
                rotate(cells, i)
            else:
                rotate(cells, i)
        out[td.blockIdx.x, i] = cells[i]
        for _ in range(i % 4):
            td.syncthreads()

    turn[3, 70](out := np.zeros((3, 70)))
    assert_array_equal(out, (np.arange(70) + np.arange(1, 4)[:, None]) % 70)


def test_barriers_that_vote():
    @td.jit
    def vote(out):
        i = td.threadIdx.x
        if i < 75:
            every = td.syncthreads_and(i < 75), td.syncthreads_and(i)
            some = td.syncthreads_or(i == 70), td.syncthreads_or(0.0)
            out[i] = td.syncthreads_count(i % 3), *every, *some

    vote[1, 100](out := np.zeros((75, 5)))
    assert out.tolist() == [[50, 1, 0, 1, 0]] * 75


def test_a_tree_reduction(rng):
    @td.jit
    def totals(x, out):
        i, cells = td.threadIdx.x, td.shared.array(128, td.int64)
        cells[i], width = x[td.grid(1)], 64
        while width:
            td.syncthreads() if width > 16 else td.syncwarp()
            if i < width:
                cells[i] += cells[i + width]
            width //= 2
        if i == 0:
            out[td.blockIdx.x] = cells[0]

    totals[5, 128](x := rng.integers(-99, 99, 640), out := np.zeros(5))
    assert_array_equal(out, x.reshape(5, 128).sum(1))


UPDATES = {
    "add": ("iuf", lambda old, v: old + v),
    "sub": ("iuf", lambda old, v: old - v),
    "max": ("iuf", lambda old, v: v if v > old else old),
    "min": ("iuf", lambda old, v: v if v < old else old),
    "nanmax": ("iuf", np.fmax),
    "nanmin": ("iuf", np.fmin),
    "exch": ("iuf", lambda old, v: v),
    "and_": ("iu", lambda old, v: old & v),
    "or_": ("iu", lambda old, v: old | v),
    "xor": ("iu", lambda old, v: old ^ v),
    "inc": ("u", lambda old, v: 0 if old >= v else old + 1),
    "dec": ("u", lambda old, v: v if old == 0 or old > v else old - 1),
    "cas": ("iu", lambda old, v: v if old == 3 else old),
}


def is_some_order(start, values, olds, end, update):
    """Whether the updates, made one by one in some order, see these old items and leave `end`."""
    if not values:
        return repr(start) == repr(end)
    return any(
        is_some_order(
            type(start)(update(start, values[n])),
            values[:n] + values[n + 1 :],
            olds[:n] + olds[n + 1 :],
            end,
            update,
        )
        for n, old in enumerate(olds)
        if repr(old) == repr(start)
    )


@pytest.mark.parametrize("space", ["global", "shared"])
@pytest.mark.parametrize("dtype", ["i4", "i8", "u4", "u8", "f4", "f8"])
def test_atomics(space, dtype, rng):
    names = [name for name, (kinds, _) in UPDATES.items() if dtype[0] in kinds]
    calls = "; ".join(
        f"olds[{n}, i] = td.atomic.{name}(cells, ({n}, i % 15), {'3, ' * (name == 'cas')}values[i])"
        for n, name in enumerate(names)
    )
    shared = f"td.shared.array(({len(names)}, 15), items.dtype)"
    body = f"""
        i, cells = td.grid(1), {shared if space == "shared" else "items"}
        if i < cells.size: cells.ravel()[i] = items.ravel()[i]
        td.syncthreads()
        if i < 60: {calls}
        td.syncthreads()
        if i < cells.size: items.ravel()[i] = cells.ravel()[i]
    """
    choices = np.array([0, 1, 3, 3, 6, -2, np.nan if dtype[0] == "f" else -5]).astype(dtype)
    start, values = rng.choice(choices, (len(names), 15)), rng.choice(choices, 60)
    end, olds = start.copy(), np.zeros((len(names), 60), dtype)
    kernel_of("items, values, olds", body)[1, 200](end, values, olds)
    with np.errstate(over="ignore"):
        for (n, name), cell in itertools.product(enumerate(names), range(15)):
            seen = list(values[cell::15]), list(olds[n, cell::15])
            assert is_some_order(start[n, cell], *seen, end[n, cell], UPDATES[name][1]), name


def test_atomics_across_blocks():
    @td.jit
    def count(tickets, counter, total, winner):
        i = td.grid(1)
        tickets[i] = td.atomic.add(counter, (), 1.9)
        td.atomic.add(total.x, -1, 0.5)
        if td.atomic.compare_and_swap(winner, 0, i + 1) == 0:
            td.atomic.add(winner, 1, 1)

    total, winner = np.zeros(2, td.float32x2), np.zeros(2, np.int32)
    count[300, 99](tickets := np.zeros(29700), np.array(0), total, winner)
    assert_array_equal(np.sort(tickets), np.arange(29700))
    assert total.tolist() == [(0, 0), (14850, 0)] and winner[0] > 0 and winner[1] == 1


@pytest.mark.parametrize("fence", [td.threadfence, td.threadfence_system])
def test_a_spin_lock(fence):
    @td.jit
    def add_one(lock, cell):
        while td.atomic.cas(lock, 0, 0, 1) != 0:
            pass
        cell[0] += 1
        fence()
        td.atomic.exch(lock, 0, 0)

    add_one[4, 64](np.zeros(1, np.int32), cell := np.zeros(1))
    assert cell[0] == 256


@pytest.mark.parametrize("read", ["td.atomic.add(turn, 0, 0)", "td.ldcv(turn, 0)"])
def test_a_thread_may_wait_for_a_later_one(read):
    body = f"""
        i, turn = td.threadIdx.x, td.shared.array(1, td.int32)
        turn[0] = 69
        td.syncthreads()
        while {read} != i:
            td.nanosleep(10)
        order[order[70]] = i
        order[70] += 1
        td.threadfence_block()
        td.atomic.sub(turn, 0, 1)
    """
    kernel_of("order", body)[1, 70](order := np.zeros(71, int))
    assert order.tolist() == [*range(69, -1, -1), 70]


def test_a_block_may_wait_for_an_earlier_one():
    @td.jit
    def chain(totals):
        block = td.blockIdx.x
        if td.threadIdx.x == 0:
            while (before := td.ldcv(totals, block)) == 0:
                td.nanosleep(10)
            td.atomic.exch(totals, block + 1, before + block)
        td.syncthreads()

    totals = np.array([1] + [0] * 200)
    chain[200, 64](totals)
    assert_array_equal(totals[1:], 1 + np.arange(200).cumsum())


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_each_thread_keeps_its_own_negation_across_a_barrier(dtype):
    @td.jit(boundscheck=False)
    def kernel(x, out):
        i = td.grid(1)
        a, b, c, d = -x[0, i], 3 - x[1, i] * 2, x[2, i] * -1, x[3, i] / -1
        td.syncthreads()
        out[0, i], out[1, i], out[2, i], out[3, i] = a, b, c, d

    x = np.arange(4 * 192, dtype=dtype).reshape(4, 192)
    kernel[2, 96](x, out := np.zeros_like(x))
    assert_array_equal(out, [-x[0], 3 - x[1] * 2, -x[2], -x[3]])
