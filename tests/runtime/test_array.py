import copy
import gc
import operator
import pickle
import struct
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td

PACKED = np.dtype([("tag", "u1"), ("value", "f8"), ("pair", "i2", 2)])


def random_index(rng, shape):
    def bound(length):
        return None if rng.random() < 0.4 else int(rng.integers(-length - 2, length + 3))

    parts = [
        int(rng.integers(-length, length))
        if length and rng.random() < 0.3
        else slice(bound(length), bound(length), int(rng.choice([1, 1, 2, 3, -1, -2])))
        for length in shape
    ]
    start, stop = sorted(rng.integers(len(parts) + 1, size=2))
    parts[start:stop] = [...]
    if rng.random() < 0.3:
        parts.insert(rng.integers(len(parts) + 1), None)
    return tuple(parts)


def test_views_of_views_read_and_write_as_numpys_do(device, rng):
    host = rng.integers(99, size=(4, 5, 6))
    array = td.to_device(host)
    for _ in range(300):
        expected, view = host, array
        for _ in range(2):
            index = random_index(rng, expected.shape)
            expected, view = expected[index], view[index]
        assert_array_equal(view.copy_to_host(), expected, strict=True)
        view[...] = expected[...] = rng.integers(99, size=expected.shape)
        assert_array_equal(array, host)


def test_what_a_kernel_is_told_about_a_view(device):
    array = td.zeros((4, 6), td.float32)
    (start,) = struct.unpack_from("q", array._descriptor)
    view = array[::-2, 1:]
    assert struct.unpack("5q", view._descriptor) == (start + 3 * 24 + 4, 2, 5, -48, 4)
    assert (view._type.dtype, view._type.ndim, view._type.unit_axis) == (np.float32, 2, 1)
    assert (view.T._type.unit_axis, view[:, ::2]._type.unit_axis) == (0, None)
    assert not td.zeros(3, PACKED)["value"]._type.is_aligned


def test_a_failing_test_can_print_a_view(device):
    view = td.full(3, 7)[::-1]._view
    assert ("7, 7, 7" in repr(view)) == device._backend.shares_host_memory


def test_memory_lives_as_long_as_a_descriptor_and_needs_no_collector(device):
    gc.disable()
    try:
        array = td.zeros(100)
        memory, descriptor = weakref.ref(array._view.base), array[3:]._descriptor
        del array
        assert memory() is not None
        del descriptor
        assert memory() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (3, "out of bounds"),
        ((0, -5), "out of bounds"),
        ((0, 0, 0), "too many"),
        ((..., ...), "single ellipsis"),
        (1.0, "not by float"),
        ("x", "only integers"),
    ],
)
def test_bad_indices(device, index, message):
    with pytest.raises(IndexError, match=message):
        td.zeros((3, 4))[index]


def test_an_item_behaves_as_a_number(device):
    floats, ints = td.to_device(np.float32([2.5, 0, np.nan])), td.to_device([2, 2**62 + 1])
    x = floats[0]
    assert (type(x), x.shape, x.ndim, x.size) == (td.Array, (), 0, 1)
    assert (float(x), int(x), complex(x), x.item(), round(x), round(x, 1)) == (
        2.5,
        2,
        2.5,
        2.5,
        2,
        2.5,
    )
    assert (bool(x), bool(floats[1]), int(ints[1])) == (True, False, 2**62 + 1)
    assert (str(x), repr(x), f"{x}", f"{x:.2f}", f"{ints[0]:03d}") == ("2.5",) * 3 + ("2.50", "002")
    assert "abc"[ints[0]] == "c"
    assert floats[ints[0]] != floats[ints[0]]
    assert x == pytest.approx(2.5)
    assert x != None  # noqa: E711
    assert np.array([x, floats[1]]).tolist() == [2.5, 0]
    for compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
        for other in (2, 2.5, np.float64(3), ints[0]):
            assert compare(x, other) == compare(2.5, float(other))
            assert compare(other, x) == compare(float(other), 2.5)


