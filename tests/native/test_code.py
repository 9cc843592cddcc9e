"""The instructions that speed depends on, for processors other than this one too."""

import math
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

import treadle as td
from tests.compiler.programs import operations, program_of
from treadle.backends.native import runtime
from treadle.backends.native.emitter import emit
from treadle.backends.native.lookahead import leading_loads
from treadle.backends.native.schedule import schedule
from treadle.backends.native.strands import plan_strands
from treadle.backends.native.target import Target, build
from treadle.compiler import ir

X86 = "x86_64-unknown-linux-gnu"
AVX2 = Target(X86, "haswell", "+avx,+avx2,+fma,+f16c")
AVX512 = Target(X86, "skylake-avx512", AVX2.features + ",+avx512f,+avx512bw,+avx512dq,+avx512vl")
GATHERING = Target(X86, "sapphirerapids", AVX512.features + ",+avx512fp16")
NEON = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
APPLE = Target("arm64-apple-darwin", "apple-m1", "+neon")
WINDOWS = AVX2._replace(triple="x86_64-pc-windows-msvc")

X = np.zeros(8, np.float32)
MATRIX = np.zeros((8, 8), np.float32)


@pytest.fixture(scope="module", autouse=True)
def every_target():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def assembly(target, kernel, *args, **options):
    return build(emit(program_of(kernel, *args, **options), target).text, target, as_text=True)


def saxpy(a, x, y):
    i = td.grid(1)
    if i < x.size:
        y[i] += a * x[i]


@pytest.mark.parametrize(
    ("target", "fused"),
    [(AVX2, r"vfmadd\d+ps.*ymm"), (AVX512, r"vfmadd\d+ps.*zmm"), (NEON, r"fmla\s+v\d+\.4s")],
    ids=["avx2", "avx512", "neon"],
)
def test_saxpy_is_full_width_vector_code_without_gathers(target, fused):
    code = assembly(target, saxpy, 2.0, X, X)
    assert re.search(fused, code)
    assert "gather" not in code


@pytest.mark.parametrize("target", [AVX512, NEON, APPLE, WINDOWS], ids=lambda t: t.cpu)
def test_a_kernel_of_many_features_and_the_runtime_compile(target):
    def kernel(x, counts, halves):
        cells, t = td.shared.array(256, td.float32), td.threadIdx.x
        cells[t] = math.exp(x[counts[t]]) + td.shfl_down_sync(0xFFFFFFFF, x[t], 1)
        td.syncthreads()
        while td.atomic.cas(counts, 0, 0, 1):
            td.nanosleep(10)
        halves[t] = float(cells[255 - t]) + int(x[t]) // counts[1]
        print(t)

    args = X, np.zeros(8, np.int32), np.zeros(8, np.float16)
    assert "kernel" in assembly(target, kernel, *args)
    assert b"launch" in build(runtime.source(target), target, is_optimized=False)


def test_vector_math_calls_no_library():
    def kernel(x):
        i = td.grid(1)
        x[i] = math.exp(x[i]) + math.log(x[i]) + math.erf(x[i]) + math.tanh(x[i]) + x[i] ** 1.7

    assert not operations(program_of(kernel, X), "call")
    assert not re.search(r"call.*(exp|log|erf|tanh|pow)", assembly(AVX2, kernel, X))


def test_sums_of_bytes_stay_in_16_bit_lanes():
    def kernel(image):
        i, total = td.grid(1), 0
        for k in range(3):
            total += image[i + k]
        image[i] = total // 3

    assert re.search(r"add <32 x i16>", emit(program_of(kernel, np.zeros(8, "u1")), AVX2).text)


@pytest.mark.parametrize(("order", "axis"), [("C", 1), ("F", 0)])
def test_lanes_lie_along_the_axis_that_is_contiguous(order, axis):
    def kernel(a):
        x, y = td.grid(2)
        a[x, y] += 1

    plan = schedule(program_of(kernel, MATRIX.copy(order), block=(16, 16, 1)), AVX2)
    assert (plan.axis, plan.width) == (axis, 32)
    assert plan.max_run > 1


@pytest.mark.parametrize("target", [AVX2, AVX512, NEON, APPLE, WINDOWS], ids=lambda t: t.cpu)
def test_code_between_grid_barriers_is_vector_code(target):
    def kernel(x, steps):
        for _ in range(steps):
            x[td.grid(1)] = x[td.grid(1)] * x[0] + 1
            td.cg.this_grid().sync()

    assert re.search(r"vfmadd\d+ps|fmla(\.4s|\s+v\d+\.4s)", assembly(target, kernel, X, 3))


def test_clamped_and_periodic_indices_are_not_gathered():
    def kernel(x, y):
        i, n = td.grid(1), x.size
        y[i] = x[min(i + 1, n - 1)] + x[max(i - 1, 0)] + x[(i + 5) % n] + x[i - 2] + x[n - 1 - i]

    def gather(x, y):
        y[td.grid(1)] = x[td.grid(1) ** 2]

    assert "masked.gather" in emit(program_of(gather, X, X), GATHERING).text
    assert "masked.gather" not in emit(program_of(kernel, X, X), GATHERING).text


