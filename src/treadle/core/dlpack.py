"""The exporting half of DLPack, for whatever holds a view of device memory."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from treadle.backends.interface import (
    CUDA,
    CUDA_HOST,
    CUDA_MANAGED,
    DEFAULT_HANDLE,
    DLPACK_HOST,
    HOST,
    OPENCL,
    PER_THREAD_HANDLE,
    BackendDevice,
    View,
)
from treadle.backends.memory import Kind
from treadle.compiler.interruptions import load

UNORDERED = -1
"""The stream by which a consumer says that it sees to the ordering itself."""


class DLPackExporter:
    """Lets other libraries use `_view` without a copy."""

    __slots__ = ()
    _backend: BackendDevice
    _view: View
    _kind: Kind = "device"

    @property
    def _has_capsule(self) -> bool:
        """Whether a capsule can say that the memory is this device's."""
        if self._backend.dlpack_device[0] != OPENCL or self._kind == "pinned":
            return True
        return self._kind == "managed" and not self._backend.attribute("MANAGED_MEMORY")

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._kind == "device" or self._backend.shares_host_memory:
            return self._backend.dlpack_device
        if self._backend.dlpack_device[0] == OPENCL:
            return DLPACK_HOST
        return CUDA_MANAGED if self._kind == "managed" else CUDA_HOST, 0

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule in which the consumer sees the results of all the work queued so far.

        The consumer's `stream` waits for that work. Where none is known, the host waits.
        """
        view, home = self._view, self.__dlpack_device__()
        wanted = home if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        is_host_accessible = home[0] not in (CUDA, OPENCL)
        if wanted[0] == OPENCL:  # Its capsules mean nothing without the exporter's context.
            raise BufferError(
                "DLPack cannot share an OpenCL device's memory: use copy_to_host(), or ask for a "
                "copy on the host, as np.from_dlpack(x, device='cpu') does"
            )
        must_copy = wanted != home and not is_host_accessible
        if wanted not in (home, DLPACK_HOST) or (must_copy and copy is False):
            why = " without a copy" if wanted == DLPACK_HOST else ""
            raise BufferError(f"cannot export from DLPack device {home} to {wanted}{why}")
        if copy or wanted == DLPACK_HOST:
            self._check_read()
        if stream is not None and stream != UNORDERED:
            if wanted == DLPACK_HOST:
                raise ValueError(f"host memory has no streams, so stream is None, not {stream!r}")
            stream = stream_handle(stream)
        if wanted[0] == CUDA:
            stream = stream or DEFAULT_HANDLE
        elif stream in (DEFAULT_HANDLE, PER_THREAD_HANDLE):
            stream = None  # Any GPU may use this memory, and these do not say whose stream.
        if copy or must_copy:
            view = self._copy_for(wanted[0])
            if stream == UNORDERED:  # The consumer cannot order itself after a copy of ours.
                stream = None
        make_capsule = load("treadle.backends.dlpack").make_capsule
        capsule = make_capsule(view, wanted, max_version, bool(copy or must_copy))
        self._hand_over(stream)
        return capsule

    def _check_read(self) -> None:
        """Raise if the items cannot be read now."""

    def _hand_over(self, stream: int | None) -> None:
        """Make a stream wait for all the work queued so far. For None it is the host that waits."""
        self._backend.default_queue.is_lent = True  # It is where other libraries work.
        if stream == UNORDERED:
            return
        if stream is None or self._backend.shares_host_memory:
            self._backend.synchronize()
        else:
            self._backend.order_after_all(self._backend.borrow_queue(stream))

    def _copy_for(self, device_type: int) -> View:
        """Queue a copy of the items, after all other work, into new memory of a device type."""
        backend, view = self._backend, self._view
        queue = backend.default_queue
        self._hand_over(DEFAULT_HANDLE)
        if device_type == HOST:
            host = np.empty(view.shape, view.dtype)
            queue.download(host, view, wait=True)
            return host
        fresh = backend.memory.default_pool(self._kind).allocate(view.nbytes, queue)
        target = fresh.view(view.dtype).reshape(view.shape)
        queue.copy(target, view)
        return target


def stream_handle(stream: Any) -> int:
    """Check a stream as DLPack and the CUDA array interface both give it."""
    if (handle := operator.index(stream)) < 1:
        raise ValueError(
            f"{stream} does not name a stream: 1 is the legacy default stream, 2 is the per-thread "
            "one, and a larger number is a handle"
        )
    return handle