def test_an_item_is_a_view(device):
    array = td.arange(3)
    item = array[1]
    array[1] = 7
    assert item == 7


@pytest.mark.parametrize("use", [int, float, operator.index])
def test_many_items_are_not_a_number(device, use):
    with pytest.raises(TypeError, match=r"only a 0-d Array.*\(3,\)"):
        use(td.arange(3))


def test_other_misuses(device):
    with pytest.raises(ValueError, match="has 3"):
        bool(td.zeros(3))
    with pytest.raises(TypeError, match="float64 cannot be an index"):
        range(td.zeros(()))
    with pytest.raises(TypeError, match="no length"):
        iter(td.zeros(()))


def test_assignment_broadcasts_and_converts(device):
    host, array = np.zeros((3, 4), np.int32), td.zeros((3, 4), np.int32)
    for index, value in [
        (0, 2.9),
        ((1, 2), np.int8(-3)),
        (np.s_[:, 1], [4, 5, 6]),
        (np.s_[1:, ::-2], np.float32([7.5, 8.5])),
        (2, np.ones((1, 1, 4))),
    ]:
        for source in (value, td.to_device(value)):
            host[index] = array[index] = 0
            host[index], array[index] = value, source
            assert_array_equal(array, host)


def test_overlapping_assignment(device):
    host, array = np.arange(1000), td.arange(1000)
    for x in (host, array):
        x[1:] = x[:-1]
        x[:] = x[::-1]
    assert_array_equal(array, host)


@pytest.mark.parametrize("how", ["on the device", "from the host", "to the host"])
def test_a_vector_is_read_before_a_wider_stride_overtakes_it(device, how):
    host = np.arange(8)
    array = td.asarray(host)  # It shares the memory on a CPU.
    if how == "to the host":
        array[:4].copy_to_host(host[::2])
    else:
        array[::2] = array[:4] if how == "on the device" else host[:4]
    assert (host if how == "to the host" else array).tolist() == [0, 1, 1, 3, 2, 5, 3, 7]


def test_bad_assignment_changes_nothing(device):
    array = td.zeros((3, 4))
    with td.use_stream(device.create_stream()):
        for value in (np.ones(3), td.ones((2, 3, 4))):
            with pytest.raises(ValueError, match="cannot assign an array of shape"):
                array[:] = value
        with pytest.raises(TypeError, match="cannot convert dtype"):
            array[:] = td.ones(4, PACKED)
    assert_array_equal(array, np.zeros((3, 4)))


def test_record_fields(device):
    host = np.zeros(40, PACKED)
    array = td.to_device(host)
    for x in (host, array):
        x["value"] = -np.arange(1, 41)
        x["pair"][:, 1] = 5
        x[3] = (1, 2.5, (3, 4))
        x[4]["tag"] = 9
    assert_array_equal(array.copy_to_host(), host, strict=True)
    assert array["value"].strides == (PACKED.itemsize,)
    assert_array_equal(array["value"], host["value"])
    with pytest.raises(ValueError, match="no field"):
        array["missing"]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.reshape(4, 6),
        lambda x: x.reshape((-1, 2), order="F"),
        lambda x: x[:, ::2].reshape(-1),
        lambda x: x[::-1, 1:].reshape(2, 8, order="F"),
        lambda x: x[:0].reshape(0, 7),
        lambda x: x.ravel(),
        lambda x: x.T.ravel(),
        lambda x: x.T.ravel("F"),
        lambda x: x.T,
        lambda x: x.transpose(1, 0, 2),
        lambda x: x.transpose((2, 0, 1)),
        lambda x: x[:1, None].squeeze(),
        lambda x: x[:1, None].squeeze(1),
        lambda x: x.view(td.float32),
        lambda x: x.view(np.uint8),
        lambda x: x.T.copy(),
        lambda x: x.copy("F"),
    ],
)
def test_changes_of_layout_match_numpy(device, change):
    host = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    array = td.to_device(host)
    expected, result = change(host), change(array)
    assert_array_equal(result.copy_to_host(), expected, strict=True)
    assert result.is_c_contiguous() == result.flags["C_CONTIGUOUS"] == expected.flags.c_contiguous
    assert result.is_f_contiguous() == result.flags["F_CONTIGUOUS"] == expected.flags.f_contiguous
    assert (result.nbytes, result.itemsize) == (expected.nbytes, expected.itemsize)
    expected[...] = result[...] = 0
    assert_array_equal(array, host)  # A view exactly where NumPy makes one.


