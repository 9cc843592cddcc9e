"""The same items in another order: reversed, with the axes permuted, and sorted."""

import numpy as np

from benchmarks.workloads.rows.row import FLOATS, A, L, Row, alike, flat


def reverse(matrix, axis):
    backwards = (*[slice(None)] * axis, slice(None, None, -1))
    return alike([matrix], lambda xp, x: x[backwards].copy(), torch=lambda torch, x: x.flip(axis))


def reverse_in_place(matrix, axis):
    backwards = (*[slice(None)] * axis, slice(None, None, -1))
    return Row(
        [matrix],
        treadle=lambda td, x: td.reverse(x, axis=axis),
        numpy=lambda xp, x: xp.copyto(x, x[backwards]),
        torch=lambda torch, x: x.copy_(x.flip(axis)),
        cupy=lambda cupy, x: cupy.copyto(x, x[backwards].copy()),
        is_in_place=True,
    )


def permute(leading, axes):
    return alike(
        [lambda rng, is_small: A(rng, is_small).reshape(*leading, -1)],
        lambda xp, x: x.transpose(axes).copy(),
        torch=lambda torch, x: x.permute(axes).contiguous(),
    )


def sort(matrix):
    return alike([matrix], lambda xp, x: xp.sort(x), torch=lambda torch, x: x.sort().values)


def check_sorted_by_sine(results, v):
    """The sine rises on [0, 1), but close items can have the same one, and so either order."""
    [result] = results
    np.testing.assert_array_equal(np.sort(result), np.sort(v), strict=True)
    np.testing.assert_allclose(result, np.sort(v), rtol=1e-6)


ROWS = {
    "reverse/1d": reverse(FLOATS, 0),
    "reverse/1dL": reverse(flat(L), 0),
    "reverse/2d": reverse(A, 1),
    "reverse/2dL": reverse(L, 1),
    "reverse/1d_inplace": reverse_in_place(FLOATS, 0),
    "reverse/1dL_inplace": reverse_in_place(flat(L), 0),
    "reverse/2d_inplace": reverse_in_place(A, 1),
    "reverse/2dL_inplace": reverse_in_place(L, 0),
    "permutedims/2d": permute([1000], (1, 0)),
    "permutedims/3d": permute([25, 40], (1, 2, 0)),
    "permutedims/4d": permute([10, 10, 10], (1, 0, 3, 2)),
    "sorting/1d": sort(FLOATS),
    "sorting/2d": sort(A),
    "sorting/by": alike(
        [FLOATS],
        lambda xp, v: v[xp.argsort(xp.sin(v))],
        treadle=lambda td, v: td.sort(v, key=td.sin),
        check=check_sorted_by_sine,
    ),
}
