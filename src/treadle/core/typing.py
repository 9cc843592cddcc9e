"""The runtime's enums. Wherever one is taken, its string is taken too."""

from __future__ import annotations

from enum import StrEnum
from typing import NoReturn

__all__ = [
    "BackendType",
    "ClusterSchedulingPolicyType",
    "CompilerBackendType",
    "DeviceType",
    "ManagedMemoryLocationType",
    "ObjectCodeFormatType",
    "SourceCodeType",
    "SyncMode",
]


class Choice(StrEnum):
    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        choices = ", ".join(repr(member.value) for member in cls)
        raise ValueError(f"{value!r} is not a {cls.__name__}: choose from {choices}")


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
BackendType.HIP.__doc__ = "AMD's HIP runtime."
BackendType.LEVEL_ZERO.__doc__ = "Intel's Level Zero driver."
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


SourceCodeType.CXX.__doc__ = "CUDA C++."
SourceCodeType.PTX.__doc__ = "NVIDIA's virtual assembly language."
SourceCodeType.NVVM.__doc__ = "NVIDIA's dialect of LLVM IR, as text or bitcode."


class ObjectCodeFormatType(Choice):
    """The format of an `ObjectCode`."""

    PTX = "ptx"
    CUBIN = "cubin"
    LTOIR = "ltoir"
    FATBIN = "fatbin"
    OBJECT = "object"
    LIBRARY = "library"


ObjectCodeFormatType.PTX.__doc__ = "Virtual assembly, which the driver compiles as it loads."
ObjectCodeFormatType.CUBIN.__doc__ = "Machine code for one generation of GPU."
ObjectCodeFormatType.LTOIR.__doc__ = "The input of link-time optimisation."
ObjectCodeFormatType.FATBIN.__doc__ = "A bundle of code for several generations."
ObjectCodeFormatType.OBJECT.__doc__ = "A host object file that holds device code."
ObjectCodeFormatType.LIBRARY.__doc__ = "An archive of such object files."


class CompilerBackendType(Choice):
    """The tool that compiles or links."""

    NVRTC = "NVRTC"
    NVVM = "NVVM"
    NVJITLINK = "nvJitLink"
    DRIVER = "driver"


CompilerBackendType.NVRTC.__doc__ = "NVIDIA's compiler of CUDA C++."
CompilerBackendType.NVVM.__doc__ = "NVIDIA's compiler of NVVM IR."
CompilerBackendType.NVJITLINK.__doc__ = "NVIDIA's linker, which also assembles PTX."
CompilerBackendType.DRIVER.__doc__ = "The driver's own linker, which treadle never chooses."


class ClusterSchedulingPolicyType(Choice):
    """How the blocks of a cluster are placed on multiprocessors."""

    DEFAULT = "DEFAULT"
    SPREAD = "SPREAD"
    LOAD_BALANCING = "LOAD_BALANCING"


ClusterSchedulingPolicyType.DEFAULT.__doc__ = "As the driver sees fit."
ClusterSchedulingPolicyType.SPREAD.__doc__ = "On as many multiprocessors as possible."
ClusterSchedulingPolicyType.LOAD_BALANCING.__doc__ = "Wherever there is most room."
