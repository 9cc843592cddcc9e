"""What every array function starts from: a job, its operands, and new arrays for its results."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from treadle.arrays.allocation import maker
from treadle.arrays.array import Array
from treadle.arrays.placement import SCALARS, placed
from treadle.arrays.recipes import UNCONVERTED, identity_of, run
from treadle.backends.interface import View
from treadle.compiler.cache import Cache
from treadle.compute.items import Dtype
from treadle.compute.jobs import Job, job_on
from treadle.compute.operators import function_of
from treadle.core.current import current
from treadle.core.storage import ADDRESS

POSITION = np.dtype(np.int64)
"""The type of the indices that functions give."""

SHORT = 1 << 11
"""A CPU's scalar loop over so few items takes about as long as the call does, and compiles in a
fraction of the time that vector code needs."""

_twins: Cache[Hashable, Callable[[View, int], Array]] = Cache("layouts of aliases", 1024)


def gather(*objs: Any) -> tuple[Job, tuple[Any, ...]]:
    """A job on the operands' device, and each operand as an Array there, or as a scalar."""
    stream, operands = placed(objs)
    return job_on(None if stream is current.stream else stream), tuple(operands)


def gather_arrays(*objs: Any) -> tuple[Job, tuple[Array, ...]]:
    """`gather`, but a scalar becomes a 0-d Array."""
    job, operands = gather(*objs)
    for operand in operands:
        if type(operand) is not Array:
            return gather(*[np.asarray(x) if isinstance(x, SCALARS) else x for x in operands])
    return job, operands


def job_and_array(x: Any) -> tuple[Job, Array]:
    """A quicker `gather_arrays`, for one operand."""
    if type(x) is Array and x._backend is current.stream._queue.device:
        return job_on(None), x
    job, (array,) = gather_arrays(x)
    return job, array


def new(job: Job, shape: tuple[int, ...], dtype: Dtype) -> Array:
    """An uninitialised array in C's order."""
    array = maker(tuple(shape), dtype, job.stream._device)(job.own_stream)
    if not shape:
        array._is_item = True
    return array


def alias(array: Array, view: View) -> Array:
    """A quicker `Array._sibling`, for a view whose first item lies where the array's does."""
    layout = view.shape, view.strides, view.dtype, view.flags.num, array._backend
    if (twin := _twins.get(layout)) is None:
        _twins.put(layout, twin := array._sibling(view)._twins())
    return twin(view, ADDRESS.unpack_from(array._descriptor)[0])


def evaluate(job: Job, op: Any, out: Array, *operands: Any) -> None:
    """`out[...] = op(*items)`, with broadcasting, and as if all were read before any is written."""
    op = function_of(op, "op")
    run(UNCONVERTED, op, operands, out, job.own_stream, identity_of(op))
