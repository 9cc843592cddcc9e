"""Reductions and scans over a warp, in lane order. Every thread of the warp must make the call.

Values are numbers, tuples or records, and `op(a, b)` is any associative function.
"""

from __future__ import annotations

from typing import Any

from treadle.compiler.frontend.builtin import portable
from treadle.lang.collectives import ALL_LANES, Operator, copied, last_lane, scan_lanes
from treadle.lang.indices import laneid
from treadle.lang.lanes import shfl_sync, shfl_up_sync

__all__ = ["exclusive_scan", "inclusive_scan", "reduce"]


@portable()
def inclusive_scan(value: Any, op: Operator) -> Any:
    """The values of the lanes up to this one, combined."""
    return scan_lanes(copied(value), op)


@portable()
def exclusive_scan(value: Any, op: Operator, init: Any) -> Any:
    """`init` and the values of the lanes before this one, combined."""
    earlier = shfl_up_sync(ALL_LANES, inclusive_scan(value, op), 1)
    return op(init, earlier) if laneid > 0 else copied(init)


@portable()
def reduce(value: Any, op: Operator) -> Any:
    """The values of all lanes, combined. Every lane gets the result."""
    return shfl_sync(ALL_LANES, inclusive_scan(value, op), last_lane())


def __dir__() -> list[str]:
    return __all__
