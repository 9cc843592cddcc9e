"""What an instrumented kernel logs.

A tag is `site << SITE_SHIFT | log2(bytes) << SIZE_SHIFT | kind`, with `IS_GLOBAL` for that memory.
An access logs a *place*, `array << ARRAY_SHIFT | owner << OWNER_SHIFT | ORIGIN + offset`, where
the owner is 0, or 1 more than the rank of the block whose shared memory it is. A warp operation
logs its mask.
"""

SITE_SHIFT, SIZE_SHIFT = 8, 5
IS_GLOBAL = 1 << 7
ARRAY_SHIFT, OWNER_SHIFT = 50, 45
ORIGIN = 1 << 44
MAX_ARRAYS = 1 << 13

# The kind of an access is a sum of these.
WRITES, IS_ATOMIC, READS = 1, 2, 4
OBSERVES = 8
"""It is atomic and its result is used, so the thread may learn from it what others have done."""

BLOCK_FENCE, DEVICE_FENCE = 16, 17
ARRIVAL = 18
"""At a barrier, if threads might be at different ones. The next three are on leaving one."""
BLOCK_BARRIER, CLUSTER_BARRIER, GRID_BARRIER = 19, 20, 21
WARP_ARRIVAL, WARP_BARRIER = 22, 23
EXCHANGE = 24
"""A shuffle, a vote or a match. It orders no memory."""
