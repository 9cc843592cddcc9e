"""Finds OpenCL devices, or what to install so that there are some."""

from __future__ import annotations

import re
import sys
from functools import cache
from typing import Any, NamedTuple

from treadle.backends import Census
from treadle.compiler.cache import compile_lock
from treadle.compiler.interruptions import uninterrupted

OLDEST = (1, 2)
_TYPE_BITS = {"gpu": 4, "cpu": 2, "accelerator": 8}
NO_PACKAGE = 'PyOpenCL is not installed: install treadle\'s opencl extra (pip install ".[opencl]")'
NO_DRIVER = (
    "no OpenCL driver was found: install your GPU's, or PoCL for the CPU (on Debian and Ubuntu, "
    "pocl-opencl-icd)"
)


class _Survey(NamedTuple):
    """PyOpenCL's devices that treadle can use, and the reasons for those that it cannot."""

    devices: list[Any]
    lacks: list[str]
    faults: list[str]


@cache
def census() -> Census:
    """The devices in the drivers' order, and why any are left out. This starts the drivers."""
    with compile_lock:  # Two threads must not each make the devices, nor a fork catch one at it.
        return _census()


def may_have(device_type: str) -> bool:
    """Whether the drivers list such a device. Unlike the census, this loads no back end."""
    with compile_lock:
        return any(type_of(device) == device_type for device in _survey().devices)


def is_running() -> bool:
    """Whether there are devices yet. No other library can have memory at one of their addresses."""
    return bool(_census.cache_info().currsize)


def version_in(text: str) -> tuple[int, int]:
    """The version in a driver's "OpenCL 3.0 ..." or "OpenCL C 1.2 ..."."""
    match = re.search(r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def type_of(device: Any) -> str:
    """A simulator may claim to be of every type, and then counts as a GPU."""
    return next((name for name, bit in _TYPE_BITS.items() if device.type & bit), "custom")


@cache
def _census() -> Census:
    listed, lacks, found_faults = _survey()
    devices, faults = [], [*found_faults]
    for device in listed:
        with uninterrupted():
            from treadle.backends.opencl.device import OpenCLDevice
            from treadle.backends.opencl.driver import cl
        try:
            devices.append(OpenCLDevice(device))
        except cl.Error as error:
            faults.append(f"{device.name.strip()} is broken ({error}): reinstall its driver")
    reason = "; ".join(faults + lacks) or (None if devices else NO_DRIVER)
    return Census(tuple(devices), reason, is_broken=bool(faults))


@cache
def _survey() -> _Survey:
    devices, lacks, faults = survey = _Survey([], [], [])
    try:
        with uninterrupted():
            from treadle.backends.opencl.driver import cl  # From here on, forks are noticed.
    except Exception as error:  # A build for another NumPy can raise nearly anything.
        if isinstance(error, ModuleNotFoundError) and error.name == "pyopencl":
            lacks.append(NO_PACKAGE)
        else:
            faults.append(f"PyOpenCL does not load ({error}): reinstall it")
        return survey
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        if error.code != cl.status_code.PLATFORM_NOT_FOUND_KHR:
            faults.append(f"OpenCL failed to start: {error}")
        return survey
    for platform in platforms:
        name = "an OpenCL platform"
        try:
            name = f"the OpenCL platform {platform.name!r}"
            found = platform.get_devices()
        except cl.Error as error:
            faults.append(f"{name} is broken ({error}): reinstall or remove its driver")
            continue
        if not found:
            lacks.append(f"{name} has no devices")
        for device in found:
            try:
                if flaw := _flaw(device):
                    lacks.append(f"{device.name.strip()} {flaw}")
                else:
                    devices.append(device)
            except cl.Error as error:
                faults.append(f"a device of {name} is broken ({error}): reinstall its driver")
    return survey


def _flaw(device: Any) -> str | None:
    if type_of(device) == "custom":
        return "has only fixed functions"
    if not device.available:
        return "is not available"
    if not device.compiler_available:
        return "has no OpenCL compiler"
    if (version := min(version_in(device.version), version_in(device.opencl_c_version))) < OLDEST:
        return "has OpenCL {}.{}, and treadle needs 1.2: update its driver".format(*version)
    if bool(device.endian_little) != (sys.byteorder == "little"):
        return "has another byte order than the host"
    return None
