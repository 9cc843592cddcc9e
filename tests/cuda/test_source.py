"""The CUDA C++ that kernels become, and what NVRTC makes of it. None of this needs a GPU."""

import linecache
import re

import numpy as np
import pytest

import treadle as td
from tests.language.support import kernel_of

FLOATS, INTS = np.zeros(64, np.float32), np.zeros(64, np.int32)


@td.jit
def saxpy(a, x, y):
    i = td.grid(1)
    if i < x.size:
        y[i] += a * x[i]


def source_of(kernel, *args, **options):
    """The kernel's own function, without the definitions before it."""
    source = kernel.inspect(*args, stage="source", arch="sm_90", **options)
    return source[source.index('extern "C"') :]


@pytest.fixture
def ptx(needs_nvrtc):
    def of(params, body, *args, block=64, **options):
        kernel = td.jit(kernel_of(params, body), **options)
        return kernel.inspect(*args, stage="asm", arch="sm_90", block=block)

    return of


def test_the_source_has_the_users_names_and_lines():
    source = saxpy.inspect(2.0, FLOATS, FLOATS, stage="source", arch="sm_90")
    line = saxpy.py_func.__code__.co_firstlineno + 4
    assert "#include" not in source
    assert re.search(r"saxpy_kernel\(\s+f32 a_0,\s+address x_1,\s+i32 x_shape0_2,", source)
    assert re.search(rf"// y\[i\] \+= a \* x\[i\]\n#line {line}\n", source)
    assert re.search(rf'#line \d+ ".*{re.escape("test_source.py")}"', source)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a", "sm_120"])
def test_code_for_a_named_architecture(needs_nvrtc, arch):
    cubin = saxpy.compile(2.0, FLOATS, FLOATS, arch=arch)
    text = saxpy.compile(2.0, FLOATS, FLOATS, arch=arch, target_type="ptx").code.decode()
    assert (cubin.code_type, cubin.code[:4]) == ("cubin", b"\x7fELF")
    assert f".target {arch}" in text and "test_source.py" in text
    assert cubin.symbol_mapping == {"saxpy": "saxpy_kernel"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"arch": "90"}, ValueError, "like 'sm_90'"),
        ({"arch": "sm_90 -G"}, ValueError, "like 'sm_90'"),
        ({"arch": "sm_60"}, td.UnsupportedError, "sm_70 or later"),
        ({"arch": "sm_999"}, td.CUDAError, "does not know sm_999"),
        ({"arch": "sm_90", "target_type": "ltoir"}, ValueError, "'cubin' or 'ptx'"),
    ],
)
def test_a_bad_target(needs_nvrtc, options, error, message):
    with pytest.raises(error, match=message):
        saxpy.compile(2.0, FLOATS, FLOATS, **options)


def test_too_many_arguments_for_a_launch():
    with pytest.raises(td.CompileError, match="over CUDA's 4092"):
        source_of(kernel_of("x, t", "x[0] = t[0]"), FLOATS, (1.0,) * 4096)


@pytest.mark.parametrize(
    "file",
    ['a"b\\.py', "ünï/日本.py", "a\n#error x", "what??/", "/", ".", "n" * 5000],
    ids=range(7),
)
def test_the_users_text_stays_text(needs_nvrtc, file):
    source = (
        "def größe(float, __global__, 数):\n"
        "    float[0] = __global__ + \\\n"
        "        数  # */ \\\n"
        '    print("%n\\" );", float[0])  # ??/\n'
    )
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), names := {})
    code = td.jit(names["größe"]).compile(FLOATS, 1, 2, arch="sm_90", target_type="ptx").code
    assert b"st.global" in code


def test_the_checks_of_one_statement_share_a_branch():
    body = "x, y = td.grid(2)\nb[y, x] = a[y, x] + a[y + 1, x] + a[y, x + 1]"
    source = source_of(kernel_of("a, b", body), FLOATS.reshape(8, 8), FLOATS.reshape(8, 8))
    assert source.count("unlikely(") == 1
    assert source.count("goto failed") == 6


def test_short_arrays_are_indexed_in_32_bits_and_long_ones_in_64():
    long = np.broadcast_to(np.float32(0), 2**30 + 1)
    assert "i32 x_shape0" in source_of(saxpy, 2.0, long[1:], FLOATS)
    assert "i64 x_shape0" in source_of(saxpy, 2.0, long, FLOATS)


def test_a_kernel_that_cannot_fail_has_no_hidden_parameter():
    unchecked = td.jit(saxpy, boundscheck=False)
    assert "Launch" in source_of(saxpy, 2.0, FLOATS, FLOATS)
    assert "Launch" not in source_of(unchecked, 2.0, FLOATS, FLOATS)


@pytest.mark.parametrize(
    ("guard", "block", "votes"),
    [("True", 64, 0), ("t < 32", 64, 0), ("t >= 32", 64, 0), ("t // 32 == 1", 64, 0),
     ("t <= 32", 64, 1), ("t < 16", 64, 1), ("True", 48, 1), ("td.threadIdx.y < 1", (16, 4), 1)],
)  # fmt: skip
def test_a_shuffle_asks_who_is_present_only_where_lanes_may_not_be(guard, block, votes):
    body = f"t = td.threadIdx.x\nif {guard}: x[t] = td.shfl_down_sync(0xFFFFFFFF, x[t], 1)"
    assert source_of(kernel_of("x", body), FLOATS, block=block).count("__ballot_sync") == votes


@pytest.mark.parametrize(
    ("test", "is_word"), [("& 4 != 0", True), ("& 4 != 4", False), ("& 1 << 40 != 0", False)]
)
def test_a_vote_on_a_low_bit_leaves_the_test_to_ptxas(test, is_word):
    body = f"x[td.laneid] = td.ballot_sync(0xFFFFFFFF, int(x[td.laneid]) {test})"
    assert ("ballot_word" in source_of(kernel_of("x", body), FLOATS)) == is_word


def test_products_fuse_only_as_the_language_says(ptx):
    body = "p = x[0] * x[1]\nx[2] = p + x[3]"
    assert "fma" not in ptx("x", body, FLOATS)
    assert "fma" in ptx("x", body, FLOATS, fastmath=True)


def test_fast_math_uses_the_special_function_unit(ptx):
    body = "x[0] = math.log(x[1]) * math.exp(x[2]) / math.sqrt(x[3])"
    fast = ptx("x", body, FLOATS, fastmath=True)
    assert all(f"{op}.approx" in fast for op in ("lg2", "ex2", "rsqrt"))
    assert "div.rn" in ptx("x", body, FLOATS) and "div" not in fast


def test_a_small_local_array_stays_in_registers(ptx):
    body = "a = td.local.array(4, td.int32)\nfor k in range(4): a[k] = x[k]\nx[5] = a[1] * a[3]"
    assert ".local" not in ptx("x", body, INTS)


@pytest.mark.parametrize("align", [False, True])
def test_a_loop_that_waits_loads_afresh(ptx, align):
    cells = np.zeros(2, np.dtype([("pad", "u1"), ("flag", "i4")], align=align))
    assert "ld.volatile" in ptx("x", "while x[0].flag == 0: td.nanosleep(9)", cells)
