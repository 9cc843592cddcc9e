"""Kernel code that checks an access against the shadow of its cells, and adds it to them."""

from __future__ import annotations

from typing import Any

from treadle.backends.native.tracing import EVENT_WORDS, SCATTERED
from treadle.lang.bits import clz, popc
from treadle.lang.indices import threadIdx
from treadle.lang.lanes import any_sync, ballot_sync
from treadle.tools.sanitizer import events, ordering
from treadle.tools.sanitizer.events import IS_ATOMIC, OBSERVES, READS, WRITES
from treadle.tools.sanitizer.ordering import (
    Event,
    Horizon,
    distance,
    first_of,
    is_plainly_before,
    report,
)
from treadle.tools.sanitizer.state import (
    ATOMIC,
    CLAIMS,
    FARTHER,
    GLOBAL,
    LOCAL,
    OTHER,
    OUTSIDE,
    RACE,
    SHARED,
    UNINITIALISED,
    UNSET,
    UNWATCHED,
    WRITE,
    State,
)

_ALL = 0xFFFFFFFF
_FEW = 8
"""So many lanes are quicker to check one by one."""
_KIND = WRITES | IS_ATOMIC
"""What a record keeps of an access's kind."""


def number_of(state: State, event: Event, lane: int) -> int:
    """The place or the mask that a lane logged."""
    first, step = state.log[event.at + 3], state.log[event.at + 4]
    number: int = (
        state.log[event.at + EVENT_WORDS + lane] if step == SCATTERED else first + lane * step
    )
    return number


def check_access(state: State, event: Event, size: int) -> None:
    lanes, step = event.lanes, state.log[event.at + 4]
    first, last = first_of(lanes), 63 - int(clz(lanes))
    place = number_of(state, event, first)
    region = state.regions[_array_at(state, place)]
    signals = event.kind & IS_ATOMIC and state.launch[0].has_fences
    is_simple = size == 1 << region.shift and not signals
    is_regular = step != SCATTERED and _holds(region, place, size)
    if is_regular and _holds(region, place + (last - first) * step, size):
        if region.space == UNWATCHED:
            return
        if is_simple and step == (0 if region.space == LOCAL else size):
            cell = _cell(state, event, region, place, first, _offset(place)) - first + threadIdx.x
            if _add_if_alone(state, event, region, cell):
                return
            if _add_if_plain(state, event, lanes, region.space, cell):
                return
        elif step == 0 and event.kind != WRITES and region.space != LOCAL and not signals:
            lanes = 1 << first | 1 << last  # The others are no farther from any thread.
    together, cell = 0, 0
    if is_simple and region.space != UNWATCHED and popc(lanes) > _FEW:
        together, cell = _last_at_each_cell(state, event, region, place)
    lanes &= ~together
    while lanes | together:
        if lanes:
            _check_lane(state, event, size, first_of(lanes))
            lanes &= lanes - 1
        else:
            lanes = 0 if _add_if_plain(state, event, together, region.space, cell) else together
            together = 0


def _last_at_each_cell(state: State, event: Event, region: Any, first: int) -> tuple[int, int]:
    """Lanes with distinct cells of the array that has a first place, and this lane's cell."""
    lane, place = threadIdx.x, number_of(state, event, threadIdx.x)
    is_in = (event.lanes >> lane & 1 != 0) & ((place ^ first) >> events.OWNER_SHIFT == 0)
    is_in &= _holds(region, place, 1 << region.shift)
    cell = _cell(state, event, region, first, lane, _offset(place)) if is_in else 0
    key = (cell ^ cell >> 10 ^ cell >> 20) & CLAIMS - 1
    if is_in:
        state.claims[key] = lane
    return int(ballot_sync(_ALL, is_in & (state.claims[key] == lane))), cell


def _array_at(state: State, place: int) -> int:
    """A wild offset spills into the number. The last region is empty."""
    return min(place >> events.ARRAY_SHIFT & events.MAX_ARRAYS - 1, len(state.regions) - 1)


def _offset(place: int) -> int:
    return (place & 2 * events.ORIGIN - 1) - events.ORIGIN


def _holds(region: Any, place: int, size: int) -> bool:
    return bool((region.start <= _offset(place)) & (_offset(place) + size <= region.stop))


