"""The runtime: devices, streams, events, memory and programs, spelled as in cuda.core."""

import typing as _typing

from treadle.compiler.interruptions import load as _load
from treadle.core.current import use_stream
from treadle.core.device import Device, get_devices
from treadle.core.event import Event, EventOptions
from treadle.core.stream import Stream, StreamOptions
from treadle.errors import CUDAError, CUDAOutOfMemoryError, CUDAWarning, GraphError, NVRTCError

if _typing.TYPE_CHECKING:  # `__getattr__` loads these on first use.
    from treadle.core.buffer import Buffer
    from treadle.core.callbacks import host_launch
    from treadle.core.context import Context
    from treadle.core.default_streams import LEGACY_DEFAULT_STREAM, PER_THREAD_DEFAULT_STREAM
    from treadle.core.graph.memory import GraphMemoryResource
    from treadle.core.graphics import GraphicsResource
    from treadle.core.kernel import Kernel
    from treadle.core.launching import LaunchConfig, launch
    from treadle.core.linker import Linker, LinkerOptions
    from treadle.core.locations import Host
    from treadle.core.managed import ManagedBuffer
    from treadle.core.memory import LegacyPinnedMemoryResource, MemoryResource
    from treadle.core.object_code import ObjectCode
    from treadle.core.pools import (
        DeviceMemoryResource,
        DeviceMemoryResourceOptions,
        ManagedMemoryResource,
        ManagedMemoryResourceOptions,
        PinnedMemoryResource,
        PinnedMemoryResourceOptions,
    )
    from treadle.core.program import Program, ProgramOptions
    from treadle.core.selectors import (
        get_num_devices,
        has_accelerator_devices,
        has_cpu_devices,
        has_gpu_devices,
        select_accelerator_device,
        select_cpu_device,
        select_default_device,
        select_device_with_aspects,
        select_gpu_device,
    )
    from treadle.core.tensor_map import TensorMapDescriptor
    from treadle.core.tensor_map_options import TensorMapDescriptorOptions

_SUBMODULES = ("graph", "system", "typing", "utils")
_LOADED_ON_USE = {
    "context": "Context",
    "buffer": "Buffer",
    "memory": "MemoryResource LegacyPinnedMemoryResource",
    "pools": "DeviceMemoryResource DeviceMemoryResourceOptions PinnedMemoryResource "
    "PinnedMemoryResourceOptions ManagedMemoryResource ManagedMemoryResourceOptions",
    "default_streams": "LEGACY_DEFAULT_STREAM PER_THREAD_DEFAULT_STREAM",
    "callbacks": "host_launch",
    "graph.memory": "GraphMemoryResource",
    "program": "Program ProgramOptions",
    "linker": "Linker LinkerOptions",
    "object_code": "ObjectCode",
    "kernel": "Kernel",
    "launching": "LaunchConfig launch",
    "managed": "ManagedBuffer",
    "locations": "Host",
    "graphics": "GraphicsResource",
    "selectors": "get_num_devices has_accelerator_devices has_cpu_devices has_gpu_devices "
    "select_accelerator_device select_cpu_device select_default_device select_device_with_aspects "
    "select_gpu_device",
    "tensor_map": "TensorMapDescriptor",
    "tensor_map_options": "TensorMapDescriptorOptions",
}
_HOMES = {name: module for module, names in _LOADED_ON_USE.items() for name in names.split()}

__all__ = [
    "Buffer", "CUDAError", "CUDAOutOfMemoryError", "CUDAWarning", "Context", "Device",
    "DeviceMemoryResource", "DeviceMemoryResourceOptions", "Event", "EventOptions",
    "GraphError", "GraphMemoryResource", "GraphicsResource", "Host", "Kernel",
    "LEGACY_DEFAULT_STREAM", "LaunchConfig", "LegacyPinnedMemoryResource", "Linker",
    "LinkerOptions", "ManagedBuffer", "ManagedMemoryResource", "ManagedMemoryResourceOptions",
    "MemoryResource", "NVRTCError", "ObjectCode", "PER_THREAD_DEFAULT_STREAM",
    "PinnedMemoryResource", "PinnedMemoryResourceOptions", "Program", "ProgramOptions", "Stream",
    "StreamOptions", "TensorMapDescriptor", "TensorMapDescriptorOptions", "get_devices",
    "get_num_devices", "has_accelerator_devices", "has_cpu_devices", "has_gpu_devices",
    "host_launch", "launch", "select_accelerator_device", "select_cpu_device",
    "select_default_device", "select_device_with_aspects", "select_gpu_device", "use_stream",
]  # fmt: skip


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]


def __getattr__(name: str) -> _typing.Any:
    if name in _SUBMODULES:
        return _load(f"treadle.core.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'treadle.core' has no attribute {name!r}")
    home = _load(f"treadle.core.{_HOMES[name]}")
    return globals().setdefault(name, getattr(home, name))
