"""DLPack where a device has it. The other library is treadle itself, behind the bare protocol."""

import contextlib
import weakref

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.runtime.sharing import (
    Foreign,
    N,
    OldForeign,
    address,
    copy,
    fields,
    fill_slowly,
    has_cuda_interface,
    require_capsules,
    settle,
)
from treadle.compiler.types import SCALAR_TYPES
from treadle.errors import UnsupportedError

both_versions = pytest.mark.parametrize("library", [Foreign, OldForeign])
READ_ONLY, IS_COPIED = 1, 2


@pytest.fixture(autouse=True)
def exporting_device(device):
    require_capsules()


def watched(array):
    """The same items over an owner of their own, and a weak reference to that."""
    owner = Foreign(array)
    buffer = td.core.Buffer.from_handle(address(array), array.nbytes, owner=owner)
    return td.from_dlpack(buffer).view(array.dtype), weakref.ref(owner)


def read_only(array):
    view = array._view.view()
    view.flags.writeable = False
    return td.Array(view, array._backend)


@both_versions
@pytest.mark.parametrize("dtype", SCALAR_TYPES, ids=str)
def test_type_layout_and_memory_survive(device, library, dtype):
    host = np.arange(24).reshape(4, 6).astype(dtype)
    part = td.to_device(host)[::-2, 1::2].T
    shared = td.from_dlpack(library(part))
    assert (address(shared), shared.strides, shared.device) == (address(part), part.strides, device)
    assert_array_equal(shared.copy_to_host(), host[::-2, 1::2].T, strict=True)


@both_versions
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_arrays_of_one_or_no_item(library, shape):
    array = td.from_dlpack(library(td.ones(shape)))
    assert_array_equal(np.from_dlpack(array, device="cpu"), np.ones(shape), strict=True)


@both_versions
def test_a_buffer_is_shared_as_bytes(device, library):
    buffer = device.allocate(3)
    buffer.fill(7, stream=0)
    array = td.from_dlpack(library(buffer))
    assert address(array) == buffer.handle
    buffer.close()
    assert_array_equal(array.copy_to_host(), np.uint8([7, 7, 7]), strict=True)
    with pytest.raises(RuntimeError, match="closed"):
        buffer.__dlpack__()


@pytest.mark.parametrize(
    ("max_version", "name"),
    [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "versioned"), ((2, 5), "versioned")],
)
def test_the_capsule_has_the_version_asked_for(max_version, name):
    assert f'{name}"' in repr(td.zeros(1).__dlpack__(max_version=max_version))


def test_the_capsule_names_the_device(device):
    array = td.zeros((2, 3), td.int16)
    tensor = fields(capsule := array.__dlpack__(max_version=(1, 0)))
    expected = (2, device.id) if has_cuda_interface() else (1, 0)
    assert tuple(tensor["device"]) == array.__dlpack_device__() == expected
    names = ["major", "flags", "data", "ndim", "code", "bits", "lanes"]
    assert [tensor[name] for name in names] == [1, 0, address(array), 2, 0, 16, 1]


def test_read_only_stays_read_only():
    array = td.from_dlpack(Foreign(read_only(td.zeros(N, td.int32))))
    assert fields(capsule := array.__dlpack__(max_version=(1, 0)))["flags"] == READ_ONLY
    with pytest.raises(ValueError, match="read-only"):
        fill_slowly[1, N](Foreign(array), 1)
    with pytest.raises(BufferError):
        array.__dlpack__()  # An old capsule could not say so.


@pytest.mark.parametrize("stream", [None, -1])
def test_a_copy_is_made_when_asked_for_and_says_so(device, stream):
    class Copying(Foreign):
        def __dlpack__(self, **options):
            capsule = self.array.__dlpack__(max_version=(1, 0), stream=stream, copy=True)
            assert fields(capsule)["flags"] == IS_COPIED
            return capsule

    array = td.zeros(N, td.int32)
    device.sync()
    fill_slowly[1, N, device.create_stream()](array, 8)
    copied = td.from_dlpack(Copying(read_only(array[::-2])))
    copied[0] = 1
    assert copied.device is device
    assert (copied.tolist(), array.tolist()) == ([1] + [8] * (N // 2 - 1), [8] * N)


def test_the_host_can_ask_for_the_items():
    array = td.arange(6)[::2]
    assert np.from_dlpack(array, device="cpu").tolist() == [0, 2, 4]
    capsule = array.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert fields(capsule)["flags"] == (IS_COPIED if has_cuda_interface() else 0)
    refusal = pytest.raises(BufferError, match="without a copy")
    with refusal if has_cuda_interface() else contextlib.nullcontext():
        array.__dlpack__(dl_device=(1, 0), copy=False)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dl_device": (2, 99)}, BufferError, r"to \(2, 99\)"),
        ({"stream": 0}, ValueError, "stream"),
        ({"stream": -2}, ValueError, "stream"),
        ({"stream": 1, "dl_device": (1, 0)}, ValueError, "host memory has no streams"),
    ],
)
def test_bad_export_options(options, error, message):
    with pytest.raises(error, match=message):
        td.zeros(1).__dlpack__(**options)


