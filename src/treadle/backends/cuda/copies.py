"""Copies on a GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.backends.cuda.driver import check, cu
from treadle.backends.interface import HostArray, View
from treadle.backends.memory import address_of

if TYPE_CHECKING:
    from treadle.backends.cuda.queue import CudaQueue


def copy(queue: CudaQueue, target: View, source: View) -> None:
    if (target.dtype, target.nbytes) != (source.dtype, source.nbytes) or not (
        target.flags.c_contiguous and source.flags.c_contiguous
    ):
        raise NotImplementedError("strided copies")
    if target.size:
        with queue.device.context:
            check(
                cu.cuMemcpyAsync(
                    address_of(target), address_of(source), target.nbytes, queue.handle
                )
            )
        queue.is_busy = True


def upload(queue: CudaQueue, target: View, source: HostArray) -> bool:
    """Return whether `source` is pinned, and so is read only when the queue gets there."""
    view = queue.device.memory.mapped(source)
    copy(queue, target, source if view is None else view)
    return view is not None


def download(queue: CudaQueue, target: HostArray, source: View) -> bool:
    """Return whether `target` is pinned. If it is not, the queue must be waited for."""
    view = queue.device.memory.mapped(target)
    copy(queue, target if view is None else view, source)
    return view is not None
