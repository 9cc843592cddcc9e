"""Has the driver encode a tensor map."""

from __future__ import annotations

import ctypes
from ctypes import c_uint32, c_uint64
from typing import TYPE_CHECKING, Any

from treadle.backends.cuda.driver import check
from treadle.backends.cuda.function import direct
from treadle.backends.tensor_maps import MAX_RANK, Tiling

if TYPE_CHECKING:
    from treadle.backends.cuda.device import CudaDevice

_SIZE = 128


def encode(device: CudaDevice, tiling: Tiling) -> bytes:
    """A CUtensorMap. Only the driver's target must be aligned: a launch copies from anywhere."""
    tiling.check(device.limits.max_shared_bytes)
    # Not through the bindings, whose CUtensorMap is aligned only by chance.
    room = ctypes.create_string_buffer(2 * _SIZE)
    start = -ctypes.addressof(room) % _SIZE
    with device.context:
        status = direct("cuTensorMapEncodeTiled")(
            ctypes.byref(room, start),
            tiling.data_type,
            len(tiling.shape),
            ctypes.c_void_p(tiling.address),
            _innermost_first(c_uint64, tiling.shape),
            _innermost_first(c_uint64, tiling.outer_strides),
            _innermost_first(c_uint32, tiling.box),
            _innermost_first(c_uint32, tiling.steps),
            tiling.interleave,
            tiling.swizzle,
            tiling.l2_promotion,
            tiling.oob_fill,
        )
    check((status,))
    return room.raw[start : start + _SIZE]


def _innermost_first(word: Any, values: tuple[int, ...]) -> Any:
    return (word * MAX_RANK)(*reversed(values))
