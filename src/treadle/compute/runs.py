"""Reductions over runs of equal keys. On most devices they are scans that also count the runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.compute.access import read, require, shared_items, staging, staging_bytes, write
from treadle.compute.chain import ChainPlan, link
from treadle.compute.compaction import count_sink, packed_sink, write_count
from treadle.compute.enums import OpKind
from treadle.compute.items import Dtype, cast, tuple_dtype
from treadle.compute.iterators import ConstantIterator
from treadle.compute.jobs import Job, job_on
from treadle.compute.mapping import copy, rereadable
from treadle.compute.operands import DataLike, Iterator
from treadle.compute.operators import FUNCTIONS, OperatorLike, apply, are_equal
from treadle.compute.plans import ceil_div, floor_power_of_two
from treadle.compute.replays import replayable
from treadle.compute.scanning import scan
from treadle.compute.styles import SIMD
from treadle.compute.values import wider
from treadle.compute.warps import each_item, lane
from treadle.core.stream import StreamLike
from treadle.lang.barriers import syncwarp
from treadle.lang.indices import blockIdx, gridDim

_TILE_BYTES = 128 << 10
_COUNT = np.dtype(np.int64)
_ZEROS, _ONES = ConstantIterator(0), ConstantIterator(1)
_PLUS = FUNCTIONS[OpKind.PLUS]


@replayable
def reduce_by_key(
    *,
    d_in_keys: DataLike,
    d_in_values: DataLike,
    d_out_keys: DataLike,
    d_out_values: DataLike,
    d_num_runs_out: DataLike,
    op: OperatorLike,
    num_items: int,
    stream: StreamLike = None,
) -> None:
    """For each run of adjacent equal keys, its first key and its values combined by `op`.

    The number of runs goes to `d_num_runs_out[0]`. The outputs need room only for the runs.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    keys = job.source(d_in_keys, "d_in_keys", count)
    values = job.source(d_in_values, "d_in_values", count)
    sinks = (
        packed_sink(job, d_out_keys, "d_out_keys", count, keys, "d_in_keys"),
        packed_sink(job, d_out_values, "d_out_values", count, values, "d_in_values"),
    )
    number = count_sink(job, d_num_runs_out, "d_num_runs_out", 1)
    names = "d_out_keys", "d_out_values"
    _reduce_runs(job, keys, values, sinks, names, number, count, job.operator(op, "op"))


@replayable
def run_length_encode(
    *,
    d_in: DataLike,
    d_unique_out: DataLike,
    d_counts_out: DataLike,
    d_num_runs_out: DataLike,
    num_items: int,
    stream: StreamLike = None,
) -> None:
    """For each run of adjacent equal items, its first item and its length.

    The number of runs goes to `d_num_runs_out[0]`. The outputs need room only for the runs.
    """
    job = job_on(stream)
    count = job.count(num_items, "num_items")
    keys = job.source(d_in, "d_in", count)
    sinks = (
        packed_sink(job, d_unique_out, "d_unique_out", count, keys, "d_in"),
        packed_sink(job, d_counts_out, "d_counts_out", count, _ONES, "a count"),
    )
    number = count_sink(job, d_num_runs_out, "d_num_runs_out", 1)
    names = "d_unique_out", "d_counts_out"
    _reduce_runs(job, keys, _ONES, sinks, names, number, count, _PLUS)


def _reduce_runs(
    job: Job,
    keys: Any,
    values: Any,
    sinks: tuple[Any, Any],
    names: tuple[str, str],
    number: Any,
    count: int,
    op: Any,
) -> None:
    if not count:
        copy(job, _ZEROS, number, 1)
        return
    out_keys, out_values = sinks
    keys, dtype = rereadable(job, keys, count), wider(values.dtype, out_values.dtype)
    if not job.style.may_wait:
        values = rereadable(job, values, count)
    room, name = min((job.length(out_keys), names[0]), (job.length(out_values), names[1]))
    write_total = write_count if values is _ONES else write
    runs = _Runs(
        keys, values, out_keys, out_values, number, count, room, name, op, dtype, write_total
    )
    if job.style.is_simd:
        plan = RunPlan.of(keys.dtype, dtype)
        tiles = ceil_div(count, plan.tile)
        job.launch(reduce_runs, tiles, plan, runs, plan.chain(job, tiles))
    else:
        scan(job, runs, runs, count, runs.combine, tuple_dtype([_COUNT, dtype]))


