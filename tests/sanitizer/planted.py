"""Kernels with one bug each. A line that starts with - is only in the bug, and with + in its twin.

Each is given `a` and `b`, int32 arrays of 256 items, `flag`, 8 zeros, and `e`, 256 from `empty`.
It starts with `t`, its thread, `i`, its place in the grid, and `s`, 64 int32 of shared memory.
"""

import re
from typing import NamedTuple

import numpy as np

import treadle as td
from tests.language.support import kernel_of


class Bug(NamedTuple):
    heading: str
    """A pattern for the first line of its error."""
    source: str
    blocks: int = 1
    threads: int = 64
    cluster: int | None = None

    def run(self, is_fixed):
        kept, dropped = "+-" if is_fixed else "-+"
        lines = [line for line in self.source.splitlines() if not line.lstrip().startswith(dropped)]
        body = re.sub(rf"(?m)^ {{7}}[ {kept}]", "", "\n".join(lines))
        start = "t, i = td.threadIdx.x, td.grid(1)\ns = td.shared.array(64, td.int32)"
        kernel = kernel_of("a, b, flag, e", start + body)
        arrays = (td.to_device(np.arange(256, dtype=np.int32) * k) for k in (1, -1))
        arguments = *arrays, td.zeros(8, td.int32), td.empty(256, td.int32)
        config = td.core.LaunchConfig(
            grid=self.blocks, cluster=self.cluster, block=self.threads, shmem_size=256
        )
        td.core.launch(td.default_stream(), config, kernel, *arguments)
        td.synchronize()


LANES, WARPS, BLOCKS = "between two lanes of one warp", "two warps of one block", "two blocks"
UNSET = "is read before anything has written it"

# OpenCL can say these as they are, with no barrier added.
PLAIN = {
    "a read of another warp's write": Bug(rf"race on s\[\d+\] in shared memory, .*{WARPS}", """
        s[t] = a[t]
       +td.syncthreads()
        b[t] = s[63 - t]
    """),
    "a write over what another warp has yet to read": Bug(rf"race on s\[\d+\].*{WARPS}", """
        for k in range(2):
            s[t] = a[t + k]
            td.syncthreads()
            b[t] += s[63 - t]
       +    td.syncthreads()
    """),
    "a reduction that trusts lockstep": Bug(rf"race on s\[\d+\].*{LANES}", """
        s[t] = a[t]
        td.syncthreads()
        for half in (32, 16, 8):
            if t < half:
                s[t] += s[t + half]
       +    td.syncthreads()
    """),
    "a scan in place": Bug(rf"race on s\[\d+\].*{LANES}", """
        s[t] = a[t]
        td.syncthreads()
        before = s[t - 1] if t else 0
       +td.syncthreads()
        s[t] += before
    """),
    "a sum without an atomic": Bug(rf"race on flag\[0\] in global memory, {LANES}", """
       -flag[0] += a[i]
       +td.atomic.add(flag, 0, a[i])
    """),
    "a histogram without an atomic": Bug(rf"race on b\[\d+\].*{LANES}", """
       -b[a[i] * a[i] % 7] += 1
       +td.atomic.add(b, a[i] * a[i] % 7, 1)
    """),
    "one result for all blocks": Bug(rf"race on b\[0\].*{BLOCKS}", """
        if t == 0:
       -    b[0] = a[i] + 1
       +    b[td.blockIdx.x] = a[i] + 1
    """, blocks=2),
    "an index that ignores the block": Bug(rf"race on b\[\d+\].*{BLOCKS}", """
       -b[t] = a[i] + 1
       +b[i] = a[i] + 1
    """, blocks=2),
    "a block's barrier taken for the grid's": Bug(rf"race on b\[64\].*{BLOCKS}", """
        b[i] = a[i]
        td.syncthreads()
       -a[i] = b[i + 1]
       +a[i] = b[i ^ 1]
    """, blocks=2),
    "a stencil in place": Bug(rf"race on a\[\d+\].*{LANES}", """
       -a[i + 1] = a[i] + a[i + 2]
       +b[i + 1] = a[i] + a[i + 2]
    """),
    "counters that are cleared too late": Bug(r"race on s\[\d+\]", """
        s[t] = 0
       +td.syncthreads()
        td.atomic.add(s, a[t] % 5, 1)
    """),
    "a total that is read too early": Bug(r"race on flag\[0\]", """
        td.atomic.add(flag, 0, 1)
       +td.syncthreads()
        if t == 63:
            b[0] = flag[0]
    """),
    "a broadcast with no barrier": Bug(r"race on s\[0\]", """
        if t == 0:
            s[0] = a[5]
       +td.syncthreads()
        b[t] = s[0]
    """),
    "lanes that write different values": Bug(rf"race on flag\[0\].*{LANES}", """
       -flag[0] = t + 1
       +flag[0] = 1
    """, blocks=2),
    "arrays sized at launch, which overlap": Bug(r"race on (first|second)\[", """
        first = td.shared.array(0, td.int32)
        second = td.shared.array(0, td.int32)
        first[t] = t + 1
       -second[31 - t] = t + 50
       +second[63 - t] = t + 50
    """, threads=32),
    "bytes of a word that another thread writes": Bug(r"race on s\[", """
        s[t] = t
       -b[t] = s.view(td.uint8)[t]
       +b[t] = s.view(td.uint8)[4 * t + 1]
    """),
    "a transpose whose rows overlap": Bug(rf"race on b\[7\].*{WARPS}", """
       -b[t % 8 * 7 + t // 8] = t + 1
       +b[t % 8 * 8 + t // 8] = t + 1
    """),
    "buffers that are swapped with no barrier": Bug(r"race on (s|spare)\[", """
        spare = td.shared.array(64, td.int32)
        s[t] = t
        td.syncthreads()
        for k in range(flag[0] + 3):
            spare[t] = s[t ^ 33] + 1
            s, spare = spare, s
       +    td.syncthreads()
    """),
}  # fmt: skip

