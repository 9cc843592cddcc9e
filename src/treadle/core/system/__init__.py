"""Monitors NVIDIA GPUs through NVML, spelled as in cuda.core. Importing it loads no driver."""

from treadle.core.system import typing
from treadle.core.system.device import Device
from treadle.core.system.driver import (
    get_kernel_mode_driver_version,
    get_num_devices,
    get_user_mode_driver_version,
)
from treadle.core.system.exceptions import (
    CorruptedInforomError,
    DriverNotLoadedError,
    FunctionNotFoundError,
    GpuIsLostError,
    InvalidArgumentError,
    LibraryNotFoundError,
    LibRmVersionMismatchError,
    NoDataError,
    NoPermissionError,
    NotFoundError,
    NotReadyError,
    NotSupportedError,
    NvmlError,
    NvmlTimeoutError,
    OperatingSystemError,
    ResetRequiredError,
    UninitializedError,
    UnknownError,
)

__all__ = [
    "Device", "get_kernel_mode_driver_version", "get_num_devices", "get_user_mode_driver_version",
    "typing",
    "CorruptedInforomError", "DriverNotLoadedError", "FunctionNotFoundError", "GpuIsLostError",
    "InvalidArgumentError", "LibRmVersionMismatchError", "LibraryNotFoundError", "NoDataError",
    "NoPermissionError", "NotFoundError", "NotReadyError", "NotSupportedError", "NvmlError",
    "NvmlTimeoutError", "OperatingSystemError", "ResetRequiredError", "UninitializedError",
    "UnknownError",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
