"""The volume term of a discontinuous Galerkin solver of Euler's equations, in float32.

An element has 5 x 5 x 5 points, each with a state (density, three momenta, energy) and a geometry.
"""

import numpy as np

import treadle as td
from benchmarks.workloads.rows.row import alike, items

ELEMENTS, FEW_ELEMENTS = 24_000, 2
POINTS = STATES = 5
MASS, INVERSE_MASS, HEIGHT = 9, 10, 13  # The geometry starts with the metric, at 3 * d + axis.
GRAVITY = 9.81


def pressure(density, u, v, w, energy, height):
    return 0.4 * (energy - (u * u + v * v + w * w) / (2 * density) - density * GRAVITY * height)


def flux_along(state, p, x, y, z):
    density, u, v, w, energy = state
    flow = x * u + y * v + z * w
    speed = flow / density
    return flow, u * speed + p * x, v * speed + p * y, w * speed + p * z, (energy + p) * speed


@td.jit(fastmath=True)
def volumerhs(rhs, states, geometry, derivative):
    e, j, i = td.blockIdx.x, td.threadIdx.y, td.threadIdx.x
    d = td.shared.array((POINTS, POINTS), td.float32)
    along_i = td.shared.array((STATES, POINTS, POINTS), td.float32)
    along_j = td.shared.array((STATES, POINTS, POINTS), td.float32)
    sums = td.local.array((STATES, POINTS), td.float32)
    d[j, i] = derivative[j, i]
    sums.fill(0)

    for k in range(POINTS):
        q, g = states[e, :, k, j, i], geometry[e, :, k, j, i]
        state, mass = (q[0], q[1], q[2], q[3], q[4]), g[MASS]
        p = pressure(*state, g[HEIGHT])
        flux_i = flux_along(state, p, mass * g[0], mass * g[3], mass * g[6])
        flux_j = flux_along(state, p, mass * g[1], mass * g[4], mass * g[7])
        flux_k = flux_along(state, p, mass * g[2], mass * g[5], mass * g[8])
        sums[3, k] -= mass * state[0] * GRAVITY
        td.syncthreads()
        for s in (0, 1, 2, 3, 4):
            along_i[s, j, i], along_j[s, j, i] = flux_i[s], flux_j[s]
        td.syncthreads()
        for s in (0, 1, 2, 3, 4):
            total = sums[s, k]
            for n in range(POINTS):
                total += d[n, i] * along_i[s, j, n] + d[n, j] * along_j[s, n, i]
            sums[s, k] = total
            for n in range(POINTS):
                sums[s, n] += d[k, n] * flux_k[s]

    for k in range(POINTS):
        for s in range(STATES):
            rhs[e, s, k, j, i] += geometry[e, INVERSE_MASS, k, j, i] * sums[s, k]


def by_einsum(xp, rhs, states, geometry, derivative, **options):
    state, mass = [states[:, s] for s in range(STATES)], geometry[:, MASS]
    p = pressure(*state, geometry[:, HEIGHT])

    def term(axis, subscripts):
        metric = [mass * geometry[:, 3 * d + axis] for d in range(3)]
        flux = xp.stack(flux_along(state, p, *metric), 1)
        return xp.einsum(f"{subscripts}->eskji", derivative, flux, **options)

    sums = term(0, "ni,eskjn")
    sums += term(1, "nj,eskni")
    sums += term(2, "nk,esnji")
    sums[:, 3] -= mass * state[0] * GRAVITY
    sums *= geometry[:, INVERSE_MASS, None]
    rhs += sums


def shape_of(fields, is_small):
    return FEW_ELEMENTS if is_small else ELEMENTS, fields, POINTS, POINTS, POINTS


def make_rhs(rng, is_small):
    return np.zeros(shape_of(STATES, is_small), np.float32)


def make_states(rng, is_small):
    states = rng.random(shape_of(STATES, is_small), np.float32) + 1
    states[:, 4] += 20
    return states


def make_geometry(rng, is_small):
    geometry = rng.random(shape_of(HEIGHT + 1, is_small), np.float32)
    geometry[:, MASS] += 3
    geometry[:, INVERSE_MASS] = 1 / geometry[:, MASS]
    return geometry


ROWS = {
    "integration/volumerhs": alike(
        [make_rhs, make_states, make_geometry, items((POINTS, POINTS))],
        by_einsum,
        treadle=lambda _, rhs, *rest: volumerhs[len(rhs), (POINTS, POINTS)](rhs, *rest),
        numpy=lambda xp, *arrays: by_einsum(xp, *arrays, optimize=True),
        cupy=by_einsum,
        tolerance=1e-4,
        is_in_place=True,
        remark=f"volumerhs has {ELEMENTS:,} elements, where CUDA.jl's has 240,000.",
    )
}
