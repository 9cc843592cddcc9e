"""One file for each kernel, with its rivals. A file defines:

kernel     the treadle kernel, written as for a GPU
OPENCL     the same kernel in OpenCL C, launched with the same shape
CUDA       the same again in CUDA C++ with 64-bit indices, named as the file is
loop       the same work as a Numba `prange` loop, written for a CPU
on_arrays  the same work in the calls of `xp`, which is CuPy, where that is natural
case       a function from a random generator and a size to the `Case` that they all run

Each launch covers its data exactly, so the OpenCL kernels leave out the `if i < n`. That, and
indices of type `size_t`, make Intel's code up to five times faster. treadle's keep the test.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

import numpy as np

CLASSIC = (
    "saxpy",
    "mandelbrot",
    "black_scholes",
    "stencil",
    "matmul",
    "block_sum",
    "nbody",
    "histogram",
)
NAMES = (*CLASSIC, "gather", "search", "sobel", "xy_index")


def load(name):
    return import_module(f"benchmarks.kernels.{name}")


class Case(NamedTuple):
    """A launch and its right answer. The arguments are `inputs`, then `outputs`."""

    grid: int | tuple[int, ...]
    block: int | tuple[int, ...]
    inputs: list
    outputs: list
    expected: list  # what NumPy gets for each output
    sizes: Sequence[int] = ()  # OpenCL's last arguments, since its pointers have no shape
    extents: Sequence[int] = ()  # those of CUDA C++, which keeps the `if i < n`
    tolerance: float = 0  # the absolute error that a result may have
    outliers: float = 0  # the share of results that may miss it
    flops: int = 0  # the floating-point operations of a kernel that is bound by them
    reads_outputs: bool = False

    @property
    def traffic(self):
        """The fewest bytes that the kernel could read and write."""
        arrays = [*self.inputs, *self.outputs * (1 + self.reads_outputs)]
        return sum(x.nbytes for x in arrays)

    def check(self, results, author):
        """Raise unless `results`, a host array for each output, are right."""
        for result, expected in zip(results, self.expected, strict=True):
            pieces = result.size // 2**16 + 1  # keeps the temporaries of a large result in cache
            split = [np.array_split(x.ravel(), pieces) for x in (result, expected)]
            wrong = sum(
                np.count_nonzero(~np.isclose(*pair, rtol=0, atol=self.tolerance))
                for pair in zip(*split, strict=True)
            )
            if wrong > self.outliers * result.size:
                raise AssertionError(f"{author}: {wrong} of {result.size} results are wrong")
