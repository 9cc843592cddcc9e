import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td
from tests.compute.support import (
    PACKED,
    Inner,
    Outer,
    Output,
    add,
    is_cpu,
    random_items,
    sizes_around,
    transformed,
)
from treadle import compute as tc
from treadle.compute.mapping import MapPlan

pytestmark = pytest.mark.usefixtures("device")


def double(x):
    return x + x


def sizes(source, sink):
    tile = MapPlan.of(is_cpu(), np.dtype(source), np.dtype(sink)).tile
    return sizes_around(tile, 2 * tile)


@pytest.mark.parametrize(
    ("source", "sink"), [("i4", "i4"), ("u1", "f8"), ("f8", "i2"), ("f2", "f2"), ("c8", "c16")]
)
def test_unary_converts_to_the_output(rng, source, sink):
    for count in sizes(source, sink):
        x, out = random_items(rng, count + 3, source), Output(count + 3, sink)
        tc.unary_transform(d_in=td.to_device(x), d_out=out.array, op=double, num_items=count)
        out.check(2 * x[:count])


def test_binary_takes_two_types(rng):
    for count in sizes("i1", "f4"):
        a, b = random_items(rng, count, "i1"), random_items(rng, count, "f8")
        out = Output(count, "f4")
        tc.binary_transform(
            d_in1=td.to_device(a),
            d_in2=td.to_device(b),
            d_out=out.array,
            op=lambda a, b: a - 2 * b,
            num_items=count,
        )
        out.check(a - 2 * b)


def test_in_place():
    x = td.to_device(np.arange(3000, dtype="i4"))
    tc.unary_transform(d_in=x, d_out=x[:], op=double, num_items=3000)
    tc.binary_transform(d_in1=x, d_in2=x, d_out=x, op=add, num_items=3000)
    assert_array_equal(x.copy_to_host(), 4 * np.arange(3000))


@pytest.mark.parametrize(("skipped_in", "skipped_out"), [(1, 0), (0, 3), (2, 1)])
def test_arrays_that_start_between_wide_words(skipped_in, skipped_out):
    x, out = np.arange(2500, dtype="i4"), td.zeros(2500, "i4")
    source, sink = td.to_device(x)[skipped_in:], out[skipped_out:]
    tc.unary_transform(d_in=source, d_out=sink, op=double, num_items=2400)
    expected = np.zeros(2500)
    expected[skipped_out:][:2400] = 2 * x[skipped_in:][:2400]
    assert_array_equal(out.copy_to_host(), expected)


def test_strided_arrays():
    x, out = np.arange(4500, dtype="i4"), td.zeros(3000, "i4")
    tc.unary_transform(d_in=td.to_device(x)[::-3], d_out=out[1::2], op=double, num_items=1500)
    assert_array_equal(out.copy_to_host().reshape(-1, 2).T, [np.zeros(1500), 2 * x[::-3]])


def test_items_of_any_rank_count_in_c_order():
    x, out = np.arange(2400, dtype="i4").reshape(4, 20, 30), td.zeros((40, 30), "i4")
    source = td.to_device(x)[:, ::2].T
    tc.unary_transform(d_in=source, d_out=out.T, op=double, num_items=1200)
    assert_array_equal(out.copy_to_host().T.ravel(), 2 * x[:, ::2].T.ravel())
    assert_array_equal(transformed(td.to_device(x), 2400, double, "i4"), 2 * x.ravel())


def test_a_misaligned_field():
    records = np.zeros(1100, PACKED)
    records["value"] = -np.arange(1, 1101)
    assert_array_equal(transformed(records["value"], 1100, abs, "f8"), np.arange(1, 1101))


def test_any_byte_but_zero_is_true():
    flags = np.tile(np.array([0, 2, 128, 1], "u1"), 300).view(bool)
    assert transformed(flags, 1200, lambda x: 1 if x else 0, "i4").tolist() == [0, 1, 1, 1] * 300


def test_nested_structs(rng):
    def change(x):
        return Outer(half=x.half + 1, small=-x.small, inner=Inner(not x.inner.flag, x.small))

    x = random_items(rng, 600, Outer.dtype)
    expected = [(-small, (not flag, small), half + 1) for small, (flag, _), half in x.tolist()]
    assert transformed(td.to_device(x), 600, change, Outer.dtype).tolist() == expected


def test_numpy_arrays_are_done_on_return():
    x, out = np.arange(1500, dtype="i4"), np.full(1501, -1, "i4")
    x.flags.writeable = False
    tc.unary_transform(d_in=x, d_out=out, op=double, num_items=1500)
    assert_array_equal(out, np.r_[2 * x, -1])


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    place = "cuda" if td.Device().backend == "cuda" and torch.cuda.is_available() else "cpu"
    x = torch.arange(1500, dtype=torch.int32, device=place)
    out, total = torch.zeros_like(x), torch.zeros((), dtype=torch.int32, device=place)
    tc.unary_transform(d_in=x, d_out=out, op=double, num_items=1500)
    tc.reduce_into(d_in=tc.ReverseIterator(out), d_out=total, op=add, num_items=1500)
    td.synchronize()
    assert torch.equal(out, 2 * x)
    assert total.item() == 1499 * 1500
