"""Finds the drivers that are registered and do not load, which OpenCL's loader skips in silence."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

VENDORS = "/etc/OpenCL/vendors"
"""Where each driver has a file that names its library, on Linux."""


def lost_drivers() -> list[str]:
    """What is wrong with each. This loads the others, so it is for a process of its own."""
    place, faults = Path(os.environ.get("OCL_ICD_VENDORS") or VENDORS), []
    for file in [place] if place.suffix == ".icd" else sorted(place.glob("*.icd")):
        try:
            ctypes.CDLL(os.fsdecode(file.read_bytes()).strip())
        except (OSError, ValueError) as error:
            advice = "reinstall the driver, or remove the file"
            faults.append(f"the driver in {file} does not load ({error}): {advice}")
    return faults
