"""Inputs, guarded outputs and operators that the tests of the algorithms share."""

import numpy as np
from numpy.testing import assert_array_equal

import treadle as td
from treadle import compute as tc
from treadle.compute.styles import style_of

GUARD_BYTES, POISON = 256, 0x5A

Span = tc.gpu_struct({"start": np.int32, "stop": np.int32}, "Span")
Inner = tc.gpu_struct({"flag": np.bool_, "weight": np.float64}, "Inner")
Outer = tc.gpu_struct({"small": np.int8, "inner": Inner, "half": np.uint16}, "Outer")
PADDED = np.dtype(
    {"names": ["a", "b"], "formats": ["i2", "f4"], "offsets": [0, 12], "itemsize": 24}
)
PACKED = np.dtype([("tag", "u1"), ("value", "f8")])


class Output:
    """A poisoned array on the current device, between guard bytes."""

    def __init__(self, count, dtype):
        size = np.dtype(dtype).itemsize
        self.guard = -(-GUARD_BYTES // size)
        self.poison = np.full((count + 2 * self.guard) * size, POISON, np.uint8).view(dtype)
        self.whole = td.to_device(self.poison)
        self.array = self.whole[self.guard : self.guard + count]

    def written(self, count=None):
        """The first `count` items, or all. Nothing else may have changed."""
        whole = self.whole.copy_to_host()
        stop = self.guard + (len(self.array) if count is None else count)
        for untouched in whole[: self.guard], whole[stop:]:
            assert (untouched == self.poison[0]).all(), "an item too many was written"
        return whole[self.guard : stop]

    def check(self, expected):
        """It must start with these items, and hold nothing else."""
        assert_array_equal(self.written(len(expected)), expected)


def is_cpu():
    return td.Device().device_type == "cpu"


def style():
    return style_of(td.Device()._backend)


def sizes_around(*edges):
    """No items, one, and each edge with its neighbours."""
    return sorted({0, 1, 2, *(edge + n for edge in edges for n in (-1, 0, 1))})


def random_items(rng, count, dtype):
    """Small whole numbers, so that sums of floats are exact in any order."""
    items = np.zeros(count, dtype)
    if items.dtype.names:
        for name in items.dtype.names:
            items[name] = random_items(rng, count, items.dtype[name])
    else:
        least, most = {"b": (0, 1), "u": (0, 9)}.get(items.dtype.kind, (-9, 9))
        items[:] = rng.integers(least, most + 1, count)
        if items.dtype.kind == "c":
            items.imag = rng.integers(least, most + 1, count)
    return items


def random_runs(rng, count, usual_length, dtype=np.int32):
    """Keys in runs. One comes back in later runs."""
    return (np.cumsum(rng.random(count) * usual_length < 1) % 5).astype(dtype)


def run_starts(keys):
    return np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])


def spans(starts, stops):
    starts, stops = np.broadcast_arrays(starts, stops)
    items = np.zeros(starts.size, Span.dtype)
    items["start"], items["stop"] = starts, stops
    return items


def unit_spans(count):
    """(1, 2), (2, 3) and so on. No item is all zeros, as padding would be."""
    return spans(np.arange(count) + 1, np.arange(count) + 2)


def join(a, b):
    """It has no identity, and fails unless it is given real neighbours, in their order."""
    assert a.stop == b.start and 0 <= a.start < a.stop < b.stop
    return Span(a.start, b.stop)


def add(a, b):
    return a + b


def add_outers(a, b):
    inner = Inner(a.inner.flag ^ b.inner.flag, a.inner.weight + b.inner.weight)
    return Outer(max(a.small, b.small), inner, a.half + b.half)


def scanned_outers(items):
    """An inclusive scan by `add_outers`."""
    result = np.zeros_like(items)
    result["small"] = np.maximum.accumulate(items["small"])
    result["inner"]["flag"] = np.logical_xor.accumulate(items["inner"]["flag"])
    result["inner"]["weight"] = items["inner"]["weight"].cumsum()
    result["half"] = items["half"].cumsum(dtype=np.uint16)
    return result


def reduced(d_in, num_items, op, dtype, **options):
    out = Output(1, dtype)
    tc.reduce_into(d_in=d_in, d_out=out.array, num_items=num_items, op=op, **options)
    return out.written()[0]


def transformed(d_in, num_items, op, dtype):
    out = Output(num_items, dtype)
    tc.unary_transform(d_in=d_in, d_out=out.array, op=op, num_items=num_items)
    return out.written()


def items_of(iterator, count):
    return transformed(iterator, count, "identity", iterator.dtype)


def selected(d_in, num_items, cond):
    out, count = Output(num_items, d_in.dtype), Output(1, np.int64)
    tc.select(
        d_in=d_in, d_out=out.array, d_num_selected_out=count.array, cond=cond, num_items=num_items
    )
    return out.written(count.written()[0])
