"""Creation, manipulation and the dtype functions, against NumPy."""

import array
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td

SHAPES = [(), (0,), (5,), (1, 4), (3, 0, 2), (2, 3, 4), (2, 1, 3, 2)]


def assert_same(result, expected):
    assert isinstance(result, td.Array)
    assert_array_equal(result.copy_to_host(), expected, strict=True)


def pairs(rng):
    """Arrays on the host and the device: of each shape, and also backwards and transposed."""
    for shape in SHAPES:
        host = rng.integers(99, size=shape)
        x = td.to_device(host)
        yield host, x
        if host.ndim:
            yield host[::-1].T, x[::-1].T


@pytest.mark.parametrize(
    ("args", "dtype"),
    [
        ((1000,), None),
        ((True,), None),
        ((5, 1), None),
        ((2**63 - 9, 2**63 - 1, 3), None),
        ((0.1, 70, 0.3), None),
        ((np.float32(1), np.int8(9)), None),
        ((0, 1e-300, 1e300), None),
        ((0.1, 70, 0.3), np.float32),
        ((0.1, 70, 0.3), np.float16),
        ((-3, 3, 1.5), np.int64),
        ((200, 0, -7), np.uint8),
        ((4,), np.complex64),
    ],
    ids=str,
)
def test_arange_has_numpys_bits(device, args, dtype):
    assert_same(td.arange(*args, dtype=dtype), np.arange(*args, dtype=dtype))


@pytest.mark.parametrize(
    ("ends", "dtype"),
    [((-2, 7.3), None), ((4, 4), None), ((1, 0), np.float32), ((-9, 9), int), ((1j, 2), None)],
    ids=str,
)
def test_linspace(device, ends, dtype):
    for num, endpoint in itertools.product((0, 1, 2, 301), (True, False)):
        options = {"dtype": dtype, "endpoint": endpoint}
        assert_same(td.linspace(*ends, num, **options), np.linspace(*ends, num, **options))


def test_linspace_between_ends_too_far_apart_to_subtract(device):
    assert_allclose(td.linspace(-1e308, 1e308, 5), np.linspace(-1, 1, 5) * 1e308)


def test_eye_and_triangles(device, rng):
    for shape, k in itertools.product([(0, 3), (1, 1), (4, 7), (7, 4)], (-99, -2, 0, 1, 5)):
        assert_same(td.eye(*shape, k=k, dtype=td.int8), np.eye(*shape, k=k, dtype=np.int8))
        host = np.where(rng.random((2, *shape)) < 0.3, np.nan, 1)
        assert_same(td.tril(host, k=k), np.tril(host, k))
        assert_same(td.triu(host, k=k), np.triu(host, k))
    assert_same(td.eye(3), np.eye(3))


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("lengths", [(), (3,), (2, 3), (2, 0, 4), (2, 3, 4)], ids=str)
def test_meshgrid(device, lengths, indexing):
    vectors = [np.arange(n) * n for n in lengths]
    grids = td.meshgrid(*vectors, indexing=indexing)
    for grid, expected in zip(grids, np.meshgrid(*vectors, indexing=indexing), strict=True):
        assert_same(grid, expected)
        assert grid.flags["WRITEABLE"]


def test_asarray_of_sequences_and_buffers(device):
    assert_same(td.asarray([[True, 2], (3, 4.5)]), np.array([[1, 2], [3, 4.5]]))
    assert_same(td.asarray([td.asarray(1), td.asarray(2)]), np.array([1, 2]))
    assert_same(td.asarray(range(3), dtype=td.uint8), np.arange(3, dtype=np.uint8))
    assert_same(td.asarray(array.array("h", [1, -2])), np.array([1, -2], np.int16))
    assert_same(td.asarray(b"ab"), np.array([97, 98], np.uint8))


