import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.runtime.sharing import (
    Foreign,
    Handmade,
    N,
    OldForeign,
    address,
    fill_slowly,
    require_capsules,
)
from treadle.core.utils import StridedMemoryView, args_viewable_as_strided_memory

HOST_READERS = {
    "dlpack": lambda array: StridedMemoryView.from_dlpack(array, -1),
    "any": lambda array: StridedMemoryView.from_any_interface(array, stream_ptr=1),
    "array interface": StridedMemoryView.from_array_interface,
    "constructor": StridedMemoryView,
}


@pytest.mark.parametrize("read", HOST_READERS.values(), ids=HOST_READERS)
@pytest.mark.parametrize(
    ("key", "strides"), [(np.s_[:], (6, 1)), (np.s_[::-2, 1::3], (-12, 3)), (np.s_[1, 2, ...], ())]
)
@pytest.mark.parametrize("is_writable", [True, False])
def test_a_host_array(read, key, strides, is_writable):
    array = np.zeros((4, 6), np.float32)[key]
    array.flags.writeable = is_writable
    view = read(array)
    assert (view.ptr, view.shape, view.strides) == (array.ctypes.data, array.shape, strides)
    assert (view.size, view.dtype, view.readonly) == (array.size, np.float32, not is_writable)
    assert (view.device_id, view.is_device_accessible) == (-1, False)
    assert view.exporting_obj is array
    assert f"shape={array.shape}, strides={strides}, dtype=float32" in repr(view)


@pytest.mark.parametrize("dtype", ["i2", "i1, f4"])
def test_an_array_of_ours(device, dtype):
    array = td.zeros((4, 6), dtype)[1:, ::2]
    view = StridedMemoryView.from_any_interface(array, -1)
    assert (view.ptr, view.shape, view.strides) == (address(array), (3, 3), (6, 2))
    assert (view.dtype, view.readonly) == (np.dtype(dtype), False)
    assert (view.device_id, view.is_device_accessible) == (device.device_id, True)


@pytest.mark.parametrize("library", [lambda array: array, Foreign, OldForeign])
def test_the_stream_is_ordered_after_the_arrays_work(device, library):
    if library in (Foreign, OldForeign):
        require_capsules()
    array, first, second = td.zeros(N, td.int32), device.create_stream(), device.create_stream()
    device.sync()
    fill_slowly[1, N, first](array, 8)
    StridedMemoryView.from_dlpack(library(array), second.handle)
    assert_array_equal(array.copy_to_host(stream=second), 8)


def test_a_view_keeps_its_array(device):
    array = td.zeros(1)
    alive, view = weakref.ref(array), StridedMemoryView.from_dlpack(array)
    del array
    assert alive() is not None
    del view
    assert alive() is None


def test_a_type_that_numpy_lacks_still_has_a_layout():
    host = np.zeros((2, 3), np.uint16)
    view = StridedMemoryView.from_dlpack(
        Handmade(host.T, lambda tensor: tensor.__setitem__("code", 3))
    )
    assert (view.ptr, view.strides) == (host.ctypes.data, (1, 3))
    with pytest.raises(NotImplementedError, match="NumPy has no dtype"):
        view.dtype


@pytest.mark.parametrize(
    "way", ["dlpack", "cuda_array_interface", "array_interface", "any_interface"]
)
def test_an_object_without_the_protocol(way):
    with pytest.raises(BufferError, match="the list has no __"):
        getattr(StridedMemoryView, f"from_{way}")([1])


def test_strides_must_be_whole_items():
    with pytest.raises(ValueError, match="not whole items"):
        StridedMemoryView.from_array_interface(np.zeros(3, "i4, i1")["f0"])


def test_a_buffer(device):
    buffer = device.allocate(48)
    view = StridedMemoryView.from_buffer(buffer, (3, 4), itemsize=4)
    assert (view.ptr, view.strides, view.dtype, view.size) == (buffer.handle, (4, 1), None, 12)
    assert (view.device_id, view.readonly, view.exporting_obj) == (device.device_id, False, buffer)
    view = StridedMemoryView.from_buffer(buffer, (2, 3), (1, 2), dtype=td.float64, is_readonly=True)
    assert (view.strides, view.dtype, view.readonly) == ((1, 2), np.float64, True)


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        ([(13,)], {"itemsize": 4}, "bytes 0 to 52 of a buffer of 48"),
        ([(3,), (-1,)], {"itemsize": 4}, "bytes -8 to 4"),
        ([(3,), (1, 1)], {"itemsize": 4}, "no array has shape"),
        ([(-3,)], {"itemsize": 4}, "no array has shape"),
        ([(3,)], {}, "dtype, or an itemsize"),
        ([(3,)], {"itemsize": 2, "dtype": "f4"}, "itemsize is 2"),
    ],
)
def test_a_layout_that_does_not_fit_the_buffer(device, layout, options, message):
    with pytest.raises(ValueError, match=message):
        StridedMemoryView.from_buffer(device.allocate(48), *layout, **options)


def test_the_decorator(device):
    @args_viewable_as_strided_memory((1,))
    def describe(label, array, *, stream):
        """Its docstring."""
        return label, array.view(stream.handle).shape

    assert describe("x", td.zeros((2, 3)), stream=device.create_stream()) == ("x", (2, 3))
    assert describe.__doc__ == "Its docstring."
    with pytest.raises(BufferError, match="the list has no"):
        describe("x", [1], stream=None)


def test_a_view_goes_to_a_kernel_and_to_other_libraries(device):
    @td.jit
    def number(x):
        x[td.grid(1)] = 1 + td.grid(1)

    buffer = device.allocate(16)
    buffer.fill(0, stream=None)
    number[1, 2](StridedMemoryView.from_buffer(buffer, (2,), (2,), dtype=np.int32))
    view = StridedMemoryView.from_buffer(buffer, (4,), dtype=np.int32, is_readonly=True)
    assert np.from_dlpack(view, device="cpu").tolist() == [1, 0, 2, 0]
    assert not td.from_dlpack(view).flags["WRITEABLE"]
    host = np.arange(3)
    assert np.shares_memory(np.from_dlpack(StridedMemoryView.from_array_interface(host)), host)


@pytest.mark.parametrize("dtype", [object, "V0", [("name", object)]])
def test_a_buffer_holds_no_objects_and_no_empty_items(device, dtype):
    with pytest.raises(TypeError, match="cannot be items of dtype"):
        StridedMemoryView.from_buffer(device.allocate(16), (2,), dtype=dtype)
