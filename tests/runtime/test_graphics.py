"""`GraphicsResource`, against a strict fake of the driver's OpenGL calls over device memory."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from treadle.core import CUDAError, GraphError, GraphicsResource
from treadle.core.typing import GraphicsRegisterFlag
from treadle.core.utils import StridedMemoryView

TEXTURE_2D, TEXTURE_3D, CUBE_MAP = 0x0DE1, 0x806F, 0x8513


class FakeOpenGL:
    """As OpenGL's own memory, `items` is right only once an unmap has run in its stream."""

    def __init__(self, cu, device):
        self.cu, self.device, self.copy = cu, device, cu.cuMemcpy3DAsync
        self.look_up, self.objects, self.registered = cu.cuGetProcAddress, {}, {}

    def create(self, items, target=None, array_format=None):
        """The name of a buffer, or of an image whose `items` start with an axis of layers."""
        name = len(self.objects) + 1
        self.objects[name] = SimpleNamespace(
            items=td.to_device(items), target=target, format=array_format, lent=None, streams=[]
        )
        self.objects[name].window = td.to_device(np.full_like(items, 99))
        self.device.sync()
        return name

    def read(self, name):
        """What a draw call would see: it waits for the stream of the last unmap, and no other."""
        found = self.objects[name]
        assert not found.lent
        items, quiet = np.empty(found.items.shape, found.items.dtype), self.device.create_stream()
        source = address(found.items)
        with self.device._backend.context:
            assert self.cu.cuStreamSynchronize(found.streams[-1]) == (0,)
            assert self.cu.cuMemcpyDtoHAsync(items, source, items.nbytes, quiet.handle) == (0,)
        quiet.sync()
        return items

    def cuGetProcAddress(self, name, *version):
        return (0, 1, None) if name.startswith(b"cuGraphics") else self.look_up(name, *version)

    def cuGraphicsGLRegisterBuffer(self, name, flags):
        return self.cuGraphicsGLRegisterImage(name, None, flags)

    def cuGraphicsGLRegisterImage(self, name, target, flags):
        self.check_context()
        if name not in self.objects or self.objects[name].target != target:
            return self.cu.CUresult.CUDA_ERROR_INVALID_VALUE, None
        self.registered[name] = flags
        return 0, self.cu.CUgraphicsResource(name)

    def cuGraphicsUnregisterResource(self, resource):
        self.find(resource, is_lent=False)
        del self.registered[int(resource)]
        return (0,)

    def cuGraphicsMapResources(self, count, resource, stream):
        found = self.find(resource, is_lent=False)
        return self.hand_over(found, count, found.window, found.items, stream)

    def cuGraphicsUnmapResources(self, count, resource, stream):
        found = self.find(resource, is_lent=True)
        return self.hand_over(found, count, found.items, found.window, stream)

    def cuGraphicsResourceGetMappedPointer(self, resource):
        found = self.find(resource, is_lent=True)
        assert found.target is None
        return 0, self.cu.CUdeviceptr(address(found.window)), found.window.nbytes

    def cuGraphicsSubResourceGetMappedArray(self, resource, layer, level):
        found = self.find(resource, is_lent=True)
        assert found.target is not None
        if layer >= len(found.window) or level:
            return self.cu.CUresult.CUDA_ERROR_INVALID_VALUE, None
        return 0, self.cu.CUarray(int(resource) << 8 | layer)

    def cuArray3DGetDescriptor(self, array):
        found, layout = self.find(int(array) >> 8, is_lent=True), self.cu.CUDA_ARRAY3D_DESCRIPTOR()
        _, *depth, layout.Height, layout.Width, layout.NumChannels = found.window.shape
        layout.Depth = sum(depth)
        layout.Format = getattr(self.cu.CUarray_format, f"CU_AD_FORMAT_{found.format}")
        return 0, layout

    def cuMemcpy3DAsync(self, block, stream):
        """An array's side of a copy becomes the memory that stands for it."""
        for side in "src", "dst":
            if getattr(block, f"{side}MemoryType") == self.cu.CUmemorytype.CU_MEMORYTYPE_ARRAY:
                name, layer = divmod(int(getattr(block, f"{side}Array")), 256)
                found = self.find(name, is_lent=True)
                assert stream == found.streams[-1]
                pixels = found.window[layer]
                assert block.WidthInBytes * block.Height * block.Depth == pixels.nbytes
                setattr(block, f"{side}MemoryType", self.cu.CUmemorytype.CU_MEMORYTYPE_DEVICE)
                setattr(block, f"{side}Device", address(pixels))
                setattr(block, f"{side}Pitch", pixels.strides[-3])
                setattr(block, f"{side}Height", pixels.shape[-3])
        return self.copy(block, stream)

    def hand_over(self, found, count, target, source, stream):
        assert count == 1
        found.lent = not found.lent
        found.streams.append(stream)
        return self.cu.cuMemcpyAsync(address(target), address(source), source.nbytes, stream)

    def find(self, resource, is_lent):
        self.check_context()
        assert int(resource) in self.registered
        assert bool(self.objects[int(resource)].lent) == is_lent
        return self.objects[int(resource)]

    def check_context(self):
        assert int(self.cu.cuCtxGetCurrent()[1]) == self.device.context.handle


