"""Clusters: their indices, their barrier, and the shared memory of their other blocks."""

import pickle
import pydoc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.language.support import kernel_of

INDICES = "threadIdx blockIdx laneid grid clusterIdx blockIdxInCluster linearBlockIdxInCluster"
SIZES = "blockDim gridDim gridsize clusterDim gridClusterDim linearClusterSize"


@pytest.fixture
def launch(device):
    """Runs a kernel to its end. The grid counts clusters."""
    if device.compute_capability < (9, 0):
        pytest.skip("needs clusters")

    def run(kernel, grid, cluster, block, *args, **options):
        config = td.core.LaunchConfig(grid=grid, cluster=cluster, block=block, **options)
        td.core.launch(device.default_stream, config, kernel, *args)
        device.sync()

    return run


@pytest.fixture
def on_cpu(device):
    if device.device_type != "cpu":
        pytest.skip("a GPU cannot tell a deadlock from a long wait")


def next_rank():
    return (td.linearBlockIdxInCluster + 1) % td.linearClusterSize


@td.jit
def where(out):
    if td.threadIdx.x == 0 and td.threadIdx.y == 1:
        own = out[td.blockIdx.x, td.blockIdx.y, td.blockIdx.z]
        dims = td.clusterIdx, td.blockIdxInCluster, td.clusterDim, td.gridClusterDim, td.gridDim
        for row, dim in enumerate(dims):
            own[row] = dim.x, dim.y, dim.z
        own[5] = td.linearBlockIdxInCluster, td.linearClusterSize, td.grid(2)[1]


def assert_places(out, grid, cluster):
    blocks = out.shape[:3]
    for block in np.ndindex(blocks):
        index, within = np.divmod(block, cluster)
        flat = np.ravel_multi_index(within, cluster, order="F"), np.prod(cluster), 2 * block[1] + 1
        assert_array_equal(out[block], [index, within, cluster, grid, blocks, flat])


@pytest.mark.parametrize("cluster", [(2, 2, 2), (3, 1, 2), (1, 5, 1)])
def test_indices(launch, cluster):
    grid = 2, 3, 2
    launch(where, grid, cluster, (3, 2), out := np.zeros((*np.multiply(grid, cluster), 6, 3), int))
    assert_places(out, grid, cluster)


def test_without_clusters_each_block_is_one(device):
    where[(2, 3, 2), (3, 2)](out := np.zeros((2, 3, 2, 6, 3), int))
    assert_places(out, (2, 3, 2), (1, 1, 1))

    @td.jit
    def mirror(out):
        i, cells = td.threadIdx.x, td.shared.array(40, td.int32)
        cells[i] = td.grid(1)
        td.cluster_sync()
        out[td.grid(1)] = td.shared.map(cells, 0)[39 - i]

    mirror[3, 40](out := np.zeros(120, int))
    assert_array_equal(out, np.arange(120).reshape(3, 40)[:, ::-1].ravel())


@pytest.mark.parametrize("name", (INDICES + " " + SIZES).split())
def test_help_gives_unit_base_and_counterpart(name):
    text = " ".join(pydoc.render_doc(getattr(td, name)).split())
    assert ("from 0" if name in INDICES.split() else "no base") in text
    assert any(f"in {unit}" in text for unit in ("threads", "blocks", "clusters"))
    assert "CUDA C++:" in text


def test_indices_pickle_by_name():
    for index in td.clusterIdx, td.clusterDim.y, td.linearClusterSize:
        assert pickle.loads(pickle.dumps(index)) is index


@pytest.mark.parametrize(("size", "threads"), [(2, 64), (3, 45), (8, 1), (16, 32)])
def test_values_go_round_the_cluster(launch, rng, size, threads):
    @td.jit
    def rotate(x, steps):
        i, cells = td.threadIdx.x, td.shared.array(64, td.float32)
        value = x[td.grid(1)]
        for step in range(steps):
            cells[i] = value
            td.cluster_sync()
            value = td.shared.map(cells, next_rank())[i] + step
            td.cluster_sync()
        x[td.grid(1)] = value

    x = rng.integers(0, 999, (2, size, threads)).astype(np.float32)
    expected = np.roll(x, -19, axis=1) + sum(range(19))
    launch(rotate, 2, size, threads, x.reshape(-1), 19)
    assert_array_equal(x, expected)


def test_each_thread_stores_to_its_own_choice_of_block(launch, rng):
    @td.jit
    def transpose(x):
        cells, rank = td.shared.array((4, 12), td.int16), td.linearBlockIdxInCluster
        column, row = td.threadIdx.x, td.threadIdx.y
        td.cluster_sync()
        td.shared.map(cells[rank, ::-1], row)[column] = x[td.clusterIdx.x, rank, row, column]
        td.cluster_sync()
        x[td.clusterIdx.x, rank, row, column] = cells[row, column]

    x = rng.integers(-999, 999, (3, 4, 4, 12)).astype(np.int16)
    expected = x.transpose(0, 2, 1, 3)[..., ::-1].copy()
    launch(transpose, 3, (1, 4), (12, 4), x)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float64])