def test_impossible_layouts(device):
    array = td.zeros((2, 3), np.int16)
    with pytest.raises(ValueError, match="cannot reshape"):
        array.reshape(4, 2)
    with pytest.raises(ValueError, match="divisor"):
        array.view(np.int32)
    with pytest.raises(TypeError):
        array.view("S2")


def test_rows(device):
    array = td.arange(10).reshape(5, 2)
    assert len(array) == 5
    assert [row.tolist() for row in array] == array.tolist()
    assert [part.shape for part in array.split(2)] == [(2, 2), (2, 2), (1, 2)]
    assert array.transpose(axes=(0, 1)).shape == (5, 2)
    assert (9 in array, 10 in array) == (True, False)


def test_text(device):
    array, where = td.arange(4, dtype=td.int8).reshape(2, 2), f"device={device.filter_string!r}"
    assert str(array) == "[[0 1]\n [2 3]]"
    assert repr(array) == f"Array([[0, 1],\n       [2, 3]], dtype=int8, {where})"
    assert repr(array[:0]) == f"Array([], shape=(0, 2), dtype=int8, {where})"


def test_copies_to_and_from_strided_arrays(device):
    array, host = td.zeros(6, np.int64), np.zeros(6, np.int64)
    array[::-2].copy_to_device(np.arange(6)[::2])
    array[:1].copy_to_device(td.full((1, 1), 7))
    target = host[::-1]
    assert array.copy_to_host(target) is target
    assert host[::-1].tolist() == [7, 4, 0, 2, 0, 0]


def test_copies_refuse_another_shape_or_dtype(device):
    array = td.zeros((2, 3))
    for transfer in (array.copy_to_host, array.copy_to_device):
        for shape in (3, 6, (3, 2)):
            with pytest.raises(ValueError, match="between shapes"):
                transfer(np.zeros(shape))
        with pytest.raises(TypeError, match="float64 and int64"):
            transfer(np.zeros((2, 3), np.int64))
    with pytest.raises(ValueError, match="read-only"):
        array.copy_to_host(np.broadcast_to(0.0, (2, 3)))
    with pytest.raises(TypeError, match="not Array"):
        array.copy_to_host(array)


def test_numpy_gets_a_copy_unless_it_asks_for_none():
    array = td.arange(3, device="cpu")
    np.asarray(array)[0] = 9
    np.asarray(array, copy=False)[1] = 9
    assert np.asarray(array, np.float32).tolist() == [0, 9, 2]


@pytest.mark.parametrize(
    "clone", [lambda x: pickle.loads(pickle.dumps(x)), copy.copy, copy.deepcopy]
)
def test_pickles_and_copies_are_by_value(device, clone):
    for array in (td.arange(12).reshape(3, 4)[::-1, ::2], td.ones(2, PACKED), td.full((), 1.5)):
        expected, result = array.copy_to_host(), clone(array)
        array[...] = 0
        assert result.device is device
        assert_array_equal(result.copy_to_host(), expected, strict=True)


def test_a_pickle_from_the_future(device):
    load, (version, *state) = td.zeros(1).__reduce__()
    with pytest.raises(ValueError, match=f"format {version + 1}"):
        load(version + 1, *state)


def test_one_item_does_arithmetic_as_a_number(device):
    x = td.to_device(np.array([7, 2], np.int32))
    x[0] += 1
    assert (x[0] / x[1], 10 - x[1], x[0] % 3, 2 ** x[1], -x[1], abs(x[1] - 5)) == (
        4,
        8,
        2,
        4,
        -2,
        3,
    )
