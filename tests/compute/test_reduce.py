import numpy as np
import pytest

import treadle as td
from tests.compute.support import (
    PADDED,
    Outer,
    Output,
    Span,
    add,
    add_outers,
    join,
    random_items,
    reduced,
    scanned_outers,
    sizes_around,
    unit_spans,
)
from treadle import compute as tc
from treadle.compute.reduction import LONGEST_PIECE, WARPS

pytestmark = pytest.mark.usefixtures("device")
TILE = WARPS * LONGEST_PIECE
SIZES = sizes_around(32, 128, 512, LONGEST_PIECE, TILE)


@pytest.mark.parametrize("dtype", ["i1", "i4", "f4", "c16"])
def test_sum(rng, dtype):
    x = random_items(rng, SIZES[-1] + 1, dtype)
    d_in, init = td.to_device(x), np.array([3], dtype)
    for count in SIZES if dtype == "i4" else [0, 33, 5000]:
        expected = np.r_[init, x[1:][:count]].sum(dtype=dtype)
        assert reduced(d_in[1:], count, add, dtype, h_init=init) == expected


def test_items_are_combined_in_order_and_with_no_identity():
    d_in = td.to_device(unit_spans(SIZES[-1]))
    for count in SIZES:
        assert reduced(d_in, count, join, Span.dtype, h_init=Span(0, 1)).item() == (0, count + 1)


def test_without_an_initial_value():
    d_in, out = td.to_device(unit_spans(700)), Output(1, Span.dtype)
    tc.reduce_into(d_in=d_in, d_out=out.array, op=join, num_items=0)
    out.written(0)
    for count in 1, 2, 700:
        assert reduced(d_in, count, join, Span.dtype).item() == (1, count + 1)


@pytest.mark.heavy
def test_random_large_counts(rng):
    x = random_items(rng, 1 << 22, "i4")
    numbers, neighbours = td.to_device(x), td.to_device(unit_spans(len(x)))
    for count in [len(x), *rng.integers(TILE, len(x), 10).tolist()]:
        assert reduced(numbers, count, add, "i4", h_init=np.int32(3)) == x[:count].sum() + 3
        total = reduced(neighbours, count, join, Span.dtype, h_init=Span(0, 1))
        assert total.item() == (0, count + 1)


def test_an_operator_that_nearly_commutes():
    x = td.to_device(np.r_[np.arange(1, 900), np.zeros(101)].astype("i4"))
    assert reduced(x, 1000, lambda a, b: b if b else a, "i4") == 899


def test_the_total_is_converted_not_reinterpreted():
    x = td.to_device(np.array([4, 5, 6], "i4"))
    assert reduced(x, 3, "plus", "f8", h_init=np.zeros(1, "i4")) == 15.0


@pytest.mark.parametrize(
    ("init", "expected"), [(np.uint8(0), 1000 * 200 % 256), (0, 200_000), (None, 200_000)]
)
def test_only_a_typed_initial_value_makes_the_accumulator_narrow(init, expected):
    x = td.to_device(np.full(1000, 200, "u1"))
    assert reduced(x, 1000, add, "i8", h_init=init) == expected


def test_an_unsigned_output_does_not_change_how_items_compare():
    assert reduced(np.array([-5, 3], "i4"), 2, "maximum", "u8") == 3


@pytest.mark.parametrize("op", ["minimum", "maximum"])
def test_minimum_and_maximum_keep_a_nan(rng, op):
    x = rng.random(5000, "f4")
    assert reduced(td.to_device(x), 5000, op, "f4") == getattr(np, op).reduce(x)
    for place in 0, 2500, 4999:
        with_nan = np.where(np.arange(5000) == place, np.float32("nan"), x)
        assert np.isnan(reduced(td.to_device(with_nan), 5000, op, "f4"))


def test_nested_structs(rng):
    x = random_items(rng, 1500, Outer.dtype)
    assert reduced(td.to_device(x), 1500, add_outers, Outer.dtype) == scanned_outers(x)[-1]


def test_padding_is_never_read():
    x, init = np.full(48, 0xFF, "u1").view(PADDED), np.zeros(1, PADDED)
    x["a"], x["b"] = [1, 2], [0.5, 1.5]
    total = reduced(td.to_device(x), 2, lambda p, q: (p.a + q.a, p.b + q.b), PADDED, h_init=init)
    assert total.item() == (3, 2.0)


def test_a_tuple_as_the_initial_value(rng):
    x = rng.random(3000, "f4")
    pairs = tc.ZipIterator(td.to_device(x), tc.CountingIterator(0))
    best = np.dtype([("value", "f4"), ("index", "i8")])
    found = reduced(pairs, 3000, lambda a, b: a if a[0] >= b[0] else b, best, h_init=(-1.0, -1))
    assert found.item() == (x.max(), x.argmax())


def test_strided_host_arrays_and_an_output_inside_the_input():
    x = np.arange(6000).reshape(60, 100)
    part = x[::2, ::-3]
    expected = part.sum()
    tc.reduce_into(d_in=part, d_out=x[0, 99:], op=add, num_items=part.size)
    assert x[0, 99] == expected


def pairwise_sum(x):
    while len(x) > 1:
        x = np.r_[x[:-1:2] + x[1::2], x[len(x) & -2 :]]
    return x[0]


def wild_floats(rng, count):
    return (rng.standard_normal(count) * 10 ** rng.uniform(-3, 3, count)).astype("f4")


@pytest.mark.parametrize(
    "counts",
    [[1, 3, 127, 1001, TILE + 77], pytest.param([999_999, 5 << 20], marks=pytest.mark.heavy)],
)
def test_gpu_to_gpu_is_a_plain_pairwise_tree(rng, counts):
    for count in counts:
        x, init = wild_floats(rng, count), np.float32(0.1)
        total = reduced(td.to_device(x), count, add, "f4", h_init=init, determinism="gpu_to_gpu")
        assert total.tobytes() == (init + pairwise_sum(x)).tobytes()


@pytest.mark.parametrize("level", [0, "run_to_run", tc.Determinism.NOT_GUARANTEED])
def test_other_levels_are_accurate(rng, level):
    x = wild_floats(rng, 3000)
    total = reduced(td.to_device(x), 3000, add, "f4", h_init=np.float32(0), determinism=level)
    assert abs(total - x.sum(dtype="f8")) < 1e-6 * abs(x).sum()


@pytest.mark.heavy
def test_run_to_run_repeats_itself_with_any_number_of_threads(device, python):
    script = """
        import numpy as np, treadle as td
        from treadle import compute as tc

        x = td.to_device(np.random.default_rng(0).standard_normal(3_000_001, "f4"))
        out = td.zeros(5, "f4")
        for n in range(5):
            tc.reduce_into(d_in=x, d_out=out[n:], op="plus", num_items=len(x))
        print(*out.copy_to_host().view("u4"))
    """
    environment = {"TREADLE_DEVICE": device.filter_string}
    runs = [python(script, TREADLE_NUM_THREADS=threads, **environment) for threads in "13"]
    assert len(set(" ".join(runs).split())) == 1


@pytest.mark.heavy
def test_a_count_past_32_bits():
    count = 2**32 + 5
    total = reduced(tc.CountingIterator(np.uint64(0)), count, add, "u8")
    assert total == count * (count - 1) // 2
