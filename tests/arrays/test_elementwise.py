"""Element-wise functions and operators give NumPy's types and results."""

import inspect
import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest

import treadle as td
from treadle.arrays import elementwise
from treadle.compiler.frontend.builtin import kernel_meaning

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FUNCTIONS = [name for name, f in vars(elementwise).items() if kernel_meaning(f)]
EDGES = {
    "bool": [False, True],
    "int8": [0, 1, 2, 7, 9, -1, -7, 127, -128],
    "float16": [0.0, 1, -1, 0.5, 2.5, 65504, 6e-8, -6e-8, np.inf, -np.inf, np.nan],
    "float32": [0.0, -0.0, 1, -1, 0.5, 2.5, -7.25, np.inf, -np.inf, np.nan],
    "complex64": [1e-5 + 1e-6j, 1 + 1j, -2.5 + 0.25j, 3, -1j],
}
# A function's operator is a kernel's own, which has tests, unless it is listed for a type here.
CASES = {
    "bool": "add bitwise_invert abs",
    "int8": "multiply floor_divide remainder bitwise_left_shift abs floor divide logical_xor",
    "float16": "nextafter",
    "float32": "remainder maximum round ceil trunc sign signbit atan2 pow",
    "complex64": "expm1 log1p round abs imag equal",
}


def assert_same(actual, expected):
    assert type(actual) is td.Array
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual.copy_to_host(), expected, rtol=1e-6)
    else:
        np.testing.assert_array_equal(actual.copy_to_host(), expected)


@pytest.mark.parametrize(("dtype", "name"), [(t, n) for t in CASES for n in CASES[t].split()])
def test_edge_values(device, dtype, name):
    function, values = getattr(td, name), np.array(EDGES[dtype], dtype)
    is_binary = "x2" in inspect.signature(function).parameters
    args = [x.ravel() for x in np.meshgrid(*[values] * (1 + is_binary))]
    if name == "log1p":  # NumPy's is not accurate near 0.
        expected = np.log1p(args[0].astype(np.complex128)).astype(dtype)
    else:
        expected = getattr(np, name)(*args)
    assert_same(function(*map(td.to_device, args)), expected)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"clip", "where", "round"}))
def test_result_types_are_numpys(name):
    function, own = getattr(td, name), getattr(np, name)
    is_binary = "x2" in inspect.signature(function).parameters
    arrays = [np.empty(0, code) for code in "?bBiqQefd"]  # With no items, nothing compiles.
    others = [[other] for other in (*arrays, 1, 1.0, True, np.float32(1))] if is_binary else [[]]
    for args in ([x, *other] for x in arrays for other in others):
        try:
            expected = own(*args).dtype
        except TypeError:
            with pytest.raises(TypeError, match=f"{name} is not defined for {args[0].dtype}"):
                function(*args)
        else:
            assert function(*args).dtype == expected, args


@pytest.mark.parametrize(
    "name", "add sub mul floordiv mod pow lshift rshift and or xor truediv".split()
)
def test_operators(device, name):
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    a, b = (np.array(x, "f4" if name == "truediv" else "i4") for x in ([9, -7, 3], [2, 3, 5]))
    x, y = td.to_device(a), td.to_device(b)
    assert_same(plain(x, y), plain(a, b))
    assert_same(getattr(y, f"__r{name}__")(a), plain(a, b))
    assert in_place(x, y) is x
    assert_same(x, plain(a, b))


def test_comparisons_and_signs(device):
    a, b = np.int32([1, 2, 3]), np.int32([2, 2, 2])
    x, y = td.to_device(a), td.to_device(b)
    for op in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
        assert_same(op(x, y), op(a, b))
    for op in (operator.neg, operator.pos, operator.invert, abs):
        assert_same(op(x - y), op(a - b))
    assert [part.tolist() for part in divmod(x, y)] == [[0, 1, 1], [1, 0, 1]]


