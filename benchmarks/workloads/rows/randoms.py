"""Random numbers, in a new array and into an old one. Each library has its default generator."""

from statistics import NormalDist

import numpy as np

from benchmarks.workloads.rows.row import FLOATS, INTEGERS, alike, generator

LOWEST = -(1 << 63)
FRACTIONS = np.linspace(0.01, 0.99, 99)


def drawn_from(quantiles):
    """The check that a result is like the input, with new items that have these quantiles."""

    def check(results, before):
        [result] = results
        np.testing.assert_equal((result.shape, result.dtype), (before.shape, before.dtype))
        np.testing.assert_array_less(np.mean(result == before), 0.01, "items were not replaced")
        draws, noise = result.ravel().astype(float), result.size**-0.5
        fractions = np.searchsorted(np.sort(draws), quantiles) / draws.size
        np.testing.assert_allclose(fractions, FRACTIONS, rtol=0, atol=3 * noise)
        np.testing.assert_array_less(abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]), 6 * noise)

    return check


UNIFORM = drawn_from(FRACTIONS)
FULL_RANGE = drawn_from((1 - 2 * FRACTIONS) * float(LOWEST))
NORMAL = drawn_from([NormalDist().inv_cdf(fraction) for fraction in FRACTIONS])


def uniform(like):
    return alike(
        [like],
        lambda xp, v: generator(xp).random(v.size, dtype=xp.float32),
        torch=lambda torch, v: torch.rand_like(v),
        check=UNIFORM,
    )


def fill_uniform(xp, x):
    generator(xp).random(dtype=xp.float32, out=x)


def cupy_fill_uniform(cupy, x):
    """With `out=`, CuPy 14's items failed the check."""
    x[...] = generator(cupy).random(x.shape, dtype=cupy.float32)


def integers(xp, k):
    return generator(xp).integers(LOWEST, -LOWEST, k.size)


def cupy_integers(cupy, k):
    return generator(cupy).integers(0, 1 << 64, k.size, dtype=cupy.uint64).view(cupy.int64)


def assigned(draw):
    """For a generator that cannot draw into an array."""

    def assign(xp, k):
        k[...] = draw(xp, k)

    return assign


ROWS = {
    "random/rand/Float32": uniform(FLOATS),
    "random/rand/Int64": alike(
        [INTEGERS],
        integers,
        torch=lambda torch, k: torch.empty_like(k).random_(LOWEST, None),
        cupy=cupy_integers,
        check=FULL_RANGE,
    ),
    "random/rand!/Float32": alike(
        [FLOATS],
        fill_uniform,
        cupy=cupy_fill_uniform,
        torch=lambda torch, v: v.uniform_(),
        check=UNIFORM,
        is_in_place=True,
    ),
    "random/rand!/Int64": alike(
        [INTEGERS],
        assigned(integers),
        treadle=lambda td, k: generator(td).integers(LOWEST, -LOWEST, out=k),
        torch=lambda torch, k: k.random_(LOWEST, None),
        cupy=assigned(cupy_integers),
        check=FULL_RANGE,
        is_in_place=True,
    ),
    "random/randn/Float32": alike(
        [FLOATS],
        lambda xp, v: generator(xp).standard_normal(v.size, dtype=xp.float32),
        torch=lambda torch, v: torch.randn_like(v),
        check=NORMAL,
    ),
    "random/randn!/Float32": alike(
        [FLOATS],
        lambda xp, v: generator(xp).standard_normal(dtype=xp.float32, out=v),
        torch=lambda torch, v: v.normal_(),
        check=NORMAL,
        is_in_place=True,
    ),
}
