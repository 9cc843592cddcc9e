"""dpctl's calls for counting devices and choosing one. None changes the current device."""

from __future__ import annotations

from collections.abc import Iterable

from treadle.backends import each_device
from treadle.core import selection
from treadle.core.device import Device, device_of, initial_device
from treadle.core.facts import ASPECT_PREFIX
from treadle.core.typing import BackendType, DeviceType

_ASPECTS = [name.removeprefix(ASPECT_PREFIX) for name in dir(Device) if ASPECT_PREFIX in name]


class UnknownAspectError(AttributeError, ValueError):
    """dpctl raises the first, and treadle the second for any wrong choice."""


def get_num_devices(
    backend: BackendType | str = BackendType.ALL, device_type: DeviceType | str = DeviceType.ALL
) -> int:
    """How many devices `get_devices` gives."""
    return len(list(selection.matching(backend, device_type)))


def has_cpu_devices() -> bool:
    """Whether there is a CPU, which there always is."""
    return any(each_device(device_type="cpu"))


def has_gpu_devices() -> bool:
    """Whether any back end has a GPU."""
    return any(each_device(device_type="gpu"))


def has_accelerator_devices() -> bool:
    """Whether any back end has an accelerator."""
    return any(each_device(device_type="accelerator"))


def select_default_device() -> Device:
    """The device that a thread starts with: what TREADLE_DEVICE names, or else the best."""
    return initial_device()


def select_cpu_device() -> Device:
    """The best CPU, which is the native one."""
    return Device("cpu")


def select_gpu_device() -> Device:
    """The best GPU."""
    return Device("gpu")


def select_accelerator_device() -> Device:
    """The best accelerator."""
    return Device("accelerator")


def select_device_with_aspects(
    required_aspects: str | Iterable[str], excluded_aspects: str | Iterable[str] | None = None
) -> Device:
    """The best device that has all of some aspects, such as "fp64", and none of some others."""
    required = _checked(required_aspects)
    excluded = [] if excluded_aspects is None else _checked(excluded_aspects)
    device_type = next((aspect for aspect in required if aspect in tuple(DeviceType)), "all")
    for device in map(device_of, each_device(device_type=device_type)):
        has = {aspect for aspect in _ASPECTS if getattr(device, ASPECT_PREFIX + aspect)}
        if has.issuperset(required) and has.isdisjoint(excluded):
            return device
    wishes = [f"has {name}" for name in required] + [f"lacks {name}" for name in excluded]
    raise selection.missing(" and ".join(wishes), [selection.Filter(device_type=device_type)])


def _checked(aspects: str | Iterable[str]) -> list[str]:
    is_one = isinstance(aspects, str) or not isinstance(aspects, Iterable)
    names = [aspects] if is_one else list(aspects)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"an aspect is a string such as 'fp64', not {name!r}")
        if name not in _ASPECTS:
            choices = ", ".join(map(repr, _ASPECTS))
            raise UnknownAspectError(f"{name!r} is not an aspect: choose from {choices}")
    return list(map(str, names))