def test_views_share_the_items(device, rng):
    def calls(rank):
        order = tuple(rng.permutation(rank).tolist())
        yield "permute_dims", order
        yield "moveaxis", order[:2], tuple(range(-len(order[:2]), 0))
        yield "flip", None
        yield "flip", order[:2]
        yield "squeeze", None
        yield from (("expand_dims", axis) for axis in range(-rank - 1, rank + 1))
        yield from [("matrix_transpose",)] * (rank > 1)

    for host, x in pairs(rng):
        views = [
            (getattr(td, name)(x, *args), getattr(np, name)(host, *args))
            for name, *args in calls(host.ndim)
            if host.ndim or name != "flip"  # NumPy gives a scalar for that.
        ]
        shape = (2, *(3 if n == 1 else n for n in host.shape))
        views.append((td.broadcast_to(x, shape), np.broadcast_to(host, shape)))
        views.append((td.reshape(x, (1, *x.shape), copy=False), host[None]))
        if host.ndim > 1:
            views += zip(td.unstack(x, axis=-1), np.unstack(host, axis=-1), strict=True)
            views.append((x.mT, host.mT))
        host += 1
        x.copy_to_device(host)
        for view, expected in views:
            assert_same(view, expected)


def test_broadcast_arrays_cannot_be_written_twice_over(device):
    column, matrix = td.broadcast_arrays(td.asarray([[1], [2]]), td.zeros((2, 3)))
    assert column.tolist() == [[1, 1, 1], [2, 2, 2]]
    assert (column.flags["WRITEABLE"], matrix.flags["WRITEABLE"]) == (False, True)


def test_reshape_copies_when_asked_or_forced(device):
    x = td.asarray([[1, 2], [3, 4]])
    results = td.reshape(x, (-1,)), td.reshape(x, (4,), copy=True), td.reshape(x.T, (-1,))
    x[0, 0] = 9
    assert [r.tolist() for r in results] == [[9, 2, 3, 4], [1, 2, 3, 4], [1, 3, 2, 4]]


def test_copies_in_other_arrangements(device, rng):
    for host, x in pairs(rng):
        for counts in (2, (), (0,), (2, 1, 3), (1, 2, 1, 1, 2)):
            assert_same(td.tile(x, counts), np.tile(host, counts))
        for axis in range(-1, host.ndim + 1):
            assert_same(td.stack([x, host + 1], axis=axis), np.stack([host, host + 1], axis))
        for axis in (None, *range(-host.ndim, 0)):
            assert_same(
                td.concat([x, host + 1, x], axis=axis), np.concat([host, host + 1, host], axis)
            )
            shift = int(rng.integers(-9, 9))
            assert_same(td.roll(x, shift, axis=axis), np.roll(host, shift, axis))
            assert_same(td.repeat(x, shift % 4, axis=axis), np.repeat(host, shift % 4, axis))
        if host.ndim:
            for shift, axis in (((1, -2, 4), (0, -1, 0)), (2, (0, -1)), ((1, 2), 0)):
                assert_same(td.roll(x, shift, axis=axis), np.roll(host, shift, axis))


def test_concat_promotes(device):
    parts = np.arange(3, dtype=np.int8), np.full(2, 200, np.uint8), np.zeros(0, np.int8)
    assert_same(td.concat(parts), np.concat(parts))


def test_repeat_by_an_array(device, rng):
    host = rng.integers(99, size=(40, 3))
    for counts, axis in ((rng.integers(4, size=40), 0), ([0, 0, 0], 1), ([2], 1), ([1, 0, 5], -1)):
        assert_same(td.repeat(host, td.asarray(counts), axis=axis), np.repeat(host, counts, axis))


def test_dtype_functions(device):
    types = td.__array_namespace_info__().dtypes()
    assert len(types) == 13
    for one, other in itertools.product(types, repeat=2):
        x, number = td.empty(0, types[one]), getattr(td, other)
        assert td.result_type(x, number) == np.result_type(one, other)
        assert td.can_cast(x, number) == np.can_cast(one, other)
        assert td.isdtype(x.dtype, (number, "bool")) == (one in (other, "bool"))
    assert td.result_type(td.int8, 1) == td.int8
    assert td.result_type(td.float32, 1j, 2.0) == td.complex64
    assert td.result_type(td.float32, np.float64(1)) == td.float64
    assert td.iinfo(td.empty(0, td.int16)) == (16, 32767, -32768, td.int16)
    largest = (2 - 2**-23) * 2**127
    assert td.finfo(td.complex64) == (32, 2**-23, largest, -largest, 2**-126, td.float32)
    assert type(td.finfo(td.float32).eps) is float


