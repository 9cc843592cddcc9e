"""Python kernels on OpenCL devices that lack things, and the code that they get."""

import cmath
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_max_ulp

import treadle as td
from tests.compiler.programs import program_of
from tests.language.support import kernel_of
from treadle.backends.opencl.emitter import emit
from treadle.backends.opencl.source import Target


@pytest.fixture
def modest(device, monkeypatch):
    """The device, with the least that OpenCL 1.2 allows."""
    monkeypatch.setattr(device._backend, "target", Target(name="Modest"))
    return device


def functions_of(module):
    names = {"frexp", "modf", "polar", "factorial", "isqrt", "ulp", "fsum", "prod", "gcd", "lcm"}
    unary = [
        name for name in dir(module) if "(z" in _call(module, name) or "(x)" in _call(module, name)
    ]
    return [name for name in unary if name not in names]


def _call(module, name):
    signature = getattr(getattr(module, name), "__text_signature__", None) or ""
    return signature.replace("$module, ", "").replace(", /", "")


@pytest.mark.parametrize(("module", "dtype"), [(math, "f4"), (math, "f2"), (cmath, "c8")])
def test_single_precision_math_needs_no_float64(module, dtype):
    names = functions_of(module)
    assert len(names) > 15
    body = "\n".join(f"a[{n}] = module.{name}(a[{n}])" for n, name in enumerate(names))
    kernel = kernel_of("a, b", body + "\na[0] **= a[1]\nb[0] = math.isinf(b[1])", module=module)
    program = program_of(kernel.py_func, np.zeros(99, dtype), np.zeros(2, np.int32))
    assert "double" not in emit(program, Target()).text


def test_the_host_computes_what_follows_from_arguments_in_float64(modest, rng):
    @td.jit
    def step(x, dt, parts):
        x[td.grid(1)] += math.sqrt(dt / parts) * 0.1

    x = rng.random(64, np.float32)
    for dt, parts in (0.3, 7), (1e-3, 2):
        expected = x + np.float32(math.sqrt(dt / parts) * 0.1)
        step[1, 64](x, dt, parts)
        assert_array_equal(x, expected)
    assert "double" not in step.inspect(x, 0.3, 7, stage="source")


@pytest.mark.parametrize(
    "choice",
    [
        "s = 0.1 if i % 2 else 0.7",
        "s = dt if i % 3 else 2 * dt if i % 2 else 1e300",
        "s = 0.1\nif i % 2:\n    x[i] += 1\n    s = dt / 3",
        "s, t = 0.1, dt\nfor _ in range(i): s, t = t, s",
    ],
)
def test_a_choice_between_python_floats_needs_no_float64(modest, rng, choice):
    kernel = kernel_of("x, dt", f"i = td.grid(1)\n{choice}\nx[i] *= s")
    x = rng.random(32, np.float32)
    expected = x.copy()
    kernel[1, 32](x, 0.3)
    with td.Device("cpu"):
        kernel[1, 32](expected, 0.3)
    assert_array_equal(x, expected)


def test_a_choice_that_is_also_stored_keeps_its_digits(modest):
    x, y = np.zeros(2), np.zeros(2, np.float32)
    kernel_of("x, y", "i = td.grid(1)\nx[i] = 0.1 if i else 0.7")[1, 2](x, y)
    assert x.tolist() == [0.7, 0.1]
    with pytest.raises(td.UnsupportedError, match="no float64"):
        kernel_of("x, y", "i = td.grid(1)\nx[i] = y[i] = 0.1 if i else 0.7")[1, 2](x, y)


@pytest.mark.parametrize("decimals", [-1, 2, 5])
def test_rounding_to_decimals_needs_no_float64(modest, rng, decimals):
    x = rng.uniform(-99, 99, 64).astype(np.float32)
    # Without float64, a division need not round correctly.
    assert_array_max_ulp(td.round(td.to_device(x), decimals).copy_to_host(), x.round(decimals), 3)


def test_a_cluster_is_refused_with_advice_that_suits_any_gpu(device):
    config = td.core.LaunchConfig(grid=1, block=32, cluster=2)
    with pytest.raises(td.UnsupportedError, match="no clusters: use the native CPU, or CUDA"):
        td.core.launch(device.default_stream, config, kernel_of("", "pass"))


def test_float64_can_be_moved_where_it_cannot_be_computed_with(modest, rng):
    x, y = rng.random(32), np.zeros(32)
    kernel_of("x, y", "y[td.laneid] = td.shfl_xor_sync(-1, x[td.laneid], 31)")[1, 32](x, y)
    assert_array_equal(y, x[::-1])


