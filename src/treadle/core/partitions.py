"""Sub-devices: checks a partition, and keeps the devices that each has given."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

from treadle.backends.facts import DOMAINS, NEXT_DOMAIN
from treadle.backends.interface import Partition, partition_property
from treadle.compiler.cache import compile_lock
from treadle.core.device import Device, device_of
from treadle.errors import PartitionError

_made: dict[tuple[Device, Partition], tuple[Device, ...]] = {}
"""A sub-device has threads or a context, so asking again must not make more."""


class Origin(NamedTuple):
    """How a sub-device is made again, and what messages call it."""

    parent: Device
    partition: Partition
    position: int
    label: str


def sub_devices(parent: Device, partition: object) -> tuple[Device, ...]:
    key = parent, (checked := _normalized(partition))
    with compile_lock:
        if key not in _made:
            _check_possible(parent, checked)
            devices = tuple(map(device_of, parent._backend.split(checked)))
            earlier = sum(len(made) for (owner, _), made in _made.items() if owner is parent)
            for n, device in enumerate(devices):
                device._origin = Origin(parent, checked, n, f"{parent._label}/{earlier + n}")
            _made[key] = devices
        return _made[key]


def sub_device(parent: Device, partition: Partition, position: int) -> Device:
    """Pickles refer to this function by name."""
    devices = sub_devices(parent, partition)
    if position >= len(devices):
        raise PartitionError(
            f"in this process, partition={partition!r} of {parent!r} has no sub-device {position}"
        )
    return devices[position]


def _normalized(partition: Any) -> Partition:
    if isinstance(partition, str):
        if partition not in (names := (*DOMAINS, NEXT_DOMAIN)):
            choices = ", ".join(map(repr, names))
            raise ValueError(f"{partition!r} is not an affinity domain: choose from {choices}")
        return partition
    is_many = isinstance(partition, Iterable) and not isinstance(partition, bytes)
    counts = list(partition) if is_many else [partition]
    if not all(isinstance(n, Integral) and not isinstance(n, bool) for n in counts):
        raise TypeError(
            "a partition is a number of compute units, a sequence of them or an affinity domain, "
            f"not {partition!r}"
        )
    if not any(counts) or min(counts) < 0:
        raise PartitionError(f"a sub-device needs 1 or more compute units, not {partition!r}")
    return tuple(int(n) for n in counts if n) if is_many else int(partition)


def _check_possible(device: Device, partition: Partition) -> None:
    offered, units = device.partition_properties, device.max_compute_units
    if (kind := partition_property(partition)) not in offered:
        why = f"it has {', '.join(offered)}, but not {kind}" if offered else "it has no sub-devices"
    elif isinstance(partition, str):
        if partition in (domains := device.partition_affinity_domains):
            return
        why = f"its domains are {', '.join(domains)}"
    elif (partition if isinstance(partition, int) else sum(partition)) > units:
        why = f"it has {units} compute unit{'s' * (units != 1)}"
    else:
        return
    raise PartitionError(f"{device!r} cannot be split by partition={partition!r}: {why}")
