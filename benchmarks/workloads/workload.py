"""Turns a row into calls on the current device that can be checked and timed."""

import functools
from importlib import import_module

import numpy as np

import treadle as td

MODULES = {"treadle": "treadle", "NumPy": "numpy", "PyTorch": "torch", "CuPy": "cupy"}


def function_of(row, contestant):
    """None if the row has no meaning in that library."""
    return getattr(row, MODULES[contestant]) or (row.numpy if contestant == "CuPy" else None)


class Workload:
    """One row's data. All contestants work in the very same memory."""

    def __init__(self, row, is_small=False):
        self.row, rng = row, np.random.default_rng(0)
        self.initial = [make(rng, is_small) for make in row.inputs]
        on_device = len(self.initial) - row.host_inputs
        self.arrays = [*map(td.to_device, self.initial[:on_device])]
        self.arrays += map(np.copy, self.initial[on_device:])

    def checked(self, contestant):
        """A contestant's call, which has given the right result, and waits if the row does."""
        xp, row = import_module(MODULES[contestant]), self.row
        arrays = [viewed_by(xp, x) for x in self.arrays]
        call = functools.partial(function_of(row, contestant), xp, *arrays)
        for array, initial in zip(self.arrays, self.initial, strict=True):
            array[...] = initial
        returned = call()
        td.synchronize()
        self._check(listed(None if row.is_in_place else returned), listed(self.arrays))

        wait = row.waits and wait_of(xp)
        if row.calls == 1 and not wait:
            return call

        def run():
            for _ in range(row.calls):
                call()
                if wait:
                    wait()

        return run

    def _check(self, results, arrays):
        row = self.row
        if row.check:
            row.check(arrays if row.is_in_place else results, *self.initial)
            return
        for found, expected in zip([*results, *arrays], self._expected, strict=True):
            np.testing.assert_equal((found.shape, found.dtype), (expected.shape, expected.dtype))
            if not np.array_equal(found, expected):  # much quicker than the assertions
                assert_close(found, expected, row.tolerance)

    @functools.cached_property
    def _expected(self):
        arrays = [x.copy() for x in self.initial]
        returned = self.row.numpy(np, *arrays)
        return [*listed(None if self.row.is_in_place else returned), *arrays]


def assert_close(found, expected, tolerance):
    if tolerance:
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, expected)


def is_on_gpu():
    return td.Device().device_type == "gpu"


def viewed_by(xp, array):
    is_host = isinstance(array, np.ndarray)
    if xp.__name__ == "torch":
        if is_host or not is_on_gpu():
            return xp.from_numpy(np.asarray(array, copy=False))
        if not xp.cuda.is_available():
            raise RuntimeError("this PyTorch has no CUDA")
        return xp.as_tensor(array, device="cuda")
    if xp is td or is_host:
        return array
    return np.asarray(array, copy=False) if xp is np else xp.asarray(array)


def wait_of(xp):
    """How a library waits for the device. None where its calls return when they are done."""
    if xp is td:
        return td.synchronize
    if not is_on_gpu():
        return None
    return xp.cuda.synchronize if xp.__name__ == "torch" else xp.cuda.runtime.deviceSynchronize


def listed(returned):
    """Whatever a contestant returns, as a list of NumPy arrays."""
    if returned is None:
        return []
    several = returned if isinstance(returned, list | tuple) else [returned]
    return [np.asarray(on_host(x)) for x in several]


def on_host(result):
    """A copy of any contestant's array, or a number."""
    for method in ("copy_to_host", "get", "cpu"):
        if hasattr(result, method):
            return np.asarray(getattr(result, method)())
    return result
