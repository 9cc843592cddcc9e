"""The four kinds of device that the algorithms have schedules for."""

from __future__ import annotations

from treadle.backends.interface import BackendDevice


class Style:
    def __init__(self, is_cpu: bool, may_wait: bool) -> None:
        self.is_cpu = is_cpu
        """Whether the device wants a few large chunks, not many threads."""
        self.may_wait = may_wait
        """Whether a block may wait for an earlier one, or read what one of its launch wrote."""
        self.is_simd = is_cpu and may_wait
        self.is_serial = is_cpu and not may_wait
        self.lanes = 1 if self.is_serial else 32
        """How many threads share a piece of work."""


SIMD = Style(is_cpu=True, may_wait=True)
"""A warp is a vector, so its operations cost next to nothing."""
SERIAL = Style(is_cpu=True, may_wait=False)
"""A driver runs a block's threads in turn. Its barriers and warp operations are slow to run and to
compile, so a block is one thread."""
GPU = Style(is_cpu=False, may_wait=True)
"""A block may have 1,024 threads and 64 KiB of shared memory."""
PORTABLE = Style(is_cpu=False, may_wait=False)
"""Any other GPU. A block has at most 256 threads and 32 KiB, of which emulated warps take 5."""


def style_of(device: BackendDevice) -> Style:
    if device.limits.may_blocks_wait:
        return SIMD if device.device_type == "cpu" else GPU
    return SERIAL if device.device_type == "cpu" else PORTABLE


def has_aspect(device: BackendDevice, name: str) -> bool:
    """For "fp64" and "atomic64", which every device whose blocks may wait has."""
    return device.limits.may_blocks_wait or name in device.facts.aspects
