"""What every array function starts from: a job, its operands, and new arrays for its results."""

from __future__ import annotations

from typing import Any

from treadle.arrays.array import Array, maker
from treadle.arrays.placement import placed
from treadle.arrays.recipes import UNCONVERTED, identity_of, run
from treadle.backends.interface import View
from treadle.compute.items import Dtype
from treadle.compute.jobs import Job, job_on
from treadle.compute.operators import function_of
from treadle.core.current import current


def gather(*objs: Any) -> tuple[Job, tuple[Any, ...]]:
    """A job on the operands' device, and each operand as an Array there, or as a scalar."""
    stream, operands = placed(objs)
    return job_on(None if stream is current.stream else stream), tuple(operands)


def new(job: Job, shape: tuple[int, ...], dtype: Dtype) -> Array:
    """An uninitialised array in C's order."""
    return maker(tuple(shape), dtype, job.stream.device)(job.own_stream)


def viewing(array: Array, view: View) -> Array:
    """The Array over a NumPy view of `array._view`."""
    return Array(view, array._backend)


def evaluate(job: Job, op: Any, out: Array, *operands: Any) -> None:
    """`out[...] = op(*items)`, with broadcasting, and as if all were read before any is written."""
    op = function_of(op, "op")
    run(UNCONVERTED, op, operands, out, job.own_stream, identity_of(op))
