"""The schedules of a GPU whose blocks cannot wait, within the least limits that are supported."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as td
from tests.compute.calls import Call
from tests.compute.support import Output, style
from treadle import compute as tc
from treadle.compute.styles import PORTABLE
from treadle.core.device import device_of

CORES = [
    "inclusive_scan", "segmented_reduce", "select", "histogram_even",
    "radix_sort", "segmented_sort", "merge_sort", "top_k",
]  # fmt: skip
"""The others are made of these, which a CPU's driver takes long enough to compile."""


@functools.cache
def least_gpu(device):
    """The same hardware, which refuses whatever such a GPU would."""
    twin = type(device._backend)(device._backend.cl_device)
    twin.device_type = "gpu"
    twin.facts = twin.facts._replace(aspects=twin.facts.aspects - {"fp64", "atomic64"})
    twin.target = twin.target._replace(is_gpu=True, has_float64=False, has_int64_atomics=False)
    twin.limits = twin.limits._replace(
        max_threads_per_block=256,
        max_static_shared_bytes=32 << 10,
        max_shared_bytes=32 << 10,
        has_short_arrays=True,
    )
    return device_of(twin)


@pytest.fixture(
    autouse=True, params=td.get_devices(backend="opencl"), ids=lambda device: device.filter_string
)
def gpu(request):
    with least_gpu(request.param) as device:
        assert style() is PORTABLE
        yield device
        device.sync()


@pytest.mark.parametrize("name", CORES)
def test_an_algorithm_over_several_tiles(name):
    call = Call(name, 20_000)
    call.run()
    call.check()


@pytest.mark.parametrize(
    ("dtype", "bins", "lower", "upper"),
    [
        ("f4", 77, -0.3, 1.7),
        ("i8", 7, -(1 << 40), 1 << 41),
        ("i8", 3, -(2.0**60), 2.0**61),
        ("u1", 9, 100.5, 400.0),
        ("u1", 9, 300.5, 400.0),
    ],
)
def test_even_bins_without_float64_are_the_cpus(dtype, bins, lower, upper):
    def counted():
        out = Output(bins, np.int32)
        tc.histogram_even(
            d_samples=td.to_device(samples),
            d_histogram=out.array,
            num_output_levels=bins + 1,
            lower_level=lower,
            upper_level=upper,
            num_samples=samples.size,
        )
        return out.written()

    edges = np.linspace(lower, upper, bins + 1)[:, None]
    if dtype == "f4":
        samples = np.float32(edges) + np.arange(-2, 3, dtype=dtype) * np.spacing(np.float32(edges))
    else:
        samples = (edges.astype(np.int64) + np.arange(-300, 300)).astype(dtype)
    with td.Device("cpu"):
        expected = counted()
    assert_array_equal(counted(), expected)


def test_arrays_need_neither_float64_nor_wide_atomics(rng):
    host = rng.standard_normal(9000, np.float32)
    x, places = td.to_device(host), rng.integers(0, 50, 300)
    assert_allclose(td.std(x), host.std(), 1e-5)
    assert td.find_first(lambda item: item > 3, x) == (host > 3).argmax()
    assert_array_equal(td.linspace(0, 1, 7, dtype="f4"), np.linspace(0, 1, 7, dtype="f4"))
    assert_array_equal(td.signbit(td.to_device(places - 9)), places < 9)
    assert td.isfinite(td.to_device(places)).copy_to_host().all()
    x[td.to_device(places)], host[places] = td.arange(300, dtype="f4"), np.arange(300)
    assert_array_equal(x[x > 0.5], host[host > 0.5])


def test_random_float32_is_the_cpus():
    def drawn():
        return td.random.default_rng(1).normal(0.5, 2.0, 999, dtype=np.float32).copy_to_host()

    with td.Device("cpu"):
        expected = drawn()
    assert_array_equal(drawn(), expected)


def test_a_count_beyond_its_atomics_is_refused():
    with pytest.raises(td.UnsupportedError, match="no 64-bit atomics, so it cannot count to"):
        tc.histogram_even(
            d_samples=tc.ConstantIterator(np.int32(1)),
            d_histogram=td.zeros(2, np.int64),
            num_output_levels=3,
            lower_level=0,
            upper_level=2,
            num_samples=1 << 31,
        )
