"""What a back end provides for using OpenGL's buffers and images in place."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from treadle.backends.interface import Queue, View


class Image(NamedTuple):
    """A mapped image. Its layout is the device's secret, so it is copied to and from C order."""

    shape: tuple[int, ...]
    """The depth if it has one, the height, the width and the channels."""
    dtype: np.dtype[Any]
    read: Callable[[View], None]
    write: Callable[[View], None]


class Registration(ABC):
    """An object of OpenGL that a device may map. Dropping this closes it."""

    handle: int

    @property
    @abstractmethod
    def is_mapped(self) -> bool:
        """Whether the device has the object now, and OpenGL does not."""

    @abstractmethod
    def map_buffer(self, queue: Queue) -> View:
        """A buffer's bytes, for the next work of `queue`. Dropping all their views unmaps them."""

    @abstractmethod
    def map_image(self, queue: Queue, layer: int, level: int) -> AbstractContextManager[Image]:
        """One layer and mipmap level of an image for the length of a `with`, to copy in `queue`."""

    @abstractmethod
    def unmap(self, queue: Queue) -> None:
        """Give a buffer back in `queue`, behind the work so far in all the device's queues."""

    @abstractmethod
    def close(self) -> None:
        """Unregister the object, which is not mapped."""
