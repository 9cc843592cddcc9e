"""A merge sort in which every thread makes the same number of items, with no branch.

Blocks sort tiles, and then each pass merges pairs of runs. A binary search *cuts* a merge where a
tile's output begins, and again where a thread's does. A CPU runs the same kernels, with one vector
of threads that each make a long stretch.

Under a comparator that is no ordering, cuts can cross, and a merge would lose items. Both levels
notice that, and leave the items unmerged.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.compiler.types import uint32
from treadle.compute.access import read, shared_items, staging, staging_bytes, write
from treadle.compute.items import Dtype, each, tuple_dtype
from treadle.compute.jobs import Job
from treadle.compute.plans import Plan, ceil_div, floor_power_of_two
from treadle.compute.sorting.comparators import precedes
from treadle.compute.styles import Style
from treadle.compute.warps import all_survive, clamped, meet
from treadle.lang import atomic
from treadle.lang.bits import selp
from treadle.lang.indices import blockIdx, grid, threadIdx

CPU_TILE_BYTES = 72 << 10
CPU_MAX_RUN = 9
CPU_RUN_BYTES = 112
GPU_THREADS = 256
GPU_THREAD_BYTES = 96
GPU_MAX_RUN = 17
PORTABLE_TILE_BYTES = 12 << 10
"""Where blocks may not wait, two tiles must fit in 32 KiB."""
_CUT_THREADS = 64
_POSITION = np.dtype(np.int64)


class MergePlan(Plan):
    """A thread first sorts a `run` of items, and later makes up to `width` of each merge.

    Runs are odd, so that the threads spread over a GPU's banks and the sets of a CPU's cache.
    """

    def __init__(self, style: Style, *dtypes: Dtype) -> None:
        self.dtype = tuple_dtype(dtypes)
        size = sum(dtype.itemsize for dtype in dtypes) or 1
        usual = CPU_TILE_BYTES if style.is_cpu else GPU_THREADS * GPU_THREAD_BYTES
        room = usual if style.may_wait else PORTABLE_TILE_BYTES
        if style.is_cpu:
            self.threads, most = style.lanes, room // (style.lanes * max(4, size))
            self.run = _odd(min(CPU_MAX_RUN, max(3, CPU_RUN_BYTES // size), most))
            self.width = self.run * floor_power_of_two(most // self.run)
        else:
            self.run = self.width = _odd(min(GPU_MAX_RUN, room // GPU_THREADS // size))
            fitting = floor_power_of_two(room // size)
            self.threads = max(32, min(GPU_THREADS, fitting))
        self.loads = 1 if style.is_cpu else self.run
        """How many loads a thread keeps in flight."""
        self.tile = self.threads * self.width
        self.shared_bytes = staging_bytes(2 * self.tile, self.dtype)


def plan_for(job: Job, sink: tuple[Any, ...]) -> MergePlan:
    return MergePlan.of(job.style, *[array.dtype for array in sink])


def _odd(most: int) -> int:
    return max(0, most - 1) | 1


class CutPlan(Plan):
    def __init__(self, tile: int) -> None:
        self.threads, self.tile = _CUT_THREADS, tile


def sort(job: Job, less: Any, source: tuple[Any, ...], sink: tuple[Any, ...], count: int) -> None:
    """Source and sink are `(keys,)` or `(keys, values)`."""
    plan = plan_for(job, sink)
    if count <= plan.tile:
        job.launch(sort_tiles, min(count, 1), plan, source, sink, count, less)
        return
    tiles = ceil_div(count, plan.tile)
    passes = (tiles - 1).bit_length()
    spare = tuple(job.take(array.dtype, count) for array in sink)
    cuts, meetings = job.take(_POSITION, tiles), job.take_zeros(job.atomic_type(count + 1), tiles)
    here, there = (spare, sink) if passes % 2 else (sink, spare)
    job.launch(sort_tiles, tiles, plan, source, here, count, less)
    cut_plan, cut_blocks = CutPlan.of(plan.tile), ceil_div(tiles, _CUT_THREADS)
    for run_tiles in (1 << n for n in range(passes)):
        job.launch(cut_tiles, cut_blocks, cut_plan, here[0], count, less, run_tiles, cuts, meetings)
        job.launch(merge_tiles, tiles, plan, here, there, count, less, run_tiles, cuts, meetings)
        here, there = there, here


# A pair of runs is `(first, middle, end)`. A cut is where the first run stands when the merge's
# output stands at some position. Threads with nothing left to do go on with the `last` item, so
# that they need no mask and the comparator sees only real items.


def _cut(less: Any, keys: Any, last: Any, pair: Any, at: Any, reach: Any) -> Any:
    """`reach`, which all threads share, is at least the number of items that are in doubt."""
    first, middle, end = pair
    low, high = max(at + middle, first + end) - end, min(at, middle)
    while reach:
        i = (low + high) >> 1
        a, b = read(keys, min(i, last)), read(keys, min(middle + at - i - 1, last))
        is_before = (low < high) & (not precedes(less, b, a))
        low, high = selp(is_before, (i + 1, high), (low, i))
        reach >>= 1
    return low


def _merge(
    plan: MergePlan,
    less: Any,
    staged: Any,
    last: Any,
    pair: Any,
    at: Any,
    reach: int,
    width: int,
    shift: int,
) -> bool:
    """Each thread makes `width` items from `at` on, and stores them `shift` further on.

    All learn whether each stopped where the next began, and so whether every item was taken once.
    """
    (_, middle, end), keys = pair, staged[0]
    cuts = shared_items(plan.threads, uint32)
    target, at = at + shift, min(at, end)
    i = _cut(less, keys, last, pair, at, uint32(reach))
    j = middle + at - i
    write(cuts, threadIdx.x, i)
    a, b = read(keys, min(i, last)), read(keys, min(j, last))
    for n in range(width):
        takes_b = (j < end) & ((i >= middle) | precedes(less, b, a))
        taken = selp(takes_b, j, i)
        write(staged, target + n, (selp(takes_b, b, a), *read(staged[1:], min(taken, last))))
        following = read(keys, min(taken + 1, last))
        i, j = i + uint32(not takes_b), j + uint32(takes_b)
        a, b = selp(takes_b, (a, following), (following, b))
    meet(plan)
    return all_survive(plan, at + width >= end or i == read(cuts, threadIdx.x + 1))


def _spaced(first: int, step: int, count: int) -> tuple[int, ...]:
    return each(lambda n: first + n * step, range(count))


def _move(plan: MergePlan, length: int, source: Any, sink: Any) -> None:
    batch = plan.loads * plan.threads
    whole = length // batch * batch
    for start in range(0, whole, batch):
        places = _spaced(start + threadIdx.x, plan.threads, plan.loads)
        items = each(lambda at: read(source, at), places)
        each(lambda at, item: write(sink, at, item), places, items)
    for start in range(whole, length, plan.threads):
        if (at := start + threadIdx.x) < length:
            write(sink, at, read(source, at))


def _exchanged(less: Any, items: Any, present: Any, n: int) -> Any:
    """Half a round of the odd-even transposition sort, which is stable, from item `n` on."""
    if n + 1 >= len(items):
        return items[n:]
    a, b = items[n], items[n + 1]
    ordered = selp((n + 1 < present) & precedes(less, b[0], a[0]), (b, a), (a, b))
    return ordered + _exchanged(less, items, present, n + 2)


def _sort_runs(plan: MergePlan, less: Any, staged: Any, length: int) -> None:
    """From the first half of the shared memory to the second."""
    for start in range(0, length, plan.threads * plan.run):
        first = start + threadIdx.x * plan.run
        present = clamped(length - first, plan.run)
        items = each(lambda at: read(staged, min(at, length - 1)), _spaced(first, 1, plan.run))
        for _ in range(ceil_div(plan.run, 2)):
            items = _exchanged(less, items, present, 0)
            items = items[:1] + _exchanged(less, items, present, 1)
        for n in tuple(range(plan.run)):
            write(staged, plan.tile + first + n, items[n])


def sort_tiles(plan: MergePlan, source: Any, sink: Any, count: int, less: Any) -> None:
    """The items go to and fro between two halves of the shared memory, and are now `here`."""

    def merge_runs(run: int, here: int) -> bool:
        width = plan.width if plan.run == plan.width else min(2 * run, widest)
        sharing = 2 * run // width  # The threads to a pair.
        for base in range(0, length, plan.threads * width):
            first = base + (threadIdx.x & -sharing) * width
            pair = each(lambda at: uint32(here + min(at, length)), _spaced(first, run, 3))
            at, last = uint32(here + base + threadIdx.x * width), _last(plan, here + length)
            reach = run if sharing > 1 else 0
            if not _merge(plan, less, staged, last, pair, at, reach, width, plan.tile - 2 * here):
                return False
        return True

    staged, start = staging(2 * plan.tile, plan.dtype), blockIdx.x * plan.tile
    length = clamped(count - start, plan.tile)
    _move(plan, length, lambda at: read(source, start + at), staged)
    if not all_survive(plan):
        return
    _sort_runs(plan, less, staged, length)
    if not all_survive(plan):
        return
    run, widest, here = plan.run, plan.run, plan.tile
    while widest * plan.threads < length:
        widest *= 2
    while run < length and merge_runs(run, here):
        run, here = 2 * run, plan.tile - here
    _move(plan, length, lambda n: read(staged, here + n), lambda n, x: write(sink, start + n, x))


def _last(plan: MergePlan, end: int) -> Any:
    """With bounds that let the compiler keep every index in 32 bits."""
    return uint32(clamped(end - 1, 2 * plan.tile))


def _pair_of(plan: Any, tile: int, run_tiles: int, count: int) -> Any:
    tiles = _spaced(tile & -2 * run_tiles, run_tiles, 3)
    return each(lambda n: min(n * plan.tile, count), tiles)


def cut_tiles(
    plan: CutPlan, keys: Any, count: int, less: Any, run_tiles: int, cuts: Any, meetings: Any
) -> None:
    """Find the cut at the start of each tile. `meetings[0]` is set for good if any two cross."""

    def compare(later_tile: int, direction: int) -> None:
        """Of two adjacent cuts, the one that is found second is compared with the other."""
        if other := atomic.exch(meetings, later_tile, cut + 1):
            atomic.exch(meetings, later_tile, 0)
            if not 0 <= (other - 1 - cut) * direction <= plan.tile:
                atomic.exch(meetings, 0, 1)

    tile = grid(1)
    at, pair = tile * plan.tile, _pair_of(plan, tile, run_tiles, count)
    if at < count:
        cut = _cut(less, keys, count - 1, pair, at, run_tiles * plan.tile)
        write(cuts, tile, cut)
        if at > pair[0]:
            compare(tile, -1)
        if at + plan.tile < pair[2]:
            compare(tile + 1, 1)


def merge_tiles(
    plan: MergePlan,
    source: Any,
    sink: Any,
    count: int,
    less: Any,
    run_tiles: int,
    cuts: Any,
    meetings: Any,
) -> None:
    staged, start = staging(2 * plan.tile, plan.dtype), blockIdx.x * plan.tile
    length = clamped(count - start, plan.tile)
    first, middle, end = _pair_of(plan, blockIdx.x, run_tiles, count)
    i, i_end = (
        read(cuts, blockIdx.x),
        read(cuts, blockIdx.x + 1) if start + length < end else middle,
    )
    j, from_a = middle + start - i, clamped(i_end - i, length)
    # A thread that failed in the comparator has left no cut, so check that these are in bounds.
    is_inside = (first <= i) & (i + from_a <= middle) & (middle <= j) & (j + length - from_a <= end)
    if (read(meetings, 0) != 0) | (not is_inside):
        i, from_a = start, length
    _move(plan, length, lambda n: read(source, n + (i if n < from_a else j - from_a)), staged)
    meet(plan)
    here, reach = 0, min(from_a, length - from_a)
    if reach:
        pair, at = (uint32(0), uint32(from_a), uint32(length)), uint32(threadIdx.x * plan.width)
        if _merge(plan, less, staged, _last(plan, length), pair, at, reach, plan.width, plan.tile):
            here = plan.tile
    _move(plan, length, lambda n: read(staged, here + n), lambda n, x: write(sink, start + n, x))
