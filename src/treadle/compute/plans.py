"""A plan is all that is constant in a kernel: its types, and its tuning for a kind of device."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Self

from treadle.compiler.cache import Cache
from treadle.compiler.frontend.values import Constant
from treadle.compute.items import Dtype

_plans: Cache[Hashable, Any] = Cache("plans", 512)


class Plan(Constant):
    """A kernel takes one as its first argument, and is compiled for it."""

    threads: int
    shared_bytes = 0
    """Of dynamic shared memory."""
    launchers: dict[Hashable, Callable[..., None]]

    @classmethod
    def of(cls, *facts: Any) -> Self:
        """The one plan that the constructor makes of these."""
        if (plan := _plans.get(key := (cls, facts))) is None:
            plan = cls(*facts)
            plan.launchers = {}
            _plans.put(key, plan)
        return plan  # type: ignore[no-any-return]


def ceil_div(a: int, b: int) -> int:
    """For the host and for kernels."""
    return (a + b - 1) // b


def floor_power_of_two(number: int) -> int:
    """At least 1."""
    return 1 << max(1, number).bit_length() - 1


def run_width(dtype: Dtype) -> int:
    """How many items fill a GPU's widest load."""
    return floor_power_of_two(16 // max(1, dtype.itemsize))
