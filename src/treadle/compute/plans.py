"""A plan is all that is constant in a kernel: its types, and its tuning for a kind of device."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Self

from treadle.compiler.cache import memoized
from treadle.compiler.frontend.values import Constant
from treadle.compute.items import Dtype


class Plan(Constant):
    """A kernel takes one as its first argument, and is compiled for it."""

    threads: int
    shared_bytes = 0
    """Of dynamic shared memory."""
    launchers: dict[Hashable, Callable[..., None]]

    @classmethod
    @memoized(512)
    def of(cls, *facts: Any) -> Self:
        """The one plan that the constructor makes of these."""
        plan = cls(*facts)
        plan.launchers = {}
        return plan


def ceil_div(a: int, b: int) -> int:
    """For the host and for kernels."""
    return (a + b - 1) // b


def floor_power_of_two(number: int) -> int:
    """At least 1."""
    return 1 << max(1, number).bit_length() - 1


def run_width(dtype: Dtype) -> int:
    """How many items fill a GPU's widest load."""
    return floor_power_of_two(16 // max(1, dtype.itemsize))
