"""The arrays that the host shares with the checker.

The checker remembers an access as a *record*: one int64 of `time | thread | site << 2 | kind`.
The kind is only WRITES and IS_ATOMIC, and a thread is `block | thread in the block`. Each launch
chooses the widths. Time passes at each synchronisation, and goes on from launch to launch. So "it
came before that barrier" is one comparison, and shadow memory is never cleared.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


def _words(names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names.split()])


LAUNCH = _words(
    "start now tick grid_time fence_time "  # Times, in the units of a record.
    "thread_shift block_shift "  # Of a thread in a record, and of a block in a thread.
    "threads cluster_blocks live_blocks has_fences "
    "has_equal_writes "  # Whether a race has been excused, since both wrote one value.
    "fault record other place"  # The finding.
)
REGION = _words(
    "space first cells "  # Its first cell, and how many each block or thread has.
    "shift origin start stop "  # log2 of a cell's bytes, cell 0's offset, and the offsets it has.
    "kinds"  # Of all the accesses that the kernel may make to its cells, as a union.
)
"""Where an array's shadow is."""
BLOCK = _words("number born time cluster_time arrival acquired spreading")
WARP = _words("time has_groups waiting absent absent_from absent_mask acquired spreading")
"""`acquired` is known to all its threads, and `spreading` will be after their next barrier."""

UNWATCHED, GLOBAL, SHARED, LOCAL = range(4)
"""The spaces. Global memory is unwatched if it is all set, and only read or private to threads."""
WRITE, ATOMIC, OTHER, FARTHER = range(4)
"""The shadow's rows: the latest plain write and atomic one, a read, and one more of any kind."""
UNSET = 1
"""As the latest write, it marks global memory that nothing has written."""
CLAIMS = 1 << 10
HASHED = 1 << 14
"""The length of the tables about fences. A collision can hide a race, and never invents one."""

NO_FAULT, UNINITIALISED, RACE, OUTSIDE, BARRIERS_DIFFER = range(5)
NOT_IN_MASK, MASKS_DIFFER, LANE_ABSENT, TOO_LONG = range(5, 9)


class State(NamedTuple):
    log: Any
    shadow: Any
    launch: Any
    regions: Any
    # These have a place for each block that is alive, or for each of its warps or threads.
    blocks: Any
    warps: Any
    departures: Any
    """The block's time when a thread last left a barrier."""
    known: Any
    """For each lane of a thread's warp: the time of its accesses that partial barriers ordered."""
    acquired: Any
    # These are hashed.
    covered: Any
    """By thread, warp, block or cluster: the time of its accesses that are fenced, or released."""
    released: Any
    """By cluster: the bits that it has released."""
    relayed: Any
    """By block: when a thread that had acquired others' accesses last fenced for the device."""
    signals: Any
    """By cell: the bits that an atomic read of it acquires."""
    claims: Any
    """By cell: the last lane of this event that uses it."""
