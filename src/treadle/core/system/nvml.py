"""Loads NVML through nvidia-ml-py at first use, calls it, and raises its failures as ours."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from treadle.compiler.cache import at_fork
from treadle.compiler.interruptions import uninterrupted
from treadle.core.system import exceptions

_REMEDIES = {
    exceptions.LibraryNotFoundError: "monitoring needs an NVIDIA GPU and its driver: install it",
    exceptions.DriverNotLoadedError: "install or start NVIDIA's driver, and check with nvidia-smi",
    exceptions.LibRmVersionMismatchError: "restart, or reinstall NVIDIA's driver",
    exceptions.FunctionNotFoundError: "update NVIDIA's driver",
    exceptions.NoPermissionError: "it needs an administrator's rights",
}


@cache
def library() -> Any:
    """The `pynvml` module, started. NVML counts its users, so others may start and stop it too."""
    try:
        with uninterrupted():
            pynvml = import_module("pynvml")
    except ImportError as error:
        raise exceptions.LibraryNotFoundError(
            'nvidia-ml-py is not installed: install treadle\'s cuda extra (pip install ".[cuda]")'
        ) from error
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise _translated("nvmlInit", error) from None
    return pynvml


at_fork(after_in_child=library.cache_clear)  # Each process starts NVML for itself.


def get(name: str) -> Any:
    """A function, struct or constant of nvidia-ml-py."""
    if not hasattr(library(), name):
        raise exceptions.FunctionNotFoundError(
            f"nvidia-ml-py is too old to have {name}: run pip install --upgrade nvidia-ml-py"
        )
    return getattr(library(), name)


def call(name: str, *arguments: object) -> Any:
    """What a function of nvidia-ml-py returns."""
    return _attempt(name, lambda: get(name)(*arguments))


def fill(name: str, *arguments: object, outputs: tuple[Any, ...]) -> None:
    """Call NVML's own function, which writes to the ctypes objects in `outputs`.

    This is for the calls whose wrappers drop the status, fix an argument, or share one output
    between all threads.
    """
    function = _attempt(name, lambda: get("_nvmlGetFunctionPointer")(name))
    if status := function(*arguments, *map(ctypes.byref, outputs)):
        raise _translated(name, library().NVMLError(status))


def checked(what: str, value: int, count: int) -> int:
    """`value`, which must be below `count`. ctypes would wrap a wrong one around in silence."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= number < count:
        raise exceptions.InvalidArgumentError(f"{what} must be from 0 to {count - 1}, not {number}")
    return number


def _attempt(name: str, action: Callable[[], Any]) -> Any:
    refusal = library().NVMLError
    try:
        return action()
    except refusal as error:
        raise _translated(name, error) from None


def _translated(name: str, error: Any) -> exceptions.NvmlError:
    kind = exceptions.BY_STATUS.get(error.value, exceptions.NvmlError)
    remedy = f"; {_REMEDIES[kind]}" if kind in _REMEDIES else ""
    return kind(f"{name} failed: {error}{remedy}")


class Part:
    """A GPU, or a part of one. It holds no readings: each is asked for when it is read."""

    __slots__ = ("_handle",)

    def __init__(self, handle: object) -> None:
        self._handle = handle

    def _number(self, name: str, *arguments: object) -> int:
        return int(call(name, self._handle, *arguments))

    def _text(self, name: str, *arguments: object) -> str:
        return str(call(name, self._handle, *arguments))

    def _numbers(self, name: str, *arguments: object, count: int) -> list[int]:
        outputs = tuple(ctypes.c_uint() for _ in range(count))
        fill(name, self._handle, *arguments, outputs=outputs)
        return [output.value for output in outputs]
