"""Sharing with a small CUDA library that has memory and a stream of its own."""

import ctypes
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.runtime.sharing import (
    Foreign,
    N,
    address,
    capsule_pointer,
    copy,
    described,
    fields,
    fill_slowly,
    has_cuda_interface,
    require_cuda_interface,
    settle,
    warm_up,
)
from treadle.core.utils import StridedMemoryView
from treadle.errors import UnsupportedError


def call(name, *args):
    from cuda.bindings import driver

    status, *values = getattr(driver, name)(*args)
    assert not status, (name, status)
    return int(values[0]) if values else None


class Library:
    """It speaks to the driver alone, but for a kernel that only takes time."""

    def __init__(self, device):
        self.device = device
        self.stream = call("cuStreamCreate", 1)  # Non-blocking.
        self.address = call("cuMemAlloc", 4 * N)
        self.scratch = td.zeros(N, td.int32)
        call("cuMemsetD32", self.address, 0, N)
        call("cuCtxSynchronize")

    def close(self):
        call("cuCtxSynchronize")
        call("cuStreamDestroy", self.stream)
        call("cuMemFree", self.address)

    def __cuda_stream__(self):
        return 0, self.stream

    def stall(self, stream):
        fill_slowly[1, N, td.core.Stream.from_handle(stream)](self.scratch, 0)

    def fill_late(self, value):
        self.stall(self.stream)
        call("cuMemsetD32Async", self.address, value, N, self.stream)

    def read(self, source, stream):
        items = np.empty(N, np.int32)
        call("cuMemcpyDtoHAsync", items.ctypes.data, source, 4 * N, stream)
        call("cuStreamSynchronize", stream)
        return items

    def order(self, first, second):
        event = call("cuEventCreate", 2)  # Untimed.
        call("cuEventRecord", event, first)
        call("cuStreamWaitEvent", second, event, 0)
        call("cuEventDestroy", event)


class ByInterface:
    def __init__(self, library):
        layout = {"shape": (N,), "typestr": "<i4", "data": (library.address, False)}
        self.__cuda_array_interface__ = layout | {"version": 3, "stream": library.stream}


class ByCapsule:
    device_type = 2

    def __init__(self, library):
        self.library, self.streams = library, []

    def __dlpack_device__(self):
        return self.device_type, self.library.device.id

    def __dlpack__(self, *, stream, max_version):
        self.streams.append(stream)
        if stream != -1:
            self.library.order(self.library.stream, stream)
        layout = {"shape": (N,), "typestr": "<i4", "data": (self.library.address, False)}
        holder = SimpleNamespace(__array_interface__=layout, owner=self)
        capsule = np.asarray(holder).__dlpack__(max_version=max_version)
        fields(capsule)["device"] = self.__dlpack_device__()
        return capsule


class ByManagedCapsule(ByCapsule):
    device_type = 13


def python_api(name, *types):
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


