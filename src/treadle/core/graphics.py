"""OpenGL's buffers and images, which a GPU's kernels fill and read with no trip to the host."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Self, TypeAlias

from treadle.backends.graphics import Image, Registration
from treadle.backends.interface import View
from treadle.backends.memory import address_of
from treadle.core.buffer import Buffer, Lease
from treadle.core.current import resolve_stream
from treadle.core.device import Device
from treadle.core.resource import Resource
from treadle.core.storage import import_array
from treadle.core.stream import Stream, StreamLike
from treadle.core.transfer import transfer
from treadle.core.typing import Choice
from treadle.errors import GraphError

_TARGETS = {
    0x0DE1: "GL_TEXTURE_2D",
    0x806F: "GL_TEXTURE_3D",
    0x84F5: "GL_TEXTURE_RECTANGLE",
    0x8513: "GL_TEXTURE_CUBE_MAP",
    0x8C1A: "GL_TEXTURE_2D_ARRAY",
    0x8D41: "GL_RENDERBUFFER",
}


class GraphicsRegisterFlag(Choice):
    """How a device will use an object of OpenGL."""

    NONE = "none"
    READ_ONLY = "read_only"
    WRITE_DISCARD = "write_discard"
    SURFACE_LOAD_STORE = "surface_load_store"
    TEXTURE_GATHER = "texture_gather"


GraphicsRegisterFlag.NONE.__doc__ = "It may read and write."
GraphicsRegisterFlag.READ_ONLY.__doc__ = "It only reads."
GraphicsRegisterFlag.WRITE_DISCARD.__doc__ = "It reads nothing, and writes everything."
GraphicsRegisterFlag.SURFACE_LOAD_STORE.__doc__ = "Another library binds the image to a surface."
GraphicsRegisterFlag.TEXTURE_GATHER.__doc__ = "Another library gathers texels from the image."

_Flags: TypeAlias = GraphicsRegisterFlag | str | Iterable[GraphicsRegisterFlag | str] | None


class GraphicsResource(Resource):
    """A buffer or an image of OpenGL, registered with a device.

    Its OpenGL context must be current on the thread that uses it, and OpenGL must leave it alone
    while it is mapped.
    """

    _factory = "GraphicsResource.from_gl_buffer() or from_gl_image()"
    _registration: Registration
    _flags: frozenset[str]
    _is_image: bool
    _entry_stream: Stream | None = None
    _mapping_stream: Stream
    _buffer: weakref.ref[MappedBuffer]

    @staticmethod
    def is_supported(device: Device | int | str | None = None) -> bool:
        """Whether a device, by default the current one, can be asked to register anything."""
        return Device(device)._backend.has("OpenGL interop")

    @classmethod
    def from_gl_buffer(
        cls, gl_buffer: int, *, flags: _Flags = None, stream: StreamLike = None
    ) -> Self:
        """Register a buffer with the current device, or with that of `stream`.

        With `stream`, a `with` maps the resource there, and gives the `Buffer`.
        """
        ordering = resolve_stream(stream)
        resource = cls._register(ordering.device, _uint("gl_buffer", gl_buffer, 1), None, flags)
        resource._entry_stream = None if stream is None else ordering
        return resource

    @classmethod
    def from_gl_image(cls, image: int, target: int, *, flags: _Flags = None) -> Self:
        """Register a texture or a renderbuffer with the current device."""
        if (target := _uint("target", target)) not in _TARGETS:
            raise ValueError(f"target is one of {', '.join(_TARGETS.values())}, not {target:#x}")
        return cls._register(Device(), _uint("image", image, 1), target, flags)

    @classmethod
    def _register(cls, device: Device, name: int, target: int | None, flags: _Flags) -> Self:
        resource = cls._on(device)
        resource._is_image = target is not None
        resource._flags = _flag_set(flags, resource._is_image)
        resource._registration = device._backend.register_gl(name, target, resource._flags)
        return resource

    @property
    def handle(self) -> int:
        """The driver's `CUgraphicsResource`."""
        self._check_open()
        return self._registration.handle

    resource_handle = handle

    @property
    def is_mapped(self) -> bool:
        """Whether the device has the buffer now, and OpenGL does not."""
        return self._registration.is_mapped

    def map(self, *, stream: StreamLike) -> Buffer:
        """A buffer's bytes, for the next work of `stream`, which waits for OpenGL's calls so far.

        They are unmapped when the result is closed, or is dropped with all the arrays over it.
        """
        ordering = self._stream_for(stream)
        if self._is_image:
            raise TypeError("an image has no address to map: use copy_from() and copy_to()")
        if self.is_mapped:
            raise RuntimeError("the graphics resource is already mapped")
        memory = self._registration.map_buffer(ordering._queue)
        memory.flags.writeable = "read_only" not in self._flags
        lease = Lease(None, address_of(memory), memory.size, ordering)
        buffer = MappedBuffer._over(memory, "device", self._device, lease)
        buffer._resource = self
        self._buffer, self._mapping_stream = weakref.ref(buffer), ordering
        return buffer

    def unmap(self, *, stream: StreamLike = None) -> None:
        """Close the mapped buffer. OpenGL's later calls wait for the device's work so far.

        That wait goes through `stream`, by default the one that mapped it.
        """
        self._check_open()
        if not self.is_mapped:
            raise RuntimeError("the graphics resource is not mapped")
        if stream is None:
            is_gone = self._mapping_stream.is_closed
            stream = self._device.default_stream if is_gone else self._mapping_stream
        ordering = self._stream_for(stream)
        self._registration.unmap(ordering._queue)
        if (buffer := self._buffer()) is not None:
            Buffer.close(buffer, ordering)

    def copy_from(self, src: Any, *, stream: StreamLike, layer: int = 0, level: int = 0) -> None:
        """Queue a copy into an image, which OpenGL's later calls wait for.

        `src` is a `Buffer` of its size, or any array of its dtype and of shape `([depth,] height,
        width, channels)`. `layer` is a cube's face or an array's index, and `level` a mipmap level.
        """
        ordering = self._stream_for_copy(stream, unless="read_only")
        source, home = _operand(src, ordering)
        with self._image(ordering, layer, level) as image:
            source = _as_pixels(source, image, is_bytes=isinstance(src, Buffer))
            if home is self._device and source.flags.c_contiguous:
                image.write(source)
            else:
                staged = _stage(image, ordering)
                _copy(staged, self._device, source, home, ordering)
                image.write(staged)

    def copy_to(self, dst: Any, *, stream: StreamLike, layer: int = 0, level: int = 0) -> None:
        """Queue a copy out of an image, as `copy_from`. One to the host is done on return."""
        ordering = self._stream_for_copy(stream, unless="write_discard")
        target, home = _operand(dst, ordering)
        if not target.flags.writeable:
            raise ValueError("cannot copy an image to memory that is read-only")
        with self._image(ordering, layer, level) as image:
            target = _as_pixels(target, image, is_bytes=isinstance(dst, Buffer))
            if home is self._device and target.flags.c_contiguous:
                image.read(target)
            else:
                image.read(staged := _stage(image, ordering))
                _copy(target, home, staged, self._device, ordering)

    def close(self, stream: StreamLike = None) -> None:
        """Unmap the resource if it is mapped, and unregister it."""
        if not self._is_closed:
            if self.is_mapped:
                self.unmap(stream=stream)
            self._registration.close()
            self._is_closed = True

    def __enter__(self) -> Any:
        self._check_open()
        if self._entry_stream is None:
            return self
        return self.map(stream=self._entry_stream)

    def __repr__(self) -> str:
        state = "closed " if self._is_closed else "mapped " if self.is_mapped else ""
        kind = "image" if self._is_image else "buffer"
        return f"<GraphicsResource, {state}OpenGL {kind} on {self._device._label}>"

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("the graphics resource is closed")

    def _stream_for(self, stream: StreamLike) -> Stream:
        self._check_open()
        if (ordering := self._device._stream_for(stream))._queue.is_capturing:
            raise GraphError("a graph cannot map, unmap or copy a graphics resource")
        return ordering

    def _stream_for_copy(self, stream: StreamLike, unless: str) -> Stream:
        ordering = self._stream_for(stream)
        if not self._is_image:
            raise TypeError("only an image is copied: map() a buffer, and use it in place")
        if unless in self._flags:
            raise ValueError(f"the image was registered as {unless!r}, which forbids this copy")
        return ordering

    def _image(self, stream: Stream, layer: int, level: int) -> AbstractContextManager[Image]:
        part = _uint("layer", layer), _uint("level", level)
        return self._registration.map_image(stream._queue, *part)


