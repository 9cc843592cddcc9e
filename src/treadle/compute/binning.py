"""Finds a sample's bin. Each class has the kernel method `bin_of`, as `counting` describes it.

Even bins take one multiply-add, which also leaves its result as a fixed-point number in the float's
low bits. It is biased so that it is never too small. So the whole part is the bin, unless the
fraction is tiny: only then is the sample compared with the exact edge. Where that would take
float64 and the device has none, the host lists the edges.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from treadle.compiler.frontend.values import Inlined
from treadle.compiler.types import int32, uint32
from treadle.compute.access import read
from treadle.compute.items import Dtype, cast
from treadle.compute.plans import ceil_div
from treadle.compute.styles import Style
from treadle.lang.lanes import activemask, any_sync

MOST_BINS = (1 << 31) - 2
_DROPPED = 0xFFFFFFFF
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_MOST_SINGLE_BINS = 1 << 18
"""With more, float32 would have too few bits left for the fraction."""
_OFTEN = 1 / 512
"""With this much doubt, a CPU loses more by guessing the branch wrong than by always taking it."""


class Edges(Inlined):
    """Bins between given edges. Edges out of order give some bin or none."""

    def __init__(self, edges: Any, bins: int) -> None:
        self._edges, self._bins = edges, bins

    def bin_of(self, sample: Any) -> Any:
        found, left = int32(0), int32(self._bins + 1)
        while left > 1:
            half = left >> 1
            found += half if read(self._edges, found + half) <= sample else int32(0)
            left -= half
        return uint32(found) if read(self._edges, 0) <= sample else uint32(_DROPPED)


class _Estimate(Inlined):
    """Of `distance * scale + offset`, which is at most `bins`."""

    def __init__(self, dtype: Dtype, bins: int, scale: float, offset: float, error: float) -> None:
        """`error` is how far the true edges may be from even ones, in bins."""
        info = np.finfo(dtype)
        self._float, self._word = dtype, np.dtype(f"i{dtype.itemsize}")
        self._unsigned = np.dtype(f"u{dtype.itemsize}")
        whole_bits = (bins + 1 + math.ceil(2 * error)).bit_length()
        fraction_bits = info.nmant - whole_bits
        unit = 2.0**-fraction_bits
        # The distance and the scale are rounded, and so are the bias and the result, to units.
        margin = math.ceil((error + 1.5 * bins * float(info.eps)) / unit) + 1
        self.excess = 2 * margin * unit
        """How much too large an estimate may be."""
        self._scale = dtype.type(scale)
        self._bias = dtype.type(2.0**whole_bits + margin * unit + offset)
        self._fraction_bits, self._tiny = fraction_bits, 2 * margin
        self._whole_mask = (1 << whole_bits) - 1
        self._fraction_mask = (1 << fraction_bits) - 1

    def of(self, distance: Any) -> tuple[Any, Any]:
        """The bin, and whether the true one may be lower."""
        word, last_bit = self._word, 8 * self._word.itemsize - 1
        bits = (cast(distance, self._float) * self._scale + self._bias).view(word)
        shifted = cast(bits, self._unsigned) >> (self._fraction_bits & last_bit)
        is_doubtful = bits & cast(self._fraction_mask, word) <= cast(self._tiny, word)
        return uint32(shifted) & uint32(self._whole_mask), is_doubtful


class EvenIntegers(Inlined):
    """`(sample - lower) * bins // (upper - lower)`, exactly."""

    def __init__(self, dtype: Dtype, bins: int, lower: int, upper: int) -> None:
        least, most = _range_of(dtype)
        first, last, span = max(lower, least), min(upper - 1, most), upper - lower
        scale, offset = bins / span, (first - lower) * bins / span
        if first > last:  # Only 0 is let through, to a bin past the last.
            first, last, scale, offset = 0, 0, 0.0, bins + 0.5
        size = 8 if dtype.itemsize == 8 or span > 1 << 32 else 4
        self._word, self._signed = np.dtype(f"u{size}"), np.dtype(f"i{size}")
        is_single = span <= 1 << 32 and bins <= _MOST_SINGLE_BINS
        self.needs_float64 = not is_single
        self._estimate = _Estimate(_SINGLE if is_single else _DOUBLE, bins, scale, offset, 0)
        self._is_exact = span < 1 << 31 and self._estimate.excess * span < math.gcd(span, bins)
        """Whether no sample is so close below an edge that its estimate could pass it."""
        self._first, self._reach, self._bins, self._span, self._skipped = (
            self._word.type(number % (1 << 8 * size))
            for number in (first, last - first, bins, span, (first - lower) * bins)
        )

    def bin_of(self, sample: Any) -> Any:
        distance = cast(sample, self._word) - self._first
        if self._is_exact:
            found, _ = self._estimate.of(int32(distance))
        else:
            found, is_doubtful = self._estimate.of(distance)
            # The products wrap, but near an edge their difference is small.
            past_edge = distance * self._bins + self._skipped - found * self._span
            found -= uint32(is_doubtful & (cast(past_edge, self._signed) < 0))
        return found if distance <= self._reach else uint32(_DROPPED)


class EvenFloats(Inlined):
    """Between the edges that `np.linspace` works out in one type, and then rounds to another."""

    def __init__(
        self, worked: Dtype, rounded: Dtype, bins: int, lower: Any, upper: Any, may_vote: bool
    ) -> None:
        """`may_vote` is for devices whose warps are never emulated."""
        self._may_vote = True if may_vote else None  # A bool would be left to run time.
        self._worked, self._rounded = worked, rounded
        self._start = worked.type(lower)
        self._step = (worked.type(upper) - self._start) / worked.type(bins)
        self._lower, self._upper = rounded.type(lower), rounded.type(upper)
        self._last = bins - 1
        is_single = rounded.itemsize <= 4 and bins <= _MOST_SINGLE_BINS
        self._float = _SINGLE if is_single else _DOUBLE
        self.needs_float64 = _DOUBLE in (worked, self._float)
        span, largest = float(upper) - float(lower), max(abs(self._lower), abs(self._upper))
        scale = bins / span if span else math.inf
        # An edge is rounded as a product, as a sum, and to its type, each by half a gap at most.
        gaps = np.spacing(worked.type(span)), np.spacing(worked.type(largest)), np.spacing(largest)
        moved = sum(map(float, gaps)) / 2 + abs(float(self._lower) - float(self._start))
        stretch = abs(float(self._step) * scale - 1) + float(np.finfo(worked).eps)
        error = moved * scale + bins * stretch
        self.is_usable = error < 8 and max(scale, 2 * span) < float(np.finfo(self._float).max)
        """Whether the types have the precision and the range for these edges."""
        if self.is_usable:
            self._estimate = _Estimate(self._float, bins, scale, 0, error)
            self._is_often_doubtful = self._estimate.excess > _OFTEN
            self._further_steps = math.ceil(self._estimate.excess) - 1 or None

    def bin_of(self, sample: Any) -> Any:
        sample = cast(sample, self._rounded)
        distance = cast(sample, self._float) - cast(self._lower, self._float)
        found, is_doubtful = self._estimate.of(distance)
        if self._is_often_doubtful or (
            is_doubtful if self._may_vote is None else any_sync(activemask(), is_doubtful)
        ):
            found = min(found, uint32(self._last))
            found -= uint32(sample < self._edge(found))
            if self._further_steps is not None:  # The edges are only a few floats apart.
                for _ in range(self._further_steps):
                    found -= uint32(sample < self._edge(found))
        return found if (self._lower <= sample) & (sample < self._upper) else uint32(_DROPPED)

    def _edge(self, index: Any) -> Any:
        distance = cast(int32(index), self._worked) * self._step  # Apart, so that it is not fused.
        return cast(distance + self._start, self._rounded)

    def listed(self, dtype: Dtype) -> Any:
        """For the host: the least sample that reaches each edge, as far as any does."""
        steps = np.arange(self._last + 1).astype(self._worked) * self._step
        edges = np.append((steps + self._start).astype(self._rounded), self._upper)
        edges[0] = self._lower
        if dtype.kind != "f":
            return _whole_edges(dtype, map(_least_whole, edges.tolist()))
        with np.errstate(over="ignore"):
            near = edges.astype(dtype)
            return np.where(near < edges, np.nextafter(near, dtype.type(np.inf)), near)


def _least_whole(edge: float) -> int:
    """The least integer that reaches an edge, to which a large one may round up."""
    least = math.ceil(edge)
    if abs(least) <= 1 << 53:
        return least
    halfway = (int(math.nextafter(edge, -math.inf)) + least) // 2
    return halfway + (float(halfway) < edge)


def _range_of(dtype: Dtype) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _whole_edges(dtype: Dtype, edges: Iterable[int]) -> Any:
    least, most = _range_of(dtype)
    return np.array([max(edge, least) for edge in edges if edge <= most], dtype)


def _between(edges: Any, bins: int) -> Edges:
    """Edges that no sample reaches are missing, so the last bin may have no end."""
    if not len(edges):  # Then every sample is put past the last bin.
        edges = np.full(bins + 1, _range_of(edges.dtype)[0], edges.dtype)
    return Edges(edges, len(edges) - 1)


@functools.lru_cache(maxsize=256, typed=True)
def even_bins(
    dtype: Dtype, bins: int, lower: Any, upper: Any, style: Style, has_float64: bool
) -> EvenIntegers | EvenFloats | Edges:
    """The levels are NumPy's scalars or Python's numbers, which promote as in `np.histogram`."""
    exact = [x if type(x) in (int, float) else x.item() for x in (lower, upper)]
    if not exact[0] < exact[1]:
        raise ValueError(f"lower_level must be less than upper_level, not {lower} and {upper}")
    if dtype.kind != "f" and all(isinstance(level, int) for level in exact):
        integers, span = EvenIntegers(dtype, bins, *exact), exact[1] - exact[0]
        if has_float64 or not integers.needs_float64:
            return integers
        edges = (exact[0] + ceil_div(n * span, bins) for n in range(bins + 1))
        return _between(_whole_edges(dtype, edges), bins)
    own = np.result_type(lower, upper, 1.0), np.result_type(lower, upper, dtype)
    for worked, rounded in (own, (_DOUBLE, _DOUBLE)):
        with np.errstate(all="ignore"):
            floats = EvenFloats(worked, rounded, bins, lower, upper, style.may_wait)
        if floats.is_usable:
            is_listed = floats.needs_float64 and not has_float64
            return _between(floats.listed(dtype), bins) if is_listed else floats
    raise ValueError(
        f"float64 cannot hold the edges of {bins} bins from lower_level {lower} "
        f"to upper_level {upper}"
    )
