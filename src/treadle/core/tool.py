"""What `Program` and `Linker` have in common."""

from __future__ import annotations

import re

from treadle.core.device import Device
from treadle.core.typing import ObjectCodeFormatType


def architecture(arch: str | None) -> str:
    """The architecture that options name, or else the current device's, or else an H100's."""
    if arch is None:
        major, minor = Device().compute_capability
        return f"sm_{major}{minor}" if major else "sm_90"
    if not isinstance(arch, str) or not re.fullmatch(r"(sm|compute)_\d{2,}[a-z]?", arch):
        raise ValueError(f"arch is spelled like 'sm_90' or 'compute_90', not {arch!r}")
    return arch


def target_format(
    target_type: ObjectCodeFormatType | str, choices: tuple[str, ...], arch: str
) -> ObjectCodeFormatType:
    """The format that was asked for, if it can be made."""
    if target_type not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{target_type!r} is not a target for this input: choose from {listed}")
    if target_type == ObjectCodeFormatType.CUBIN and arch.startswith("compute"):
        real = arch.replace("compute", "sm")
        raise ValueError(f"a cubin needs a real architecture, such as {real!r}, not {arch!r}")
    return ObjectCodeFormatType(target_type)
