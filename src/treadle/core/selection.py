"""Which device a number or a filter such as "opencl:gpu:0" means."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from treadle.backends import SCORES, each_device, explain_absence
from treadle.backends.interface import BackendDevice
from treadle.core.typing import BackendType, DeviceType
from treadle.errors import UnsupportedError

_MOST_DIGITS = 18


class MissingDeviceError(UnsupportedError, ValueError):
    """A device was asked for and is not present."""


class Filter(NamedTuple):
    """The device at a position among those of a back end and a type, counted from the best."""

    backend: str = BackendType.ALL
    device_type: str = DeviceType.ALL
    number: int = 0


def matching(backend: BackendType | str, device_type: DeviceType | str) -> Iterator[BackendDevice]:
    """The devices of a back end and a type, the best first. Strings may be in either case."""
    for name, value in {"backend": backend, "device_type": device_type}.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a member of its enum or a string, not {value!r}")
    return each_device(BackendType(backend.lower()), _definite(DeviceType(device_type.lower())))


def select(selector: str, origin: str = "") -> BackendDevice:
    """The best device that matches one of the comma-separated filters. Errors cite `origin`."""
    label = f"{origin}{selector!r}"
    filters = dict.fromkeys([_parse(text, label) for text in selector.split(",")])
    passed: Counter[Filter] = Counter()
    for kind in SCORES:  # So no driver is started that could only offer a worse device.
        if askers := [one for one in filters if kind.matches(one.backend, one.device_type)]:
            for device in kind.devices():
                if any(passed[one] == one.number for one in askers):
                    return device
                passed.update(askers)
    raise missing(f"matches {label}", filters)


def missing(wish: str, filters: Iterable[Filter] = ()) -> MissingDeviceError:
    """The error for a wish that no device meets, with what is amiss where the filters looked."""
    reasons = [*dict.fromkeys(explain_absence(one.backend, one.device_type) for one in filters)]
    present = (f"{filter_string(device)} ({device.hardware.name})" for device in each_device())
    reasons.append(f"the devices present are {', '.join(present)}")
    return MissingDeviceError(f"no device {wish}: {'; '.join(filter(None, reasons))}")


def position(device: BackendDevice, backend: str = "all", device_type: str = "all") -> int:
    """Where a device comes among those that match."""
    return operator.indexOf(each_device(backend, device_type), device)


def filter_string(device: BackendDevice, has_backend: bool = True, has_type: bool = True) -> str:
    """The filter that selects exactly this device."""
    backend = device.backend if has_backend else "all"
    device_type = device.device_type if has_type else "all"
    parts = backend, device_type, str(position(device, backend, device_type))
    return ":".join(part for part in parts if part != "all")


def _definite(device_type: DeviceType) -> str:
    return next(each_device()).device_type if device_type is DeviceType.AUTOMATIC else device_type


def _parse(text: str, label: str) -> Filter:
    parts = text.strip().lower().split(":")
    backend = parts.pop(0) if parts[0] in tuple(BackendType) else "all"
    device_type = parts.pop(0) if parts and parts[0] in tuple(DeviceType) else "all"
    number = parts.pop(0) if parts and _is_number(parts[0]) else "0"
    if parts:
        raise ValueError(
            f"{label} does not name a device: {_fault_of(parts[0])}. Write one or more parts of "
            f"backend:type:number, where backend is {'|'.join(BackendType)}, type is "
            f"{'|'.join(DeviceType)}, and number counts from 0"
        )
    return Filter(backend, _definite(DeviceType(device_type)), int(number))


def _is_number(part: str) -> bool:
    return part.isascii() and part.isdecimal() and len(part) <= _MOST_DIGITS


def _fault_of(part: str) -> str:
    if not part:
        return "a part is empty"
    if part in (*BackendType, *DeviceType) or _is_number(part):
        return f"{part!r} is out of place"
    return f"{part!r} is not a back end, a type or a device's number"
