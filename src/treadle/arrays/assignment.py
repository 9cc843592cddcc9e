"""Copies, fills and conversions within a device, by whichever is quicker: its queue or a kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.backends.interface import BackendDevice, View
from treadle.core.current import means_current
from treadle.core.storage import Storage
from treadle.core.stream import StreamLike

_SMALL_BYTES = 128 << 10
"""A CPU's queue copies so many in about the time of a launch."""
_SMALL_PLAIN_BYTES = 1 << 20
_WORTH_A_COMPILE = 64 << 20
"""Threads save a plain copy little, so its kernel is compiled once this much has gone without."""
_plain_bytes = 0


def is_plain(target: View, source: View) -> bool:
    """Whether one run of bytes is copied or filled."""
    is_alike = (source.shape, source.strides) == (target.shape, target.strides)
    return target.flags.forc and source.dtype == target.dtype and (is_alike or source.size == 1)


def wants_kernel(target: View, source: View, backend: BackendDevice) -> bool:
    """Whether an element-wise kernel should do the copy."""
    global _plain_bytes
    if target.dtype.names or source.dtype.names:
        return False
    if target.dtype != source.dtype and not np.can_cast(source.dtype, target.dtype):
        return True  # What does not fit then becomes the same on every device and at every size.
    if target.nbytes <= _SMALL_BYTES or (0 in target.strides and not target.flags.forc):
        return False
    if not is_plain(target, source):
        return True
    if not backend.shares_host_memory:
        return source.size == 1  # The driver's own copy is as quick as any.
    helpers = backend.hardware.multiprocessor_count - 1
    is_shared_out = source.size == 1 or target.nbytes * helpers > 4 * _SMALL_PLAIN_BYTES
    if target.nbytes <= _SMALL_PLAIN_BYTES or not is_shared_out:  # One thread loses to memcpy.
        return False
    _plain_bytes += target.nbytes
    return _plain_bytes > _WORTH_A_COMPILE


def copy_by_kernel(target: Any, source: Storage | np.generic, stream: StreamLike) -> None:
    from treadle.arrays.recipes import UNCONVERTED, run

    op = _real_part if source.dtype.kind == "c" and target.dtype.kind not in "bc" else _itself
    own_stream = None if means_current(stream) else target.device._stream_for(stream)
    run(UNCONVERTED, op, (source,), target, own_stream, op)


def _itself(x: Any) -> Any:
    return x


def _real_part(z: Any) -> Any:
    return z.real
