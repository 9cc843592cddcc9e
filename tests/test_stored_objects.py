"""What the first release pickled still loads. The sample must never be made again.

Kernels, algorithms and object code have samples of their own, beside their tests.
"""

import pickle
from pathlib import Path

import numpy as np

import treadle as td


def test_pickles_of_format_1(device):
    stored = pickle.loads(Path(__file__).with_name("format_1_objects.pickle").read_bytes())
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
