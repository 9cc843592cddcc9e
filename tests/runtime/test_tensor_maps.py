"""Tensor maps: what the driver is told, what a kernel is given, and each limit's error."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import treadle as td
from treadle.core import (
    Device,
    LaunchConfig,
    ManagedMemoryResource,
    Program,
    TensorMapDescriptor,
    TensorMapDescriptorOptions,
    launch,
    typing,
)
from treadle.core.utils import StridedMemoryView

SOURCE = r"""
struct alignas(64) CUtensorMap { unsigned long long opaque[16]; };
extern "C" __global__ void dump(char odd, const __grid_constant__ CUtensorMap map, long long* out) {
  for (int i = 0; i < 16; ++i) out[i] = map.opaque[i];
}
"""
ONE = LaunchConfig(grid=1, block=1)


@pytest.fixture
def gpu(device):
    if not TensorMapDescriptor.is_supported(device):
        pytest.skip("the device has no tensor maps")
    return device


@pytest.fixture
def dump(gpu):
    return Program(SOURCE, "c++", {"lineinfo": True}).compile("cubin").get_kernel("dump")


@pytest.fixture
def received(gpu, dump):
    """The bytes that a kernel finds in its parameter."""

    def run(tensor_map):
        out = td.empty(128, np.uint8)
        launch(gpu.default_stream, ONE, dump, 1, tensor_map, out)
        return out.copy_to_host().tobytes()

    return run


def encoded(data_type, address, lengths, strides, box, steps, modes=(0, 0, 0, 0)):
    """What the driver makes of its own arguments, whose axes are innermost first."""
    from cuda.bindings import driver

    room = ctypes.create_string_buffer(256)
    start = -ctypes.addressof(room) % 128
    words, ints = ctypes.c_uint64 * 5, ctypes.c_uint32 * 5
    _, function, _ = driver.cuGetProcAddress(b"cuTensorMapEncodeTiled", 12000, 0)
    encode = ctypes.CFUNCTYPE(ctypes.c_int)(int(function))
    encode.argtypes = None
    Device().set_current()
    arrays = words(*lengths), words(*strides), ints(*box), ints(*steps)
    target, first = ctypes.byref(room, start), ctypes.c_void_p(address)
    assert encode(target, data_type, len(lengths), first, *arrays, *modes) == 0
    return room.raw[start : start + 128]


class Claim:
    """An array of any layout, which nothing reads."""

    def __init__(self, shape, strides=None, dtype="f4", offset=0):
        self.memory = td.empty(64)
        self.__cuda_array_interface__ = {
            "shape": shape,
            "strides": strides,
            "typestr": np.dtype(dtype).str,
            "data": (StridedMemoryView(self.memory).ptr + offset, False),
        }


def test_a_device_without_them_says_so(device):
    if TensorMapDescriptor.is_supported():
        pytest.skip("the device has tensor maps")
    with pytest.raises(td.UnsupportedError, match="has no tensor maps: that needs"):
        StridedMemoryView(td.zeros((8, 8), np.float32)).as_tensor_map((4, 4))


def test_a_kernel_gets_the_map_with_its_axes_reversed(gpu, received):
    view = StridedMemoryView(td.zeros((6, 40, 64), np.float32)[::2, :, :48])
    options = dict(element_strides=(1, 2, 1), swizzle="64B", l2_promotion="256B")
    options["oob_fill"] = typing.TensorMapOOBFill.NAN_REQUEST_ZERO_FMA
    expected = encoded(7, view.ptr, (48, 40, 3), (256, 20480), (16, 8, 2), (1, 2, 1), (0, 2, 3, 1))
    for tensor_map in (
        view.as_tensor_map((2, 8, 16), **options),
        view.as_tensor_map(options={"box_dim": [2, 8, 16], **options}),
        view.as_tensor_map(options=TensorMapDescriptorOptions((2, 8, 16), **options)),
    ):
        assert received(tensor_map) == expected
    assert tensor_map.device is gpu
    assert "float32[3, 40, 48] in boxes of (2, 8, 16)" in repr(tensor_map)


def test_interleaved_channels(gpu, received):
    view = StridedMemoryView(td.zeros((4, 8, 16), np.float16))
    tensor_map = view.as_tensor_map((1, 2, 3), interleave="32B", swizzle="32B")
    expected = encoded(6, view.ptr, (16, 8, 4), (32, 256), (3, 2, 1), (1, 1, 1), (2, 1, 0, 0))
    assert received(tensor_map) == expected


@pytest.mark.parametrize("data_type", [np.float32, td.float32, np.dtype("f4"), "float32", 7])
def test_bytes_are_read_as_other_items(gpu, received, data_type):
    buffer = gpu.allocate(4096)
    tensor_map = StridedMemoryView(buffer).as_tensor_map((64,), data_type=data_type)
    assert received(tensor_map) == encoded(7, buffer.handle, [1024], [], [64], [1])


def test_enums_have_the_drivers_numbers_and_every_type_encodes(gpu, cu):
    for ours, theirs in {
        typing.TensorMapDataType: cu.CUtensorMapDataType,
        typing.TensorMapInterleave: cu.CUtensorMapInterleave,
        typing.TensorMapSwizzle: cu.CUtensorMapSwizzle,
        typing.TensorMapL2Promotion: cu.CUtensorMapL2promotion,
        typing.TensorMapOOBFill: cu.CUtensorMapFloatOOBfill,
    }.items():
        assert all(theirs(int(member)).name.endswith(f"_{member.name}") for member in ours)
    view = StridedMemoryView(gpu.allocate(1024))
    lengths = [1024, 512, 256, 256, 128, 128, 512, 256, 128, 512, 256, 256, 256]
    for data_type, length in zip(typing.TensorMapDataType, lengths, strict=True):
        assert f"{data_type}[{length}]" in repr(view.as_tensor_map([16], data_type=data_type))


def test_an_axis_of_one_item_has_any_stride(gpu):
    view = StridedMemoryView(Claim((1, 5, 1), (-4, 16, 12)))
    assert "[1, 5, 1]" in repr(view.as_tensor_map((1, 1, 4)))


def test_managed_memory_is_mapped_for_the_current_device(gpu):
    view = StridedMemoryView(ManagedMemoryResource().allocate(256, stream=gpu.default_stream))
    assert view.as_tensor_map([16]).device is gpu


CUBE = (8, 8, 8)


@pytest.mark.parametrize(
    ("layout", "box", "options", "message"),
    [
        ([()], (), {}, "1 to 5 axes, not 0"),
        ([(4,) * 6], (4,) * 6, {}, "1 to 5 axes, not 6"),
        ([(8, 8)], (4, 4), {"interleave": "16B"}, "interleaved tensor map has 3 to 5 axes"),
        ([(0, 8)], (4, 4), {}, r"1 to 2\*\*32 items"),
        ([(2**32 + 1,)], (4,), {}, r"1 to 2\*\*32 items"),
        ([(8,), None, "f4", 8], (4,), {}, "aligned to 16 bytes"),
        ([CUBE, None, "f4", 16], CUBE, {"interleave": "32B"}, "aligned to 32 bytes"),
        ([(8, 8), (4, 32)], (4, 4), {}, "last axis must be contiguous"),
        ([(8, 6)], (4, 4), {}, "multiples of 16 bytes, but that of axis 0 is 24"),
        ([(8, 8, 4)], CUBE, {"interleave": "32B"}, "multiples of 32 bytes, but that of axis 1"),
        ([(8, 8), (-32, 4)], (4, 4), {}, "axis 0 is -32"),
        ([(8, 8), (2**40, 4)], (4, 4), {}, r"under 2\*\*40"),
        ([(8, 8)], (4,), {}, r"box_dim needs .* each axis of shape \(8, 8\)"),
        ([(8, 8)], (0, 4), {}, "box_dim needs a number from 1 to 256"),
        ([(8, 8)], (257, 4), {}, "box_dim needs a number from 1 to 256"),
        ([(8, 8)], (4, 3), {}, "3 items, or 12 bytes, which is not a multiple of 16"),
        ([(8, 8)], (256, 256), {}, "262144 bytes, but a block has at most"),
        ([(8, 8)], (4, 4), {"element_strides": (9, 1)}, "element_strides needs .* 1 to 8"),
        ([(8, 8)], (4, 4), {"element_strides": (1,)}, "element_strides needs"),
        ([(8, 8)], (4, 4), {"element_strides": (1, 2)}, "last of element_strides is 1"),
        ([(8, 8)], (4, 12), {"swizzle": "32B"}, "more than the swizzle's 32"),
        ([(8, 8)], (4, 36), {"swizzle": "128B"}, "more than the swizzle's 128"),
        ([CUBE], CUBE, {"interleave": "32B"}, "needs swizzle='32B'"),
        ([(8,), None, "i4"], (4,), {"oob_fill": "nan_request_zero_fma"}, "only floats"),
        ([(16,), None, "i1"], (16,), {}, "no items of int8: .* unsigned data_type"),
        ([(8,), None, ">f4"], (4,), {}, "no items of >f4"),
        ([(7,)], (4,), {"data_type": "float64"}, "7 items .* cannot be read as float64"),
        ([(8,), (8,)], (16,), {"data_type": "uint8"}, "8 apart, cannot be read as uint8"),
        ([(8,)], (4,), {"swizzle": "wide"}, "choose from 'none', '32B'"),
    ],
)
def test_a_broken_limit_is_named(gpu, layout, box, options, message):
    with pytest.raises(ValueError, match=message):
        StridedMemoryView(Claim(*layout)).as_tensor_map(box, **options)


def test_misuse(gpu, dump):
    view = StridedMemoryView(td.zeros(64))
    for box in None, 4, (4.0,):
        with pytest.raises(TypeError, match="box_dim needs an integer for each axis"):
            view.as_tensor_map(box)
    with pytest.raises(TypeError, match="options or swizzle, not both"):
        view.as_tensor_map(options={"box_dim": (4,)}, swizzle="none")
    with pytest.raises(ValueError, match="not a host array"):
        StridedMemoryView(np.zeros(64)).as_tensor_map((4,))
    with pytest.raises(RuntimeError, match="as_tensor_map"):
        TensorMapDescriptor()
    tensor_map = view.as_tensor_map((4,))
    with pytest.raises(td.LaunchError, match=r"argument 3 .* 8 bytes, and the TensorMapDesc"):
        launch(gpu.default_stream, ONE, dump, 1, tensor_map, tensor_map)


def test_replacing_the_address(gpu, received):
    tensor_map = StridedMemoryView(td.zeros((8, 16))).as_tensor_map((2, 4))
    twin = StridedMemoryView(td.zeros((8, 16)))
    for other in twin, twin.exporting_obj, gpu.allocate(1024):
        tensor_map.replace_address(other)
        expected = encoded(8, StridedMemoryView(other).ptr, (16, 8), [128], (4, 2), (1, 1))
        assert received(tensor_map) == expected
    for other, message in [
        (td.zeros((16, 8)), r"has shape \(8, 16\) .* the array \(16, 8\)"),
        (td.zeros(127), "spans 1024 bytes, and the array 1016"),
        (td.zeros(129)[1:], "aligned to 16 bytes"),
        (np.zeros((8, 16)), "not a host array"),
    ]:
        with pytest.raises(ValueError, match=message):
            tensor_map.replace_address(other)
    assert received(tensor_map) == expected


def test_a_map_stays_on_its_device(gpu, dump):
    if not (others := [other for other in Device.get_all_devices() if other is not gpu]):
        pytest.skip("there is one GPU")
    far = td.zeros(64, device=others[0])
    with pytest.raises(ValueError, match=f"the array is on {others[0].filter_string}"):
        StridedMemoryView(td.zeros(64)).as_tensor_map([4]).replace_address(far)
    with pytest.raises(td.LaunchError, match=f"tensor map is on {others[0].filter_string}"):
        launch(gpu.default_stream, ONE, dump, 1, StridedMemoryView(far).as_tensor_map([4]), 0)


def map_of_dropped_array():
    array = Claim((16,))
    return StridedMemoryView(array).as_tensor_map([4]), weakref.ref(array)


def is_alive(reference):
    gc.collect()
    for device in td.list_devices():
        device.sync()
    return reference() is not None


def test_a_map_keeps_its_array(gpu):
    tensor_map, array = map_of_dropped_array()
    assert is_alive(array)
    tensor_map.replace_address(td.zeros(16))
    assert not is_alive(array)


def test_a_graph_keeps_the_map_that_it_was_given(gpu, dump, received):
    tensor_map, array = map_of_dropped_array()
    expected, out = received(tensor_map), td.zeros(128, np.uint8)
    builder = gpu.create_graph_builder().begin_building()
    launch(builder, ONE, dump, 1, tensor_map, out)
    graph = builder.end_building().complete()
    tensor_map.replace_address(td.zeros(16))
    assert is_alive(array)
    graph.launch(gpu.default_stream)
    assert out.copy_to_host().tobytes() == expected
