"""What NVML says about the machine as a whole."""

from treadle.core.system import nvml


def get_num_devices() -> int:
    """How many NVIDIA GPUs the machine has, whatever CUDA_VISIBLE_DEVICES says."""
    return int(nvml.call("nvmlDeviceGetCount"))


def get_user_mode_driver_version() -> tuple[int, ...]:
    """The newest CUDA that the driver supports, such as (13, 0)."""
    number = nvml.call("nvmlSystemGetCudaDriverVersion_v2")
    return number // 1000, number % 1000 // 10


def get_kernel_mode_driver_version() -> tuple[int, ...]:
    """The driver's release, such as (580, 65, 6)."""
    return tuple(map(int, nvml.call("nvmlSystemGetDriverVersion").split(".")))
