"""Reductions and scans over a block, in thread order. Every thread must make the call.

Values are numbers, tuples or records, and `op(a, b)` is any associative function. Each call is
also a barrier.
"""

from __future__ import annotations

from typing import Any

from treadle.compiler.frontend.builtin import portable
from treadle.lang import warp
from treadle.lang.barriers import syncthreads, syncthreads_count
from treadle.lang.collectives import ALL_LANES, Operator, cells_for, copied, get, last_lane, put
from treadle.lang.indices import block_size, laneid, thread_rank
from treadle.lang.lanes import shfl_up_sync

__all__ = ["exclusive_scan", "inclusive_scan", "reduce"]


def _scan_warps(value: Any, op: Operator) -> tuple[Any, Any]:
    """The scan within each warp, and shared cells with the scan of the warps' totals."""
    scanned = warp.inclusive_scan(value, op)
    cells = cells_for(scanned)
    if syncthreads_count(True) != block_size():  # It also lets an earlier call finish reading.
        raise RuntimeError("a reduction or scan needs every thread, but some have left")
    if laneid == last_lane():
        put(cells, thread_rank() // 32, scanned)
    syncthreads()
    if thread_rank() == 0:
        total = get(cells, 0, scanned)
        for slot in range(1, (block_size() + 31) // 32):
            total = op(total, get(cells, slot, scanned))
            put(cells, slot, total)
    syncthreads()
    return scanned, cells


@portable()
def reduce(value: Any, op: Operator) -> Any:
    """The values of all threads, combined. Every thread gets the result."""
    scanned, cells = _scan_warps(value, op)
    return get(cells, (block_size() - 1) // 32, scanned)


@portable()
def inclusive_scan(value: Any, op: Operator) -> Any:
    """The values of the threads up to this one, combined."""
    scanned, cells = _scan_warps(value, op)
    if thread_rank() < 32:
        return scanned
    return op(get(cells, thread_rank() // 32 - 1, scanned), scanned)


@portable()
def exclusive_scan(value: Any, op: Operator, init: Any) -> Any:
    """`init` and the values of the threads before this one, combined."""
    scanned, cells = _scan_warps(value, op)
    earlier, init = shfl_up_sync(ALL_LANES, scanned, 1), copied(init)
    if thread_rank() >= 32:
        init = op(init, get(cells, thread_rank() // 32 - 1, scanned))
    return op(init, earlier) if laneid > 0 else init


def __dir__() -> list[str]:
    return __all__
