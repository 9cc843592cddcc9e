"""The back ends, each behind the classes of `interface`, and how their devices are found."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from treadle.backends.interface import BackendDevice


class Census(NamedTuple):
    """A back end's devices, or why it has none."""

    devices: tuple[BackendDevice, ...] = ()
    reason: str | None = None


# The best first: the type of each back end's devices, and the module that has its `census()`
# and `is_running()`.
_BACKENDS = {"cuda": ("gpu", "cuda.discovery"), "native": ("cpu", "native.device")}


def find_devices(backend: str = "all", device_type: str = "all") -> tuple[BackendDevice, ...]:
    """The devices that match, the best first. Only drivers that could have one are started."""
    return tuple(device for found in _ask(backend, device_type) for device in found.devices)


def running_devices() -> Iterator[BackendDevice]:
    """The devices whose driver some library has started, so that they may hold memory."""
    for _, name in _BACKENDS.values():
        if (module := import_module(f"{__name__}.{name}")).is_running():
            yield from module.census().devices


def explain_absence(backend: str, device_type: str = "all") -> str | None:
    """Why the back ends that could match have no devices, or None if they all have some."""
    if backend != "all" and backend not in _BACKENDS:
        return f"this version of treadle has no {backend} back end"
    return "; ".join(found.reason for found in _ask(backend, device_type) if found.reason) or None


def _ask(backend: str, device_type: str) -> list[Census]:
    return [
        import_module(f"{__name__}.{module}").census()
        for name, (kind, module) in _BACKENDS.items()
        if backend in ("all", name) and device_type in ("all", kind)
    ]
