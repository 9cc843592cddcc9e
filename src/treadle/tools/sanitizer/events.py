"""What an instrumented kernel logs.

A tag is `site << SITE_SHIFT | log2(bytes) << SIZE_SHIFT | kind`. An access logs a *place*,
`array << ARRAY_SHIFT | owner << OWNER_SHIFT | ORIGIN + offset`, where the owner is 0, or 1 more
than the rank of the block whose shared memory it is. A warp operation logs its mask.
"""

SITE_SHIFT, SIZE_SHIFT = 8, 5
ARRAY_SHIFT, OWNER_SHIFT = 50, 45
ORIGIN = 1 << 44
MAX_ARRAYS = 1 << 13

# The kind of an access is a sum of these.
WRITES, IS_ATOMIC, READS = 1, 2, 4

BLOCK_FENCE, DEVICE_FENCE = 8, 9
ARRIVAL = 10
"""At a barrier, if threads might be at different ones. The next three are on leaving one."""
BLOCK_BARRIER, CLUSTER_BARRIER, GRID_BARRIER = 11, 12, 13
WARP_ARRIVAL, WARP_BARRIER = 14, 15
EXCHANGE = 16
"""A shuffle, a vote or a match. It orders no memory."""
QUIET_READ = 16 + READS
"""Of one shared array, which nothing writes between the same two barriers."""
