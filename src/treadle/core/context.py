"""Contexts. Each device has one: on a GPU, the primary context that other libraries use too."""

from __future__ import annotations

from typing import TYPE_CHECKING

from treadle.backends.interface import MemoryInfo

if TYPE_CHECKING:
    from treadle.core.device import Device


class Context:
    """The context of a device. Those of one device are equal."""

    __slots__ = ("_device",)

    def __init__(self, device: Device) -> None:
        self._device = device

    @property
    def device(self) -> Device:
        """The device that this belongs to."""
        return self._device

    @property
    def handle(self) -> int | None:
        """The driver's `CUcontext`, or None on a device that has no such thing."""
        return self.device._backend.context_handle

    def get_memory_info(self) -> MemoryInfo:
        """The device's free and total bytes."""
        return self.device._backend.memory.memory_info()

    def synchronize(self) -> None:
        """Wait for the device, then raise a kernel's pending error."""
        self.device.sync()

    def reset(self) -> None:
        """Wait for the device. Arrays and streams stay valid, and are freed when dropped."""
        self.device.reset()

    def __eq__(self, other: object) -> bool:
        return self._device is other._device if isinstance(other, Context) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return f"<Context of {self._device._label}>"