def test_scalars(device):
    a = np.uint8([0, 100, 255])
    x = td.to_device(a)
    assert_same(x + 200, a + 200)
    assert_same(np.float32(0.5) * x, np.float32(0.5) * a)
    assert_same(x**2, a**2)
    assert_same(x**0.5, a**0.5)
    assert_same(td.add(1, 2), np.add(1, 2))
    assert type(a + x) is np.ndarray and (a + x).tolist() == [0, 200, 254]
    assert [(x < n).tolist() for n in (-1, 256, 10**400)] == [[False] * 3, [True] * 3, [True] * 3]
    assert (td.to_device([-1, 5]) < np.uint64([2**63, 5])).tolist() == [True, False]
    assert (td.to_device([1 + 1j]) ** 3).tolist() == [-2 + 2j]


def test_products_are_not_fused_across_operations(device):
    x = td.to_device(np.float32([1 + 2**-12]))
    assert (x * x - x * x).tolist() == [0]


def test_where_clip_and_round(device):
    a = np.float32([-2.25, 0.5, np.nan, 7.75])
    x, small = td.to_device(a), td.to_device(np.int8([-128, 5, 127]))
    assert_same(td.where(x > 0, x, 0), np.where(a > 0, a, 0))
    assert_same(x.clip(0, 1), a.clip(0, 1))
    assert_same(td.clip(x, max=np.float64(1)), a.clip(max=1))
    assert_same(td.clip(small, 0, 1000), np.int8([0, 5, 127]))
    assert_same(td.clip(small, np.int64(200)), np.int8([127] * 3))
    assert_same(td.clip(small, [200, -300, 0], [300, -200, 9]), np.int8([127, -128, 9]))
    assert_same(td.clip(small.view(td.uint8), max=np.int8(-1)), np.uint8([0] * 3))
    assert_same(x.round(1), a.round(1))


def test_bad_input_leaves_the_operands(device):
    x, read_only = td.to_device(np.int8([1, 2, 3])), td.broadcast_to(td.ones(1, td.int8), (3,))
    for call, error, message in [
        (lambda: x + td.zeros(4), ValueError, r"\(3,\) and \(4,\)"),
        (lambda: operator.iadd(x, td.zeros((2, 3), td.int8)), ValueError, r"\(2, 3\).*\(3,\)"),
        (lambda: operator.iadd(x, 0.5), TypeError, "float64.*int8"),
        (lambda: operator.iadd(x, 300), OverflowError, "300.*int8"),
        (lambda: operator.ipow(x, -1), ValueError, "power -1"),
        (lambda: td.add(x, x, out=read_only), ValueError, "read-only"),
        (lambda: td.add(x, x, out=np.zeros(3)), TypeError, "ndarray"),
        (lambda: td.less(x, 1j), TypeError, "int8 and complex"),
        (lambda: td.sin(td.zeros(2, "i4,i4")), TypeError, "sin is not defined"),
        (lambda: td.sin("a"), TypeError, "<U1"),
        (lambda: x + None, TypeError, "unsupported operand"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert x.tolist() == [1, 2, 3]


def test_arrays_on_two_devices_are_refused(device):
    if (cpu := td.Device("cpu")) is device:
        pytest.skip("there is one device")
    elsewhere = td.ones(3, device=cpu)
    with pytest.raises(ValueError, match=f"{device.filter_string} and {cpu.filter_string}"):
        td.ones(3) + elsewhere
    assert (elsewhere + np.ones(3)).device is cpu


def test_the_same_functions_work_in_kernels(device):
    @td.jit
    def kernel(x):
        x[0] = td.where(x[0] > 0, td.minimum(td.abs(x[1]), 9, x[2]), td.clip(x[0], max=1))

    kernel = pickle.loads(pickle.dumps(kernel))
    kernel[1, 1](x := td.to_device([1, -4, 5]))
    assert x.tolist() == [4, -4, 5]


def test_naming_a_function_loads_no_algorithm():
    code = (
        "import sys, treadle as td; td.sin, td.ones(9); assert 'treadle.compute' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
