"""A little arithmetic on each item, so that memory is the limit."""

import numpy as np

from benchmarks.algorithms.cases.case import Case, small_steps
from benchmarks.peers import compile_loop, prange


def square_loop(x, out):
    for i in prange(x.size):
        out[i] = x[i] * x[i]


class Transform(Case):
    algorithm = "unary_transform"
    cub = (
        "temp ? cub::DeviceTransform::Transform("
        "in0, out0, n, [] __device__(float x) -> float { return x * x; }) : cudaSuccess"
    )

    def generate(self, rng, n):
        x = small_steps(rng, n, np.float32)
        return [x], [x * x]

    def arguments(self, x, out):
        return {"d_in": x, "d_out": out, "op": lambda x: x * x, "num_items": self.n}

    def numpy(self, x, out):
        return lambda: np.square(x, out=out)

    def torch(self, torch, x, out):
        return lambda: torch.square(x, out=out)

    def cupy(self, cupy, x, out):
        return lambda: cupy.square(x, out=out)

    def numba(self, x, out):
        loop = compile_loop(square_loop)
        return lambda: loop(x, out)
