"""The radix sort that takes a pass for each byte of a rank, from the lowest up."""

from __future__ import annotations

from typing import Any

from treadle.compute.items import Dtype
from treadle.compute.jobs import Job
from treadle.compute.sorting import counted, onesweep, serial
from treadle.compute.sorting.buffers import arrays_of
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.sorting.tiles import (
    BlockPlan,
    PortableBlockPlan,
    passes_of,
    sort_in_block,
)
from treadle.compute.styles import Style

BLOCK_THREADS = 512
BLOCK_BYTES = 22 << 10
"""So much is sorted in one launch. Two copies and the counters must fit sm_75's 64 KiB."""


def block_plan(style: Style, *dtypes: Dtype) -> BlockPlan:
    if style.may_wait:
        return BlockPlan.of(BLOCK_THREADS, BLOCK_BYTES, *dtypes)
    return PortableBlockPlan.of(*dtypes)


def sort(job: Job, ranking: Ranking, source: Any, sink: Any, count: int, spare: Any = None) -> bool:
    """Sort stably, and tell whether the result is in `sink`, not in `spare`."""
    dtypes, passes = [column.dtype for column in source], passes_of(ranking)
    if serial.suits(job, source):
        if count <= serial.TILE:
            return serial.sort_segments(job, ranking, source, sink, count, None, 1, spare)
    elif count <= (block := block_plan(job.style, *dtypes)).longest:
        if count:
            source = arrays_of(job, source, sink, count)
            job.launch(sort_tile, 1, block, ranking, passes, source, sink, count)
        return True

    targets = sink, spare
    if spare is None:
        spare = tuple([job.take(dtype, count) for dtype in dtypes])
        targets = (sink, spare) if passes % 2 else (spare, sink)
        source = arrays_of(job, source, targets[1], count, sink if passes % 2 else None)
    move = (onesweep if job.style.may_wait else counted).mover(job, ranking, source, count)
    for step in range(passes):
        move(step, source, target := targets[step % 2])
        source = target
    return source is sink


def sort_tile(
    plan: BlockPlan, ranking: Ranking, passes: int, source: Any, sink: Any, count: int
) -> None:
    sort_in_block(plan, ranking, passes, source, sink, 0, count)
