"""How a tensor map is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from treadle.core.options import Options
from treadle.core.typing import Numbered


class TensorMapDataType(Numbered):
    """The items of a tensor map."""

    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    INT32 = "int32"
    UINT64 = "uint64"
    INT64 = "int64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    BFLOAT16 = "bfloat16"
    FLOAT32_FTZ = "float32_ftz"
    TFLOAT32 = "tfloat32"
    TFLOAT32_FTZ = "tfloat32_ftz"

    @property
    def _itemsize(self) -> int:
        return int("".join(filter(str.isdigit, self))) // 8


TensorMapDataType.UINT8.__doc__ = "Unsigned 8-bit integers, or any items of one byte."
TensorMapDataType.UINT16.__doc__ = "Unsigned 16-bit integers, or any items of two bytes."
TensorMapDataType.UINT32.__doc__ = "Unsigned 32-bit integers."
TensorMapDataType.INT32.__doc__ = "Signed 32-bit integers."
TensorMapDataType.UINT64.__doc__ = "Unsigned 64-bit integers."
TensorMapDataType.INT64.__doc__ = "Signed 64-bit integers."
TensorMapDataType.FLOAT16.__doc__ = "Half-precision floats."
TensorMapDataType.FLOAT32.__doc__ = "Single-precision floats."
TensorMapDataType.FLOAT64.__doc__ = "Double-precision floats."
TensorMapDataType.BFLOAT16.__doc__ = "16-bit floats with the range of float32."
TensorMapDataType.FLOAT32_FTZ.__doc__ = "Single-precision floats whose subnormals become zero."
TensorMapDataType.TFLOAT32.__doc__ = "The tensor cores' 19-bit floats, in four bytes each."
TensorMapDataType.TFLOAT32_FTZ.__doc__ = "Those floats, with subnormals that become zero."


class TensorMapInterleave(Numbered):
    """How an image's channels are grouped in global memory."""

    NONE = "none"
    INTERLEAVE_16B = "16B"
    INTERLEAVE_32B = "32B"


TensorMapInterleave.NONE.__doc__ = "Not at all."
TensorMapInterleave.INTERLEAVE_16B.__doc__ = "By 16 bytes, as in NC/8HWC8 of float16."
TensorMapInterleave.INTERLEAVE_32B.__doc__ = "By 32 bytes, as in NC/16HWC16 of float16."


class TensorMapSwizzle(Numbered):
    """How a box's 16-byte chunks are permuted in shared memory, to spread columns over banks."""

    NONE = "none"
    SWIZZLE_32B = "32B"
    SWIZZLE_64B = "64B"
    SWIZZLE_128B = "128B"


TensorMapSwizzle.NONE.__doc__ = "Not at all."
TensorMapSwizzle.SWIZZLE_32B.__doc__ = "Within spans of 32 bytes."
TensorMapSwizzle.SWIZZLE_64B.__doc__ = "Within spans of 64 bytes."
TensorMapSwizzle.SWIZZLE_128B.__doc__ = "Within spans of 128 bytes."


class TensorMapL2Promotion(Numbered):
    """How much the L2 cache fetches when a copy misses it."""

    NONE = "none"
    L2_64B = "64B"
    L2_128B = "128B"
    L2_256B = "256B"


TensorMapL2Promotion.NONE.__doc__ = "No more than usual."
TensorMapL2Promotion.L2_64B.__doc__ = "64 bytes."
TensorMapL2Promotion.L2_128B.__doc__ = "128 bytes."
TensorMapL2Promotion.L2_256B.__doc__ = "256 bytes."


class TensorMapOOBFill(Numbered):
    """What is loaded where a box lies outside the array."""

    NONE = "none"
    NAN_REQUEST_ZERO_FMA = "nan_request_zero_fma"


TensorMapOOBFill.NONE.__doc__ = "Zeros."
TensorMapOOBFill.NAN_REQUEST_ZERO_FMA.__doc__ = "A special NaN, for floats only."

DataTypeLike: TypeAlias = TensorMapDataType | str | np.dtype[Any] | type | None


class TensorMapDescriptorOptions(Options):
    """How a tensor map is made. Axes are in the order of the array's shape."""

    box_dim: Sequence[int]
    """The items that one copy covers along each axis."""
    element_strides: Sequence[int] | None = None
    """A copy takes every nth of those items. By default it takes all."""
    data_type: DataTypeLike = None
    """What the bytes are read as. Items of another size change the length of the last axis."""
    interleave: TensorMapInterleave | str = TensorMapInterleave.NONE
    """How channels are grouped in global memory."""
    swizzle: TensorMapSwizzle | str = TensorMapSwizzle.NONE
    """How a box is permuted in shared memory."""
    l2_promotion: TensorMapL2Promotion | str = TensorMapL2Promotion.NONE
    """How much the L2 cache fetches when a copy misses it."""
    oob_fill: TensorMapOOBFill | str = TensorMapOOBFill.NONE
    """What is loaded where a box lies outside the array."""
