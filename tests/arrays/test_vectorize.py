"""`map`, `vectorize` and `guvectorize` apply the user's own functions."""

import numpy as np
import pytest

import treadle as td


def test_map_fuses_and_broadcasts(device, rng):
    a, b = rng.random((2, 5, 40), np.float32)
    result = td.map(lambda a, b, c: a * td.sin(b) + c, td.to_device(a), b[0], 0.5)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result.copy_to_host(), a * np.sin(b[0]) + 0.5, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1500,), (50, 3), (33, 70)])
def test_map_calls_once_for_each_item(device, shape):
    calls, x = td.zeros(1, td.int32), td.zeros(shape[::-1], td.int32).T
    out = td.empty(shape, td.int32)
    assert td.map(lambda v: v + td.atomic.add(calls, 0, 1), x, out=out) is out
    assert calls.item() == x.size
    assert sorted(out.ravel().tolist()) == list(range(x.size))


def test_map_follows_its_captures(device):
    def scaled(v):
        return v * factor, v > 1

    x, factor = td.to_device([1, 2]), 2
    assert td.map(scaled, x).tolist() == [(2, False), (4, True)]
    factor = 0.5
    assert td.map(scaled, x).tolist() == [(0.5, False), (1, True)]


def test_map_reports_errors(device):
    table, x = td.zeros(2), td.to_device([0, 5])
    with pytest.raises(IndexError, match="index 5"):
        td.map(lambda i: table[i], x).tolist()
    with pytest.raises(td.CompileError, match="test_vectorize"):
        td.map(lambda a, b: a, x)
    with pytest.raises(TypeError, match="at least one array"):
        td.map(abs)


def test_vectorize_with_signatures(device):
    @td.vectorize(["int32(int32, int32)", td.float64(td.float64, td.float64)], target="cuda")
    def plus(a, b):
        return a + b

    a = np.int32([1, 2, 3])
    np.testing.assert_array_equal(plus(a, 1), a + 1, strict=True)
    assert type(plus(a, 1)) is np.ndarray
    mixed = plus(td.to_device(a), 0.5)
    assert (type(mixed), mixed.tolist()) == (td.Array, [1.5, 2.5, 3.5])
    for out in np.zeros_like(a), td.zeros_like(a):
        stream = td.stream()
        assert plus(a, 1, out=out, stream=stream) is out
        stream.sync()
        assert out.tolist() == [2, 3, 4]
    assert plus.reduce(a) == 6
    with pytest.raises(TypeError, match="declared as .* but got int32 and complex"):
        plus(a, 1j)
    with pytest.raises(TypeError, match="2 arguments, not 1"):
        plus(a)


def test_vectorize_without_signatures_and_in_a_kernel(device):
    @td.vectorize
    def halved(x):
        return x / 2

    assert halved(np.float32([3])).dtype == np.float32
    assert td.map(lambda v: halved(v) + 1, td.to_device([3])).tolist() == [2.5]
    with pytest.raises(ValueError, match="'fpga'"):
        td.vectorize(target="fpga")


def test_guvectorize_with_signatures(device, rng):
    @td.guvectorize(["void(f8[:, :], f8[:], f8, f8[:], f8[:])"], "(m,n),(n),()->(m),()")
    def product(matrix, vector, scale, out, total):
        total[0] = 0
        for i in range(matrix.shape[0]):
            out[i] = 0
            for j in range(matrix.shape[1]):
                out[i] += scale * matrix[i, j] * vector[j]
            total[0] += out[i]

    a, v = rng.random((2, 1, 3, 4)), rng.integers(0, 9, (5, 4))
    expected = 2 * (a @ v[..., None])[..., 0]
    out, total = product(a, v, 2)
    assert type(out) is np.ndarray
    np.testing.assert_allclose(out, expected)
    np.testing.assert_allclose(total, expected.sum(-1))
    with pytest.raises(ValueError, match="axis n has length 4, but 3 in argument 2"):
        product(a, v[:, :3], 2)
    with pytest.raises(ValueError, match=r"argument 1 of product has shape \(4,\)"):
        product(v[0], v, 2)


def test_guvectorize_without_signatures(device):
    @td.guvectorize("(n)->(n)")
    def backwards(row, out):
        for i in range(row.size):
            out[i] = row[-1 - i]

    a = np.arange(24).reshape(2, 3, 4)
    x, host, strided = td.to_device(a), np.zeros_like(a), td.zeros((3, 2, 4), a.dtype)
    assert backwards(x).tolist() == a[..., ::-1].tolist()
    for out in host, strided.transpose(1, 0, 2), x:
        assert backwards(x, out) is out
        assert out.tolist() == a[..., ::-1].tolist()
    with pytest.raises(ValueError, match="axis k"):
        td.guvectorize("(n)->(k)")(backwards.py_func)


def test_guvectorize_with_writable_inputs(device):
    def add_to(row, other):
        for i in range(row.size):
            row[i] += other[i]

    add = td.guvectorize("void(f8[:], f8[:])", "(n),(n)", writable_args=("row",))(add_to)
    for x in np.arange(6.0), td.arange(6.0), td.arange(6, dtype=np.float32):
        add(x, x[::-1])
        assert x.tolist() == [5] * 6
    with pytest.raises(TypeError, match="cannot be stored in int64"):
        add(td.arange(6), x)
    with pytest.raises(ValueError, match="arrays that can be written"):
        add(td.broadcast_to(1.0, 6), x)
    for unknown in "i", 2, -1:
        with pytest.raises(ValueError, match=f"writable_args has {unknown!r}"):
            td.guvectorize("(n),(n)", writable_args=(unknown,))(add_to)