def settle():
    """Let go of all that was dropped, which waits for every device's work."""
    gc.collect()
    for device in td.list_devices():
        device.sync()


def address(array):
    return array._view.ctypes.data  # An export would touch the streams, and hide a missing wait.


@pytest.fixture
def gl(device, cu, monkeypatch):
    fake = FakeOpenGL(cu, device)
    for name in vars(FakeOpenGL):
        if name.startswith("cu"):
            monkeypatch.setattr(cu, name, getattr(fake, name))
    yield fake
    settle()
    assert not fake.registered


@pytest.fixture
def stream(device):
    return device.create_stream()


@td.jit
def double(x):
    x[td.grid(1)] *= 2


def test_a_device_without_interop_says_so(device):
    if GraphicsResource.is_supported():
        pytest.skip("the device has OpenGL interop")
    with pytest.raises(td.UnsupportedError, match="has no OpenGL interop"):
        GraphicsResource.from_gl_buffer(1)
    with pytest.raises(td.UnsupportedError, match="has no OpenGL interop"):
        GraphicsResource.from_gl_image(1, TEXTURE_2D)


def test_opengl_sees_a_kernel_in_any_stream(device, gl, stream):
    name = gl.create(np.arange(8, dtype=np.float32))
    with GraphicsResource.from_gl_buffer(name) as resource:
        assert (resource.handle, resource.device) == (name, device)
        for frame, worker in enumerate([stream, device.create_stream()], 1):
            with resource.map(stream=stream) as buffer, td.use_stream(worker):
                assert (resource.is_mapped, buffer.size) == (True, 32)
                x = td.from_dlpack(buffer).view(np.float32)
                double[1, 8](x)
            assert not resource.is_mapped
            assert_array_equal(gl.read(name), np.arange(8) * 2**frame)
    assert resource.is_closed
    assert gl.objects[name].streams == [stream.handle] * 4


def test_a_stream_makes_the_with_map(gl, stream):
    name = gl.create(np.zeros(4, np.uint8))
    with GraphicsResource.from_gl_buffer(name, stream=stream) as buffer:
        buffer.fill(7, stream=stream)
    assert buffer.is_closed
    assert not gl.registered
    assert_array_equal(gl.read(name), [7] * 4)


def test_the_stream_of_an_unmap(device, gl, stream):
    name, other = gl.create(np.zeros(4)), device.create_stream()
    resource, streams = GraphicsResource.from_gl_buffer(name), gl.objects[name].streams
    for end in resource.unmap, lambda stream: buffer.close(stream):
        buffer = resource.map(stream=stream)
        end(stream=other)
        assert (streams[-1], buffer.is_closed) == (other.handle, True)
    buffer = resource.map(stream=other)
    other.close()
    resource.close()
    assert (streams[-1], buffer.is_closed) == (device.default_stream.handle, True)


