"""`lower_bound` and `upper_bound`."""

import bisect

import numpy as np
import pytest

import treadle as td
from tests.compute.support import Output, sizes_around, spans
from treadle import compute as tc

pytestmark = pytest.mark.usefixtures("device")
both_sides = pytest.mark.parametrize("side", ["left", "right"])


def found(side, data, d_values, count, comp=None):
    out, search = Output(count, np.uintp), tc.lower_bound if side == "left" else tc.upper_bound
    search(
        d_data=td.to_device(data),
        num_items=len(data),
        d_values=d_values,
        num_values=count,
        d_out=out.array,
        comp=comp,
    )
    return out


@both_sides
def test_like_numpy_with_nans(rng, side):
    choices = np.float32([*range(-20, 20), -0.0, np.inf, -np.inf, np.nan, -np.nan])
    for length, count in zip(sizes_around(4, 64, 1000), [300, 0, *[257, 33] * 5], strict=True):
        data, values = np.sort(rng.choice(choices, length)), rng.choice(choices, count)
        found(side, data, td.to_device(values), count).check(np.searchsorted(data, values, side))


def test_values_of_another_type():
    data, values = np.arange(10, dtype=np.int8), np.array([-300, 2.5, 3, 300, np.nan])
    found("left", data, td.to_device(values), 5).check([0, 3, 3, 10, 10])


@both_sides
def test_descending_structs_and_an_iterator(rng, side):
    starts = -np.sort(rng.integers(-40, 0, 100))
    comp = {"left": lambda item, x: item.start > x, "right": lambda x, item: x > item.start}[side]
    search = bisect.bisect_left if side == "left" else bisect.bisect_right
    out = found(side, spans(starts, 0), tc.CountingIterator(-3), 50, comp)
    out.check([search(-starts, -x) for x in range(-3, 47)])


@pytest.mark.heavy
def test_more_items_than_32_bits_count():
    length, out = (1 << 32) + 5, Output(2, np.uintp)
    data = td.zeros(length, np.int8)
    values = td.to_device(np.int8([0, 1]))
    tc.lower_bound(d_data=data, num_items=length, d_values=values, num_values=2, d_out=out.array)
    out.check([0, length])


def test_bad_arguments():
    data, out = td.zeros(10, np.uintp), td.zeros(10, np.uintp)
    good = {"d_data": data, "num_items": 10, "d_values": out, "num_values": 10, "d_out": out}
    for error, message, change in [
        (ValueError, "d_data has 10 items", {"num_items": 11}),
        (ValueError, "d_values has 10 items", {"num_values": 11}),
        (ValueError, "d_out overlaps d_data", {"d_out": data}),
        (ValueError, "d_data must be an array", {"d_data": tc.CountingIterator(0)}),
        (ValueError, "d_out must be an array", {"d_out": tc.DiscardIterator()}),
        (TypeError, "d_out must hold unsigned", {"d_out": td.zeros(10, np.int64)}),
        (ValueError, "d_out must hold pointer-sized", {"d_out": td.zeros(10, np.uint32)}),
    ]:
        with pytest.raises(error, match=message):
            tc.lower_bound(**good | change)
