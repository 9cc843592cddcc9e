"""Kernel code that spots a block that uses its own memory just as the one before it did.

Most blocks do, and then their shared and local arrays can hold no new fault. That is not so in a
cluster or a cooperative grid, or with fences, by which global memory can order threads too.
"""

from __future__ import annotations

from treadle.backends.native.tracing import EVENT_WORDS, SCATTERED
from treadle.lang.indices import threadIdx
from treadle.lang.lanes import any_sync
from treadle.tools.sanitizer.events import IS_GLOBAL
from treadle.tools.sanitizer.state import State


def following(state: State, at: int) -> int:
    """The next event's place. The mask spares its uses the test for a negative index."""
    return at + EVENT_WORDS + (32 if state.log[at + 4] == SCATTERED else 0) & 0xFFFFFFFF


def is_like_the_last(state: State, last: int, start: int) -> bool:
    """Given where the events of two blocks start. All of both must be in the log."""
    log, launch = state.log, state.launch[0]
    if launch.live_blocks > 1 or launch.has_fences:
        return False
    at, last = start & 0xFFFFFFFF, last & 0xFFFFFFFF
    end, blocks = log[0], (log[start + 1] ^ log[last + 1]) & -1024
    flags = -1 if launch.has_equal_writes else 0
    while last < start and at < end:
        differs = log[at] ^ log[last] | log[at + 1] ^ log[last + 1] ^ blocks
        if not log[at] & IS_GLOBAL:
            differs |= (log[at + 2] ^ log[last + 2]) & flags | log[at + 4] ^ log[last + 4]
            if log[at + 4] == SCATTERED:
                word = EVENT_WORDS + threadIdx.x
                differs |= any_sync(0xFFFFFFFF, log[at + word] != log[last + word])
            else:
                differs |= log[at + 3] ^ log[last + 3]
        if differs:
            return False
        at, last = following(state, at), following(state, last)
    return bool(at < end and (log[at + 1] ^ log[start + 1]) >> 10)
