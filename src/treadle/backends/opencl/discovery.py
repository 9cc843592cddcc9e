"""Finds OpenCL devices, or what to install so that there are some."""

from __future__ import annotations

import re
import sys
from functools import cache
from typing import Any

from treadle.backends import Census
from treadle.compiler.cache import compile_lock

OLDEST = (1, 2)
NO_PACKAGE = 'PyOpenCL is not installed: install treadle\'s opencl extra (pip install ".[opencl]")'
NO_DRIVER = (
    "no OpenCL driver was found: install your GPU's, or PoCL for the CPU (on Debian and Ubuntu, "
    "pocl-opencl-icd)"
)


@cache
def census() -> Census:
    """The devices in the drivers' order, and why any are left out. This starts the drivers."""
    with compile_lock:  # Two threads must not each make the devices, nor a fork catch one at it.
        return _census()


def is_running() -> bool:
    """Whether there are devices yet. No other library can have memory at one of their addresses."""
    return bool(_census.cache_info().currsize)


def version_in(text: str) -> tuple[int, int]:
    """The version in a driver's "OpenCL 3.0 ..." or "OpenCL C 1.2 ..."."""
    match = re.search(r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else (0, 0)


@cache
def _census() -> Census:
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "pyopencl"
        broken = f"PyOpenCL does not load ({error}): reinstall it"
        return Census(reason=NO_PACKAGE if is_absent else broken)
    from treadle.backends.opencl.device import OpenCLDevice

    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        is_absent = error.code == cl.status_code.PLATFORM_NOT_FOUND_KHR
        return Census(reason=NO_DRIVER if is_absent else f"OpenCL failed to start: {error}")
    devices, reasons = [], []
    for platform in platforms:
        name = "an OpenCL platform"
        try:
            name = f"the OpenCL platform {platform.name!r}"
            found = platform.get_devices()
        except cl.Error as error:
            reasons.append(f"{name} is broken ({error}): reinstall or remove its driver")
            continue
        if not found:
            reasons.append(f"{name} has no devices")
        for device in found:
            try:
                if flaw := _flaw(device):
                    reasons.append(f"{device.name.strip()} {flaw}")
                else:
                    devices.append(OpenCLDevice(device))
            except cl.Error as error:
                reasons.append(f"a device of {name} is broken ({error}): reinstall its driver")
    return Census(tuple(devices), "; ".join(reasons) or (None if devices else NO_DRIVER))


def _flaw(device: Any) -> str | None:
    if not device.available:
        return "is not available"
    if not device.compiler_available:
        return "has no OpenCL compiler"
    if (version := min(version_in(device.version), version_in(device.opencl_c_version))) < OLDEST:
        return "has OpenCL {}.{}, and treadle needs 1.2: update its driver".format(*version)
    if bool(device.endian_little) != (sys.byteorder == "little"):
        return "has another byte order than the host"
    return None