def test_use_at_the_wrong_time(gl, stream):
    resource = GraphicsResource.from_gl_buffer(gl.create(np.zeros(4)))
    with pytest.raises(RuntimeError, match="not mapped"):
        resource.unmap()
    old = resource.map(stream=stream)
    with pytest.raises(RuntimeError, match="already mapped"):
        resource.map(stream=stream)
    resource.unmap()
    for use in lambda: old.handle, lambda: old.fill(0, stream=stream), lambda: td.from_dlpack(old):
        with pytest.raises(RuntimeError, match="was unmapped"):
            use()
    with resource.map(stream=stream):
        old.close()
        assert resource.is_mapped
    resource.close()
    resource.close()
    for use in lambda: resource.handle, lambda: resource.map(stream=stream), resource.unmap:
        with pytest.raises(RuntimeError, match="graphics resource is closed"):
            use()


def test_a_mapping_lasts_while_an_array_is_over_it(gl, stream):
    name = gl.create(np.ones(4))
    x = td.from_dlpack(GraphicsResource.from_gl_buffer(name).map(stream=stream)).view(np.float64)
    double[1, 4](x)
    assert gl.objects[name].lent
    del x
    settle()
    assert not gl.registered
    assert_array_equal(gl.read(name), [2] * 4)


def test_an_array_of_an_earlier_mapping_ends_no_later_one(gl, stream):
    resource = GraphicsResource.from_gl_buffer(gl.create(np.ones(4)))
    with resource.map(stream=stream) as buffer:
        stale = td.from_dlpack(buffer)
    buffer = resource.map(stream=stream)
    del stale
    settle()
    assert resource.is_mapped
    del buffer
    assert not resource.is_mapped


def test_flags(gl, stream):
    buffer = gl.create(np.zeros(4))
    image = gl.create(pixels := np.zeros((1, 2, 2, 1), np.float32), TEXTURE_2D, "FLOAT")
    with GraphicsResource.from_gl_buffer(buffer, flags="read_only", stream=stream) as mapped:
        assert gl.registered[buffer] == 1
        assert StridedMemoryView(mapped).readonly
    flags = GraphicsRegisterFlag.WRITE_DISCARD, "surface_load_store", "texture_gather", "none"
    with GraphicsResource.from_gl_image(image, TEXTURE_2D, flags=flags) as resource:
        assert gl.registered[image] == 14
        with pytest.raises(ValueError, match="registered as 'write_discard'"):
            resource.copy_to(pixels[0], stream=stream)
    resource = GraphicsResource.from_gl_image(image, TEXTURE_2D, flags=["read_only"])
    with resource, pytest.raises(ValueError, match="registered as 'read_only'"):
        resource.copy_from(pixels[0], stream=stream)


@pytest.mark.parametrize(
    ("arguments", "flags", "error", "message"),
    [
        ([1], "fast", ValueError, "choose from 'none'"),
        ([1], ["read_only", "write_discard"], ValueError, "cannot be both"),
        ([1], "texture_gather", ValueError, "is for images"),
        ([0], None, ValueError, "gl_buffer must be from 1"),
        ([2**32], None, ValueError, "gl_buffer must be from 1"),
        (["1"], None, TypeError, "gl_buffer must be an integer"),
        ([5], None, CUDAError, "cannot register OpenGL buffer 5 .* current on this thread"),
        ([1, 0x0DE0], None, ValueError, "one of GL_TEXTURE_2D, .* not 0xde0"),
        ([5, TEXTURE_2D], None, CUDAError, "cannot register OpenGL image 5 .* 1, 2 or 4 channels"),
    ],
)
def test_a_bad_registration(gl, arguments, flags, error, message):
    register = getattr(GraphicsResource, "from_gl_image" if arguments[1:] else "from_gl_buffer")
    with pytest.raises(error, match=message):
        register(*arguments, flags=flags)


