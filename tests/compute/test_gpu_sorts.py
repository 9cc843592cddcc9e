"""The radix sorts at the sizes where the schedules that take a pass for each byte change course."""

import numpy as np
import pytest

import treadle as td
from tests.compute.support import Output, sizes_around, style
from treadle import compute as tc
from treadle.compute.sorting import gpu_segments, onesweep, passes, serial, tiles
from treadle.compute.styles import GPU, PORTABLE, SERIAL, SIMD

pytestmark = pytest.mark.usefixtures("device")

PAIR = np.dtype(np.float32), np.dtype(np.int32)


class Edges:
    """Those of the current device's schedule, or else of a GPU's."""

    def __init__(self):
        gpu = PORTABLE if style() is PORTABLE else GPU
        self.block = passes.block_plan(gpu, *PAIR)
        self.medium = gpu_segments.medium_plan(gpu, *PAIR).longest
        self.long_tile = gpu_segments.long_plan(gpu, False, *PAIR).tile
        self.tile = onesweep.SweepPlan.of(True, False, *PAIR).tile if gpu is GPU else self.long_tile
        if style() is SERIAL:
            self.medium, self.tile = serial.LONGEST_INSERTED, serial.TILE


@pytest.fixture
def edges(device):
    return Edges()


def random_keys(rng, count):
    """Many are equal, and NaNs have the digit that padding has."""
    kinds = np.r_[rng.standard_normal(count // 3 + 1), [np.nan] * (count // 50)]
    return rng.choice(kinds, count).astype(np.float32)


def sorted_pairs(sort, keys, **options):
    out_keys, out_values = Output(len(keys), np.float32), Output(len(keys), np.int32)
    sort(
        d_in_keys=td.to_device(keys),
        d_out_keys=out_keys.array,
        d_in_values=td.to_device(np.arange(len(keys), dtype=np.int32)),
        d_out_values=out_values.array,
        num_items=len(keys),
        order="ascending",
        **options,
    )
    return out_keys, out_values


def check(outputs, keys, order):
    outputs[0].check(keys[order])
    outputs[1].check(order)


def sorted_segments(keys, starts, ends):
    return sorted_pairs(
        tc.segmented_sort,
        keys,
        num_segments=len(starts),
        start_offsets_in=td.to_device(starts),
        end_offsets_in=td.to_device(ends),
    )


def check_segments(rng, lengths):
    offsets = np.r_[0, np.cumsum(lengths)]
    keys = random_keys(rng, offsets[-1])
    order = np.lexsort((keys, np.repeat(np.arange(len(lengths)), lengths)))
    check(sorted_segments(keys, offsets[:-1], offsets[1:]), keys, order)


def test_sizes_around_a_block_and_a_tile(edges, rng):
    for count in (
        *sizes_around(32, edges.block.threads, edges.block.longest, edges.tile),
        11 * edges.tile + 7,
    ):
        keys = random_keys(rng, count)
        check(sorted_pairs(tc.radix_sort, keys), keys, np.argsort(keys, kind="stable"))


@pytest.mark.parametrize("key", [1.5, np.nan])
def test_tiles_of_one_digit(edges, key):
    keys = np.full(2 * edges.tile + 5, key, np.float32)
    check(sorted_pairs(tc.radix_sort, keys), keys, np.arange(len(keys)))


def test_segments_around_each_length_that_matters(edges, rng):
    lengths = sizes_around(32, gpu_segments.LONGEST_SHORT, edges.medium, edges.long_tile)
    check_segments(rng, rng.permutation([*lengths, 3 * edges.long_tile + 9]))


def test_short_segments_that_share_a_warp(rng):
    lengths = rng.geometric(0.3, 1000) - 1
    lengths[100:110], lengths[200:270], lengths[500] = gpu_segments.LONGEST_SHORT - 3, 0, 700
    check_segments(rng, lengths)


def test_a_block_that_has_several_segments(edges, rng, monkeypatch):
    monkeypatch.setattr("treadle.compute.jobs.Job.processors", 1)
    monkeypatch.setattr(gpu_segments, "BLOCKS_PER_PROCESSOR", 1)
    check_segments(rng, [edges.medium + 1, 300, 2 * edges.long_tile, 1000, 400, edges.medium + 700])


@pytest.mark.unsanitized
def test_segments_that_overlap_write_nothing_outside_them(edges, rng):
    count = 3 * edges.long_tile
    starts = np.r_[0, 0, 0, 0, 0, rng.integers(0, count - 300, 60)]
    ends = np.r_[count - np.arange(5) * 999, starts[5:] + 300]
    for output in sorted_segments(random_keys(rng, count + 500), starts, ends):
        output.written(count)


def test_positions_of_64_bits(edges, rng, monkeypatch):
    if style() is SIMD:
        pytest.skip("this schedule has its own test")
    monkeypatch.setattr(tiles, "MOST_FOR_32_BITS", 0)
    keys = random_keys(rng, 2 * edges.tile + 5)
    check(sorted_pairs(tc.radix_sort, keys), keys, np.argsort(keys, kind="stable"))
    check_segments(rng, [5, 2 * edges.long_tile + 5])
