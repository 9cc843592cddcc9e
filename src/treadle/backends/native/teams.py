"""Blocks that must be alive together: a cluster, or a whole cooperative grid.

Each block of such a *team* has scratch memory of its own, side by side, and its code can stop and
go on later (`members.py`). `teams.ll` gives the blocks their turns. A cluster is on one core at a
time, so another block's shared memory is as cheap as its own.
"""

from __future__ import annotations

import math
import operator
import os
import struct

from treadle.backends.geometry import Geometry
from treadle.backends.native.layout import Layout
from treadle.compiler import ir
from treadle.compiler.builder import Builder
from treadle.compiler.types import int64

# Why a block is not running. Each is a bit, so that an `or` sums up a team.
STATES = {
    "ready": 0,
    "yielded": 1,
    "cluster_barrier": 2,
    "grid_barrier": 4,
    "ended": 8,
    "failed": 16,
}
STUCK = -1
"""The point at which a block goes on only to report a deadlock."""
ENTRIES = "run_clusters", "next_pass"
ALIGNMENT = 128
"""Of a block's scratch memory."""
_OVERSHOOT = 64
"""A packed store may rewrite a register's worth of bytes after a shared array."""
_OWN_WORDS = 5
"""Between the geometry and the kernel's parameters. The first is the `distance`."""


def is_team(program: ir.Program) -> bool:
    return program.is_cooperative or program.cluster != (1, 1, 1)


def distance(layout: Layout, geometry: Geometry) -> int:
    """The bytes from one block's scratch memory to the next: never 0, since it holds the state."""
    last = layout.scratch_bytes + geometry.shared_bytes + _OVERSHOOT - 1
    return last // ALIGNMENT * ALIGNMENT + ALIGNMENT


def words(geometry: Geometry, distance: int, memory: int = 0) -> bytes:
    """The %Team of `teams.ll`."""
    clusters = map(operator.floordiv, geometry.grid, geometry.cluster)
    own = distance, math.prod(geometry.cluster), memory, 0, 0
    return struct.pack(f"4q{_OWN_WORDS}q", *clusters, geometry.shared_bytes, *own)


def lowered(program: ir.Program) -> ir.Program:
    """The program with a team's words as parameters, and `map_shared` as arithmetic on them."""
    params = [ir.Value("param", int64) for _ in range(_OWN_WORDS)]
    for body in [body for construct in ir.walk([program.root]) for body in construct.bodies]:
        out = Builder([])
        for value in body:
            if isinstance(value, ir.Value) and value.op == "map_shared":
                base, rank = value.args
                offset = out.convert(out.apply("mul", rank, params[0]), ir.address)
                value.op, value.args = "add", (base, offset)
            out.body.append(value)
        body[:] = out.body
    return program._replace(params=(*params, *program.params))


def scheduler() -> str:
    """The text of `teams.ll`."""
    with open(os.path.join(os.path.dirname(__file__), "teams.ll"), encoding="utf-8") as file:
        text = file.read()
    for name, value in (STATES | {"stuck": STUCK}).items():
        text = text.replace(f"${name}", str(value))
    return text
