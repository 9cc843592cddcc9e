"""Cooperative grids: the barrier of all blocks, and blocks that wait for each other."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.kernel.conftest import python, write  # noqa: F401
from tests.language.support import kernel_of


@pytest.fixture
def device(device):
    if not device.properties.cooperative_launch:
        pytest.skip("needs cooperative launches")
    return device


@pytest.fixture
def launch(device):
    def run(kernel, *args, **options):
        if options.get("cluster") and device.compute_capability < (9, 0):
            pytest.skip("needs clusters")
        td.core.launch(device.default_stream, td.core.LaunchConfig(**options), kernel, *args)
        device.sync()

    return run


@pytest.fixture
def cpu():
    """For what only the CPU promises."""
    with td.Device("cpu") as device:
        yield device


def shift(group, x, i):
    value = x[(i + 37) % len(x)]
    group.sync()
    x[i] = value + 1
    group.sync()


@td.jit
def rotate(x, steps):
    grid = td.cg.this_grid()
    for _ in range(steps):
        shift(grid, x, td.grid(1))


def rotated(x, steps):
    return np.roll(x, -37 * steps) + steps


@pytest.mark.parametrize(("blocks", "threads"), [(1, 1), (4, 64), (3, 45)])
def test_all_blocks_see_each_step(device, rng, blocks, threads):
    x = rng.integers(0, 999, blocks * threads)
    expected = rotated(x, 20)
    rotate[blocks, threads](x, 20)
    assert_array_equal(x, expected)


def test_shared_and_local_memory_last_across_the_barrier(device, rng):
    @td.jit
    def smooth(a, b, totals, steps):
        x, y = td.grid(2)
        tile, history = td.shared.array(0, td.int64), td.local.array(5, td.int64)
        rank = td.threadIdx.x + td.blockDim.x * td.threadIdx.y
        tile[rank] = a[y, x]
        for step in range(steps):
            history[step] = b[y, x] = a[y - 1, x] + a[y, x - 1]
            a, b = b, a
            td.cg.this_grid().sync()
        totals[y, x] = tile[len(tile) - 1 - rank] + history[(x + y) % steps]

    start = rng.integers(0, 9, (6, 16))
    smooth[(2, 2), (8, 3), 0, 24 * 8](start.copy(), start.copy(), totals := start * 0, 5)
    states = [start]
    for _ in range(5):
        states.append(np.roll(states[-1], 1, 0) + np.roll(states[-1], 1, 1))
    mirrored = start.reshape(2, 3, 2, 8)[:, ::-1, :, ::-1].reshape(6, 16)
    assert_array_equal(totals, mirrored + np.choose(np.indices((6, 16)).sum(0) % 5, states[1:]))


def test_returned_threads_and_blocks_count_as_arrived(device, rng):
    @td.jit
    def total(x):
        i, half = td.grid(1), len(x) // 2
        while half:
            if i >= half:
                return
            x[i] += x[i + half]
            td.cg.this_grid().sync()
            half //= 2

    x = rng.integers(-99, 99, 256)
    expected = x.sum()
    total[4, 40](x)
    assert x[0] == expected


@pytest.mark.unsanitized
def test_barriers_in_divergent_flow_beside_a_lock_and_warp_operations(device):
    @td.jit
    def turn(x, lock, votes):
        i, grid = td.grid(1), td.cg.this_grid()
        for _ in range(3):
            if td.threadIdx.x < 32:
                shift(grid, x, i)
                votes[i] += td.popc(td.ballot_sync(0xFFFFFFFF, i % 4 == 0))
            else:
                shift(grid, x, i)
            if td.threadIdx.x % 32 == 3:
                while td.atomic.cas(lock, 0, 0, 1):
                    pass
                td.atomic.exch(lock, 1, td.atomic.add(lock, 1, 0) + 1)
                td.atomic.exch(lock, 0, 0)

    turn[3, 64](x := np.arange(192), lock := np.zeros(2, np.int32), votes := np.zeros(192, int))
    assert_array_equal(x, rotated(np.arange(192), 3))
    assert lock.tolist() == [0, 18]
    assert votes.tolist() == ([24] * 32 + [0] * 32) * 3


def test_a_cooperative_launch_lets_a_block_wait_for_a_later_one(launch):
    @td.jit
    def relay(turn, out):
        if td.threadIdx.x == 1:
            while td.atomic.add(turn, 0, 0) != td.gridDim.x - 1 - td.blockIdx.x:
                td.nanosleep(20)
            out[td.blockIdx.x] = td.atomic.add(turn, 0, 1)

    turn, out = np.zeros(1, np.int32), np.zeros(12, int)
    relay[1, 32](turn.copy(), out)  # The code of an ordinary launch would not do.
    launch(relay, turn, out, grid=12, block=32, is_cooperative=True)
    assert out.tolist() == list(range(11, -1, -1))


def test_clusters_in_a_cooperative_grid(launch):
    @td.jit
    def exchange(x, steps):
        i, cells = td.grid(1), td.shared.array(32, td.int64)
        for _ in range(steps):
            cells[td.threadIdx.x] = x[i]
            td.cluster_sync()
            x[i] = td.shared.map(cells, 1 - td.linearBlockIdxInCluster)[td.threadIdx.x]
            td.cg.this_grid().sync()
            shift(td.cg.this_grid(), x, i)

    expected = np.arange(128)
    launch(exchange, x := expected.copy(), 18, grid=2, cluster=2, block=32)
    for _ in range(18):
        expected = rotated(expected.reshape(2, 2, 32)[:, ::-1].ravel(), 1)
    assert_array_equal(x, expected)


def test_an_error_ends_the_launch_and_names_its_thread(device):
    @td.jit
    def overrun(x):
        for step in range(len(x)):
            x[td.threadIdx.x + (step == 2 and td.blockIdx.y == 1)] = step
            td.cg.this_grid().sync()

    with pytest.raises(IndexError, match=r"thread \(39, 0, 0\) of block \(0, 1, 0\)"):
        overrun[(1, 3), 40](np.zeros(40))
    rotate[2, 32](x := np.arange(64), 2)
    assert_array_equal(x, rotated(np.arange(64), 2))


def test_a_grid_that_cannot_be_resident_is_refused(device):
    x = np.arange(64)
    with pytest.raises(td.LaunchError, match="cooperative"):
        rotate[100_000, 64](x, 1)
    assert_array_equal(x, np.arange(64))


@pytest.mark.parametrize(
    ("threads", "shared_bytes", "each"), [(1024, 0, 2), (200, 0, 9), (1, 0, 32), (32, 57 << 10, 3)]
)
def test_the_cpu_holds_what_an_h100_does(cpu, threads, shared_bytes, each):
    x = np.arange(132 * each * threads)
    with pytest.raises(td.LaunchError, match=f"over the limit of {132 * each}:"):
        rotate[132 * each + 1, threads, 0, shared_bytes](x, 3)
    rotate[132 * each, threads, 0, shared_bytes](x, 3)
    assert_array_equal(x, rotated(np.arange(len(x)), 3))


@pytest.mark.parametrize(
    ("condition", "other", "place"),
    [
        ("td.blockIdx.x == 3", "td.cluster_sync", r"thread \(7, 0, 0\) of block \(3, 0, 0\)"),
        ("td.grid(1) == 50", "td.cluster_sync", r"block \(1, 0, 0\)"),
        ("td.grid(1) == 100", "td.syncthreads", r"block \(2, 0, 0\)"),
    ],
)
@pytest.mark.unsanitized
def test_threads_at_different_kinds_of_barrier_are_a_deadlock(cpu, condition, other, place):
    body = f"""
        if td.threadIdx.x < 7:
            return
        if {condition}:
            {other}()
        td.cg.this_grid().sync()
    """
    config = td.core.LaunchConfig(grid=2, cluster=2, block=40)
    with pytest.raises(td.TreadleError, match=f"(?s)deadlock.*{place}"):
        td.core.launch(cpu.default_stream, config, kernel_of("", body))
        cpu.sync()


PRELUDE = """
        import os, signal, threading, time
        import numpy as np, treadle as td

        (cpu := td.Device("cpu")).set_current()

        @td.jit
        def count(x, steps):
            for _ in range(steps):
                value = x[td.grid(1) - 300]
                td.cg.this_grid().sync()
                x[td.grid(1)] = value + 1
                td.cg.this_grid().sync()

        def counted(blocks):
            count[blocks, 256](x := np.arange(blocks * 256), 500)
            return (x == np.roll(np.arange(x.size), 300 * 500) + 500).all()
