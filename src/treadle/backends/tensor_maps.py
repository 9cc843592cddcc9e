"""What a tensor map says, and the limits of the copy engine that reads one."""

from __future__ import annotations

import math
from typing import NamedTuple

MAX_RANK = 5
_MAX_BOX, _MAX_STEP = 256, 8
_CHUNK = 16
"""The engine moves this many bytes at a time."""


class Tiling(NamedTuple):
    """An array, and the box in which it is copied. The last axis is the innermost.

    The enums are the driver's integers.
    """

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    itemsize: int
    box: tuple[int, ...]
    steps: tuple[int, ...]
    data_type: int
    interleave: int
    swizzle: int
    l2_promotion: int
    oob_fill: int

    @property
    def alignment(self) -> int:
        """The bytes that divide the address and the strides."""
        return max(_CHUNK, self._interleave_bytes)

    @property
    def outer_strides(self) -> tuple[int, ...]:
        """All strides but the last. That of an axis of one item is arbitrary, so is replaced."""
        strides = [self.itemsize]
        for axis in reversed(range(len(self.shape) - 1)):
            packed = -(-strides[0] * self.shape[axis + 1] // self.alignment) * self.alignment
            strides.insert(0, self.strides[axis] if self.shape[axis] > 1 else packed)
        return tuple(strides[:-1])

    def check(self, shared_bytes: int) -> None:
        """Raise ValueError for what the driver would refuse without a reason, or would ignore."""
        self._check_array()
        self._check_box(shared_bytes)

    @property
    def _interleave_bytes(self) -> int:
        return self.interleave * _CHUNK

    def _check_array(self) -> None:
        shape, least = self.shape, 3 if self.interleave else 1
        if not least <= len(shape) <= MAX_RANK:
            kind = "an interleaved" if self.interleave else "a"
            raise ValueError(f"{kind} tensor map has {least} to {MAX_RANK} axes, not {len(shape)}")
        if not all(1 <= length <= 2**32 for length in shape):
            raise ValueError(f"a tensor map's axes have 1 to 2**32 items, but the shape is {shape}")
        if self.address % self.alignment:
            raise ValueError(
                f"a tensor map's first item must be aligned to {self.alignment} bytes, "
                f"but it is at {self.address:#x}"
            )
        if shape[-1] > 1 and self.strides[-1] != self.itemsize:
            raise ValueError(
                "a tensor map's last axis must be contiguous, but its items of "
                f"{self.itemsize} bytes are {self.strides[-1]} apart"
            )
        for axis, stride in enumerate(self.outer_strides):
            if not 0 <= stride < 2**40:
                raise ValueError(
                    f"a tensor map's strides are from 0 to under 2**40 bytes, "
                    f"but that of axis {axis} is {stride}"
                )
            if stride % self.alignment:
                raise ValueError(
                    f"a tensor map's strides are multiples of {self.alignment} bytes, "
                    f"but that of axis {axis} is {stride}: pad the rows"
                )

    def _check_box(self, shared_bytes: int) -> None:
        box, steps = self.box, self.steps
        for name, values, most in ("box_dim", box, _MAX_BOX), ("element_strides", steps, _MAX_STEP):
            if len(values) != len(self.shape) or not all(1 <= n <= most for n in values):
                raise ValueError(
                    f"{name} needs a number from 1 to {most} for each axis of shape {self.shape}, "
                    f"not {values}"
                )
        span = _CHUNK << self.swizzle if self.swizzle else None
        if self._interleave_bytes == 32 and span != 32:
            raise ValueError("interleave='32B' needs swizzle='32B'")
        if not self.interleave:
            row = box[-1] * self.itemsize
            found = f"a row of the box has {box[-1]} items, or {row} bytes"
            if row % _CHUNK:
                raise ValueError(f"{found}, which is not a multiple of {_CHUNK}")
            if span and row > span:
                raise ValueError(f"{found}, which is more than the swizzle's {span}")
            if steps[-1] != 1:
                raise ValueError(
                    f"without interleave, the last of element_strides is 1, not {steps[-1]}: "
                    "the GPU cannot skip items there"
                )
        size = self.itemsize * math.prod(-(-n // step) for n, step in zip(box, steps, strict=True))
        if size > shared_bytes:
            raise ValueError(
                f"a box of {box} has {size} bytes, but a block has at most {shared_bytes} of "
                "shared memory"
            )
