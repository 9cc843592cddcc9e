"""What all cases have in common."""

import functools

import numpy as np

from treadle import compute


class Case:
    """A job on `n` items. `generate` gives its inputs, and what its outputs must start with.

    A contestant is a method that takes the inputs and the outputs as its own kind of array, and
    returns the call to time. That fills the outputs, or returns a list of results if its library
    cannot. `torch` and `cupy` take the library first. A peer with no way to do the job is None.
    """

    algorithm: str  # the function of treadle.compute, whose keywords `arguments` gives
    cub: str  # a call in C++ on `temp`, `bytes`, `n`, and the arrays `in0`, ..., `out0`, ...
    numpy = torch = numba = cupy = None

    def __init__(self, n):
        self.n = n
        self.inputs, self.expected = self.generate(np.random.default_rng(0), n)

    def blank_outputs(self):
        lengths = self.output_lengths()
        return [blank(n, x.dtype) for n, x in zip(lengths, self.expected, strict=True)]

    def output_lengths(self):
        return [len(x) for x in self.expected]

    def treadle(self, *arrays):
        return functools.partial(getattr(compute, self.algorithm), **self.arguments(*arrays))

    def results(self, run, outputs):
        returned = run()
        return returned if type(returned) is list else outputs

    def check(self, results, contestant):
        for result, expected in zip(results, self.expected, strict=True):
            found = np.ravel(result)[: len(expected)]
            if not np.array_equal(found, expected):  # much quicker than the assertion
                label = f"{type(self).__name__} of {self.n:,} by {contestant}"
                np.testing.assert_array_equal(found, expected, err_msg=label)


def blank(n, dtype):
    return np.full(n * dtype.itemsize, 0x7B, np.uint8).view(dtype)


def small_steps(rng, n, dtype):
    """Whole numbers around zero, whose sums are exact in any order, even in float32."""
    return rng.integers(-8, 9, n, np.int8).astype(dtype)
