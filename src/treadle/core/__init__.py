"""The runtime: devices, streams, events, memory and programs, spelled as in cuda.core."""

import typing as _typing
from importlib import import_module as _import_module

from treadle.core.current import use_stream
from treadle.core.device import Device, get_devices
from treadle.core.event import Event, EventOptions
from treadle.core.stream import Stream, StreamOptions
from treadle.errors import CUDAError, CUDAOutOfMemoryError, CUDAWarning, NVRTCError

_LOADED_ON_USE = {
    "context": "Context",
    "buffer": "Buffer",
    "memory": "MemoryResource LegacyPinnedMemoryResource",
    "pools": "DeviceMemoryResource DeviceMemoryResourceOptions PinnedMemoryResource "
    "PinnedMemoryResourceOptions ManagedMemoryResource ManagedMemoryResourceOptions",
    "default_streams": "LEGACY_DEFAULT_STREAM PER_THREAD_DEFAULT_STREAM",
    "callbacks": "host_launch",
    "program": "Program ProgramOptions",
    "linker": "Linker LinkerOptions",
    "object_code": "ObjectCode",
    "kernel": "Kernel",
    "launching": "LaunchConfig launch",
}
_HOMES = {name: module for module, names in _LOADED_ON_USE.items() for name in names.split()}

__all__ = [
    "CUDAError", "CUDAOutOfMemoryError", "CUDAWarning", "Device", "Event", "EventOptions",
    "NVRTCError", "Stream", "StreamOptions", "get_devices", "use_stream",
]  # fmt: skip


def __getattr__(name: str) -> _typing.Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'treadle.core' has no attribute {name!r}")
    return getattr(_import_module(f"treadle.core.{_HOMES[name]}"), name)
