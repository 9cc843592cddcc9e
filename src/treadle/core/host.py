"""numba.cuda's host calls, over the current device."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import overload

from treadle.backends.interface import PER_THREAD_HANDLE
from treadle.core.context import Context
from treadle.core.device import Device, get_devices
from treadle.core.event import Event, EventOptions
from treadle.core.stream import Stream, StreamOptions

__all__ = [
    "close",
    "current_context",
    "default_stream",
    "defer_cleanup",
    "detect",
    "event",
    "event_elapsed_time",
    "external_stream",
    "get_current_device",
    "gpus",
    "is_available",
    "legacy_default_stream",
    "list_devices",
    "per_thread_default_stream",
    "profile_start",
    "profile_stop",
    "select_device",
    "stream",
    "synchronize",
]


class DeviceList(Sequence[Device]):
    """The devices of the current back end, so that a multi-GPU script stays off the CPU."""

    @overload
    def __getitem__(self, index: int) -> Device: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Device, ...]: ...
    def __getitem__(self, index: int | slice) -> Device | tuple[Device, ...]:
        try:
            return Device.get_all_devices()[index]
        except IndexError:
            raise IndexError(f"there is no device {index} among {self!r}") from None

    def __len__(self) -> int:
        return len(Device.get_all_devices())

    def __repr__(self) -> str:
        return repr(list(Device.get_all_devices()))

    @property
    def current(self) -> Device:
        """The thread's current device."""
        return Device()


gpus = DeviceList()


def is_available() -> bool:
    """Always true, since the CPU is always there."""
    return True


def detect() -> bool:
    """Print the devices of every back end, and return True."""
    for device in get_devices():
        mark = " (current)" if device is Device() else ""
        print(f"{device.device_id}: {device.filter_string}  {device.name}{mark}")
    return True


def list_devices() -> DeviceList:
    """The devices of the current back end."""
    return gpus


def select_device(device_id: int) -> Device:
    """Make one of `list_devices()` the thread's current device, and return it."""
    device = gpus[device_id]
    device.set_current()
    return device


def get_current_device() -> Device:
    """The thread's current device."""
    return Device()


def current_context(devnum: int | None = None) -> Context:
    """The context of the current device, or of one of `list_devices()`."""
    return (Device() if devnum is None else gpus[devnum]).context


def synchronize() -> None:
    """Wait for every stream of the current device, then raise a kernel's pending error."""
    Device().sync()


def close() -> None:
    """Wait for the current device. Arrays and streams stay valid, and are freed when dropped."""
    Device().reset()


def defer_cleanup() -> AbstractContextManager[None]:
    """A `with` that changes nothing, because freeing memory never makes the host wait."""
    return nullcontext()


def profile_start() -> None:
    """Tell the device vendor's profiler, if one is attached, to start collecting."""
    Device()._backend.set_profiling(True)


def profile_stop() -> None:
    """Tell the device vendor's profiler, if one is attached, to stop collecting."""
    Device()._backend.set_profiling(False)


def stream() -> Stream:
    """A new stream on the current device. It and the default stream wait for each other."""
    return Device().create_stream(options=StreamOptions(nonblocking=False))


def default_stream() -> Stream:
    """The current device's default stream."""
    return Device().default_stream


def legacy_default_stream() -> Stream:
    """The current device's default stream."""
    return default_stream()


def per_thread_default_stream() -> Stream:
    """The calling thread's own stream on the current device. It waits for the default stream."""
    return Stream.from_handle(PER_THREAD_HANDLE)


def external_stream(ptr: int) -> Stream:
    """Borrow the stream of a handle, which must stay valid while the result is used."""
    return Stream.from_handle(ptr)


def event(timing: bool = True) -> Event:
    """A new event on the current device."""
    return Device().create_event(EventOptions(timing_enabled=timing))


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    """The milliseconds between two timed events that are done."""
    return evtend - evtstart