def test_records_have_no_dlpack_form():
    with pytest.raises(BufferError):
        td.zeros(1, [("a", "i4")]).__dlpack__()


@pytest.mark.parametrize("dlpack_device", [(8, 0), (2, 99)])
def test_memory_of_an_absent_device_is_refused(dlpack_device):
    class Elsewhere(Foreign):
        def __dlpack_device__(self):
            return dlpack_device

    with pytest.raises(UnsupportedError, match=r"DLPack device \({}, {}\)".format(*dlpack_device)):
        td.from_dlpack(Elsewhere(np.zeros(1)))


@both_versions
def test_a_consumer_on_another_stream_sees_a_slow_kernels_work(device, library):
    x, seen = td.zeros(N, td.int32), td.zeros(N, td.int32)
    first, second = device.create_stream(), device.create_stream()
    device.sync()
    for value in (7, 8):  # The first round loads code, which may wait for the whole device.
        fill_slowly[1, N, first](x, value)
        copy[1, N, second](library(x), seen)
        assert_array_equal(seen.copy_to_host(stream=second), value)


@pytest.mark.parametrize("use", ["copy_to_device", "to_device", "current stream"])
def test_a_copy_is_ordered_on_the_stream_that_runs_it(device, use):
    x, seen = td.zeros(N, td.int32), td.zeros(N, td.int32)
    first, second = device.create_stream(), device.create_stream()
    device.sync()
    fill_slowly[1, N, first](x, 8)
    if use == "copy_to_device":
        seen.copy_to_device(Foreign(x), stream=second)
    elif use == "to_device":
        td.to_device(Foreign(x), stream=second, to=seen)
    else:
        with td.use_stream(second):
            seen[:] = Foreign(x)
    assert_array_equal(seen.copy_to_host(stream=second), 8)


@pytest.mark.parametrize(
    "export", [lambda x: x.__dlpack__(), lambda x: td.from_dlpack(Foreign(x))[1:]]
)
def test_an_export_holds_the_memory_until_it_is_dropped(export):
    array, memory = watched(td.arange(5))
    exported = export(array)
    del array
    settle()
    assert memory() is not None
    del exported
    settle()
    assert memory() is None


def test_importing_large_arrays_takes_no_more_and_more_memory(device):
    def used():
        settle()
        if has_cuda_interface():
            return device.memory_resource.attributes.used_mem_current
        return psutil.Process().memory_info().vms

    before = used()
    for _ in range(1000):
        td.from_dlpack(Foreign(td.empty(100 << 20, td.uint8)))
    assert used() - before < 1 << 30


def test_deleters_run_while_an_exception_is_set():
    array, memory = watched(td.arange(5))
    holder = [array]
    del array
    with pytest.raises(ZeroDivisionError):  # Unwinding drops the first two items.
        (holder[0].__dlpack__(), td.from_dlpack(Foreign(holder.pop())), 1 / 0)
    settle()
    assert memory() is None


def test_deleters_run_on_other_threads(in_threads):
    array, memory = watched(td.arange(5))
    exports = [[array.__dlpack__(), td.from_dlpack(Foreign(array))] for _ in range(4)]
    del array
    in_threads(4, lambda number: exports[number].clear())
    settle()
    assert memory() is None


def test_exit_is_silent_with_capsules_and_imports_alive(device, run_script):
    result = run_script(f"""
        import builtins, types
        import numpy as np
        import treadle as td

        td.Device({device.filter_string!r}).set_current()
        x = td.arange(4)
        capsule = builtins.kept = x.__dlpack__(max_version=(1, 0))
        other = types.SimpleNamespace(
            __dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__
        )
        other.cycle = other, td.from_dlpack(other)
        np.outlives_us = td.from_dlpack(other), np.from_dlpack(x, device="cpu")
    """)
    assert (result.returncode, result.stderr) == (0, "")