"""


@pytest.mark.parametrize("cores", [1, 5, 200, 1000])
def test_the_resident_blocks_of_any_cpu_launch(cpu, monkeypatch, cores):
    x, hardware = np.arange(32), cpu._backend.hardware._replace(multiprocessor_count=cores)
    monkeypatch.setattr(cpu._backend, "hardware", hardware)
    for threads, shared_bytes in (32, 0), (1024, 0), (32, 200 << 10):
        rotate[1, threads](x, 0)
        each = rotate.occupancy.max_active_blocks_per_multiprocessor(threads, shared_bytes)
        blocks = each * cores
        rotate[blocks, threads, 0, shared_bytes](x := np.arange(blocks * threads), 1)
        assert_array_equal(x, rotated(np.arange(len(x)), 1))


@pytest.mark.unsanitized
def test_a_grid_ends_while_another_stream_has_all_the_workers(python):  # noqa: F811
    script = """
        @td.jit
        def occupy(flags):
            td.atomic.add(flags, 0, 1)
            while not td.atomic.add(flags, 1, 0):
                td.nanosleep(100)

        flags = td.mapped_array(2, np.int64)
        flags[:] = 0
        occupy[3, 1, (other := cpu.create_stream())](td.asarray(flags))
        while flags[0] < 3:
            time.sleep(0.001)
        print(counted(40))
        flags[1] = 1
        other.sync()
        print(counted(40))
    """
    assert python(PRELUDE + script, TREADLE_NUM_THREADS="3").split() == ["True"] * 2


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_grids_and_clusters(python):  # noqa: F811
    script = """
        @td.jit
        def meet(x, steps):
            for _ in range(steps):
                x[td.grid(1)] += 1
                td.cluster_sync()

        def send():
            while x.max() < 1000:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for stream in (cpu.default_stream, cpu.create_stream()):
            for kernel in (count, meet):
                x, config = np.zeros(1024, int), td.core.LaunchConfig(grid=2, cluster=2, block=256)
                try:
                    threading.Thread(target=send).start()
                    td.core.launch(stream, config, kernel, x, 1 << 62)
                except KeyboardInterrupt:
                    print(counted(4))
    """
    assert python(PRELUDE + script, TREADLE_NUM_THREADS="2").split() == ["True"] * 4
