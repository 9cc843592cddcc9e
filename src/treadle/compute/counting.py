"""Counts items by their bins: each block in shared memory, and then into totals that all share.

`bin_of(item)` gives a uint32, and an item is dropped unless that is less than the number of bins.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from treadle.compiler.types import int32, uint8, uint32
from treadle.compute.access import (
    fetch_add,
    prefetch,
    read,
    read_run,
    shared_items,
    staging,
    staging_bytes,
    write,
)
from treadle.compute.items import Dtype, cast, each
from treadle.compute.jobs import Job
from treadle.compute.plans import Plan, ceil_div, run_width
from treadle.compute.styles import Style
from treadle.compute.warps import PREFETCH_DISTANCE, all_survive, clamped, each_item, lane, meet
from treadle.lang.barriers import syncthreads, syncthreads_or, threadfence
from treadle.lang.indices import blockIdx, gridDim, threadIdx

CPU_COPIES = 4
"""Of each counter, since an update waits for the one before it in the same place."""
CPU_SHORTEST_PIECE = 1 << 15
CPU_BLOCKS_PER_CORE = 8
GPU_COPIES = 32
"""With so many, each lane has a bank of shared memory to itself."""
GPU_THREADS = 512
GPU_ROWS = 4
GPU_BLOCKS_PER_PROCESSOR = 2
PORTABLE_THREADS = 256
PORTABLE_BLOCKS_PER_PROCESSOR = 4

COUNTER = np.dtype(np.uint32)
LONGEST_PIECE = 1 << 30
_BYTE_VALUES = 256
_FEW_ITEMS = 2048
_BATCH, _RUN = 256, 8
_STATIC_BYTES = 1024
"""Of shared memory, left for a kernel's other needs."""

BinOf: TypeAlias = Callable[[Any], Any]


def _usual_counters(style: Style) -> int:
    return (_BYTE_VALUES + 1) * (32 if style.may_wait else 16)


