"""A GPU's schedules must fit the least shared memory that a supported GPU gives a block."""

import numpy as np
import pytest

import treadle as td
from treadle import compute as tc
from treadle.backends.cuda.emitter import PRIMITIVES
from treadle.backends.interface import Limits
from treadle.compute.jobs import OPTIONS
from treadle.compute.rehearsals import CrossCompiling
from treadle.kernel.variants import _checked_shared_bytes, compiling, translate_once

SM_75_BYTES = 64 << 10
COUNT = 5000


class Weighing(CrossCompiling):
    def __init__(self):
        super().__init__(td.default_stream(), "sm_75")
        self.sizes = {}

    def _compile(self, kernel, shape, args):
        with compiling():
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
    ("call", "words"), [(sort, 1), (sort_few, 1), (sort_segments, 1), (partition, 12)]
)
def test_a_block_fits_on_sm_75(call, words):
    job = Weighing()
    call(job, np.zeros(COUNT, "i8" if words == 1 else [("words", "i8", words)]))
    assert max(job.sizes.values()) <= SM_75_BYTES, job.sizes