def test_early_avx512_gathers_by_lane_from_indices_stored_in_halves():
    def kernel(x, where):
        x[td.grid(1)] = x[where[td.grid(1)]]

    code = assembly(AVX512, kernel, X, np.zeros(8, np.int64), boundscheck=False)
    assert "gather" not in code
    assert re.search(r"vmov\w+\s+%ymm\d+, -?\d*\(%r[sb]p\)", code)
    assert not re.search(r"vmov\w+\s+%zmm\d+, -?\d*\(%r[sb]p\)", code)


def test_the_passes_of_a_grid_stride_loop_are_interleaved():
    def kernel(x, n):
        for i in range(td.grid(1), n, td.gridsize(1)):
            x[i] = i

    assert operations(schedule(program_of(kernel, X, 8), AVX2).program, "barrier_count")


def test_no_access_takes_the_stack_to_be_more_aligned_than_it_is():
    def kernel(x, places, total):
        i = td.grid(1)
        if i < x.size:
            td.atomic.add(total, places[i], td.atomic.add(total, 0, x[i]))

    arguments = np.zeros(16)[::2], np.zeros(8, int), np.zeros(1)
    text = emit(program_of(kernel, *arguments), AVX512).text
    slots = dict(re.findall(r"(%slot\d+) = alloca <.*, align (\d+)", text))
    accesses = re.findall(r"(?:load|store) <.*, ptr (%slot\d+)(?:, align (\d+))?", text)
    assert accesses and all(alignment == slots[slot] for slot, alignment in accesses)
    assert "andq\t$-64, %rsp" in build(text, AVX512, as_text=True)


def test_shared_atomics_find_several_addresses_before_they_update():
    def kernel(x):
        counts = td.shared.array(256, np.int32)
        td.atomic.add(counts, int(x[td.grid(1)]) & 255, 1)
        td.syncthreads()
        x[td.grid(1)] = counts[0]

    assert re.search(r"(\tincl\t.*\n){4}", assembly(AVX2, kernel, X))


@pytest.mark.parametrize(("most", "polls"), [(200, False), (10**9, True)])
def test_only_a_loop_that_may_be_long_calls_the_runtime(most, polls):
    def total(x):
        for i in range(min(len(x), most)):
            x[0] += x[i]

    assert bool(re.search(r"call.*refuel", assembly(AVX2, total, X))) == polls


@pytest.mark.skipif(llvm.llvm_version_info < (22,), reason="LLVM 20 widens the words as it loads")
def test_the_halves_of_a_product_of_words_stay_in_lanes_of_32_bits():
    def kernel(x):
        word = x[td.grid(1)]
        for _ in range(2):
            product = td.uint64(word) * 0xD2511F53
            word = td.uint32(product >> 32) ^ td.uint32(product)
        x[td.grid(1)] = word

    code = assembly(AVX2, kernel, X.view(np.uint32))
    assert "vpmuludq" in code
    assert "vpmovzxdq" not in code


def tiled_product(a, b, c):
    left, right = td.shared.array((16, 16), td.float32), td.shared.array((16, 16), td.float32)
    (x, y), tx, ty, total = td.grid(2), td.threadIdx.x, td.threadIdx.y, 0.0
    for start in range(0, a.shape[1], 16):
        left[ty, tx], right[ty, tx] = a[y, start + tx], b[start + ty, x]
        td.syncthreads()
        for k in range(16):
            total += left[ty, k] * right[k, tx]
        td.syncthreads()
    c[y, x] = total


def test_rows_share_the_loads_of_a_tile_and_the_next_tile_is_fetched():
    code = assembly(AVX2, tiled_product, MATRIX, MATRIX, MATRIX, block=(16, 16, 1))
    assert code.count("vfmadd") == 4 * 2 * 16
    assert code.count("prefetcht0") == 2 and "memcpy" not in code


def test_only_the_new_row_of_a_stencil_is_fetched():
    def kernel(a, out):
        x, y = td.grid(2)
        out[y, x] = a[y, x] + a[y + 2, x] + a[y + 2, x + 1] + a[y + 1, x]

    plan = schedule(program_of(kernel, MATRIX, MATRIX, block=(16, 16, 1)), AVX2)
    loads = [value for value in ir.operations([plan.program.root]) if value.op == "load"]
    assert leading_loads(plan.program, plan.guesses) == {loads[1]}


def test_only_streams_are_cut_into_strands():
    def gather(x, places):
        x[td.grid(1)] = x[int(places[td.grid(1)])]

    assert plan_strands(schedule(program_of(saxpy, 2.0, X, X), AVX2)).number == 2
    assert plan_strands(schedule(program_of(gather, X, X), AVX2)) is None


@pytest.mark.parametrize("target", [AVX2, NEON, APPLE, WINDOWS], ids=lambda t: t.triple)
def test_a_long_formula_and_a_divergent_loop_are_pinned_in_order(target):
    def kernel(x):
        value = x[td.threadIdx.x]
        while value < 100:
            value = value * value + 1
        x[td.threadIdx.x] = math.exp(value)

    text = emit(program_of(kernel, X), target).text
    assert "llvm.fake.use" in text and "annotation" in build(text, target, as_text=True)
