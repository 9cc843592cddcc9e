"""histogram_even and histogram_range."""

import numpy as np
import pytest

import treadle as td
from tests.compute.support import Output, is_cpu, sizes_around
from treadle import compute as tc

pytestmark = pytest.mark.usefixtures("device")


def even(samples, bins, lower, upper, counter=np.int32, count=None):
    out = Output(bins, counter)
    tc.histogram_even(
        d_samples=td.to_device(samples) if isinstance(samples, np.ndarray) else samples,
        d_histogram=out.array,
        num_output_levels=bins + 1,
        lower_level=lower,
        upper_level=upper,
        num_samples=len(samples) if count is None else count,
    )
    return out.written().tolist()


def ranged(samples, levels):
    out = Output(len(levels) - 1, np.int32)
    tc.histogram_range(
        d_samples=td.to_device(samples),
        d_histogram=out.array,
        num_output_levels=len(levels),
        d_levels=td.to_device(levels),
        num_samples=len(samples),
    )
    return out.written().tolist()


def exactly(samples, bins, lower, upper):
    counts = [0] * bins
    for sample in samples.tolist():
        if lower <= sample < upper:
            counts[(sample - lower) * bins // (upper - lower)] += 1
    return counts


def between(samples, edges):
    found = np.searchsorted(edges, samples, "right") - 1
    return np.bincount(found[(found >= 0)], minlength=len(edges))[:-1].tolist()


def around(edges, dtype):
    """The edges, the floats beside them, and those that no bin holds."""
    with np.errstate(over="ignore"):
        edges = edges.astype(dtype)
        beside = [np.nextafter(edges, dtype(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([edges, *beside, np.array([np.nan, np.inf, -np.inf, -0.0], dtype)])


def test_sizes():
    rng = np.random.default_rng(0)
    for count in [*sizes_around(32, 8192, 32768), 100_001]:
        samples = rng.integers(-20, 1020, count, np.int32)
        kept = samples[(samples >= 0) & (samples < 1000)]
        assert even(samples, 77, 0, 1000) == np.bincount(kept * 77 // 1000, minlength=77).tolist()


@pytest.mark.parametrize("bins", [1, 256, 257, 4111, 4112, 8223, 8224, 57_855, 57_856, 70_000])
def test_bin_counts_around_what_shared_memory_holds(bins):
    samples = np.random.default_rng(bins).integers(-3, bins + 3, 9 * bins if is_cpu() else 9000)
    samples = samples.astype(np.int32)
    assert even(samples, bins, 0, bins) == between(samples, np.arange(bins + 1))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int32, np.uint64])
def test_integer_bins_are_exact(dtype):
    rng = np.random.default_rng(1)
    least, most = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    ranges = [(least, most + 1), (least + 1, most + 3 * (most < 256)), (0, 2), (-7, 3), (-9, -2)]
    if dtype in (np.int32, np.uint64):
        ranges += [(-(2**63), 2**64), (most - 1000, most), (-(2**40), 2**30 + 1)]
        ranges += [(5, 5 + int(rng.integers(1, 2**bits))) for bits in range(2, 64, 4)]
    for lower, upper in ranges:
        for bins in 1, 7, 256, 1000:
            edges = [lower + n * (upper - lower) // bins for n in range(bins + 1)]
            near = [edge + n for edge in edges for n in (-1, 0, 1)]
            samples = np.array([least, most, *(x for x in near if least <= x <= most)], dtype)
            found = even(samples, bins, lower, upper)
            assert found == exactly(samples, bins, lower, upper), (lower, upper, bins)


@pytest.mark.parametrize(
    ("dtype", "level"),
    [(np.float32, float), (np.float32, np.float32), (np.float64, float), (np.float16, float)],
)
def test_float_bins_are_numpys(dtype, level):
    rng = np.random.default_rng(2)
    cases = [(0, 1, 10), (0, 1024, 1024), (-0.3, 0.7, 100), (100, 103, 7), (-1e-3, 0, 3)]
    cases += [(33.86631943123856, 35.22031606004901, 15)]
    if dtype is not np.float16:
        cases += [(1e6, 1e6 + 100, 999), (-1e30, 1e30, 256), (1e-30, 3e-30, 77)]
        cases += [(*sorted(rng.normal(0, 9, 2)), int(rng.integers(1, 600))) for _ in range(10)]
    for lower, upper, bins in cases:
        limits = level(lower), level(upper)
        edges = np.histogram_bin_edges(np.zeros(0, dtype), bins, limits)
        samples = around(edges, dtype)
        expected = np.histogram(samples[samples < limits[1]], bins, limits)[0].tolist()
        assert even(samples, bins, *limits) == expected, (lower, upper, bins)


@pytest.mark.parametrize(("lower", "upper"), [(1e9, 1e9 + 128), (-1e300, 1e300), (0.0, 1e-44)])
def test_edges_that_the_samples_type_cannot_hold_are_float64(lower, upper):
    edges = np.linspace(lower, upper, 101)
    samples = around(edges, np.float32)
    assert even(samples, 100, lower, upper) == between(samples, edges)


def test_mixed_types_do_not_truncate():
    integers = np.arange(-5, 300, dtype=np.int32)
    assert even(integers, 3, 0.5, 3.5) == [1, 1, 1]
    assert even(integers, 2, np.int8(-4), np.uint64(296)) == [150, 150]
    assert even(np.array([-0.5, 0.5, 1.99, 2], np.float32), 2, 0, 2) == [1, 1]


def test_new_levels_and_bins_compile_nothing():
    samples = np.arange(100, dtype=np.int32)
    even(samples, 4, 0, 100)
    before = td.cache_info()
    assert even(samples, 5, 10, 2**31) == [90, 0, 0, 0, 0]
    assert td.cache_info()[:2] == before[:2]


def test_counters():
    samples = np.zeros(300, np.uint8)
    assert even(samples, 2, 0, 2, np.float32) == [300, 0]
    with pytest.raises(OverflowError, match="300 does not fit in uint8"):
        even(samples, 2, 0, 2, np.uint8)


@pytest.mark.slow
def test_counts_past_32_bits():
    count = 2**32 + 5
    assert even(tc.ConstantIterator(np.uint8(3)), 2, 0, 4, np.int64, count) == [0, count]


def test_samples_are_worked_out_once():
    calls = td.zeros(1, np.int32)

    def halved(x):
        td.atomic.add(calls, 0, 1)
        return x // 2

    samples = tc.TransformIterator(tc.CountingIterator(np.int32(0)), halved)
    assert even(samples, 2, 0, 20_000, count=40_003) == [20_000, 20_000]
    assert calls[0] == 40_003


def test_an_operator_that_fails_is_reported():
    table = td.zeros(1000, np.int32)
    samples = tc.TransformIterator(tc.CountingIterator(0), lambda i: table[i])
    with pytest.raises(IndexError):
        even(samples, 4, 0, 4, count=40_000)


def test_given_edges():
    rng = np.random.default_rng(3)
    for levels in 2, 3, 8, 9, 100, 1025:
        edges = np.sort(rng.integers(-300, 300, levels) / 7).astype(np.float32)
        samples = np.concatenate([around(edges, np.float32), rng.normal(0, 30, 40_000)], dtype="f4")
        assert ranged(samples, edges) == between(samples, edges)
    endless = np.array([-np.inf, 0, np.inf], np.float32)
    assert ranged(np.array([-np.inf, -1, 0, np.inf, np.nan], np.float32), endless) == [2, 1]


def test_given_edges_of_another_type():
    samples = np.array([0, 2**60, 2**60 + 1, 2**63], np.uint64)
    assert ranged(samples, np.array([-5, 2**60 + 1, 2**63 - 1])) == [2, 1]


def test_edges_out_of_order_stay_in_bounds():
    rng = np.random.default_rng(4)
    edges = np.r_[-1, np.nan, rng.random(50)].astype(np.float32)
    assert 0 < sum(ranged(rng.random(5000, np.float32), edges)) <= 5000


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"num_output_levels": 1}, ValueError, "num_output_levels must be from 2"),
        ({"num_output_levels": 2.5}, TypeError, "num_output_levels must be an integer"),
        ({"num_output_levels": 6}, ValueError, "d_histogram has 4 items"),
        ({"num_samples": 9}, ValueError, "d_samples has 8 items"),
        ({"lower_level": 8}, ValueError, "lower_level must be less than upper_level"),
        ({"lower_level": np.nan}, ValueError, "lower_level must be finite"),
        ({"upper_level": np.float32("inf")}, ValueError, "upper_level must be finite"),
        ({"upper_level": 2**65}, ValueError, "upper_level must be a float, or from"),
        ({"upper_level": 1j}, TypeError, "upper_level must be a real number"),
        ({"lower_level": -1e308, "upper_level": 1e308}, ValueError, "cannot hold the edges"),
        ({"d_samples": np.zeros(8, complex)}, TypeError, "d_samples must hold real numbers"),
        ({"d_histogram": np.zeros(4, bool)}, TypeError, "d_histogram must hold counts"),
    ],
)
def test_bad_arguments(change, error, message):
    good = dict(d_samples=td.zeros(8, np.int32), d_histogram=td.zeros(4, np.int32), num_samples=8)
    good |= dict(num_output_levels=5, lower_level=0, upper_level=8)
    with pytest.raises(error, match=message):
        tc.histogram_even(**good | change)


def test_the_histogram_may_not_overlap_the_samples():
    data = td.zeros(8, np.int32)
    with pytest.raises(ValueError, match="d_histogram overlaps d_samples"):
        tc.histogram_range(
            d_samples=data,
            d_histogram=data[4:],
            num_output_levels=3,
            d_levels=td.zeros(3, np.int32),
            num_samples=8,
        )