class CountPlan(Plan):
    def __init__(self, style: Style, dtype: Dtype, capacity: int) -> None:
        self.is_cpu, self.may_wait = style.is_cpu, style.may_wait
        self.dtype, self.capacity = dtype, capacity
        self.counts_values = dtype.itemsize == 1
        """Bytes have so few values that those are counted, and given their bins afterwards."""
        is_usual = capacity == _usual_counters(style)
        if self.is_cpu:
            self.threads, self.width, self.rows = style.lanes, 1, 1
            self.copies = min(CPU_COPIES, style.lanes)
            self.blocks_each = CPU_BLOCKS_PER_CORE if is_usual else 1
        else:
            self.threads, self.copies = GPU_THREADS if is_usual else 1024, GPU_COPIES
            self.blocks_each = GPU_BLOCKS_PER_PROCESSOR if is_usual else 1
            if not self.may_wait:
                self.threads, self.blocks_each = PORTABLE_THREADS, PORTABLE_BLOCKS_PER_PROCESSOR
            self.width = run_width(dtype)
            self.rows = min(GPU_ROWS, 16 // min(self.width, 8))
        self.tile = self.threads * self.width * self.rows
        self.shortest_piece = CPU_SHORTEST_PIECE if self.is_cpu else self.tile
        self.shared_bytes = staging_bytes(capacity, COUNTER) if capacity else 0


class Split(NamedTuple):
    """How the work is shared out."""

    items: int
    piece: int
    """Items for each block."""
    bins: int
    shift: int
    """Each counter has `1 << shift` copies."""


def planned(job: Job, dtype: Dtype, count: int, bins: int) -> tuple[CountPlan, int, Split]:
    """The plan, whose capacity is 0 if shared memory is not to hold the bins, and its blocks."""
    counters = (_BYTE_VALUES if dtype.itemsize == 1 else bins) + 1
    capacity = usual = _usual_counters(job.style)
    if counters > capacity and not job.is_cpu:
        capacity = (job.backend.limits.max_shared_bytes - _STATIC_BYTES) // COUNTER.itemsize
    plan = CountPlan.of(job.style, dtype, capacity if counters <= capacity else 0)
    if count <= _FEW_ITEMS:
        return plan, 1, Split(count, count, bins, 0)
    piece = plan.shortest_piece
    if job.is_cpu or plan.capacity:  # A block's own counters must be worth their cost.
        piece = max(piece, 4 * counters)
    piece = min(max(piece, ceil_div(count, plan.blocks_each * job.processors)), LONGEST_PIECE)
    piece = ceil_div(piece, plan.tile) * plan.tile
    copies = min(plan.copies, min(usual, count // 8, piece) // counters)
    return plan, ceil_div(count, piece), Split(count, piece, bins, max(1, copies).bit_length() - 1)


def take_totals(job: Job, blocks: int, split: Split) -> Any:
    """One more than the bins, to count the blocks that are done. A lone block clears its own."""
    return (job.take if blocks == 1 else job.take_zeros)(
        job.atomic_type(split.items), split.bins + 1
    )


def each_of(plan: CountPlan, count: int, visit: Callable[[int], None]) -> None:
    """Share `range(count)` out over a block."""
    for base in range(0, count, plan.threads):
        if base + threadIdx.x < count:
            visit(base + threadIdx.x)


def own_piece(split: Split) -> tuple[int, int]:
    """Where this block's items start, and how many they are."""
    start = blockIdx.x * split.piece
    return start, clamped(min(split.items - start, split.piece), LONGEST_PIECE)


def each_sample(plan: CountPlan, source: Any, split: Split, visit: Callable[[Any], None]) -> None:
    """Visit the items of this block's piece, in any order."""

    def visit_tile(first: int) -> None:
        places = each(lambda row: (row * plan.threads + threadIdx.x) * plan.width, range(plan.rows))
        for items in each(lambda place: read_run(source, first + place, plan.width), places):
            each(visit, items)

    start, length = own_piece(split)
    whole = length - length % plan.tile
    for at in range(0, whole, plan.tile):
        visit_tile(start + at)
    each_of(plan, length - whole, lambda n: visit(read(source, start + whole + n)))


def count_alone(
    plan: CountPlan, source: Any, split: Split, place_of: BinOf, counters: Any, row: int
) -> None:
    """For a CPU: count this block's piece in counters from `row` on, which no other block has.

    All lanes work out a batch of places, and then one lane counts them: quicker than in one loop.
    """

    def count(place: Any) -> None:
        write(counters, row + place, read(counters, row + place) + 1)

    def find_place(first: int, n: int) -> None:
        prefetch(source, first + n + PREFETCH_DISTANCE)
        write(places, n, place_of(read(source, first + n)))

    def count_batch(first: int, size: int) -> None:
        each_item(size, lambda n: find_place(first, n))
        if all_survive(plan) and lane == 0:
            for at in range(0, size & -_RUN, _RUN):
                each(count, read_run(places, at, _RUN))
            for at in range(size & -_RUN, size):
                count(read(places, at))
        syncthreads()

    if plan.threads == 1:
        each_sample(plan, source, split, lambda item: count(place_of(item)))
        return
    places, (start, length) = shared_items(_BATCH, uint32), own_piece(split)
    for at in range(0, length, _BATCH):
        count_batch(start + at, clamped(length - at, _BATCH))


def count_piece(
    plan: CountPlan,
    source: Any,
    split: Split,
    bin_of: BinOf,
    totals: Any,
    drops_most: bool | None = None,
) -> bool:
    """Add this block's counts to the totals. True in the one block that finds them complete.

    Where blocks may not wait, none can tell, and the totals are for the next launch to read.
    `drops_most` tells at run time whether most items lie in no bin. A CPU batches without it.
    """

    def own_copy(place: Any) -> Any:
        return int32(place) << shift | own

    def bin_or_spare(item: Any) -> Any:
        return min(bin_of(item), uint32(split.bins))

    def add(place: Any) -> None:
        if plan.threads == 1:
            write(counters, place, read(counters, place) + 1)
        else:
            fetch_add(counters, own_copy(place), 1)

    def count_item(item: Any) -> None:
        if plan.counts_values:
            add(uint32(uint8(item)))
        elif not (plan.is_cpu and drops_most):  # A spare bin is quicker than a test.
            add(bin_or_spare(item))
        elif (place := bin_of(item)) < uint32(split.bins):
            add(place)

    def hand_in(place: int) -> None:
        total = uint32(0)
        for copy in range(copies):  # Each lane starts in another bank.
            total += read(counters, place * copies + (copy + lane & copies - 1))
        target = bin_of(cast(place, plan.dtype)) if plan.counts_values else place
        if (total > 0) & (target < split.bins):
            fetch_add(totals, target, total)

    counters, shift = staging(plan.capacity, COUNTER), split.shift & 7
    places, copies = _BYTE_VALUES if plan.counts_values else split.bins, 1 << shift
    own = int32(lane & copies - 1)
    each_of(plan, (places + 1) * copies, lambda n: write(counters, n, 0))
    if gridDim.x == 1:
        each_of(plan, split.bins + 1, lambda n: write(totals, n, 0))
    meet(plan)
    if plan.is_cpu and drops_most is None and not plan.counts_values:
        count_alone(plan, source, split, lambda item: own_copy(bin_or_spare(item)), counters, 0)
    else:
        each_sample(plan, source, split, count_item)
    if not all_survive(plan):
        return False
    each_of(plan, places, hand_in)
    if not plan.may_wait:
        return False
    threadfence()
    syncthreads()
    is_last = threadIdx.x == 0 and fetch_add(totals, split.bins, 1) == gridDim.x - 1
    threadfence()
    return bool(syncthreads_or(is_last))
