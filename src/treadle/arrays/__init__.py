"""`Array`, and the functions that make one."""

from treadle.arrays.array import Array
from treadle.arrays.creation import (
    arange,
    device_array,
    device_array_like,
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    to_device,
    zeros,
    zeros_like,
)
from treadle.arrays.interop import (
    as_cuda_array,
    asarray,
    from_cuda_array_interface,
    from_dlpack,
    is_cuda_array,
)
from treadle.arrays.pinning import (
    managed_array,
    mapped,
    mapped_array,
    mapped_array_like,
    pinned,
    pinned_array,
    pinned_array_like,
)

__all__ = [
    "Array",
    "arange",
    "as_cuda_array",
    "asarray",
    "device_array",
    "device_array_like",
    "empty",
    "empty_like",
    "from_cuda_array_interface",
    "from_dlpack",
    "full",
    "full_like",
    "is_cuda_array",
    "managed_array",
    "mapped",
    "mapped_array",
    "mapped_array_like",
    "ones",
    "ones_like",
    "pinned",
    "pinned_array",
    "pinned_array_like",
    "to_device",
    "zeros",
    "zeros_like",
]
