"""Element-wise work reaches each item once, whatever the shapes and strides."""

import numpy as np
import pytest

import treadle as td
from treadle.arrays import assignment, traversal


def pair(rng, shape):
    items = rng.integers(-99, 99, shape, np.int32)
    return np.array(items), td.to_device(items)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual.copy_to_host(), expected, strict=True)


@pytest.mark.parametrize(
    ("views", "shapes"),
    [
        (lambda a, b: (a, b), [(), (0,), (1,), (2500,), (3, 0, 2), (5, 6, 7)]),
        (lambda a, b: (a[::-1], b[::-1][:1]), [(70,), (2100,)]),
        (lambda a, b: (a, b[0]), [(3, 32), (130, 70), (2, 8300), (4, 5, 40)]),
        (lambda a, b: (a[..., ::-1], b[..., :1]), [(3000, 3), (9, 31), (40, 2, 2)]),
        (lambda a, b: (a, b.reshape(a.shape[::-1]).T), [(33, 70), (96, 64), (300, 5), (40, 3, 65)]),
        (lambda a, b: (a[:, 1:, :, 1:], b[1, 1:, :1, 1:]), [(2, 3, 2, 3, 2), (3, 3, 300, 4)]),
    ],
    ids=["dense", "reversed", "rows", "short rows", "transposed", "many axes"],
)
def test_layouts(device, rng, views, shapes):
    for shape in shapes:
        (a, x), (b, y) = pair(rng, shape), pair(rng, shape)
        assert_equal(td.subtract(*views(x, y)), np.subtract(*views(a, b)))


@pytest.mark.parametrize("seed", range(2))
def test_random_views_write_their_own_items_only(device, seed):
    rng = np.random.default_rng(seed)

    def view(shape):
        """Stepped in every axis, so that few kernels serve them all."""
        order = rng.permutation(len(shape))
        a, x = pair(rng, [2 * shape[axis] + 1 for axis in order])
        key = (
            *(slice(1, None, 2) if rng.random() < 0.5 else slice(-2, None, -2) for _ in order),
            ...,
        )
        return a, x, lambda array: array[key].transpose(tuple(np.argsort(order)))

    for _ in range(15):
        shape = rng.choice([1, 2, 3, 5, 37, 67], rng.integers(0, 4), p=[0.15] * 4 + [0.2] * 2)
        if shape.prod() < 8000:
            (a, x, source), (b, y, target) = view(shape), view(shape)
            td.negative(source(x), out=target(y))
            np.negative(source(a), out=target(b))
            assert_equal(y, b)


def test_a_result_keeps_the_order_of_its_operands(device, rng):
    a, x = pair(rng, (4, 5))
    assert (x.T - x.T).strides == (a.T - a.T).strides
    assert x.T.copy().strides == a.T.copy().strides


def test_overlap_gives_numpys_result(device, rng):
    a, x = pair(rng, (70, 70))
    for array in a, x:
        array[1:] -= array[:-1]
        array -= array.T
        array -= array[3]
        array[::2] -= array[::2]
        array -= array[::-1]
        array[:, 1:] -= array[:, :-1]
        array[:35] -= array[::2]
        array -= array[:, :1]
    assert_equal(x, a)


def test_an_output_whose_items_share_their_bytes(device):
    x = td.device_array(100, np.int32, strides=0)
    x[...] = 5
    x -= 1
    assert x.tolist() == [4] * 100
    x[np.arange(100) == 3] = 7
    assert x.tolist() == [7] * 100


def test_misaligned_items(device):
    records = np.zeros(40, "u1,f8")
    records["f1"] = -np.arange(1, 41)
    assert abs(td.to_device(records)["f1"]).tolist() == list(range(1, 41))


def test_lengths_and_ranks_share_kernels(device, rng):
    def subtract(shape):
        x = pair(rng, shape)[1]
        return x - x, x - x[..., :1]

    subtract((5, 40))
    before = td.cache_info()[:2]
    for shape in (7, 99), (2, 3, 64), (2, 3, 4, 50):
        subtract(shape)
    assert td.cache_info()[:2] == before


def test_a_loop_holds_steady_memory(device):
    x, pool = td.zeros(20_000, td.int32), device._backend.memory.default_pool("device")
    marks = []
    for _ in range(12):
        x = x - x - x
        device.sync()
        marks.append(pool.used_mem_current)
    assert marks[-1] == marks[3] >= x.nbytes


def test_work_goes_to_the_current_stream(device, rng):
    (a, x), stream = pair(rng, 500), device.create_stream()
    host = a.copy()
    device.sync()
    with td.use_stream(stream):
        y = x - x - host
        host[:] = 0
        assert_equal(y, -a)


def test_copies_by_kernels(device, rng, monkeypatch):
    monkeypatch.setattr(assignment, "_SMALL_BYTES", 0)
    monkeypatch.setattr(assignment, "_SMALL_PLAIN_BYTES", 0)
    monkeypatch.setattr(assignment, "_WORTH_A_COMPILE", 0)
    monkeypatch.setattr(traversal, "STREAMED_BYTES", 0)
    a, x = pair(rng, (70, 70))
    assert_equal(x.T.copy(), a.T)
    assert_equal(x.copy(), a)
    for array in a, x:
        array[...] = array.T
        array[1:] = array[:-1]
        array[:2] = 7
        array[5] = np.arange(70)
    assert_equal(x, a)


def test_fill_takes_one_value_of_any_rank(device):
    x = td.zeros(3, td.int16)
    for n, value in enumerate([[[4]], td.full((1, 1), 5, td.int16), 6]):
        x.fill(value)
        assert x.tolist() == [4 + n] * 3
    with pytest.raises(ValueError, match=r"one value.*\(3,\)"):
        x.fill([1, 2, 3])


def test_small_copies_and_fills_compile_nothing():
    with td.Device("cpu"):
        before = td.cache_info()[:2]
        x = td.zeros((9, 9), td.int16)
        x.fill(3)
        x[0] = x.T.copy()[1]
        assert x.astype(td.float64).tolist() == [[3] * 9] * 9
        assert td.cache_info()[:2] == before


def test_astype(device):
    x = td.to_device([-1.9, 2.9, np.nan, 1e30])
    assert td.astype(x, td.int8).tolist() == [-1, 2, 0, 127]
    assert td.to_device([1.5 + 2j]).astype(td.float32).tolist() == [1.5]
    assert x.astype(x.dtype, copy=False) is x
    assert not np.may_share_memory(x.astype(x.dtype)._view, x._view)


@pytest.mark.parametrize("shape", [(2000,), (7, 9, 20), (8, 1, 300), (3, 4)])
def test_text_is_numpys(device, rng, shape):
    a, x = pair(rng, shape)
    assert str(x[::-1]) == str(a[::-1])
    assert repr(x).startswith(f"Array({np.array2string(a, separator=', ', prefix='Array(')}, ")


def test_text_reads_only_what_it_shows(device):
    huge = td.broadcast_to(td.ones(1, td.int8), (1 << 20, 1 << 20))
    assert "shape=(1048576, 1048576)" in repr(huge)