class ByTable(ByCapsule):
    """It has the C functions of DLPack 1.2, as PyTorch's tensors do."""

    name = b"dlpack_exchange_api"
    result = ctypes.POINTER(ctypes.c_void_p)

    @staticmethod
    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, result)
    def export(array, result):
        ByTable.current_stream = array.library.stream
        capsule = ByCapsule.__dlpack__(array, stream=-1, max_version=(1, 0))
        result[0] = capsule_pointer(capsule, b"dltensor_versioned")
        disown = python_api(
            "PyCapsule_SetDestructor", ctypes.c_int, ctypes.py_object, ctypes.c_void_p
        )
        return disown(capsule, None)

    @staticmethod
    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, result)
    def find_stream(device_type, device_id, result):
        result[0] = ByTable.current_stream
        return 0

    table = (ctypes.c_void_p * 7)(1 | 2 << 32)  # It starts with its version.
    table[3] = ctypes.cast(export.__func__, ctypes.c_void_p)
    table[6] = ctypes.cast(find_stream.__func__, ctypes.c_void_p)
    __dlpack_c_exchange_api__ = python_api(
        "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )(table, name, None)

    def __dlpack__(self, **options):
        raise AssertionError("the table is there to be used")


every_protocol = pytest.mark.parametrize(
    "protocol", [ByInterface, ByCapsule, ByManagedCapsule, ByTable]
)


@pytest.fixture
def gpu(device):
    require_cuda_interface()
    device.set_current()  # Makes its context current, for the library's calls.
    return device


@pytest.fixture
def library(gpu):
    warm_up()
    library = Library(gpu)
    yield library
    library.close()


def test_only_arrays_in_cuda_memory_have_the_interface(device):
    assert has_cuda_interface() == (td.zeros(1).__dlpack_device__()[0] == 2)
    assert not hasattr(td.zeros(1, device="cpu"), "__cuda_array_interface__")


def test_an_address_that_no_gpu_has_is_refused():
    host = np.zeros(4)
    with pytest.raises((BufferError, UnsupportedError), match="no GPU has|no CUDA device"):
        td.from_cuda_array_interface(host.__array_interface__)


# Imports


@every_protocol
def test_a_launch_waits_for_the_producer(gpu, library, protocol):
    stream, seen = gpu.create_stream(), td.zeros(N, td.int32)
    gpu.sync()
    for value in (8, 9):  # The second launch finds its code ready, and takes a shorter path.
        library.fill_late(value)
        copy[1, N, stream](protocol(library), seen)
        assert_array_equal(seen.copy_to_host(stream=stream), value)


@every_protocol
def test_an_import_orders_the_current_stream(gpu, library, protocol):
    library.fill_late(8)
    with td.use_stream(gpu.create_stream()):
        array = td.as_cuda_array(protocol(library))
        assert (address(array), array.device) == (library.address, gpu)
        assert_array_equal(array.copy_to_host(), 8)


@every_protocol
def test_a_strided_view_orders_the_stream_that_it_is_given(gpu, library, protocol):
    stream = gpu.create_stream()
    library.fill_late(8)
    view = StridedMemoryView.from_any_interface(protocol(library), stream.handle)
    assert (view.device_id, view.is_device_accessible) == (gpu.device_id, True)
    assert_array_equal(library.read(view.ptr, stream.handle), 8)


def test_the_producer_is_told_the_stream_as_dlpack_spells_it(gpu, library):
    array, stream = ByCapsule(library), gpu.create_stream()
    td.from_dlpack(array)
    for stream_ptr in (0, 2, -1, stream.handle):
        StridedMemoryView.from_dlpack(array, stream_ptr)
    assert array.streams == [1, 1, 2, -1, stream.handle]


@every_protocol
def test_an_argument_lives_until_its_launch_is_done(gpu, library, protocol):
    stream, array = gpu.create_stream(), protocol(library)
    alive, end = weakref.ref(array), gpu.create_event()
    fill_slowly[1, N, stream](array, 8)
    stream.record(end)
    del array
    assert alive() is not None or end.is_done
    settle()
    assert alive() is None
    assert_array_equal(library.read(library.address, library.stream), 8)


def test_the_interface_gives_no_device_so_the_address_does(gpu):
    arrays = [td.zeros(1, device=other) for other in td.Device.get_all_devices()]
    with td.Device("cpu"):
        found = [td.as_cuda_array(described(array)).device for array in arrays]
    assert found == [array.device for array in arrays]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"mask": np.ones(4, bool)}, UnsupportedError, "mask"),
        ({"stream": 0}, ValueError, "0 does not name a stream"),
        ({"version": 4}, BufferError, "version 4"),
        ({"strides": (8, 8)}, BufferError, "no array has shape"),
        ({"shape": (-1,)}, BufferError, "no array has shape"),
        ({"typestr": ">f8"}, TypeError, "byte order"),
        ({"typestr": "|O"}, TypeError, "object"),
        ({"typestr": "<V2"}, TypeError, "not supported"),
    ],
)
def test_bad_interfaces(gpu, changes, error, message):
    with pytest.raises(error, match=message):
        td.as_cuda_array(described(td.zeros(4), **changes))


def test_the_oldest_interface_and_a_read_only_one(gpu):
    array = td.arange(4)
    layout = {"shape": [2, 2], "typestr": "<i8", "data": (address(array), True), "version": 0}
    shared = td.from_cuda_array_interface(layout, owner=array)
    assert (shared.tolist(), shared.flags["WRITEABLE"]) == ([[0, 1], [2, 3]], False)
    assert shared.__cuda_array_interface__["data"] == (address(array), True)
    with pytest.raises(BufferError, match="lacks typestr and data"):
        td.from_cuda_array_interface({"shape": (1,)})


# Exports