def test_the_namespace_describes_itself(device):
    x, info = td.zeros(2), td.__array_namespace_info__()
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2024.12") is td
    assert info.default_device() is device
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.default_dtypes()["real floating"] == x.dtype
    assert td.zeros((1,) * info.capabilities()["max dimensions"]).size == 1
    assert x[td.newaxis].shape == (1, 2)
    for other in info.devices():
        moved = x.to_device(other)
        assert (moved.device, moved is x, moved.tolist()) == (other, other is device, [0, 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: td.arange(0, 5, 0), ZeroDivisionError, "step"),
        (lambda x: td.arange(td.inf), ValueError, "from 0 to inf"),
        (lambda x: td.arange("3"), TypeError, "'3'"),
        (lambda x: td.arange(300, 302, dtype=td.uint8), OverflowError, "300"),
        (lambda x: td.linspace(0, 1, -1), ValueError, "-1"),
        (lambda x: td.linspace(0, 1j, 3, dtype=float), TypeError, "complex"),
        (lambda x: td.eye(-1), ValueError, "negative"),
        (lambda x: td.tril(x[0]), ValueError, r"\(3,\)"),
        (lambda x: td.meshgrid(x[0], indexing="ji"), ValueError, "'xy', 'ij'"),
        (lambda x: td.broadcast_to(x, (3, 3)), ValueError, r"\(2, 3\) to \(3, 3\)"),
        (lambda x: td.broadcast_arrays(x, x.T), ValueError, r"\(3, 2\)"),
        (lambda x: td.concat([]), ValueError, "no arrays"),
        (lambda x: td.concat([x, x.T]), ValueError, r"\(2, 3\) and \(3, 2\)"),
        (lambda x: td.concat([x, x[:, 0]], axis=1), ValueError, r"\(2, 3\) and \(2,\)"),
        (lambda x: td.stack([x, x[:1]]), ValueError, r"\(2, 3\) and \(1, 3\)"),
        (lambda x: td.expand_dims(x, axis=3), IndexError, "axis 3"),
        (lambda x: td.flip(x, axis=(0, 0)), ValueError, "repeated"),
        (lambda x: td.permute_dims(x, (0,)), ValueError, r"\(0,\)"),
        (lambda x: td.squeeze(x, 0), ValueError, r"axis 0 of shape \(2, 3\)"),
        (lambda x: td.reshape(x, (4,)), ValueError, "size 6"),
        (lambda x: td.reshape(x.T, (6,), copy=False), ValueError, "must be copied"),
        (lambda x: td.roll(x, (1, 2, 3), axis=(0, 1)), ValueError, r"\(1, 2, 3\)"),
        (lambda x: td.tile(x, (-1,)), ValueError, "negative"),
        (lambda x: td.repeat(x, -1), ValueError, "-1"),
        (lambda x: td.repeat(x, [1, -4], axis=0), ValueError, "-4"),
        (lambda x: td.repeat(x, [1, 2], axis=1), ValueError, r"\(2,\)"),
        (lambda x: td.repeat(x, 1.5), TypeError, "float64"),
        (lambda x: td.repeat(x, [2**63 - 1, 2**63 - 1, 3], axis=1), OverflowError, "int64"),
        (lambda x: x[0].mT, ValueError, r"\(3,\)"),
        (lambda x: td.iinfo(x), ValueError, "float64"),
        (lambda x: td.isdtype(x.dtype, "real"), ValueError, "'real'"),
        (lambda x: x.__array_namespace__(api_version="2099.12"), ValueError, "2099.12"),
    ],
)
def test_bad_input(device, call, error, message):
    with pytest.raises(error, match=message):
        call(td.zeros((2, 3)))


def test_transpose_takes_its_axes_once():
    with pytest.raises(TypeError, match="not both"):
        td.zeros((2, 3)).transpose(0, 1, axes=(1, 0))
