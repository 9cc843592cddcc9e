"""Copies of every layout, within a device, to and from the host, and between devices."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from treadle.compiler.types import SCALAR_TYPES

PACKED = np.dtype([("tag", "u1"), ("value", "f8"), ("pair", "i2", 2)])
WIDE = np.dtype([("x", "i4"), ("y", "i4"), ("z", "i4")])
DEVICE_PAIRS = list(itertools.permutations(td.get_devices(), 2))


def random_view(rng, shape):
    """A function that takes a view of `shape`, in any order and direction, from a 7x7x7 array."""
    axes = rng.permutation(3)
    index = []
    for length in shape:
        step = int(rng.choice([1, 1, 2, -1, -2]))
        span = (length - 1) * abs(step) + 1
        start = int(rng.integers(7 - span + 1))
        index.append((slice(start, start + span), slice(None, None, step)))
    spans, steps = zip(*index, strict=True)
    return lambda cube: cube.transpose(*axes)[spans][steps]


def random_pairs(rng, count):
    """Views for a target, and for a source that broadcasts to it."""
    for _ in range(count):
        shape = rng.integers(1, 5, size=3)
        yield random_view(rng, shape), random_view(rng, np.where(rng.random(3) < 0.2, 1, shape))


def random_cube(rng, dtype, make=np.empty):
    cube = make((7, 7, 7), dtype)
    cube.view(np.uint8)[...] = rng.integers(256, size=cube.view(np.uint8).shape)
    return cube


def assert_same_bytes(array, expected):
    assert np.asarray(array).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["u1", "f4", PACKED], ids=str)
def test_overlapping_views_of_one_array(device, rng, dtype):
    host = random_cube(rng, dtype)
    array = td.to_device(host)
    for target, source in random_pairs(rng, 40):
        target(host)[...] = source(host).copy()
        target(array)[...] = source(array)
        assert_same_bytes(array, host)


@pytest.mark.parametrize("make", [np.empty, td.pinned_array, td.managed_array])
def test_strided_uploads_and_downloads_write_only_their_items(device, rng, make):
    expected, host = random_cube(rng, "f4"), random_cube(rng, "f4", make)
    array = td.to_device(expected)
    for target, source in random_pairs(rng, 20):
        target(expected)[...] = target(array)[...] = source(host)
        assert_same_bytes(array, expected)
    for _ in range(20):
        shape = rng.integers(1, 5, size=3)
        target, source, mirror = random_view(rng, shape), random_view(rng, shape), host.copy()
        target(mirror)[...] = source(expected)
        source(array).copy_to_host(target(host))
        assert_same_bytes(host, mirror)


@pytest.mark.parametrize("make", [np.empty, td.pinned_array])
def test_a_download_into_some_fields_spares_the_others(device, make):
    host = make(5, WIDE)
    host[...] = (1, 2, 3)
    outer = host[["x", "z"]]
    td.full(5, 9, outer.dtype).copy_to_host(outer)
    assert host.tolist() == [(9, 2, 9)] * 5


# Each type as a source and as a target, and each kind to each kind.
CONVERSIONS = sorted(
    {
        *zip(
            names := [dtype.str[1:] for dtype in SCALAR_TYPES], names[5:] + names[:5], strict=True
        ),
        *itertools.permutations(["b1", "i2", "u8", "f4", "c16"], 2),
        ("i8", "i1"),
        ("f8", "f2"),
        ("c16", "c8"),
    }
)


@pytest.mark.parametrize(("origin", "to"), CONVERSIONS)
def test_conversion_is_numpys(device, origin, to):
    values = {
        "b": [True, False],
        "i": [0, 1, -1, 127, -128, 2**15 - 1, 2**40 + 1],
        "u": [0, 1, 255, 256, 2**63 + 1],
        "f": [0, -0.0, 0.3, 1, 2.5, 126.9, 1 + 2**-11 + 2**-30],
        "c": [0, 2j, 1.5 - 1j, 100],
    }[origin[0]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of overflow, and of imaginary parts that are dropped.
        host = np.array(values, "u8" if origin[0] == "u" else None).astype(origin)
        result = td.empty(host.shape, to)
        result[::-1] = td.to_device(host)
        assert_array_equal(result.copy_to_host(), host[::-1].astype(to), strict=True)


def test_conversion_of_records_and_of_misaligned_fields(device):
    other = np.dtype([("a", "f4"), ("b", "i4"), ("c", "i8", 2)], align=True)
    host = np.zeros(9, PACKED)
    host["tag"], host["value"], host["pair"] = range(9), np.arange(9) * -1.5, (3, 4)
    packed, aligned = td.to_device(host), td.empty(9, other)
    aligned[...] = packed
    assert aligned.copy_to_host().tobytes() == host.astype(other).tobytes()
    for array, numbers in ((host, np.arange(9)), (packed, td.arange(9))):
        array["value"] = array["tag"][::-1]
        array[:2] = numbers[7:]
    assert_array_equal(packed.copy_to_host(), host, strict=True)


@pytest.mark.parametrize(
    "value", [np.uint8(7), np.int16(258), np.float32(1.5), np.int64(-1), np.float64(0.1)], ids=repr
)
@pytest.mark.parametrize("index", [..., np.s_[1:, 3:-2], np.s_[::-3, 5], np.s_[::2, ::3]], ids=str)
def test_fills(device, value, index):
    host, array = np.zeros((70, 151), value.dtype), td.zeros((70, 151), value.dtype)
    host[index] = array[index] = value
    assert_array_equal(array, host)


def test_a_fill_of_misaligned_items(device):
    array = td.zeros(14, np.uint8)
    array[1:-1].view(np.uint32)[...] = 0x04030201
    assert array.tolist() == [0, *[1, 2, 3, 4] * 3, 0]


def test_a_large_broadcast_and_many_narrow_rows(device, rng):
    host, array = np.zeros((33_000, 2), np.int16), td.empty((33_000, 2), np.int16)
    host[...] = array[...] = [5, 6]
    host[:, 0] = array[:, 0] = rng.integers(99, size=33_000)
    assert_array_equal(array, host)
    assert_array_equal(array[:, 0], host[:, 0])


def test_a_pageable_source_can_change_as_soon_as_the_call_returns(device):
    stream, host = device.create_stream(), np.arange(24).reshape(4, 6)
    for index in (..., np.s_[:, 1:], np.s_[::-1, ::2]):
        expected = host[index].copy()
        array = td.to_device(host[index], stream)
        host += 1
        assert_array_equal(array.copy_to_host(stream=stream), expected)


def test_copies_through_pinned_memory_keep_their_order(device):
    stream, relay = device.create_stream(), td.pinned_array(10, np.int64)
    first, second = td.to_device(np.arange(5), stream), td.device_array(5, np.int64, stream=stream)
    first.copy_to_host(relay[::2], stream)
    second.copy_to_device(relay[-2::-2], stream)
    assert second.copy_to_host(stream=stream).tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("part", [np.s_[:5000], np.s_[5000:]], ids=str)
def test_an_array_that_is_pinned_in_part(device, part):
    host = np.arange(10_000)
    with td.pinned(host[part]):
        array = td.to_device(host)
        array[::-1].copy().copy_to_host(host)
    assert_array_equal(host, np.arange(10_000)[::-1])


@pytest.mark.parametrize(("origin", "to"), DEVICE_PAIRS, ids=lambda device: device.filter_string)
def test_arrays_between_devices(origin, to):
    host = np.arange(12, dtype=np.int32).reshape(3, 4)
    source = td.asarray(host, device=origin, copy=True)
    same, wider = td.zeros_like(source, device=to), td.zeros((2, 4, 3), device=to)
    for stream in (0, origin.create_stream(), to.create_stream()):
        same[...] = 0
        to.sync()
        same[::-1].copy_to_device(source, stream)
        assert_array_equal(same, host[::-1])
    wider[...] = source.T
    assert_array_equal(wider, [host.T] * 2)
    with to:
        assert (td.to_device(source).device, td.to_device(source).tolist()) == (to, host.tolist())


@pytest.mark.parametrize(("origin", "to"), DEVICE_PAIRS, ids=lambda device: device.filter_string)
def test_buffers_between_devices(origin, to):
    stream = origin.create_stream()
    source, target = origin.allocate(8, stream=stream), to.allocate(8)
    source.fill(b"ab", stream=stream)
    assert source.copy_to(target, stream=stream) is target
    assert td.from_dlpack(target).copy_to_host().tobytes() == b"abababab"
