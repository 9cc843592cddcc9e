"""Which device a number or a filter such as "opencl:gpu:0" means."""

from __future__ import annotations

import re

from treadle.backends import explain_absence, find_devices
from treadle.backends.interface import BackendDevice
from treadle.core.typing import BackendType, DeviceType
from treadle.errors import UnsupportedError


class MissingDeviceError(UnsupportedError, ValueError):
    """A device was asked for and is not present."""


def matching(backend: BackendType | str, device_type: DeviceType | str) -> list[BackendDevice]:
    """The devices of a back end and a type, the best first."""
    backend, device_type = BackendType(backend), DeviceType(device_type)
    if device_type is DeviceType.AUTOMATIC:
        device_type = DeviceType(find_devices()[0].device_type)
    return list(find_devices(backend, device_type))


def select(selector: str, origin: str = "") -> BackendDevice:
    """The best device that matches one of the comma-separated filters. Errors cite `origin`."""
    label = f"{origin}{selector!r}"
    filters = [_parse(text.strip().lower(), label) for text in selector.split(",")]
    found = []
    for backend, device_type, number in filters:
        found += matching(backend, device_type)[number : number + 1]
    if len(set(found)) == 1:  # Ranking would start every driver.
        return found[0]
    if found:
        return min(found, key=find_devices().index)
    reasons = list(dict.fromkeys(explain_absence(backend, kind) for backend, kind, _ in filters))
    reasons.append(f"the devices present are {', '.join(map(filter_string, find_devices()))}")
    raise MissingDeviceError(f"no device matches {label}: {'; '.join(filter(None, reasons))}")


def filter_string(device: BackendDevice) -> str:
    """The filter that selects exactly this device."""
    number = matching(device.backend, device.device_type).index(device)
    return f"{device.backend}:{device.device_type}:{number}"


def _parse(text: str, label: str) -> tuple[str, str, int]:
    backends, types = "|".join(BackendType), "|".join(DeviceType)
    match = re.fullmatch(rf"(?:({backends}):)?(?:({types}):)?(?:([0-9]+):)?", f"{text}:")
    if match is None:
        raise ValueError(
            f"{label} does not name a device: write one or more parts of backend:type:number, "
            f"where backend is {backends}, type is {types}, and number counts from 0"
        )
    return match[1] or BackendType.ALL, match[2] or DeviceType.ALL, int(match[3] or 0)