def _cell(state: State, event: Event, region: Any, place: int, lane: int, offset: int) -> int:
    launch = state.launch[0]
    cell: int = offset - region.origin >> region.shift
    if region.space == SHARED:
        slot, owner = event.slot, place >> events.OWNER_SHIFT & 31
        if owner:
            slot += (owner - 1) % launch.cluster_blocks - slot % launch.cluster_blocks
        cell += slot * region.cells
    elif region.space == LOCAL:
        cell = (event.slot * region.cells + cell) * launch.threads + event.thread + lane
    return int(region.first + cell)


def _is_unset(state: State, event: Event, space: int, write: int, atomic: int) -> bool:
    launch = state.launch[0]
    since = launch.start if space == GLOBAL else state.blocks[event.slot].born
    return bool((max(write, atomic) < since) & ((space != GLOBAL) | (write == UNSET)))


def _conflicts(kind: int, other: int) -> bool:
    return ((kind | other) & WRITES != 0) & (kind & other & IS_ATOMIC == 0)


def _add_if_alone(state: State, event: Event, region: Any, cell: int) -> bool:
    """The usual case: each lane has a cell that no other thread has used since all were ordered.

    It reads as few rows as it can, and changes nothing if in doubt.
    """
    if region.kinds & IS_ATOMIC or region.space == LOCAL:
        return False
    clock, shadow = ordering.horizon(state, event, region.space), state.shadow
    is_one_block = region.space == SHARED and state.launch[0].cluster_blocks == 1
    ordered = clock.block if is_one_block else clock.grid
    record = ordering.record_of(state, event, threadIdx.x)
    # These are true where they are negative, since vectors of bools are slow to combine.
    is_unset = 0
    if event.kind & READS and region.space == SHARED:
        is_unset = shadow[WRITE, cell] - state.blocks[event.slot].born
    elif event.kind & READS:
        is_unset = (shadow[WRITE, cell] ^ UNSET) - 1
    latest_read = OTHER if region.kinds & READS else WRITE
    is_used = ordered - 1 - shadow[WRITE, cell] | ordered - 1 - shadow[latest_read, cell]
    is_on = event.lanes << 63 - threadIdx.x < 0
    if _is_any_negative(event.lanes, is_unset | is_used):  # Only then can FARTHER be in use.
        is_doubtful = is_unset | ordered - 1 - shadow[FARTHER, cell]
        for other in shadow[WRITE, cell], shadow[OTHER, cell]:
            is_doubtful |= ordered - 1 - other & -distance(clock, other, record)
        if _is_any_negative(event.lanes, is_doubtful):
            return False
        if event.kind & WRITES and region.kinds & READS:
            shadow[OTHER, cell] = 0 if is_on else shadow[OTHER, cell]
    row = shadow[WRITE if event.kind & WRITES else OTHER]
    row[cell] = record if is_on else row[cell]
    return True


def _is_any_negative(lanes: int, number: int) -> bool:
    return bool(any_sync(_ALL, number >> 63 - threadIdx.x & 1 << threadIdx.x & lanes))


def _add_if_plain(state: State, event: Event, lanes: int, space: int, cell: int) -> bool:
    """Each lane has a cell, whose accesses barriers order. It changes nothing if in doubt."""
    clock, shadow = ordering.horizon(state, event, space), state.shadow
    is_on, record = lanes >> threadIdx.x & 1, ordering.record_of(state, event, threadIdx.x)
    # The rows have room at both ends for the lanes that are off.
    seen = shadow[WRITE, cell], shadow[ATOMIC, cell], shadow[OTHER, cell], shadow[FARTHER, cell]
    is_doubtful = False
    if event.kind & READS and not state.launch[0].fault:
        is_doubtful = _is_unset(state, event, space, seen[WRITE], seen[ATOMIC])
    if space == LOCAL:
        if any_sync(_ALL, is_on and is_doubtful):
            return False
        if is_on and event.kind & WRITES:
            shadow[WRITE, cell] = record
        return True
    are_before = (
        is_plainly_before(clock, seen[WRITE], record),
        is_plainly_before(clock, seen[ATOMIC], record),
        is_plainly_before(clock, seen[OTHER], record),
        is_plainly_before(clock, seen[FARTHER], record),
    )
    if any_sync(_ALL, is_on and not all(are_before)):
        for other, is_before in zip(seen, are_before):  # noqa: B905
            is_doubtful |= _conflicts(event.kind, other) & (not is_before)
    if any_sync(_ALL, is_on and is_doubtful):
        return False
    if is_on:
        _add(shadow, cell, clock, event.kind, record, seen, are_before)
    return True


