"""The runtime's enums. Wherever one is taken, its string is taken too."""

from __future__ import annotations

from enum import StrEnum
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, Self

from treadle.compiler.interruptions import load

if TYPE_CHECKING:  # `__getattr__` loads these on first use.
    from treadle.core.device_enums import (
        EventStatusType,
        FpConfig,
        GlobalMemCacheType,
        LocalMemType,
        MemoryOrder,
        MemoryScope,
        PartitionProperty,
    )
    from treadle.core.graphics import GraphicsRegisterFlag
    from treadle.core.tensor_map_options import (
        TensorMapDataType,
        TensorMapInterleave,
        TensorMapL2Promotion,
        TensorMapOOBFill,
        TensorMapSwizzle,
    )

__all__ = [
    "BackendType",
    "ClusterSchedulingPolicyType",
    "CompilerBackendType",
    "DeviceType",
    "EventStatusType",
    "FpConfig",
    "GlobalMemCacheType",
    "GraphCaptureModeType",
    "GraphConditionalType",
    "GraphMemoryType",
    "GraphNodeType",
    "GraphicsRegisterFlag",
    "LocalMemType",
    "ManagedMemoryLocationType",
    "MemoryOrder",
    "MemoryScope",
    "ObjectCodeFormatType",
    "PartitionProperty",
    "SourceCodeType",
    "SyncMode",
    "TensorMapDataType",
    "TensorMapInterleave",
    "TensorMapL2Promotion",
    "TensorMapOOBFill",
    "TensorMapSwizzle",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'treadle.core.typing' has no attribute {name!r}")
    homes = {"TensorMap": "tensor_map_options", "Graphics": "graphics", "": "device_enums"}
    home = next(homes[start] for start in homes if name.startswith(start))
    return globals().setdefault(name, getattr(load(f"treadle.core.{home}"), name))


class Choice(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        choices = ", ".join(repr(member.value) for member in cls)
        article = "an" if cls.__name__[0] in "AEIO" else "a"
        raise ValueError(f"{value!r} is not {article} {cls.__name__}: choose from {choices}")


class Numbered(Choice):
    """Its members convert to and from a C enum's integers, which by default count from 0."""

    def __int__(self) -> int:
        return list(type(self)).index(self)

    @classmethod
    def _missing_(cls, value: object) -> Any:
        is_number = isinstance(value, Integral) and not isinstance(value, bool)
        return (is_number and cls._find(value)) or super()._missing_(value)

    @classmethod
    def _find(cls, number: object) -> Self | None:
        return next((member for member in cls if int(member) == number), None)


class BackendType(Choice):
    """The software through which a device is reached."""

    ALL = "all"
    CUDA = "cuda"
    HIP = "hip"
    LEVEL_ZERO = "level_zero"
    OPENCL = "opencl"
    NATIVE = "native"


BackendType.ALL.__doc__ = "Any back end."
BackendType.CUDA.__doc__ = "NVIDIA's driver."
BackendType.HIP.__doc__ = "AMD's HIP runtime, for which treadle has no back end yet."
BackendType.LEVEL_ZERO.__doc__ = "Intel's Level Zero driver, for which treadle has no back end yet."
BackendType.OPENCL.__doc__ = "An OpenCL driver."
BackendType.NATIVE.__doc__ = "treadle's own compiler and threads, on the CPU."


class DeviceType(Choice):
    """The kind of hardware that a device is."""

    ALL = "all"
    ACCELERATOR = "accelerator"
    AUTOMATIC = "automatic"
    CPU = "cpu"
    CUSTOM = "custom"
    GPU = "gpu"


DeviceType.ALL.__doc__ = "Any kind."
DeviceType.ACCELERATOR.__doc__ = "A programmable device of another kind, such as an FPGA."
DeviceType.AUTOMATIC.__doc__ = "The kind of the best device present."
DeviceType.CPU.__doc__ = "A central processor."
DeviceType.CUSTOM.__doc__ = "A device with fixed functions."
DeviceType.GPU.__doc__ = "A graphics processor."


class SyncMode(Choice):
    """How the host waits for a device."""

    BLOCKING = "blocking"
    POLLING = "polling"
    AUTO = "auto"


SyncMode.BLOCKING.__doc__ = "Sleep until the device wakes the thread. On a GPU, Ctrl-C waits too."
SyncMode.POLLING.__doc__ = "Ask again and again: the quickest, at the cost of a core."
SyncMode.AUTO.__doc__ = "Poll briefly, then sleep in short steps, so that Ctrl-C gets through."


class ManagedMemoryLocationType(Choice):
    """Where managed memory prefers to live."""

    DEVICE = "device"
    HOST = "host"
    HOST_NUMA = "host_numa"


ManagedMemoryLocationType.DEVICE.__doc__ = "On a device."
ManagedMemoryLocationType.HOST.__doc__ = "Anywhere on the host."
ManagedMemoryLocationType.HOST_NUMA.__doc__ = "On one NUMA node of the host."


class SourceCodeType(Choice):
    """The language of a `Program`."""

    CXX = "c++"
    PTX = "ptx"
    NVVM = "nvvm"
    OPENCL = "opencl"


SourceCodeType.CXX.__doc__ = "CUDA C++."
SourceCodeType.PTX.__doc__ = "NVIDIA's virtual assembly language."
SourceCodeType.NVVM.__doc__ = "NVIDIA's dialect of LLVM IR, as text or bitcode."
SourceCodeType.OPENCL.__doc__ = "OpenCL C."


class ObjectCodeFormatType(Choice):
    """The format of an `ObjectCode`."""

    PTX = "ptx"
    CUBIN = "cubin"
    LTOIR = "ltoir"
    FATBIN = "fatbin"
    OBJECT = "object"
    LIBRARY = "library"
    OPENCL = "opencl"


ObjectCodeFormatType.PTX.__doc__ = "Virtual assembly, which the driver compiles as it loads."
ObjectCodeFormatType.CUBIN.__doc__ = "Machine code for one generation of GPU."
ObjectCodeFormatType.LTOIR.__doc__ = "The input of link-time optimisation."
ObjectCodeFormatType.FATBIN.__doc__ = "A bundle of code for several generations."
ObjectCodeFormatType.OBJECT.__doc__ = "A host object file that holds device code."
ObjectCodeFormatType.LIBRARY.__doc__ = "An archive of such object files."
ObjectCodeFormatType.OPENCL.__doc__ = "A program that an OpenCL driver has built."


class CompilerBackendType(Choice):
    """The tool that compiles or links."""

    NVRTC = "NVRTC"
    NVVM = "NVVM"
    NVJITLINK = "nvJitLink"
    DRIVER = "driver"
    OPENCL = "OpenCL"


CompilerBackendType.NVRTC.__doc__ = "NVIDIA's compiler of CUDA C++."
CompilerBackendType.NVVM.__doc__ = "NVIDIA's compiler of NVVM IR."
CompilerBackendType.NVJITLINK.__doc__ = "NVIDIA's linker, which also assembles PTX."
CompilerBackendType.DRIVER.__doc__ = "The driver's own linker, which treadle never chooses."
CompilerBackendType.OPENCL.__doc__ = "The compiler in an OpenCL driver."


class ClusterSchedulingPolicyType(Choice):
    """How the blocks of a cluster are placed on multiprocessors."""

    DEFAULT = "DEFAULT"
    SPREAD = "SPREAD"
    LOAD_BALANCING = "LOAD_BALANCING"


ClusterSchedulingPolicyType.DEFAULT.__doc__ = "As the driver sees fit."
ClusterSchedulingPolicyType.SPREAD.__doc__ = "On as many multiprocessors as possible."
ClusterSchedulingPolicyType.LOAD_BALANCING.__doc__ = "Wherever there is most room."


class GraphCaptureModeType(Choice):
    """cuda.core's modes of capture. All act as RELAXED, since capture itself allocates."""

    GLOBAL = "global"
    THREAD_LOCAL = "thread_local"
    RELAXED = "relaxed"


GraphCaptureModeType.GLOBAL.__doc__ = "Acts as RELAXED."
GraphCaptureModeType.THREAD_LOCAL.__doc__ = "Acts as RELAXED."
GraphCaptureModeType.RELAXED.__doc__ = "Forbids only calls that would wait for the captured stream."


class GraphConditionalType(Choice):
    """How a conditional node uses its condition."""

    IF = "if"
    WHILE = "while"
    SWITCH = "switch"


GraphConditionalType.IF.__doc__ = "The first branch runs unless it is 0, and else the second."
GraphConditionalType.WHILE.__doc__ = "The body runs again and again until it is 0."
GraphConditionalType.SWITCH.__doc__ = "The branch of that number runs, if there is one."


class GraphMemoryType(Choice):
    """The memory that a graph's allocation node gives."""

    DEVICE = "device"
    HOST = "host"
    MANAGED = "managed"


GraphMemoryType.DEVICE.__doc__ = "The device's own."
GraphMemoryType.HOST.__doc__ = "Pinned memory of the host."
GraphMemoryType.MANAGED.__doc__ = "Memory that moves to whichever side uses it."


class GraphNodeType(Numbered):
    """What a node of a graph does. It also converts to and from CUDA's `CUgraphNodeType`."""

    KERNEL = "kernel"
    MEMCPY = "memcpy"
    MEMSET = "memset"
    HOST = "host"
    GRAPH = "graph"
    EMPTY = "empty"
    WAIT_EVENT = "wait_event"
    EVENT_RECORD = "event_record"
    MEM_ALLOC = "mem_alloc"
    MEM_FREE = "mem_free"
    CONDITIONAL = "conditional"

    def __int__(self) -> int:
        return (*range(8), 10, 11, 13)[super().__int__()]


GraphNodeType.KERNEL.__doc__ = "It launches a kernel."
GraphNodeType.MEMCPY.__doc__ = "It copies bytes."
GraphNodeType.MEMSET.__doc__ = "It fills memory."
GraphNodeType.HOST.__doc__ = "It calls a function on the host."
GraphNodeType.GRAPH.__doc__ = "It runs another graph."
GraphNodeType.EMPTY.__doc__ = "It only orders other nodes."
GraphNodeType.WAIT_EVENT.__doc__ = "It waits for an event."
GraphNodeType.EVENT_RECORD.__doc__ = "It records an event."
GraphNodeType.MEM_ALLOC.__doc__ = "It starts the life of some memory."
GraphNodeType.MEM_FREE.__doc__ = "It ends the life of some memory."
GraphNodeType.CONDITIONAL.__doc__ = "It runs other graphs as a condition says."
