"""The back ends, each behind the classes of `interface`, and how their devices are found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from treadle.backends.interface import BackendDevice
from treadle.compiler.interruptions import load


class Census(NamedTuple):
    """A back end's devices, and why it has none or has left some out."""

    devices: tuple[BackendDevice, ...] = ()
    reason: str | None = None
    is_broken: bool = False
    """Whether something that is installed has failed, as opposed to being absent or too old."""


class Kind(NamedTuple):
    """The devices of one type in one back end."""

    backend: str
    device_type: str

    def matches(self, backend: str, device_type: str) -> bool:
        return backend in ("all", self.backend) and device_type in ("all", self.device_type)

    def devices(self) -> list[BackendDevice]:
        """In the driver's order. This starts the driver."""
        if not _module(self.backend).may_have(self.device_type):
            return []
        return [d for d in census(self.backend).devices if d.device_type == self.device_type]


SCORES = {
    Kind("cuda", "gpu"): 550,
    Kind("opencl", "gpu"): 500,
    Kind("native", "cpu"): 350,
    Kind("opencl", "cpu"): 300,
    Kind("opencl", "accelerator"): 75,
}
"""Every kind of device, the best first, on SYCL's scale."""

# The module that has each back end's `census()`, `may_have(device_type)` and `is_running()`.
_MODULES = {"cuda": "cuda.discovery", "native": "native.device", "opencl": "opencl.discovery"}


def census(backend: str) -> Census:
    """What a back end has found. This starts its driver."""
    if backend not in _MODULES:
        return Census(reason=f"this version of treadle has no {backend} back end")
    found: Census = _module(backend).census()
    return found


def each_device(backend: str = "all", device_type: str = "all") -> Iterator[BackendDevice]:
    """The devices that match, the best first. A driver is started only when its turn comes."""
    for kind in SCORES:
        if kind.matches(backend, device_type):
            yield from kind.devices()


def find_devices(backend: str = "all", device_type: str = "all") -> tuple[BackendDevice, ...]:
    """The devices that match, the best first. Only drivers that could have one are started."""
    return tuple(each_device(backend, device_type))


def running_devices() -> Iterator[BackendDevice]:
    """The devices whose driver some library has started, so that they may hold memory."""
    for backend in _MODULES:
        if _module(backend).is_running():
            yield from census(backend).devices


def explain_absence(backend: str, device_type: str = "all") -> str | None:
    """Why the back ends that could match have no more devices, or None if nothing is amiss."""
    if backend != "all" and backend not in _MODULES:
        return census(backend).reason
    asked = dict.fromkeys(kind.backend for kind in SCORES if kind.matches(backend, device_type))
    return "; ".join(filter(None, (census(name).reason for name in asked))) or None


def _module(backend: str) -> Any:
    return load(f"{__name__}.{_MODULES[backend]}")
