"""Shuffles by a constant pattern, stores that pack, and a warp that waits as one."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compiler.programs import program_of
from tests.native.test_code import AVX2, AVX512, GATHERING, NEON, assembly, every_target  # noqa: F401
from tests.native.test_processors import HOST
from treadle.backends.native import compiler, target
from treadle.backends.native.emitter import emit
from treadle.backends.native.patterns import lane_patterns
from treadle.compiler.cache import clear_all_caches
from treadle.compiler.passes.resumable import resumable_if_needed
from treadle.compiler.passes.waiting import waiting_loops

ALL = 0xFFFFFFFF
WARP = 32, 1, 1
INTS = np.zeros(64, np.int32)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with td.Device("cpu"):
        yield


@pytest.fixture(scope="module", params=["host", "avx2", "sse2"])
def processor(request):
    """This processor, and the smaller ones whose code it can run."""
    if request.param != "host" and not HOST.has({"avx2": "avx512f", "sse2": "avx2"}[request.param]):
        pytest.skip(f"the processor is no larger than {request.param}")
    smaller = {"avx2": AVX2, "sse2": target.Target(HOST.triple, "x86-64", "+sse2")}
    chosen = smaller.get(request.param, HOST)._replace(triple=HOST.triple)
    compiler.runtime.entries()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host", lambda: chosen)
        clear_all_caches()
        yield
    clear_all_caches()


def shuffle(x, out):
    t, lane = td.threadIdx.x, td.laneid
    out[0, t] = td.shfl_xor_sync(ALL, x[t], 5)
    out[1, t] = td.shfl_up_sync(ALL, x[t], 3)
    out[2, t] = td.shfl_down_sync(ALL, x[t], 16)
    out[3, t] = td.shfl_sync(ALL, x[t], (lane & -8) + 3)
    out[4, t] = td.shfl_sync(ALL, x[t], (t & 15) * 2)


@pytest.mark.parametrize("threads", [32, 96])
def test_constant_shuffles(processor, threads):
    x, out, lane = np.arange(threads, dtype="i4"), np.zeros((5, threads), "i4"), np.arange(32)
    td.jit(shuffle)[1, threads](x, out)
    up, down = np.where(lane < 3, lane, lane - 3), lane | 16
    sources = [lane ^ 5, up, down, (lane & -8) + 3, (lane & 15) * 2]
    assert_array_equal(out, [x.reshape(-1, 32)[:, source].ravel() for source in sources])


@pytest.mark.parametrize("dtype", ["?", "i2", "f8"])
def test_a_constant_shuffle_with_some_lanes_off(processor, rng, dtype):
    @td.jit
    def kernel(x, is_on):
        t = td.threadIdx.x
        if is_on[t]:
            x[t] = td.shfl_xor_sync(td.activemask(), x[t], 9)

    x, is_on = rng.integers(0, 3, 32).astype(dtype), rng.random(32) < 0.7
    others = np.arange(32) ^ 9
    expected = np.where(is_on & is_on[others], x[others], x)
    kernel[1, 32](x, is_on)
    assert_array_equal(x, expected)


def test_only_values_that_every_warp_shares_are_patterns():
    def kernel(x):
        t = td.threadIdx.x
        x[t] = td.shfl_sync(ALL, t & 7, 0) + x[t & 35]

    def patterns(threads):
        return set(lane_patterns(program_of(kernel, INTS, block=(threads, 1, 1))).values())

    low, high = (tuple(lane & mask for lane in range(32)) for mask in (7, 35))
    assert {low, high} <= patterns(32)
    assert low in patterns(64) and high not in patterns(64)
    assert not patterns(48)


def test_a_thread_index_is_no_mask_for_itself():
    @td.jit
    def kernel(x):
        t = td.threadIdx.x
        x[t] = td.shfl_xor_sync(ALL, t & t, 1)

    x = np.zeros(64, np.int32)
    kernel[1, 64](x)
    assert_array_equal(x, np.arange(64) ^ 1)


@pytest.mark.parametrize("processor_", [AVX2, GATHERING, NEON], ids=lambda t: t.cpu)
def test_a_constant_shuffle_stays_in_registers(processor_):
    def kernel(x):
        x[td.grid(1)] = td.shfl_xor_sync(ALL, x[td.grid(1)], 1)

    text = emit(program_of(kernel, INTS, boundscheck=False), processor_).text
    assert re.search(r"shufflevector <32 x i32>.*<i32 1, i32 0, i32 3, i32 2,", text)
    assert "gather" not in text


def pack(x, keep, start, out):
    staged, lane = td.shared.array(128, x.dtype), td.threadIdx.x
    for row in range(4):
        staged[32 * row + lane] = 99
    td.syncwarp()
    for row in range(len(x) // 32):
        item, is_kept = x[32 * row + lane], keep[32 * row + lane]
        ballot = td.ballot_sync(ALL, is_kept)
        if is_kept:
            staged[start + td.popc(ballot & td.lanemask_lt())] = item
        start += td.popc(ballot)
    td.syncwarp()
    for row in range(4):
        out[32 * row + lane] = staged[32 * row + lane]


@pytest.mark.parametrize("is_checked", [True, False])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
def test_a_packing_store_writes_only_its_own_items(processor, rng, dtype, is_checked):
    kernel, x = td.jit(pack, boundscheck=is_checked), np.arange(96).astype(dtype)
    for share in 0, 0.1, 0.5, 0.9, 1:
        keep = rng.random(96) < share
        for start in 0, 7, 128 - int(keep.sum()), -100:
            out, expected = np.zeros(128, dtype), np.full(128, 99)
            kernel[1, 32](x, keep, start, out)
            expected[start + np.arange(keep.sum())] = x[keep]
            assert_array_equal(out, expected)
    if is_checked:
        with pytest.raises(IndexError, match="index 128"):
            kernel[1, 32](x, np.ones(96, bool), 33, out)


def test_a_store_by_other_lanes_than_voted_does_not_pack():
    @td.jit
    def kernel(out):
        staged, lane = td.shared.array(32, td.int32), td.threadIdx.x
        staged[lane] = -1
        ballot = td.ballot_sync(ALL, out[lane] >= 0)
        if lane % 3 == 0:
            staged[td.popc(ballot & td.lanemask_lt())] = lane
        td.syncwarp()
        out[lane] = staged[lane]

    kernel[1, 32](out := np.zeros(32, "i4"))
    assert out.tolist() == [-1 if lane % 3 else lane for lane in range(32)]


@pytest.mark.parametrize("dtype", ["u1", "f4", "i8"])
@pytest.mark.parametrize(
    ("processor_", "instruction"),
    [(AVX2, r"vperm(d|ps)"), (AVX512, r"vp?compress"), (NEON, r"\bcnt\b")],
    ids=["avx2", "avx512", "neon"],
)
def test_the_instructions_that_pack(processor_, instruction, dtype):
    x = np.zeros(96, dtype)
    code = assembly(processor_, pack, x, np.zeros(96, bool), 0, x.copy(), block=WARP)
    assert re.search(instruction, code)


def pass_on(flags):
    block = td.blockIdx.x
    while td.ldcv(flags, block) == 0:
        td.nanosleep(10)
    total = td.warp.reduce(td.ldcv(flags, block), max)
    if td.threadIdx.x == 0:
        td.stcg(flags, block + 1, total + 1)


def take_turns(turn):
    while td.ldcv(turn, 0) != td.laneid:
        pass
    td.stcg(turn, 0, td.laneid + 1)
    td.syncwarp()


@pytest.mark.parametrize(
    ("kernel", "threads", "is_resumable"),
    [(pass_on, 32, False), (pass_on, 64, True), (take_turns, 32, True)],
)
def test_one_warp_that_waits_as_one_is_left_as_it_is(kernel, threads, is_resumable):
    program = program_of(kernel, INTS, block=(threads, 1, 1))
    assert (resumable_if_needed(program, waiting_loops(program)) is not program) == is_resumable


def test_waiting_makes_progress_either_way():
    flags, turn = np.r_[1, np.zeros(5000, int)], np.zeros(1, int)
    td.jit(pass_on)[5000, 32](flags)
    td.jit(take_turns)[1, 32](turn)
    assert_array_equal(flags, np.arange(5001) + 1)
    assert turn[0] == 32
