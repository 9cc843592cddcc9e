import numpy as np
import pytest

import treadle as td


def same(ours, theirs):
    np.testing.assert_array_equal(ours.copy_to_host(), theirs, strict=True)


def on_device(key):
    return tuple(td.to_device(p) if isinstance(p, np.ndarray) else p for p in key)


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def random_key(rng, shape):
    """A key with an array in it. Its arrays nearly always broadcast."""
    block, parts, axis = tuple(rng.integers(1, 4, rng.integers(1, 3))), [], 0
    kinds = rng.choice(["array", "slice", "int", "all", "none", "mask"], 8)
    for kind in kinds[: rng.integers(1, 6)]:
        length = shape[axis] if axis < len(shape) else 0
        if kind == "none" or not length:
            parts.append(None)
            continue
        if kind == "array":
            parts.append(rng.integers(-length, length, block[rng.integers(len(block)) :]))
        elif kind == "mask":
            lengths = shape[axis : axis + rng.integers(1, 3)]
            parts.append(rng.permutation(np.prod(lengths)).reshape(lengths) < block[-1])
            axis += len(lengths) - 1
        else:
            part = slice(rng.integers(2), None, rng.choice([1, 2, -1]))
            parts.append({"slice": part, "all": slice(None), "int": length // 2}[kind])
        axis += 1
    if axis == len(shape) or rng.random() < 0.2:
        parts.insert(rng.integers(len(parts) + 1), ...)
    return tuple(parts) if any(isinstance(p, np.ndarray) for p in parts) else (*parts, True)


def check_key(host, array, key):
    try:
        expected = host[key]
    except IndexError:
        with pytest.raises(IndexError):
            array[on_device(key)]
        return
    same(array[on_device(key)], expected)
    host[key] = values = -1 - numbered(*expected.shape)
    array[on_device(key)] = td.to_device(values)
    same(array, host)


def test_random_keys_read_and_assign_as_numpy_does(device, rng):
    for _ in range(40):
        host = numbered(*rng.integers(2, 6, rng.integers(1, 5)))
        view = tuple(slice(None, None, rng.choice([1, 1, -1])) for _ in host.shape[1:])
        check_key(host[view], td.to_device(host)[view], random_key(rng, host.shape))


@pytest.mark.parametrize(
    "key",
    [
        ([],),
        ([0, 0, 1], slice(0)),
        (True,),
        (False, 1),
        (0, slice(None), [1, 2]),  # The int counts as an array, so the new axis goes first.
        (slice(None), [1], ..., [2]),
        (slice(None), [[0], [2]], [1, 3]),
        (range(2), (1, 1), np.array(3)),
        (np.array([1, 0], np.uint8),),
        ([True, False], slice(None, None, 2), slice(1, 3)),
    ],
    ids=str,
)
def test_special_keys(device, key):
    check_key(host := numbered(2, 3, 4), td.to_device(host), key)


def test_wide_rows_over_several_blocks(device, rng):
    host = numbered(3, 50, 70)
    for key in (slice(None), rng.integers(0, 50, 45)), (..., rng.integers(0, 70, 90)):
        check_key(host, td.to_device(host), key)


def test_masks(device, rng):
    for shape in (), (0, 3), (33,), (9, 4001):
        host, mask = numbered(*shape) if shape else np.array(1, "f4"), rng.random(shape) < 0.6
        array, marks = td.to_device(host), td.to_device(np.asarray(mask))
        same(array[marks], host[mask])
        same(td.flatnonzero(marks), np.flatnonzero(mask))
        array[marks] = host[mask] = 0.5
        same(array, host)
    for ours, theirs in zip(marks.T.nonzero(), mask.T.nonzero(), strict=True):
        same(ours, theirs)
    same(td.flatnonzero(np.array([0, 2, 128, 1], np.uint8).view(bool)), np.array([1, 2, 3]))
    same(td.flatnonzero(np.array([-0.0, np.nan, 0, 1], np.float32)), np.array([1, 3]))


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 3, 0)], ids=str)
def test_a_mask_may_have_no_items_along_an_axis_that_has_some(device, shape):
    x, mask = td.ones((2, 3, 4)), np.zeros(shape, bool)
    for key, host_key in ((td.asarray(mask), mask), ((mask, ...), (mask, ...))):
        assert x[key].shape == np.ones(x.shape)[host_key].shape
        x[key] = 0
    assert x.copy_to_host().all()


def test_the_last_of_repeated_indices_wins(device, rng):
    host, index = numbered(300), rng.integers(-300, 300, 20_000)
    check_key(host, td.to_device(host), (index,))


def test_assignment_reads_everything_first(device):
    host = np.array([3, 2, 0, 1, 4])
    array = td.to_device(host)
    array[array] = array
    host[host.copy()] = host.copy()
    same(array, host)