def test_histogram_spread_over_dynamic_shared_memory(launch, rng, dtype):
    @td.jit
    def histogram(items, counts):
        bins = td.shared.array(0, counts.dtype)
        for n in range(td.threadIdx.x, bins.size, td.blockDim.x):
            bins[n] = 0
        td.cluster_sync()
        for n in range(td.grid(1), items.size, td.gridsize(1)):
            rank, place = divmod(items[n], bins.size)
            td.atomic.add(td.shared.map(bins, rank), place, 1)
        td.cluster_sync()
        for n in range(td.threadIdx.x, bins.size, td.blockDim.x):
            td.atomic.add(counts, td.linearBlockIdxInCluster * bins.size + n, bins[n])

    for bins in (7, 150):
        items, counts = rng.integers(0, 4 * bins, 3000), np.zeros(4 * bins, dtype)
        launch(histogram, 3, 4, 64, items, counts, shmem_size=bins * counts.itemsize)
        assert_array_equal(counts, np.bincount(items, minlength=4 * bins))


def test_mapped_arrays_are_sliced_viewed_and_swapped(launch):
    @td.jit
    def gather(out, swaps):
        cells, rank = td.shared.array(8, td.uint32), td.linearBlockIdxInCluster
        cells[td.threadIdx.x] = 100 * rank + td.threadIdx.x
        td.cluster_sync()
        a, b = td.shared.map(cells, rank), td.shared.map(cells, next_rank())
        for _ in range(swaps + td.threadIdx.x):
            a, b = b, a
        out[rank, td.threadIdx.x] = td.atomic.add(a[2:].view(td.uint64), 1, 0)

    launch(gather, 1, 3, 8, out := np.zeros((3, 8), np.uint64), 3)
    owners = (np.arange(3)[:, None] + (3 + np.arange(8)) % 2) % 3
    assert_array_equal(out, (100 * owners + 4) + ((100 * owners + 5) << 32))


def test_returned_threads_and_blocks_count_as_arrived_and_keep_their_memory(launch):
    @td.jit
    def collect(out):
        i, rank, cells = td.threadIdx.x, td.linearBlockIdxInCluster, td.shared.array(70, td.int64)
        cells[i] = td.grid(1)
        td.cluster_sync()
        for step in range(4):
            if rank == step or i >= 70 - 20 * step:
                return
            td.cluster_sync()
            out[td.grid(1)] += td.shared.map(cells, step)[i]

    launch(collect, 2, 4, 70, out := np.zeros(560, int))
    expected = [
        sum(280 * cluster + 70 * step + i for step in range(rank) if i < 70 - 20 * step)
        for cluster, rank, i in np.ndindex(2, 4, 70)
    ]
    assert out.tolist() == expected


def test_blocks_meet_at_different_barriers(launch):
    @td.jit
    def hand_over(out):
        i, cells = td.threadIdx.x, td.shared.array(32, td.int64)
        if td.linearBlockIdxInCluster == 1:
            cells[i] = i * i
            td.cluster_sync()
        else:
            td.cluster_sync()
            out[td.clusterIdx.x, i] = td.shared.map(cells, 1)[i]

    launch(hand_over, 3, 2, 32, out := np.zeros((3, 32), int))
    assert_array_equal(out, np.tile(np.arange(32) ** 2, (3, 1)))


@pytest.mark.unsanitized
def test_barriers_in_divergent_flow_beside_warp_operations(launch):
    def rotate(cells, i):
        value = td.shared.map(cells, next_rank())[i]
        td.cluster_sync()
        cells[i] = value + td.syncthreads_count(i % 3 == 0)
        td.cluster_sync()

    @td.jit
    def turn(out):
        i, cells = td.threadIdx.x, td.shared.array(64, td.int64)
        cells[i] = td.grid(1)
        td.cluster_sync()
        for _ in range(td.clusterIdx.x + 1):
            if i < 32:
                rotate(cells, i)
            else:
                rotate(cells, i)
        out[td.grid(1)] = td.shfl_xor_sync(0xFFFFFFFF, cells[i], 1)

    launch(turn, 2, 3, 64, out := np.zeros(384, int))
    start = np.arange(384).reshape(2, 3, 64)[..., np.arange(64) ^ 1]
    expected = [np.roll(start[n], -n - 1, axis=0) + 22 * (n + 1) for n in range(2)]
    assert_array_equal(out, np.ravel(expected))


