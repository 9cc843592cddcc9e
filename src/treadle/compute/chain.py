"""Hands a running total from each tile to the next, so that a scan reads its input once.

A tile publishes a value as words that each hold 32 of its bits beside its status. A reader that
finds one status in all of them has the whole value, so no fence is needed.

On a CPU a tile just waits for the one before it, which keeps rounding the same in every run. A GPU
has too many tiles under way for that, so each publishes its own total first, and adds up those of
earlier tiles until it meets a complete one: Merrill and Garland's decoupled look-back.

Where blocks may not wait, earlier launches have left each tile's prefix in the chain.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compiler.types import uint64
from treadle.compute.access import read, read_hinted, write_hinted
from treadle.compute.items import Dtype, each, from_words, to_words, word_count, zero
from treadle.compute.jobs import Job
from treadle.compute.plans import Plan
from treadle.compute.styles import Style
from treadle.compute.warps import ALL, Combine, fold_lanes, lane
from treadle.core.storage import Storage
from treadle.lang.barriers import nanosleep
from treadle.lang.bits import ffs
from treadle.lang.indices import blockIdx, gridDim
from treadle.lang.lanes import ballot_sync

EMPTY, PARTIAL, COMPLETE = 0, 1, 2
_WORD = np.dtype(np.uint64)
GPU_FIRST_NS, GPU_RETRY_NS = 600, 200
"""Pauses before a look and between looks, which keep polling off the memory system."""
_PATIENCE = 2000
"""After so many looks, the core that a CPU's tile waits for has probably been given other work."""


class ChainPlan(Plan):
    def __init__(self, style: Style, carried: Dtype) -> None:
        self.is_cpu, self.may_wait = style.is_cpu, style.may_wait
        self.carried = carried
        self.words = word_count(carried)
        self.spacing = max(8, self.words) if self.is_cpu else self.words
        """On a CPU each tile has a cache line of its own."""

    def chain(self, job: Job, tiles: int) -> Storage:
        return job.take_zeros(_WORD, (tiles - 1) * self.spacing) if tiles > 1 else job.nothing


def link(plan: ChainPlan, chain: Any, total: Any, combine: Combine, init: Any) -> Any:
    """For one warp of each block: `init` and the totals of the blocks before, combined.

    The first block gets a stand-in if `init` is None. The last block's total is never looked at.
    """
    tile = blockIdx.x
    is_followed = plan.may_wait and tile + 1 < gridDim.x
    if tile == 0:
        prefix = zero(plan.carried) if init is None else init
    elif not plan.may_wait:
        prefix = read(chain, tile - 1)
    elif plan.is_cpu:
        prefix = _wait_for(plan, chain, tile - 1)
    else:
        if is_followed:
            _publish(plan, chain, PARTIAL, total)
        nanosleep(GPU_FIRST_NS)
        prefix = _look_back(plan, chain, combine)
    if is_followed:
        if init is not None or tile > 0:
            total = combine(prefix, total)
        _publish(plan, chain, COMPLETE, total)
    return prefix


def _publish(plan: ChainPlan, chain: Any, status: int, value: Any) -> None:
    if lane == 0:
        words = to_words(value)
        for n in tuple(range(plan.words)):
            write_hinted(
                chain, blockIdx.x * plan.spacing + n, uint64(status) << 32 | words[n], "cg"
            )


def _peek(plan: ChainPlan, chain: Any, tile: int) -> tuple[Any, Any]:
    words = each(lambda n: read_hinted(chain, tile * plan.spacing + n, "cv"), range(plan.words))
    status = words[0] >> 32
    for word in words[1:]:
        status = status if word >> 32 == status else uint64(EMPTY)
    return status, from_words(words, plan.carried)


def _wait_for(plan: ChainPlan, chain: Any, tile: int) -> Any:
    looks = 0
    while True:
        status, value = _peek(plan, chain, tile)
        if status == COMPLETE:
            return value
        looks += 1
        nanosleep(0 if looks < _PATIENCE else 50_000)


def _look_back(plan: ChainPlan, chain: Any, combine: Combine) -> Any:
    """Lane k looks at the tile k before the nearest."""
    nearest, prefix = blockIdx.x - 1, zero(plan.carried)
    while True:
        status, value = _peek(plan, chain, max(nearest - lane, 0))
        complete = ballot_sync(ALL, status == COMPLETE)
        if ballot_sync(ALL, status == EMPTY) & (complete ^ complete - 1):
            nanosleep(GPU_RETRY_NS)
            continue
        window = fold_lanes(value, ffs(complete) or 32, lambda a, b: combine(b, a))
        prefix = window if nearest == blockIdx.x - 1 else combine(window, prefix)
        if complete:
            return prefix
        nearest -= 32
