"""Calls into NVIDIA's driver: their results, their errors, and the context that they need."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver as cu

from treadle.backends.cuda.discovery import AFTER_FORK
from treadle.errors import CUDAError, CUDAOutOfMemoryError

__all__ = ["Context", "check", "cu"]


def check(outcome: tuple[Any, ...]) -> Any:
    """What a driver call gave: nothing, one value or a tuple. A failure is raised."""
    status, *values = outcome
    if status:
        raise error_of(status)
    return values[0] if len(values) == 1 else tuple(values) or None


def error_of(status: int) -> CUDAError:
    """The exception for a driver's status code."""
    code = cu.CUresult(status)
    kind = CUDAOutOfMemoryError if code == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else CUDAError
    message = f"{code.name}: {(cu.cuGetErrorString(code)[1] or b'').decode()}"
    if code == cu.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        message += f"; {AFTER_FORK}"
    return kind(message)


class Context:
    """A GPU's primary context, which PyTorch, CuPy and JAX use too.

    It is current inside a `with`, which then gives the thread back the one that it had.
    """

    def __init__(self, device: Any) -> None:
        self.handle = check(cu.cuDevicePrimaryCtxRetain(device))

    def __enter__(self) -> None:
        check(cu.cuCtxPushCurrent(self.handle))

    def __exit__(self, *exception: object) -> None:
        cu.cuCtxPopCurrent()
