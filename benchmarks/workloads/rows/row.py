"""What all rows have in common, and the data that they share."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Each shape, and a small one that only shows that everything runs.
SHAPES = {
    "A": ((1000, 512), (1000, 2)),
    "L": ((1_000_000, 3), (700, 3)),
    "image": ((1536, 3072), (4, 512)),
}


class Row(NamedTuple):
    """A job, as each library's users would write it: functions of the library and the inputs.

    CuPy runs NumPy's function. Without a `check`, the results and the inputs must end up as
    those of NumPy's function do.
    """

    inputs: list  # functions of a generator and `is_small`, which each make one NumPy array
    treadle: Callable
    numpy: Callable | None = None
    torch: Callable | None = None
    cupy: Callable | None = None  # where NumPy's function will not do
    check: Callable | None = None  # of the results, and then the inputs as they were
    tolerance: float = 0
    is_in_place: bool = False  # The inputs are the results, whatever the function returns.
    host_inputs: int = 0  # how many of the last inputs stay on the host
    waits: bool = True  # whether the time includes waiting for the device
    calls: int = 1  # to time at once, where one is too short for the clock
    remark: str = ""


def alike(inputs, function, **fields):
    """A row that all libraries spell the same, but for those named in `fields`."""
    return Row(inputs, **dict.fromkeys(("treadle", "numpy", "torch"), function) | fields)


def items(shape, dtype=np.float32):
    """An input of a shape in `SHAPES`, or of a length."""

    def make(rng, is_small):
        size = SHAPES[shape][is_small] if shape in SHAPES else shape
        if dtype is np.float32:
            return rng.random(size, dtype)
        return rng.random(size) < 0.5 if dtype is bool else rng.integers(-10, 11, size, dtype)

    return make


def flat(make):
    return lambda rng, is_small: make(rng, is_small).ravel()


A, L, IMAGE = items("A"), items("L"), items("image")
FLOATS, INTEGERS, BOOLS = flat(A), flat(items("A", np.int64)), flat(items("A", bool))


@functools.cache
def generator(xp):
    return xp.random.default_rng(1)  # not the seed of the inputs
