"""The kernel that reads the log. Its one warp moves as one, which only the CPU promises."""

from __future__ import annotations

from treadle.tools.sanitizer import events, ordering
from treadle.tools.sanitizer.accesses import check_access, number_of
from treadle.tools.sanitizer.likeness import following, is_like_the_last
from treadle.tools.sanitizer.ordering import Event, first_of, record_of, report
from treadle.tools.sanitizer.state import (
    BARRIERS_DIFFER,
    LANE_ABSENT,
    MASKS_DIFFER,
    NOT_IN_MASK,
    UNINITIALISED,
    State,
)

_LOW_HALF, _KIND = 0xFFFFFFFF, (1 << events.SIZE_SHIFT) - 1


def check_log(state: State) -> None:
    log, launch, at, block, slot = state.log, state.launch[0], 1, -1, 0
    start, is_known = 0, False
    while at < log[0] and launch.fault <= UNINITIALISED:
        if log[at + 1] >> 10 != block:
            block, last, start = log[at + 1] >> 10, start, 0
            slot = block % launch.live_blocks & _LOW_HALF
            if state.blocks[slot].number != block:
                ordering.enter(state, block, slot)
                start = at
            is_known = last > 0 and is_like_the_last(state, last, at)
        if not is_known or log[at] & events.IS_GLOBAL or log[at] & _KIND >= events.BLOCK_FENCE:
            _check_event(state, at, block, slot)
        at = following(state, at)
    log[0] = 1


def _check_event(state: State, at: int, block: int, slot: int) -> None:
    log, launch = state.log, state.launch[0]
    tag, lanes, thread = log[at] & _LOW_HALF, log[at] >> 32 & _LOW_HALF, log[at + 1] & 1023
    kind = tag & _KIND
    who = (block << launch.block_shift | thread) << launch.thread_shift
    record = launch.now | who | tag >> events.SITE_SHIFT << 2 | kind & 3
    event = Event(at, kind, lanes, block, slot, thread, record)
    warp = state.warps[slot, thread >> 5]
    if late := lanes & warp.absent:
        culprit = record_of(state, event, first_of(late))
        report(state, LANE_ABSENT, warp.absent_from, culprit, warp.absent_mask)
    if kind < events.BLOCK_FENCE:
        check_access(state, event, 1 << (tag >> events.SIZE_SHIFT & 3))
    else:
        _synchronise(state, event)


def _synchronise(state: State, event: Event) -> None:
    block, warp = state.blocks[event.slot], state.warps[event.slot, event.thread >> 5]
    if event.kind <= events.DEVICE_FENCE:
        ordering.fence(state, event)
    elif event.kind == events.ARRIVAL:
        record = record_of(state, event, first_of(event.lanes))
        if not block.arrival:
            block.arrival = record
        elif (block.arrival ^ record) & (1 << state.launch[0].thread_shift) - 1:
            report(state, BARRIERS_DIFFER, record, block.arrival, 0)
    elif event.kind <= events.GRID_BARRIER:
        if max(state.departures[event.slot, event.thread], block.born) == block.time:
            ordering.pass_barrier(state, event)
        state.departures[event.slot, event.thread] = block.time
    elif event.kind == events.WARP_ARRIVAL:
        warp.waiting |= event.lanes
    else:
        _check_masks(state, event)


def _check_masks(state: State, event: Event) -> None:
    """A lane that a mask names must take part, unless it has returned or is about to."""
    warp, is_barrier = state.warps[event.slot, event.thread >> 5], event.kind == events.WARP_BARRIER
    existing = (1 << min(32, state.launch[0].threads - event.thread)) - 1
    # Lanes that met at two places leave each in turn, and the first to leave speak for all.
    present = warp.waiting if is_barrier else event.lanes
    lanes = event.lanes & present
    while lanes:
        lane = first_of(lanes)
        record, mask = record_of(state, event, lane), number_of(state, event, lane)
        group = mask & existing | 1 << lane
        if not mask >> lane & 1:
            report(state, NOT_IN_MASK, record, 0, mask)
        others = group & event.lanes if state.log[event.at + 4] else 0
        while others:
            other = first_of(others)
            if (own := number_of(state, event, other)) & existing != group:
                report(
                    state, MASKS_DIFFER, record, record_of(state, event, other), own << 32 | mask
                )
            others &= others - 1
        if absent := group & ~present:
            warp.absent, warp.absent_from, warp.absent_mask = warp.absent | absent, record, mask
        if is_barrier:
            warp.waiting &= ~group
            ordering.pass_warp_barrier(state, event, group, group == existing)
        lanes &= ~group
