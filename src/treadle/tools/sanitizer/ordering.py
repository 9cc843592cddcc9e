"""Kernel code that knows which accesses happen before which.

Barriers are exact. For fences, a vector clock for each of millions of threads would be too large.
Instead each atomic cell has one of 63 bits. A thread *releases* that bit by writing the cell after
a fence, and another *acquires* it by reading the cell. An access is then before those of the second
thread if it is behind a fence and a release, and its cluster has released a bit that this one has.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.lang.bits import ffs
from treadle.lang.indices import threadIdx
from treadle.tools.sanitizer import events
from treadle.tools.sanitizer.state import HASHED, SHARED, TOO_LONG, UNINITIALISED, State

_HAS_FENCED = -(1 << 63)
"""The last bit, which only barriers pass on."""
_NEVER = (1 << 63) - 1
_WARP_SHIFT = 5
_FOR_BLOCK, _FOR_DEVICE, _RELEASED = range(3)
"""How accesses are covered: by a fence of either scope, or by an atomic write after one."""


class Event(NamedTuple):
    at: int
    """Where it is in the log."""
    kind: int
    lanes: int
    block: int
    slot: int
    """The block's place among those that are alive."""
    thread: int
    """Within the block. This and the record are lane 0's."""
    record: int


class Horizon(NamedTuple):
    """The records before these times are ordered, by how far their thread is from this one."""

    grid: int
    block: int
    warp: int
    thread_unit: int
    block_unit: int
    tick: int


def report(state: State, fault: int, record: int, other: int, place: int) -> None:
    """A missing barrier often shows first as unset memory, so any other fault replaces that."""
    launch = state.launch[0]
    if launch.fault < UNINITIALISED + (fault != UNINITIALISED):
        launch.fault, launch.record, launch.other, launch.place = fault, record, other, place


def tick(state: State) -> int:
    launch = state.launch[0]
    if launch.now > _NEVER - 4 * launch.tick:
        report(state, TOO_LONG, 0, 0, 0)
    launch.now += launch.tick
    now: int = launch.now
    return now


def first_of(lanes: int) -> int:
    return int(ffs(lanes)) - 1


def record_of(state: State, event: Event, lane: int) -> int:
    record: int = event.record + (lane << state.launch[0].thread_shift)
    return record


def thread_of(state: State, record: int) -> int:
    launch = state.launch[0]
    thread: int = (record & launch.tick - 1) >> launch.thread_shift
    return thread


def horizon(state: State, event: Event, space: int) -> Horizon:
    launch, block = state.launch[0], state.blocks[event.slot]
    # Earlier blocks had the same shadow for their shared memory.
    grid = max(launch.grid_time, block.born) if space == SHARED else launch.grid_time
    warp = max(block.time, state.warps[event.slot, event.thread >> _WARP_SHIFT].time)
    unit = 1 << launch.thread_shift
    return Horizon(grid, block.time, warp, unit, unit << launch.block_shift, launch.tick)


def distance(clock: Horizon, a: int, b: int) -> int:
    return (a ^ b) & clock.tick - clock.thread_unit


def is_plainly_before(clock: Horizon, other: int, record: int) -> bool:
    """By program order, or by one barrier that is not a cluster's or a part of a warp's."""
    apart = distance(clock, other, record)
    near = clock.block if apart >= clock.thread_unit << _WARP_SHIFT else clock.warp
    return (other < (clock.grid if apart >= clock.block_unit else near)) | (apart == 0)


def is_before(state: State, event: Event, other: int, lane: int) -> bool:
    """By the rest of what can order two threads."""
    launch, thread = state.launch[0], event.thread + lane
    who = thread_of(state, other)
    _, _, block, cluster = _groups_of(state, who)
    is_same_block = block == event.block
    if cluster == event.block // launch.cluster_blocks:
        if other < state.blocks[event.slot].cluster_time:
            return True
        is_same_warp = (who - (block << launch.block_shift) ^ thread) >> _WARP_SHIFT == 0
        if is_same_block and is_same_warp and other < state.known[event.slot, thread, who & 31]:
            return True
    if not launch.has_fences:
        return False
    fenced = _covered(state, _FOR_BLOCK, who)
    if not is_same_block:
        relayed = min(fenced, state.relayed[block % HASHED])
        fenced = max(relayed, _covered(state, _FOR_DEVICE, who))
    is_released = other < min(fenced, _covered(state, _RELEASED, who))
    return bool(is_released and state.released[cluster % HASHED] & _acquired(state, event, thread))


# Barriers.


