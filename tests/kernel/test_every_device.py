"""What is easy where the host runs the kernel, and must come out the same where it does not."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.language.support import kernel_of
from treadle import core
from treadle.compiler.cache import clear_all_caches

pytestmark = pytest.mark.usefixtures("device")


@td.jit
def chain(first, second):
    first[1] = 5
    second[1] = second[0] + 1


def test_host_arrays_that_overlap_still_do():
    whole = np.zeros(6, np.int16)
    chain[1, 1](whole[1:], whole[2::3])
    assert whole.tolist() == [0, 0, 5, 0, 0, 6]
    chain[1, 1](whole[::-1], whole[4:])
    assert whole.tolist() == [0, 0, 5, 0, 5, 6]


def test_an_empty_host_array_beside_others():
    @td.jit
    def sizes(out, *arrays):
        out[0] = arrays[0].size + 10 * arrays[1].size

    out = np.ones(3)
    sizes[1, 1](out, out[2:2], np.zeros((3, 0)))
    assert out.tolist() == [0, 1, 1]


def test_what_a_failed_launch_wrote_reaches_a_host_array():
    first = np.zeros(2)
    with pytest.raises(IndexError):
        chain[1, 1](first, np.zeros(0))
    assert first[1] == 5


def test_a_float_argument_is_rounded_as_in_a_kernel():
    @td.jit
    def scale(x, factor):
        x[0] *= factor

    for factor in (0.1, 1e300, -1e300, 1e-300, float("nan"), 1 + 2**-24 + 2**-50):
        scale[1, 1](x := np.ones(1, np.float32), factor)
        with np.errstate(over="ignore"):
            assert_array_equal(x, np.float32(factor))


def test_an_array_of_over_four_billion_items():
    @td.jit
    def peek(x, at, out):
        out[0], out[1] = x[at] + x[-at], x.size

    one, out = td.full(1, 3, td.int64), np.zeros(2, np.int64)
    for length in (7, 2**30, 2**30 + 1, 2**32 + 5):
        x = td.device_array(length, td.int64, strides=(0,))
        x[:1] = one
        peek[1, 1](x, length - 1, out)
        assert out.tolist() == [6, length]
        for at in (length, 2**33):
            with pytest.raises(IndexError, match=rf"index {at} .* shape \({length},\)"):
                peek[1, 1](x, at, out)


@pytest.mark.parametrize("short", [np.uint8, np.uint16, np.int16])
def test_a_sum_of_short_products_keeps_its_upper_half(short):
    @td.jit
    def weigh(a, c, out):
        i = td.grid(1)
        out[0] = 9 * td.uint64(a[i]) + 15 * td.uint64(a[i + 1]) + td.uint64(c[i])
        out[1] += 3 * a[i] + 5 * a[i + 1] + 7 * a[i + 2] + 9 * a[i + 3]

    top, out = int(np.iinfo(short).max), np.full(2, 2**40, np.uint64)
    weigh[1, 1](np.full(4, top, short), np.array([2**32 - 1], np.uint32), out)
    assert out.tolist() == [24 * top + 2**32 - 1, 24 * top + 2**40]


def test_threads_that_wait_for_a_failed_one_stop():
    @td.jit
    def locked(lock, x):
        while td.atomic.cas(lock, 0, 0, 1):
            pass
        x[td.grid(1) + 1] = 1
        td.atomic.exch(lock, 0, 0)

    @td.jit
    def led(x):
        is_done = td.shared.array(1, td.int32)
        is_done[0] = 0
        td.syncthreads()
        while not td.syncthreads_or(is_done[0]):
            if td.threadIdx.x == 0:
                is_done[0] = x[1]
            td.syncthreads()

    with pytest.raises(IndexError, match=r"x\[td.grid\(1\) \+ 1\]"):
        locked[2, 40](np.zeros(1, np.int32), np.zeros(1))
    with pytest.raises(IndexError, match=r"= x\[1\]"):
        led[1, 40](np.ones(1))


def test_an_error_outlives_its_kernel_and_its_stream():
    stream = td.stream()
    kernel_of("x", "x[7] = 1")[1, 1, stream](td.zeros(1))
    del stream
    clear_all_caches()
    with pytest.raises(IndexError, match="index 7"):
        td.synchronize()


def test_debug_raises_from_the_launch():
    with pytest.raises(IndexError):
        td.jit(chain, debug=True)[1, 1](td.zeros(1), td.zeros(2))


def test_lines_of_several_launches_come_in_order(capsys):
    @td.jit
    def say(n):
        print("line", n, n / 4)

    for n in range(6):
        say[1, 1](n)
        if n == 3:
            td.synchronize()
    td.synchronize()
    assert capsys.readouterr().out == "".join(f"line {n} {n / 4}\n" for n in range(6))


def test_lines_that_a_gpu_cannot_hold_are_missed_aloud(device, capsys, monkeypatch):
    if device.backend != "cuda":
        pytest.skip("the CPU writes lines as they come")
    monkeypatch.setattr("treadle.backends.cuda.mailbox.LOG_WORDS", 512)
    count, stream = td.jit(lambda: print(td.grid(1))), td.stream()
    count[4, 64, stream]()
    with pytest.warns(RuntimeWarning, match="lines were lost"):
        stream.sync()
    assert len(set(capsys.readouterr().out.split())) == 4096 // 24
    count[1, 2, stream]()
    stream.sync()
    assert sorted(capsys.readouterr().out.split()) == ["0", "1"]


def test_a_compiled_kernel_has_attributes_and_occupancy(device):
    @td.jit
    def tiled(x):
        tile = td.shared.array(3000, td.float32)
        tile[td.threadIdx.x] = x[td.threadIdx.x]
        td.syncthreads()
        x[td.threadIdx.x] = tile[td.int32(x[0])]

    with pytest.raises(RuntimeError, match=r"tiled.specialize\(\*args\)"):
        tiled.attributes.num_regs
    x = td.zeros(128, td.float32)
    assert tiled.specialize(x, block=128).attributes.shared_size_bytes == 12000
    assert tiled.attributes[device].max_threads_per_block == 1024
    blocks = tiled.occupancy.max_active_blocks_per_multiprocessor
    assert blocks(128, 0) >= blocks(128, 15_000) >= 1 > blocks(128, 1 << 30)
    assert blocks(256, 0) >= 1 > blocks(1025, 0)
    grid, block = tiled.occupancy.max_potential_block_size(0, 0)
    assert block > 128 and grid == blocks(block, 0) * device.properties.multiprocessor_count
    before = td.cache_info()[:2]
    core.launch(device.default_stream, core.LaunchConfig(grid=1, block=128), tiled, x)
    assert td.cache_info()[:2] == before


def test_one_kernel_on_every_device_in_turn():
    launch = chain[1, 1]
    for device in 2 * td.get_devices():
        with device:
            x = td.zeros(3)
            launch(x, x[1:])
            assert x.tolist() == [0, 5, 6]
        for other in set(td.get_devices()) - {device}:
            with other, pytest.raises(td.LaunchError, match="argument 1 of chain is on another"):
                launch(x, x[1:])


def test_a_loop_whose_step_a_failed_thread_was_to_give_stops():
    @td.jit
    def walk(x, n):
        step = td.shared.array(1, td.int64)
        step[0] = 0
        td.syncthreads()
        if td.threadIdx.x == 0:
            step[0] = x[1]
        td.syncthreads()
        i, stride = 0, step[0]
        while i < n:
            i += stride
            td.atomic.add(x, 0, 1)

    with pytest.raises(IndexError):
        walk[1, 8](np.ones(1, int), 5)


def test_warp_operations_beside_lanes_that_wait():
    @td.jit
    def halves(flag, out):
        t = td.threadIdx.x
        if t >= 16:
            while td.atomic.add(flag, 0, 0) < 16:
                pass
        out[t] = td.shfl_xor_sync(0xFFFF << (t & 16), t, 1)
        td.atomic.add(flag, 0, 1)

    halves[1, 32](np.zeros(1, np.int32), out := np.zeros(32, int))
    assert_array_equal(out, np.arange(32) ^ 1)


def test_lines_outlive_their_kernel(capsys):
    first, second = (kernel_of("", f"print({n})") for n in (1, 2))
    first[1, 1]()
    del first
    clear_all_caches()
    gc.collect()
    done = td.default_stream().record()
    second[1, 1]()
    done.sync()
    td.synchronize()
    assert capsys.readouterr().out == "1\n2\n"


@pytest.mark.parametrize("items", [8, 4096])
def test_an_unset_local_item_is_one_number(items):
    body = f"""
        a = td.local.array({items}, td.uint8)
        x[a[td.threadIdx.x % 2]] = 1
    """
    kernel_of("x", body)[1, 1](x := np.zeros(256, int))
    assert x.sum() == 1


def test_a_grid_barrier_takes_some_shared_memory(device):
    if not device.properties.cooperative_launch:
        pytest.skip("the device has no grid barrier")
    body = """
        a = td.shared.array(size, td.uint8)
        a[x[0]] = 7
        td.cg.this_grid().sync()
        x[0] = a[0]
    """
    kernel_of("x", body, size=(48 << 10) - 128)[1, 1](x := np.zeros(1, int))
    assert x[0] == 7
    with pytest.raises(td.CompileError, match="over the limit of 49024"):
        kernel_of("x", body, size=48 << 10)[1, 1](x)
