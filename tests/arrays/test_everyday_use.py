"""What a program that was written for NumPy or numba.cuda takes for granted."""

import copy
import functools
import math
import operator
import pickle
import time
from collections import namedtuple

import numpy as np
import pytest

import treadle as td
from tests.runtime.holding import hold_briefly

Sample = namedtuple("Sample", "count mean")


@td.vectorize(["int8(float64, float64)"], identity=0)
def narrow_sum(a, b):
    return a + b


@td.guvectorize(["void(float32[:], float32[:])"], "(n)->()")
def last_of(row, out):
    out[0] = row[-1]


@td.reduce
def greatest(a, b):
    return max(a, b)


def reloaded(obj):
    return pickle.loads(pickle.dumps(obj))


def test_an_item_accumulates_without_changing_its_array(device):
    x = td.asarray(np.array([[1.0, 2.0], [3.0, 4.0]]))
    for total in x[0, 0], x[0][0], next(iter(x[0])):
        total += 10
        assert total.item() == 11
    x[0, 1] += 10
    view = x[1, 0, ...]
    view += 10
    assert x.tolist() == [[1, 12], [13, 4]]


def test_what_is_derived_from_an_item_is_an_item(device):
    z = td.asarray(np.array([1 + 2j]))
    item, real = z[0], z.real[0]
    derived = item.real, item.imag, item.T, item.reshape(()), copy.copy(real), real.astype("f4")
    for total, value in zip(derived, (1, 2, 1 + 2j, 1 + 2j, 1, 1), strict=True):
        before = total
        total += 10
        assert (before.item(), total.item()) == (value, value + 10)
    assert (z.tolist(), math.trunc(real)) == ([1 + 2j], 1)


def test_items_and_totals_act_as_numbers(device):
    x = td.asarray(np.array([1, 2]))
    for total in x.sum(), x[0] + x[1]:
        before = total
        total /= 2
        assert (before.item(), total.item()) == (3, 1.5)
    assert [None] * x[1] == [None, None]
    counter = alias = td.zeros(())
    counter += 1
    assert alias.item() == 1


def test_the_parts_of_complex_items_can_be_assigned(device):
    z = td.asarray([1 + 2j, 3j])
    z.real += 1
    z.imag = 5
    assert z.tolist() == [2 + 5j, 1 + 5j]
    with pytest.raises(TypeError, match="no imaginary parts"):
        z.real.imag = 0


def test_counts_may_be_small_numpy_integers(device):
    x = td.arange(300.0)
    assert [len(part) for part in x.split(np.uint8(200))] == [200, 100]
    assert td.var(x, ddof=np.uint8(1)).item() == pytest.approx(np.arange(300).var(ddof=1))


def test_the_value_of_a_flag_does_not_choose_the_type_of_a_result(device):
    def halved(item, is_on):
        return item / 2 if is_on else item

    x = td.asarray([1, 3])
    assert td.vectorize(["(int64, boolean)"])(halved)(x, True).tolist() == [0.5, 1.5]
    assert td.map(halved, x, False).dtype == td.map(halved, x, True).dtype == np.float64


def test_vectorize_takes_wide_scalars_and_foreign_outputs(device):
    torch = pytest.importorskip("torch")
    halved = td.vectorize(["float32(float32, float32)"])(lambda a, b: a * b)
    out = torch.zeros(2)
    assert halved(np.ones(2, np.float32), np.float64(0.5), out=out) is out
    assert out.tolist() == [0.5, 0.5]
    ones = td.ones(2, np.float32)
    hold_briefly(stream := td.stream())
    halved(ones, np.float64(0.25), out=out, stream=stream)
    assert out.tolist() == [0.25, 0.25]


def test_a_pinned_operand_may_change_once_the_call_returns(device):
    x, pinned = td.zeros(4), td.pinned_array(4)
    pinned[:] = 1
    assert (x + pinned).tolist() == [1] * 4
    with td.use_stream(td.stream()) as stream:
        stream.add_callback(lambda *_: time.sleep(0.05))
        total = x + pinned
        pinned[:] = 7
        assert total.tolist() == [1] * 4


