"""Code that was not written in Python, loaded on a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from treadle.backends.code import Function


class ParamInfo(NamedTuple):
    """Where an argument lies among a kernel's arguments, in bytes."""

    offset: int
    size: int


class Entry(Function):
    """A kernel of a library. Its `Submit` takes its arguments as `bytes` of the right sizes."""

    handle: int
    parameters: tuple[ParamInfo, ...]


class Library(ABC):
    """Object code on one device. It stays loaded while its entries or their launches need it."""

    handle: int

    @abstractmethod
    def entry(self, name: str) -> Entry:
        """The kernel with this symbol."""
