"""Sharing host memory, which is the CPU's device memory."""

import ctypes
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.runtime.sharing import Foreign, Handmade, OldForeign
from treadle.compiler.types import SCALAR_TYPES
from treadle.core.storage import import_array


@pytest.fixture(autouse=True)
def on_the_cpu():
    with td.Device("cpu"):
        yield


@pytest.mark.parametrize("dtype", SCALAR_TYPES, ids=str)
@pytest.mark.parametrize("library", [Foreign, OldForeign])
def test_memory_is_shared_both_ways(library, dtype):
    host = np.zeros((4, 6), dtype)
    imported = td.from_dlpack(library(host[::-2, 1::2]))
    imported[0] = 1
    assert host[3].tolist() == [0, 1] * 3
    exported = np.from_dlpack(library(imported.T))
    assert exported.__array_interface__["data"][0] == host[3, 1:].ctypes.data
    assert_array_equal(exported, host[::-2, 1::2].T, strict=True)


def test_read_only_stays_read_only():
    host = np.arange(3)
    host.flags.writeable = False
    array = td.from_dlpack(Foreign(host))
    for write in (lambda: array[1:].copy_to_device(host[:2]), lambda: array.__setitem__(0, 9)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert not np.from_dlpack(array).flags.writeable
    with pytest.raises(BufferError):
        array.__dlpack__()  # An old capsule could not say so.
    assert td.from_dlpack(host, copy=True).flags["WRITEABLE"]


@pytest.mark.parametrize("library", [Foreign, OldForeign])
def test_the_exporters_deleter_runs_once_when_the_last_view_goes(library):
    host = np.arange(5)
    references = sys.getrefcount(host)
    for _ in range(1000):
        view = td.from_dlpack(library(host))[1:]
        assert sys.getrefcount(host) == references + 1
        del view
        assert sys.getrefcount(host) == references


def test_export_options():
    array = td.zeros(3)
    np.from_dlpack(array, copy=True)[0] = 1
    np.from_dlpack(array, device="cpu", copy=False)[1] = 1
    assert array.tolist() == [0, 1, 0]
    with pytest.raises(BufferError, match=r"to \(2, 0\)"):
        array.__dlpack__(dl_device=(2, 0))
    with pytest.raises(BufferError):
        td.zeros(1, [("a", "i4")]).__dlpack__()


@pytest.mark.parametrize("wrap", [np.asarray, Foreign, memoryview, td.asarray])
def test_asarray_shares_unless_it_cannot_or_may_not(wrap):
    host = np.zeros(3)
    td.asarray(wrap(host))[0] = 1
    td.asarray(wrap(host), td.float64, copy=False)[1] = 2
    td.asarray(wrap(host), copy=True)[2] = 3
    converted = td.asarray(wrap(host), td.int8)
    converted[2] = 4
    assert host.tolist() == [1, 2, 0]
    assert_array_equal(converted.copy_to_host(), np.int8([1, 2, 4]), strict=True)
    with pytest.raises(ValueError, match="must be copied"):
        td.asarray(wrap(host), td.int8, copy=False)


def test_asarray_of_python_values():
    assert td.asarray([1, 2], td.uint8).dtype == np.uint8
    assert td.asarray(2.5) == 2.5
    with pytest.raises(ValueError, match="the list must be copied"):
        td.asarray([1], copy=False)


def test_an_import_keeps_its_own_layout():
    host = np.arange(6)
    array = td.as_cuda_array(host)
    host.flags.writeable = False
    array[0] = 9
    assert host[0] == 9


def test_what_is_not_an_array():
    for value in (1, [1], "text", np.float32(1), np.ndarray, Foreign, td.float32):
        assert import_array(value) is None
    for convert in (td.from_dlpack, td.as_cuda_array):
        with pytest.raises(TypeError, match=r"list .*DLPack"):
            convert([1])
    assert (td.is_cuda_array(td.zeros(1)), td.is_cuda_array(np.zeros(1))) == (True, False)


def test_mapped_arrays_are_views():
    first, second = np.zeros(2), np.zeros(2)
    with td.mapped(first) as array:
        array[0] = 1
    with td.mapped(first, second) as (a, b):
        b[:] = a
    assert second.tolist() == [1, 0]
    with pytest.raises(TypeError, match="not list"), td.pinned(first, [1]):
        pass


def edited(array, **values):
    def edit(tensor):
        for name, value in values.items():
            tensor[name] = value

    return Handmade(array, edit)


def test_absent_strides_and_a_byte_offset():
    host = np.arange(8.0)
    array = td.from_dlpack(edited(host[:6].reshape(2, 3), strides=0, byte_offset=16))
    assert array.tolist() == [[2, 3, 4], [5, 6, 7]]


def test_a_negative_stride_that_was_divided_as_unsigned():
    def edit(tensor):
        ctypes.c_int64.from_address(int(tensor["strides"])).value = (2**64 - 8) // 8

    assert td.from_dlpack(Handmade(np.arange(3.0)[::-1], edit)).tolist() == [2, 1, 0]


def test_a_tensor_need_have_no_deleter():
    assert td.from_dlpack(edited(np.arange(3), deleter=0))[1:].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"code": 4}, TypeError, "dtype bfloat16 is not supported"),
        ({"lanes": 4}, TypeError, r"\(2, 16, 4\) is not supported"),
        ({"major": 2}, BufferError, "DLPack 2"),
        ({"data": 0}, BufferError, "no memory"),
    ],
)
def test_a_refused_tensor_is_given_back(values, error, message):
    host = np.zeros(4, np.float16)
    references = sys.getrefcount(host)
    with pytest.raises(error, match=message):
        td.from_dlpack(edited(host, **values))
    assert sys.getrefcount(host) == references


def test_a_capsule_is_used_once():
    class Repeating(Foreign):
        capsule = np.arange(3).__dlpack__()

        def __dlpack__(self, **options):
            return self.capsule

    assert td.from_dlpack(Repeating(np.zeros(1))).tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="used_dltensor.*not an unused"):
        td.from_dlpack(Repeating(np.zeros(1)))


def test_pinned_memory_of_another_library_is_host_memory():
    class Pinned(Foreign):
        def __dlpack_device__(self):
            return 3, 0

    host = np.zeros(2)
    td.from_dlpack(Pinned(host))[1] = 5
    assert host.tolist() == [0, 5]
