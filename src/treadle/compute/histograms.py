"""Histograms. Bins are half-open, and samples in none of them, such as NaNs, are dropped."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from treadle.compiler.types import uint32
from treadle.compute.access import fetch_add, read, read_hinted, write
from treadle.compute.binning import MOST_BINS, Edges, even_bins
from treadle.compute.compaction import count_sink, write_count
from treadle.compute.counting import (
    COUNTER,
    CountPlan,
    Split,
    count_alone,
    count_piece,
    each_of,
    each_sample,
    planned,
    take_totals,
)
from treadle.compute.items import spelled, zero
from treadle.compute.jobs import Job, job_on
from treadle.compute.mapping import rereadable
from treadle.compute.operands import DataLike, ProxyValue, whole
from treadle.compute.plans import Plan, ceil_div
from treadle.compute.replays import replayable
from treadle.core.stream import StreamLike
from treadle.lang.indices import blockIdx, grid


@replayable
def histogram_even(
    *,
    d_samples: DataLike,
    d_histogram: DataLike,
    num_output_levels: int,
    lower_level: Any,
    upper_level: Any,
    num_samples: int,
    stream: StreamLike = None,
) -> None:
    """Count the samples in each of `num_output_levels - 1` equal bins over `[lower, upper)`.

    If the samples and both levels are integers, the bins are exact. Otherwise their edges are
    those of `np.histogram`, in float64 where a narrower type could not tell them apart.
    """
    job = job_on(stream)
    count, bins = job.count(num_samples, "num_samples"), _bin_count(num_output_levels)
    source = _numbers(job, d_samples, "d_samples", count)
    sink = count_sink(job, d_histogram, "d_histogram", bins)
    lower = _level(job, lower_level, "lower_level", 0)
    upper = _level(job, upper_level, "upper_level", 100)
    binning = even_bins(source.dtype, bins, lower, upper, job.style, job.has("fp64"))
    histogram(job, source, sink, count, bins, binning)


@replayable
def histogram_range(
    *,
    d_samples: DataLike,
    d_histogram: DataLike,
    num_output_levels: int,
    d_levels: DataLike,
    num_samples: int,
    stream: StreamLike = None,
) -> None:
    """Count the samples in each `[d_levels[i], d_levels[i + 1])`. The levels must not descend."""
    job = job_on(stream)
    count, bins = job.count(num_samples, "num_samples"), _bin_count(num_output_levels)
    source = _numbers(job, d_samples, "d_samples", count)
    levels = _numbers(job, d_levels, "d_levels", bins + 1)
    sink = count_sink(job, d_histogram, "d_histogram", bins)
    histogram(job, source, sink, count, bins, Edges(rereadable(job, levels, bins + 1), bins))


def _bin_count(levels: Any) -> int:
    levels = levels if type(levels) is int else whole(levels, "num_output_levels", 2)
    if not 1 <= levels - 1 <= MOST_BINS:
        raise ValueError(f"num_output_levels must be from 2 to 2**31 - 1, not {levels}")
    return int(levels) - 1


def _numbers(job: Job, given: DataLike, name: str, count: int) -> Any:
    source = job.source(given, name, count)
    if source.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not items of {spelled(source.dtype)}")
    return source


def _level(job: Job, level: Any, name: str, stand_in: int) -> Any:
    if type(level) is int:
        if not -(1 << 63) <= level <= 1 << 64:
            raise ValueError(f"{name} must be a float, or from -2**63 to 2**64, not {level}")
        return level
    if type(level) is not float and not isinstance(level, np.integer | np.floating):
        value, dtype = job.value(level, name)
        if dtype.kind not in "iuf":
            raise TypeError(f"{name} must be a real number, not {level!r}")
        level = dtype.type(stand_in) if type(level) is ProxyValue else value
    if not math.isfinite(level):
        raise ValueError(f"{name} must be finite, not {level}")
    return float(level) if type(level) is np.longdouble else level


def histogram(job: Job, source: Any, sink: Any, count: int, bins: int, binning: Any) -> None:
    plan, blocks, split = planned(job, source.dtype, count, bins)
    if plan.capacity:
        rows, table = 1, take_totals(job, blocks, split)
        job.launch(count_in_shared, blocks, plan, source, sink, split, binning, table)
        if plan.may_wait:
            return
    elif job.is_cpu:
        rows, table = blocks, job.take(COUNTER, blocks * (bins + 1))
        job.launch(count_in_rows, blocks, plan, source, split, binning, table)
    else:
        rows, table = 1, job.take_zeros(job.atomic_type(count), bins)
        job.launch(count_in_totals, blocks, plan, source, split, binning, table)
    job.launch(add_rows, ceil_div(bins, AddPlan.threads), AddPlan.of(), table, rows, sink, bins)


def count_in_shared(
    plan: CountPlan, source: Any, sink: Any, split: Split, binning: Any, totals: Any
) -> None:
    if count_piece(plan, source, split, binning.bin_of, totals):
        each_of(plan, split.bins, lambda n: _write_total(sink, n, read_hinted(totals, n, "cg")))


def count_in_totals(plan: CountPlan, source: Any, split: Split, binning: Any, totals: Any) -> None:
    """For many bins on a GPU, whose cache adds atomically."""

    def count_item(item: Any) -> None:
        if (place := binning.bin_of(item)) < uint32(split.bins):
            fetch_add(totals, place, 1)

    each_sample(plan, source, split, count_item)


def count_in_rows(plan: CountPlan, source: Any, split: Split, binning: Any, table: Any) -> None:
    """For many bins on a CPU. Each block has a row, with a spare bin, and so needs no atomics."""

    def place_of(item: Any) -> Any:
        return min(binning.bin_of(item), uint32(split.bins))

    row = blockIdx.x * (split.bins + 1)
    each_of(plan, split.bins + 1, lambda n: write(table, row + n, 0))
    count_alone(plan, source, split, place_of, table, row)


class AddPlan(Plan):
    threads = 256


def add_rows(plan: AddPlan, table: Any, rows: int, sink: Any, bins: int) -> None:
    if (place := grid(1)) < bins:
        total = 0
        for row in range(rows):
            total += read(table, row * (bins + 1) + place)
        _write_total(sink, place, total)


def _write_total(sink: Any, place: int, total: int) -> None:
    """A float rounds a count, but an integer must hold it."""
    if sink.dtype is not None and isinstance(zero(sink.dtype), float):
        write(sink, place, total)
    else:
        write_count(sink, place, total)
