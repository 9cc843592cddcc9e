"""Memory that the threads of one block share, and that the rest of its cluster can reach."""

from __future__ import annotations

from typing import Any

from treadle.compiler import ir
from treadle.compiler.frontend import numbers, operators
from treadle.compiler.frontend.builtin import builtin_for, context, macro
from treadle.compiler.frontend.values import ArrayView, Value, describe
from treadle.errors import CompileError
from treadle.lang.allocation import allocate
from treadle.lang.clusters import cluster_size
from treadle.lang.operations import KernelArray

__all__ = ["array", "map"]


@macro()
def array(shape: int | tuple[int, ...], dtype: Any, alignment: int | None = None) -> KernelArray:
    """An uninitialised array for each block, of a constant shape. CUDA C++: `__shared__`.

    With shape 0 it is 1-D and takes the bytes that the launch gives; all such arrays overlap.
    """
    view: KernelArray = allocate("shared", shape, dtype, alignment, context().call_site)
    return view


@macro()
def map(array: KernelArray, rank: int) -> KernelArray:
    """A shared array, or a view of one, as it is in another block of the cluster.

    `rank` is that block's `linearBlockIdxInCluster`. Call `cluster_sync` first, so that the block
    has started. CUDA C++: `this_cluster().map_shared_rank`.
    """
    view: KernelArray = _in_block(array, rank)
    return view


def _in_block(array: Value, rank: Value) -> Value:
    compilation, out = context(), context().out
    if not isinstance(array, ArrayView) or array.access.space != "shared":
        raise CompileError(f"map() needs one of this block's shared arrays, not {describe(array)}")
    rank, size = operators.operand(compilation, rank), compilation.call(builtin_for(cluster_size))
    number = numbers.integer(out, rank, "a rank")
    exists = out.apply("and", out.apply("le", ir.ZERO, number), out.apply("lt", number, size.ir))
    message = "rank ", rank, " is out of bounds for a cluster of size ", size
    compilation.check(exists, IndexError, *message)
    base = out.emit("map_shared", ir.address, array.base, number)
    return array.replace(base=base, access=array.access._replace(space="cluster"))


def __dir__() -> list[str]:
    return __all__
