import numpy as np
import pytest

import treadle as td

ODD = np.array([np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, 1, -1], np.float32)


def same(ours, theirs):
    """To the bit, which tells the zeros apart."""
    np.testing.assert_array_equal(host := ours.copy_to_host(), theirs, strict=True)
    assert host.tobytes() == np.asarray(theirs).tobytes()


@pytest.mark.parametrize("shape", [(0,), (3, 0), (1,), (70, 3), (9, 17), (2, 33, 5), (3, 700)])
def test_each_axis_is_sorted_stably(device, rng, shape):
    for host in rng.standard_normal(shape, np.float32), rng.choice(ODD, shape):
        array = td.to_device(host)
        for axis in None, *range(-1, len(shape) - 1):
            same(td.sort(array, axis=axis), np.sort(host, axis, kind="stable"))
            same(array.argsort(axis), np.argsort(host, axis, kind="stable"))
        array.sort(0)
        same(array, np.sort(host, 0, kind="stable"))


def test_rows_of_every_length_near_a_power_of_two(device, rng):
    for length in *range(1, 35), 63, 64, 65, 96, 129, 511, 1025, 4095, 4096:
        host = rng.standard_normal((2 + 1200 // length, length), np.float32)
        host[1, length // 2] = np.nan
        same(td.sort(host), np.sort(host, kind="stable"))


def test_descending_is_stable_with_nans_last(device, rng):
    host = rng.choice(ODD, 200)
    same(td.argsort(host, descending=True), np.argsort(-host, kind="stable"))


def test_complex_numbers_sort_as_in_numpy(device, rng):
    host = rng.choice(ODD, 400).view(np.complex64)
    same(td.sort(host), ordered := np.sort(host, kind="stable"))
    same(td.searchsorted(ordered, host), np.searchsorted(ordered, host))


def test_a_key_runs_once_for_each_item(device, rng):
    host, calls = rng.permutation(600).astype(np.int64), td.zeros(600, dtype=td.int32)

    def key(v):
        td.atomic.add(calls, v, 1)
        return np.float32(v % 7)

    same(td.sort(host, key=key), host[np.argsort(host % 7, kind="stable")])
    same(calls, np.ones(600, np.int32))
    by_two = td.sort(host, key=lambda v: (np.float32(v % 3), np.float32(-v)))
    assert by_two.tolist() == sorted(host.tolist(), key=lambda v: (v % 3, -v))


def test_searchsorted(device, rng):
    host, values = rng.choice(ODD, 50), np.append(ODD.astype(float), 0.5).reshape(3, 3)
    order = np.argsort(host)
    for side in "left", "right":
        expected = np.searchsorted(host, values, side, order)
        same(td.searchsorted(host, values, side=side, sorter=order), expected)
    assert td.searchsorted(host[order], 0.5).item() == np.searchsorted(host[order], 0.5)
    same(td.searchsorted(host[:0], values), np.zeros((3, 3), int))


@pytest.mark.parametrize("shape", [(), (0, 2), (30, 7)])
def test_unique(device, rng, shape):
    host = np.asarray(rng.choice(ODD, shape))
    expected = np.unique(host, True, True, True, equal_nan=False)
    found = td.unique_all(host)
    for ours, theirs in zip(found, expected, strict=True):
        same(ours, theirs)
    same(td.unique_values(host), expected[0])
    counts, inverse = td.unique_counts(host), td.unique_inverse(host)
    same(counts.values, expected[0])
    same(counts.counts, expected[3])
    same(inverse.values, expected[0])
    same(inverse.inverse_indices, expected[2])


def test_bad_input(device):
    array = td.to_device(ODD)
    with pytest.raises(np.exceptions.AxisError):
        td.sort(array, axis=1)
    with pytest.raises(TypeError, match="compares numbers"):
        td.sort(np.zeros(2, [("a", "i4")]))
    with pytest.raises(ValueError, match="'middle'"):
        td.searchsorted(array, 1, side="middle")
    with pytest.raises(ValueError, match=r"\(2, 4\)"):
        td.searchsorted(array.reshape(2, 4), 1)
    with pytest.raises(ValueError, match="index 8"):
        td.searchsorted(array, 1, sorter=[8] * 8)