BEYOND_OPENCL = {
    "lanes that exchange with no syncwarp": Bug(rf"race on s\[1\].*{LANES}", """
        s[t] = t
       +td.syncwarp()
        b[t] = s[t ^ 1]
    """),
    "a syncwarp taken for a block's barrier": Bug(rf"race on s\[.*{WARPS}", """
        s[t] = t
       -td.syncwarp()
       +td.syncthreads()
        b[t] = s[t ^ 32]
    """),
    "a shuffle taken for a barrier": Bug(rf"race on s\[.*{LANES}", """
        s[t] = t
        other = td.shfl_xor_sync(-1, t, 1)
       +td.syncwarp()
        b[t] = s[other]
    """),
    "a syncwarp of too few lanes": Bug(rf"race on s\[.*{LANES}", """
        s[t] = t
        td.syncwarp(0xFFFF << (t & 16))
       -b[t] = s[t ^ 16]
       +b[t] = s[t ^ 8]
    """),
    "a barrier in a loop that may not run": Bug(r"race on s\[", """
        s[t] = t + 1
        for k in range(flag[0]):
            td.syncthreads()
       +td.syncthreads()
        b[t] = s[t ^ 32]
    """),
    "a flag with no fence before it": Bug(rf"race on b\[0\].*{BLOCKS}", """
        if i == 0:
            b[0] = 7
       +    td.threadfence()
            td.atomic.exch(flag, 0, 1)
        elif t == 0:
            while td.ldcv(flag, 0) == 0:
                pass
            a[1] = b[0]
    """, blocks=2),
    "a fence after the flag": Bug(rf"race on b\[0\].*{BLOCKS}", """
        if i == 0:
            b[0] = 7
       +    td.threadfence()
            td.atomic.add(flag, 0, 1)
       -    td.threadfence()
        elif t == 0 and td.atomic.add(flag, 0, 0):
            a[1] = b[0]
    """, blocks=2),
    "a block's fence for the whole device": Bug(rf"race on b\[0\].*{BLOCKS}", """
        if t == 0:
            b[td.blockIdx.x] = i + 1
       -    td.threadfence_block()
       +    td.threadfence()
            if td.atomic.add(flag, 0, 1) == 3:
                a[0] = b[0] + b[1] + b[2] + b[3]
    """, blocks=4),
    "a last block that only its first thread has waited for": Bug(rf"race on b\[.*{BLOCKS}", """
        b[i] = i
       +td.syncthreads()
        if t == 0:
            td.threadfence()
            s[0] = td.atomic.add(flag, 0, 1)
        td.syncthreads()
        if s[0] == 2:
            a[t] = b[t] + b[t + 64]
    """, blocks=3),
    "a flag that is polled with plain reads": Bug(r"race on flag\[0\]", """
        if i == 0:
            td.atomic.exch(flag, 0, 1)
        elif t == 0:
       -    b[1] = flag[0]
       +    b[1] = td.ldcv(flag, 0)
    """, blocks=2),
    "two locks for one counter": Bug(r"race on b\[0\]", """
       -lock = td.blockIdx.x
       +lock = 0
        while td.atomic.cas(flag, lock, 0, 1):
            pass
        b[0] += 1
        td.threadfence()
        td.atomic.exch(flag, lock, 0)
    """, blocks=2),
    "a write after the lock is given back": Bug(r"race on b\[0\]", """
        while td.atomic.cas(flag, 0, 0, 1):
            pass
       +b[0] += 1
        td.threadfence()
        td.atomic.exch(flag, 0, 0)
       -b[0] += 1
    """, blocks=2),
    "another block's shared memory, with no cluster barrier": Bug(rf"rank \d, between {BLOCKS}", """
        td.cluster_sync()
        td.shared.map(s, td.linearBlockIdxInCluster ^ 1)[t] = t
       -td.syncthreads()
       +td.cluster_sync()
        b[i] = td.shared.map(s, td.linearBlockIdxInCluster)[t]
    """, blocks=2, cluster=2),
    "a cluster's barrier taken for the grid's": Bug(rf"race on b\[.*{BLOCKS}", """
        b[i] = i
        td.cluster_sync()
       -a[i] = b[i ^ 128]
       +a[i] = b[i ^ 64]
    """, blocks=2, cluster=2),
    "one grid barrier where two are needed": Bug(rf"race on b\[.*{BLOCKS}", """
        for k in range(2):
            b[i] = k
            td.cg.this_grid().sync()
            a[i] += b[255 - i]
       +    td.cg.this_grid().sync()
    """, blocks=4),
    "a grid barrier that comes too early": Bug(rf"race on b\[.*{BLOCKS}", """
        td.cg.this_grid().sync()
        b[i] = i + 1
       +td.cg.this_grid().sync()
        a[i] = b[i % 64]
    """, blocks=2),
    "a counter that is read while other blocks add": Bug(rf"race on flag\[0\].*{BLOCKS}", """
        if i == 0:
       -    b[0] = flag[0]
       +    b[0] = td.ldcv(flag, 0)
        td.syncthreads()
        td.atomic.add(flag, 0, 1)
    """, blocks=2),
    "a flag that the last thread sets too early": Bug(rf"race on b\[.*{BLOCKS}", """
        b[i] = i
        td.threadfence()
       +td.syncthreads()
        if t == 63 and td.atomic.add(flag, 0, 1):
            a[0] = b[0]
    """, blocks=2),
    "a fence after the flag, in a loop": Bug(rf"race on b\[1\].*{BLOCKS}", """
        if i == 0:
            for k in range(2):
                b[k] = 7
       +        td.threadfence()
                td.atomic.add(flag, 0, 1)
       -        td.threadfence()
        elif t == 0 and td.ldcv(flag, 0) == 2:
            a[1] = b[1]
    """, blocks=2),
    "a block's last thread that passes on with no fence": Bug(rf"race on b\[.*{BLOCKS}", """
        b[i] = i
        td.threadfence_block()
        if td.atomic.add(flag, 1 + td.blockIdx.x, 1) == 63:
       +    td.threadfence()
            if td.atomic.add(flag, 0, 1) == 2:
                a[0] = b[:192].sum()
    """, blocks=3),
    "a counter that is reset by any block but the last": Bug(rf"race on flag\[0\].*{BLOCKS}", """
       -if t == 0 and td.atomic.add(flag, 0, 1) == 2:
       +if t == 0 and td.atomic.add(flag, 0, 1) == 3:
            flag[0] = 0
    """, blocks=4),
    "a flag that is cleared with no wait": Bug(rf"race on flag\[0\].*{BLOCKS}", """
        if i == 0:
            td.atomic.exch(flag, 0, 1)
        elif t == 0:
       +    while td.ldcv(flag, 0) == 0:
       +        pass
            flag[0] = 0
    """, blocks=2),
    "an update that is swapped in blindly": Bug(r"race on flag\[0\]", """
        old = flag[0]
       -td.atomic.exch(flag, 0, old + 3)
       +while (seen := td.atomic.cas(flag, 0, old, old + 3)) != old:
       +    old = seen
    """),
    "shared memory that is taken to be zero": Bug(rf"s\[0\] in shared memory {UNSET}", """
       +s[t] = 0
        td.syncthreads()
        td.atomic.add(s, t, 1)
    """),
    "shared memory that only the first block sets": Bug(rf"s\[0\] in shared memory {UNSET}", """
       -if i < 64:
       +if i < 128:
            s[t] = 1
        b[i] = s[t]
    """, blocks=2),
    "a tile whose edge is not loaded": Bug(rf"tile\[7, 7\] in shared memory {UNSET}", """
        _, tile = td.shared.array(shape=(1, 2), dtype=int), td.shared.array((8, 8), td.float32)
       +tile[t // 8, t % 8] = 0
        if t < 63:
            tile[t // 8, t % 8] = a[t]
        td.syncthreads()
        b[t] = tile[t % 8, t // 8]
    """),
    "a padded tile, whose padding is read": Bug(rf"tile\[7, 8\] in shared memory {UNSET}", """
        tile = td.shared.array((8, 9), td.int8)
        tile[t // 8, t % 8] = a[t]
        td.syncthreads()
       -b[i] = tile[t % 8, t // 8 + (i == 191)]
       +b[i] = tile[t % 8, t // 8]
    """, blocks=4),
    "an index that nothing has set": Bug(rf"s\[63\] in shared memory {UNSET}", """
       -if t < 63:
       +if t < 64:
            s[t] = t
        td.syncthreads()
        b[t] = a[s[t]]
    """),
    "a barrier after the first thread has returned": Bug(rf"race on s\[.*{WARPS}", """
        s[t] = t
        if t == 0:
            return
       +td.syncthreads()
        b[t] = s[t ^ 32]
    """),
    "equal writes in all blocks but one": Bug(rf"race on s\[0\].*{LANES}", """
       -s[0] = a[i] == 130
       +s[0] = a[i] >= 0
    """, blocks=4),
    "a local array that is partly set": Bug(rf"own\[3\] in local memory {UNSET}", """
        own = td.local.array(4, td.int32)
       -for k in range(3 + (t != 40)):
       +for k in range(4):
            own[k] = k
        b[t] = own[t % 3] + own[3]
    """),
    "a sum into empty memory": Bug(rf"e\[0\] in global memory {UNSET}", """
       +e[i] = 0
        e[i] += a[i]
    """),
    "a barrier in each arm of a branch": Bug("wait at different barriers", """
        if t < 32:
            b[t] = 1
       -    td.syncthreads()
        else:
            b[t] = 2
       -    td.syncthreads()
       +td.syncthreads()
    """),
    "a barrier in a loop of uneven length": Bug("wait at different barriers", """
       -for k in range(t, 100, 64):
       +for k in range(t, 128, 64):
            td.syncthreads()
        td.syncthreads()
    """),
    "barriers of two kinds": Bug("wait at different barriers", """
       -if t < 32:
       +if t < 0:
            td.syncthreads()
        td.cluster_sync()
    """, cluster=2),
    "a mask without the caller": Bug("lane 16 is not in its own mask, 0x0000ffff", """
       -b[t] = td.shfl_sync(0xFFFF, t, 0)
       +b[t] = td.shfl_sync(0xFFFFFFFF, t, 0)
    """),
    "a full mask in a branch": Bug("the mask 0xffffffff names lane 20, which does not", """
       -mask = 0xFFFFFFFF
       +mask = td.ballot_sync(-1, t < 20)
        if t < 20:
            t = td.shfl_down_sync(mask, t, 1)
        b[i] = t
    """),
    "a vote in a loop that lanes leave": Bug("the mask 0xffffffff names lane 8, which does not", """
        found = 0
       -for k in range(t, 40, 32):
       +for k in range(t, 64, 32):
            found |= td.any_sync(-1, a[k] > 3)
        b[t] = found
    """, threads=32),
    "masks that disagree": Bug("give different masks", """
       -b[t] = td.ballot_sync(3 << (t & 31) | 1 << 31, a[t])
       +b[t] = td.ballot_sync(3 << (t & 30), a[t])
    """),
}  # fmt: skip

BUGS = PLAIN | BEYOND_OPENCL
