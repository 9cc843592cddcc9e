"""NVML's failures. A status without a class of its own is a plain `NvmlError`."""

from treadle.errors import TreadleError, UnsupportedError


class NvmlError(TreadleError, RuntimeError):
    """NVIDIA's management library is missing, or refused a call."""


class UninitializedError(NvmlError):
    """NVML was shut down by other code in this process."""


class InvalidArgumentError(NvmlError, ValueError):
    """NVML refused an argument."""


class NotSupportedError(NvmlError, UnsupportedError):
    """The device does not have this reading or setting."""


class NoPermissionError(NvmlError):
    """The call needs an administrator's rights."""


class NotFoundError(NvmlError):
    """No device matches."""


class DriverNotLoadedError(NvmlError):
    """NVIDIA's kernel driver is not running."""


class NvmlTimeoutError(NvmlError):
    """The driver did not answer in time."""


class LibraryNotFoundError(NvmlError):
    """NVML, or the nvidia-ml-py package, is not installed."""


class FunctionNotFoundError(NvmlError):
    """The driver, or the nvidia-ml-py package, is too old to have this call."""


class CorruptedInforomError(NvmlError):
    """The InfoROM is damaged."""


class GpuIsLostError(NvmlError):
    """The GPU no longer answers on its bus."""


class ResetRequiredError(NvmlError):
    """The GPU must be reset before it can be used."""


class OperatingSystemError(NvmlError):
    """The operating system keeps this process from the GPU."""


class LibRmVersionMismatchError(NvmlError):
    """NVML and the kernel driver differ in version."""


class NoDataError(NvmlError):
    """There is no reading yet."""


class NotReadyError(NvmlError):
    """The device is not ready to answer."""


class UnknownError(NvmlError):
    """The driver failed, and did not say why."""


BY_STATUS: dict[int, type[NvmlError]] = {
    1: UninitializedError,
    2: InvalidArgumentError,
    3: NotSupportedError,
    4: NoPermissionError,
    6: NotFoundError,
    9: DriverNotLoadedError,
    10: NvmlTimeoutError,
    12: LibraryNotFoundError,
    13: FunctionNotFoundError,
    14: CorruptedInforomError,
    15: GpuIsLostError,
    16: ResetRequiredError,
    17: OperatingSystemError,
    18: LibRmVersionMismatchError,
    21: NoDataError,
    27: NotReadyError,
    999: UnknownError,
}
