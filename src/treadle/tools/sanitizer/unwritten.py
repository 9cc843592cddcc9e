"""Which bytes of `empty` memory nothing has written.

What kernels and copies write is known. But the host and other libraries can write the CPU's memory
too, so it is filled with a pattern, and a word that has lost that counts as written.
"""

from __future__ import annotations

import threading
import weakref
from bisect import bisect_left

import numpy as np
from numpy.lib.array_utils import byte_bounds

from treadle.backends.interface import HostArray, View
from treadle.backends.memory import address_of, bytes_at

_WORD = 8
_PATTERN = (np.arange(4099) ** 2 % 4099 % 126 + 0x81).astype(np.uint8)
"""It has no byte that flags or small numbers have. Its period is prime."""


class Unwritten:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._blocks: dict[int, tuple[weakref.ref[View], int, HostArray]] = {}
        """The memory, its size, and its pattern, with 0 in each byte that has been written."""
        self._freed: list[int] = []
        self._lock = threading.RLock()

    def add(self, memory: View) -> None:
        start, size = address_of(memory), memory.nbytes
        if not size:
            return
        expected = np.resize(_PATTERN, size + 2 * _WORD - size % _WORD)
        expected[size:] = 0
        bytes_at(start, size, memory)[:] = expected[:size]
        with self._lock:
            while self._freed:
                self._forget(self._freed.pop(), only_if_freed=True)
            self._forget(start)
            self._starts.insert(bisect_left(self._starts, start), start)
            alive = weakref.ref(memory, lambda _: self._freed.append(start))
            self._blocks[start] = alive, size, expected

    def remove(self, written: View) -> None:
        start, _, expected = self._block_of(*byte_bounds(written))
        if written.size and expected is not None:
            shape, strides = (*written.shape, written.itemsize), (*written.strides, 1)
            np.ndarray(shape, np.uint8, expected, address_of(written) - start, strides)[...] = 0

    def between(self, low: int, high: int) -> HostArray | None:
        """The pattern of a range of live memory, if any is left. Zero what a kernel writes."""
        start, size, expected = self._block_of(low, high)
        if expected is None:
            return None
        first, last = (low - start) & -_WORD, min(size, high - start + _WORD - 1 & -_WORD)
        words = expected[first : last + _WORD - 1 & -_WORD]
        has_changed = words != 0
        has_changed[: last - first] &= words[: last - first] != bytes_at(start, last, None)[first:]
        words.view(np.uint64)[has_changed.view(np.uint64) != 0] = 0
        if words.any():
            return expected[low - start : high - start]
        if (first, last) == (0, size):
            with self._lock:
                self._forget(start)
        return None

    def _block_of(self, low: int, high: int) -> tuple[int, int, HostArray | None]:
        with self._lock:
            if after := bisect_left(self._starts, low + 1):
                alive, size, expected = self._blocks[start := self._starts[after - 1]]
                if alive() is not None and low - start < size and high - start <= expected.size:
                    return start, size, expected
        return 0, 0, None

    def _forget(self, start: int, only_if_freed: bool = False) -> None:
        if start in self._blocks and not (only_if_freed and self._blocks[start][0]() is not None):
            del self._blocks[start], self._starts[bisect_left(self._starts, start)]
