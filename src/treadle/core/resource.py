"""What streams, events and buffers have in common: a device makes them, and they can be closed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

if TYPE_CHECKING:
    from treadle.core.context import Context
    from treadle.core.device import Device

Options = TypeVar("Options")


class Resource(ABC):
    """Something that belongs to a device, and that `close()` or the end of a `with` gives up."""

    _factory: str
    _device: Device
    _is_closed = False

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError(f"{type(self).__name__} is not made directly: use {self._factory}")

    @classmethod
    def _on(cls, device: Device) -> Self:
        resource = cls.__new__(cls)
        resource._device = device
        return resource

    @property
    def device(self) -> Device:
        """The device that this belongs to."""
        return self._device

    @property
    def context(self) -> Context:
        """The context of the device."""
        return self.device.context

    @property
    def is_closed(self) -> bool:
        """Whether `close()` was called."""
        return self._is_closed

    @abstractmethod
    def close(self) -> None:
        """Give this up. Work that is already queued still runs."""

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{type(self).__name__} belongs to this process and cannot be pickled")

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError(f"the {type(self).__name__.lower()} is closed")


def as_options(kind: type[Options], options: Options | Mapping[str, Any] | None) -> Options:
    """Options given as their class, as a dict, or not at all."""
    if isinstance(options, kind):
        return options
    if options is None or isinstance(options, Mapping):
        return kind(**options or {})
    raise TypeError(f"options must be {kind.__name__} or a dict, not {type(options).__name__}")
