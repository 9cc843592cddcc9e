"""What the lanes of a warp do together. On a CPU that is one vector.

All 32 lanes must make each call, and an operator only ever sees real items, in their order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from treadle.compute.access import read, read_run, stream, write, write_run
from treadle.compute.items import cast, each, zero
from treadle.lang.barriers import syncthreads, syncthreads_count
from treadle.lang.indices import laneid
from treadle.lang.lanes import shfl_down_sync, shfl_sync, shfl_up_sync

ALL = 0xFFFFFFFF
Combine: TypeAlias = Callable[[Any, Any], Any]
lane: Any = laneid
PREFETCH_DISTANCE = 512
"""In items. A CPU's own prefetcher falls behind when a loop has much else to do."""


def each_item(count: int, visit: Callable[[int], None]) -> None:
    """Share `range(count)` out, with every lane on in all but the last step."""
    whole = count & -32
    for base in range(0, whole, 32):
        visit(base + lane)
    if whole + lane < count:
        visit(whole + lane)


def pour(sink: Any, first: int, count: int, item: Callable[[int], Any], is_large: bool) -> None:
    """For a CPU: write `item(n)` to `sink[first + n]`, in aligned vectors but for the two ends."""
    head = min(-first % 32, count)
    whole = count - head & -32
    for base in range(head, head + whole, 32):
        stream(sink, first + base + lane, item(base + lane), is_large)
    if lane == 0:
        for end in range(count - whole):
            n = end if end < head else end + whole
            write(sink, first + n, item(n))


def fold_run(items: tuple[Any, ...], present: int, combine: Combine) -> Any:
    """One lane's first `present` items, in pairs, then in pairs of pairs."""
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    first = fold_run(items[:half], present, combine)
    if present > half:
        return combine(first, fold_run(items[half:], present - half, combine))
    return first


def fold_lanes(value: Any, present: int, combine: Combine) -> Any:
    """The same of the first `present` lanes. Every lane gets the result."""
    for distance in (1, 2, 4, 8, 16):
        later = shfl_down_sync(ALL, value, distance)
        if (lane % (2 * distance) == 0) & (lane | distance < present):
            value = combine(value, later)
    return shfl_sync(ALL, value, 0)


def scan_lanes(value: Any, is_present: bool, combine: Combine) -> Any:
    """Sklansky's inclusive scan, whose exchanges mostly stay within a CPU's registers."""
    for half in (1, 2, 4, 8, 16):
        earlier = shfl_sync(ALL, value, (lane & -2 * half) + half - 1)
        if (lane & half != 0) & is_present:
            value = combine(earlier, value)
    return value


def running_sum(value: Any) -> Any:
    """Of the lanes up to this one, in the fewest instructions on a GPU."""
    for distance in (1, 2, 4, 8, 16):
        earlier = shfl_up_sync(ALL, value, distance)
        if lane >= distance:
            value += earlier
    return value


def all_survive(plan: Any, test: bool = True) -> bool:
    """A barrier for the block: whether no thread has failed, and `test` holds in each."""
    return test if plan.threads == 1 else syncthreads_count(test) == plan.threads


def meet(plan: Any) -> None:
    """A barrier for the block, which a lone thread does without."""
    if plan.threads > 1:
        syncthreads()


def load_rows(plan: Any, source: Any, start: int, left: int) -> tuple[tuple[Any, ...], ...]:
    """`plan.rows` runs of `plan.width` items for each lane, of the `left` items from `start` on.

    A row is 32 adjacent runs, so its loads are both wide and coalesced.
    """

    def whole_run(row: int) -> Any:
        run = read_run(source, start + place(plan, row), plan.width)
        return each(lambda item: cast(item, plan.dtype), run)

    def item(row: int, n: int) -> Any:
        if has_item(plan, left, row, n):
            return cast(read(source, start + place(plan, row) + n), plan.dtype)
        return zero(plan.dtype)

    def ragged_run(row: int) -> Any:
        return each(lambda n: item(row, n), range(plan.width))

    if left >= 32 * plan.width * plan.rows:
        return each(whole_run, range(plan.rows))
    return each(ragged_run, range(plan.rows))


def store_rows(plan: Any, sink: Any, start: int, left: int, rows: Any) -> None:
    """The reverse of `load_rows`."""
    if left >= 32 * plan.width * plan.rows:
        for row in tuple(range(plan.rows)):
            write_run(sink, start + place(plan, row), rows[row])
    else:
        for row in tuple(range(plan.rows)):
            for n in tuple(range(plan.width)):
                if has_item(plan, left, row, n):
                    write(sink, start + place(plan, row) + n, rows[row][n])


def place(plan: Any, row: int) -> int:
    """Where this lane's run of a row begins."""
    return (32 * row + lane) * plan.width  # type: ignore[no-any-return]


def has_item(plan: Any, left: int, row: int, n: int = 0) -> bool:
    """`place(plan, row) + n < left`, in a form that takes no register for each item."""
    return 32 * row * plan.width + n < left - lane * plan.width  # type: ignore[no-any-return]


def clamped(count: int, most: int) -> int:
    """A count in so small a range that the compiler can work in 32 bits."""
    return max(0, min(count, most))