def test_values_broadcast_and_convert(device):
    array = td.to_device(host := numbered(4, 3))
    for value in 7, [1, 2, 3], np.array([[[8], [9]]]):
        array[[3, 1]] = host[[3, 1]] = value
        same(array, host)


def test_records(device):
    host = np.array([(1, 0.5), (2, 1.5), (3, 2.5)], [("a", "u1"), ("b", "f8")])
    array = td.to_device(host)
    array[[0, 1]] = array[[2, 0]]
    td.reverse(array)
    same(array, host[[2, 0, 2]])


def test_bad_keys_change_nothing(device):
    array = td.to_device(host := numbered(4, 3))
    for key, message in [
        ((slice(None), [0, -4, 7]), "index -4 is out of bounds for axis 1 with size 3"),
        ([1, 2**40, -9], f"index {2**40} is out of bounds for axis 0 with size 4"),
        ((None, 1, [3]), "index 3 is out of bounds for axis 1 with size 3"),
        (np.array([2**64 - 1], np.uint64), f"index {2**64 - 1} is out of bounds for axis 0"),
        (([0, 1], [0, 1, 2]), r"\(2,\) and \(3,\) do not broadcast"),
        ([True, False], r"mask of shape \(2,\)"),
        (([0], [0], [0]), "too many indices"),
        ([0.5], "float64"),
    ]:
        with pytest.raises(IndexError, match=message):
            array[key]
        with pytest.raises(IndexError, match=message):
            array[key] = 0
    with pytest.raises(ValueError, match=r"\(2,\).*\(2, 3\)"):
        array[[0, 1]] = [1, 2]
    same(array, host)


def test_a_lone_index_is_checked_though_nothing_is_picked(device):
    x = td.zeros((3, 4))
    assert x[[9], []].shape == np.zeros((3, 4))[[9], []].shape
    with pytest.raises(IndexError, match="index 9"):
        x[td.asarray(9), []]


def test_take(device, rng):
    array = td.to_device(host := numbered(4, 5, 3))
    for axis in None, 0, 1, -1:
        for index in 2, [], rng.integers(-3, 3, (2, 4)):
            same(array.take(index, axis), np.asarray(host.take(index, axis)))
    for axis, shape in (0, (6, 5, 3)), (1, (1, 2, 3)), (-1, (4, 5, 7)), (None, (9,)):
        index = rng.integers(-3, 3, shape)
        same(td.take_along_axis(array, index, axis=axis), np.take_along_axis(host, index, axis))
    with pytest.raises(IndexError, match="index 5 is out of bounds for axis 1 with size 5"):
        td.take_along_axis(array, [[[5]]], axis=1)
    with pytest.raises(np.exceptions.AxisError):
        td.take(array, [0], axis=3)
    with pytest.raises(TypeError, match="float64"):
        td.take(array, [0.0])


def test_filter_tests_each_item_once(device):
    calls = td.zeros(10_000, dtype=td.int32)

    def keep(v):
        td.atomic.add(calls, int(v), 1)
        return v % 8 == 0

    kept = td.filter(keep, td.to_device(host := numbered(100, 100)))
    same(kept, host[host % 8 == 0])
    same(calls, np.ones(host.size, np.int32))
    same(td.filter(keep, host[:0]), host[0, :0])
    memory = kept._view
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    assert memory.nbytes < host.nbytes // 2
    with pytest.raises(IndexError, match="10000"):
        td.filter(keep, np.array([10_000], np.float32))


def test_reverse(device):
    for shape, view in [
        ((), ...),
        ((0, 2), ...),
        ((20_001,), ...),
        ((5, 71), ...),
        ((3, 4, 5), np.s_[:, :3, 1:]),
        ((4, 3, 2, 5), np.s_[::-1, :2, :, :3]),
    ]:
        for axis in None, *range(len(shape)), tuple(range(1, len(shape))):
            host = numbered(*shape) if shape else np.array(1, "f4")
            array = td.to_device(host)
            td.reverse(array[view].T, axis)
            host[view].T[...] = np.flip(host[view].T, axis).copy()
            same(array, host)
    with pytest.raises(np.exceptions.AxisError):
        td.reverse(array, 4)
    with pytest.raises(TypeError, match="ndarray"):
        td.reverse(host)


def test_records_with_gaps_are_picked_and_printed(device):
    records = np.zeros((3, 4), np.dtype("u1,i4", align=True))
    records["f1"] = np.arange(12).reshape(3, 4)
    key = [2, 0], [1, 3]
    assert td.to_device(records)[key].tolist() == records[key].tolist()
    many = np.tile(records, (30, 3))
    assert str(td.to_device(many)) == str(many)