class MappedBuffer(Buffer):
    """The bytes of an OpenGL buffer, while it is mapped."""

    _resource: GraphicsResource

    def close(self, stream: StreamLike = None) -> None:
        """Unmap the resource."""
        if not self._is_closed:
            self._resource.unmap(stream=stream)

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("the buffer was unmapped: map its graphics resource again")


def _uint(what: str, value: int, least: int = 0) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    if not least <= (number := operator.index(value)) < 2**32:
        raise ValueError(f"{what} must be from {least} to 2**32 - 1, not {number}")
    return number


def _flag_set(flags: _Flags, is_image: bool) -> frozenset[str]:
    if flags is None:
        return frozenset()
    given = flags if isinstance(flags, Iterable) and not isinstance(flags, str) else [flags]
    chosen = frozenset(GraphicsRegisterFlag(flag).value for flag in given) - {"none"}
    if chosen >= (access := {"read_only", "write_discard"}):
        raise ValueError("a resource cannot be both 'read_only' and 'write_discard'")
    if not is_image and chosen - access:
        raise ValueError(f"the flag {min(chosen - access)!r} is for images, not buffers")
    return chosen


def _operand(obj: object, stream: Stream) -> tuple[View, Device]:
    """The items of a buffer or an array, and the device that holds them."""
    if isinstance(obj, Buffer):
        return obj._view, obj._home(stream)
    if (storage := import_array(obj, stream._queue)) is None:
        raise TypeError(f"expected a Buffer or an array, not {type(obj).__name__}")
    return storage._view, storage.device


def _as_pixels(view: View, image: Image, is_bytes: bool) -> View:
    """A view in the image's shape. An array may leave out the axis of a single channel."""
    if is_bytes and view.size == math.prod(image.shape) * image.dtype.itemsize:
        return view.view(image.dtype).reshape(image.shape)
    if not is_bytes and view.dtype == image.dtype and image.shape in (view.shape, (*view.shape, 1)):
        return view.reshape(image.shape)
    found = f"buffer {view.size} bytes" if is_bytes else f"array {view.dtype}{list(view.shape)}"
    raise ValueError(f"the image holds {image.dtype}{list(image.shape)}, and the {found}")


def _stage(image: Image, stream: Stream) -> View:
    size = math.prod(image.shape) * image.dtype.itemsize
    memory = stream._backend.memory.allocate(size, stream._queue)
    return memory.view(image.dtype).reshape(image.shape)


def _copy(target: View, to: Device, source: View, origin: Device, stream: Stream) -> None:
    if to is origin:
        stream._queue.copy(target, source)
    else:
        transfer(target, to, source, origin, stream)