@pytest.mark.parametrize(
    ("shape", "dtype", "array_format", "target"),
    [
        ((1, 3, 5, 4), np.uint8, "UNSIGNED_INT8", TEXTURE_2D),
        ((1, 3, 5, 2), np.uint16, "UNORM_INT16X2", TEXTURE_2D),
        ((6, 4, 4, 1), np.int32, "SIGNED_INT32", CUBE_MAP),
        ((1, 2, 3, 5, 2), np.float16, "HALF", TEXTURE_3D),
    ],
)
def test_copies_into_and_out_of_an_image(gl, stream, rng, shape, dtype, array_format, target):
    name = gl.create(expected := np.zeros(shape, dtype), target, array_format)
    last = {"stream": stream, "layer": shape[0] - 1}
    forms = [np.array, np.asfortranarray, td.to_device, lambda x: td.to_device(x[::-1])[::-1]]
    with GraphicsResource.from_gl_image(name, target) as image, td.use_stream(stream):
        for form in forms:
            expected[-1] = rng.integers(1, 90, shape[1:])
            image.copy_from(form(expected[-1]), **last)
            assert_array_equal(gl.read(name), expected)
            image.copy_to(back := form(np.zeros_like(expected[-1])), **last)
            assert_array_equal(np.asarray(back), expected[-1])


def test_an_image_takes_a_buffer_or_a_plane(device, gl, stream):
    name = gl.create(np.zeros((1, 2, 3, 1), np.float32), TEXTURE_2D, "FLOAT")
    buffer, plane = device.allocate(24, stream=stream), np.zeros((2, 3), np.float32)
    with GraphicsResource.from_gl_image(name, TEXTURE_2D) as image:
        buffer.fill(np.float32(1.5), stream=stream)
        image.copy_from(buffer, stream=stream)
        image.copy_to(plane, stream=stream)
        assert_array_equal(plane, 1.5)
        image.copy_from(plane * 2, stream=stream)
        image.copy_to(buffer, stream=stream)
    assert_array_equal(td.from_dlpack(buffer).view(np.float32).copy_to_host(), [3] * 6)


def test_a_bad_copy_leaves_the_image_to_opengl(device, gl, stream):
    pixels = np.zeros((2, 3, 4), np.uint8)
    name = gl.create(pixels[None], TEXTURE_2D, "UNSIGNED_INT8")
    image = GraphicsResource.from_gl_image(name, TEXTURE_2D)
    for target, where, error, message in [
        (pixels.reshape(3, 2, 4), {}, ValueError, r"uint8\[2, 3, 4\], and the array uint8\[3, 2"),
        (pixels.view(np.int8), {}, ValueError, "and the array int8"),
        (device.allocate(23), {}, ValueError, "and the buffer 23 bytes"),
        (np.broadcast_to(pixels, pixels.shape), {}, ValueError, "read-only"),
        (pixels, {"layer": 1}, ValueError, "no layer 1"),
        (pixels, {"level": -1}, ValueError, "level must be from 0"),
        ([0], {}, TypeError, "a Buffer or an array, not list"),
    ]:
        with pytest.raises(error, match=message):
            image.copy_to(target, stream=stream, **where)
        assert not gl.objects[name].lent
    with pytest.raises(TypeError, match="no address to map"):
        image.map(stream=stream)
    with pytest.raises(TypeError, match="only an image is copied"):
        GraphicsResource.from_gl_buffer(gl.create(pixels)).copy_from(pixels, stream=stream)


def test_a_graph_cannot_map(device, gl):
    resource = GraphicsResource.from_gl_buffer(gl.create(np.zeros(4)))
    builder = device.create_graph_builder().begin_building()
    with pytest.raises(GraphError, match="a graph cannot map"):
        resource.map(stream=builder)
    builder.end_building()