@pytest.mark.parametrize(
    ("line", "dtype", "lack"),
    [
        ("a[0] = a[1] * 3", "f8", "Modest has no float64"),
        ("a[0] = td.grid(1) / 3", "f4", "Modest has no float64"),
        ("td.atomic.add(a, 0, 1)", "i8", "Modest has no 64-bit atomics"),
        ("td.cg.this_grid().sync()", "i4", "Modest has no grid barrier"),
    ],
)
def test_what_a_device_lacks_is_refused_at_its_line(modest, line, dtype, lack):
    with pytest.raises(td.UnsupportedError, match=lack) as caught:
        kernel_of("a", f"pass\n{line}")[1, 32](np.zeros(2, dtype))
    assert f"line 3, in kernel\n    {line}" in str(caught.value)


def test_division_and_roots_round_correctly_where_the_driver_does_not_promise_it(
    device, monkeypatch, rng
):
    if not device.has_aspect_fp64:
        pytest.skip("needs float64")
    target = device._backend.target._replace(has_exact_division=False)
    monkeypatch.setattr(device._backend, "target", target)
    x, y = rng.random((2, 4096), np.float32)
    expected = np.sqrt(x) / y
    kernel_of("x, y", "i = td.grid(1)\nx[i] = math.sqrt(x[i]) / y[i]")[16, 256](x, y)
    assert_array_equal(x, expected)


def test_more_scalars_than_a_kernel_can_have_arguments(modest):
    numbers, total = tuple(range(3, 203)), np.zeros(2, np.float32)
    kernel = kernel_of("total, numbers, half", "total[0], total[1] = sum(numbers), total[1] + half")
    kernel[1, 1](total, numbers, 0.5)
    assert total.tolist() == [sum(numbers), 0.5]
    assert "spilled" in kernel.inspect(total, numbers, 0.5, stage="source")


def test_more_arrays_than_that_are_refused(modest):
    arrays = tuple(td.zeros(1, td.int32) for _ in range(130))
    with pytest.raises(td.UnsupportedError, match="more arrays than the 128 arguments"):
        kernel_of("arrays", "for a in arrays: a[0] = 1")[1, 1](arrays)


@pytest.mark.parametrize(
    ("sub_groups", "block", "call"),
    [
        ("intel", 64, "intel_sub_group_shuffle"),
        ("khr", 64, "sub_group_shuffle"),
        ("intel", 48, "emulated_shuffle"),
        ("", 64, "emulated_shuffle"),
    ],
)
def test_warps_are_sub_groups_where_they_can_be(sub_groups, block, call):
    kernel = kernel_of("a", "a[td.grid(1)] = td.shfl_down_sync(-1, a[td.grid(1)], 1)")
    program = program_of(kernel.py_func, np.zeros(64, np.int32), block=(block, 1, 1))
    source = emit(program, Target(sub_groups=sub_groups))
    assert f" {call}" in source.text.replace(")", " ")
    assert ("barrier(" in source.text) != source.uses_sub_groups


@pytest.mark.parametrize(
    ("step", "is_held"),
    [
        ("s += x[i]", True),
        ("own[0] += x[i]", True),
        ("td.atomic.add(own, 0, x[i])", True),
        ("y[i] = x[i] + x[i]", False),
    ],
)
def test_a_float_sum_keeps_its_order(device, rng, step, is_held):
    start = "own = td.local.array(1, td.float32); own[0] = s = 0.0"
    kernel = kernel_of("x, y", f"{start}\nfor i in range(len(x)): {step}\ny[-1] = s + own[0]")
    x, y = rng.random(1000, np.float32), np.zeros(1001, np.float32)
    source = emit(program_of(kernel.py_func, x, y), Target(is_gpu=False, reorders_sums=True))
    assert ("vectorize(disable)" in source.text) == is_held
    kernel[1, 1](x, y)
    assert (y.max() == x.cumsum()[-1]) == is_held


def test_a_kernel_that_cannot_diverge_has_no_flags():
    body = "s = td.shared.array(64, td.int32)\ns[td.laneid] = 1\ntd.syncthreads()\na[0] = s[3]"
    program = program_of(kernel_of("a", body).py_func, np.zeros(1), boundscheck=False)
    assert "if (active)" not in emit(program, Target(has_float64=True)).text