def enter(state: State, block: int, slot: int) -> None:
    """A block is seen for the first time, and so are all that run with it."""
    launch, now = state.launch[0], tick(state)
    for place in range(launch.live_blocks):
        state.blocks[place] = block - slot + place, now, now, 0, 0, 0, 0
        for warp in range(state.warps.shape[1]):
            state.warps[place, warp] = 0, 0, 0, 0, 0, 0, 0, 0
            if launch.has_fences:
                state.acquired[place, warp * 32 + threadIdx.x] = 0


def pass_barrier(state: State, event: Event) -> None:
    """The first thread to leave a barrier does this for all."""
    launch, now, first, count = state.launch[0], tick(state), event.slot, 1
    if event.kind == events.CLUSTER_BARRIER:
        first, count = first - first % launch.cluster_blocks, launch.cluster_blocks
    elif event.kind == events.GRID_BARRIER:
        first, count, launch.grid_time = 0, launch.live_blocks, now
    spread = 0
    for block in state.blocks[first : first + count]:
        spread |= block.spreading
    for block in state.blocks[first : first + count]:
        block.time, block.arrival, block.acquired, block.spreading = now, 0, spread, spread
        if event.kind == events.CLUSTER_BARRIER:
            block.cluster_time = now


def pass_warp_barrier(state: State, event: Event, group: int, is_whole: bool) -> None:
    warp, now = state.warps[event.slot, event.thread >> _WARP_SHIFT], tick(state)
    warp.acquired = warp.spreading
    if is_whole:
        warp.time = now
        return
    known, lane, merged = state.known[event.slot, event.thread :], threadIdx.x, 0
    warp.has_groups = 1
    for member in range(32):
        if group >> member & 1:
            merged = max(merged, known[member, lane])
    for member in range(32):
        if group >> member & 1:
            known[member, lane] = now if group >> lane & 1 else merged


# Fences.


def fence(state: State, event: Event) -> None:
    now = state.launch[0].fence_time = tick(state)
    for lane in range(32):
        if event.lanes >> lane & 1:
            _cover(state, _FOR_BLOCK, event, lane)
            if event.kind == events.DEVICE_FENCE:
                _cover(state, _FOR_DEVICE, event, lane)
                if _acquired(state, event, event.thread + lane) & ~_HAS_FENCED:
                    state.relayed[event.block % HASHED] = now
            _learn(state, event, event.thread + lane, _HAS_FENCED)


def pass_signal(state: State, event: Event, lane: int, cell: int) -> None:
    """What an atomic access acquires and releases."""
    thread, signal = event.thread + lane, cell % HASHED
    if event.kind & events.OBSERVES:
        _learn(state, event, thread, state.signals[signal])
    if event.kind & events.WRITES and (bits := _acquired(state, event, thread)) < 0:
        own = 1 << cell % 63
        _cover(state, _RELEASED, event, lane)
        state.released[event.block // state.launch[0].cluster_blocks % HASHED] |= own
        state.signals[signal] |= own | bits & ~_HAS_FENCED


def _cover(state: State, how: int, event: Event, lane: int) -> None:
    """A thread's accesses up to the latest fence, and those that barriers have put before them."""
    latest, block = state.launch[0].fence_time, state.blocks[event.slot]
    warp, first = (
        state.warps[event.slot, event.thread >> _WARP_SHIFT],
        thread_of(state, event.record),
    )
    times = latest, warp.time, block.time, block.cluster_time
    for level, key in enumerate(_groups_of(state, first + lane)):
        _raise_to(state.covered[how, level], key, min(times[level], latest))
    if warp.has_groups:
        known = state.known[event.slot, event.thread + lane, threadIdx.x]
        _raise_to(state.covered[how, 0], first + threadIdx.x, min(known, latest))


def _covered(state: State, how: int, who: int) -> int:
    time = 0
    for level, key in enumerate(_groups_of(state, who)):
        time = max(time, state.covered[how, level, key % HASHED])
    return time


def _groups_of(state: State, who: int) -> tuple[int, int, int, int]:
    """A thread, its warp, its block and its cluster."""
    block = who >> state.launch[0].block_shift
    return who, who >> _WARP_SHIFT, block, block // state.launch[0].cluster_blocks


def _raise_to(times: Any, key: int, time: int) -> None:
    times[key % HASHED] = max(times[key % HASHED], time)


def _acquired(state: State, event: Event, thread: int) -> int:
    warp = state.warps[event.slot, thread >> _WARP_SHIFT]
    bits: int = state.acquired[event.slot, thread] | warp.acquired
    return bits | int(state.blocks[event.slot].acquired)


def _learn(state: State, event: Event, thread: int, bits: int) -> None:
    state.acquired[event.slot, thread] |= bits
    state.warps[event.slot, thread >> _WARP_SHIFT].spreading |= bits
    state.blocks[event.slot].spreading |= bits
