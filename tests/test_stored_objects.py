"""What the first release pickled still loads. The samples must never be made again.

Kernels, algorithms and object code have samples of their own, beside their tests.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import treadle as td
from treadle import core


def sample(name):
    return pickle.loads(Path(__file__).with_name(name).read_bytes())


def test_pickles_of_format_1(device):
    stored = sample("format_1_objects.pickle")
    array = stored["array"]
    assert (array.tolist(), array.dtype) == ([[0, 3], [1, 4], [2, 5]], np.int32)
    assert array.device is device and stored["device"] is td.Device("cpu")
    assert stored["type"] is td.float32

    gaps = stored["vectorized"](np.float32([1, 5]), 2)  # abs(a - b)
    assert (gaps.tolist(), gaps.dtype) == ([1, 3], np.float32)
    assert stored["generalized"](array).tolist() == [3, 3, 3]  # Each row's max() - min()

    rng = td.random.default_rng(7)
    rng.random(2, td.float32)
    assert stored["generator"].make_seed() == rng.make_seed()


def test_values_that_python_3_13_pickled(device):
    """It also has every enum member, named tuple, class of options and error, so none can move."""
    stored = sample("format_1_values.pickle")
    stored["kernel"][1, 1](out := np.int64([300]))  # A struct's int8, an enum's property and iinfo.
    assert out[0] == (300 - 256) + 5 + 127
    assert stored["reducer"](np.arange(5)) == 10

    assert stored["sub-device"] is td.Device("cpu").create_sub_devices(partition=1)[0]
    assert stored["host"] == core.Host(numa_id=0)
    assert stored["config"] == core.LaunchConfig(grid=2, block=(4, 8), shmem_size=16)
    assert stored["options"].name == "stored"
    assert stored["signature"] == td.void(td.float32[:, ::1], td.int64)
    error = stored["error"]
    assert (error.message, error.span.line, error.hint) == ("cause", 3, "advice")


@pytest.mark.parametrize(
    ("make", "module"),
    [(lambda: td.zeros(1), "arrays.array"), (td.random.default_rng, "random.generator")],
)
def test_a_later_format_is_refused(make, module, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(f"treadle.{module}.PICKLE_FORMAT", 2)
        data = pickle.dumps(make())
    with pytest.raises(ValueError, match=r"format 2.*upgrade treadle"):
        pickle.loads(data)
