"""Contexts. Each device has one: on a GPU, the primary context that other libraries use too."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from treadle.backends.interface import MemoryInfo

if TYPE_CHECKING:
    from treadle.core.device import Device


class Context(NamedTuple):
    """The context of a device."""

    device: Device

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
