"""Words a fault that the checker has found."""

from __future__ import annotations

import math
import re

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends.geometry import Geometry
from treadle.backends.interface import View
from treadle.backends.memory import address_of
from treadle.compiler import ir
from treadle.errors import SanitizerError
from treadle.tools.sanitizer import events
from treadle.tools.sanitizer import state as faults
from treadle.tools.sanitizer.instrumenting import Instrumented
from treadle.tools.sanitizer.state import State

_ACCESSES = {
    0: "read",
    events.WRITES: "written",
    events.IS_ATOMIC: "read atomically",
    events.IS_ATOMIC | events.WRITES: "written atomically",
}
_KINDS = {
    faults.RACE: "race",
    faults.UNINITIALISED: "uninitialised read",
    faults.OUTSIDE: "access out of bounds",
    faults.BARRIERS_DIFFER: "mismatched barrier",
    faults.TOO_LONG: "overlong launch",
}
_RACE_HINTS = (
    "lanes of a warp do not move in step: put td.syncwarp() between the two",
    "put td.syncthreads() between the two",
    "blocks run in any order: use td.atomic, a fence and a flag, or a second launch",
)
_CLUSTER_HINT = "put td.cluster_sync() between the two"
_SAME_LINE_HINT = "give each thread an item of its own, or use td.atomic"