def test_a_thread_waits_for_a_later_block(launch):
    @td.jit
    def relay(out):
        rank, box = td.linearBlockIdxInCluster, td.shared.array(1, td.int32)
        if td.threadIdx.x == 0:
            box[0] = rank == td.linearClusterSize - 1
        td.cluster_sync()
        if td.threadIdx.x == 5:
            while (token := td.atomic.add(box, 0, 0)) == 0:
                pass
            out[td.blockIdx.x] = token
            if rank:
                td.atomic.exch(td.shared.map(box, rank - 1), 0, token + 1)

    launch(relay, 3, 4, 40, out := np.zeros(12, int))
    assert out.tolist() == [4, 3, 2, 1] * 3


def test_a_whole_block_waits_in_a_loop_around_its_own_barrier(launch):
    @td.jit
    def relay(turns, out):
        rank = td.linearBlockIdxInCluster
        while not td.syncthreads_or(td.atomic.add(turns, td.clusterIdx.x, 0) == 3 - rank):
            pass
        if td.threadIdx.x == 0:
            out[td.blockIdx.x] = td.atomic.add(turns, td.clusterIdx.x, 1)

    launch(relay, 2, 4, 32, np.zeros(2, np.int32), out := np.zeros(8, int))
    assert out.tolist() == [3, 2, 1, 0] * 2


@pytest.mark.parametrize("rank", [4, -1, 2**40])
def test_the_rank_is_checked(launch, rank):
    @td.jit
    def peek(out, rank):
        cells = td.shared.array(8, td.int32)
        cells[td.threadIdx.x] = 1
        td.cluster_sync()
        is_wrong = td.blockIdx.x == 3 and td.blockIdx.y == 2 and td.threadIdx.x == 6
        out[0] = td.shared.map(cells, rank if is_wrong else 0)[0]
        td.cluster_sync()

    with pytest.raises(IndexError) as error:
        launch(peek, (2, 2), (2, 2), 8, out := np.zeros(1), rank)
    assert f"rank {rank} is out of bounds for a cluster of size 4" in str(error.value)
    assert "td.shared.map(cells, rank if" in str(error.value)
    assert "thread (6, 0, 0) of block (3, 2, 0)" in str(error.value)
    launch(peek, (2, 2), (2, 2), 8, out, 3)
    assert out[0] == 1


def test_an_index_into_another_block_is_checked(launch):
    @td.jit
    def poke(limit):
        cells = td.shared.array(15, td.int32)
        td.cluster_sync()
        place = td.threadIdx.x + 5 * td.threadIdx.y + (td.blockIdx.x == limit)
        td.shared.map(cells, next_rank())[place] = td.shfl_sync(1 << td.laneid, 1, td.laneid)
        td.cluster_sync()

    with pytest.raises(IndexError, match=r"(?s)index 15 .*thread \(4, 2, 0\) of block \(4, 0, 0\)"):
        launch(poke, 2, 3, (5, 3), 4)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("td.shared.map(x, 0)", "this block's shared arrays, not a 1-D array of float64"),
        ("td.shared.map(td.local.array(2, td.int8), 0)", "not a 1-D local array"),
        ("td.shared.map(td.shared.map(cells, 0), 0)", "not a 1-D cluster array"),
        ("td.shared.map(3, 0)", "this block's shared arrays, not int64"),
        ("td.shared.map(cells, 0.5)", "a rank must be an integer"),
    ],
)
def test_refusals(device, expression, message):
    kernel = kernel_of("x", f"cells = td.shared.array(4, td.int32)\n{expression}")
    with pytest.raises(td.CompileError, match=message):
        kernel[1, 1](np.zeros(1))


@pytest.mark.unsanitized
def test_threads_at_a_block_barrier_and_at_a_cluster_barrier_are_a_deadlock(launch, on_cpu):
    @td.jit
    def split():
        if td.blockIdx.x == 3 and td.threadIdx.x >= 32:
            td.syncthreads()
        td.cluster_sync()

    with pytest.raises(td.TreadleError, match=r"(?s)deadlock.*of block \(3, 0, 0\)"):
        launch(split, 2, 2, 64)


def test_many_clusters(launch, device, rng):
    @td.jit
    def total(x, sums):
        own = td.shared.array(1, td.int64)
        part = td.block.reduce(x[td.grid(1)], lambda a, b: a + b)
        if td.threadIdx.x == 0:
            own[0] = part
        td.cluster_sync()
        if td.linearBlockIdxInCluster == 0 and td.threadIdx.x < td.linearClusterSize:
            td.atomic.add(sums, td.clusterIdx.x, td.shared.map(own, td.threadIdx.x)[0])

    clusters = 3000 if device.device_type == "cpu" else 20
    x, sums = rng.integers(-99, 99, (clusters, 4 * 64)), np.zeros(clusters, int)
    launch(total, clusters, 4, 64, x.ravel(), sums)
    assert_array_equal(sums, x.sum(axis=1))