def test_a_host_array_may_change_once_it_was_copied(device):
    def copies(xp, x):
        return [
            xp.roll(x, 1),
            xp.tile(x, 2),
            xp.repeat(x, 2),
            xp.astype(x, np.float32),
            xp.reshape(x, 4, copy=True),
            xp.reshape(x.T, 4),
            xp.from_dlpack(x, copy=True),
            xp.diff(xp.zeros((2, 1), int), prepend=x),
        ]

    x = np.array([[1, 2], [3, 4]])
    expected = [each.tolist() for each in copies(np, x)]
    with td.use_stream(td.stream()) as stream:
        copies(td, x)  # So that no compilation outlasts the delay.
        hold_briefly(stream)
        found = copies(td, x)
        x[...] = 0
        assert [each.tolist() for each in found] == expected


def test_a_masked_array_is_refused(device):
    masked = np.ma.array([1, 2], mask=[False, True])
    for use in td.sum, td.to_device, td.zeros(2).__add__:
        with pytest.raises(TypeError, match="ignore the mask"):
            use(masked)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, td.Array.flatten])
def test_a_copy_stays_on_its_device_and_shares_nothing(device, clone):
    x = td.asarray(np.arange(3.0), device="cpu")
    other = clone(x)
    x[...] = 0
    assert other.device is x.device
    assert other.tolist() == [0, 1, 2]


def test_host_operands_broadcast_on_the_device_of_the_others(device):
    x = td.zeros(2, device="cpu")
    assert [y.device for y in td.broadcast_arrays(x, [1.0], 2)] == [x.device] * 3


def test_records_may_have_their_fields_in_any_order(device):
    dtype = np.dtype({"names": ["a", "b"], "formats": ["f4", "i2"], "offsets": [12, 0]})
    x = td.to_device(np.array([(0.5, 1), (1.5, 2)], dtype))
    assert x.copy().tolist() == [(0.5, 1), (1.5, 2)]
    with pytest.raises(TypeError, match="needs numbers"):
        td.tril(x[None])


def test_totals_keep_the_kind_of_number_that_the_operator_gives(device):
    x = td.asarray(np.array([1, 1, 0, 1]))
    assert td.map_reduce(lambda item: item > 0, operator.add, x).item() == 3
    assert td.accumulate(operator.add, x > 0).tolist() == [1, 2, 2, 3]
    assert td.reduce(operator.or_, x > 0).item() is True
    assert td.reduce(math.hypot, x).item() == pytest.approx(math.sqrt(3))


def test_each_field_of_a_total_keeps_its_kind_of_number(device):
    def pooled(a, b):
        count = a.count + b.count
        return Sample(count, (a.count * a.mean + b.count * b.mean) / count)

    def added(a, b):
        return a[0] + b[0], a[1] + b[1]

    x = td.asarray([3, 100, 200, 2])
    for init in None, Sample(0, 0.0):
        found = td.map_reduce(lambda v: Sample(True, v), pooled, x, init)
        assert found.item() == pytest.approx((4, 76.25))
    narrow = np.int8(0), np.int8(0)
    assert td.map_reduce(lambda v: (v > 2, v), added, x, narrow).item() == (3, 305)


def test_decorated_functions_pickle_with_their_signatures(device):
    def use(x):
        x[0] = narrow_sum(x[0], 1.0)

    x = np.array([1.5, 2.5], np.float32)
    total = reloaded(narrow_sum)(x, x)
    assert (total.dtype, total.tolist()) == (np.int8, [3, 5])
    assert reloaded(last_of)(x) == reloaded(greatest)(x) == 2.5
    reloaded(td.jit(use))[1, 1](x)
    assert x[0] == 2


def test_vectorize_runs_a_wrapper_of_a_device_function(device):
    inner = td.jit(device=True)(lambda x: x + 1)
    wrapper = functools.wraps(inner)(lambda x: 2 * inner(x))
    assert td.vectorize(wrapper)(np.arange(3)).tolist() == [2, 4, 6]
    assert td.map(wrapper, td.arange(3)).tolist() == [2, 4, 6]
