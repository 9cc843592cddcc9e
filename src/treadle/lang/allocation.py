"""What shared and local arrays have in common."""

from __future__ import annotations

import math
from collections.abc import Hashable

from treadle.compiler import ir
from treadle.compiler.frontend import memory
from treadle.compiler.frontend.builtin import context
from treadle.compiler.frontend.values import ArrayView, Value, index
from treadle.compiler.types import int64
from treadle.errors import CompileError
from treadle.lang.operations import dtype_of

_DEFAULT_ALIGNMENT = 16


def allocate(space: str, shape: Value, dtype: Value, alignment: Value, identity: Hashable) -> Value:
    """An array in a memory space. Calls with the same identity and type give the same memory."""
    compilation, dtype = context(), dtype_of(dtype)
    out, role = compilation.out, f"the shape of a {space} array"
    lengths = [
        compilation.constant(n, role) for n in (shape if isinstance(shape, tuple) else [shape])
    ]
    if min(lengths, default=0) < 0:
        raise CompileError(f"{role} cannot be negative")
    aligned_to = _DEFAULT_ALIGNMENT
    if alignment is not None:
        aligned_to = compilation.constant(alignment, "the alignment", limit=128)
        if aligned_to < 1 or aligned_to & (aligned_to - 1):
            raise CompileError(f"the alignment must be a power of two, not {aligned_to}")
    size: int | None = math.prod(lengths) * dtype.itemsize
    extents = tuple(map(index, lengths))
    if space == "shared" and lengths == [0]:
        size = None
        available = out.emit("dynamic_shared_bytes", int64)
        extents = (out.apply("floordiv", available, index(dtype.itemsize)),)
    known = compilation.allocations
    aligned_to = max(aligned_to, _DEFAULT_ALIGNMENT)
    array = ir.Allocation(space, size, aligned_to, len(known), tuple(lengths), dtype.itemsize)
    array = known.setdefault((identity, dtype, *lengths), array)
    base = out.emit("allocate", ir.address, attr=array)
    strides = memory.dense_strides(out, extents, dtype.itemsize)
    return ArrayView(dtype, ir.Access(space), base, extents, strides)
