import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from treadle.compiler.types import SCALAR_TYPES

PADDED = np.dtype(
    {"names": ["a", "b"], "formats": ["i2", "f4"], "offsets": [0, 12], "itemsize": 24}
)


def assert_same(array, expected):
    assert isinstance(array, td.Array)
    assert_array_equal(array.copy_to_host(), expected, strict=True)


@pytest.mark.parametrize("dtype", [*SCALAR_TYPES.values(), PADDED, None, int], ids=str)
@pytest.mark.parametrize("shape", [(), 0, 5, (2, 0, 3), [3, 4]], ids=str)
def test_filled_arrays(device, shape, dtype):
    assert_same(td.zeros(shape, dtype), np.zeros(shape, dtype))
    assert_same(td.ones(shape, dtype), np.ones(shape, dtype))
    assert_same(td.full(shape, 3, dtype), np.full(shape, 3, dtype))
    assert td.empty(shape, dtype).shape == np.empty(shape).shape


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
@pytest.mark.parametrize("make", [np.asarray, td.to_device])
def test_like_keeps_the_order_of_axes(device, rng, make, axes):
    host = rng.integers(9, size=(2, 3, 8), dtype=np.int16).transpose(axes)[::-1]
    model = make(host)
    assert_same(td.zeros_like(model), np.zeros_like(host))
    assert_same(td.ones_like(model, td.float32), np.ones_like(host, np.float32))
    assert_same(td.full_like(model, 2.9), np.full_like(host, 2))
    for like in (td.empty_like, td.device_array_like, td.pinned_array_like, td.mapped_array_like):
        assert (like(model).strides, like(model).dtype) == (np.empty_like(host).strides, np.int16)


@pytest.mark.parametrize("args", [(5,), (0,), (2, 9, 3), (5, 0, -2), (0, 1, 0.25), (4, None, 2)])
def test_arange(device, args):
    assert_same(td.arange(*args), np.arange(*args))
    assert_same(td.arange(*args, dtype=td.float32), np.arange(*args, dtype=np.float32))


@pytest.mark.parametrize(
    "make", [td.device_array, td.pinned_array, td.mapped_array, td.managed_array]
)
def test_orders_and_strides(device, make):
    assert make((3, 4)).strides == (32, 8)
    assert make((3, 4), np.int32, order="F").strides == (4, 12)
    array = make((3, 4), np.int32, strides=(-64, 8))
    array[...] = np.arange(12).reshape(3, 4)
    assert (array.strides, array.ravel().tolist()) == ((-64, 8), list(range(12)))


@pytest.mark.parametrize("size", [1, 3, 100, 1 << 20])
def test_memory_starts_on_a_cache_line(size):
    with td.Device("cpu"):
        for array in (td.empty(size, np.uint8), td.zeros(size), td.to_device(np.ones(size))):
            assert np.from_dlpack(array).ctypes.data % 64 == 0


@pytest.mark.parametrize(
    "value", [3, 2.5, [[1, 2], [3, 4]], np.float32(1), np.broadcast_to(np.arange(3), (2, 3))]
)
def test_to_device_takes_what_numpy_does(device, value):
    assert_same(td.to_device(value), np.asarray(value))


def test_to_device_copies(device):
    host = np.arange(4)
    x = td.to_device(host)
    host[:] = 9
    assert x.tolist() == [0, 1, 2, 3]
    assert td.to_device(x) is x
    assert td.to_device(host, to=x, copy=False).tolist() == [0, 1, 2, 3]
    assert td.to_device(host, to=x) is x
    assert x.tolist() == [9] * 4


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: td.zeros(-1), ValueError, "negative"),
        (lambda: td.zeros(2.0), TypeError, "shape must be"),
        (lambda: td.zeros((2, "3")), TypeError, "shape must be"),
        (lambda: td.zeros(2, object), TypeError, "object is not supported"),
        (lambda: td.zeros(2, [("a", "U3")]), TypeError, "U3 is not supported"),
        (lambda: td.zeros(2, order="K"), ValueError, "choose from 'C', 'F'"),
        (lambda: td.zeros(1 << 56), MemoryError, None),
        (lambda: td.zeros((1 << 40, 1 << 40)), MemoryError, "would take"),
        (lambda: td.full(2, 300, np.uint8), OverflowError, "300"),
        (lambda: td.device_array((2, 2), strides=(8,)), ValueError, "do not match"),
        (lambda: td.to_device(np.zeros(2, np.dtype("f4").newbyteorder())), TypeError, "byte order"),
        (lambda: td.to_device(["a"]), TypeError, "not supported"),
        (lambda: td.to_device(None), TypeError, "not supported"),
        (lambda: td.to_device([1], to=np.zeros(1)), TypeError, "must be an Array"),
        (lambda: td.to_device([1], stream=1), TypeError, "expected a treadle Stream"),
        (lambda: td.Array((2, 3)), TypeError, None),
    ],
)
def test_bad_input(device, call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert td.ones(2).tolist() == [1, 1]
