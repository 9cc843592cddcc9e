"""Keys for the radix sorts, and the order in which they must come out."""

import numpy as np


def random_keys(rng, count, dtype):
    """Any bits at all, so floats include NaNs of both signs. Many keys come twice."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    keys = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return keys[rng.integers(0, max(count, 1), count)]


def stable_order(keys, order="ascending"):
    if order == "ascending":
        return keys.argsort(stable=True)
    return (-keys if keys.dtype.kind == "f" else ~keys).argsort(stable=True)


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype
    words = f"u{found.itemsize}"
    np.testing.assert_array_equal(found.view(words), expected.view(words))
