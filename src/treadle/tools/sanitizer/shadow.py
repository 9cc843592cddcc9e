"""Lays out the checker's `state` for one launch."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends.geometry import Geometry
from treadle.backends.interface import HostArray, View
from treadle.backends.memory import address_of
from treadle.backends.native.tracing import LOG_WORDS
from treadle.backends.strides import overlapping
from treadle.compiler import ir
from treadle.core.storage import Descriptor
from treadle.errors import UnsupportedError
from treadle.tools.sanitizer import state as layout
from treadle.tools.sanitizer.events import WRITES
from treadle.tools.sanitizer.instrumenting import Instrumented, Use, memory_of
from treadle.tools.sanitizer.privacy import is_private
from treadle.tools.sanitizer.state import HASHED, State
from treadle.tools.sanitizer.unwritten import Unwritten

_MARGIN = 64
"""Cells at both ends of a row. Its length keeps the rows in different sets of the cache."""
_MOST_THREAD_BITS = 50
_LATE = 1 << 61
"""From this time on, a launch starts with a fresh shadow."""


def arrays_in(values: Sequence[Any]) -> list[View]:
    """A descriptor may leave its layout to other parameters, and its owner never does."""
    views = (value.owner if isinstance(value, Descriptor) else value for value in values)
    return [view for view in views if isinstance(view, np.ndarray)]


def _lazy_zeros(*shape: int) -> HostArray:
    """Only the pages that are written take memory."""
    size = 8 * math.prod(shape)
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"the sanitizer cannot reserve {size} bytes of shadow: {error}") from None
    return np.frombuffer(memory, np.int64).reshape(shape)


class Shadow:
    """It serves one launch at a time, and is kept for the next."""

    def __init__(self, unwritten: Unwritten) -> None:
        self.log = np.ones(LOG_WORDS, np.int64)
        self._unwritten = unwritten
        self._launch = np.zeros(1, layout.LAUNCH)
        self._marked: list[tuple[HostArray, HostArray]] = []
        """Cells that were UNSET at the start, and the pattern of their memory."""
        self._clear(0)

    def begin(self, kernel: Instrumented, shape: Geometry, arguments: list[View]) -> State:
        threads, cluster = math.prod(shape.block), math.prod(shape.cluster)
        ops = {site.op for site in kernel.sites}
        is_cooperative = shape.is_cooperative or "grid_barrier" in ops
        live, warps = math.prod(shape.grid) if is_cooperative else cluster, -(-threads // 32)
        regions = np.zeros(len(kernel.arrays) + 1, layout.REGION)
        end, unset = self._place_arguments(regions, kernel, shape, arguments)
        end = _place_allocations(regions, kernel, shape, live, end)

        thread_shift, block_shift = (
            len(kernel.sites).bit_length() + 2,
            (32 * warps - 1).bit_length(),
        )
        time_shift = thread_shift + block_shift + (math.prod(shape.grid) - 1).bit_length()
        if time_shift > _MOST_THREAD_BITS:
            raise UnsupportedError(f"the sanitizer cannot follow a grid of {shape.grid} blocks")
        if end + _MARGIN > self._rows.shape[1] or self._launch["now"][0] > _LATE:
            self._clear(max(end, self._rows.shape[1] - _MARGIN))
        now, last_tick = (int(self._launch[name][0]) for name in ("now", "tick"))
        start = (now + last_tick >> time_shift) + 1 << time_shift
        times, sizes = (start, start, 1 << time_shift, start, 0), (threads, cluster, live)
        self._launch[0] = *times, thread_shift, block_shift, *sizes, "fence" in ops, *[0] * 5
        for first, pattern in unset:
            cells = self._rows[layout.WRITE, first : first + pattern.size]
            ones = np.ones(pattern.itemsize, np.uint8).view(pattern.dtype)
            cells[(pattern.view(np.uint8) != 0).view(pattern.dtype) == ones] = layout.UNSET
            self._marked.append((cells, pattern))
        if "fence" in ops:
            self._released[:] = self._signals[:] = 0
        blocks = np.full(live, -1, layout.BLOCK)
        self.log[0] = 1
        return State(
            self.log,
            self._rows,
            self._launch,
            regions,
            blocks,
            np.zeros((live, warps), layout.WARP),
            np.zeros((live, 32 * warps), np.int64),
            np.zeros((live, 32 * warps, 32), np.int64),
            np.zeros((live, 32 * warps), np.int64),
            self._covered,
            self._released,
            self._relayed,
            self._signals,
            np.zeros(layout.CLAIMS, np.int64),
        )

    def end(self) -> None:
        while self._marked:
            cells, pattern = self._marked.pop()
            is_unset = cells == layout.UNSET
            pattern *= is_unset
            cells[is_unset] = 0

    def _clear(self, cells: int) -> None:
        self._rows = _lazy_zeros(4, -(-cells // 512) * 512 + _MARGIN)
        self._covered = _lazy_zeros(3, 4, HASHED)
        self._released, self._relayed, self._signals = _lazy_zeros(3, HASHED)
        self._launch[0] = 0

    def _place_arguments(
        self, regions: HostArray, kernel: Instrumented, shape: Geometry, arguments: list[View]
    ) -> tuple[int, list[tuple[int, HostArray]]]:
        """Give the end of their cells, and the patterns of those that are not all written."""
        first, unset = _MARGIN, []
        bounds = {n: byte_bounds(array) for n, array in enumerate(arguments) if array.nbytes}
        for low, high, group in overlapping(bounds):
            granule, kinds = Use.of_all(kernel.uses[n] for n in group)
            low, high = low & -granule, high + granule - 1 & -granule
            pattern = self._unwritten.between(low, high)
            if pattern is not None:
                unset.append((first, pattern.view(f"u{granule}")))
            one, *others = group
            is_shared = others or not is_private(arguments[one], kernel.owners[one], shape)
            is_watched = pattern is not None or bool(kinds & WRITES and is_shared)
            space, shift = (
                layout.GLOBAL if is_watched else layout.UNWATCHED,
                granule.bit_length() - 1,
            )
            for n in group:
                address = address_of(arguments[n])
                origin, start, stop = (place - address for place in (low, *bounds[n]))
                regions[n] = space, first, 0, shift, origin, start, stop, kinds
            first += (high - low) // granule * is_watched
        return first, unset


def _place_allocations(
    regions: HostArray, kernel: Instrumented, shape: Geometry, live: int, first: int
) -> int:
    groups: dict[ir.Allocation | None, list[int]] = {}
    for n, value in enumerate(kernel.arrays):
        if value.op == "allocate":
            groups.setdefault(memory_of(value), []).append(n)
    for array, group in groups.items():
        size = (array.size or 0) if array else shape.shared_bytes
        is_local = array and array.space == "local"
        granule, kinds = Use.of_all(kernel.uses[n] for n in group)
        cells, space = -(-size // granule), layout.LOCAL if is_local else layout.SHARED
        regions[group] = space, first, cells, granule.bit_length() - 1, 0, 0, size, kinds
        first += cells * live * (math.prod(shape.block) if is_local else 1)
    return first