def _check_lane(state: State, event: Event, size: int, lane: int) -> None:
    place, record = number_of(state, event, lane), ordering.record_of(state, event, lane)
    region, shadow = state.regions[_array_at(state, place)], state.shadow
    if not _holds(region, place, size):
        report(state, OUTSIDE, record, 0, place)
        return
    if region.space == UNWATCHED:
        return
    clock, first = (
        ordering.horizon(state, event, region.space),
        _cell(state, event, region, place, lane, _offset(place)),
    )
    stride = state.launch[0].threads if region.space == LOCAL else 1
    is_unset = event.kind & READS != 0  # In all its cells, since a word may hold a record's gap.
    for cell in range(first, first + (size >> region.shift) * stride, stride):
        seen = shadow[WRITE, cell], shadow[ATOMIC, cell], shadow[OTHER, cell], shadow[FARTHER, cell]
        is_unset &= _is_unset(state, event, region.space, seen[WRITE], seen[ATOMIC])
        if region.space == LOCAL:
            if event.kind & WRITES:
                shadow[WRITE, cell] = record
            continue
        before = 0
        for row in range(len(seen)):
            if is_plainly_before(clock, other := shadow[row, cell], record):
                before |= 1 << row
            elif _conflicts(event.kind, other):
                if _was_observed(clock, other, record, seen) or ordering.is_before(
                    state, event, other, lane
                ):
                    before |= 1 << row
                elif _repeats(state, event, other, lane):
                    state.launch[0].has_equal_writes |= region.space == SHARED
                else:
                    report(state, RACE, record, other, place)
        are_before = before & 1 != 0, before & 2 != 0, before & 4 != 0, before & 8 != 0
        _add(shadow, cell, clock, event.kind, record, seen, are_before)
    if is_unset:
        report(state, UNINITIALISED, record, 0, place)
    if event.kind & IS_ATOMIC and state.launch[0].has_fences and region.space != LOCAL:
        ordering.pass_signal(state, event, lane, first)


def _was_observed(clock: Horizon, other: int, record: int, seen: Any) -> bool:
    """Whether it is an atomic write, and an atomic read of it came before this access."""
    for read in (seen[OTHER], seen[FARTHER]):
        is_later = read | clock.tick - 1 >= other
        if is_later and read & _KIND == IS_ATOMIC and is_plainly_before(clock, read, record):
            return other & _KIND == IS_ATOMIC | WRITES
    return False


def _repeats(state: State, event: Event, other: int, lane: int) -> bool:
    """Whether both are plain writes of one value, so that their order cannot matter."""
    if event.kind != WRITES or other & _KIND != WRITES:
        return False
    flags, rival = state.log[event.at + 2], other - event.record >> state.launch[0].thread_shift
    is_beside = 0 <= rival < lane and event.lanes >> rival & 1
    if is_beside and other == ordering.record_of(state, event, rival):  # noqa: SIM102
        if number_of(state, event, rival) == number_of(state, event, lane):
            return bool(flags >> 32 + lane & flags >> 32 + rival & 1)
    return bool(flags >> lane & 1)


def _add(
    shadow: Any, cell: int, clock: Horizon, kind: int, record: int, seen: Any, are_before: Any
) -> None:
    """Of three accesses, the two farthest apart race with every later one that any would."""
    other, farther = seen[OTHER], seen[FARTHER]
    if not kind & WRITES:
        if are_before[OTHER]:
            shadow[OTHER, cell] = record
        elif are_before[FARTHER] | _is_farther(clock, other, record, farther):
            shadow[FARTHER, cell] = record
        return
    row = ATOMIC if kind & IS_ATOMIC else WRITE
    shadow[row, cell] = record
    if row == WRITE:
        for earlier in (ATOMIC, OTHER, FARTHER):
            if are_before[earlier] & (seen[earlier] >= clock.grid):
                shadow[earlier, cell] = 0
    elif seen[WRITE] == UNSET:
        shadow[WRITE, cell] = 0
    if kind & OBSERVES:  # What follows it follows the atomics before it: a ticket's counter.
        if farther & _KIND == IS_ATOMIC | WRITES:
            shadow[FARTHER, cell] = 0
    elif not are_before[row] and are_before[FARTHER] | _is_farther(
        clock, record, seen[row], farther
    ):
        shadow[FARTHER, cell] = seen[row]
        if row == ATOMIC and farther > other and not farther & WRITES:
            shadow[OTHER, cell] = farther  # The later read stands for both, against other atomics.


def _is_farther(clock: Horizon, origin: int, record: int, rival: int) -> bool:
    return distance(clock, origin, record) > distance(clock, origin, rival)
