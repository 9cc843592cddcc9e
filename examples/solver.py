"""Conjugate gradients for Poisson's equation, in a graph that loops until it has converged.

The host launches once. Each step's kernel, sums and updates, and the test of the residual, all run
on the device.
"""

import numpy as np

import treadle as td

N = 48
TOLERANCE = 1e-10
MAX_STEPS = 1000


@td.jit
def laplace(u, out):
    """The five-point stencil, with zeros beyond the edges."""
    x, y = td.grid(2)
    if y < N and x < N:
        rows = (u[y - 1, x] if y > 0 else 0) + (u[y + 1, x] if y < N - 1 else 0)
        columns = (u[y, x - 1] if x > 0 else 0) + (u[y, x + 1] if x < N - 1 else 0)
        out[y, x] = 4 * u[y, x] - rows - columns


@td.jit
def goes_on(condition, error, steps):
    td.set_conditional(condition, error[()] > TOLERANCE**2 and steps[()] < MAX_STEPS)


apply = laplace[(N // 16, N // 16), (16, 16)]
source, u, residual, direction, image = (td.zeros((N, N)) for _ in range(5))
steps = td.zeros((), dtype=td.int64)

builder = td.Device().create_graph_builder().begin_building()
is_unconverged = builder.create_condition()
with td.use_stream(builder):
    u.fill(0)
    steps.fill(0)
    residual[...] = direction[...] = source
    error = td.sum(residual * residual)
    goes_on[1, 1](is_unconverged, error, steps)

body = builder.while_loop(is_unconverged).begin_building()
with td.use_stream(body):
    apply(direction, image)
    length = error / td.sum(direction * image)
    u += length * direction
    residual -= length * image
    new_error = td.sum(residual * residual)
    # What the next pass reads must change in place: a name that is bound anew is another array.
    direction[...] = residual + new_error / error * direction
    error[...] = new_error
    steps += 1
    goes_on[1, 1](is_unconverged, error, steps)
body.end_building()
solve = builder.end_building().complete()

y, x = np.mgrid[1 : N + 1, 1 : N + 1] / (N + 1)
for name, exact in {"a dome": x * (1 - x) * y * (1 - y), "nothing": 0 * x}.items():
    apply(td.to_device(exact), source)
    solve.launch()
    np.testing.assert_allclose(u.copy_to_host(), exact, atol=1e-8)
    print(f"{name}: {steps} steps, to a residual of {float(error) ** 0.5:.1e}")
