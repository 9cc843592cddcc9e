"""A GPU's schedules must fit the least shared memory that a supported GPU gives a block."""

import numpy as np
import pytest

import treadle as td
from treadle import compute as tc
from treadle.backends.cuda.emitter import PRIMITIVES
from treadle.backends.interface import Limits
from treadle.compute.jobs import OPTIONS
from treadle.compute.rehearsals import CrossCompiling
from treadle.compute.styles import GPU, PORTABLE
from treadle.kernel.variants import _checked_shared_bytes, translate_once

ROOM = {GPU: 64 << 10, PORTABLE: 27 << 10}
"""That of sm_75, and what emulated warps leave of OpenCL's least."""
COUNT = 5000


class Weighing(CrossCompiling):
    def __init__(self, style):
        super().__init__(td.default_stream(), "sm_75")
        self.style, self.sizes = style, {}

    def _compile(self, kernel, shape, args):
        program = translate_once(kernel, OPTIONS, args, PRIMITIVES)
        self.sizes[kernel.__name__] = _checked_shared_bytes(program, Limits()) + shape.shared_bytes
        return ""


def sort(job, items, count=COUNT, algorithm=tc.radix_sort, **options):
    keys = np.zeros(COUNT, np.int64)
    algorithm(
        d_in_keys=keys,
        d_out_keys=keys,
        d_in_values=items,
        d_out_values=items,
        num_items=count,
        order="ascending",
        stream=job,
        **options,
    )


def sort_few(job, items):
    sort(job, items, 10)


def sort_segments(job, items):
    offsets = {"start_offsets_in": np.array([0]), "end_offsets_in": np.array([COUNT])}
    sort(job, items, COUNT, tc.segmented_sort, num_segments=1, **offsets)


def partition(job, items):
    tc.three_way_partition(
        d_in=items,
        d_first_part_out=items,
        d_second_part_out=items,
        d_unselected_out=items,
        d_num_selected_out=np.zeros(2, int),
        select_first_part_op=lambda item: True,
        select_second_part_op=lambda item: True,
        num_items=COUNT,
        stream=job,
    )


@pytest.mark.parametrize(
    ("style", "call", "words"),
    [
        *((GPU, call, 1) for call in (sort, sort_few, sort_segments)),
        (GPU, partition, 12),
        *((PORTABLE, sort_segments, words) for words in (1, 6, 7)),
    ],
)
def test_a_block_fits(style, call, words):
    job = Weighing(style)
    call(job, np.zeros(COUNT, "i8" if words == 1 else [("words", "i8", words)]))
    assert max(job.sizes.values()) <= ROOM[style], job.sizes
