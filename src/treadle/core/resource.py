"""What streams, events and buffers have in common: a device makes them, and they can be closed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from treadle.core.context import Context
    from treadle.core.device import Device


class Closable:
    """Something that `close()` or the end of a `with` gives up."""

    _is_closed = False

    @property
    def is_closed(self) -> bool:
        """Whether `close()` was called."""
        return self._is_closed

    def close(self) -> None:
        """Refuse further use. What this has made or queued stays valid."""
        self._is_closed = True

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError(f"the {type(self).__name__.lower()} is closed")


class Resource(Closable):
    """Something that belongs to a device."""

    _factory: str
    _device: Device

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

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"{type(self).__name__} belongs to this process and cannot be pickled")

    def _unshared(self) -> TypeError:
        return TypeError(
            f"this {type(self).__name__} belongs to this process and cannot be pickled: "
            "sharing needs ipc_enabled=True"
        )