@dataclass(eq=False)
class _Runs(Iterator):
    """The source, operator and sink of the scan. An item is (runs begun, total of the last)."""

    keys: Any
    values: Any
    out_keys: Any
    out_values: Any
    number: Any
    count: int
    room: int
    shortest: str
    op: Any
    dtype: Dtype
    write_total: Any

    def _begins_run(self, i: int) -> bool:
        return i == 0 or not are_equal(read(self.keys, i - 1), read(self.keys, i))

    def _read(self, i: int) -> Any:
        return self._begins_run(i), read(self.values, i)

    def combine(self, a: Any, b: Any) -> Any:
        return a[0] + b[0], b[1] if b[0] else apply(self.op, self.dtype, a[1], b[1])

    def check_room(self, runs: int) -> None:
        """After a thread has failed, `runs` may be any number."""
        message = f"{self.shortest} has {self.room} items, but there are more runs"
        require((runs > 0) & (runs <= self.room), ValueError, message)

    def _write(self, i: int, item: Any) -> None:
        runs, total = item
        self.check_room(runs)
        if self._begins_run(i):
            write(self.out_keys, runs - 1, read(self.keys, i))
        if i == self.count - 1:
            write_count(self.number, 0, runs)
        if i == self.count - 1 or self._begins_run(i + 1):
            self.write_total(self.out_values, runs - 1, total)


class RunPlan(ChainPlan):
    threads = 32

    def __init__(self, key: Dtype, total: Dtype) -> None:
        super().__init__(SIMD, tuple_dtype([_COUNT, total]))
        self.staged = tuple_dtype([key, total])
        self.tile = floor_power_of_two(_TILE_BYTES // self.staged.itemsize)
        self.shared_bytes = staging_bytes(self.tile + 2, self.staged)


def reduce_runs(plan: RunPlan, runs: _Runs, chain: Any) -> None:
    """For a CPU, where scalar code without branches beats a segmented scan.

    The runs that begin in the tile are staged from place 1. Place 0 has the end of an earlier one.
    """

    def finish(n: int) -> None:
        write(runs.out_keys, before + n, read(keys, n + 1))
        if is_last or n + 1 < begun:
            runs.write_total(runs.out_values, before + n, read(totals, n + 1))

    (keys, totals), summary = staging(plan.tile + 2, plan.staged), shared_items(1, plan.carried)
    start, is_last = blockIdx.x * plan.tile, blockIdx.x + 1 == gridDim.x
    goes_on = not runs._begins_run(start)
    if lane == 0:
        key, total = read(runs.keys, start), cast(read(runs.values, start), runs.dtype)
        begun = int(not goes_on)
        write(keys, 1, key)
        write(totals, begun, total)
        for i in range(start + 1, min(start + plan.tile, runs.count)):
            previous, key = key, read(runs.keys, i)
            item = not are_equal(previous, key), cast(read(runs.values, i), runs.dtype)
            write(keys, begun + 1, key)
            begun, total = runs.combine((begun, total), item)
            write(totals, begun, total)
        write(summary, 0, (begun, total))
    syncwarp()
    begun, _ = own = read(summary, 0)
    before, unfinished = link(plan, chain, own, runs.combine, None)
    runs.check_room(before + begun)
    each_item(begun, finish)
    if lane == 0 and before > 0 and (begun > 0 or is_last):
        if goes_on:
            unfinished = apply(runs.op, runs.dtype, unfinished, read(totals, 0))
        runs.write_total(runs.out_values, before - 1, unfinished)
    if lane == 0 and is_last:
        write_count(runs.number, 0, before + begun)