def test_what_the_interface_says(gpu):
    array = td.zeros((2, 3), td.float32)
    assert array.__cuda_array_interface__ == {
        "shape": (2, 3),
        "typestr": "<f4",
        "descr": [("", "<f4")],
        "data": (address(array), False),
        "strides": None,
        "stream": 1,
        "version": 3,
    }
    assert array[:, ::-1].__cuda_array_interface__["strides"] == (12, -4)
    assert array[:0].__cuda_array_interface__["data"] == (0, False)


@pytest.mark.parametrize("key", [np.s_[...], np.s_[::-2, 1], np.s_[1, 1, ...], np.s_[:0]], ids=str)
@pytest.mark.parametrize("dtype", ["c8", np.dtype("i1, f8", align=True), "i1, 2i2"], ids=str)
def test_the_interface_carries_records_and_strides(gpu, dtype, key):
    host = np.arange(12).reshape(4, 3).astype(dtype)
    shared = td.as_cuda_array(described(td.to_device(host)[key]))
    assert shared.device is gpu
    assert_array_equal(shared.copy_to_host(), host[key], strict=True)


@pytest.mark.parametrize("stream", ["its own", None, 1, 2, "interface"])
def test_a_consumer_sees_the_work_of_every_stream(gpu, library, stream):
    array, reader = td.zeros((2, N), td.int32), call("cuStreamCreate", 1)
    writers = [gpu.create_stream(), gpu.create_stream(library)]
    gpu.sync()
    for row, writer in zip(array, writers):
        fill_slowly[1, N, writer](row, 8)
    if stream == "interface":
        library.order(array.__cuda_array_interface__["stream"], reader)
    else:
        array.__dlpack__(stream=reader if stream == "its own" else stream)
    for row in array:
        handle = reader if isinstance(stream, str) else stream or 1
        assert_array_equal(library.read(address(row), handle), 8)
    call("cuStreamDestroy", reader)


def test_the_host_waits_for_no_exchange(gpu, library):
    array, stream, gate, opened = td.zeros(N), gpu.create_stream(), threading.Event(), []

    def exchange():
        array.__dlpack__(stream=library.stream)
        td.as_cuda_array(described(array))
        td.as_cuda_array(ByInterface(library))
        td.from_dlpack(Foreign(array))

    exchange()  # A first use may make streams, which may wait.
    td.core.host_launch(stream, lambda: opened.append(gate.wait(20)))
    exchange()
    gate.set()
    gpu.sync()
    assert opened == [True]


def test_a_consumers_stream_may_be_destroyed_at_once(gpu):
    array, stream = td.ones(N), call("cuStreamCreate", 1)
    capsule = array.__dlpack__(stream=stream)
    call("cuStreamDestroy", stream)
    del capsule, array
    gpu.sync()
    assert td.from_dlpack(Foreign(td.ones(1))).tolist() == [1]


def test_memory_outlives_a_consumers_work(gpu, library):
    stream, array = gpu.create_stream(), td.full(N, 8, td.int32)
    source = array.__cuda_array_interface__["data"][0]
    gpu.sync()
    call("cuMemcpyDtoDAsync", library.address, source, 4 * N, 1)
    fill_slowly[1, N, stream](library.scratch, 0)  # The only stream with work of treadle's.
    del array
    with td.use_stream(stream):
        assert_array_equal(td.full(N, 9, td.int32).copy_to_host(), 9)
    assert_array_equal(library.read(library.address, 1), 8)


@pytest.mark.parametrize(
    ("resource", "device_type"), [("PinnedMemoryResource", 3), ("ManagedMemoryResource", 13)]
)
def test_the_host_shares_pinned_and_managed_buffers(gpu, resource, device_type):
    stream = gpu.create_stream()
    buffer = getattr(td.core, resource)().allocate(N, stream=stream)
    assert buffer.__dlpack_device__() == (device_type, 0)
    for value, options in enumerate([{}, {"device": "cpu", "copy": False}, {"copy": True}], 1):
        buffer.fill(value, stream=stream)
        host = np.from_dlpack(buffer, **options)
        assert_array_equal(host, value)
        assert (host.ctypes.data == buffer.handle) == (not options.get("copy"))
    buffer.fill(9, stream=stream)
    array = td.from_dlpack(buffer)
    assert (address(array), array.tolist()) == (buffer.handle, [9] * N)
