"""The radix passes where blocks may not wait.

Each is three steps: tiles count their digits into a *table*, a scan turns the counts into places,
and tiles move their items there. The table has a row for each digit, and a column for each tile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.compute.access import read, shared_items, write
from treadle.compute.enums import OpKind
from treadle.compute.jobs import Job
from treadle.compute.operators import FUNCTIONS
from treadle.compute.plans import ceil_div
from treadle.compute.scanning import scan
from treadle.compute.sorting import serial
from treadle.compute.sorting.ranking import Ranking
from treadle.compute.sorting.tiles import (
    COUNTER,
    DIGITS,
    PortablePlan,
    digit_of,
    is_vast,
    move_tile,
)
from treadle.compute.warps import clamped
from treadle.lang import atomic
from treadle.lang.barriers import syncthreads
from treadle.lang.indices import blockIdx, gridDim, threadIdx

_ADD = FUNCTIONS[OpKind.PLUS]


def mover(job: Job, ranking: Ranking, items: Any, count: int) -> Callable[[int, Any, Any], None]:
    """What launches a pass: `move(step, source, sink)`."""

    def move(step: int, source: Any, sink: Any) -> None:
        job.launch(counting, tiles, plan, ranking, step, source[0], count, table)
        scan(job, table, table, DIGITS * tiles, _ADD, plan.offset, plan.offset.type(0), True)
        job.launch(moving, tiles, plan, ranking, step, source, sink, count, table)

    plan: serial.SerialPlan | PortablePlan
    if serial.suits(job, items):
        plan, counting, moving = serial.SerialPlan.of(is_vast(count)), count_alone, move_alone
    else:
        plan = PortablePlan.of(is_vast(count), *[column.dtype for column in items])
        counting, moving = count_together, move_together
    tiles = ceil_div(count, plan.tile)
    table = job.take(plan.offset, DIGITS * tiles)
    return move


def _own_tile(plan: Any, count: int) -> tuple[int, int]:
    start = blockIdx.x * plan.tile
    return start, clamped(count - start, plan.tile)


def _cell(digit: int) -> int:
    return digit * gridDim.x + blockIdx.x


def count_together(
    plan: Any, ranking: Ranking, step: int, keys: Any, count: int, table: Any
) -> None:
    counters, (start, length) = shared_items(DIGITS, COUNTER), _own_tile(plan, count)
    write(counters, threadIdx.x, 0)
    syncthreads()
    for at in range(threadIdx.x, length, plan.threads):
        atomic.add(counters, digit_of(ranking, read(keys, start + at), step), 1)
    syncthreads()
    write(table, _cell(threadIdx.x), read(counters, threadIdx.x))


def move_together(
    plan: Any, ranking: Ranking, step: int, source: Any, sink: Any, count: int, table: Any
) -> None:
    def claim(own: Any) -> int:
        return int(read(table, _cell(threadIdx.x)))

    move_tile(plan, ranking, step, source, sink, *_own_tile(plan, count), lambda own: None, claim)


def count_alone(plan: Any, ranking: Ranking, step: int, keys: Any, count: int, table: Any) -> None:
    counts = shared_items(DIGITS, plan.offset)
    serial.tally(counts, ranking, step, keys, *_own_tile(plan, count))
    for digit in range(DIGITS):
        write(table, _cell(digit), read(counts, digit))


def move_alone(
    plan: Any, ranking: Ranking, step: int, source: Any, sink: Any, count: int, table: Any
) -> None:
    places = shared_items(DIGITS, plan.offset)
    for digit in range(DIGITS):
        write(places, digit, read(table, _cell(digit)))
    serial.deal(places, ranking, step, source, sink, *_own_tile(plan, count), count - 1)