class Finding:
    def __init__(
        self, state: State, kernel: Instrumented, shape: Geometry, arguments: list[View]
    ) -> None:
        self.kernel, self.shape, self.arguments = kernel, shape, arguments
        self.launch = dict(zip(faults.LAUNCH.names or (), state.launch[0].item(), strict=True))

    def error(self) -> SanitizerError:
        *lines, hint = self._parts()
        launch = f"in a launch of {self.kernel.program.name}"
        return SanitizerError("\n".join((*lines, launch, f"hint: {hint}")))

    def summary(self) -> str:
        span = self.launch["record"] and self._site(self.launch["record"]).span
        where = f", at {span.file}:{span.line}" if span else ""
        return (
            f"{_KINDS.get(self.launch['fault'], 'wrong mask')} in {self.kernel.program.name}{where}"
        )

    def _parts(self) -> tuple[str, ...]:
        record, other, place = (self.launch[name] for name in ("record", "other", "place"))
        mask = f"{place % 2**32:#010x}"
        match self.launch["fault"]:
            case faults.RACE:
                return self._race(other, record, place)
            case faults.UNINITIALISED:
                return (
                    f"{self._item(place)} is read before anything has written it",
                    self._access(record),
                    "set it first: shared, local and `empty` arrays start with no value",
                )
            case faults.OUTSIDE:
                return (
                    f"{self._item(place)} is outside the array",
                    self._access(record),
                    "take `boundscheck=False` off the function",
                )
            case faults.BARRIERS_DIFFER:
                return (
                    "threads of one block wait at different barriers",
                    *(self._at("reached", each) for each in (other, record)),
                    "move the barrier out of the branch, so that all threads reach the same one",
                )
            case faults.NOT_IN_MASK:
                return (
                    f"lane {self._lane(record)} is not in its own mask, {mask}",
                    self._at("called", record),
                    "a mask has a bit for each lane that makes the call",
                )
            case faults.MASKS_DIFFER:
                return (
                    "lanes that take part in one warp operation give different masks",
                    self._at(f"{mask} is given", record),
                    self._at(f"{place >> 32 & 0xFFFFFFFF:#010x} is given", other),
                    "every lane in a mask must give that same mask",
                )
            case faults.LANE_ABSENT:
                return (
                    f"the mask {mask} names lane {self._lane(other)}, which does not make the call",
                    self._at("called", record),
                    self._at("passed by, to get here,", other),
                    "take the mask from td.ballot_sync() before the branch, or call in all lanes",
                )
        return "the launch has too many barriers and fences to follow", "launch fewer blocks"

    def _race(self, first: int, second: int, place: int) -> tuple[str, ...]:
        (block, thread), (other_block, other_thread) = map(self._position, (first, second))
        reach = 2 if block != other_block else int(thread // 32 != other_thread // 32)
        who = ("lanes of one warp", "warps of one block", "blocks")[reach]
        size = math.prod(self.shape.cluster)
        hint = _CLUSTER_HINT if reach == 2 and block // size == other_block // size else None
        one, other = self._site(first), self._site(second)
        if one is other or (one.span and one.span == other.span):  # The latter as in `a[0] += 1`.
            hint = _SAME_LINE_HINT
        hint = hint or _RACE_HINTS[reach]
        if hint in _RACE_HINTS[:2] and self._site(first).attr.space == "global":
            hint += "; if other blocks can reach this item too, use td.atomic"
        if {first & 3, second & 3} == {0, events.IS_ATOMIC | events.WRITES}:
            hint += "; or, if any of its values will do, read it with td.ldcv"
        heading = f"race on {self._item(place)}, between two {who}"
        return heading, self._access(first), self._access(second), hint

    def _position(self, record: int) -> tuple[int, int]:
        who = record % self.launch["tick"] >> self.launch["thread_shift"]
        block, thread = divmod(who, 1 << self.launch["block_shift"])
        return block, thread

    def _lane(self, record: int) -> int:
        return self._position(record)[1] % 32

    def _site(self, record: int) -> ir.Value:
        number: int = record % (1 << self.launch["thread_shift"]) >> 2
        return self.kernel.sites[number - 1]

    def _access(self, record: int) -> str:
        return self._at(_ACCESSES[record & 3], record)

    def _at(self, verb: str, record: int) -> str:
        (block, thread), span = self._position(record), self._site(record).span
        who = f"thread {_unravel(thread, self.shape.block)} of block {self._block(block)}"
        return f"{verb} by {who}" + (f"\n{span.render()}" if span else "")

    def _block(self, number: int) -> tuple[int, ...]:
        """Blocks are counted cluster by cluster."""
        grid, sizes = self.shape.grid, self.shape.cluster
        cluster, rank = divmod(number, math.prod(sizes))
        corner = _unravel(cluster, tuple(g // n for g, n in zip(grid, sizes, strict=True)))
        return tuple(
            c * n + r for c, n, r in zip(corner, sizes, _unravel(rank, sizes), strict=True)
        )

    def _item(self, place: int) -> str:
        number = place >> events.ARRAY_SHIFT
        if not 0 <= number < len(self.kernel.arrays):
            return "an item"
        array, offset = self.kernel.arrays[number], place % (2 * events.ORIGIN) - events.ORIGIN
        if array.op == "param":
            view = self.arguments[number]
            offset += address_of(view) - byte_bounds(view)[0] if view.size else 0
            return f"{array.attr}[{_index(offset, view.shape, view.strides)}] in global memory"
        space, _, _, _, shape, itemsize = array.attr
        strides = tuple(math.prod(shape[n + 1 :]) * itemsize for n in range(len(shape)))
        item = f"{_name(array)}[{_index(offset, shape, strides)}]"
        if owner := place >> events.OWNER_SHIFT & 31:
            return f"{item} in the shared memory of rank {owner - 1}"
        return f"{item} in {space} memory"


def _unravel(number: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(number, sizes, order="F")))


def _name(allocation: ir.Value) -> str:
    """The variable that an array is first given to."""
    before = span.text[: span.start] if (span := allocation.span) else ""
    while (flatter := re.sub(r"\([^()]*\)", "", before)) != before:
        before = flatter
    if found := re.search(r"(\w+(?:\s*,\s*\w+)*)\s*(?::[^=]*)?=((?:[^=,]*,)*)\s*$", before):
        for name in found[1].split(",")[found[2].count(",") :]:
            return name.strip()
    return f"<{allocation.attr.space} array>"


def _index(offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> str:
    """The index of the item that holds a byte, whose offset is from the array's lowest."""
    rest, index = offset, [0] * len(shape)
    for axis in sorted(range(len(index)), key=lambda axis: -abs(strides[axis])):
        length, stride = shape[axis], strides[axis]
        if stride and (length != 1 or len(index) == 1):
            steps, rest = divmod(rest, abs(stride))
            index[axis] = steps if stride > 0 else length - 1 - steps
    return ", ".join(map(str, index)) or "()"
