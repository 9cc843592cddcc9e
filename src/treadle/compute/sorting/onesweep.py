"""The radix passes of a GPU whose blocks may wait: Adinets and Merrill's Onesweep.

One kernel counts the digits of all passes. Then each pass reads and writes the items just once,
since a tile learns how many items with each digit go before its own by a decoupled look-back.

The *ledger* has a row of words for each pass, which say where each digit starts, and then one for
each tile. A tile's words hold a count under a tag, which grows from pass to pass, so that what an
earlier pass left there reads as not yet written.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.compiler.types import int32, uint64
from treadle.compute.access import (
    read,
    read_hinted,
    read_run,
    shared_items,
    staging,
    staging_bytes,
    write,
    write_hinted,
)
from treadle.compute.items import Dtype, each
from treadle.compute.jobs import Job
from treadle.compute.plans import Plan, ceil_div, floor_power_of_two, run_width
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.sorting.tiles import (
    COUNTER,
    DIGITS,
    MovePlan,
    digit_of,
    is_vast,
    move_tile,
    passes_of,
)
from treadle.compute.warps import ALL, clamped, lane, running_sum
from treadle.lang import atomic
from treadle.lang.barriers import syncthreads
from treadle.lang.indices import blockIdx, gridDim, threadIdx
from treadle.lang.lanes import shfl_sync

THREADS = 384
MOST_ROWS, MOST_ROWS_OF_WIDE_KEYS = 24, 20
ROOMY_THREAD_BYTES = 192
WINDOW = 4
"""How many earlier tiles a look-back reads at once: at most 9."""
COUNT_THREADS = 1024
COUNT_BYTES = 32 << 10
"""The shared memory for copies of the counters, over which the lanes spread."""

_WORD = np.dtype(np.uint64)
_MOST_PASSES = 8
_TAG_SHIFT = 56
_MOST_PER_COUNTER = 1 << 30


class SweepPlan(MovePlan):
    def __init__(self, is_roomy: bool, vast: bool, *dtypes: Dtype) -> None:
        if is_roomy:
            self.thread_bytes = ROOMY_THREAD_BYTES
        rows = MOST_ROWS if dtypes[0].itemsize <= 4 else MOST_ROWS_OF_WIDE_KEYS
        super().__init__(THREADS, rows, vast, *dtypes)
        self.window = WINDOW


class DigitsPlan(Plan):
    def __init__(self, key: Dtype, passes: int) -> None:
        self.passes, self.bins = passes, passes * DIGITS
        self.threads, self.width, self.rows = COUNT_THREADS, min(4, run_width(key)), 4
        self.tile = self.threads * self.width * self.rows
        self.copies = min(32, floor_power_of_two(COUNT_BYTES // (self.bins * COUNTER.itemsize)))
        self.shared_bytes = staging_bytes(self.bins * self.copies, COUNTER)


def mover(job: Job, ranking: Ranking, items: Any, count: int) -> Callable[[int, Any, Any], None]:
    """Count the items' digits, and give what launches a pass: `move(step, source, sink)`."""

    def move(step: int, source: Any, sink: Any) -> None:
        job.launch(sweep, tiles, plan, ranking, step, source, sink, count, ledger)

    dtypes = [column.dtype for column in items]
    plan = SweepPlan.of(job.has_roomy_blocks, is_vast(count), *dtypes)
    counting = DigitsPlan.of(dtypes[0], passes_of(ranking))
    tiles = ceil_div(count, plan.tile)
    ledger = job.take_zeros(_WORD, (_MOST_PASSES + tiles) * DIGITS)
    blocks = min(ceil_div(count, counting.tile), job.processors + count // _MOST_PER_COUNTER)
    job.launch(count_digits, blocks, counting, ranking, items[0], count, ledger)
    return move


def count_digits(plan: DigitsPlan, ranking: Ranking, keys: Any, count: int, ledger: Any) -> None:
    """Each block adds its share to where each digit starts, so no kernel has to scan the sums."""

    def tally(key: Any) -> None:
        for step in tuple(range(plan.passes)):
            at = step * DIGITS + digit_of(ranking, key, step)
            atomic.add(counters, at * plan.copies + lane % plan.copies, 1)

    def runs(start: int) -> Any:
        first, stride = start + threadIdx.x * plan.width, plan.threads * plan.width
        return each(lambda row: read_run(keys, first + row * stride, plan.width), range(plan.rows))

    counters, totals = staging(plan.bins * plan.copies, COUNTER), shared_items(plan.bins, COUNTER)
    for at in range(threadIdx.x, plan.bins * plan.copies, plan.threads):
        write(counters, at, 0)
    syncthreads()
    for start in range(blockIdx.x * plan.tile, count, gridDim.x * plan.tile):
        if start + plan.tile <= count:
            for run in runs(start):
                each(tally, run)
        else:
            for i in range(start + threadIdx.x, count, plan.threads):
                tally(read(keys, i))
    syncthreads()
    for at in range(threadIdx.x, plan.bins, plan.threads):
        total = int32(0)
        for n in range(plan.copies):  # Each lane begins at another bank.
            total += read(counters, at * plan.copies + (lane * plan.copies // 32 + n) % plan.copies)
        write(totals, at, total)
    syncthreads()
    if (step := threadIdx.x // 32) < plan.passes:
        before = int32(0)
        for at in tuple(range(0, DIGITS, 32)):
            total = read(totals, step * DIGITS + at + lane)
            through = before + running_sum(total)
            atomic.add(ledger, step * DIGITS + at + lane, through - total)
            before = shfl_sync(ALL, through, 31)


def sweep(
    plan: SweepPlan, ranking: Ranking, step: int, source: Any, sink: Any, count: int, ledger: Any
) -> None:
    def word_of(tile: int) -> int:
        return (_MOST_PASSES + tile) * DIGITS + threadIdx.x

    def announce(own: Any) -> None:
        if blockIdx.x > 0:
            write_hinted(ledger, word_of(blockIdx.x), partial | uint64(own), "cg")

    def peek(nearest: int) -> Any:
        """The rows before the first tile's are read, but never used."""
        return each(lambda n: read_hinted(ledger, word_of(nearest - n), "cv"), range(plan.window))

    def look_back() -> Any:
        nearest, total = blockIdx.x - 1, uint64(0)
        while True:
            for word in peek(nearest):
                if word < partial:
                    break
                nearest, total = nearest - 1, total + word
                if word >= complete:
                    return total & (1 << _TAG_SHIFT) - 1

    def claim(own: Any) -> int:
        before = look_back() if blockIdx.x > 0 else read(ledger, step * DIGITS + threadIdx.x)
        write_hinted(ledger, word_of(blockIdx.x), complete | before + uint64(own), "cg")
        return int(before)

    partial, complete = uint64(2 * step + 1) << _TAG_SHIFT, uint64(2 * step + 2) << _TAG_SHIFT
    start = blockIdx.x * plan.tile
    length = clamped(count - start, plan.tile)
    move_tile(plan, ranking, step, source, sink, start, length, announce, claim)
